#!/usr/bin/env node
// The build bundles this into one CommonJS file, which starts a third sooner than the same code as ES modules.

import { readFileSync } from 'node:fs';
import { LockError, LockUsageError } from '../errors.js';
import { quote, reasonOf } from '../util/text.js';
import { type Arguments, type Flags, parseArguments, splitCommand } from './arguments.js';
import { EXIT, print, printError } from './output.js';

interface Command {
  readonly flags: Flags;
  readonly help: string;
  /** How many operands are the command's own. The rest is another program's command line. */
  readonly ownOperands?: number;
  /** Resolves to the exit status. */
  execute(args: Arguments): Promise<number>;
}

// Loaded on demand, because `run` adds its start-up time to every job that it wraps.
const COMMANDS = new Map<string, () => Promise<Command>>([
  ['run', () => import('./commands/run.js')],
  ['ls', () => import('./commands/ls.js')],
  ['show', () => import('./commands/show.js')],
  ['revoke', () => import('./commands/revoke.js')],
  ['doctor', () => import('./commands/doctor.js')],
  ['schema', () => import('./commands/schema.js')],
]);

const STATUS_OF_CODE: Record<string, number> = {
  LOCK_USAGE: EXIT.usage,
  STORE_UNAVAILABLE: EXIT.unavailable,
  LOCK_LOST: EXIT.lost,
};

// The bundle is as deep in the package as this file, so the path works for both.
const PACKAGE_JSON = `${import.meta.dirname}/../../package.json`;

async function main(argv: string[]): Promise<number> {
  const [name, rest] = splitCommand(argv);
  if (name === 'help') return main([...rest, '--help']);
  const load = name === undefined ? () => import('./commands/overview.js') : COMMANDS.get(name.toLowerCase());
  if (!load) {
    const known = [...COMMANDS.keys()].join(', ');
    throw new LockUsageError(`There is no command ${quote(name ?? '')}. Use one of ${known}.`);
  }
  const command: Command = await load();
  const args = parseArguments(rest, command.flags, command.ownOperands);
  if (args.options.has('help')) await print(command.help);
  else if (args.options.has('version')) await print(JSON.parse(readFileSync(PACKAGE_JSON, 'utf8')).version);
  else return command.execute(args);
  return 0;
}

main(process.argv.slice(2))
  .catch((error: unknown) => {
    printError(reasonOf(error));
    return (error instanceof LockError && STATUS_OF_CODE[error.code]) || EXIT.failed;
  })
  .then((status) => {
    process.exitCode = status;
  });
