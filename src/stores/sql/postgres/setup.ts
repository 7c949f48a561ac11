import {
  conflictingSchema,
  conflictingSchemaError,
  unorderedSequence,
  useSchemaOf,
} from '../../../clients/sql/postgres/catalog.js';
import { LockUsageError } from '../../../errors.js';
import type { Database } from '../database.js';
import type { TableSetup } from '../server.js';
import { postgresFormatRow, postgresSchema } from './schema.js';

/** The advisory lock under which tables are created, so that `rivalSchema` sees any that are older. */
const CREATION_LOCK = 0x66656e6365;

export function postgresSetup(database: Database): TableSetup {
  const { format, claims, leases, named } = database.tables;
  /** Runs the query with more columns, and gives those. */
  const refuseRival = async (...columns: string[]): Promise<unknown[]> => {
    const [[rival, ...others] = []] = await database.run('claims', `SELECT ${[conflictingSchema(format), ...columns]}`);
    if (rival) throw conflictingSchemaError(format, String(rival));
    return others;
  };
  return {
    async verify() {
      const [sequence] = await refuseRival(
        `COALESCE(${unorderedSequence(claims, 'token')}, ${unorderedSequence(leases, 'beat')})`,
        ...['append', 'probe', 'wake', 'remove'].map((name) => `'${named(name)}'::regproc`),
      );
      if (!sequence) return true;
      throw new LockUsageError(
        `The sequence ${sequence} is cached, cycles or falls, so two callers could hold one lock. Run ALTER SEQUENCE ${sequence} CACHE 1 NO CYCLE INCREMENT 1.`,
      );
    },
    async create(hasFormatTable) {
      await refuseRival();
      // Of several new clients, all but one fail at the first statement, before they lock a table that is in use.
      const [first = '', ...rest] = postgresSchema(database.tables);
      const statements = hasFormatTable ? rest : [first.replace('IF NOT EXISTS ', ''), ...rest];
      await database.run(
        'claims',
        'SET LOCAL lock_timeout = 0',
        `SELECT pg_advisory_xact_lock(${CREATION_LOCK})`,
        useSchemaOf([format, claims], 'transaction'),
        ...statements,
      );
    },
    refill: () => database.run('claims', postgresFormatRow(database.tables)),
  };
}
