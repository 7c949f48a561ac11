/** The store's clock less this machine's. Call it on the reply: the reading is taken for the middle of the round trip. */
export function clockDifference(storeMs: number, sentAt: number): number {
  return storeMs - (sentAt + Date.now()) / 2;
}
