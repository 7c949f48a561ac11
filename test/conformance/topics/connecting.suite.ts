import { hostname } from 'node:os';
import { inspect } from 'node:util';
import { expect } from 'vitest';
import { connect, LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { promptly, within } from '../../support/helpers.js';
import { spawnChild } from '../child.js';
import { NOISE_MS, type Suite } from '../suite.js';

const withParams = (url: string, params: string) => `${url}${url.includes('?') ? '&' : '?'}${params}`;

export function connecting({ check, withNetwork, withProcesses }: Suite) {
  for (const fault of ['silence', 'refuse'] as const) {
    withNetwork(`rejects within 5 s under the network fault "${fault}"`, async (fixture) => {
      const proxy = await fixture.proxy();
      const source = await fixture.source(proxy);
      proxy[fault]();
      const connected = connect(source, { namespace: fixture.namespace });
      await expect(within(5000 + NOISE_MS, connected)).rejects.toThrow(StoreUnavailableError);
    });
  }

  withNetwork('a connection error does not contain the password', async (fixture) => {
    const proxy = await fixture.proxy();
    proxy.refuse();
    const url = fixture.url(proxy).replace(/\/\/([^/]*@)?/, '//someone:open-sesame@');
    const error = await connect(url).catch((error) => error);
    expect(error).toBeInstanceOf(StoreUnavailableError);
    expect(inspect(error, { depth: 20, showHidden: true })).not.toContain('open-sesame');
  });

  check('the lease is 10 s and the label is the host name and pid, unless set', async (fixture) => {
    const locks = await fixture.connectTo(await fixture.source(), { namespace: fixture.namespace });
    expect(locks.lease).toBe(10_000);
    await locks.acquire('job');
    const [holder] = (await fixture.untilClaims('job', 1)).holders;
    expect(holder.label).toContain(hostname());
    expect(holder.label).toContain(`${process.pid}`);
  });

  check('lease, namespace and label can be given in the URL', async (fixture) => {
    const url = withParams(fixture.url(), `lease=12s&namespace=${fixture.namespace}&label=night%20shift`);
    const locks = await fixture.connectTo(url);
    expect(locks.lease).toBe(12_000);
    await locks.acquire('job');
    expect((await fixture.untilClaims('job', 1)).holders[0].label).toBe('night shift');
  });

  check('an unknown option or URL parameter is an error that names it', async (fixture) => {
    for (const attempt of [
      () => fixture.connect({ leese: 5000 }),
      () => connect(withParams(fixture.url(), 'leese=5s')),
    ]) {
      const error = await attempt().catch((error) => error);
      expect(error).toBeInstanceOf(LockUsageError);
      expect(error.message).toContain('leese');
    }
  });

  check('ten clients start at once in a new namespace, and one gets the lock', async (fixture) => {
    const clients = await fixture.clients(10);
    const locks = await Promise.all(clients.map((client) => client.acquire('job', { wait: 1000 }).catch(() => null)));
    expect(locks.filter(Boolean)).toHaveLength(1);
  });

  check('a script that locks, releases and never closes exits', async (fixture) => {
    const child = spawnChild(fixture, 'lockOnce', { name: 'job' });
    await child.event('held');
    await promptly(child.finished());
  });

  withProcesses('a pending wait keeps a script alive', async (fixture) => {
    const lock = await (await fixture.connect()).acquire('job');
    const child = spawnChild(fixture, 'lockOnce', { name: 'job' });
    await fixture.untilClaims('job', 1, 1);
    await lock.release();
    expect((await child.event('held')).token).toBeGreaterThan(lock.token);
    await child.finished();
  });
}
