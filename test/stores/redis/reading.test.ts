import { type TestContext, test } from 'vitest';
import { parseStoreUrl } from '../../../src/clients/url.js';
import { fromUrl as redisAt } from '../../../src/stores/redis/index.js';
import { fromUrl as redlockAt } from '../../../src/stores/redlock/index.js';
import { describeNeeding } from '../../needs.js';
import { hostList } from '../../support/servers/redis.js';
import { untilOn } from '../redlock/stage.js';
import { stage } from './stage.js';

const READER = 'on >secret ~fencepost:* +eval +evalsha +hget +hmget +hscan +time +info'.split(' ');

/** New servers, so in grace, and a connection that may not write and never opens a lease. */
async function stageReader(context: TestContext, scheme: string) {
  const tools = stage(context);
  const nodes = await Promise.all(Array.from({ length: scheme === 'redis' ? 1 : 3 }, () => tools.redis()));
  await Promise.all(nodes.map((node) => node.call('acl', 'setuser', 'reader', ...READER)));
  const hosts = hostList(nodes.map(({ port }) => port));
  const store = (scheme === 'redis' ? redisAt : redlockAt)(parseStoreUrl(`${scheme}://reader:secret@${hosts}`));
  const settings = { namespace: 'fencepost', label: 'reader', leaseMs: 10_000, graceMs: undefined };
  const reader = await store.connect(settings, new AbortController().signal);
  context.onTestFinished(() => reader.close());

  async function look() {
    const listed: string[] = [];
    for await (const page of reader.list('')) listed.push(...page.map(({ id }) => id));
    const read = (await reader.read('job', Infinity)).map(({ id }) => id);
    return { read, listed };
  }
  return {
    ...tools,
    nodes,
    reader,
    look,
    writer: () => tools.locks(`${scheme}://${hosts}?grace=0`, { lease: '5 min' }),
  };
}

describeNeeding('reading with no right to write', ['redis-server'], () => {
  test.concurrent.for(['redis', 'redlock'])('%s says whether a namespace is used', async (scheme, context) => {
    const { reader, look, writer, expect } = await stageReader(context, scheme);
    expect(await look()).toEqual({ read: [], listed: [] });
    expect(await reader.isUsed()).toBe(false);
    await (await writer()).close();
    expect(await reader.isUsed()).toBe(true);
  });

  test.concurrent.for(['redis', 'redlock'])('%s is read after its replication id changes', async (scheme, context) => {
    const { nodes, look, writer, replica, expect } = await stageReader(context, scheme);
    const { id } = await (await writer()).acquire('job');
    await untilOn(nodes, 'job');
    await Promise.all(nodes.map(replica));
    expect(await look()).toEqual({ read: [id], listed: [id] });
  });
});
