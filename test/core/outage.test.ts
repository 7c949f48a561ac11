import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { type Delivery, DROPPED, faultyStore, INSTANT } from './faulty-store.js';
import { advance, useVirtualTime } from './virtual-time.js';

beforeEach(useVirtualTime);

const REFUSED: Delivery = { ...DROPPED, fails: 'at once' };

function timed(call: Promise<unknown>) {
  const start = performance.now();
  return call.catch((error) => error).then((result) => ({ result, ms: performance.now() - start }));
}

test.each([
  ['refuses calls', REFUSED, 1000],
  ['is silent', DROPPED, 1000],
  ['refuses calls within a long lease', REFUSED, 3_600_000],
])(
  'while the store %s, retries do not multiply with the callers, and all enter afterwards',
  async (_, delivery, lease) => {
    let isDown = false;
    const locks = await connect(
      faultyStore(memoryStore(''), () => (isDown ? delivery : INSTANT)),
      { lease },
    );
    isDown = true;
    await advance(2000);
    let failures = 0;
    const count = () => failures++;
    subscribe('fencepost:trouble', count);
    onTestFinished(() => void unsubscribe('fencepost:trouble', count));

    const calls: Promise<unknown>[] = [];
    for (let n = 0; n < 1000; n++) {
      calls.push(locks.withLock(`${n}`, () => {}));
      await advance(2);
    }
    await advance(5000);
    // Within a lease, each caller's add and its first abandon count too.
    expect(failures).toBeLessThan(lease > 1000 ? 2100 : 100);
    isDown = false;
    await advance(6000);
    await Promise.all(calls);
  },
);

test('a reply to an earlier call does not extend a wait on a store that has stopped responding', async () => {
  let delivery = INSTANT;
  const locks = await connect(faultyStore(memoryStore(''), () => delivery));
  void locks.acquire('earlier');
  await advance(1);
  delivery = DROPPED;
  const call = timed(locks.acquire('a', { wait: 100 }));
  await advance(5000);
  expect(await call).toMatchObject({ result: { code: 'STORE_UNAVAILABLE' }, ms: 100 + 250 + 250 });
});

test.each(['wait', 'signal'])('%s ends an array call that is rolling back on an unresponsive store', async (option) => {
  const locks = await connect(faultyStore(memoryStore(''), (call) => (call === 'remove' ? DROPPED : INSTANT)));
  void locks.acquire('a');
  await advance(1);
  const cancel = new AbortController();
  setTimeout(() => cancel.abort(), 100);
  const call = timed(locks.acquire(['a', 'b'], option === 'wait' ? { wait: 100 } : { signal: cancel.signal }));
  await advance(6000);
  const { result, ms } = await call;
  expect(result.name).toBe(option === 'wait' ? 'LockBusyError' : 'AbortError');
  expect(ms).toBeLessThanOrEqual(100 + 250 + 250);
});

test('once does not start its job if the signal aborts while it reads the mark', async () => {
  const cancel = new AbortController();
  const deliveryOf = (call: string) => {
    if (call === 'marked') cancel.abort('shutdown');
    return INSTANT;
  };
  const locks = await connect(faultyStore(memoryStore(''), deliveryOf));
  const call = timed(locks.once('job', { keep: '1h', signal: cancel.signal }, () => 'ran'));
  await advance(10);
  expect((await call).result).toBe('shutdown');
  expect(await locks.list()).toEqual([]);
});
