import { hostname } from 'node:os';
import { inspect } from 'node:util';
import { expect } from 'vitest';
import { connect, LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { NOISE_MS, promptly, type Suite, within } from '../suite.js';

const withParams = (url: string, params: string) => `${url}${url.includes('?') ? '&' : '?'}${params}`;

export function connecting({ check, withNetwork, withProcesses }: Suite) {
  for (const fault of ['silence', 'refuse'] as const) {
    withNetwork(`rejects within 5 s if the network meets it with "${fault}"`, async (scene) => {
      const proxy = await scene.proxy();
      const source = await scene.source(proxy);
      proxy[fault]();
      const connected = connect(source, { namespace: scene.namespace });
      await expect(within(5000 + NOISE_MS, connected)).rejects.toThrow(StoreUnavailableError);
    });
  }

  withNetwork('a failure shows no password', async (scene) => {
    const proxy = await scene.proxy();
    proxy.refuse();
    const url = scene.url(proxy).replace(/\/\/([^/]*@)?/, '//someone:open-sesame@');
    const error = await connect(url).catch((error) => error);
    expect(error).toBeInstanceOf(StoreUnavailableError);
    expect(inspect(error, { depth: 20, showHidden: true })).not.toContain('open-sesame');
  });

  check('the lease is 10 s and the label is the host name and pid, unless set', async (scene) => {
    const locks = scene.adopt(await connect(await scene.source(), { namespace: scene.namespace }));
    expect(locks.lease).toBe(10_000);
    await locks.acquire('job');
    const [holder] = (await scene.untilClaims('job', 1)).holders;
    expect(holder.label).toContain(hostname());
    expect(holder.label).toContain(`${process.pid}`);
  });

  check('lease, namespace and label can be given in the URL', async (scene) => {
    const url = withParams(scene.url(), `lease=12s&namespace=${scene.namespace}&label=night%20shift`);
    const locks = scene.adopt(await connect(url));
    expect(locks.lease).toBe(12_000);
    await locks.acquire('job');
    expect((await scene.untilClaims('job', 1)).holders[0].label).toBe('night shift');
  });

  check('an unknown option or URL parameter is an error that names it', async (scene) => {
    for (const attempt of [() => scene.connect({ leese: 5000 }), () => connect(withParams(scene.url(), 'leese=5s'))]) {
      const error = await attempt().catch((error) => error);
      expect(error).toBeInstanceOf(LockUsageError);
      expect(error.message).toContain('leese');
    }
  });

  check('ten clients start at once in a new namespace, and one gets the lock', async (scene) => {
    const clients = await scene.clients(10);
    const locks = await Promise.all(clients.map((client) => client.acquire('job', { wait: 1000 }).catch(() => null)));
    expect(locks.filter(Boolean)).toHaveLength(1);
  });

  check('a script that locks, releases and never closes exits', async (scene) => {
    const child = scene.spawn('pass', { name: 'job' });
    await child.event('held');
    await promptly(child.finished());
  });

  withProcesses('a pending wait keeps a script alive', async (scene) => {
    const lock = await (await scene.connect()).acquire('job');
    const child = scene.spawn('pass', { name: 'job' });
    await scene.untilClaims('job', 1, 1);
    await lock.release();
    expect((await child.event('held')).token).toBeGreaterThan(lock.token);
    await child.finished();
  });
}
