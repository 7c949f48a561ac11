import type { Db, Document } from 'mongodb';
import type { Diagnosis, Finding } from '../../entries/store.js';
import { ANSWER, rethrow } from './options.js';

const IMITATION = /\.(cosmos\.azure\.(com|cn|us)|documents\.azure\.com|docdb(-elastic)?\.amazonaws\.com(\.cn)?)(:|$)/i;

export async function diagnose(db: Db, name: string): Promise<Diagnosis> {
  const ask = (command: Document, on: Pick<Db, 'command'> = db.admin()): Promise<Document> =>
    on.command(command, ANSWER);
  const ifAllowed = (...call: Parameters<typeof ask>): Promise<Document> => ask(...call).catch(() => ({}));
  const sentAt = Date.now();
  const hello = await ask({ hello: 1 }).catch(rethrow);
  const clockAheadMs = hello.localTime && Math.round(hello.localTime - (sentAt + Date.now()) / 2);
  const [build, { config }, { members = [] }, { connections }, { cursor }, streamError] = await Promise.all([
    ifAllowed({ buildInfo: 1 }),
    ifAllowed({ replSetGetConfig: 1 }),
    ifAllowed({ replSetGetStatus: 1 }),
    ifAllowed({ serverStatus: 1 }),
    ifAllowed({ listCollections: 1, filter: { name } }, db),
    tryChangeStream(db, name),
  ]);
  const down: string[] = members.filter(({ health }: Document) => !health).map(({ name }: Document) => name);
  const [used, limit] = [Number(connections?.current), Number(connections?.current) + Number(connections?.available)];
  const { capped, collation } = cursor?.firstBatch[0]?.options ?? {};

  const checks: (Finding | false)[] = [
    (IMITATION.test(hello.me ?? '') || 'ferretdb' in build || 'ferretdbVersion' in build || '_t' in build) && {
      level: 'fault',
      problem:
        "This server only imitates MongoDB's protocol. If its reads can be stale, two clients can hold one lock.",
      mend: 'Keep the locks in MongoDB itself, or in another store.',
    },
    hello.arbiters?.length > 0 && {
      level: 'warning',
      problem: 'The replica set has an arbiter, which stores nothing. Losing one other member can stop every lock.',
      mend: 'Replace the arbiter with a member that holds data.',
    },
    hello.hosts?.length + (hello.passives?.length ?? 0) === 2 &&
      !hello.arbiters && {
        level: 'warning',
        problem: 'The replica set has two members, so losing either stops every lock.',
        mend: 'Add a third member.',
      },
    config?.writeConcernMajorityJournalDefault === false && {
      level: 'fault',
      problem:
        'writeConcernMajorityJournalDefault is false, so a read can show a grant that a crash then undoes, and its token can be granted again.',
      mend: "Set it to true in the replica set's configuration.",
    },
    down.length > 0 && {
      level: 'warning',
      problem: `The primary cannot reach ${down.join(', ')}. Without a majority of the members, no lock is granted.`,
      mend: 'Start or replace each member that is down.',
    },
    used > 0.8 * limit && {
      level: 'warning',
      problem: `${used} of the server's ${limit} connections are in use. A client that cannot connect loses its locks.`,
      mend: 'Raise maxIncomingConnections, or share one Locks in each process.',
    },
    (capped === true || collation !== undefined) && {
      level: 'fault',
      problem: `The collection ${name} ${capped ? 'is capped, so it drops locks' : 'has a collation, so some names collide'}.`,
      mend: 'Stop every client, and copy its documents to a collection with no options.',
    },
    streamError !== undefined && {
      level: 'warning',
      problem: `There are no change streams, so waiters poll and a hand-off is slower: ${streamError}`,
      mend: 'Run a replica set, if only of one member, and give the account the changeStream action.',
    },
  ];
  const findings = checks.filter((check) => check !== false);
  return { server: `MongoDB ${build.version ?? ''}`.trim(), clockAheadMs, findings };
}

/** Gives the reason why it cannot be opened, if there is one. */
async function tryChangeStream(db: Db, name: string): Promise<string | undefined> {
  const stream = db.collection(name).watch([], { ...ANSWER, readConcern: 'majority', maxAwaitTimeMS: 1 });
  try {
    await stream.tryNext();
    return undefined;
  } catch (error) {
    return (error as Error).message.split(' {')[0];
  } finally {
    await stream.close();
  }
}
