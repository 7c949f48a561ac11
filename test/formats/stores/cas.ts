// The stores that are built on casStore. Their samples are the records, as JSON.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { BSON, MongoClient } from 'mongodb';
import { KUBERNETES_NEEDS, LEASES, startKubernetes } from '../../support/servers/kubernetes.js';
import { startMongodb } from '../../support/servers/mongodb.js';
import type { SampledStore } from '../sample.js';

const FIFTY_YEARS_MS = 50 * 365 * 86_400_000;

const read = (folder: string, file: string) => readFileSync(join(folder, file), 'utf8');

/** A namespace's first token comes from the clock of the client that creates it, so it is that one which is ahead. */
function setClockAhead() {
  const { now } = Date;
  Date.now = () => now() + FIFTY_YEARS_MS;
  return () => Object.assign(Date, { now });
}

export const mongodb: SampledStore = {
  needs: ['mongod'],
  entry: 'mongodb',
  async start(folder) {
    const { url, stop } = await startMongodb();
    const client = await MongoClient.connect(url());
    const db = client.db();
    const saved = folder ? BSON.EJSON.parse(read(folder, 'collections.json')) : {};
    for (const name of Object.keys(saved)) await db.collection(name).insertMany(saved[name]);
    return {
      url,
      stop: () => client.close().then(stop),
      correctClock: folder ? undefined : setClockAhead(),
      async save() {
        for (const each of await db.collections()) saved[each.collectionName] = await each.find().toArray();
        return { 'collections.json': `${BSON.EJSON.stringify(saved, undefined, 2, { relaxed: false })}\n` };
      },
      fence: (entry, grant) =>
        client.withSession((session) => session.withTransaction(() => entry.fence({ db, session }, grant))),
    };
  },
};

export const kubernetes: SampledStore = {
  needs: KUBERNETES_NEEDS,
  async start(folder) {
    const { admin, url, stop } = await startKubernetes();
    for (const lease of folder ? JSON.parse(read(folder, 'leases.json')) : []) await admin('POST', LEASES, lease);
    return {
      url,
      stop,
      correctClock: folder ? undefined : setClockAhead(),
      async save() {
        // Less the fields that the server sets.
        const leases = (await admin('GET', LEASES)).items.map(({ metadata: { name, labels, annotations }, spec }) => ({
          metadata: { name, labels, annotations },
          spec,
        }));
        return { 'leases.json': `${JSON.stringify(leases, null, 2)}\n` };
      },
    };
  },
};
