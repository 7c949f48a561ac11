import type { Address } from '../url.js';
import { CONNECT_TIMEOUT_MS, type Dial, type DriverConnection } from './deployment.js';
import { connectionFailure, isDenied } from './errors.js';

export interface ConnectionOptions {
  /** For messages. */
  readonly address: string;
  readonly leaseMs: number;
  readonly dial: Dial;
  /** Asked before each attempt to connect. */
  find(): Promise<Address | undefined> | Address | undefined;
  onConnect?(wire: DriverConnection): void;
}

interface Call {
  readonly name: string;
  /** Called once connected, since a key's prefix may not be known before. */
  args(): readonly string[];
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

// Silence is counted in ticks and not by the clock, so that a blocked event loop is not blamed on the server.
const SILENT_TICKS = 4;
const LEAST_PATIENCE_MS = 200;

/**
 * A connection that mends itself. Commands go out in order, once. They wait for one attempt to connect; after that has
 * failed, or the server has fallen silent, they fail at once until it answers again, so that no backlog grows.
 */
export class ReconnectingConnection {
  readonly #options: ConnectionOptions;
  readonly #unanswered = new Set<Call>();
  /** Set while connected. */
  #wire: DriverConnection | undefined;
  /** Ends the present connection, or the attempt at one. */
  #life: AbortController | undefined;
  /** The next attempt, or the watch for silence. */
  #timer: NodeJS.Timeout | undefined;
  #outage: Error | undefined;
  #failures = 0;
  #quietTicks = 0;

  constructor(options: ConnectionOptions) {
    this.#options = options;
  }

  get wire(): DriverConnection | undefined {
    return this.#wire;
  }

  /** Starts connecting, unless that has begun. */
  open(): void {
    if (!this.#timer && !this.#outage) void this.#connect();
  }

  send(name: string, args: readonly string[]): Promise<unknown> {
    return new Promise((resolve, reject) => this.dispatch({ name, args: () => args, resolve, reject }));
  }

  /** `send` without the promise. Callbacks come in the order of the replies. */
  dispatch(call: Call): void {
    if (this.#outage) {
      call.reject(this.#outage);
      return;
    }
    this.#unanswered.add(call);
    if (this.#wire) this.#write(this.#wire, call);
    else this.open();
  }

  /** Gives up the connection, fails the calls under way, and connects again. */
  drop(error: Error): void {
    if (!this.#life) return;
    const longestMs = Math.min(this.#options.leaseMs / 8, 500);
    const delayMs = Math.min(5 * 2 ** this.#failures++, longestMs) * (0.5 + Math.random() / 2);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#connect(), delayMs).unref();
    this.#hangUp(error);
  }

  close(): void {
    this.#outage = new Error(`The connection to ${this.#options.address} was closed.`);
    clearTimeout(this.#timer);
    this.#hangUp(this.#outage);
  }

  async #connect(): Promise<void> {
    const { address, dial, find, onConnect } = this.#options;
    this.#life = new AbortController();
    const { signal } = this.#life;
    const onBroken = (cause: unknown): void => {
      if (signal.aborted) return;
      const error = connectionFailure(address, cause);
      if (!this.#wire) this.#outage = error;
      this.drop(error);
    };
    this.#allowSilence(CONNECT_TIMEOUT_MS, () => true);
    try {
      const at = await find();
      signal.throwIfAborted();
      const wire = dial(at, onBroken);
      signal.addEventListener('abort', () => wire.destroy());
      await wire.connect();
      // The kernel accepts connections for a frozen server, so only an answer shows that it is there.
      const sentAt = performance.now();
      await wire.send('ping', []).catch((error: unknown) => {
        if (!isDenied(error)) throw error;
      });
      signal.throwIfAborted();
      this.#wire = wire;
      this.#outage = undefined;
      this.#allowSilence(this.#patienceMs(performance.now() - sentAt), () => this.#unanswered.size > 0);
      for (const call of this.#unanswered) this.#write(wire, call);
      onConnect?.(wire);
    } catch (cause) {
      onBroken(cause);
    }
  }

  /** A quarter of a lease leaves time to reconnect and renew. A distant server gets longer, or it could never answer. */
  #patienceMs(roundTripMs: number): number {
    return Math.min(Math.max(this.#options.leaseMs / 4, 2 * roundTripMs, LEAST_PATIENCE_MS), CONNECT_TIMEOUT_MS);
  }

  #allowSilence(ms: number, isWaiting: () => boolean): void {
    this.#quietTicks = 0;
    clearTimeout(this.#timer);
    this.#timer = setInterval(() => {
      if (!isWaiting() || ++this.#quietTicks <= SILENT_TICKS) return;
      this.#outage = connectionFailure(this.#options.address, `no answer within ${Math.round(ms)} ms`);
      this.drop(this.#outage);
    }, ms / SILENT_TICKS).unref();
  }

  #write(wire: DriverConnection, call: Call): void {
    wire.send(call.name, call.args()).then(
      (reply) => {
        if (!this.#answered(call)) return;
        this.#failures = 0;
        call.resolve(reply);
      },
      (error: unknown) => {
        if (this.#answered(call)) call.reject(error);
      },
    );
  }

  /** False if the call was failed already. */
  #answered(call: Call): boolean {
    this.#quietTicks = 0;
    return this.#unanswered.delete(call);
  }

  #hangUp(error: Error): void {
    const calls = [...this.#unanswered];
    this.#unanswered.clear();
    this.#wire = undefined;
    this.#life?.abort();
    this.#life = undefined;
    for (const call of calls) call.reject(error);
  }
}
