export type { FencedLock } from '../fences/grants.js';
export { createFenceTable, fence } from '../fences/postgres.js';
export type { FenceOptions, Queryable } from '../fences/sql.js';
export { type PostgresOptions, type PostgresPool, postgresStore } from '../stores/sql/postgres/index.js';
