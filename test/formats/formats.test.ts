// What a released version stored must open in every later one. So a failure here is never fixed by making
// a sample again.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { connect, StaleTokenError } from '../../src/index.js';
import { describeNeeding } from '../needs.js';
import { MAIN, succeed } from '../support/launch.js';
import { sampleFolder } from './sample.js';
import { STORES } from './stores/index.js';

describe.concurrent('format 1', () => {
  for (const [store, { needs, entry, start }] of Object.entries(STORES)) {
    describeNeeding(store, needs, () => {
      test('opens with its claims, counter, mark and fence', async ({ expect, onTestFinished }) => {
        const folder = sampleFolder(1, store);
        const { mark, lastGrant, locks: saved } = JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8'));
        const names = saved.map(({ name }) => name);
        const server = await start(folder);
        onTestFinished(() => server.stop());

        // Unlike a client, this opens no lease, which would sweep the dead away at once.
        const shown = await succeed(process.execPath, [MAIN, 'ls', '--json', '--store', server.url()]);
        expect(JSON.parse(shown)).toMatchObject(saved);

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
