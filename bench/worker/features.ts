// Jobs that time one feature of fencepost, for a fixed amount of work.

import type { Figures } from '../figures.js';
import { freshName } from '../meter.js';
import { locksOf, type Session, type Sized } from './session.js';
import { measure, repeat, takeTurns } from './work.js';

const WIDTH = 128;

function nothing(): void {}

export function serial(session: Session, { size }: Sized): Promise<Figures> {
  return repeat(size, 1, () => locksOf(session).withLock(freshName(), nothing));
}

export function wide(session: Session, { size }: Sized): Promise<Figures> {
  return repeat(size * 10, size, () => locksOf(session).withLock(freshName(), nothing));
}

export function shared(session: Session, { size }: Sized): Promise<Figures> {
  return measure(size, () => takeTurns(locksOf(session), freshName(), size, { mode: 'shared' }, size));
}

export function semaphore(session: Session, { size }: Sized): Promise<Figures> {
  return measure(size, () => takeTurns(locksOf(session), freshName(), size, { limit: 8 }, 8));
}

export function pairs(session: Session, { size }: Sized): Promise<Figures> {
  return repeat(size, WIDTH, () => locksOf(session).withLock([freshName(), freshName()], nothing));
}

export function array(session: Session, { size }: Sized): Promise<Figures> {
  return measure(size, () => locksOf(session).withLock(Array.from({ length: size }, freshName), nothing));
}

export function once(session: Session, { size }: Sized): Promise<Figures> {
  return repeat(size, WIDTH, async () => {
    const name = freshName();
    const first = await locksOf(session).once(name, { keep: '1s' }, nothing);
    if (!first.ran) throw new Error('once did not run');
  });
}

export function nested(session: Session, { size }: Sized): Promise<Figures> {
  const [locks, name] = [locksOf(session), freshName()];
  return locks.withLock(name, (within) => repeat(size, 1, () => locks.withLock(name, { within }, nothing)));
}

export function longNames(session: Session, { size }: Sized): Promise<Figures> {
  return repeat(1000, WIDTH, () => locksOf(session).withLock(freshName().padStart(size, 'x'), nothing));
}
