import { etcdFleetFloor } from '../floors/etcd.js';
import { kubernetesFleetFloor } from '../floors/kubernetes.js';
import { mongodbFleetFloor, mongodbQueueFloor } from '../floors/mongodb.js';
import { mysqlFleetFloor, mysqlFloor, mysqlQueueFloor } from '../floors/mysql.js';
import { postgresFleetFloor, postgresFloor, postgresQueueFloor } from '../floors/postgres.js';
import { redisFloor, redisQueueFloor } from '../floors/redis.js';
import { redisFleetFloor, redlockQueueFloor } from '../floors/redlock.js';
import { sqliteFleetFloor, sqliteFloor } from '../floors/sqlite.js';
import { zookeeperFleetFloor, zookeeperFloor, zookeeperQueueFloor } from '../floors/zookeeper.js';
import { etcd3 } from './etcd.js';
import { fencepost, fencepostOnNodeRedis } from './fencepost.js';
import { properLockfile } from './lockfile.js';
import { uniqueKeyLock } from './mongodb.js';
import { redisSemaphore, redisson, redlock, sesamecareRedlock, verrouOnRedis } from './redis.js';
import { advisoryLock, mysqlTableLock, postgresTableLock, verrouOnMysql, verrouOnPostgres } from './sql.js';
import type { Subject } from './subject.js';

const curator: Subject = { name: 'curator' };

/** The subjects on each store, in the order in which the stores run. */
export const SUBJECTS = {
  sqlite: [fencepost, sqliteFloor, sqliteFleetFloor, properLockfile],
  redis: [
    fencepost,
    fencepostOnNodeRedis,
    redisFloor,
    redisQueueFloor,
    redisFleetFloor,
    ...redisSemaphore,
    ...redlock,
    ...sesamecareRedlock,
    ...verrouOnRedis,
    ...redisson,
  ],
  redlock: [
    fencepost,
    redisFloor,
    redlockQueueFloor,
    redisFleetFloor,
    ...redisSemaphore,
    ...redlock,
    ...sesamecareRedlock,
  ],
  mysql: [fencepost, mysqlFloor, mysqlQueueFloor, mysqlFleetFloor, mysqlTableLock, verrouOnMysql],
  postgres: [
    fencepost,
    postgresFloor,
    postgresQueueFloor,
    postgresFleetFloor,
    postgresTableLock,
    verrouOnPostgres,
    advisoryLock,
  ],
  zookeeper: [fencepost, zookeeperFloor, zookeeperQueueFloor, zookeeperFleetFloor, curator],
  etcd: [fencepost, etcdFleetFloor, etcd3],
  mongodb: [fencepost, mongodbQueueFloor, mongodbFleetFloor, uniqueKeyLock],
  kubernetes: [fencepost, kubernetesFleetFloor],
} satisfies Record<string, Subject[]>;

export type StoreName = keyof typeof SUBJECTS;

export const STORES = Object.keys(SUBJECTS) as StoreName[];

export function subjectNamed(store: string, name: string): Subject | undefined {
  return SUBJECTS[store as StoreName].find((subject) => subject.name === name);
}
