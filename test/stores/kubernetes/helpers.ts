import { once } from 'node:events';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { KubeConfig } from '@kubernetes/client-node';
import { kubernetesRecords } from '../../../src/stores/kubernetes/adapter.js';
import { kubernetesApi } from '../../../src/stores/kubernetes/api.js';
import type { Fixture } from '../../support/fixture.js';
import { now } from '../../support/helpers.js';
import { freePort, LOOPBACK } from '../../support/ports.js';
import { NAMESPACE, type TestKubernetes } from '../../support/servers/kubernetes.js';
import { plainRecords } from '../cas/plain.js';

export const clusterOf = (fixture: Fixture) => fixture.store as TestKubernetes;

export function configFrom(file: string) {
  const config = new KubeConfig();
  config.loadFromFile(file);
  return config;
}

export function apiOf(fixture: Fixture, file: string) {
  const config = configFrom(file);
  const api = kubernetesApi(config, config.getCurrentCluster()!.server);
  fixture.onEnd(() => api.close());
  return api;
}

/** The adapter, without `casStore`. */
export function recordsOf(fixture: Fixture, file = clusterOf(fixture).kubeconfig(), namespace = fixture.namespace) {
  const api = apiOf(fixture, file);
  return plainRecords(fixture, () => kubernetesRecords(api, NAMESPACE, namespace));
}

/** An HTTP proxy before the API server, which logs requests. `intercept` may answer one itself. */
export async function startGateway(fixture: Fixture) {
  const port = await freePort();
  const settings = { cluster: { server: `http://${LOOPBACK}:${port}`, 'insecure-skip-tls-verify': true } };
  const gateway = {
    url: clusterOf(fixture).urlOf(settings),
    kubeconfig: clusterOf(fixture).kubeconfig(settings),
    log: [] as { method: string; path: string; at: number; isOpen: boolean; replyBytes: number }[],
    intercept: (_request: IncomingMessage, _response: ServerResponse): unknown => false,
    watches: () => gateway.log.filter(({ path, isOpen }) => isOpen && path.includes('watch=true')),
  };
  const server = createServer((incoming, response) => {
    const { method = '', url: path = '', headers } = incoming;
    const entry = { method, path, at: now(), isOpen: true, replyBytes: 0 };
    gateway.log.push(entry);
    response.on('close', () => (entry.isOpen = false));
    if (gateway.intercept(incoming, response)) return;
    const forwarded = request({ host: LOOPBACK, port: fixture.store.ports[0], method, path, headers }, (reply) => {
      reply.on('data', (chunk) => (entry.replyBytes += chunk.length));
      reply.pipe(response.writeHead(reply.statusCode!, reply.headers));
    });
    response.on('close', () => response.writableFinished || forwarded.destroy());
    incoming.pipe(forwarded.on('error', () => response.destroy()));
  });
  await once(server.listen(port, LOOPBACK), 'listening');
  fixture.onEnd(() => server.close().closeAllConnections());
  return gateway;
}
