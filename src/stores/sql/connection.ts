import { countHolders, type ModeAndLimit } from '../../store/admission.js';
import {
  type Batching,
  type Connection,
  claimId,
  type Diagnosis,
  type Holder,
  type Lease,
  type LeaseListener,
  type StoredClaim,
  type StoreSettings,
} from '../../store/contract.js';
import { groupBy } from '../../util/collections.js';
import { type Database, fromHex, toHex, unlessMissing } from './database.js';
import { MODES } from './layout.js';
import { SqlLease } from './lease.js';

const CLAIMS_PER_PAGE = 500;

interface ClaimRow extends ModeAndLimit {
  readonly name: string;
  readonly token: number;
  readonly lease: string;
  readonly seq: number;
  readonly label: string;
  readonly memo: string;
  readonly since: number;
}

/** The store on any SQL database. */
export class SqlConnection implements Connection {
  readonly batching: Batching;
  readonly #database: Database;
  readonly #settings: StoreSettings;
  #hasTables = false;

  constructor(database: Database, settings: StoreSettings) {
    this.batching = database.batching;
    this.#database = database;
    this.#settings = settings;
  }

  async open(id: string, listener: LeaseListener): Promise<Lease> {
    await this.#database.prepare();
    this.#hasTables = true;
    return SqlLease.open(this.#database, this.#settings, id, listener);
  }

  async isUsed(): Promise<boolean> {
    this.#hasTables ||= await this.#database.isUsed();
    return this.#hasTables;
  }

  async read(name: string, limit: number): Promise<StoredClaim[]> {
    return describe(await this.#queue(name, limit));
  }

  async *list(prefix: string): AsyncIterable<StoredClaim[]> {
    const { bytes } = this.#database.syntax;
    // No UTF-8 has the byte ff.
    const isBeforeEnd = `name < ${bytes(`${toHex(prefix)}ff`)}`;
    let isAfterStart = `name >= ${bytes(toHex(prefix))}`;
    for (;;) {
      const rows = await this.#select([`${isAfterStart} AND ${isBeforeEnd} ORDER BY name LIMIT ${CLAIMS_PER_PAGE}`]);
      const queues = groupBy(rows, ({ name }) => name);
      const last = rows[CLAIMS_PER_PAGE - 1]?.name;
      // The page may have ended in the middle of this queue.
      if (last !== undefined) queues.set(last, await this.#queue(last, Infinity));
      yield [...queues.values()].flatMap(describe);
      if (last === undefined) return;
      isAfterStart = `name > ${bytes(toHex(last))}`;
    }
  }

  async revoke({ leaseId, seq }: Holder): Promise<boolean> {
    const { syntax, tables } = this.#database;
    await this.#database.run(
      'claims',
      `UPDATE ${tables.leases} SET revoked = ${syntax.concat('revoked', `' ${seq}'`)} WHERE id = '${leaseId}'`,
    );
    return true;
  }

  diagnose(): Promise<Diagnosis> {
    return this.#database.diagnose();
  }

  async close(): Promise<void> {
    this.#database.close();
  }

  async #queue(name: string, limit: number): Promise<ClaimRow[]> {
    const hasName = `name = ${this.#database.syntax.bytes(toHex(name))}`;
    if (limit === Infinity) return this.#select([hasName]);
    const firsts = MODES.map((_, mode) => `${hasName} AND mode = ${mode} ORDER BY token LIMIT ${limit}`);
    return (await this.#select(firsts)).slice(0, limit);
  }

  /** The claims that meet any of the conditions, by name and then in queue order. */
  async #select(conditions: readonly string[]): Promise<ClaimRow[]> {
    if (!this.#hasTables && !(await this.isUsed())) return [];
    const { syntax, tables } = this.#database;
    const parts = conditions.map(
      (condition) => `SELECT * FROM (SELECT * FROM ${syntax.queues} WHERE ${condition}) part`,
    );
    const reading = this.#database.run(
      'claims',
      `SELECT ${syntax.hex('c.name')}, c.mode, c.slots, c.token, c.lease, c.seq, ${syntax.hex('c.memo')}, c.since,
         (SELECT ${syntax.hex('l.label')} FROM ${tables.leases} l WHERE l.id = c.lease)
       FROM (${parts.join(' UNION ALL ')}) c ORDER BY c.name, c.token`,
    );
    return ((await unlessMissing(reading)) ?? []).map(([name, mode, limit, token, lease, seq, memo, since, label]) => ({
      name: fromHex(name),
      mode: MODES[Number(mode)] as ModeAndLimit['mode'],
      limit: Number(limit),
      token: Number(token),
      lease: String(lease),
      seq: Number(seq),
      memo: fromHex(memo),
      since: Number(since),
      label: fromHex(label),
    }));
  }
}

function describe(queue: readonly ClaimRow[]): StoredClaim[] {
  const holders = countHolders(queue);
  return queue.map(({ name, mode, token, lease, seq, label, memo, since }, place) => {
    return { name, id: claimId(lease, seq), label, memo, mode, since, token: place < holders ? token : undefined };
  });
}
