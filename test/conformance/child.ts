import type { ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Fixture } from '../support/fixture.js';
import { now } from '../support/helpers.js';
import { spawnOwned } from '../support/reaper.js';
import { until } from '../support/until.js';

const ROLES = fileURLToPath(new URL('roles.mjs', import.meta.url));

export interface ChildOptions {
  url: string;
  /** For `connect`. */
  options: object;
  env?: Record<string, string>;
  embedded?: boolean;
}

/** Starts another process in the fixture's namespace, to play one of the roles in roles.mjs. */
export function spawnChild(
  fixture: Fixture,
  role: string,
  args = {},
  { options, ...rest }: Partial<ChildOptions> = {},
) {
  const child = new Child(role, args, {
    url: fixture.url(),
    options: { ...fixture.clientOptions, ...options },
    embedded: fixture.store.ports.length === 0,
    ...rest,
  });
  fixture.onEnd(() => child.kill());
  return child;
}

/** A process that uses the built package. It reports events, each with its time `at` as `now` counts it. */
export class Child {
  readonly events: any[] = [];
  /** Its status, or the signal that ended it. */
  exit: number | string | undefined;
  #errors = '';
  readonly #process: ChildProcess;
  readonly #closed: Promise<void>;
  readonly #embedded: boolean;

  constructor(role: string, args: object, { url, options, env, embedded = false }: ChildOptions) {
    this.#embedded = embedded;
    this.#process = spawnOwned(process.execPath, [ROLES, JSON.stringify({ role, args, url, options })], {
      env: { ...process.env, ...env },
    });
    createInterface(this.#process.stdout!).on('line', (line) => this.events.push(JSON.parse(line)));
    this.#process.stderr!.on('data', (text) => (this.#errors += text));
    this.#closed = new Promise((resolve) =>
      this.#process.once('close', (status, signal) => {
        this.exit = status ?? signal!;
        resolve();
      }),
    );
  }

  all(type: string) {
    return this.events.filter((event) => event.type === type);
  }

  /** The first event of this type, past or future. */
  async event(type: string, timeoutMs = 40_000) {
    const what = `a child to report "${type}"`;
    await until(() => this.all(type)[0] || this.exit !== undefined, { timeoutMs, everyMs: 10, what });
    if (this.all(type).length === 0) throw new Error(`A child ended before it reported "${type}". ${this.#errors}`);
    return this.all(type)[0];
  }

  /** Waits until it has ended by itself, with status 0. */
  async finished() {
    await until(() => this.exit !== undefined, { timeoutMs: 40_000, everyMs: 10, what: 'a child to exit' });
    if (this.exit !== 0) throw new Error(`A child ended with ${this.exit}. ${this.#errors}`);
  }

  /** Sends the value that its next `receive` waits for. */
  send(value: unknown = null) {
    this.#process.stdin!.write(`${JSON.stringify(value)}\n`);
  }

  signal(signal: NodeJS.Signals) {
    // Deno's `child.kill` takes any signal for the child's end.
    const { pid, exitCode, signalCode } = this.#process;
    try {
      if (exitCode === null && signalCode === null) process.kill(pid!, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
  }

  /** SIGSTOP, for a role that waits in `receive`. */
  async freeze() {
    // Stopped in the middle of a write, it would keep an embedded store's file locked against every other test.
    if (!this.#embedded) return this.signal('SIGSTOP');
    this.send('freeze');
    await this.event('freezing');
  }

  /** SIGKILL. Gives a time at which it was still alive. */
  async kill(): Promise<number> {
    const at = now();
    this.signal('SIGKILL');
    await this.#closed;
    return at;
  }
}
