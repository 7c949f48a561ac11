/** The store's clock minus this machine's. Call it on the reply. It assumes that the store answered half-way through. */
export function clockDifference(storeMs: number, sentAt: number): number {
  return storeMs - (sentAt + Date.now()) / 2;
}
