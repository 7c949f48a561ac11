import { randomBytes } from 'node:crypto';
import { until } from '../../test/support/until.js';
import { Bank } from '../bank.js';
import type { ClientSettings } from '../client/protocol.js';
import { type History, STALLED } from '../history.js';
import { clientBundle } from './bundle.js';
import { Client } from './client.js';
import type { Deployment } from './deployment.js';
import { Recorder } from './recorder.js';

/** Longer than the default grace, an election and a slow restart together. */
const STALL_TIMEOUT_MS = 40_000;

export type ExperimentSettings = Omit<ClientSettings, 'run' | 'name' | 'incarnation'>;

/** One run: some servers, the clients that use them, and the record of what happens. */
export class Experiment {
  readonly deployment: Deployment;
  readonly recorder = new Recorder();
  readonly #settings: ExperimentSettings & { run: string };
  readonly #clients: Client[] = [];

  constructor(deployment: Deployment, settings: ExperimentSettings) {
    this.deployment = deployment;
    this.#settings = { ...settings, run: `lab_${randomBytes(4).toString('hex')}` };
  }

  get leaseMs(): number {
    return this.#settings.leaseMs;
  }

  get clients(): Client[] {
    return this.#clients.filter((client) => client.isAlive);
  }

  async startClient(name: string, changes: Partial<ExperimentSettings> = {}): Promise<Client> {
    const incarnation = this.#clients.filter((client) => client.name === name).length + 1;
    const settings = { ...this.#settings, ...changes, name, incarnation };
    const client = new Client(await clientBundle(), settings, this.deployment, this.recorder);
    this.#clients.push(client);
    return client;
  }

  /** Waits for an event that must happen if the lock works. On a timeout it records a stall and returns false. */
  async waitFor(what: string, event: Promise<unknown> | (() => unknown)): Promise<boolean> {
    let hasSettled = false;
    if (event instanceof Promise) {
      void event.then(() => {
        hasSettled = true;
      });
    }
    try {
      await until(event instanceof Promise ? () => hasSettled : event, { timeoutMs: STALL_TIMEOUT_MS, everyMs: 10 });
      return true;
    } catch {
      this.recorder.add({ problem: `${STALLED}: waited ${STALL_TIMEOUT_MS / 1000} s for ${what}` });
      return false;
    }
  }

  /** Runs a scenario, kills the clients even if it throws, and returns the history. */
  async run(scenario: () => Promise<void>): Promise<History> {
    try {
      await scenario();
    } finally {
      await Promise.all(this.#clients.map((client) => client.kill()));
    }
    const bank = new Bank(this.#settings.bankPort, this.#settings.run);
    const clients = [...new Set(this.#clients.map(({ name }) => name))].sort();
    const servers = this.deployment.servers.map(({ name }) => name);
    return this.recorder.finish(bank, { clients, servers }).finally(() => bank.close());
  }
}
