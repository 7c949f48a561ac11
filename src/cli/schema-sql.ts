import { fenceTable } from '../fences/sql.js';
import { mysqlFenceSchema, mysqlSchema } from '../stores/sql/mysql/schema.js';
import { revokePublicGrants, schemaName } from '../stores/sql/postgres/guards.js';
import { postgresFenceSchema, postgresSchema } from '../stores/sql/postgres/schema.js';
import { tablesOf } from '../stores/sql/tables.js';

/** A script that makes a namespace's tables and the fence table. It is safe to run twice. */
export function schemaSql(dialect: 'mysql' | 'postgres', namespace: string, schema?: string): string {
  const fences = fenceTable({}, dialect === 'mysql' ? '`' : '"');
  const statements =
    dialect === 'mysql'
      ? [...mysqlSchema(tablesOf(namespace, '`')), mysqlFenceSchema(fences)]
      : [...postgresSchema(tablesOf(namespace, '"')), postgresFenceSchema(fences), revokePublicGrants([fences])];
  if (schema !== undefined) {
    statements.unshift(`CREATE SCHEMA IF NOT EXISTS ${schemaName(schema)}`, `SET search_path = ${schemaName(schema)}`);
    statements.push('RESET search_path');
  }
  return statements.map((statement) => `${statement.replace(/^ {4}/gm, '')};\n`).join('\n');
}
