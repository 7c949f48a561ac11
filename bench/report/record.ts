import { readFileSync, writeFileSync } from 'node:fs';
import type { Results } from '../figures.js';
import { benchPath } from '../paths.js';
import { drawChart } from './chart.js';
import { detailTables, summaryTables } from './tables.js';

const SUMMARY_PAGE = benchPath('../docs/benchmarks.md');
const DETAIL_PAGE = benchPath('RESULTS.md');
const CHART = 'benchmarks.svg';
const SECTION = /(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)/s;

/** Writes the comparison with peers and its chart into the docs, and the other tables beside the benchmark. */
export function record({ command, date, machine, versions, samples }: Results): void {
  const conditions = `Measured on ${date} with \`${command}\`, on ${machine}. Versions: ${versions.join(', ')}.`;
  const image = `![fencepost against the best peer, for each workload and store](${CHART})`;
  // Build everything first, so that a failure cannot leave the files showing different runs.
  const summary = withFigures(SUMMARY_PAGE, [conditions, image, ...summaryTables(samples)]);
  const detail = withFigures(DETAIL_PAGE, [conditions, ...detailTables(samples)]);
  const chart = drawChart(samples);
  writeFileSync(SUMMARY_PAGE, summary);
  writeFileSync(DETAIL_PAGE, detail);
  writeFileSync(benchPath(`../docs/${CHART}`), chart);
}

/** The text of a page, with its generated section replaced. */
function withFigures(path: string, blocks: readonly string[]): string {
  const page = readFileSync(path, 'utf8');
  if (!SECTION.test(page)) throw new Error(`${path} needs <!-- figures --> and <!-- end of figures -->.`);
  return page.replace(SECTION, () => `\n${blocks.join('\n\n')}\n\n`);
}
