// A record is a document, and the calls of one turn share a command. Every command sets the options that matter, since
// the caller's client may have other defaults.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Db, Document, FindOptions } from 'mongodb';
import { batched, type CasRecord, type CasRecords } from '../../entries/store.js';
import { watchChanges } from './changes.js';
import { ANSWER, rethrow } from './options.js';

/** Or a collection's default collation could make two keys one. */
const collation = { locale: 'simple' };
const writeConcern = { w: 'majority', j: true };
/** A double, since a caller's client may read a 64-bit integer as a `Long` or a `bigint`. */
const ageMs = { $toDouble: { $max: [0, { $subtract: ['$$NOW', '$at'] }] } };
const projection = { _id: 0, key: '$_id', value: 1, version: 1, ageMs };

const UNAUTHORIZED = 13;
const NOT_A_REPLICA_SET = 123;
/** ImmutableField and DuplicateKey. */
const CONDITION_FAILED = [66, 11000];
const BATCHING = { size: 500, maxInFlight: Infinity };
/** A command may have 16 MB, so a value with more characters than this goes alone. */
const MAX_BATCHED_LENGTH = 8000;
/** No key is this long, so a prefix followed by it is greater than every key with that prefix. */
const HIGHEST = '\u{10FFFF}'.repeat(257);

interface Condition {
  readonly _id: string;
  /** Null for a record that must be missing. */
  readonly version: string | null;
}

/** MongoDB reserves $ and the prefix "system.". */
export function collectionOf(namespace: string): string {
  return `${namespace.replace(/[%$.]/g, (character) => `%${character.charCodeAt(0).toString(16)}`)}_locks`;
}

export async function mongodbRecords(db: Db, name: string): Promise<CasRecords> {
  const { setName } = await db.command({ hello: 1 }, ANSWER).catch(rethrow);

  // Not `bulkWrite`: the driver would retry that, and could write one version twice.
  async function write(command: Document): Promise<Document> {
    const reply = await db.command({ ...command, ordered: false, writeConcern }, ANSWER).catch(rethrow);
    const error =
      reply.writeConcernError ?? reply.writeErrors?.find(({ code }: Document) => !CONDITION_FAILED.includes(code));
    return error ? rethrow(Object.assign(new Error(error.errmsg), { code: error.code })) : reply;
  }

  function read(readConcern: 'linearizable' | 'local', _id: Document, page?: FindOptions): Promise<CasRecord[]> {
    const options = { ...ANSWER, ...page, readConcern, collation, projection, batchSize: BATCHING.size + 1 };
    return db.collection(name).find<CasRecord>({ _id }, options).toArray().catch(rethrow);
  }

  /** Changes nothing, but makes the server sync its journal. */
  const syncJournal = (): Promise<unknown> => write({ delete: name, deletes: [{ q: { _id: null }, limit: 1 }] });

  /** A linearizable read ends with a write to a majority, which a deposed primary cannot make. */
  async function find(_id: Document, page?: FindOptions): Promise<CasRecord[]> {
    let isAnswered = false;
    // The primary leaves that write for its next periodic sync, so a majority that needs it takes up to 100 ms.
    const hurry = async (ms: number): Promise<unknown> => {
      await sleep(ms, undefined, { ref: false });
      return isAnswered || ms > 4 || syncJournal().then(() => hurry(4 * ms));
    };
    hurry(1).catch(() => {});
    try {
      return await read('linearizable', _id, page);
    } catch (error) {
      if ((error as Document).code !== NOT_A_REPLICA_SET) throw error;
    } finally {
      isAnswered = true;
    }
    // A standalone server shows a write before it is in the journal, so wait for that. A read-only account cannot.
    const found = await read('local', _id, page);
    await syncJournal().catch((error) => error.cause?.code === UNAUTHORIZED || Promise.reject(error));
    return found;
  }

  const byKey = (readAll: typeof find): ((key: string) => Promise<CasRecord | undefined>) =>
    batched(BATCHING, async (keys: string[]) => {
      const found = new Map((await readAll({ $in: keys })).map((record) => [record.key, record]));
      return keys.map((key) => found.get(key));
    });
  const get = byKey(find);

  async function updateAll(changes: [Condition, Document][]): Promise<boolean[]> {
    // The reply lists only the statements that fail, so a mismatch is made an error. It leads to an insert, which
    // finds the key taken, or tries to change `_id`.
    const updates = changes.map(([q, $set]) => {
      const u = { $set, $currentDate: { at: true }, ...(q.version !== null && { $setOnInsert: { _id: null } }) };
      return { q, u, upsert: true, collation };
    });
    const { writeErrors = [] } = await write({ update: name, updates });
    const failed = new Set(writeErrors.map(({ index }: Document) => index));
    return changes.map((_, index) => !failed.has(index));
  }
  const update = batched(BATCHING, updateAll);

  /** The reply has only a count, so it gives true only if the whole batch matched. */
  const remove = batched(BATCHING, async (conditions: Condition[]) => {
    const { n } = await write({ delete: name, deletes: conditions.map((q) => ({ q, limit: 1, collation })) });
    return conditions.map(() => n === conditions.length);
  });

  // A refusal writes nothing, so a deposed primary can give one. Only a read proves it.
  return {
    maxValueBytes: 8_000_000,
    get,
    peek: byKey((_id) => read('local', _id)),
    async put(key, value, ifVersion) {
      const version = randomUUID();
      const change: [Condition, Document] = [
        { _id: key, version: ifVersion ?? null },
        { value, version },
      ];
      for (let attempt = 0; attempt < 3; attempt++) {
        if (value.length > MAX_BATCHED_LENGTH ? (await updateAll([change]))[0] : await update(change)) return version;
        if ((await get(key))?.version !== ifVersion) return undefined;
      }
      throw new Error('the server keeps refusing a write whose condition holds');
    },
    async delete(key, ifVersion) {
      if (await remove({ _id: key, version: ifVersion })) return true;
      const record = await get(key);
      if (record?.version === ifVersion) throw new Error('the server refused a deletion whose condition holds');
      return record === undefined;
    },
    async list(prefix, last) {
      const range = { ...(last ? { $gt: last } : { $gte: prefix }), $lt: prefix + HIGHEST };
      const records = await find(range, { sort: { _id: 1 }, limit: BATCHING.size });
      return { records, next: records[BATCHING.size - 1]?.key };
    },
    // Through mongos an event waits for every shard and the config servers to write, which is slower than polling.
    ...(setName !== undefined && { watch: watchChanges(db.collection(name)) }),
  };
}
