import { LOOPBACK } from '../ports.js';
import type { ServerProcess } from '../process.js';
import type { RestartableStore } from './server.js';

export interface EnsembleOptions {
  /** 1 unless given. */
  nodes?: number;
  /** Keeps the server's own timing and syncs to disk, as a benchmark needs. */
  durable?: boolean;
  /** Added to each server's environment. */
  env?: Record<string, string>;
  /** Serves only TLS, and asks clients for a certificate. */
  certificates?: { ca: string; server: { cert: string; key: string } };
}

/** One or more ZooKeeper or etcd servers. `servers` and `ports` are in the same order. */
export interface TestEnsemble extends RestartableStore {
  readonly servers: readonly ServerProcess[];
  /** Waits until one of the running servers leads, and gives its index. */
  leader(): Promise<number>;
  /** Waits until every server is part of the quorum. */
  untilHealthy(): Promise<unknown>;
  /** Cuts a server off from its peers but not from clients, until the returned function is called. */
  isolate(index: number): () => void;
}

export function ensembleUrl(scheme: string, ports: readonly number[], route = (port: number) => port) {
  return `${scheme}://${ports.map((port) => `${LOOPBACK}:${route(port)}`).join(',')}`;
}
