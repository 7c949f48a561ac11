/** The nearest-rank percentile: the smallest value that `share` of the values do not exceed. */
export function percentile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1] ?? Number.NaN;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export interface Spread {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

export function spread(values: readonly number[]): Spread {
  return { median: median(values), min: Math.min(...values), max: Math.max(...values) };
}

export interface Hold {
  readonly entered: number;
  readonly left: number;
}

/** Throws if any two holds overlap in time. */
export function assertExclusion(holds: readonly Hold[]): void {
  const inOrder = holds.toSorted((a, b) => a.entered - b.entered);
  const overlaps = inOrder.filter(({ entered }, index) => entered < (inOrder[index - 1]?.left ?? entered));
  if (overlaps.length > 0) throw new Error(`holders overlapped in ${overlaps.length} of ${holds.length} grants`);
}
