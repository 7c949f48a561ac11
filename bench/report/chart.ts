import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import type { Sample } from '../figures.js';
import { bestPeer, cellName, cellsOf, compareWith, distinct } from './cells.js';
import { number } from './format.js';

// Fixed colours on a background of its own: an image cannot detect the theme of the page that shows it.
const [PAPER, INK, AHEAD, BEHIND] = ['#ffffff', '#1f2328', '#0969da', '#bc4c00'];
const ROW_HEIGHT = 17;
const TICKS = [0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000];

/** Each cell's ratio against its best peer, as SVG. */
export function drawChart(samples: readonly Sample[]): string {
  const bars = cellsOf(samples).flatMap((cell) => {
    const ratio = compareWith(cell, bestPeer(cell));
    return ratio ? { store: cell.store, workload: cellName(cell), ...ratio } : [];
  });
  const [workloads, stores] = [distinct(bars, 'workload'), distinct(bars, 'store')];
  const min = Math.min(0.5, ...bars.map((bar) => bar.min)) / 1.2;
  const max = Math.max(2, ...bars.map((bar) => bar.max)) * 1.2;
  const row = { fy: 'workload', y: 'store' };
  const fill = (bar: { median: number }): string => (bar.median >= 1 ? AHEAD : BEHIND);
  const label = { ...row, frameAnchor: 'right' } as const;

  const { document } = parseHTML('<html></html>');
  const svg = Plot.plot({
    document,
    width: 860,
    height: 70 + workloads.length * (stores.length + 1) * ROW_HEIGHT,
    marginTop: 56,
    marginLeft: 190,
    marginRight: 250,
    style: { background: PAPER, color: INK, fontSize: '12px' },
    ariaLabel: 'fencepost against the best peer, for each workload and store',
    x: {
      type: 'log',
      domain: [min, max],
      axis: 'top',
      grid: true,
      ticks: TICKS.filter((tick) => tick >= min && tick <= max),
      tickFormat: (tick) => `${tick}×`,
      label: 'fencepost against the best peer: median and range. Left of 1×, the peer wins.',
      labelAnchor: 'center',
      labelArrow: false,
      labelOffset: 44,
    },
    y: { domain: stores, label: null, tickSize: 0, padding: 0.25 },
    fy: { domain: workloads, label: null, padding: 0.12 },
    marks: [
      Plot.axisFy({ anchor: 'left', dx: -172, textAnchor: 'start', fontWeight: 'bold' }),
      Plot.barX(bars, { ...row, x1: 1, x2: 'median', fill }),
      Plot.ruleY(bars, { ...row, x1: 'min', x2: 'max' }),
      Plot.ruleX([1]),
      Plot.text(bars, { ...label, text: (bar) => `${number(bar.median)}×`, fill, fontWeight: 'bold', dx: 52 }),
      Plot.text(bars, { ...label, text: 'peer', textAnchor: 'start', dx: 62 }),
    ],
  });
  // Plot's style sheet is for a chart inside a page, and this one is a file.
  svg.querySelector('style')?.remove();
  svg.setAttribute('xmlns', 'http://www.w3.org/2000/svg');
  return `${svg.outerHTML}\n`;
}
