import type { ZookeeperSession } from '../../src/clients/zookeeper/session.js';
import type { Locker, Subject } from '../subjects/subject.js';
import { type Claim, FLOOR, newLeaseId, QUEUE_FLOOR, queueLocker, uncontendedLocker } from './client.js';
import { FLEET_FLOOR, fleetClient, LEASE_MS } from './fleet.js';

const LIMITS = { size: 128, maxInFlight: 4 };
const FIRST_CHILD = '0000000000';

const queueOf = (name: string): string => `/floor-${name}`;

async function connect(url: string): Promise<ZookeeperSession> {
  const { ZookeeperSession } = await import('../../src/clients/zookeeper/session.js');
  const addresses = [{ host: '127.0.0.1', port: Number(new URL(url).port) }];
  return new ZookeeperSession({ addresses, root: '', login: undefined, tls: undefined }, LEASE_MS, () => {});
}

/** A batch is one multi, and its zxid is its token. Creating a queue together with its claim proves that it was empty. */
export const zookeeperFloor: Subject = {
  ...FLOOR,
  async open(url) {
    const { create, multi, remove } = await import('../../src/clients/zookeeper/requests.js');
    const session = await connect(url);
    return uncontendedLocker(LIMITS, async (adds, removes) => {
      const [first] = await session.call(
        multi([
          ...removes.flatMap(({ name }) => [remove(`${queueOf(name)}/${FIRST_CHILD}`), remove(queueOf(name))]),
          ...adds.flatMap(({ name }) => [
            create(queueOf(name), 'container', 'world'),
            create(`${queueOf(name)}/`, 'sequential', 'world'),
          ]),
        ]),
      );
      for (const claim of adds) claim.token = first?.czxid ?? 0;
    });
  },
};

/** A claim is a sequential node, and its zxid is its token. One write to the socket adds claims and lists their queue. */
async function open(url: string): Promise<Locker> {
  const { Code, create, getChildren, remove, setData } = await import('../../src/clients/zookeeper/requests.js');
  const session = await connect(url);
  const lease = await session.call(create(`/floor-${newLeaseId()}`, 'ephemeral', 'world'));
  const paths = new Map<number, string>();
  const seqs = new Map<string, number>();
  let lastName = '';

  async function append(claim: Claim): Promise<void> {
    if (claim.name !== lastName) void session.call(create(queueOf(claim.name), 'container', 'world'), Code.nodeExists);
    lastName = claim.name;
    const { path, czxid } = await session.call(create(`${queueOf(claim.name)}/`, 'sequential', 'world'));
    claim.token = czxid;
    paths.set(claim.seq, path);
    seqs.set(path, claim.seq);
  }

  async function leave({ seq }: Claim): Promise<void> {
    const path = paths.get(seq) ?? '';
    await session.call(remove(path));
    paths.delete(seq);
    seqs.delete(path);
  }

  function findAhead(claim: Claim, children: readonly string[]): void {
    const own = paths.get(claim.seq)?.slice(-10) ?? '';
    const child = children[children.lastIndexOf(own) - claim.limit];
    if (child === undefined) return;
    const path = `${queueOf(claim.name)}/${child}`;
    claim.ahead = seqs.get(path) ?? -1;
    if (claim.ahead < 0) void session.watch(path, () => false).then(() => locker.grant(claim.seq));
  }

  const locker = queueLocker(LIMITS, async (adds, removes) => {
    const writes = Promise.all([...removes.map(leave), ...adds.map(append)]);
    const names = [...new Set(adds.map(({ name }) => name))];
    const listings = names.map(
      async (name) => [name, (await session.call(getChildren(queueOf(name)))).sort()] as const,
    );
    const [queues] = await Promise.all([Promise.all(listings).then((entries) => new Map(entries)), writes]);
    for (const claim of adds) findAhead(claim, queues.get(claim.name) ?? []);
  });
  // A server that is cut off from the leader still answers pings, so a renewal is a write.
  return fleetClient(locker, () => session.call(setData(lease.path, '')));
}

export const zookeeperQueueFloor: Subject = { ...QUEUE_FLOOR, open };
export const zookeeperFleetFloor: Subject = { ...FLEET_FLOOR, open };
