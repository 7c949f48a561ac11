import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, type TestContext, test } from 'vitest';
import { connect } from '../../src/index.js';
import { launch, ROOT } from '../support/launch.js';
import { LOOPBACK } from '../support/ports.js';
import { tempFolder } from '../support/reaper.js';
import { until } from '../support/until.js';

const TSX = pathToFileURL(join(ROOT, 'node_modules/tsx/dist/loader.mjs')).href;

/** Starts instances of an example that share a folder and a store. */
function fleet(example: string, { onTestFinished }: TestContext) {
  const cwd = tempFolder('example');
  // With so long a lease, a test ends in time only if locks are handed over, not left to expire.
  const url = `sqlite:${join(cwd, 'locks.db')}?lease=5m`;
  const start = (...args: string[]) => {
    const command = ['--import', TSX, join(ROOT, 'examples', example), ...args];
    const instance = launch(process.execPath, command, { cwd, env: { FENCEPOST_URL: url, PORT: '0' } });
    onTestFinished(() => void instance.child.kill('SIGKILL'));
    return instance;
  };
  return { cwd, url, start };
}

test('two order services charge each order once, and shut down cleanly', async (context) => {
  const { cwd, start } = fleet('order-service.ts', context);
  const services = [start(), start()];
  const ports = await Promise.all(services.map(async ({ prints }) => (await prints(/port (\d+)/))[1]));
  const pay = async (port: unknown, order: number) => {
    const response = await fetch(`http://${LOOPBACK}:${port}/orders/${order}/pay`, { method: 'POST' });
    return `${response.status} ${await response.text()}`;
  };

  await Promise.all(
    [1, 2, 3].map(async (order) => {
      const answers = await Promise.all([...ports, ...ports].map((port) => pay(port, order)));
      expect(answers.sort()).toEqual([...Array(3).fill('200 Already paid.\n'), '201 Paid.\n']);
      expect(readFileSync(join(cwd, `order-${order}.receipt`), 'utf8')).toMatch(/^paid under token \d+\n$/);
    }),
  );
  for (const { child, result } of services) {
    child.kill('SIGTERM');
    expect(await result).toMatchObject({ status: 0, stderr: '' });
  }
});

test('the scheduled job runs once a day, even if a host is late', async (context) => {
  const { start } = fleet('scheduled-job.ts', context);
  const host = async (day: string) => (await start(day).result).stdout;
  const [skipped, sent] = ['The report for 2027-01-02 has been sent already.\n', 'Sent the report for 2027-01-02.\n'];
  expect((await Promise.all([1, 2, 3].map(() => host('2027-01-02')))).sort()).toEqual([sent, skipped, skipped]);
  expect(await host('2027-01-02')).toBe(skipped);
  expect(await host('2027-01-03')).toBe('Sent the report for 2027-01-03.\n');
});

test('at SIGTERM a standby leaves, and the leader hands over', async (context) => {
  const { url, start } = fleet('leader.ts', context);
  const locks = await connect(url);
  context.onTestFinished(() => locks.close());
  const tokenOf = async (instance: ReturnType<typeof start>) => Number((await instance.prints(/token (\d+)/))[1]);
  const first = start();
  const firstToken = await tokenOf(first);
  const [second, standby] = [start(), start()];
  await until(async () => (await locks.inspect('scheduler')).waiters.length === 2);

  standby.child.kill('SIGTERM');
  expect(await standby.result).toMatchObject({ status: 0, stdout: 'Campaigning.\nStopped.\n' });
  expect(second.output.stdout).toBe('Campaigning.\n');
  first.child.kill('SIGTERM');
  expect(await first.result).toMatchObject({ status: 0, stdout: expect.stringMatching(/Stepping down.\nStopped.\n$/) });
  expect(await tokenOf(second)).toBeGreaterThan(firstToken);
});
