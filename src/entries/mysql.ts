export type { FencedLock } from '../fences/grants.js';
export { createFenceTable, fence } from '../fences/mysql.js';
export type { FenceOptions, Queryable } from '../fences/sql.js';
export { type MysqlPool, mysqlStore } from '../stores/sql/mysql/index.js';
