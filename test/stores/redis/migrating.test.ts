// Runs the code of docs/migrating.md against the real libraries.

import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { transformSync } from 'esbuild';
import { Mutex } from 'redis-semaphore';
import Redlock from 'redlock';
import { describe, expect, type TestContext, test } from 'vitest';
import { redisStore } from '../../../src/entries/redis.js';
import { describeNeeding } from '../../needs.js';
import { Fixture } from '../../support/fixture.js';
import { startRedis } from '../../support/servers/redis.js';
import { DRIVERS } from './clients.js';
import { driverClient } from './helpers.js';

type Version = (work: () => Promise<void>) => Promise<unknown>;

const guide = readFileSync(new URL('../../../docs/migrating.md', import.meta.url), 'utf8');

function stepOneFrom(library: string) {
  const [, source] = new RegExp(`Step 1, from ${library}:\\s+\`\`\`ts([^]*?)\`\`\``).exec(guide)!;
  const module: any = {};
  const { code } = transformSync(source!, { loader: 'ts', format: 'cjs' });
  new Function('module', 'require', code)(module, createRequire(import.meta.url));
  return module.exports.withBoth;
}

const LIBRARIES = [
  {
    library: 'redlock',
    handle: (redis: any) => new Redlock([redis], { retryCount: -1, retryDelay: 5, retryJitter: 5 }),
    old: (redlock: any, work: () => Promise<void>) => redlock.using(['job'], 5000, work),
  },
  {
    library: 'redis-semaphore',
    handle: (redis: any) => redis,
    async old(redis: any, work: () => Promise<void>) {
      const mutex = new Mutex(redis, 'job');
      await mutex.acquire();
      await work().finally(() => mutex.release());
    },
  },
];

describeNeeding('a rolling deploy', ['redis-server'], () => {
  describe.each(LIBRARIES)('from $library', ({ library, handle, old }) => {
    /** Two hosts of each version add 1 to a counter, ten times each. */
    async function count(context: TestContext, versions: ('old' | 'both' | 'new')[]) {
      const fixture = new Fixture(context);
      const server = await fixture.own(startRedis());
      const withBoth = stepOneFrom(library);
      const hosts = await Promise.all(
        [...versions, ...versions].map(async (version): Promise<Version> => {
          const redis = await driverClient(fixture, DRIVERS[0]!.single(server.port));
          const locks = await fixture.connectTo(redisStore(redis), { grace: 0 });
          if (version === 'old') return (work) => old(handle(redis), work);
          if (version === 'both') return (work) => withBoth(handle(redis), locks, 'job', work);
          return (work) => locks.withLock('job', work);
        }),
      );
      let counter = 0;
      const increment = async () => {
        counter = await sleep(10, counter + 1);
      };
      await Promise.all(
        hosts.map(async (host) => {
          for (let n = 0; n < 10; n++) await host(increment);
        }),
      );
      return counter;
    }

    test.concurrent('step 1 beside the old version loses no update', async (context) => {
      expect(await count(context, ['old', 'both'])).toBe(40);
    });
    test.concurrent('step 2 beside step 1 loses no update', async (context) => {
      expect(await count(context, ['both', 'new'])).toBe(40);
    });
    test.concurrent('a deploy in one step loses updates', async (context) => {
      expect(await count(context, ['old', 'new'])).toBeLessThan(40);
    });
  });
});
