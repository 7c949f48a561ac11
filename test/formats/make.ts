// Saves what a released commit leaves in each store. Format 1 was made with:
//
//   npx tsx test/formats/make.ts 1 fe5feca sqlite redis redlock mysql postgres zookeeper etcd
//   npx tsx test/formats/make.ts 1 7283aaa mongodb kubernetes
//
// Store names after the commit choose among them. Beyond the tests' programs it needs sqlite3, mariadb-dump and pg_dump.

import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { launch } from '../support/launch.js';
import { until } from '../support/until.js';
import { build } from './build.js';
import { type Files, type SampledStore, sampleFolder } from './sample.js';
import { STORES } from './stores/index.js';

// Two names have characters that stores escape, since the escaping is part of the format.
const MARK = 'migrate/é 100%';
const HELD = [
  ['job', { memo: 'holding' }],
  ['pool', { limit: 2 }],
  ['reports/é 100%', { mode: 'shared' }],
];
const AWAITED = [['job', { memo: 'waiting' }]];

const [format, commit, ...chosen] = process.argv.slice(2);
if (!commit) throw new Error('Usage: tsx test/formats/make.ts FORMAT COMMIT [STORE...]');
const released = await build(commit);
const load = createRequire(join(released, 'client.mjs'));
for (const name of chosen.length > 0 ? chosen : Object.keys(STORES)) {
  const files = await makeSample(STORES[name]);
  const folder = sampleFolder(format, name);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const [file, content] of Object.entries(files)) writeFileSync(join(folder, file), content);
  console.log(`Saved ${name}.`);
}

async function makeSample({ start, entry }: SampledStore): Promise<Files> {
  const { connect } = load('fencepost');
  const server = await start();
  const url = server.url();
  const takeToken = (locks) => locks.withLock('account', ({ name, token }) => ({ name, token }));

  const first = await connect(url, { label: 'first' });
  await takeToken(first);
  await first.close();
  server.correctClock?.();

  const locks = await connect(url, { label: 'maker' });
  await locks.once(MARK, { keep: '50y' }, () => {});
  const startClient = (label: string, requests: unknown) =>
    launch(process.execPath, ['client.mjs', JSON.stringify({ url, label, requests })], { cwd: released });
  const holder = startClient('dead holder', HELD);
  await until(async () => (await locks.list()).filter(({ holders }) => holders.length > 0).length === HELD.length);
  const waiter = startClient('dead waiter', AWAITED);
  await until(async () => (await locks.inspect('job')).waiters.length > 0);

  // Far more tokens than a test takes, and after those of the claims, so that only the counter knows the last.
  for (let count = 0; count < 20; count++) await takeToken(locks);
  const lastGrant = await takeToken(locks);
  if (entry) await server.fence!(load(`fencepost/${entry}`), lastGrant);
  const expected = { mark: MARK, lastGrant, locks: await locks.list() };
  await locks.close();

  for (const { child } of [waiter, holder]) child.kill('SIGKILL');
  await Promise.all([waiter.result, holder.result]);
  const files = await server.save();
  await server.stop();
  return { ...files, 'expected.json': `${JSON.stringify(expected, null, 2)}\n` };
}
