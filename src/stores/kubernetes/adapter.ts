// A record is a Lease, with its key and value in annotations. No read names a resourceVersion, so none can be stale.

import { createHash, randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { type CasRecord, type CasRecords, StoreUnavailableError } from '../../entries/store.js';
import type { Api } from './api.js';

/** As kubectl asks. With `includeObject=None`, an event has only the Lease's name, holder and age. */
const AS_TABLE = { accept: 'application/json;as=Table;v=v1;g=meta.k8s.io' };

interface Lease {
  readonly kind: string;
  readonly metadata: {
    readonly uid: string;
    readonly resourceVersion: string;
    readonly annotations: { readonly 'fencepost/key': string; readonly 'fencepost/value': string };
    readonly managedFields?: readonly { readonly time: string }[];
  };
}

export function kubernetesRecords(
  { call, open, close }: Api,
  kubernetesNamespace: string,
  namespace: string,
): CasRecords {
  const leases = `/apis/coordination.k8s.io/v1/namespaces/${kubernetesNamespace}/leases`;
  const scope = `${slug(namespace, 32)}.${hash(namespace)}`;
  const nameOf = (key: string): string => `${slug(namespace, 32)}.${slug(key, 80)}.${hash(`${namespace}\0${key}`)}`;
  const kindOf = (key: string): string => slug(key.replace(/\/.*/s, ''), 32);
  const selectorOf = (prefix: string): string =>
    `labelSelector=fencepost/namespace=${scope},fencepost/kind=${kindOf(prefix)}`;

  return {
    async get(key, signal) {
      const { body, date } = await call<Lease>({ path: `${leases}/${nameOf(key)}`, signal });
      return body && recordOf(body, date);
    },
    async put(key, value, ifVersion, signal, holderIdentity) {
      const name = nameOf(key);
      const labels = { 'fencepost/namespace': scope, 'fencepost/kind': kindOf(key) };
      // Without the nonce, a write that changes nothing would keep its version.
      const annotations = {
        'fencepost/key': JSON.stringify(key),
        'fencepost/value': value,
        'fencepost/nonce': randomUUID(),
      };
      const body = { metadata: { name, labels, annotations, ...conditionOf(ifVersion) }, spec: { holderIdentity } };
      const [method, path] = ifVersion ? ['PUT', `${leases}/${name}`] : ['POST', leases];
      const { body: lease } = await call<Lease>({ method, path, body, signal });
      return lease && versionOf(lease);
    },
    async delete(key, ifVersion, signal) {
      const body = { preconditions: conditionOf(ifVersion) };
      const { body: left } = await call<Lease>({ method: 'DELETE', path: `${leases}/${nameOf(key)}`, body, signal });
      if (left?.kind === 'Lease') throw new Error(`a finalizer keeps the Lease ${nameOf(key)} from being deleted`);
      return left !== undefined;
    },
    async list(prefix, cursor = '', signal) {
      const path = `${leases}?${selectorOf(prefix)}&limit=256&continue=${encodeURIComponent(cursor)}`;
      const { body, date } = await call<{ items: Lease[]; metadata: { continue?: string } }>({ path, signal });
      if (!body) throw new Error('the API server has no list of Leases');
      return { records: body.items.map((lease) => recordOf(lease, date)), next: body.metadata.continue };
    },
    async watch(names, changed, signal) {
      const selector = names ? `fieldSelector=metadata.name=${names[0]}` : selectorOf('lock/');
      // It begins with the present state, so nothing is missed while it opens.
      const path = `${leases}?${selector}&watch=true&resourceVersion=0&includeObject=None&timeoutSeconds=60`;
      const input = await open({ path, signal, headers: AS_TABLE });
      if (input.statusCode !== 200) throw new StoreUnavailableError('Kubernetes refused the watch.');
      input.setTimeout(65_000);
      // An error event has no rows, and ends the loop. The abort that follows must not be an uncaught error.
      const lines = createInterface({ input }).on('error', () => {});
      for await (const line of lines) changed(JSON.parse(line).object.rows[0].cells[0]);
    },
    watchedAs: nameOf,
    // A field selector has one name, and each watch takes a connection.
    watchLimits: { streams: 8, keys: 1 },
    // All of an object's annotations may have 256 KiB.
    maxValueBytes: 250_000,
    maxInFlight: 16,
    close,
  };
}

function recordOf(lease: Lease, date: number): CasRecord {
  const { annotations, managedFields = [] } = lease.metadata;
  // Both times are rounded down to a second, so the write may be 999 ms later than it shows.
  const ageMs = date - Math.max(...managedFields.map(({ time }) => Date.parse(time))) - 999;
  const [key, value] = [JSON.parse(annotations['fencepost/key']), annotations['fencepost/value']];
  return { key, value, version: versionOf(lease), ageMs: Number.isFinite(ageMs) ? Math.max(0, ageMs) : undefined };
}

/** With no uid, an update would create a Lease that is missing, whatever its resourceVersion. */
function versionOf({ metadata }: Lease): string {
  return `${metadata.uid} ${metadata.resourceVersion}`;
}

function conditionOf(version: string | undefined): object {
  const [uid, resourceVersion] = version?.split(' ') ?? [];
  return { uid, resourceVersion };
}

/** As much of the text as a name or a label can show. */
function slug(text: string, length: number): string {
  const plain = text.toLowerCase().replace(/[^a-z\d]+/g, '-');
  return plain.slice(0, length).replace(/^-|-$/g, '') || 'x';
}

function hash(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 24);
}
