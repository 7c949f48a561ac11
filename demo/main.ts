// Several processes add to one counter: first with no lock, then with one while a holder is killed.
//
//   npm start                            on a SQLite file, with no server
//   npm start -- redis://localhost:6379  on any store

import { type ChildProcess, fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { on, once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect } from 'fencepost';
import { readCounter, writeCounter } from './counter.js';
import type { Command, Report } from './worker.js';

const WORKERS = 4;
const TIMES = 25;
const EXPECTED = WORKERS * TIMES;
const LEASE = '2s';

const folder = await mkdtemp(join(tmpdir(), 'fencepost-demo-'));
const url = process.argv[2] ?? `sqlite:${encodeURIComponent(join(folder, 'locks.db'))}`;
const file = join(folder, 'counter');
const name = `demo:${randomUUID()}`;
const children: ChildProcess[] = [];

interface Worker {
  readonly child: ChildProcess;
  /** Sends a command, and resolves when the worker has run it. */
  send(command: Command): Promise<Report>;
}

async function startWorker(): Promise<Worker> {
  const child = fork(new URL('worker.ts', import.meta.url), [file, name, LEASE], {
    env: { ...process.env, FENCEPOST_URL: url },
  });
  children.push(child);
  const messages = on(child, 'message', { close: ['exit'] });
  const nextReport = async (): Promise<Report> => {
    const { value, done } = await messages.next();
    if (done) throw new Error('A worker failed.');
    return value[0];
  };
  await nextReport();
  return {
    child,
    send(command) {
      child.send(command);
      return nextReport();
    },
  };
}

async function printCount(): Promise<number> {
  const count = await readCounter(file);
  console.log(`  counter = ${count} of ${EXPECTED}: ${EXPECTED - count} updates lost`);
  return count;
}

async function withoutLock(workers: readonly Worker[]): Promise<void> {
  console.log('\nWithout a lock');
  await writeCounter(file, 0);
  await Promise.all(workers.map((worker) => worker.send({ task: 'add unlocked', times: TIMES })));
  await printCount();
}

async function withLock(workers: readonly Worker[], victim: Worker): Promise<boolean> {
  console.log('\nWith a lock');
  await writeCounter(file, 0);
  const addAll = async (times: number): Promise<Report> =>
    (await Promise.all(workers.map((worker) => worker.send({ task: 'add locked', times })))).flat();

  const half = Math.floor(TIMES / 2);
  const before = await addAll(half);
  const [stuck] = await victim.send({ task: 'hold' });
  const waiting = addAll(TIMES - half);
  victim.child.kill('SIGKILL');
  const killedAt = Date.now();
  console.log(`  process ${victim.child.pid} holds token ${stuck?.token}, and is killed with SIGKILL`);

  const after = (await waiting).sort((a, b) => a.token - b.token);
  const delay = (((after[0]?.at ?? 0) - killedAt) / 1000).toFixed(1);
  console.log(`  the next in line enters ${delay} s later, with token ${after[0]?.token} (the lease is ${LEASE})`);
  const count = await printCount();

  // In token order, the holders must have written 1, 2, 3 and so on.
  const grants = [...before, ...after].sort((a, b) => a.token - b.token);
  const rising = grants.every(({ wrote }, index) => wrote === index + 1);
  console.log(`  ${rising ? 'every' : 'NOT every'} holder had a greater fencing token than the one before`);
  return count === EXPECTED && rising;
}

try {
  // Connecting here first reports a bad URL once, not once for each worker.
  await (await connect(url, { lease: LEASE })).close();
  console.log(`Store: ${url.trim().split(':')[0]}. ${WORKERS} processes each add 1 to a counter, ${TIMES} times.`);
  // One by one: on a busy machine, loading five copies of a driver at once can use up the time that connect allows.
  const victim = await startWorker();
  const workers: Worker[] = [];
  while (workers.length < WORKERS) workers.push(await startWorker());
  await withoutLock(workers);
  if (!(await withLock(workers, victim))) throw new Error('\nThe lock did not keep the processes apart.');
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
} finally {
  const running = children.filter((child) => child.connected && !child.killed);
  for (const child of running) child.disconnect();
  await Promise.all(running.map((child) => once(child, 'exit')));
  await rm(folder, { recursive: true, force: true });
}
