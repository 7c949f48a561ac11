// A run as a picture: a lane for each client, each server and each balance.

import * as Plot from '@observablehq/plot';
import type { CellResult } from '../cell.js';
import { GUARDS, type Guard, type Hold } from '../history.js';
import { COLOURS, draw, WIDTH, WRITE_STYLES, type WriteKind } from './drawing.js';
import { GUARD_TITLES, unique } from './format.js';

const MARGINS = { marginLeft: 136, marginRight: 148, marginTop: 6, marginBottom: 38 };
const LANE_HEIGHTS = { client: 40, server: 21, balance: 26 };
const GROUP_GAP = 10;
const HOLD_HEIGHT = 17;
const RESUME_TOLERANCE_MS = 100;
/** In pixels. Without it, a quick restart would be invisible. */
const MIN_INCIDENT_WIDTH = 4;

interface Lane {
  readonly key: string;
  readonly title: string;
  readonly top: number;
  readonly bottom: number;
  readonly middle: number;
}

/** The picture's vertical axis is in pixels, because lanes differ in height. */
function layOut({ history }: CellResult): Lane[] {
  const groups = [
    history.clients.map((key) => ({ key, title: `client ${key}`, height: LANE_HEIGHTS.client })),
    history.servers.map((key) => ({ key, title: key, height: LANE_HEIGHTS.server })),
    GUARDS.map((key) => ({ key, title: GUARD_TITLES[key], height: LANE_HEIGHTS.balance })),
  ];
  let bottom = -GROUP_GAP;
  return groups.flatMap((group) =>
    group.map(({ key, title, height }, index) => {
      const top = bottom + (index === 0 ? GROUP_GAP : 0);
      bottom = top + height;
      return { key, title, top, bottom, middle: top + height / 2 };
    }),
  );
}

export function timeline(result: CellResult): { svg: string; height: number } {
  const { history, injectedAt } = result;
  const lanes = layOut(result);
  const lane = (key: string): Lane => lanes.find((candidate) => candidate.key === key) as Lane;
  const start = Math.max(Math.min(...history.holds.map(({ from }) => from)), injectedAt - 1500) - 100;
  const end = Math.max(...history.holds.map(({ until, lossSeenAt }) => lossSeenAt ?? until)) + 100;
  const time = (at: number): number => (Math.min(Math.max(at, start), end) - injectedAt) / 1000;
  const axes = { lane, time, isShown: (at: number) => at > start };
  const depth = (lanes.at(-1) as Lane).bottom;
  const height = depth + MARGINS.marginTop + MARGINS.marginBottom;

  const svg = draw({
    ...MARGINS,
    width: WIDTH,
    height,
    x: { domain: [time(start), time(end)], label: 'seconds after the fault', labelAnchor: 'center', labelArrow: false },
    y: { domain: [depth, 0], axis: null },
    marks: [
      Plot.ruleY(lanes, { y: 'bottom', stroke: COLOURS.line }),
      Plot.text(lanes, { y: 'middle', text: 'title', frameAnchor: 'left', textAnchor: 'end', dx: -10 }),
      ...incidentMarks(result, axes),
      Plot.ruleX([0], { stroke: COLOURS.faint, strokeDasharray: '2 3' }),
      ...holdMarks(result, axes),
      ...writeMarks(result, axes),
    ],
  });
  return { svg, height };
}

interface Axes {
  lane(key: string): Lane;
  time(at: number): number;
  isShown(at: number): boolean;
}

function incidentMarks({ history }: CellResult, { lane, time }: Axes): Plot.Markish[] {
  const incidents = history.incidents.map((incident) => {
    const { top, bottom } = lane(incident.lane);
    const labels = history.incidents.filter((other) => other.lane === incident.lane).map(({ label }) => label);
    const label = incident.label === labels[0] ? labels.join(', ') : '';
    return { x1: time(incident.from), x2: time(incident.until), y1: top + 2, y2: bottom - 1, label };
  });
  const box = { x1: 'x1', x2: 'x2', y1: 'y1', y2: 'y2' };
  return [
    Plot.rect(incidents, { ...box, fill: COLOURS.lateWash, insetRight: -MIN_INCIDENT_WIDTH }),
    Plot.text(incidents, { x: 'x1', y: 'y1', text: 'label', fill: COLOURS.late, textAnchor: 'start', dx: 6, dy: 9 }),
  ];
}

