import type { CellResult } from '../cell.js';
import { COLOURS, COLOURS_CSS, FONT, LEGEND_HEIGHT, legend, WIDTH } from './drawing.js';
import { escapeXml, subjectTitle } from './format.js';
import { timeline } from './timeline.js';

const PADDING = 12;
const TITLE_HEIGHT = 26;

/** Timelines as one SVG file. It has its own background, so it is legible on a page of either theme. */
export function picture(results: readonly CellResult[], captionOf: (result: CellResult) => string): string {
  let y = PADDING;
  const place = (svg: string, height: number): string => {
    y += height;
    return `<g transform="translate(0 ${y - height})">${svg}</g>`;
  };
  const titles = results.map((result) => escapeXml(`${result.fault.title}: ${subjectTitle(result)}`));
  const parts = results.flatMap((result, index) => {
    const { svg, height } = timeline(result);
    const title = `<text x="16" y="18" font-size="16" font-weight="600" fill="currentColor">${titles[index]}</text>`;
    const caption = `<text x="16" y="12" font-size="13" fill="${COLOURS.faint}">${escapeXml(captionOf(result))}</text>`;
    return [place(title, TITLE_HEIGHT), place(caption, TITLE_HEIGHT), place(svg, height + PADDING)];
  });
  parts.push(place(legend(), LEGEND_HEIGHT + PADDING));
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y}" width="${WIDTH}" height="${y}" role="img" font-family="${FONT}" style="color: ${COLOURS.ink}">`,
    `<title>${titles.join('. ')}</title>`,
    `<style>${COLOURS_CSS}</style>`,
    `<rect width="${WIDTH}" height="${y}" rx="8" fill="${COLOURS.paper}"/>`,
    ...parts,
    '</svg>\n',
  ].join('\n');
}
