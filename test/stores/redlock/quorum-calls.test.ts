import { beforeEach, expect, test, vi } from 'vitest';
import { quorumAndStragglers } from '../../../src/stores/redlock/quorum.js';
import { defer } from '../../../src/util/promises.js';
import { advance, useVirtualTime } from '../../core/virtual-time.js';
import { background } from '../../support/helpers.js';

beforeEach(useVirtualTime);

const hung = new Promise(() => {});

test('slow turns of the event loop do not keep a majority waiting for a node that hangs', async () => {
  const call = background(quorumAndStragglers(2, [Promise.resolve('a'), Promise.resolve('b'), hung], 500));
  await advance(0);
  // Each turn takes 200 ms, and runs only the timers that were set before it.
  for (let turn = 0; turn < 6; turn++) {
    vi.advanceTimersByTime(200);
    await advance(0);
  }
  expect(call.settledAt).toBeDefined();
  expect(await call).toEqual(['a', 'b']);
});

test('one long turn does not cost a node its chance to answer', async () => {
  const late = defer();
  const call = quorumAndStragglers(2, [Promise.resolve('a'), Promise.resolve('b'), late.promise], 500);
  await advance(0);
  vi.advanceTimersByTime(5000);
  await advance(0);
  late.resolve('c');
  expect(await call).toEqual(['a', 'b', 'c']);
});
