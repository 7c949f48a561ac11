/** A fault did not take effect, so the run says nothing about the lock. */
export class FaultNotInjectedError extends Error {}

export function confirm(condition: boolean, expectation: string): void {
  if (!condition) throw new FaultNotInjectedError(`The fault did not take effect. Expected: ${expectation}.`);
}
