// A node can miss any write of a mark, so each write has a version, and readers take the newest that a quorum has. A mark
// that is deleted, or expires before an older one, stays as a tombstone for as long as that one could.

import type { Mark } from '../../store/contract.js';
import { DAY_MS } from '../../util/duration.js';
import type { StoredMark, VersionedMark } from '../redis/marks.js';
import type { Claim } from './claim.js';
import type { NodeSession } from './node.js';
import { firstQuorum, noVote, quorumAndStragglers } from './quorum.js';
import type { QuorumTracker } from './quorum-tracker.js';

/** A node takes a lost runner's late write only until its lease is evicted there, which is far sooner than this. */
const MIN_TOMBSTONE_MS = 3_600_000;
/** A node that does not answer may have a mark that no other has, from a write that failed. */
const BLIND_TOMBSTONE_MS = 30 * DAY_MS;

/** The last mark that was sent under each claim, with its version as the token. */
const lastMarks = new WeakMap<Claim, Mark>();

/** Of one name's copies. Those of one version expire by different clocks, and the last counts. */
export function newestMark<T extends StoredMark>(copies: readonly (T | undefined)[]): T | undefined {
  const marks = copies.filter((copy) => copy !== undefined);
  return marks.sort((a, b) => b.version - a.version || (b.until ?? 0) - (a.until ?? 0))[0];
}

export async function readMarks(tracker: QuorumTracker, names: readonly string[]): Promise<(string | undefined)[]> {
  const calls = tracker.nodes.map((node) => node.call((session) => session.marked(names)));
  const views = await firstQuorum(tracker.quorum, calls);
  return names.map((_, index) => {
    const mark = newestMark(views.map((view) => view[index]));
    return mark?.until ? mark.result : undefined;
  });
}

export async function writeMarks(tracker: QuorumTracker, marks: readonly Mark[]): Promise<boolean[]> {
  const { nodes, quorum, claims } = tracker;
  const onNodes = <T>(send: (session: NodeSession) => Promise<T>): Promise<T>[] =>
    nodes.map((node) => node.call(send, { duringGrace: true }));

  const names = marks.map(({ name }) => name);
  const deletes = marks.some(({ keepMs }) => keepMs === 0);
  const reads = onNodes((session) => session.marked(names));
  const views = await (deletes ? quorumAndStragglers(quorum, reads) : firstQuorum(quorum, reads));

  const writes = new Map<Mark, VersionedMark>();
  for (const [index, mark] of marks.entries()) {
    const claim = claims.get(mark.seq);
    if (claim?.state !== 'held' || claim.isLost) continue;
    // It still holds after the read, so none of the versions that it must pass is a later holder's.
    if (!tracker.isHolding(claim)) noVote();
    const copies = views.flatMap((view) => view[index] ?? []);
    writes.set(mark, supersede(copies, mark, claim, views.length === nodes.length));
  }
  if (writes.size === 0) return marks.map(() => false);

  const answers = await firstQuorum(
    quorum,
    onNodes((session) => session.markByVersion([...writes.values()])),
  );
  const written = new Set([...writes.keys()].filter((_, index) => answers.every((answer) => answer[index])));
  return marks.map((mark) => written.has(mark));
}

/**
 * The version is the claim's token, or higher if nested calls have already written under that. A retry keeps its
 * version, because the next holder's token can be the very next number.
 */
function supersede(copies: readonly StoredMark[], mark: Mark, claim: Claim, hasEveryCopy: boolean): VersionedMark {
  const last = lastMarks.get(claim);
  const isRetry = last?.keepMs === mark.keepMs && last.result === mark.result;
  const versions = [last?.token ?? 0, ...copies.map(({ version }) => version)];
  const token = Math.max(mark.token, ...versions.map((old) => (isRetry && old === last.token ? old : old + 1)));
  const tombstoneMs = hasEveryCopy ? MIN_TOMBSTONE_MS : BLIND_TOMBSTONE_MS;
  const retainMs = Math.max(mark.keepMs === 0 ? tombstoneMs : 0, ...copies.map(({ retainMs }) => retainMs));
  lastMarks.set(claim, { ...mark, token });
  return { ...mark, token, retainMs };
}
