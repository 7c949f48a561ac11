import { readFile, rename, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';

export async function readCounter(file: string): Promise<number> {
  return Number(await readFile(file, 'utf8'));
}

/** Writes by rename, so that a reader never sees a partial write and the only possible error is a lost update. */
export async function writeCounter(file: string, count: number): Promise<void> {
  await writeFile(`${file}.${process.pid}`, String(count));
  await rename(`${file}.${process.pid}`, file);
}

/** A read-modify-write, which is correct only if no other process does one meanwhile. */
export async function increment(file: string): Promise<number> {
  const count = (await readCounter(file)) + 1;
  await sleep(2);
  await writeCounter(file, count);
  return count;
}
