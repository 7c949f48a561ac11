import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, expect, type TestContext, test } from 'vitest';
import { describeNeeding } from '../needs.js';
import { untilClaims } from '../support/fixture.js';
import { MAIN, ROOT } from '../support/launch.js';
import { type RedisServer, startRedis } from '../support/servers/redis.js';
import { until } from '../support/until.js';
import { IGNORES_TERM, setUpCli } from './helpers.js';

function watchdogOf(run: number) {
  return Number(execFileSync('pgrep', ['-P', String(run), '-f', 'count_down']));
}

/** The seconds that its present countdown to TERM began with. */
function countdownOf(watchdog: number) {
  const processes = `${execFileSync('ps', ['-Ao', 'pgid=,args='])}`;
  const sleeps = processes.matchAll(new RegExp(`^ *${watchdog} +sleep ([\\d.]+)$`, 'gm'));
  return Math.min(...Array.from(sleeps, ([, seconds]) => Number(seconds)));
}

// On Redis, because a process that is frozen inside a SQLite transaction keeps everyone else out.
describeNeeding('the watchdog', ['redis-server', 'ps'], () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());

  /** A command that ignores TERM holds the lock through a proxy, and another client waits behind it. */
  async function holderAndWaiter(context: TestContext, lease: string, script = IGNORES_TERM) {
    const { fixture, start, client, read, namespace } = setUpCli(context, redis.url());
    const proxy = await fixture.proxy(redis.ports);
    const locks = await client();
    const store = ['--store', redis.url(proxy.route), '--namespace', namespace];
    const run = start(['run', ...store, '--lease', lease, 'x', '-c', script], { IGNORES_TERM });
    await run.prints(/ready/);
    await until(() => read('beats').includes('helper'));
    const beatsAtEntry = locks.withLock('x', () => read('beats'));
    await untilClaims(locks, 'x', 1, 1);

    async function expectNoOverlap() {
      const beats = await beatsAtEntry;
      run.child.kill('SIGCONT');
      const result = await run.result;
      expect(read('beats')).toBe(beats);
      return result;
    }

    /** Freezes run, and makes sure that this left a live command for the watchdog to stop. */
    async function freeze() {
      run.child.kill('SIGSTOP');
      const { length } = read('beats');
      await until(() => read('beats').length > length);
    }
    return { run, proxy, locks, read, freeze, expectNoOverlap };
  }

  test.for(['500ms', '2s'])('stops the group in time when run is killed (lease %s)', async (lease, context) => {
    const { run, read, expectNoOverlap } = await holderAndWaiter(context, lease);
    process.kill(-run.child.pid!, 'SIGKILL');
    await expectNoOverlap();
    expect(read('signals')).toBe('TERM\n');
  });

  test.for(['500ms', '2s'])('stops the group in time when run is frozen (lease %s)', async (lease, context) => {
    const { run, expectNoOverlap } = await holderAndWaiter(context, lease);
    process.kill(-run.child.pid!, 'SIGSTOP');
    expect((await expectNoOverlap()).status).toBe(75);
  });

  const WRAPPERS = { timeout: 'timeout 60', 'another run': `'${process.execPath}' '${MAIN}' run y` };
  test.for([
    ['timeout', 'SIGKILL'],
    ['timeout', 'SIGSTOP'],
    ['timeout', 'SIGTERM'],
    ['another run', 'SIGKILL'],
  ] as const)('stops a step that %s took out of the group, after %s', async ([wrapper, signal], context) => {
    const { run, expectNoOverlap } = await holderAndWaiter(
      context,
      '3s',
      `${WRAPPERS[wrapper]} sh -c "$IGNORES_TERM"; true`,
    );
    run.child.kill(signal);
    await expectNoOverlap();
  });

  test('stops the group in time when the store goes silent, with one TERM first', async (context) => {
    const { proxy, read, expectNoOverlap } = await holderAndWaiter(context, '2s');
    proxy.silence();
    expect(await expectNoOverlap()).toMatchObject({ status: 75, stderr: expect.stringContaining('was lost') });
    expect(read('signals')).toBe('TERM\n');
  });

  test('counts from the last renewal when run is frozen after renewals began to fail', async (context) => {
    const { run, proxy, read, freeze, expectNoOverlap } = await holderAndWaiter(context, '4s');
    const watchdog = watchdogOf(run.child.pid!);
    proxy.silence();
    // While renewals succeed, more than half of the lease is always left.
    await until(() => countdownOf(watchdog) < 2);
    await freeze();
    expect(read('signals')).toBe('');
    expect((await expectNoOverlap()).status).toBe(75);
  });

  test('stops the group in time when run is frozen while it stops a revoked command', async (context) => {
    const { locks, read, freeze, expectNoOverlap } = await holderAndWaiter(context, '2s');
    await locks.revoke('x', { token: (await locks.inspect('x')).holders[0]!.token! });
    await until(() => read('signals'));
    await freeze();
    expect((await expectNoOverlap()).status).toBe(75);
  });

  test('takes the command with it if it is killed', async (context) => {
    const { run, expectNoOverlap } = await holderAndWaiter(context, '10s');
    process.kill(-watchdogOf(run.child.pid!), 'SIGKILL');
    expect(await expectNoOverlap()).toMatchObject({ status: 75, stderr: expect.stringContaining('watchdog') });
  });

  test('lets a command outlive many leases, and a TERM to every process, and then leaves', async (context) => {
    const run = setUpCli(context, redis.url()).start(['run', '--lease', '1s', 'x', '-c', 'echo ready; sleep 3']);
    await run.prints(/ready/);
    const watchdog = watchdogOf(run.child.pid!);
    process.kill(-watchdog, 'SIGTERM');
    expect(await run.result).toMatchObject({ status: 0, stderr: '' });
    await until(() => !new RegExp(`^ *${watchdog} +[^Z ]`, 'm').test(`${execFileSync('ps', ['-Ao', 'pgid=,stat='])}`));
  });

  test.for([
    ['spawned', 'SIGCONT'],
    ['spawned', 'SIGKILL'],
    ['arming', 'SIGCONT'],
    ['starting', 'SIGCONT'],
  ] as const)('never starts the command after a freeze at the step "%s" and %s', async ([step, signal], context) => {
    const { start, client } = setUpCli(context, redis.url());
    const locks = await client();
    const env = { NODE_OPTIONS: `--require "${ROOT}test/cli/freeze-at.cjs"`, FREEZE_AT: step };
    const run = start(['run', '--lease', '1s', 'x', 'echo', 'ran'], env);
    await run.prints(/frozen/);
    await locks.acquire('x');
    run.child.kill(signal);
    expect(await run.result).toMatchObject({ status: signal === 'SIGKILL' ? null : 75, stdout: 'frozen\n' });
  });
});
