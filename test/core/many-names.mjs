// Prints how many bytes of heap stay in use after a million names have each been locked once.

import { connect } from 'fencepost';

const locks = await connect('memory:', { lease: '1h' });
const { signal } = new AbortController();
let named = 0;

async function heapAfter(total) {
  const task = async () => {
    while (named < total) {
      const name = `name ${named++}`;
      if (named % 50 > 0) await locks.withLock(name, () => {});
      else await withEveryOption(name);
    }
  };
  await Promise.all(Array.from({ length: 500 }, task));
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

function withEveryOption(name) {
  return locks.withLock([name], { signal, wait: '1h', maxHold: '1h' }, async (lock) => {
    await locks.withLock(name, { within: lock }, () => lock.signal);
    await locks.acquire(name, { reentrant: false, wait: 1, signal }).catch(() => {});
  });
}

const before = await heapAfter(20_000);
console.log((await heapAfter(1_020_000)) - before);
