// Each test shows a limit that the docs state. If one fails, a limit has gone and the docs need to say so.

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { offsetClock } from '../../support/clock.js';
import { checkOwnServers } from '../../support/fixture.js';
import { startRedis } from '../../support/servers/redis.js';
import { startReplica } from '../../support/servers/redis-replicated.js';
import { behindProxy } from './helpers.js';

const HOUR = 3_600_000;
const BRIEF = { lease: '2s', grace: '2s' };
const LONG = { lease: '60s', grace: 0 };

describeNeeding('the known limits of one Redis primary', ['redis-server', 'gcc'], () => {
  checkOwnServers('a holder that renews on a cut-off old primary is not excluded by the new one', async (fixture) => {
    const old = await fixture.own(startRedis());
    const promoted = await fixture.own(startReplica(old));
    const lock = await (await fixture.connectTo(old.plainUrl, BRIEF)).acquire('job');
    await promoted.call('replicaof', 'no', 'one');
    const next = await (await fixture.connectTo(promoted.plainUrl, BRIEF)).acquire('job');
    expect([lock.held, next.held]).toEqual([true, true]);
    // So a fence still tells them apart.
    expect(next.token).toBeGreaterThan(lock.token);
  });

  checkOwnServers('a holder with a longer lease than the newcomer has seen is not excluded', async (fixture) => {
    const server = await fixture.own(startRedis());
    const holder = await behindProxy(fixture, server, LONG);
    const lock = await holder.locks.acquire('job');
    holder.proxy.silence();
    await server.process.restart();
    const next = await (await fixture.connectTo(server.plainUrl)).acquire('job');
    expect([lock.held, next.held]).toEqual([true, true]);
  });

  checkOwnServers('tokens fall if the data is lost and the clock is behind the last token', async (fixture) => {
    const clock = offsetClock();
    const server = await fixture.own(startRedis({ env: clock.env }));
    const first = await fixture.connectTo(server.url());
    const before = await first.withLock('job', ({ token }) => token);
    await first.close();
    clock.set(-HOUR);
    await server.process.restart();
    expect(await (await fixture.connectTo(server.url())).withLock('job', ({ token }) => token)).toBeLessThan(before);
  });

  checkOwnServers("a lock is taken if the server's clock jumps ahead and the contender's is ahead", async (fixture) => {
    const clock = offsetClock();
    const server = await fixture.own(startRedis({ env: clock.env }));
    const holder = await behindProxy(fixture, server, LONG);
    const lock = await holder.locks.acquire('job');
    holder.proxy.silence();
    clock.set(HOUR);
    const contender = `
      import { connect } from 'fencepost';
      await (await connect(process.argv[1])).withLock('job', (lock) => console.log(lock.token));`;
    const args = ['--input-type=module', '-e', contender, server.url()];
    const { stdout } = await promisify(execFile)(process.execPath, args, { env: { ...process.env, ...clock.env } });
    expect(lock.held).toBe(true);
    expect(Number(stdout)).toBeGreaterThan(lock.token);
  });
});
