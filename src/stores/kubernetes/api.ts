// Requests to the API server. The official client supplies credentials, TLS settings and proxies. Its own calls are not
// used: each reads the credentials again, and its watch can neither ask for a table nor let the process exit.

import http, { type IncomingMessage } from 'node:http';
import https, { type Agent, type RequestOptions } from 'node:https';
import { performance } from 'node:perf_hooks';
import { text } from 'node:stream/consumers';
import type { KubeConfig } from '@kubernetes/client-node';
import { LockUsageError, StoreUnavailableError, ThrottledError } from '../../entries/store.js';

/** Asking for credentials reads files, and may run a program. */
const CREDENTIALS_MS = 30_000;
/** For what no signal ends: a proxy that opens no tunnel, and a watch that is never answered. */
const SILENCE_MS = 5000;
const FIXES: Record<number, string> = {
  401: "Renew the credentials in the kubeconfig, or mount the pod's service account token.",
  403: 'The account needs a Role with get, list, watch, create, update and delete on leases, and room in any quota.',
  404: "Create the namespace, or check the cluster's address.",
};

type Request = RequestOptions & { readonly signal: AbortSignal; readonly body?: object };

export interface Api {
  /** `body` is undefined if the Lease is missing, or a condition failed. `date` is the server's clock. */
  call<Body>(request: Request): Promise<{ body?: Body; date: number }>;
  /** Resolves when the reply begins. */
  open(request: Request): Promise<IncomingMessage>;
  close(): Promise<void>;
}

export function kubernetesApi(config: KubeConfig, server: string): Api {
  let agent: Agent | undefined;
  let credentials: Promise<RequestOptions> | undefined;
  let credentialsUntil = 0;

  async function authenticate(): Promise<RequestOptions> {
    credentialsUntil = performance.now() + CREDENTIALS_MS;
    if (config.getCurrentCluster()?.server !== server) {
      throw new LockUsageError('The KubeConfig has changed to another cluster. Give kubernetesStore one of its own.');
    }
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    // It makes an agent each time. Keep the first for its connections, and give that the latest certificates.
    const latest = options.agent as Agent;
    const { timeout: _unset, ...tls } = latest.options;
    agent = Object.assign(agent ?? latest, { keepAlive: true, options: tls });
    return { ...options, agent, timeout: SILENCE_MS };
  }

  async function open({ path, body, ...request }: Request): Promise<IncomingMessage> {
    if (!credentials || performance.now() >= credentialsUntil) credentials = authenticate();
    const options = await credentials.catch((error) => {
      credentials = undefined;
      throw error;
    });
    request.signal.throwIfAborted();
    const url = new URL(server.replace(/\/$/, '') + path);
    const content = JSON.stringify(body) ?? '';
    // Node gives a DELETE no length by itself, and the server would then not see its preconditions.
    const own = { 'content-length': Buffer.byteLength(content), 'content-type': 'application/json' };
    const headers = { ...own, 'user-agent': 'fencepost', ...options.headers, ...request.headers };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = (url.protocol === 'http:' ? http : https).request(url, { ...options, ...request, headers }, resolve);
      sent.on('socket', (socket) => socket.unref()).on('error', reject);
      sent.on('timeout', () => sent.destroy(new Error('the API server is silent'))).end(content);
    });
    if (response.statusCode !== 429) return response;
    throw new ThrottledError(1000 * (Number(response.resume().headers['retry-after']) || 1));
  }

  async function call<Body>(request: Request, wasRefused = false): Promise<{ body?: Body; date: number }> {
    request.signal.onabort = () => {
      // The idle connections have probably stalled too.
      for (const socket of Object.values(agent?.freeSockets ?? {}).flat()) socket?.destroy();
    };
    const response = await open(request);
    const content = await text(response);
    const [status, date] = [response.statusCode ?? 0, Date.parse(response.headers.date ?? '')];
    const body = content.startsWith('{') ? JSON.parse(content) : undefined;
    if (status < 300 && body) return { body, date };
    // A gateway's own 404 must not make a live lease look deleted.
    if ([404, 409].includes(status) && /^leases?$/i.test(body?.details?.kind)) return { date };
    const problem = `the API server answered ${status} ${JSON.stringify(body?.message ?? '')}`;
    if (!FIXES[status]) throw new Error(problem);
    if (wasRefused) throw new StoreUnavailableError(`Kubernetes refused: ${problem}. ${FIXES[status]}`);
    // A token may have just expired, and a server that is starting has not read its Roles yet.
    if (status === 401) credentials = undefined;
    else if (!(await isReady(request.signal))) throw new Error(`${problem}, and is not ready. ${FIXES[status]}`);
    return call(request, true);
  }

  async function isReady(signal: AbortSignal): Promise<boolean> {
    const { statusCode = 0 } = (await open({ path: '/readyz', signal })).resume();
    return statusCode < 500 && statusCode !== 403;
  }

  return { call, open, close: async () => agent?.destroy() };
}
