import { createHash } from 'node:crypto';
import { reasonOf } from '../../util/text.js';
import type { ReconnectingConnection } from './connection.js';

/** A Lua script, and the SHA-1 by which Redis caches it. */
export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function defineScript(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

interface ScriptCall {
  readonly script: Script;
  readonly args: readonly string[];
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

/** Runs scripts on one key by their SHA, and keeps the calls in order when the server has forgotten a script. */
export class ScriptRunner {
  readonly #connection: ReconnectingConnection;
  readonly #key: () => string;
  readonly #mapError: (error: unknown) => unknown;
  readonly #cached = new Set<Script>();
  /** Set from a NOSCRIPT until every call sent before that moment has been answered. */
  #paused: { readonly missed: ScriptCall[]; readonly newer: ScriptCall[] } | undefined;

  /** `explain` sees each failure, and gives the error for the caller. */
  constructor(line: ReconnectingConnection, key: () => string, explain: (error: unknown) => unknown) {
    this.#connection = line;
    this.#key = key;
    this.#mapError = explain;
  }

  run(script: Script, args: readonly string[]): Promise<unknown> {
    return new Promise((resolve, reject) => this.#send({ script, args, resolve, reject }));
  }

  #send(run: ScriptCall): void {
    if (this.#paused) {
      this.#paused.newer.push(run);
      return;
    }
    const cached = this.#cached.has(run.script);
    if (!cached) this.#cached.add(run.script);
    this.#connection.dispatch({
      name: cached ? 'evalsha' : 'eval',
      args: () => [cached ? run.script.sha : run.script.source, '1', this.#key(), ...run.args],
      resolve: (reply) => {
        this.#failOvertaken();
        run.resolve(reply);
      },
      reject: (error) => {
        this.#cached.clear();
        if (reasonOf(error).startsWith('NOSCRIPT')) return this.#resend(run);
        this.#failOvertaken();
        run.reject(this.#mapError(error));
      },
    });
  }

  #resend(run: ScriptCall): void {
    if (this.#paused) {
      this.#paused.missed.push(run);
      return;
    }
    const stall = { missed: [run], newer: [] };
    this.#paused = stall;
    const resume = (): void => {
      this.#paused = undefined;
      for (const waiting of [...stall.missed, ...stall.newer]) this.#send(waiting);
    };
    this.#connection.dispatch({ name: 'ping', args: () => [], resolve: resume, reject: resume });
  }

  /** A later call has run, as when another client loads the script again, so the missed ones have lost their turn. */
  #failOvertaken(): void {
    if (!this.#paused) return;
    for (const run of this.#paused.missed.splice(0)) run.reject(new Error('The script cache was flushed.'));
  }
}
