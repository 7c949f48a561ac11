// The steps that faults are built from. They record their incidents, and check that they took effect.

import { readFileSync } from 'node:fs';
import type { TcpProxy } from '../../test/support/proxy.js';
import { until } from '../../test/support/until.js';
import type { Pause } from '../client/protocol.js';
import type { Client } from '../harness/client.js';
import { confirm } from '../harness/confirm.js';
import type { Server, ServerClock } from '../harness/deployment.js';
import type { Experiment } from '../harness/experiment.js';
import type { Heal, Target } from './fault.js';

const CLOCK_TOLERANCE_MS = 60_000;

export async function kill(experiment: Experiment, client: Client): Promise<Heal> {
  const end = experiment.recorder.begin([client], 'killed');
  await client.kill();
  return end;
}

/** The client records the pause itself, because it knows best when that began and ended. */
export async function pause({ experiment, holder }: Target, how: Pause): Promise<Heal> {
  confirm(
    await experiment.waitFor(`${holder.name} to reach its pause`, holder.call('pause', how)),
    'the holder paused',
  );
  if (how.blockMs !== undefined) return () => experiment.waitFor('the pause to end', holder.call('wallClock'));
  return stopped(holder);
}

export function freeze(client: Client): Promise<Heal> {
  client.signal('SIGSTOP');
  return stopped(client);
}

async function stopped(client: Client): Promise<Heal> {
  await confirmStopped(client.pid);
  return () => client.signal('SIGCONT');
}

export async function freezeServers(servers: readonly Server[]): Promise<Heal> {
  for (const server of servers) server.process.freeze();
  for (const server of servers) await confirmStopped(server.process.pid);
  return () => servers.map((server) => server.process.thaw());
}

async function confirmStopped(pid: number | undefined): Promise<void> {
  const isStopped = (): boolean => readFileSync(`/proc/${pid}/status`, 'utf8').includes('State:\tT');
  confirm(await until(isStopped).catch(() => false), 'the process has stopped');
}

/** Impairs a client's proxies. Healing throws if the client sent nothing meanwhile, as the fault had no effect. */
export function impair(proxies: readonly TcpProxy[], impairment: (proxy: TcpProxy) => void): Heal {
  const bytes = (): number => proxies.reduce((sum, { traffic }) => sum + traffic.requestBytes, 0);
  const before = bytes();
  proxies.forEach(impairment);
  return () => {
    for (const proxy of proxies) {
      proxy.delay(0);
      proxy.heal();
    }
    confirm(bytes() > before, 'the client sent something meanwhile');
  };
}

/** Records an incident until it is healed. */
export function during(experiment: Experiment, lanes: readonly { name: string }[], label: string, heal: Heal): Heal {
  const end = experiment.recorder.begin(lanes, label);
  return () => {
    end();
    return heal();
  };
}

/** No packet passes and no connection is reset. What was sent meanwhile arrives afterwards, as TCP retransmits it. */
export function cutOff(experiment: Experiment, client: Client): Heal {
  const heal = impair(client.proxies, (proxy) => proxy.hold());
  return during(experiment, [client], 'network silent', heal);
}

export async function crash(
  experiment: Experiment,
  servers: readonly Server[],
  label: string,
): Promise<() => Promise<void>> {
  const end = experiment.recorder.begin(servers, label);
  await Promise.all(servers.map((server) => server.process.kill()));
  return () => Promise.all(servers.map((server) => server.process.start())).then(end);
}

/** Redis restarts empty. The other stores recover from disk. */
export async function restart(experiment: Experiment, servers: readonly Server[]): Promise<void> {
  await Promise.all(servers.map((server) => server.call?.('set', 'before-the-restart', 1)));
  const start = await crash(experiment, servers, servers[0]?.call ? 'restarted empty' : 'crashed and restarted');
  await start();
  for (const server of servers) confirm(!(await server.call?.('exists', 'before-the-restart')), 'it came back empty');
}

export async function setServerClocks(servers: readonly Server[], offsetMs: number): Promise<void> {
  for (const { name, clock } of servers as (Server & { clock: ServerClock })[]) {
    clock.set(offsetMs);
    confirmClock(name, await until(() => clock.read()), offsetMs);
  }
}

export async function setClientClocks(clients: readonly Client[], offsetMs: number): Promise<void> {
  for (const client of clients) client.clock.set(offsetMs);
  for (const client of clients) confirmClock(client.name, await client.call('wallClock'), offsetMs);
}

function confirmClock(name: string, reading: number, offsetMs: number): void {
  confirm(Math.abs(reading - Date.now() - offsetMs) < CLOCK_TOLERANCE_MS, `the clock of ${name} has jumped`);
}
