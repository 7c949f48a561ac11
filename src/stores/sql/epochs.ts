// The recovery protocol (store/recovery.ts) on MySQL and PostgreSQL. This file opens leases, and the others are:
//   epoch-start.ts    the transaction that starts an epoch
//   epoch-grace.ts    the epoch's age, and the void leases that lengthen its grace
//   lease-epoch.ts    an open lease's first grant, and its audits for a rollback
//   reclaim.ts        adding held claims again
//   address-check.ts  leaving an old primary that is still writable
//
// A lease is current while it has a row in `gates` that names this server, and the epoch while the lease '' has one.
// The epoch's row is the lock that orders starts, opens, reclaims and the first grant.

import { StaleReadError } from '../../clients/sql/errors.js';
import { type Row, toHex } from '../../clients/sql/statements.js';
import type { StoreSettings } from '../../store/contract.js';
import { randomId } from '../../store/random-id.js';
import { MIN_GRACE_MS } from '../../store/recovery.js';
import { type Database, isCurrent, type Server } from './database.js';
import { graceColumns } from './epoch-grace.js';
import { CLOSED_GATE, type EpochStart, startEpoch } from './epoch-start.js';

/** A lease as it was opened. */
export interface OpenedLease {
  readonly id: string;
  readonly origin: string;
  readonly epoch: number;
  /** Its first `beat`. */
  readonly beat: number;
  /** Its first `client_stamp`. */
  readonly stamp: number;
  /** The epoch had made an ordinary grant already. */
  readonly isGateOpen: boolean;
  /** The counter has been at least this high. */
  readonly tokenFloor: number;
  /** The claims that the void leases of its origin show as revoked. */
  readonly revoked: ReadonlySet<number>;
  /** The values of `graceColumns`. */
  readonly grace: Row;
}

/** The most that a store has shown to this client. */
interface Seen {
  epoch: number;
  beat: number;
  token: number;
  /** From `longestLease`, as of the last open or renewal. */
  longestLease: string;
}

export class Epochs {
  readonly seen: Seen = { epoch: 0, beat: 0, token: 0, longestLease: '' };
  readonly database: Database;
  readonly server: Server;
  readonly settings: StoreSettings;

  constructor(database: Database, server: Server, settings: StoreSettings) {
    this.database = database;
    this.server = server;
    this.settings = settings;
  }

