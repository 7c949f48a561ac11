import { beforeEach, expect, test } from 'vitest';
import { connect } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { faultyStore } from './faulty-store.js';
import { advance, sleep, useVirtualTime } from './virtual-time.js';

beforeEach(useVirtualTime);

const HOUR = { keep: '1h' };

async function outcomeOf(call: Promise<unknown>) {
  const outcome = call.catch((error) => error.code);
  await advance(5000);
  return outcome;
}

test('a call inside its own job is refused, and does not mark the job done', async () => {
  const locks = await connect('memory:');
  const outer = locks.once('job', HOUR, (within) => locks.once('job', { ...HOUR, within }, () => {}));
  expect(await outcomeOf(outer)).toBe('LOCK_USAGE');
  expect(await outcomeOf(locks.once('job', HOUR, () => 1))).toEqual({ ran: true, value: 1 });
});

test("a client's waiting callers all learn of its success, however short `keep` is", async () => {
  const locks = await connect(faultyStore(memoryStore(''), (call) => ({ arrivesMs: 0, replyMs: +(call !== 'open') })));
  let runs = 0;
  const job = () => ++runs && sleep(200);
  await outcomeOf(Promise.all(Array.from({ length: 100 }, () => locks.once('job', { keep: 1 }, job))));
  expect(runs).toBe(1);
});

test('a caller whose wait runs out after the success gets "done", not "busy"', async () => {
  const store = memoryStore('');
  const [locks, other] = [await connect(store), await connect(store)];
  void locks.once('job', HOUR, () => sleep(100));
  await advance(1);
  void locks.acquire('job');
  expect(await outcomeOf(other.once('job', { ...HOUR, wait: 600 }, () => {}))).toEqual({ ran: false, reason: 'done' });
});

test('a caller that skips is not told "running" inside a lock whose job has failed', async () => {
  const locks = await connect('memory:');
  const call = locks.withLock('job', async (within) => {
    await locks.once('job', { ...HOUR, within }, () => Promise.reject('jam')).catch(() => {});
    return locks.once('job', { ...HOUR, ifRunning: 'skip' }, () => {});
  });
  expect(await outcomeOf(call)).toBe('LOCK_USAGE');
});
