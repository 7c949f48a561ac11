import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Subject } from '../subjects/subject.js';
import { newLeaseId, queueLocker } from './client.js';
import { FLEET_FLOOR, fleetClient } from './fleet.js';

interface Lease {
  readonly metadata: { name: string; resourceVersion?: string; annotations?: { claims: string } };
  readonly spec?: { leaseTransitions: number };
}

const LIMITS = { size: 1, maxInFlight: 1 };
const MAX_BACKOFF_MS = 1000;

const claimsOf = ({ metadata }: Lease): string[] => JSON.parse(metadata.annotations?.claims ?? '[]');

/** A name's queue is one Lease, which is replaced if its version is still the same. Every client watches it. */
export const kubernetesFleetFloor: Subject = {
  ...FLEET_FLOOR,
  async open(url) {
    const { pathname, searchParams } = new URL(url);
    const { clusters, users } = JSON.parse(readFileSync(searchParams.get('kubeconfig') as string, 'utf8'));
    const leases = `${clusters[0].cluster.server}/apis/coordination.k8s.io/v1/namespaces/${pathname}/leases`;
    const agent = new Agent({ keepAlive: true, ca: readFileSync(clusters[0].cluster['certificate-authority']) });
    const headers = { authorization: `Bearer ${users[0].user.token}`, 'content-type': 'application/json' };
    const prefix = `${newLeaseId()}-`;
    const known = new Map<string, Lease>();

    async function open(method: string, path: string, body?: Lease): Promise<IncomingMessage> {
      return (await once(request(leases + path, { method, agent, headers }).end(JSON.stringify(body)), 'response'))[0];
    }

    /** Undefined after a conflict. */
    async function call(method: string, path: string, body?: Lease): Promise<Lease | undefined> {
      const response = await open(method, path, body);
      const lease = (await json(response)) as Lease;
      return (response.statusCode as number) < 300 ? lease : undefined;
    }

    async function follow(name: string): Promise<void> {
      const input = await open('GET', `?watch=true&resourceVersion=0&fieldSelector=metadata.name=${name}`);
      for await (const line of createInterface({ input })) {
        known.set(name, JSON.parse(line).object);
        const [head = ''] = claimsOf(known.get(name) as Lease);
        if (head.startsWith(prefix)) locker.grant(Number(head.slice(prefix.length)));
      }
    }

    const locker = queueLocker(LIMITS, async (adds, removes) => {
      for (const claim of [...removes, ...adds]) {
        const { name } = claim;
        const [id, isAdd] = [prefix + claim.seq, adds.includes(claim)];
        if (!known.has(name)) {
          known.set(
            name,
            ((await call('POST', '', { metadata: { name } })) ?? (await call('GET', `/${name}`))) as Lease,
          );
          void follow(name);
        }
        for (let conflicts = 0; ; conflicts++) {
          const lease = known.get(name) as Lease;
          const claims = isAdd ? [...claimsOf(lease), id] : claimsOf(lease).filter((other) => other !== id);
          const metadata = { ...lease.metadata, annotations: { claims: JSON.stringify(claims) } };
          const spec = { leaseTransitions: (lease.spec?.leaseTransitions ?? 0) + 1 };
          const written = await call('PUT', `/${name}`, { metadata, spec });
          if (written) {
            if (known.get(name) === lease) known.set(name, written);
            if (isAdd) [claim.token, claim.ahead] = [spec.leaseTransitions, claims.length > 1 ? -1 : 0];
            break;
          }
          if (isAdd) await sleep(Math.random() * Math.min(4 * 2 ** conflicts, MAX_BACKOFF_MS));
        }
      }
    });

    let own = await call('POST', '', { metadata: { name: `${prefix}lease` } });
    return fleetClient(locker, async () => {
      const { metadata, spec } = own as Lease;
      const beat = { leaseTransitions: (spec?.leaseTransitions ?? 0) + 1 };
      own = (await call('PUT', `/${metadata.name}`, { metadata, spec: beat })) ?? own;
    });
  },
};
