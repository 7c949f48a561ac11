/**
 * A condition that matches exactly these claims of a lease. A batch's numbers are mostly consecutive, and the server
 * deletes a range three times as fast as it does a list.
 */
export function seqIn(seqs: readonly number[]): string {
  const sorted = seqs.toSorted((a, b) => a - b);
  const ranges: string[] = [];
  let start = 0;
  for (const [index, seq] of sorted.entries()) {
    if (sorted[index + 1] === seq + 1) continue;
    ranges.push(start === index ? `seq = ${seq}` : `seq BETWEEN ${sorted[start]} AND ${seq}`);
    start = index + 1;
  }
  return `(${ranges.join(' OR ')})`;
}
