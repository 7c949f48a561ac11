import { beforeEach, expect, test } from 'vitest';
import { connect } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { faultyStore } from './faulty-store.js';
import { pass, useVirtualTime } from './virtual-time.js';

beforeEach(useVirtualTime);

test('a backlog of many leases goes out in bounded batches, starves no renewal, and is not taken for an outage', async () => {
  const addsSentAt: number[] = [];
  const fateOf = (call: string) => {
    if (call === 'add') addsSentAt.push(performance.now());
    return { arrivesMs: 0, replyMs: call === 'open' ? 0 : 100 };
  };
  const locks = await connect(faultyStore(memoryStore(''), fateOf, { size: 2, maxInFlight: 2 }), { lease: 1000 });
  const calls = Promise.all(Array.from({ length: 400 }, (_, n) => locks.tryAcquire(`${n}`)));
  await pass(11_000);
  expect((await calls).filter((lock) => lock?.held)).toHaveLength(400);
  expect(addsSentAt).toHaveLength(400 / 2);
  expect(addsSentAt.filter((at, index) => at - addsSentAt[index - 2] < 100)).toEqual([]);
});
