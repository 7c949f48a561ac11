// What every picture shares: its size, colours, symbols and legend.

import { readFileSync } from 'node:fs';
import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';

export const WIDTH = 900;
export const FONT = 'system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif';
export const COLOURS_CSS = readFileSync(new URL('colours.css', import.meta.url), 'utf8');

export const COLOURS = {
  paper: 'var(--paper)',
  ink: 'var(--ink)',
  faint: 'var(--faint)',
  line: 'var(--line)',
  hold: 'var(--hold)',
  safe: 'var(--safe)',
  late: 'var(--late)',
  lateWash: 'var(--late-wash)',
  broken: 'var(--broken)',
};

/** They differ in shape as well as colour. Later ones are drawn on top. */
export const WRITE_STYLES = {
  accepted: { title: 'write', dot: { symbol: 'circle', r: 3.5, fill: COLOURS.faint } },
  lost: { title: 'lost update', dot: { symbol: 'circle', r: 4, stroke: COLOURS.broken, strokeWidth: 2 } },
  stale: { title: 'late write', dot: { symbol: 'triangle', r: 5, fill: COLOURS.late } },
  refused: { title: 'refused', dot: { symbol: 'times', r: 5, stroke: COLOURS.safe, strokeWidth: 2.2 } },
} satisfies Record<string, { title: string; dot: Plot.DotOptions }>;

export type WriteKind = keyof typeof WRITE_STYLES;

export function draw(options: Plot.PlotOptions): string {
  const { document } = parseHTML('<html></html>');
  const svg = Plot.plot({ ...options, document });
  // Plot's own style sheet assumes a white page.
  svg.querySelector('style')?.remove();
  svg.setAttribute('font-size', '13');
  svg.setAttribute('font-family', FONT);
  return svg.outerHTML.replace(/(\.\d\d)\d+/g, '$1');
}

export const LEGEND_HEIGHT = 28;

export function legend(): string {
  const swatch = (fill: string): Plot.DotOptions => ({ symbol: 'square', r: 7, fill });
  const entries = [
    { title: 'holds (number: order of tokens)', dot: swatch(COLOURS.hold) },
    { title: 'two holders', dot: swatch(COLOURS.broken) },
    { title: 'fault', dot: swatch(COLOURS.lateWash) },
    ...Object.values(WRITE_STYLES),
  ];
  let next = 24;
  const marks = entries.flatMap(({ title, dot }) => {
    const x = next;
    next += 40 + 6.4 * title.length;
    return [Plot.dot([x], { x, ...dot }), Plot.text([title], { x, text: String, textAnchor: 'start', dx: 12 })];
  });
  return draw({ width: WIDTH, height: LEGEND_HEIGHT, margin: 0, x: { type: 'identity', axis: null }, marks });
}
