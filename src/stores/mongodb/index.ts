import type { Db } from 'mongodb';
import { openClient } from '../../clients/mongodb/client.js';
import { connectionString } from '../../clients/mongodb/url.js';
import type { StoreUrl } from '../../clients/url.js';
import { type CasRecords, casStore, LockUsageError, type Store } from '../../entries/store.js';
import { collectionOf, mongodbRecords } from './adapter.js';
import { diagnose } from './diagnose.js';
import { rethrow } from './options.js';

const kind = 'mongodb';

/** A database of the `mongodb` driver, from `client.db(name)`, or Mongoose's `connection.db`. */
export interface MongodbDatabase {
  readonly databaseName: string;
  command(command: never): unknown;
  collection(name: string): unknown;
}

/** A store in one of your client's databases, for `connect`. It never closes that client. */
export function mongodbStore(db: MongodbDatabase): Store {
  if (typeof db?.command !== 'function' || typeof db.collection !== 'function') {
    throw new LockUsageError('mongodbStore needs a database of the mongodb driver, such as client.db("app").');
  }
  checkDatabase(db.databaseName);
  return casStore({ kind, connect: (namespace) => openRecords(db as Db, namespace) });
}

export function fromUrl(url: StoreUrl): Store {
  checkDatabase(url.path.slice(1));
  const uri = connectionString(url);
  return casStore({
    kind,
    async connect(namespace, signal) {
      const { db, close } = await openClient(uri, signal).catch(rethrow);
      try {
        return { ...(await openRecords(db, namespace)), close };
      } catch (error) {
        await close();
        throw error;
      }
    },
  });
}

function checkDatabase(name: string): void {
  if (name === 'local') throw new LockUsageError('MongoDB does not replicate the database "local". Use another.');
  if (/^[^\s\0/\\."$]+$/.test(name)) return;
  // The driver's default is "test", where nobody would look.
  throw new LockUsageError('Name a database after the hosts, as in mongodb://host/app, with none of / \\ . " $ in it.');
}

async function openRecords(db: Db, namespace: string): Promise<CasRecords> {
  const name = collectionOf(namespace);
  return { ...(await mongodbRecords(db, name)), diagnose: () => diagnose(db, name) };
}