  /** Stores a lease with its first heartbeat and its late-add guard. Starts an epoch if this server has none. */
  async open(id: string, origin: string): Promise<OpenedLease> {
    // A copy, because only what was seen before the lease was stored can show a rollback.
    const seen = { ...this.seen };
    const lease = (await this.#insertLease(id, origin, seen)) ?? (await this.#insertInNewEpoch(id, origin, seen));
    if (lease.epoch !== seen.epoch) {
      // The client that started the epoch may have seen less.
      if (seen.token > lease.epoch) await this.database.run(this.server.raiseCounter(`${seen.token}`, 'TRUE'));
      if (lease.epoch > this.seen.epoch) Object.assign(this.seen, { epoch: lease.epoch, beat: lease.beat });
      return lease;
    }
    const isRolledBack = lease.beat <= seen.beat || (await this.isCounterBehind(id, seen.token));
    if (!isRolledBack) return lease;
    await this.endRolledBack(id);
    return this.open(randomId(), origin);
  }

  /** Starts an epoch that refuses every reclaim, unless the lease's epoch has ended already. */
  endRolledBack(leaseId: string): Promise<void> {
    return this.#start({ isNeeded: isCurrent(this.database, leaseId), refusesReclaims: 'TRUE' });
  }

  /** Draws a token with a claim that no one sees, since clients may have no right to read the counter. */
  async isCounterBehind(leaseId: string, token: number): Promise<boolean> {
    const { claims } = this.database.tables;
    const remove = `DELETE FROM ${claims} WHERE lease = '${leaseId}' AND seq = 0`;
    const insert = `INSERT INTO ${claims} (lease, seq, name, mode, capacity, memo, since)
      VALUES ('${leaseId}', 0, '', 0, 0, '', 0)`;
    return (await this.server.count([insert, `${remove} AND token > ${token}`, remove])) > 0;
  }

  /** A column with "lease_ms origin" of the epoch's longest lease. */
  longestLease(epoch: string | number): string {
    const { syntax, tables } = this.database;
    return `(SELECT ${syntax.concat('o.lease_ms', "' '", 'o.origin')} FROM ${tables.leases} o
      WHERE o.epoch = ${epoch} ORDER BY o.epoch DESC, o.lease_ms DESC LIMIT 1)`;
  }

  async #insertInNewEpoch(id: string, origin: string, seen: Seen): Promise<OpenedLease> {
    const hasEpoch = isCurrent(this.database, '');
    await this.#start({
      // A server that is behind an epoch that this client was in has been restored, or is an old primary.
      isNeeded: `number = 0 OR number < ${seen.epoch} OR NOT ${hasEpoch}`,
      // Such a server may have been granting locks meanwhile.
      refusesReclaims: `granted = number AND ${hasEpoch}`,
    });
    const lease = await this.#insertLease(id, origin, seen);
    if (!lease) throw new StaleReadError();
    return lease;
  }

  /** Undefined if the server has no current epoch. */
  async #insertLease(id: string, origin: string, seen: Seen): Promise<OpenedLease | undefined> {
    const { syntax, tables } = this.database;
    const { label, leaseMs } = this.settings;
    const stamp = Date.now();
    const fromEpoch = `FROM ${tables.epoch}
      WHERE number >= ${seen.epoch} AND ${isCurrent(this.database, '')} AND NOT ${isCurrent(this.database, id)}`;
    const rows = await this.database.run(
      [
        `SELECT 1 FROM ${tables.epoch} ${this.server.forShare}`,
        ...this.#reportLongestLease(seen),
        `INSERT INTO ${tables.leases} (id, origin, epoch, label, lease_ms, renewed_at, client_stamp, ended, revoked)
         SELECT '${id}', '${origin}', number, ${syntax.bytes(toHex(label))}, ${Math.ceil(leaseMs)}, ${syntax.now},
           ${stamp}, 0, '' ${fromEpoch}`,
        `INSERT INTO ${tables.gates} (lease, min_seq, server)
         SELECT '${id}', CASE granted WHEN number THEN 1 ELSE ${CLOSED_GATE} END, ${this.server.identity} ${fromEpoch}`,
        // A row for this lease, and for each that it replaces.
        `SELECT l.id, l.revoked, l.beat, e.*, ${this.longestLease('l.epoch')}
         FROM ${tables.leases} l, (SELECT number, (SELECT min_seq FROM ${tables.gates} WHERE lease = '${id}') AS min_seq,
           ${graceColumns(this.database)} FROM ${tables.epoch}) e
         WHERE l.origin = '${origin}'`,
      ],
      'heartbeats',
    );
    const [, , beat, epoch, minSeq, ageMs, longestVoidMs, longest] = rows.find((row) => row[0] === id) ?? [];
    if (!minSeq) return undefined;
    this.seen.longestLease = String(longest);
    return {
      id,
      origin,
      epoch: Number(epoch),
      beat: Number(beat),
      stamp,
      isGateOpen: Number(minSeq) < CLOSED_GATE,
      tokenFloor: seen.token,
      revoked: new Set(rows.flatMap(([, seqs]) => String(seqs).match(/\d+/g) ?? []).map(Number)),
      grace: [ageMs, longestVoidMs],
    };
  }

  /** Stores it as a void lease if this copy lacks it, so that it lengthens grace until its client comes back. */
  #reportLongestLease({ epoch, longestLease }: Seen): string[] {
    const { syntax, tables } = this.database;
    const [, leaseMs, origin] = /^(\d+) ([\da-f]{24})$/.exec(longestLease) ?? [];
    if (!(Number(leaseMs) > MIN_GRACE_MS)) return [];
    return [
      `INSERT INTO ${tables.leases} (id, origin, label, lease_ms, renewed_at, client_stamp, ended, revoked)
       SELECT '${randomId()}', '${origin}', '', ${leaseMs}, ${syntax.now}, 0, 0, '' FROM ${tables.epoch}
       WHERE number > ${epoch} AND granted < number
         AND NOT EXISTS (SELECT 1 FROM ${tables.leases} o WHERE o.origin = '${origin}')`,
    ];
  }

  async #start(conditions: Omit<EpochStart, 'above'>): Promise<void> {
    const above = Math.max(this.seen.epoch, this.seen.token);
    await this.database.run(startEpoch(this.database, this.server, { ...conditions, above }), 'heartbeats');
  }
}
