import type { Collection } from 'mongodb';
import type { Subject } from '../subjects/subject.js';
import { type Claim, newLeaseId, QUEUE_FLOOR, type QueueLocker, queueLocker } from './client.js';
import { FLEET_FLOOR, fleetClient } from './fleet.js';

interface Queue {
  _id: string;
  claims: string[];
  head: string;
  counter: number;
}

const LIMITS = { size: 500, maxInFlight: 1 };
const WRITE = { upsert: true, returnDocument: 'after', writeConcern: { w: 'majority', j: true } } as const;

async function connect(url: string): Promise<Collection<Queue>> {
  const { MongoClient } = await import('mongodb');
  return (await MongoClient.connect(url)).db().collection<Queue>('floor');
}

/** The server edits the queue in one update, so writers never conflict. A change stream tells only its new head. */
async function openQueue(queues: Collection<Queue>): Promise<QueueLocker> {
  const prefix = `${newLeaseId()}-`;
  const idOf = ({ seq }: Claim): string => prefix + seq;
  const seqOf = (id: string): number => (id.startsWith(prefix) ? Number(id.slice(prefix.length)) : -1);

  const locker = queueLocker(LIMITS, async (adds, removes) => {
    for (const name of new Set([...adds, ...removes].map(({ name }) => name))) {
      const added = adds.filter((claim) => claim.name === name);
      const cond = { $not: { $in: ['$$this', removes.map(idOf)] } };
      const claims = { $concatArrays: [{ $filter: { input: { $ifNull: ['$claims', []] }, cond } }, added.map(idOf)] };
      const counter = { $add: [{ $ifNull: ['$counter', 0] }, added.length] };
      const update = [{ $set: { claims, counter } }, { $set: { head: { $ifNull: [{ $first: '$claims' }, ''] } } }];
      const queue = (await queues.findOneAndUpdate({ _id: name }, update, WRITE)) as Queue;
      for (const [index, claim] of added.entries()) {
        const ahead = queue.claims[queue.claims.length - added.length + index - 1];
        claim.token = queue.counter - added.length + index + 1;
        claim.ahead = ahead === undefined ? 0 : seqOf(ahead);
      }
    }
  });

  // A pipeline's update is logged as a replacement when that is shorter.
  const head = { $ifNull: ['$updateDescription.updatedFields.head', '$fullDocument.head'] };
  const changes = queues.watch<Queue, { head?: string }>([
    { $project: { head } },
    { $match: { head: { $regex: `^${prefix}` } } },
  ]);
  await new Promise((resolve) => {
    changes.once('resumeTokenChanged', resolve).on('change', ({ head = '' }) => locker.grant(seqOf(head)));
  });
  return locker;
}

export const mongodbQueueFloor: Subject = { ...QUEUE_FLOOR, open: async (url) => openQueue(await connect(url)) };

/** Only for exclusive locks. */
export const mongodbFleetFloor: Subject = {
  ...FLEET_FLOOR,
  async open(url) {
    const [queues, _id] = [await connect(url), newLeaseId()];
    return fleetClient(await openQueue(queues), () => queues.updateOne({ _id }, { $inc: { counter: 1 } }, WRITE));
  },
};
