import { expect, test } from 'vitest';
import type { ClaimRequest } from '../../../src/store/contract.js';
import { Slots } from '../../../src/stores/coordination/etcd/slots.js';

const ask = (seq: number): ClaimRequest => ({ seq, name: 'x', mode: 'exclusive', limit: 0, memo: '', mayQueue: true });

test.for([
  [1, true],
  [2, false],
] as const)('after %i requests to delete a key, its slot is used again: %s', ([requests, isReused]) => {
  const [slots, first] = [new Slots(), ask(1)];
  const slot = slots.of(first);
  for (let sent = 0; sent < requests; sent++) slots.leave([first]);
  slots.free([first]);
  expect(slots.of(ask(2)) === slot).toBe(isReused);
});
