// One page with no script and no outside file: the matrix, and a timeline for each run.

import { readFileSync } from 'node:fs';
import type { CellResult } from '../cell.js';
import type { Fault } from '../faults/fault.js';
import { COLOURS_CSS, legend } from './drawing.js';
import { assess, escapeXml, lostUpdates, recovery, subjectTitle, told, unique } from './format.js';
import { timeline } from './timeline.js';

const INTRODUCTION = `
<p>Three client processes take a lock, read a balance, add 1 and write it back. While client A holds the lock, something
goes wrong. Each client does this to three balances at once: one unprotected, one behind a fencing token, and one behind
id check-and-set. Choose a cell to see its timeline.</p>
<dl>
<dt class="safe">safe</dt><dd>One holder at a time, and no update lost.</dd>
<dt class="late">late write</dt><dd>One holder at a time, but a paused holder wrote after its turn. No lock can stop that: only the resource can.</dd>
<dt class="broken">two holders</dt><dd>The library told two clients at once that they held the lock.</dd>
<dt class="broken">token fell</dt><dd>A grant's token was no greater than an earlier one.</dd>
<dt>lost 7 · 0 · 0</dt><dd>Updates lost: unprotected · behind the token (n/a: the lock has none) · behind the id check.</dd>
<dt>told, next</dt><dd>Time from the fault until A was told of its loss, and until the next holder entered.</dd>
</dl>`;

export function htmlReport(results: readonly CellResult[], conditions: string): string {
  const ordinary = results.filter(({ fault }) => !fault.limitCase);
  const limitCases = results.filter(({ fault }) => fault.limitCase);
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fencepost fault lab</title>
<style>${COLOURS_CSS}${readFileSync(new URL('page.css', import.meta.url), 'utf8')}</style>
<h1>Is this lock safe?</h1>
${INTRODUCTION}
<p><small>${escapeXml(conditions).replace(/`(.*)`/, '<code>$1</code>')}</small></p>
${matrix('Every lock, under every fault', 'An empty cell is a fault that cannot be injected on that store.', ordinary)}
${matrix("At fencepost's limits", 'Its documented limits, and what the safeguard grace is for.', limitCases)}
<h2>Timelines</h2>
${unique(results.map(({ fault }) => fault))
  .map((fault) => faultSection(fault, results))
  .join('\n')}
</html>
`;
}

function anchor({ fault, library, store }: CellResult): string {
  return `${fault.name}-${library}-${store}`;
}

function matrix(title: string, note: string, results: readonly CellResult[]): string {
  if (results.length === 0) return '';
  const faults = unique(results.map(({ fault }) => fault));
  const rows = unique(results.map(subjectTitle)).map((subject) => {
    const cells = faults.map((fault) => results.find((run) => run.fault === fault && subjectTitle(run) === subject));
    return `<tr><th scope="row">${subject.replace(' on ', '<br><small>on ')}</small></th>${cells.map(cell).join('')}</tr>`;
  });
  const headings = faults.map(
    ({ title, description }) => `<th scope="col" title="${escapeXml(description)}">${title}</th>`,
  );
  return `<h2>${title}</h2><p>${note}</p><div class="scroll"><table>
<thead><tr><td></td>${headings.join('')}</tr></thead>
<tbody>${rows.join('\n')}</tbody></table></div>`;
}

function cell(result: CellResult | undefined): string {
  if (!result) return '<td></td>';
  const { level, text } = assess(result);
  const times =
    result.recoveryMs === undefined ? ['lock kept', '&nbsp;'] : [`told ${told(result)}`, `next ${recovery(result)}`];
  const lines = [`lost ${lostUpdates(result)}`, ...times].map((line) => `<small>${line}</small>`);
  return `<td><a class="${level}" href="#${anchor(result)}"><b>${text}</b>${lines.join('')}</a></td>`;
}

function faultSection(fault: Fault, results: readonly CellResult[]): string {
  const legendSvg = legend();
  const runs = results
    .filter((result) => result.fault === fault)
    .map((result) => {
      const { level, text } = assess(result);
      const problems = unique(result.history.problems).map((problem) => ` ${problem}.`);
      return `<article id="${anchor(result)}">
<h4>${fault.title}: ${subjectTitle(result)}<span class="${level}">${text}</span></h4>
<p class="facts">${escapeXml([fault.description, ...problems].join(''))} <a href="#top">Back to the matrix</a></p>
${timeline(result).svg}${legendSvg}</article>`;
    });
  return `<h3>${fault.title} <small>--fault ${fault.name}</small></h3>\n${runs.join('\n')}`;
}
