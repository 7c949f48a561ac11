import { type Deferred, defer, RESOLVED } from '../util/promises.js';

/** The calls that began between two reads. */
interface Group {
  pending: number;
  done: Deferred<void> | undefined;
}

/** A call that a later read must wait for. */
export class PendingCall {
  #group: Group | undefined;

  constructor(group: Group) {
    this.#group = group;
    group.pending++;
  }

  /** Idempotent. */
  end(): void {
    if (this.#group && --this.#group.pending === 0) this.#group.done?.resolve();
    this.#group = undefined;
  }
}

/** Gives a client read-your-writes consistency: a read waits until the store has answered the calls before it. */
export class ReadBarrier {
  #group: Group = { pending: 0, done: undefined };
  #earlier: Promise<unknown> = RESOLVED;

  begin(): PendingCall {
    return new PendingCall(this.#group);
  }

  /** Resolves when every call begun so far has ended. Later calls do not delay it. */
  earlierCalls(): Promise<unknown> {
    if (this.#group.pending > 0) {
      const done = defer<void>();
      this.#group.done = done;
      this.#group = { pending: 0, done: undefined };
      this.#earlier = this.#earlier.then(() => done.promise);
    }
    return this.#earlier;
  }
}
