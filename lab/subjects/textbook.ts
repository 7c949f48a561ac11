// The locks that tutorials describe. None renews, so each gives up its job when its lease expires.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import type { ResultSetHeader } from 'mysql2';
import { type Locker, type Open, redisClients } from './locker.js';

const DELETE_IF_OWNER = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`;
const CLOCK_DRIFT = 0.01;
const NODE_TIMEOUT_MS = 100;

type Step = (owner: string) => Promise<unknown>;

function polling(leaseMs: number, tryLock: Step, unlock: Step): Locker {
  return {
    async withLock(work) {
      for (; ; await sleep(25 + 50 * Math.random())) {
        const owner = randomUUID();
        const validUntil = performance.now() + leaseMs * (1 - CLOCK_DRIFT);
        const isHeld = (): boolean => performance.now() < validUntil;
        if (await tryLock(owner)) return work({ isHeld }).finally(() => unlock(owner));
      }
    },
  };
}

export const uniqueKeyTable: Open = async (url, { run, leaseMs }) => {
  const pool = (await import('mysql2/promise')).createPool(url);
  await pool.query('CREATE TABLE IF NOT EXISTS locks (name varchar(64) PRIMARY KEY, owner text, expires datetime(3))');
  return polling(
    leaseMs,
    async (owner) => {
      await pool.query('DELETE FROM locks WHERE name = ? AND expires < NOW(3)', [run]);
      const insert = 'INSERT IGNORE INTO locks VALUES (?, ?, NOW(3) + INTERVAL ? MICROSECOND)';
      const [result] = await pool.query<ResultSetHeader>(insert, [run, owner, leaseMs * 1000]);
      return result.affectedRows === 1;
    },
    (owner) => pool.query('DELETE FROM locks WHERE name = ? AND owner = ?', [run, owner]),
  );
};

export const setNxEx: Open = async (url, { run, leaseMs }) => {
  const [redis] = await redisClients(url);
  return polling(
    leaseMs,
    (owner) => redis.set(run, owner, 'EX', Math.ceil(leaseMs / 1000), 'NX'),
    (owner) => redis.eval(DELETE_IF_OWNER, 1, run, owner),
  );
};

export const plainRedlock: Open = async (url, { run, leaseMs }) => {
  const nodes = await redisClients(url);
  const callAll = (call: (node: Redis) => Promise<unknown>): Promise<unknown[]> =>
    Promise.all(nodes.map((node) => Promise.race([call(node).catch(() => null), sleep(NODE_TIMEOUT_MS)])));
  const unlock: Step = (owner) => callAll((node) => node.eval(DELETE_IF_OWNER, 1, run, owner));
  const tryLock: Step = async (owner) => {
    const replies = await callAll((node) => node.set(run, owner, 'PX', leaseMs, 'NX'));
    const hasMajority = replies.filter(Boolean).length > nodes.length / 2;
    if (!hasMajority) await unlock(owner);
    return hasMajority;
  };
  return polling(leaseMs, tryLock, unlock);
};
