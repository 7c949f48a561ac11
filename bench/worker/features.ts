// Jobs that time one feature of fencepost, for a fixed amount of work.

import type { Figures } from '../figures.js';
import { freshName } from '../meter.js';
import { type JobContext, locksOf, type Sized } from './context.js';
import { measure, repeat, takeTurns } from './work.js';

const WIDTH = 128;

function nothing(): void {}

export function serial(context: JobContext, { size }: Sized): Promise<Figures> {
  return repeat(size, 1, () => locksOf(context).withLock(freshName(), nothing));
}

export function wide(context: JobContext, { size }: Sized): Promise<Figures> {
  return repeat(size * 10, size, () => locksOf(context).withLock(freshName(), nothing));
}

export function shared(context: JobContext, { size }: Sized): Promise<Figures> {
  return measure(size, () => takeTurns(locksOf(context), freshName(), size, { mode: 'shared' }, size));
}

export function semaphore(context: JobContext, { size }: Sized): Promise<Figures> {
  return measure(size, () => takeTurns(locksOf(context), freshName(), size, { limit: 8 }, 8));
}

export function pairs(context: JobContext, { size }: Sized): Promise<Figures> {
  return repeat(size, WIDTH, () => locksOf(context).withLock([freshName(), freshName()], nothing));
}

export function array(context: JobContext, { size }: Sized): Promise<Figures> {
  return measure(size, () => locksOf(context).withLock(Array.from({ length: size }, freshName), nothing));
}

export function once(context: JobContext, { size }: Sized): Promise<Figures> {
  return repeat(size, WIDTH, async () => {
    const name = freshName();
    const first = await locksOf(context).once(name, { keep: '1s' }, nothing);
    if (!first.ran) throw new Error('once did not run');
  });
}

export function nested(context: JobContext, { size }: Sized): Promise<Figures> {
  const [locks, name] = [locksOf(context), freshName()];
  return locks.withLock(name, (within) => repeat(size, 1, () => locks.withLock(name, { within }, nothing)));
}

export function longNames(context: JobContext, { size }: Sized): Promise<Figures> {
  return repeat(1000, WIDTH, () => locksOf(context).withLock(freshName().padStart(size, 'x'), nothing));
}
