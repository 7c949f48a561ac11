import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { Fixture } from '../support/fixture.js';
import { MAIN } from '../support/launch.js';
import { tempFolder } from '../support/reaper.js';

/** A working folder and a store for one test: a SQLite file, or a namespace on the server at `serverUrl`. */
export function setUpCli(context: TestContext, serverUrl?: string) {
  const fixture = new Fixture(context);
  const folder = tempFolder('cli');
  const { namespace } = fixture;
  const url = serverUrl ? `${serverUrl}&namespace=${namespace}` : `sqlite:${join(folder, 'locks.db')}`;
  const env = { FENCEPOST_URL: url, XDG_STATE_HOME: join(folder, 'state'), SHELL: '/bin/sh' };
  const read = (file: string) => (existsSync(join(folder, file)) ? readFileSync(join(folder, file), 'utf8') : '');

  const start = (args: readonly string[], moreEnv: NodeJS.ProcessEnv = {}) =>
    fixture.launch(process.execPath, [MAIN, ...args], { cwd: folder, env: { ...env, ...moreEnv } });
  const cli = (...args: string[]) => start(args).result;
  const client = (label = 'tester') => fixture.connectTo(url, { label });
  return { fixture, folder, namespace, url, env, read, start, cli, client };
}

/** A script that logs TERM but keeps running, and has a helper that ignores it. Both keep adding to the file `beats`. */
export const IGNORES_TERM = `
  (trap '' TERM; while :; do echo helper >>beats; sleep 0.01; done) &
  trap 'echo TERM >>signals' TERM
  echo ready
  while :; do echo main >>beats; sleep 0.01 & wait $!; done`;
