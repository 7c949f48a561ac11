import { execFileSync } from 'node:child_process';
import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { programPath } from './programs.js';
import { tempFolder } from './reaper.js';
import type { TestStore } from './servers/server.js';

export interface OffsetClock {
  /** Gives a process this wall clock. Its monotonic clock stays true. */
  readonly env: Record<string, string>;
  /** Puts the clock this far ahead of the true time, at once, in every process that has it. */
  set(offsetMs: number): void;
}

let built: { folder: string; library: string } | undefined;
let clocks = 0;

function build() {
  const folder = tempFolder('clock');
  chmodSync(folder, 0o755);
  const library = join(folder, 'clock-offset.so');
  const source = fileURLToPath(new URL('clock-offset.c', import.meta.url));
  execFileSync(programPath('gcc'), ['-shared', '-fPIC', '-O2', '-o', library, source]);
  return { folder, library };
}

/** A wrong wall clock for other processes. Needs Linux and gcc. Go programs, such as etcd, ignore it. */
export function offsetClock(offsetMs = 0): OffsetClock {
  built ??= build();
  const file = join(built.folder, `offset-${++clocks}`);
  const write = (ms: number, flag: string) => writeFileSync(file, BigInt64Array.of(BigInt(Math.round(ms))), { flag });
  write(offsetMs, 'w');
  // Never truncated afterwards, because running processes have it mapped.
  return { env: { LD_PRELOAD: built.library, CLOCK_OFFSET_FILE: file }, set: (ms) => write(ms, 'r+') };
}

/** Starts a store whose servers share an offset clock, as in `withOwnClock(startRedis)`. */
export async function withOwnClock<S extends TestStore>(
  start: (options: Pick<OffsetClock, 'env'>) => S | Promise<S>,
): Promise<S & { setClock: OffsetClock['set'] }> {
  const { env, set } = offsetClock();
  return { ...(await start({ env })), setClock: set };
}
