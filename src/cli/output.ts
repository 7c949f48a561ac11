import { writeSync } from 'node:fs';
import { constants } from 'node:os';
import { Writable } from 'node:stream';
import { escapeControls } from '../util/text.js';

/** From 64 up, these are the statuses of sysexits.h. */
export const EXIT = { no: 1, usage: 64, unavailable: 69, failed: 70, lost: 75 } as const;

/** The exit status that a shell reports for a process killed by this signal. */
export function statusOfSignal(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Writes a message for the user to standard error. */
export function printError(message: string): void {
  writeError(Buffer.from(`fencepost: ${message.split('\n').map(escapeControls).join('\n')}\n`));
}

/**
 * The first access to Node's own `process.stderr`, as when any socket closes, makes a pipe non-blocking for every
 * process that shares it. A command that writes faster than its reader would then fail, and lose output.
 */
export function keepStderrBlocking(): void {
  const value = new Writable({
    write(bytes: Buffer, _encoding, done) {
      writeError(bytes);
      done();
    },
  });
  Object.defineProperty(process, 'stderr', { value });
}

function writeError(bytes: Buffer): void {
  try {
    writeSync(2, bytes);
  } catch {
    // Standard error may be closed, and the lock must still be released.
  }
}

/** Writes a line to standard output. Resolves to false if the reader has gone, as `head` does. */
export function print(text: string): Promise<boolean> {
  // The callback gets any error; without a listener it would also be thrown.
  if (process.stdout.listenerCount('error') === 0) process.stdout.on('error', () => {});
  return new Promise((resolve, reject) => {
    process.stdout.write(`${text}\n`, (error?: NodeJS.ErrnoException | null) => {
      if (error && error.code !== 'EPIPE') reject(error);
      else resolve(!error);
    });
  });
}

/** One line of JSON. `JSON.stringify` alone leaves some control characters as they are. */
export function toJson(value: unknown): string {
  return escapeControls(JSON.stringify(value));
}
