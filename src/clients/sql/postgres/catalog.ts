// Catalog queries that find and fix an unsafe set-up. Tables are given by their quoted names.

import { LockUsageError } from '../../../errors.js';
import { quote } from '../../../util/text.js';

/**
 * The default `search_path` leads each role to its own schema or to public, so two roles can each create their own
 * copy of a table. If no schema was chosen, this gives the schema of an older copy that this role does not use.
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

/** The column's sequence, if its values may not rise in the order in which connections draw them. */
export function unorderedSequence(table: string, column: string): string {
  return `(
    SELECT seqrelid::regclass::text FROM pg_sequence
    WHERE seqrelid = pg_get_serial_sequence('${table}', '${column}')::regclass
      AND (seqcache > 1 OR seqincrement < 1 OR seqcycle))`;
}

/**
 * Privileges on the tables and their sequences that default privileges gave to PUBLIC, or to a role that an HTTP
 * gateway switches to, such as Supabase's anon. Roles that log in, and the groups they inherit from, are left alone.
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
