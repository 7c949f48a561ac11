// No process or folder outlives this process, even if it gets SIGKILL: a shell waits for the end of a pipe, then
// signals the process groups on the last line that it read and deletes the folders.

import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { chmodSync, existsSync, mkdtempSync, statfsSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const SCRIPT = `
  while read -r line; do groups=$line; done
  for group in $groups; do kill -s "\${group%:*}" -- "-\${group#*:}"; kill -s CONT -- "-\${group#*:}"; done
  rm -rf "$@"; sleep 1; rm -rf "$@"`;

const groups = new Map<number, NodeJS.Signals>();
let reaper: { pipe: Socket; root: string; dataRoot: string } | undefined;

const MEMORY_DISK = '/dev/shm';

/** No test cuts the power, and a busy disk can stall a flush for longer than a lease. The benchmark keeps the real disk. */
function hasMemoryDisk() {
  const space = process.env.VITEST && existsSync(MEMORY_DISK) && statfsSync(MEMORY_DISK);
  return space && space.bavail * space.bsize > 4 * 2 ** 30;
}

function start() {
  const [root, dataRoot] = [tmpdir(), hasMemoryDisk() ? MEMORY_DISK : tmpdir()].map((parent) => {
    const folder = mkdtempSync(join(parent, 'fencepost-'));
    chmodSync(folder, 0o755);
    return folder;
  }) as [string, string];
  const shell = spawn('sh', ['-c', SCRIPT, 'reaper', root, dataRoot], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  shell.unref();
  const pipe = shell.stdin as Socket;
  pipe.unref?.(); // Not in Bun.
  return { pipe, root, dataRoot };
}

function report() {
  reaper ??= start();
  reaper.pipe.write(`${Array.from(groups, ([pid, signal]) => `${signal.slice(3)}:${pid}`).join(' ')}\n`);
}

/** Signals a process group when this process ends. Call the result once the group is gone, as its id may be reused. */
export function reapLater(pid: number, signal: NodeJS.Signals = 'SIGKILL'): () => void {
  groups.set(pid, signal);
  report();
  return () => {
    groups.delete(pid);
    report();
  };
}

/** `spawn`, in a process group of its own that ends with this process. */
export function spawnOwned(command: string, args: readonly string[], options: SpawnOptions = {}): ChildProcess {
  const env = { ...(options.env ?? process.env) };
  // Loading extra authorities triples the time that Node takes to start, and only the registry needs them.
  if (command !== 'npm' && command !== 'npx') delete env.NODE_EXTRA_CA_CERTS;
  const child = spawn(command, args, { ...options, env, detached: true });
  if (child.pid !== undefined) child.once('exit', reapLater(child.pid, options.killSignal as NodeJS.Signals));
  return child;
}

/** A new folder that is deleted when this process ends, if not before. */
export function tempFolder(name = 'test'): string {
  reaper ??= start();
  return mkdtempSync(join(reaper.root, `${name}-`));
}

/** `tempFolder`, for a server's data. */
export function dataFolder(name: string): string {
  reaper ??= start();
  return mkdtempSync(join(reaper.dataRoot, `${name}-`));
}
