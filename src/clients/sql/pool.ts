import { LockUsageError, StoreUnavailableError } from '../../errors.js';
import { FailureDetector } from '../../store/failure-detector.js';
import { type Detector, MissingTableError, type Workload } from '../../stores/sql/database.js';
import { reasonOf } from '../../util/text.js';
import { REQUEST_TIMEOUT_MS, withTimeout } from '../../util/timeout.js';

/** One connection to a server. It does not keep the process alive. */
export interface PooledConnection {
  readonly ready: Promise<unknown>;
  /** Closes it at once, even if the server is silent. */
  close(): void;
}

/** What a server's error means. Any other leaves the outcome of the call unknown. */
export type ErrorKind = 'conflict' | 'credentials' | 'no database' | 'no table' | 'no right' | 'unsupported';

export interface Dialer<W extends PooledConnection> {
  /** The dialect, as `fencepost schema` names it. */
  readonly kind: string;
  /** Starts to connect. Calls `onBreak` if the connection fails later. */
  dial(onBreak: () => void): W;
  classify(error: unknown): ErrorKind | undefined;
}

interface SubPool<W> {
  readonly idle: W[];
  readonly mostIdle: number;
  /** How many more calls may start now. */
  room: number;
  readonly waiting: (() => void)[];
}

const MOST_CONFLICTS = 20;

/** A client's few connections. Heartbeats have their own, so that no other work can hold them up. */
export class ConnectionPool<W extends PooledConnection> {
  readonly #dialer: Dialer<W>;
  readonly #open = new Set<W>();
  readonly #work: SubPool<W> = { idle: [], mostIdle: 3, room: 3, waiting: [] };
  /** A renewal does not wait for the one before it, whose connection may have gone silent. */
  readonly #heartbeats: SubPool<W> = { idle: [], mostIdle: 1, room: 4, waiting: [] };
  #breaks = 0;
  #isClosed = false;

  constructor(dialer: Dialer<W>) {
    this.#dialer = dialer;
  }

  /** Runs `work` on a connection, and again if the server rolled it back to end a deadlock. */
  async use<T>(topic: Workload, work: (wire: W) => Promise<T>): Promise<T> {
    const lane = topic === 'heartbeats' ? this.#heartbeats : this.#work;
    if (lane.room > 0) lane.room--;
    else await new Promise<void>((resolve) => lane.waiting.push(resolve));
    try {
      return await this.#useIn(lane, work);
    } finally {
      const next = lane.waiting.shift();
      if (next) next();
      else lane.room++;
    }
  }

  /** A server that has crashed may draw a beat again that it had shown but not saved, so a break ends a watch. */
  watch(): Detector {
    let watch = new FailureDetector();
    let breaks = this.#breaks;
    const current = (): FailureDetector => {
      if (breaks !== this.#breaks) watch = new FailureDetector();
      breaks = this.#breaks;
      return watch;
    };
    return { saw: (beat) => current().saw(beat), isDead: (heartbeat) => current().isDead(heartbeat) };
  }

  close(): void {
    this.#isClosed = true;
    for (const wire of this.#open) this.#drop(wire);
  }

  async #useIn<T>(lane: SubPool<W>, work: (wire: W) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw new Error('the connection is closed');
    const idle = lane.idle.pop();
    const wire = idle ?? this.#dial();
    for (let conflicts = 0; ; conflicts++) {
      try {
        const result = await withTimeout(idle ? work(wire) : wire.ready.then(() => work(wire)), {
          ms: REQUEST_TIMEOUT_MS,
        });
        if (this.#open.has(wire) && lane.idle.push(wire) > lane.mostIdle) this.#drop(lane.idle[0] as W);
        return result;
      } catch (error) {
        const trouble = this.#dialer.classify(error);
        if (trouble === 'conflict' && conflicts < MOST_CONFLICTS) continue;
        // The server may have become a replica, or the path to it may be dead. Either goes for the idle ones too.
        for (const suspect of [wire, ...this.#work.idle]) this.#drop(suspect);
        this.#breaks++;
        throw explain(error, trouble, this.#dialer.kind);
      }
    }
  }

  #dial(): W {
    const wire: W = this.#dialer.dial(() => {
      if (this.#open.has(wire)) this.#breaks++;
      this.#drop(wire);
    });
    this.#open.add(wire);
    return wire;
  }

  #drop(wire: W): void {
    if (!this.#open.delete(wire)) return;
    for (const { idle } of [this.#work, this.#heartbeats]) if (idle.includes(wire)) idle.splice(idle.indexOf(wire), 1);
    wire.close();
  }
}

function explain(cause: unknown, trouble: ErrorKind | undefined, kind: string): unknown {
  const reason = reasonOf(cause);
  const schema = `the statements that "fencepost schema ${kind}" prints`;
  switch (trouble) {
    case 'credentials':
      return new StoreUnavailableError(`The ${kind} store refused the credentials: ${reason}`, { cause });
    case 'no database':
      return new LockUsageError(
        `The ${kind} store cannot be used: ${reason}. Check that it exists, and that this account may use it.`,
        { cause },
      );
    case 'no table':
      return new MissingTableError(`a lock table is missing: ${reason}`, { cause });
    case 'no right':
      return new LockUsageError(
        `The lock tables are missing, or this account may not use them: ${reason}. Have their owner run ${schema}, and grant SELECT, INSERT, UPDATE and DELETE on them.`,
        { cause },
      );
    case 'unsupported':
      return new LockUsageError(`The ${kind} server is too old, or has a setting that rules out locking: ${reason}`, {
        cause,
      });
    default:
      return cause;
  }
}
