import type { Collection, Document } from 'mongodb';
import type { Subject } from '../subjects/subject.js';
import { type Claim, newLeaseId, QUEUE_FLOOR, type QueueLocker, queueLocker } from './client.js';
import { FLEET_FLOOR, fleetClient } from './fleet.js';

interface Queue {
  _id: string;
  claims: string[];
  head: string;
  counter: number;
}

/** What a batch does to one queue. */
interface Edit {
  readonly name: string;
  readonly added: Claim[];
  readonly removed: Claim[];
}

const LIMITS = { size: 500, maxInFlight: 1 };
const WRITE = { upsert: true, returnDocument: 'after', writeConcern: { w: 'majority', j: true } } as const;

async function connect(url: string): Promise<Collection<Queue>> {
  const { MongoClient } = await import('mongodb');
  return (await MongoClient.connect(url)).db().collection<Queue>('floor');
}

function editsOf(adds: Claim[], removes: Claim[]): Edit[] {
  const edits = new Map<string, Edit>();
  for (const { name } of [...adds, ...removes]) edits.set(name, { name, added: [], removed: [] });
  for (const claim of adds) edits.get(claim.name)?.added.push(claim);
  for (const claim of removes) edits.get(claim.name)?.removed.push(claim);
  return [...edits.values()];
}

/** The server edits the queue in one update, so writers never conflict. A change stream tells only its new head. */
function openQueue(queues: Collection<Queue>): QueueLocker {
  const prefix = `${newLeaseId()}-`;
  const idOf = ({ seq }: Claim): string => prefix + seq;
  const seqOf = (id: string): number => (id.startsWith(prefix) ? Number(id.slice(prefix.length)) : -1);
  let isWatching = false;

  function updateOf({ added, removed }: Edit): Document[] {
    const cond = { $not: { $in: ['$$this', removed.map(idOf)] } };
    const claims = { $concatArrays: [{ $filter: { input: { $ifNull: ['$claims', []] }, cond } }, added.map(idOf)] };
    const counter = { $add: [{ $ifNull: ['$counter', 0] }, added.length] };
    return [{ $set: { claims, counter } }, { $set: { head: { $ifNull: [{ $first: '$claims' }, ''] } } }];
  }

  function newQueue({ added }: Edit): Omit<Queue, '_id'> {
    const claims = added.map(idOf);
    return { claims, head: claims[0] ?? '', counter: claims.length };
  }

  /** Each write costs the server something for every stream, so a client opens its own only once it has to wait. */
  async function watch(_id: string): Promise<void> {
    isWatching = true;
    // A pipeline's update is logged as a replacement when that is shorter.
    const head = { $ifNull: ['$updateDescription.updatedFields.head', '$fullDocument.head'] };
    const changes = queues.watch<Queue, { head?: string }>([
      { $project: { head } },
      { $match: { head: { $regex: `^${prefix}` } } },
    ]);
    await new Promise((resolve) => {
      changes.once('resumeTokenChanged', resolve).on('change', ({ head = '' }) => locker.grant(seqOf(head)));
    });
    // Its turn may have come before the stream began.
    locker.grant(seqOf((await queues.findOne({ _id }))?.head ?? ''));
  }

  /** One command for several names. Its reply has no queues, so it adds claims only to those that it creates. */
  async function writeAll(edits: Edit[]): Promise<Record<number, unknown>> {
    const updates = edits.map((edit) => {
      const update = edit.added.length > 0 ? { $setOnInsert: newQueue(edit) } : updateOf(edit);
      return { updateOne: { filter: { _id: edit.name }, update, upsert: true } };
    });
    return (await queues.bulkWrite(updates, { ordered: false, writeConcern: WRITE.writeConcern })).upsertedIds;
  }

  const locker = queueLocker(LIMITS, async (adds, removes) => {
    const edits = editsOf(adds, removes);
    const created = edits.length > 1 ? await writeAll(edits) : undefined;
    for (const [place, edit] of edits.entries()) {
      const { name, added } = edit;
      if (created && added.length === 0) continue;
      const queue = created?.[place]
        ? newQueue(edit)
        : ((await queues.findOneAndUpdate({ _id: name }, updateOf(edit), WRITE)) as Queue);
      for (const [index, claim] of added.entries()) {
        const ahead = queue.claims[queue.claims.length - added.length + index - claim.limit];
        claim.token = queue.counter - added.length + index + 1;
        claim.ahead = ahead === undefined ? 0 : seqOf(ahead);
        if (claim.ahead < 0 && !isWatching) await watch(name);
      }
    }
  });
  return locker;
}

export const mongodbQueueFloor: Subject = { ...QUEUE_FLOOR, open: async (url) => openQueue(await connect(url)) };

/** Not for semaphores. */
export const mongodbFleetFloor: Subject = {
  ...FLEET_FLOOR,
  async open(url) {
    const [queues, _id] = [await connect(url), newLeaseId()];
    return fleetClient(openQueue(queues), () => queues.updateOne({ _id }, { $inc: { counter: 1 } }, WRITE));
  },
};
