import { expect } from 'vitest';
import { StoreUnavailableError } from '../../../src/index.js';
import type { Check } from '../../support/fixture.js';
import { background, failureOf, now, promptly, range } from '../../support/helpers.js';
import { LEASES } from '../../support/servers/kubernetes.js';
import { until } from '../../support/until.js';
import { clusterOf, recordsOf, startGateway } from './helpers.js';

const keysOf = async (records: Promise<{ key: string }[]>) => (await records).map(({ key }) => key).sort();

export function recordsSuite(check: Check) {
  check('an update does not bring a deleted Lease back', async (fixture) => {
    const records = recordsOf(fixture);
    const version = (await records.put('key', 'a', undefined))!;
    expect(await records.delete('key', version)).toBe(true);
    expect(await records.put('key', 'b', version)).toBeUndefined();
    expect(await records.get('key')).toBeUndefined();
  });

  check('a write of the same value makes a new version, and the old one can do nothing', async (fixture) => {
    const records = recordsOf(fixture);
    const old = (await records.put('key', 'a', undefined))!;
    const version = await records.put('key', 'a', old);
    expect(version).not.toBe(old);
    expect(await records.put('key', 'b', old)).toBeUndefined();
    expect(await records.put('key', 'b', undefined)).toBeUndefined();
    expect(await records.delete('key', old)).toBe(false);
    expect(await records.get('key')).toMatchObject({ value: 'a', version });
  });

  check('a Lease that a finalizer keeps is not reported as deleted', async (fixture) => {
    const [records, { admin }] = [recordsOf(fixture), clusterOf(fixture)];
    await records.put('key', 'a', undefined);
    const names = (await admin('GET', LEASES)).items.map(({ metadata }) => metadata.name);
    const name = names.find((each) => each.includes(fixture.namespace));
    await admin('PATCH', `${LEASES}/${name}`, { metadata: { finalizers: ['example.com/keep'] } });
    await expect(records.delete('key', (await records.get('key'))!.version)).rejects.toThrow('finalizer');
  });

  check("a gateway's own 404 is not a missing record", async (fixture) => {
    const gateway = await startGateway(fixture);
    gateway.intercept = (_, response) => response.writeHead(404).end('no route');
    await expect(recordsOf(fixture, gateway.kubeconfig).get('key')).rejects.toThrow('404');
  });

  check('keys and namespaces that look alike stay apart, and the largest record fits', async (fixture) => {
    const records = recordsOf(fixture);
    const keys = ['a/b', 'a/B', 'a/b ', 'a/../b', 'a/é', 'a/\0', `a/${'\x01'.repeat(1022)}`, '', '-', '?watch=true'];
    await Promise.all(keys.map((key) => records.put(key, key, undefined)));
    for (const key of keys) expect(await records.get(key)).toMatchObject({ key, value: key });
    expect(await keysOf(records.list('a/'))).toEqual(keys.filter((key) => key.startsWith('a/')).sort());
    const other = recordsOf(fixture, undefined, `${fixture.namespace}!`);
    expect([await other.get('a/b'), await keysOf(other.list('a/'))]).toEqual([undefined, []]);

    const { key, version } = (await records.get(keys[6]!))!;
    expect(await records.put(key, 'é'.repeat((await records.adapter()).maxValueBytes! / 2), version)).toBeDefined();
  });

  check('a list is paged and by label, and no read allows a stale answer', async (fixture) => {
    const gateway = await startGateway(fixture);
    const direct = recordsOf(fixture);
    const keys = range(260).map((n) => `lock/${n}`);
    await Promise.all(
      range(4).map(async (n) => {
        for (const key of keys.filter((_, index) => index % 4 === n)) await direct.put(key, '', undefined);
      }),
    );
    const records = recordsOf(fixture, gateway.kubeconfig);
    expect(await keysOf(records.list('lock/'))).toEqual(keys.sort());
    expect(await keysOf(records.list('mark/'))).toEqual([]);
    await records.get('lock/1');
    expect(gateway.log.map(({ replyBytes }) => replyBytes > 500)).toEqual([true, true, false, true]);
    expect(gateway.log.filter(({ path }) => path.includes('resourceVersion'))).toEqual([]);
  });

  check('the age grows, is never too high, and starts again at each write', async (fixture) => {
    const records = recordsOf(fixture);
    let version: string | undefined;
    for (const _ of range(2)) {
      const sentAt = now();
      version = await records.put('key', 'same', version);
      const excess: number[] = [];
      await until(
        async () => {
          const { ageMs } = (await records.get('key'))!;
          excess.push(ageMs! - (now() - sentAt));
          return ageMs! >= 1000;
        },
        { everyMs: 100 },
      );
      expect(Math.max(...excess)).toBeLessThanOrEqual(0);
    }
  });

  check("kubectl's table names the lock and its holders, as safe text", async (fixture) => {
    const locks = await fixture.connect({ label: 'pod-1\x1b[2J\n' });
    const [lock] = await Promise.all([
      locks.acquire('Order:42'),
      ...range(3).map(() => locks.acquire('report', { mode: 'shared' })),
    ]);
    const holderOf = async (part: string) => {
      const table = await clusterOf(fixture).admin(
        'GET',
        LEASES,
        undefined,
        'application/json;as=Table;v=v1;g=meta.k8s.io',
      );
      expect(table.columnDefinitions.map(({ name }) => name)).toEqual(['Name', 'Holder', 'Age']);
      return table.rows.find(({ cells }) => cells[0].startsWith(`${fixture.namespace}.${part}.`))?.cells[1] ?? '';
    };
    expect(await holderOf('lock-order-42')).toBe('pod-1\\u001b[2J\\u000a');
    expect(await holderOf('lock-report')).toBe('pod-1\\u001b[2J\\u000a and 2 more');
    await lock.release();
    expect(await holderOf('lock-order-42')).toBe('');
  });

  check('a queue too long for one Lease is refused, and those in it are served', async (fixture) => {
    const [holder, locks] = await fixture.clients(2);
    const lock = await holder!.acquire('job');
    const calls = range(300).map(() =>
      background(locks!.withLock('job', { mode: 'shared', memo: 'm'.repeat(1000) }, () => {})),
    );
    const error = await failureOf(Promise.all(calls));
    expect(error).toBeInstanceOf(StoreUnavailableError);
    expect(error.message).toMatch(/the queue of "job" is full.*250000 bytes/);
    await lock.release();
    const served = (await Promise.allSettled(calls)).filter(({ status }) => status === 'fulfilled');
    expect(served.length).toBeGreaterThan(150);
  });

  check('a waiter watches only its own name, and only while it waits', async (fixture) => {
    const gateway = await startGateway(fixture);
    const [holder, waiter] = await Promise.all([fixture.connect(), fixture.connect({}, gateway.url)]);
    await waiter.withLock('free', () => {});
    expect(gateway.watches()).toEqual([]);
    const lock = await holder.acquire('job');
    const entered = waiter.withLock('job', () => {});
    await until(() => gateway.watches().length > 0);
    expect(gateway.watches()).toMatchObject([
      { path: expect.stringMatching(/fieldSelector=metadata.name=.*lock-job/) },
    ]);
    await lock.release();
    await promptly(entered);
    await until(() => gateway.watches().length === 0);
  });

  check('many names share a watch, which carries no values and opens again after a reset', async (fixture) => {
    const gateway = await startGateway(fixture);
    const [records, watcher] = [recordsOf(fixture), await recordsOf(fixture, gateway.kubeconfig).watcher()];
    const keys = range(12).map((n) => `lock/${n}`);
    const seen = new Set<string>();
    const listen = (key: string) => watcher.listen(key, () => seen.add(key));
    gateway.intercept = (_, response) => response.destroy();
    const stops = keys.slice(0, 8).map(listen);
    await until(() => gateway.log.length >= 8);
    gateway.intercept = () => false;
    const versions = await Promise.all(keys.map((key) => records.put(key, '', undefined)));
    await until(() => seen.size === 8);
    expect(gateway.watches()).toHaveLength(8);
    seen.clear();
    stops.push(...keys.slice(8).map(listen));
    await until(() => seen.size === keys.length && gateway.watches().length === 1);
    seen.clear();
    for (const n of [0, 11]) await records.put(keys[n]!, 'v'.repeat(100_000), versions[n]);
    await until(() => seen.size >= 2);
    expect([...seen].sort()).toEqual(['lock/0', 'lock/11']);
    expect(gateway.watches()[0]!.replyBytes).toBeLessThan(10_000);
    for (const stop of stops) stop();
    await until(() => gateway.watches().length === 0);
  });
}
