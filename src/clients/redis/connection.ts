import type { Address } from '../url.js';
import { CONNECT_TIMEOUT_MS, type Dial, type DriverConnection } from './deployment.js';
import { connectionError, isDenied } from './errors.js';

export interface ConnectionOptions {
  /** For messages. */
  readonly address: string;
  readonly leaseMs: number;
  readonly dial: Dial;
  /** Asked before each attempt to connect. */
  resolveAddress(): Promise<Address | undefined> | Address | undefined;
  onConnect?(connection: DriverConnection): void;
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
  readonly #inFlight = new Set<Call>();
  /** Set while connected. */
  #current: DriverConnection | undefined;
  /** Ends the present connection, or the attempt at one. */
  #lifetime: AbortController | undefined;
  /** The next attempt, or the watch for silence. */
  #timer: NodeJS.Timeout | undefined;
  #outage: Error | undefined;
  #failures = 0;
  #quietTicks = 0;

  constructor(options: ConnectionOptions) {
    this.#options = options;
  }

  get current(): DriverConnection | undefined {
    return this.#current;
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
    this.#inFlight.add(call);
    if (this.#current) this.#write(this.#current, call);
    else this.open();
  }

  /** Gives up the connection, fails the calls under way, and connects again. */
  reconnect(error: Error): void {
    if (!this.#lifetime) return;
    const longestMs = Math.min(this.#options.leaseMs / 8, 500);
    const delayMs = Math.min(5 * 2 ** this.#failures++, longestMs) * (0.5 + Math.random() / 2);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#connect(), delayMs).unref();
    this.#disconnect(error);
  }

  close(): void {
    this.#outage = new Error(`The connection to ${this.#options.address} was closed.`);
    clearTimeout(this.#timer);
    this.#disconnect(this.#outage);
  }

  async #connect(): Promise<void> {
    const { address, dial, resolveAddress: find, onConnect } = this.#options;
    this.#lifetime = new AbortController();
    const { signal } = this.#lifetime;
    const onBroken = (cause: unknown): void => {
      if (signal.aborted) return;
      const error = connectionError(address, cause);
      if (!this.#current) this.#outage = error;
      this.reconnect(error);
    };
    this.#allowSilence(CONNECT_TIMEOUT_MS, () => true);
    try {
      const at = await find();
      signal.throwIfAborted();
      const connection = dial(at, onBroken);
      signal.addEventListener('abort', () => connection.destroy());
      await connection.connect();
      // The kernel accepts connections for a frozen server, so only an answer shows that it is there.
      const sentAt = performance.now();
      await connection.send('ping', []).catch((error: unknown) => {
        if (!isDenied(error)) throw error;
      });
      signal.throwIfAborted();
      this.#current = connection;
      this.#outage = undefined;
      this.#allowSilence(this.#patienceMs(performance.now() - sentAt), () => this.#inFlight.size > 0);
      for (const call of this.#inFlight) this.#write(connection, call);
      onConnect?.(connection);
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
      this.#outage = connectionError(this.#options.address, `no answer within ${Math.round(ms)} ms`);
      this.reconnect(this.#outage);
    }, ms / SILENT_TICKS).unref();
  }

  #write(connection: DriverConnection, call: Call): void {
    connection.send(call.name, call.args()).then(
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
    return this.#inFlight.delete(call);
  }

  #disconnect(error: Error): void {
    const calls = [...this.#inFlight];
    this.#inFlight.clear();
    this.#current = undefined;
    this.#lifetime?.abort();
    this.#lifetime = undefined;
    for (const call of calls) call.reject(error);
  }
}
