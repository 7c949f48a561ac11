import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { mongodbStore } from '../../../src/entries/mongodb.js';
import { ALL_MARKER, markerOf } from '../../../src/stores/cas/layout.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, sharedStore } from '../../support/fixture.js';
import { promptly, range } from '../../support/helpers.js';
import { launch, MAIN } from '../../support/launch.js';
import { startMongodb } from '../../support/servers/mongodb.js';
import { until } from '../../support/until.js';
import { fenceSuite } from './fence.suite.js';
import { ownClient } from './helpers.js';

describeNeeding('a MongoDB replica set of one', ['mongod'], () => {
  const server = sharedStore(startMongodb);
  const check = checksOn(server);
  const openStreams = async (name: string) => {
    const pipeline = [
      { $currentOp: { idleCursors: true } },
      { $match: { 'cursor.originatingCommand.aggregate': name } },
    ];
    return (await server().command({ aggregate: 1, pipeline, cursor: {} })).cursor.firstBatch.length;
  };

  check('the writes of one turn share a command, and each gets its own answer', async (fixture) => {
    const { records, sent } = ownClient(fixture);
    const [a, b, c] = await Promise.all(['a', 'b', 'c'].map((key) => records.put(key, 'old', undefined)));
    expect(sent('update')).toHaveLength(1);
    const answers = await Promise.all([
      records.put('a', 'first', a),
      records.put('a', 'second', a),
      records.put('b', 'created', undefined),
      records.put('missing', 'updated', a),
      records.delete('b', a!),
      records.delete('c', c!),
    ]);
    expect(answers).toEqual([expect.any(String), undefined, undefined, undefined, false, true]);
    expect([sent('update').length, sent('delete')[0]!.deletes.length]).toEqual([2, 2]);
    expect(await Promise.all(['a', 'b', 'c', 'missing'].map((key) => records.get(key)))).toMatchObject([
      { key: 'a', value: 'first', version: answers[0], ageMs: expect.any(Number) },
      { key: 'b', value: 'old', version: b },
      undefined,
      undefined,
    ]);
    expect(await fixture.size()).toBe(2);
  });

  check('a list has every key with the prefix, over several pages', async (fixture) => {
    const { records } = ownClient(fixture);
    const keys = ['p.', 'p.\0', 'p.$x', `p.${'\u{10FFFF}'.repeat(255)}`, ...range(1100).map((n) => `p.${n}`)];
    await Promise.all([...keys, 'p', 'p/', 'px', 'P.1'].map((key) => records.put(key, '$value', undefined)));
    const listed = await records.list('p.');
    expect(listed.map(({ key }) => key).sort()).toEqual(keys.sort());
    expect(listed[0]!.value).toBe('$value');
  });

  checksOn(server, test as never)('values that together exceed a command and a reply', async (fixture) => {
    const { records } = ownClient(fixture);
    const value = 'x'.repeat((await records.adapter()).maxValueBytes!);
    const keys = ['a', 'b', 'c'];
    await Promise.all(keys.map((key) => records.put(key, value, undefined)));
    const found = await Promise.all(keys.map((key) => records.get(key)));
    expect(found.map((record) => record?.value === value)).toEqual([true, true, true]);
  });

  check("a collection's collation never makes one key pass for another", async (fixture) => {
    const { records, db, name } = ownClient(fixture);
    await db.createCollection(name, { collation: { locale: 'en', strength: 1 } });
    const version = await records.put('a', 'mine', undefined);
    expect(await records.put('A', 'theirs', version)).toBeUndefined();
    await expect(records.put('A', 'theirs', undefined)).rejects.toThrow('keeps refusing');
    expect(await records.list('A')).toEqual([]);
    const { findings } = await (await fixture.connect()).diagnose();
    expect(findings).toMatchObject([{ level: 'fault', problem: expect.stringContaining('collation') }]);
  });

  check("the caller's defaults do not weaken a call, and its client stays open", async (fixture) => {
    const { db, sent } = ownClient(fixture, {
      readPreference: 'secondaryPreferred',
      readConcernLevel: 'available',
      writeConcern: { w: 0 },
      retryWrites: true,
      raw: true,
      promoteValues: false,
      forceServerObjectId: true,
    });
    const [locks, other] = await Promise.all([fixture.connect({}, mongodbStore(db)), fixture.connect()]);
    const first = await other.acquire('job');
    const { entered } = await fixture.enqueue('job', () => locks.acquire('job'));
    await first.release();
    expect((await promptly(entered)).token).toBeGreaterThan(first.token);
    expect(await locks.diagnose()).toMatchObject({ server: expect.stringMatching(/^MongoDB \d/), findings: [] });
    await locks.close();

    expect(Math.min(sent('find').length, sent('update').length)).toBeGreaterThan(0);
    for (const find of sent('find')) expect(find.readConcern.level).toMatch(/^(linearizable|local)$/);
    // Only a queue is ever peeked at.
    for (const { filter, readConcern } of sent('find')) {
      if (!filter._id.$in?.includes('lock/job')) expect(readConcern.level).toBe('linearizable');
    }
    for (const update of sent('update')) {
      expect([update.writeConcern, update.txnNumber]).toEqual([{ w: 'majority', j: true }, undefined]);
    }
    expect(await db.command({ ping: 1 })).toMatchObject({ ok: 1 });
  });

  check("a record's age is a number, however the caller's client reads 64-bit integers", async (fixture) => {
    await ownClient(fixture).records.put('key', '', undefined);
    for (const options of [{ promoteLongs: false }, { useBigInt64: true }]) {
      expect((await ownClient(fixture, options).records.get('key'))!.ageMs).toBeTypeOf('number');
    }
  });

  check("a URL may have the driver's parameters, and a namespace any text", async (fixture) => {
    const params = 'readPreference=secondary&maxStalenessSeconds=90&w=0&retryWrites=true&appName=shop&lease=12s';
    const url = `mongodb://localhost:${server().ports[0]}/app?replicaSet=rs&family=4&${params}`;
    const locks = await fixture.connectTo(url, { namespace: 'system.$a%' });
    expect(locks.lease).toBe(12_000);
    await locks.acquire('job');
    expect(await server().size('system%2e%24a%25')).toBeGreaterThan(0);
  });

  check('one change stream has the writes for its lease, and is open only while someone waits', async (fixture) => {
    const { records, name, sent } = ownClient(fixture);
    const watcher = await records.watcher();
    const woken = new Set<string>();
    const stops: (() => void)[] = [];
    // The last group is past the number of keys that a stream filters on.
    for (const keys of [['a', 'b'], ['c'], range(40).map(String)]) {
      stops.push(...keys.map((key) => watcher.listen(key, () => woken.add(key))));
      await until(() => keys.every((key) => woken.has(key)), { what: 'the hint that a stream has opened' });
      woken.clear();
      await records.put(keys.at(-1)!, markerOf('Mine'), await records.put(keys.at(-1)!, '', undefined));
      await until(() => woken.size > 0);
      expect([...woken]).toEqual([keys.at(-1)]);
    }
    const heard: unknown[] = [];
    stops.push(watcher.listen('late', (written) => heard.push(written)));
    const expected = [];
    let version = await records.put('late', '', undefined);
    for (const value of [markerOf('Mine'), markerOf('Other'), 'x'.repeat(7_000_000) + ALL_MARKER]) {
      version = await records.put('late', value, version);
      if (value !== markerOf('Other')) expected.push({ value, version });
    }
    await until(() => heard.length >= 2);
    expect(heard).toMatchObject(expected);
    expect(sent('aggregate')).toHaveLength(3);
    await until(async () => (await openStreams(name)) === 1);
    for (const stop of stops) stop();
    await until(async () => (await openStreams(name)) === 0);
  });

  check('a change stream that is given up while it opens leaves no cursor on the server', async (fixture) => {
    const { records, client, name } = ownClient(fixture);
    await records.put('other', '', undefined);
    const controller = new AbortController();
    client.on('commandStarted', ({ commandName }) => commandName === 'aggregate' && controller.abort());
    await (await records.adapter()).watch!(['key'], () => {}, controller.signal, [ALL_MARKER]).catch(() => {});
    await until(async () => (await openStreams(name)) === 0);
  });

  check('a change stream that has ended is opened again', async (fixture) => {
    const { records, db, name, sent } = ownClient(fixture);
    await records.put('other', '', undefined);
    let hints = 0;
    (await records.watcher()).listen('key', () => hints++);
    await until(() => hints === 1);
    await db.dropCollection(name);
    await until(() => hints === 2 && sent('aggregate').length === 2);
    await records.put('key', ALL_MARKER, await records.put('key', '', undefined));
    await until(() => hints === 3);
  });

  check('a client that locks a name without a pause lets another in', async (fixture) => {
    const [busy, other] = await fixture.clients(2);
    let [grants, isRunning] = [0, true];
    const loops = range(8).map(async () => {
      while (isRunning) await busy!.withLock('job', () => sleep(1).then(() => grants++));
    });
    await until(() => grants > 16);
    await promptly(other!.withLock('job', () => {})).finally(() => (isRunning = false));
    await Promise.all(loops);
  });

  check('an idle process exits, also after it has waited and while its server is silent', async (fixture) => {
    const lock = await (await fixture.connect()).acquire('job');
    const proxy = await fixture.proxy();
    const script = `
      const locks = await require('./dist/exports/index.js').connect(process.argv[1]);
      await locks.withLock('job', () => {});
      console.log('released');
      process.stdin.resume();`;
    const url = `${fixture.url(proxy)}&lease=4s&namespace=${fixture.namespace}`;
    const { child, prints, result } = fixture.launch(process.execPath, ['-e', `(async () => {${script}})()`, url]);
    await fixture.untilClaims('job', 1, 1);
    await lock.release();
    await prints(/released/);
    proxy.silence();
    child.stdin!.end();
    expect(await result).toMatchObject({ status: 0, stderr: '' });
  });

  check('run holds a lock that show can see, and doctor finds nothing', async (fixture) => {
    const env = { FENCEPOST_URL: `${fixture.url()}&namespace=${fixture.namespace}` };
    const cli = (...args: string[]) => launch(process.execPath, [MAIN, ...args], { env }).result;
    const script = `echo $FENCEPOST_TOKEN; '${process.execPath}' '${MAIN}' show --json x`;
    const run = await cli('run', 'x', 'sh', '-c', script);
    expect(run).toMatchObject({ status: 0, stderr: '' });
    const [token, state] = run.stdout.split('\n');
    expect(JSON.parse(state!)).toMatchObject({ name: 'x', holders: [{ token: Number(token) }] });
    expect(await cli('doctor')).toMatchObject({ status: 0, stdout: expect.stringMatching(/MongoDB \d/) });
  });

  describe('fence', () => fenceSuite(check));
});
