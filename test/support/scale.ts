/** FENCEPOST_TEST_SEED explores other cases. Every test that draws its cases at random starts from it. */
export const SEED = Number(process.env.FENCEPOST_TEST_SEED || 1);
if (!Number.isSafeInteger(SEED) || SEED < 1) throw new Error('FENCEPOST_TEST_SEED must be a whole number from 1.');

/** FENCEPOST_TEST_SCALE multiplies the cases of property tests, and the calls of the overload test. */
export function scaled(count: number): number {
  return count * Number(process.env.FENCEPOST_TEST_SCALE ?? 1);
}

/** fast-check's settings. */
export function seeded(runs: number) {
  return { seed: SEED, numRuns: scaled(runs) };
}