function holdMarks({ history, findings }: CellResult, { lane, time, isShown }: Axes): Plot.Markish[] {
  const holds = history.holds.filter(({ until }) => isShown(until));
  const tokens = unique(holds.flatMap(({ token }) => token ?? [])).sort((a, b) => a - b);
  const floor = (hold: Hold): number => lane(hold.client).bottom - 3;
  const middle = (hold: Hold): number => floor(hold) - HOLD_HEIGHT / 2;
  const bar = { y1: floor, y2: (hold: Hold) => floor(hold) - HOLD_HEIGHT };
  const overlapping = findings.overlaps.flatMap((overlap) =>
    holds.filter(({ id }) => overlap.holds.includes(id)).map((hold) => ({ ...hold, ...overlap })),
  );
  const span = { x1: (hold: Hold) => time(hold.from), x2: (hold: Hold) => time(hold.until) };
  const told = holds.filter(({ lossSeenAt }) => lossSeenAt !== undefined);
  const lossSeenAt = { x: (hold: Hold) => time(hold.lossSeenAt as number), y: middle };
  // The label goes beside the dot, or above it if the client's next hold is in the way.
  const toldLabelY = (hold: Hold): number => {
    const at = hold.lossSeenAt as number;
    const isCrowded = holds.some(({ client, from }) => client === hold.client && from > at && from < at + 1000);
    return middle(hold) - (isCrowded ? HOLD_HEIGHT : 0);
  };
  return [
    Plot.rect(holds, { ...span, ...bar, fill: COLOURS.hold, rx: 2 }),
    Plot.rect(overlapping, { ...span, ...bar, fill: COLOURS.broken }),
    Plot.text(holds, {
      x: (hold) => (time(hold.from) + time(hold.until)) / 2,
      y: middle,
      text: (hold) => (hold.token === undefined ? '' : tokens.indexOf(hold.token) + 1),
      fill: COLOURS.paper,
      fontSize: 11,
      fontWeight: 600,
    }),
    Plot.dot(told, {
      ...lossSeenAt,
      symbol: 'diamond2',
      r: 4,
      fill: COLOURS.ink,
      stroke: COLOURS.paper,
      strokeWidth: 1,
    }),
    Plot.text(told, { ...lossSeenAt, y: toldLabelY, text: () => 'told', textAnchor: 'start', dx: 7 }),
  ];
}

function writeMarks({ history, findings }: CellResult, { lane, time, isShown }: Axes): Plot.Markish[] {
  const writes = history.deposits.flatMap(({ id, hold, guard, outcome, readAt, writtenAt = readAt }) => {
    if (!outcome || !isShown(writtenAt)) return [];
    const deposits = findings.byGuard[guard];
    const { client } = history.holds.find((candidate) => candidate.id === hold) as Hold;
    // Only the write that ends a pause is traced to its client. Two running holders would fill the picture with lines.
    const endsPause = history.incidents.some(
      (incident) =>
        incident.isPause && incident.lane === client && Math.abs(writtenAt - incident.until) < RESUME_TOLERANCE_MS,
    );
    const isLate = endsPause && deposits?.stale.includes(id);
    const kind: WriteKind = isLate ? 'stale' : deposits?.lost.includes(id) ? 'lost' : outcome;
    return [{ x: time(writtenAt), y: lane(guard).middle, kind, endsPause, from: lane(client).bottom }];
  });
  const traced = writes.filter(({ endsPause, kind }) => endsPause && kind !== 'accepted');
  const summary = (guard: Guard): string => {
    const deposits = findings.byGuard[guard];
    if (!deposits) return 'lock has no token';
    return `${deposits.lost.length} lost${deposits.refused ? `, ${deposits.refused} refused` : ''}`;
  };
  return [
    Plot.ruleX(traced, { x: 'x', y1: 'from', y2: 'y', stroke: COLOURS.faint, strokeOpacity: 0.35 }),
    ...Object.entries(WRITE_STYLES).map(([kind, { dot }]) =>
      Plot.dot(
        writes.filter((write) => write.kind === kind),
        { x: 'x', y: 'y', ...dot },
      ),
    ),
    ...GUARDS.map((guard) => {
      const deposits = findings.byGuard[guard];
      const fill = !deposits ? COLOURS.faint : deposits.lost.length > 0 ? COLOURS.broken : COLOURS.safe;
      const place = { y: lane(guard).middle, frameAnchor: 'right', textAnchor: 'start', dx: 10 } as const;
      return Plot.text([summary(guard)], { ...place, text: String, fill, fontWeight: deposits ? 600 : 400 });
    }),
  ];
}
