// Queries that find a set-up in which PostgreSQL would not keep the promises. Tables are given by their quoted names.

import { LockUsageError } from '../../../errors.js';
import { quote, show } from '../../../util/text.js';

/** Quotes a schema's name. The characters allowed are safe in a string literal and a function body too. */
export function schemaName(name: unknown): string {
  if (typeof name === 'string' && /^[\p{L}\p{N}_.@ -]+$/u.test(name) && Buffer.byteLength(name) <= 63)
    return `"${name}"`;
  throw new LockUsageError(`schema must be up to 63 bytes of letters, digits, spaces and _ . @ -, not ${show(name)}.`);
}

/**
 * The default `search_path` leads each role to its own schema or to public, so two roles can each make the table and
 * never meet. If no schema was chosen, this gives the schema of an older table of that name that the role does not see.
 */
export function conflictingSchema(table: string): string {
  return `(
    SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = '${table.slice(1, -1)}' AND current_setting('search_path') LIKE '%$user%'
      AND (n.nspname = 'public' OR n.nspname IN (SELECT rolname FROM pg_roles))
      AND (c.oid < to_regclass('${table}')) IS NOT FALSE
    ORDER BY c.oid LIMIT 1)`;
}

export function conflictingSchemaError(table: string, schema: string): LockUsageError {
  return new LockUsageError(
    `The table ${table} exists in the schema ${quote(schema)}, and this role's search_path leads to another. The two would not exclude each other. Set the option schema to ${quote(schema)} to share it, or to another schema to stay apart.`,
  );
}

/**
 * Sets `search_path` to the schema of the first of the tables that exists, if any does. IF NOT EXISTS looks only in the
 * path's first schema, where a new table would hide the one in use.
 */
export function useSchemaOf(tables: readonly string[], scope: 'transaction' | 'session'): string {
  return `SELECT set_config('search_path', relnamespace::regnamespace::text, ${scope === 'transaction'})
    FROM pg_class WHERE oid = COALESCE(${tables.map((table) => `to_regclass('${table}')`).join(', ')})`;
}

/** A sequence of the table's column that does not rise in the order in which connections draw from it, if any. */
export function unorderedSequence(table: string, column: string): string {
  return `(
    SELECT seqrelid::regclass::text FROM pg_sequence
    WHERE seqrelid = pg_get_serial_sequence('${table}', '${column}')::regclass
      AND (seqcache > 1 OR seqincrement < 1 OR seqcycle))`;
}

/**
 * Rights to the tables and their sequences that default privileges gave to PUBLIC, or to a role that an HTTP gateway
 * switches to, such as Supabase's anon. An application's own account logs in, or inherits from its group.
 */
export function publicGrants(tables: readonly string[]): string {
  const oids = tables.map((table) => `to_regclass('${table}')`).join(', ');
  return `SELECT DISTINCT c.oid::regclass::text AS relation,
          CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE (c.oid IN (${oids})
            OR c.oid IN (SELECT objid FROM pg_depend WHERE deptype = 'i' AND refobjid IN (${oids})))
          AND a.grantee <> c.relowner AND a.grantee IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl)
          AND (a.grantee = 0 OR a.grantee::regrole::text IN ('anon', 'authenticated') OR NOT EXISTS (
            SELECT FROM pg_roles r
            WHERE r.rolcanlogin AND NOT r.rolsuper AND r.oid <> c.relowner AND pg_has_role(r.oid, a.grantee, 'USAGE')))`;
}

/** A statement that runs `first`, and then revokes the tables' `publicGrants`. */
export function revokePublicGrants(tables: readonly string[], first = ''): string {
  return `DO $$
    DECLARE
      granted record;
    BEGIN${first}
      FOR granted IN
        ${publicGrants(tables)}
      LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', granted.relation, granted.grantee);
      END LOOP;
    END $$`;
}
