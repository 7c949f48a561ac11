import { beforeEach, expect, test } from 'vitest';
import { connect } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { range } from '../support/helpers.js';
import { faultyStore } from './faulty-store.js';
import { advance, useVirtualTime } from './virtual-time.js';

beforeEach(useVirtualTime);

test('a backlog that lasts many leases is sent in bounded batches, starves no renewal, and is no outage', async () => {
  const addsSentAt: number[] = [];
  const deliveryOf = (call: string) => {
    if (call === 'add') addsSentAt.push(performance.now());
    return { arrivesMs: 0, replyMs: call === 'open' ? 0 : 100 };
  };
  const locks = await connect(faultyStore(memoryStore(''), deliveryOf, { size: 2, maxInFlight: 2 }), { lease: 1000 });
  const calls = Promise.all(range(400).map((n) => locks.tryAcquire(`${n}`)));
  await advance(11_000);
  expect((await calls).filter((lock) => lock?.held)).toHaveLength(400);
  expect(addsSentAt).toHaveLength(400 / 2);
  expect(addsSentAt.filter((at, index) => at - addsSentAt[index - 2] < 100)).toEqual([]);
});
