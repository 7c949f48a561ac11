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

/** Runs scripts on one key by their SHA, and keeps the calls in order when the server's script cache is flushed. */
export class ScriptRunner {
  readonly #connection: ReconnectingConnection;
  readonly #key: () => string;
  readonly #mapError: (error: unknown) => unknown;
  readonly #cached = new Set<Script>();
  /** After a NOSCRIPT, sending pauses until every call in flight is answered. The missed calls then go first. */
  #paused: { readonly missed: ScriptCall[]; readonly newer: ScriptCall[] } | undefined;

  constructor(connection: ReconnectingConnection, key: () => string, mapError: (error: unknown) => unknown) {
    this.#connection = connection;
    this.#key = key;
    this.#mapError = mapError;
  }

  run(script: Script, args: readonly string[]): Promise<unknown> {
    return new Promise((resolve, reject) => this.#send({ script, args, resolve, reject }));
  }

  #send(call: ScriptCall): void {
    if (this.#paused) {
      this.#paused.newer.push(call);
      return;
    }
    const cached = this.#cached.has(call.script);
    if (!cached) this.#cached.add(call.script);
    this.#connection.dispatch({
      name: cached ? 'evalsha' : 'eval',
      args: () => [cached ? call.script.sha : call.script.source, '1', this.#key(), ...call.args],
      resolve: (reply) => {
        this.#failOvertaken();
        call.resolve(reply);
      },
      reject: (error) => {
        this.#cached.clear();
        if (reasonOf(error).startsWith('NOSCRIPT')) return this.#resend(call);
        this.#failOvertaken();
        call.reject(this.#mapError(error));
      },
    });
  }

  #resend(call: ScriptCall): void {
    if (this.#paused) {
      this.#paused.missed.push(call);
      return;
    }
    const paused = { missed: [call], newer: [] };
    this.#paused = paused;
    const resume = (): void => {
      this.#paused = undefined;
      for (const waiting of [...paused.missed, ...paused.newer]) this.#send(waiting);
    };
    // Replies come in order, so this one follows all those in flight.
    this.#connection.dispatch({ name: 'ping', args: () => [], resolve: resume, reject: resume });
  }

  /** A later call has run, as when another client reloads the script, so a resend would be out of order. */
  #failOvertaken(): void {
    if (!this.#paused) return;
    for (const call of this.#paused.missed.splice(0)) call.reject(new Error('The script cache was flushed.'));
  }
}
