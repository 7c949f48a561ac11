import type { Client } from 'pg';
import type { Subject } from '../subjects/subject.js';
import {
  type Claim,
  FLOOR,
  newLeaseId,
  QUEUE_FLOOR,
  type QueueLocker,
  queueLocker,
  uncontendedLocker,
} from './client.js';
import { FLEET_FLOOR, fleetClient } from './fleet.js';
import { renewal, SQL_LIMITS, stripesOf } from './sql.js';

/** The lease's row, locked, if the server is the same and the add is not late. */
const GUARD = `SELECT FROM floor_gates g
  WHERE g.lease = owner AND min_seq <= first_seq AND server = pg_postmaster_start_time() FOR SHARE`;

const OTHERS = 'SELECT FROM floor_claims o WHERE o.name = c.name AND o.token > c.token';

// As in fencepost, only the sequence is logged. A function lets the insert see what was committed while it waited for
// its stripes. A removal looks for a waiter, which it would have to notify. A lone claim has statements of its own.
const SCHEMA = `
  CREATE SEQUENCE floor_tokens;
  CREATE UNLOGGED TABLE floor_gates (
    lease text COLLATE "C" PRIMARY KEY, min_seq bigint, server timestamptz, beats int DEFAULT 0);
  CREATE UNLOGGED TABLE floor_claims (
    name text COLLATE "C", token bigint DEFAULT nextval('floor_tokens'), lease text, seq int, PRIMARY KEY (name, token));

  CREATE FUNCTION floor_take(owner text, first_seq int, stripe int, new_name text, OUT new_token bigint) AS $$
  DECLARE ignored text := pg_advisory_xact_lock(1, stripe);
  BEGIN
    INSERT INTO floor_claims (name, lease) SELECT new_name, owner FROM (${GUARD}) guard
    WHERE NOT EXISTS (SELECT FROM floor_claims WHERE name = new_name) RETURNING token INTO new_token;
  END $$ LANGUAGE plpgsql;

  CREATE FUNCTION floor_exchange(
    owner text, first_seq int, stripes int[], names text[], old_names text[], old_tokens bigint[], OUT tokens text
  ) AS $$
  DECLARE stripe int; ignored text;
  BEGIN
    IF names <> '{}' THEN
      FOREACH stripe IN ARRAY stripes LOOP ignored := pg_advisory_xact_lock(1, stripe); END LOOP;
      WITH added AS (
        INSERT INTO floor_claims (name, lease) SELECT n, owner FROM unnest(names) n
        WHERE EXISTS (${GUARD}) AND NOT EXISTS (SELECT FROM floor_claims WHERE name = n OFFSET 0) RETURNING token
      ) SELECT string_agg(token::text, ' ') INTO tokens FROM added;
    END IF;
    IF old_names <> '{}' THEN
      WITH removed AS (
        -- As with OFFSET 0 above, there is no join: planned on an empty table, it would scan the whole index.
        DELETE FROM floor_claims c WHERE name = ANY (old_names) AND token + 0 = ANY (old_tokens)
        RETURNING EXISTS (${OTHERS}) AS has_waiter
      ) SELECT bool_or(has_waiter) INTO ignored FROM removed;
    END IF;
  END $$ LANGUAGE plpgsql;

  CREATE FUNCTION floor_queue(owner text, first_seq int, names text[], old_names text[], old_tokens bigint[])
  RETURNS TABLE (new_token bigint, ahead int) AS $$
  DECLARE ignored text := pg_advisory_xact_lock(1, 0);
  BEGIN
    FOR i IN 1 .. cardinality(old_names) LOOP
      DELETE FROM floor_claims WHERE name = old_names[i] AND token = old_tokens[i];
      PERFORM pg_notify(lease, seq::text) FROM (
        SELECT lease, seq FROM floor_claims WHERE name = old_names[i] AND token > old_tokens[i] ORDER BY token LIMIT 1
      ) head WHERE lease <> owner;
    END LOOP;
    FOR i IN 1 .. cardinality(names) LOOP
      SELECT CASE lease WHEN owner THEN seq ELSE -1 END INTO ahead
      FROM floor_claims WHERE name = names[i] ORDER BY token DESC LIMIT 1;
      INSERT INTO floor_claims (name, lease, seq) SELECT names[i], owner, first_seq + i - 1 FROM (${GUARD}) guard
      RETURNING token INTO new_token;
      RETURN NEXT;
    END LOOP;
  END $$ LANGUAGE plpgsql`;

