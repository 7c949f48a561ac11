// What a released version stored must open in every later one. So a failure here is never fixed by making
// a sample again.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { connect, StaleTokenError } from '../../src/index.js';
import { parseSettings } from '../../src/settings.js';
import { storeFromUrl } from '../../src/stores/index.js';
import { parseStoreUrl } from '../../src/stores/url.js';
import { describeNeeding } from '../needs.js';
import { sampleFolder } from './sample.js';
import { STORES } from './stores/index.js';

/** Opens no lease, because that would sweep the dead clients away. */
async function readClaims(text: string, names: string[]) {
  const url = parseStoreUrl(text);
  const settings = parseSettings({}, url);
  const connection = await (await storeFromUrl(url)).connect(settings, new AbortController().signal);
  try {
    return (await Promise.all(names.map((name) => connection.read(name, Infinity)))).flat();
  } finally {
    await connection.close();
  }
}

describe.concurrent('format 1', () => {
  for (const [store, { needs, entry, start }] of Object.entries(STORES)) {
    describeNeeding(store, needs, () => {
      test('opens with its claims, counter, mark and fence', async ({ expect, onTestFinished }) => {
        const folder = sampleFolder(1, store);
        const { mark, lastGrant, locks: saved } = JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8'));
        const names = saved.map(({ name }) => name);
        const server = await start(folder);
        onTestFinished(() => server.stop());

        const claims = saved.flatMap(({ name, holders, waiters }) =>
          [...holders, ...waiters].map((claim) => ({
            name,
            memo: '',
            token: undefined,
            ...claim,
            since: Date.parse(claim.since),
          })),
        );
        expect(await readClaims(server.url(), names)).toMatchObject(claims);

        const locks = await connect(server.url(), { label: 'new' });
        onTestFinished(() => locks.close());
        const next = await locks.withLock(lastGrant.name, ({ name, token }) => ({ name, token }));
        expect(next.token).toBeGreaterThan(lastGrant.token);

        expect((await locks.once(mark, { keep: '1h' }, () => {})).ran).toBe(false);
        expect((await locks.once('another job', { keep: '1h' }, () => {})).ran).toBe(true);

        if (entry) {
          const fences = await import(`../../src/entries/${entry}.ts`);
          const stale = { ...lastGrant, token: lastGrant.token - 1 };
          await expect(server.fence!(fences, stale)).rejects.toThrow(StaleTokenError);
          await server.fence!(fences, lastGrant);
          await server.fence!(fences, next);
        }

        await locks.acquire(names, { wait: '30s' });
        const taken = names.map((name) => ({ name, holders: [{ label: 'new' }], waiters: [] }));
        await expect.poll(() => locks.list(), { timeout: 20_000 }).toMatchObject(taken);
      });
    });
  }
});
