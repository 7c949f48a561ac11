import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { connect } from '../../src/index.js';
import { launch, MAIN } from '../support/launch.js';
import { tempFolder } from '../support/reaper.js';
import { until } from '../support/until.js';

let fixtures = 0;

/** A working folder and a store of a test's own: a SQLite file, or a namespace on the server at `serverUrl`. */
export function cliFixture({ onTestFinished }: TestContext, serverUrl?: string) {
  const folder = tempFolder('cli');
  const namespace = `cli${++fixtures}`;
  const url = serverUrl ? `${serverUrl}&namespace=${namespace}` : `sqlite:${join(folder, 'locks.db')}`;
  const env = { FENCEPOST_URL: url, XDG_STATE_HOME: join(folder, 'state'), SHELL: '/bin/sh' };
  const read = (file: string) => (existsSync(join(folder, file)) ? readFileSync(join(folder, file), 'utf8') : '');

  function start(args: readonly string[], moreEnv: NodeJS.ProcessEnv = {}) {
    const started = launch(process.execPath, [MAIN, ...args], { cwd: folder, env: { ...env, ...moreEnv } });
    onTestFinished(() => void started.child.kill('SIGKILL'));
    return started;
  }

  async function client(label = 'tester') {
    const locks = await connect(url, { label });
    onTestFinished(() => locks.close());
    const queued = (name: string, count = 1) => until(async () => (await locks.inspect(name)).waiters.length === count);
    return { locks, queued };
  }

  return { folder, namespace, url, env, read, start, client, cli: (...args: string[]) => start(args).result };
}

/** A script that logs TERM but keeps running, and has a helper that ignores it. Both keep adding to the file `beats`. */
export const IGNORES_TERM = `
  (trap '' TERM; while :; do echo helper >>beats; sleep 0.01; done) &
  trap 'echo TERM >>signals' TERM
  echo ready
  while :; do echo main >>beats; sleep 0.01 & wait $!; done`;
