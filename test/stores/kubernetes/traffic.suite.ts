import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import { connect } from 'node:net';
import { type Duplex, pipeline } from 'node:stream';
import { expect } from 'vitest';
import type { Check } from '../../support/fixture.js';
import { background, now, promptly, range } from '../../support/helpers.js';
import { freePort, LOOPBACK } from '../../support/ports.js';
import { NAMESPACE, RBAC } from '../../support/servers/kubernetes.js';
import { until } from '../../support/until.js';
import { clusterOf, recordsOf, startGateway } from './helpers.js';

const FLOW_CONTROL = '/apis/flowcontrol.apiserver.k8s.io/v1';

export function trafficSuite(check: Check) {
  check('calls share a TLS connection, and one stall replaces all the idle ones', async (fixture) => {
    const { securePort, kubeconfig } = clusterOf(fixture);
    const proxy = await fixture.proxy(securePort);
    const records = recordsOf(fixture, kubeconfig({ cluster: { server: `https://${LOOPBACK}:${proxy.port}` } }));
    for (const _ of range(5)) await records.get('key');
    expect(proxy.traffic.connections).toBe(1);
    await Promise.all(range(5).map(() => records.get('key')));
    proxy.silence();
    proxy.admitNew();
    await expect(records.get('key')).rejects.toThrow('did not answer in time');
    expect(await records.get('key')).toBeUndefined();
  });

  check("calls go through the kubeconfig's proxy, on one tunnel, which the close ends", async (fixture) => {
    const { securePort, kubeconfig } = clusterOf(fixture);
    const tunnels: Duplex[] = [];
    const proxy = createServer().on('connect', (_, client) => {
      tunnels.push(client);
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(client, connect(securePort, LOOPBACK), client, () => {});
    });
    const port = await freePort();
    await once(proxy.listen(port, LOOPBACK), 'listening');
    fixture.onEnd(() => [proxy.close(), ...tunnels.map((tunnel) => tunnel.destroy())]);
    const cluster = { 'proxy-url': `http://${LOOPBACK}:${port}`, 'tls-server-name': 'localhost' };
    const records = recordsOf(fixture, kubeconfig({ cluster }));
    await records.put('key', 'a', undefined);
    expect([(await records.get('key'))?.value, tunnels.length]).toEqual(['a', 1]);
    await (await records.adapter()).close!();
    await until(() => tunnels[0]!.destroyed);
  });

  check('a tunnel that the proxy never opens is given up', async (fixture) => {
    const tunnels: Duplex[] = [];
    const proxy = createServer().on('connect', (_, client) => tunnels.push(client.on('error', () => {}).resume()));
    const port = await freePort();
    await once(proxy.listen(port, LOOPBACK), 'listening');
    fixture.onEnd(() => [proxy.close(), ...tunnels.map((tunnel) => tunnel.destroy())]);
    const file = clusterOf(fixture).kubeconfig({ cluster: { 'proxy-url': `http://${LOOPBACK}:${port}` } });
    await expect(recordsOf(fixture, file).get('key')).rejects.toThrow('did not answer in time');
    await until(() => tunnels[0]!.readableEnded);
  });

  check('a watch that is never answered is opened again, and a quiet one is kept', async (fixture) => {
    const gateway = await startGateway(fixture);
    const watcher = await recordsOf(fixture, gateway.kubeconfig).watcher();
    const opens = (name: string) => gateway.log.filter(({ path }) => path.includes(`lock-${name}`));
    gateway.intercept = ({ url }, response) => {
      if (url!.includes('lock-quiet')) response.flushHeaders();
      return true;
    };
    for (const name of ['quiet', 'unanswered']) watcher.listen(`lock/${name}`, () => {});
    await until(() => opens('unanswered').length > 1);
    expect(opens('quiet')).toMatchObject([{ isOpen: true }]);
  });

  check('a client has 16 requests in flight, and its renewals come on top', async (fixture) => {
    const gateway = await startGateway(fixture);
    const locks = await fixture.connect({ lease: 4000 }, gateway.url);
    gateway.intercept = ({ method }) => method === 'POST';
    for (const n of range(40)) background(locks.acquire(`job ${n}`));
    const open = () => gateway.log.filter(({ method, isOpen }) => isOpen && method === 'POST').length;
    await until(() => open() >= 16);
    const fullAt = now();
    await until(() =>
      gateway.log.some(({ method, path, at }) => at > fullAt && method === 'PUT' && /lease-/.test(path)),
    );
    expect(open()).toBeLessThanOrEqual(16);
    gateway.intercept = () => false;
  });

  check('after a 429 only renewals are sent until Retry-After, even if they are throttled too', async (fixture) => {
    const gateway = await startGateway(fixture);
    const locks = await fixture.connect({ lease: 5000 }, gateway.url);
    const held = await locks.acquire('held');
    const throttledAt = new Map<boolean, number>();
    const isRenewal = (method?: string, path = '') => method === 'PUT' && path.includes('.lease-');
    gateway.intercept = ({ method, url }, response) => {
      if (throttledAt.has(isRenewal(method, url))) return false;
      throttledAt.set(isRenewal(method, url), now());
      return response.writeHead(429, { 'retry-after': '6' }).end('Too many requests, please try again later.');
    };
    const lock = await locks.acquire('job');
    const start = throttledAt.get(false)!;
    const during = gateway.log.filter(({ at }) => at > start + 1000 && at < start + 6000);
    expect(during.length).toBeGreaterThan(1);
    // A renewal may also read its own record.
    expect(during.filter(({ path }) => !path.includes('.lease-'))).toEqual([]);
    expect([throttledAt.size, held.held, lock.held]).toEqual([2, true, true]);
  });

  check('a call that is throttled for too long says so, and is sent only once', async (fixture) => {
    const gateway = await startGateway(fixture);
    gateway.intercept = (_, response) => response.writeHead(429, { 'retry-after': '30' }).end();
    await expect(recordsOf(fixture, gateway.kubeconfig).get('key')).rejects.toThrow('throttling');
    expect(gateway.log).toHaveLength(1);
  });

  check("under the server's own flow control, calls finish and a holder keeps its lock", async (fixture) => {
    const { admin, addAccount, urlOf } = clusterOf(fixture);
    const name = 'throttled';
    const token = await addAccount(name);
    const metadata = { name };
    await admin('POST', `${RBAC}/rolebindings`, {
      metadata,
      roleRef: { kind: 'Role', name: 'fencepost' },
      subjects: [{ kind: 'ServiceAccount', name }],
    });
    const limited = { nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: { type: 'Reject' } };
    await admin('POST', `${FLOW_CONTROL}/prioritylevelconfigurations`, {
      metadata,
      spec: { type: 'Limited', limited },
    });
    const subjects = [{ kind: 'ServiceAccount', serviceAccount: { name, namespace: NAMESPACE } }];
    const resourceRules = [{ verbs: ['*'], apiGroups: ['*'], resources: ['leases'], namespaces: ['*'] }];
    const spec = {
      priorityLevelConfiguration: { name },
      matchingPrecedence: 500,
      rules: [{ subjects, resourceRules }],
    };
    const locks = await until(() => fixture.connect({ lease: 10_000 }, urlOf({ user: { token } })));
    const held = await locks.acquire('held');
    await admin('POST', `${FLOW_CONTROL}/flowschemas`, { metadata, spec });

    await until(
      async () => {
        await Promise.all(range(8).map((n) => locks.withLock(`job ${n}`, () => {})));
        return /rejected_requests_total\{flow_schema="throttled"/.test(
          await admin('GET', '/metrics', undefined, '*/*'),
        );
      },
      { timeoutMs: 40_000 },
    );
    expect(held.held).toBe(true);
    await admin('DELETE', `${FLOW_CONTROL}/flowschemas/${name}`);
  });

  check('a watch that reports an error, is throttled or is cut off is opened again', async (fixture) => {
    const gateway = await startGateway(fixture);
    const watcher = await recordsOf(fixture, gateway.kubeconfig).watcher();
    const expired = JSON.stringify({ type: 'ERROR', object: { kind: 'Status', reason: 'Expired', code: 410 } });
    const faults: Record<string, (response: ServerResponse) => unknown> = {
      error: (response) => response.write(`${expired}\n`),
      garbled: (response) => response.write('<html>\n'),
      cut: (response) => response.write('{"type":', () => response.destroy()),
      throttled: (response) => response.writeHead(429).end('Too many requests'),
    };
    const names = Object.keys(faults);
    gateway.intercept = ({ url }, response) => {
      faults[/lock-(\w+)/.exec(url!)![1]!]!(response);
      return true;
    };
    for (const name of names) watcher.listen(`lock/${name}`, () => {});
    await until(() =>
      names.every((name) => gateway.log.filter(({ path }) => path.includes(`lock-${name}`)).length > 1),
    );
  });

  check('a 403 from a server that is still starting does not end a wait', async (fixture) => {
    const gateway = await startGateway(fixture);
    const locks = await fixture.connect({}, gateway.url);
    gateway.intercept = ({ url }, response) => response.writeHead(url === '/readyz' ? 500 : 403).end();
    const entered = background(locks.acquire('job'));
    await until(() => entered.settledAt || gateway.log.filter(({ path }) => path === '/readyz').length > 2);
    gateway.intercept = () => false;
    expect((await promptly(entered)).held).toBe(true);
  });
}
