import { chmodSync, chownSync, copyFileSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect } from 'vitest';
import { parseStoreUrl } from '../../../src/clients/url.js';
import { storeFromUrl } from '../../../src/stores/index.js';
import { background } from '../../support/helpers.js';
import { tempFolder } from '../../support/reaper.js';
import { until } from '../../support/until.js';
import { ask, type Stage, staged } from '../sql/stage.js';

const check = staged(() => `sqlite:${join(tempFolder('sqlite'), 'locks.db')}`);
const pathOf = ({ url }: Stage) => url.slice('sqlite:'.length);
const filesOf = (stage: Stage) => {
  const folder = dirname(pathOf(stage));
  return readdirSync(folder).map((name) => join(folder, name));
};

const LOSSES: Record<string, (stage: Stage) => unknown> = {
  'the files are deleted': (stage) => filesOf(stage).forEach((file) => void rmSync(file)),
  'the folder is deleted': (stage) => rmSync(dirname(pathOf(stage)), { recursive: true }),
  'the queue file is deleted': (stage) => rmSync(`${pathOf(stage)}-queue`),
  'the queue file is replaced by an older copy': (stage) =>
    renameSync(`${pathOf(stage)}.old`, `${pathOf(stage)}-queue`),
  'every table is emptied': async (stage) => {
    const empty = (words: string[]) => words.map((word) => `DELETE FROM ${stage.tables.named(word)}`).join(';');
    await stage.edit(empty(['format', 'ceiling', 'marks']), '');
    await stage.edit(empty(['claims', 'leases', 'gates', 'counter']));
  },
  'a table is dropped': (stage) => stage.edit(`DROP TABLE ${stage.tables.claims}`),
};
for (const [loss, inflict] of Object.entries(LOSSES)) {
  check(`when ${loss}, a holder is told, and running clients share locks with new ones`, async (stage) => {
    const [holder, waiter, idle] = [await stage.connect({ lease: '3s' }), await stage.connect(), await stage.connect()];
    copyFileSync(`${pathOf(stage)}-queue`, `${pathOf(stage)}.old`);
    const lock = await holder.acquire('job');
    const waiting = background(waiter.acquire('job'));
    await until(async () => (await holder.inspect('job')).waiters.length === 1);
    await inflict(stage);
    await until(() => lock.signal.aborted);
    expect(lock.signal.reason.message).toContain('no longer has its');
    await waiting;
    expect(await holder.once('invoice', { keep: '1h', wait: '5s' }, () => {})).toMatchObject({ ran: true });
    const newcomer = await stage.connect();
    for (const locks of [idle, holder, newcomer]) expect(await locks.tryAcquire('job')).toBeNull();
    expect(await newcomer.once('invoice', { keep: '1h' }, () => {})).toMatchObject({ ran: false });
  });
}

check('a client grants nothing on a deleted file, and its close does not bring the file back', async (stage) => {
  const [first, second] = [await stage.bareLease(), await stage.bareLease()];
  await first.lease.add([ask(1, 'job')]);
  await second.lease.add([ask(1, 'job')]);
  await stage.edit(`DELETE FROM ${stage.tables.claims} WHERE lease = '${first.id}'`);
  for (const file of filesOf(stage)) rmSync(file);
  expect(await second.lease.check([ask(1, 'job')])).toEqual([{ state: 'retry' }]);
  expect(await first.lease.add([ask(2, 'other')])).toEqual([{ state: 'retry' }]);
  await first.lease.close();
  expect(filesOf(stage)).toEqual([]);
});

check('a client whose counter alone is emptied keeps its locks, and its tokens rise', async (stage) => {
  const locks = await stage.connect();
  const lock = await locks.acquire('job');
  await stage.edit(`DELETE FROM ${stage.tables.named('counter')}`);
  expect((await locks.acquire('other', { wait: '5s' })).token).toBeGreaterThan(lock.token);
  expect(lock.held).toBe(true);
});

check('reading creates no folder, file or table, and changes no byte', async (stage) => {
  const read = async (url: string, namespace: string) => {
    const store = await storeFromUrl(parseStoreUrl(url));
    const settings = { namespace, label: '', leaseMs: 1000, graceMs: undefined };
    const connection = await store.connect(settings, new AbortController().signal);
    const claims = await connection.read('job', Infinity);
    for await (const page of connection.list('')) expect(page).toEqual(claims);
    await connection.diagnose();
    const isUsed = await connection.isUsed?.();
    await connection.close();
    return [isUsed, claims.length];
  };
  for (const url of [stage.url, `${stage.url}.d/locks.db`]) await read(url, stage.namespace);
  expect(filesOf(stage)).toEqual([]);
  expect(await read(stage.url, stage.namespace)).toEqual([false, 0]);

  await (await stage.bareLease()).lease.add([ask(1, 'job')]);
  const contents = () => filesOf(stage).map((file) => readFileSync(file, 'hex'));
  const before = contents();
  expect(await read(stage.url, stage.namespace)).toEqual([true, 1]);
  expect(await read(stage.url, 'typo')).toEqual([false, 0]);
  expect(contents()).toEqual(before);
});

describe.runIf(process.getuid?.() === 0)('several users', () => {
  const [ANN, BOB, TEAM] = [61_001, 61_002, 61_000];
  const as = async (stage: Stage, id: number, settings: object = {}, umask = 0o022) => {
    const user = { id, groups: [TEAM], umask, scratch: join(tempFolder(), 'scratch.db') };
    const args = JSON.stringify({ url: stage.url, namespace: stage.namespace, lease: '40s', user, ...settings });
    const { stdout, stderr } = await stage.node('test/stores/sqlite/client.mjs', [args]).result;
    return (stdout + stderr).trim();
  };
  const share = (stage: Stage, owner: number, group: number, mode: number) => {
    chownSync(dirname(pathOf(stage)), owner, group);
    chmodSync(dirname(pathOf(stage)), mode);
  };

  for (const [who, first, owner, group, folderMode, fileMode] of [
    ['everyone', ANN, 0, 0, 0o777, 0o666],
    ['a group, with setgid', ANN, 0, TEAM, 0o2770, 0o660],
    ['a group, without setgid', ANN, 0, TEAM, 0o775, 0o660],
    ['its owner and root', 0, BOB, BOB, 0o755, 0o600],
  ] as const) {
    check(`two users share a store in a folder for ${who}, and nobody else gains access`, async (stage) => {
      share(stage, owner, group, folderMode);
      expect(await as(stage, first, { ending: 'die' }, 0o077)).toBe('held');
      expect(await as(stage, BOB)).toBe('busy');
      expect(await as(stage, BOB, { name: 'other' })).toBe('held');
      expect(filesOf(stage).map((file) => statSync(file).mode & 0o777)).toEqual([fileMode, fileMode, fileMode]);
    });
  }

  check('a user who may only read can list the locks, and is told why it cannot take one', async (stage) => {
    share(stage, ANN, ANN, 0o755);
    expect(await as(stage, ANN, { ending: 'die' })).toBe('held');
    expect(await as(stage, BOB, { reads: true })).toBe('job');
    expect(await as(stage, BOB)).toMatch(/LockUsageError: .* files that this user can write to/);
  });
});