/** The tables are nearly empty when the plans are made, and the plans must still use the index. */
const SETTINGS = `SET plan_cache_mode = force_generic_plan; SET jit = off;
  SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off`;

const STATEMENTS = {
  take: 'SELECT floor_take($1, $2, $3, $4)',
  remove: `DELETE FROM floor_claims c WHERE name = $1 AND token = $2 RETURNING EXISTS (${OTHERS})`,
  exchange: 'SELECT floor_exchange($1, $2, $3, $4, $5, $6)',
  queue: 'SELECT * FROM floor_queue($1, $2, $3, $4, $5)',
};

async function connect(url: string, lease: string): Promise<Client> {
  const { default: pg } = await import('pg');
  const client = new pg.Client({ connectionString: url });
  await client.connect();
  if (!(await client.query("SELECT to_regclass('floor_claims') AS found")).rows[0].found) await client.query(SCHEMA);
  await client.query(`${SETTINGS}; INSERT INTO floor_gates VALUES ('${lease}', 0, pg_postmaster_start_time())`);
  return client;
}

async function run(client: Client, name: keyof typeof STATEMENTS, values: unknown[]): Promise<unknown[][]> {
  return (await client.query({ name, text: STATEMENTS[name], values, rowMode: 'array' })).rows;
}

/** The names need no quoting. */
function arraysOf(adds: Claim[], removes: Claim[]): string[] {
  const columns = [adds.map(({ name }) => name), removes.map(({ name }) => name), removes.map(({ token }) => token)];
  return columns.map((column) => `{${column}}`);
}

export const postgresFloor: Subject = {
  ...FLOOR,
  async open(url) {
    const lease = newLeaseId();
    const client = await connect(url, lease);
    function send(adds: Claim[], removes: Claim[]): Promise<unknown[][]> {
      const { name, seq, token } = (adds[0] ?? removes[0]) as Claim;
      if (adds.length + removes.length > 1)
        return run(client, 'exchange', [lease, seq, `{${stripesOf(adds)}}`, ...arraysOf(adds, removes)]);
      return token ? run(client, 'remove', [name, token]) : run(client, 'take', [lease, seq, ...stripesOf(adds), name]);
    }
    return uncontendedLocker(SQL_LIMITS, async (adds, removes) => {
      const tokens = String((await send(adds, removes))[0]?.[0]).split(' ');
      for (const [index, claim] of adds.entries()) claim.token = Number(tokens[index]);
    });
  },
};

/** Only for exclusive locks. */
async function openQueue(client: Client, lease: string): Promise<QueueLocker> {
  const locker = queueLocker(SQL_LIMITS, async (adds, removes) => {
    const rows = await run(client, 'queue', [lease, adds[0]?.seq, ...arraysOf(adds, removes)]);
    for (const [index, claim] of adds.entries()) {
      const [token, ahead] = rows[index] ?? [];
      [claim.token, claim.ahead] = [Number(token), Number(ahead)];
    }
  });
  await client.on('notification', ({ payload }) => locker.grant(Number(payload))).query(`LISTEN ${lease}`);
  return locker;
}

export const postgresQueueFloor: Subject = {
  ...QUEUE_FLOOR,
  async open(url) {
    const lease = newLeaseId();
    return openQueue(await connect(url, lease), lease);
  },
};

export const postgresFleetFloor: Subject = {
  ...FLEET_FLOOR,
  async open(url) {
    const lease = newLeaseId();
    const client = await connect(url, lease);
    return fleetClient(await openQueue(client, lease), () => client.query(renewal(lease)));
  },
};
