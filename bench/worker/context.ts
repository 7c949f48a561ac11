import type { Locks } from '../../dist/index.js';
import type { Locker, Subject } from '../subjects/subject.js';

/** The first argument of every job. */
export interface JobContext {
  readonly store: string;
  readonly subject: Subject;
  readonly url: string;
  readonly locker: Locker;
  /** Connects a further client, which is closed with the process. */
  connectAnother(): Promise<Locker>;
}

export interface Sized {
  readonly size: number;
}

/** For the jobs that only fencepost runs. */
export function locksOf(context: JobContext): Locks {
  return context.locker as Locks;
}
