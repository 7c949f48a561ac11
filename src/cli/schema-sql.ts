import { fenceTable } from '../fences/sql.js';
import { mysqlFenceSchema, mysqlSchema } from '../stores/sql/mysql/schema.js';
import { postgresFenceSchema, postgresSchema } from '../stores/sql/postgres/schema.js';
import { tablesOf } from '../stores/sql/tables.js';

/** A script that makes a namespace's tables and the fence table. It is safe to run twice. */
export function schemaSql(dialect: 'mysql' | 'postgres', namespace: string): string {
  const statements =
    dialect === 'mysql'
      ? [...mysqlSchema(tablesOf(namespace, '`')), mysqlFenceSchema(fenceTable({}, '`'))]
      : [...postgresSchema(tablesOf(namespace, '"')), postgresFenceSchema(fenceTable({}, '"'))];
  return statements.map((statement) => `${statement.replace(/^ {4}/gm, '')};\n`).join('\n');
}
