import { afterEach, expect, test, vi } from 'vitest';
import { LocalQueue, type WaitHistory } from '../../../src/stores/sql/local-queue.js';
import { msPerToken, withStretch } from '../../../src/stores/sql/pace.js';
import { parseHead } from '../../../src/stores/sql/queue-head.js';
import { performance } from '../../../src/util/timers.js';
import { claimRequest } from '../../support/fixture.js';

afterEach(() => vi.restoreAllMocks());

/** A waiter with this many claims ahead, each of which is `step` tokens from the last. */
function waiterAt(places: number, history?: WaitHistory, step = 1) {
  let now = 0;
  vi.spyOn(performance, 'now').mockImplementation(() => now);
  const queue = new LocalQueue('job', history);
  const waiter: any = { claim: claimRequest(1, 'job'), token: (places + 1) * step, ahead: places * step, since: 0 };
  queue.push(waiter, 10_000);
  function read(ms: number, served: number) {
    now = ms;
    queue.observe(parseHead([`${(served + 1) * step} 0 1 1 other`]));
    return { pollMs: Math.round(queue.pollMs(waiter, false)), isNear: queue.isNearFront() };
  }
  return { queue, read, joined: read(0, 0) };
}

test('a stall does not make the pace slow, nor does a slow past keep it so', () => {
  const [usual, stall] = [
    { tokens: 10, ms: 20 },
    { tokens: 1, ms: 1000 },
  ];
  expect(msPerToken(withStretch(usual, stall))).toBeLessThan(4);
  expect(msPerToken(withStretch(stall, usual))).toBeLessThan(4);
});

test("a wait starts from the last one's pace", () => {
  const first = waiterAt(100);
  first.read(400, 100);
  expect([first.joined.pollMs, waiterAt(100, first.queue.history()).joined.pollMs]).toEqual([32, 199]);
});

test('a waiter is near the front within 16 places, and further back if the queue is slow or still', () => {
  const isNear = (ms: number, served: number, step?: number) => waiterAt(100, undefined, step).read(ms, served).isNear;
  expect([isNear(100, 50), isNear(190, 95), isNear(190, 95, 30)]).toEqual([false, true, true]);
  expect([isNear(2500, 50), isNear(100, 0)]).toEqual([true, true]);
});
