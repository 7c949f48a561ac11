import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import Database from 'libsql';
import { test } from 'vitest';
import { parseStoreUrl } from '../../../src/clients/url.js';
import { type ConnectOptions, connect } from '../../../src/index.js';
import type { ClaimRequest, Store } from '../../../src/store/contract.js';
import { storeFromUrl } from '../../../src/stores/index.js';
import { tablesOf } from '../../../src/stores/sql/tables.js';
import { launch, ROOT } from '../../support/launch.js';
import { until } from '../../support/until.js';
import { openSession } from './session.mjs';

const TSX = pathToFileURL(join(ROOT, 'node_modules/tsx/dist/loader.mjs')).href;

/** One test's namespace, and all that it has opened. */
export class Stage {
  readonly namespace = `t${randomBytes(5).toString('hex')}`;
  readonly url: string;
  readonly tables;
  readonly #cleanups: (() => unknown)[] = [];

  constructor(url: string) {
    this.url = url;
    this.tables = tablesOf(this.namespace, url.startsWith('mysql') ? '`' : '"');
  }

  later(cleanup: () => unknown) {
    this.#cleanups.push(cleanup);
  }

  async end() {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
  }

  async connect(options: ConnectOptions = {}, source: string | Store = this.url) {
    const locks = await connect(source, { namespace: this.namespace, lease: '40s', ...options });
    this.later(() => locks.close());
    return locks;
  }

  async session(url = this.url) {
    const session = await openSession(url);
    this.later(session.close);
    return session;
  }

  /** Changes the lock tables by hand. On SQLite, those in the file with this suffix. */
  async edit(sql: string, suffix = '-queue') {
    if (this.url.startsWith('sqlite:')) {
      const file = new Database(this.url.slice('sqlite:'.length) + suffix);
      await until(() => file.exec('BEGIN EXCLUSIVE') ?? true);
      file.exec(`${sql}; COMMIT`);
      file.close();
    } else {
      const session = await openSession(this.url);
      const run = async () => {
        for (const statement of sql.split(';')) await session.query(statement);
      };
      await session.transaction(run).finally(session.close);
    }
  }

  /** A lease without the core, so nothing renews it and its calls can come in any order. */
  async bareLease(leaseMs = 40_000) {
    const store = await storeFromUrl(parseStoreUrl(this.url));
    const settings = { namespace: this.namespace, label: 'bare', leaseMs, graceMs: undefined };
    const connection = await store.connect(settings, new AbortController().signal);
    this.later(() => connection.close());
    const id = randomBytes(12).toString('hex');
    const granted: number[] = [];
    const lease = await connection.open(id, { granted: (seq) => granted.push(seq), lost() {}, found() {}, ended() {} });
    return { id, lease, connection, granted };
  }

  /** Starts a script, given from the repository's root. */
  node(script: string, args: string[] = [], env: Record<string, string> = {}) {
    const loader = script.endsWith('.ts') ? ['--import', TSX] : [];
    const started = launch(process.execPath, [...loader, join(ROOT, script), ...args], { env });
    this.later(() => started.child.kill('SIGKILL'));
    return started;
  }
}

export type Check = (title: string, body: (stage: Stage) => Promise<unknown>) => void;

/** Makes a way to add tests that each get a stage. */
export function staged(url: () => string, add: typeof test.concurrent = test.concurrent): Check {
  return (title, body) =>
    add(title, async () => {
      const stage = new Stage(url());
      await body(stage).finally(() => stage.end());
    });
}

export function ask(seq: number, name: string, rest: Partial<ClaimRequest> = {}): ClaimRequest {
  return { seq, name, mode: 'exclusive', limit: 0, memo: '', mayQueue: true, ...rest };
}

/** The error that a call rejects with. */
export function failureOf(call: Promise<unknown>): Promise<any> {
  return call.then(
    () => Promise.reject(new Error('The call succeeded.')),
    (error) => error,
  );
}
