import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { frameDecoder, MAX_REPLY_BYTES } from '../../../src/clients/ensemble/frames.js';
import { MalformedReply, Reader, Writer } from '../../../src/clients/zookeeper/jute.js';
import { create, getChildren, getData, multi, multiRead } from '../../../src/clients/zookeeper/requests.js';
import { ZookeeperSession } from '../../../src/clients/zookeeper/session.js';
import { ensembleFromOptions } from '../../../src/stores/coordination/options.js';
import { describeNeeding } from '../../needs.js';
import { sharedStore } from '../../support/fixture.js';
import { LOOPBACK } from '../../support/ports.js';
import { seeded } from '../../support/scale.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';

const awkwardInt = fc.oneof(fc.integer({ min: -2, max: 22 }), fc.integer());

test('any bytes as a reply give a result or a MalformedReply', () => {
  const node = create('/a', 'container', 'world');
  const requests = [node, getData('/a'), getChildren('/a'), multi([node, node]), multiRead([getChildren('/a')])];
  const property = fc.property(fc.array(fc.oneof(awkwardInt, fc.boolean()), { size: 'large' }), (parts) => {
    const out = new Writer();
    for (const part of parts) typeof part === 'number' ? out.int(part) : out.bool(part);
    for (const request of requests) {
      try {
        expect(JSON.stringify(request.read(new Reader(out.done()))).length).toBeLessThan(400 + 6 * out.done().length);
      } catch (error) {
        expect(error).toBeInstanceOf(MalformedReply);
      }
    }
  });
  fc.assert(property, seeded(1000));
});

test('frames come out whole however the stream is cut', () => {
  const property = fc.property(
    fc.array(fc.string({ unit: 'binary' })),
    fc.integer({ min: 1, max: 40 }),
    (texts, size) => {
      const stream = texts.reduce((out, text) => out.text(text), new Writer()).done();
      const found: string[] = [];
      const decode = frameDecoder(4, (frame) => found.push(String(frame)));
      for (let at = 0; at < stream.length; at += size) {
        decode(stream.subarray(at, at + size));
      }
      expect(found).toEqual(texts);
    },
  );
  fc.assert(property, seeded(100));
});

test('a length that is only claimed takes no memory, and one beyond the bound is an error', () => {
  const claim = (bytes: number, decode = frameDecoder(4, () => expect.unreachable())) => {
    decode(new Writer().int(bytes).done());
    return decode;
  };
  const before = process.memoryUsage().arrayBuffers;
  const waiting = claim(MAX_REPLY_BYTES - 4);
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(1_000_000);
  claim(0, waiting);
  for (const bytes of [MAX_REPLY_BYTES, 2 ** 31 - 1, -1]) expect(() => claim(bytes)).toThrow(/too long/);
});

describeNeeding("a real server's replies, damaged on the way", ZOOKEEPER_NEEDS, () => {
  const store = sharedStore(() => startZookeeper());

  /** A session whose next reply passes through `damage`, once that is set. */
  async function sessionBehindRelay() {
    const relay = { connections: 0, damage: undefined as ((reply: Buffer) => Buffer) | undefined };
    const listener = createServer((client) => {
      relay.connections++;
      const server = connect(store().ports[0]!, LOOPBACK).on('error', () => {});
      client.on('error', () => {}).on('close', () => server.destroy());
      client.pipe(server).on('data', (reply) => {
        client.write(relay.damage?.(reply) ?? reply);
        relay.damage = undefined;
      });
    });
    await once(listener.listen(0, LOOPBACK), 'listening');
    const hosts = `${LOOPBACK}:${(listener.address() as AddressInfo).port}`;
    const session = new ZookeeperSession(ensembleFromOptions({ hosts }, 0), 6000, () => {});
    onTestFinished(() => void session.close().finally(() => listener.close()));
    return { relay, session };
  }

  test('each gives an error and a reconnect to the same session', async () => {
    const setInt = (offset: number, value: number) => (reply: Buffer) =>
      Buffer.concat([reply.subarray(0, offset), new Writer().int(value).done(), reply.subarray(offset + 4)]);
    const far = fc.oneof(fc.integer({ min: 100 }), fc.integer({ max: -5 }), fc.integer({ min: 100, max: 1e7 }));
    const [length, xid, count, firstLength] = [0, 4, 20, 24];
    const damages = fc.oneof(
      fc.nat(30).map((kept) => (reply: Buffer) => reply.subarray(0, kept)),
      fc.nat(25).map((shorter) => setInt(length, shorter)),
      fc.tuple(fc.constantFrom(length, xid, count, firstLength), far).map(([offset, value]) => setInt(offset, value)),
      fc.uint8Array({ minLength: 1, maxLength: 80 }).map((noise) => () => Buffer.from(noise)),
    );
    const trial = async (damage: (reply: Buffer) => Buffer, index: number) => {
      const { relay, session } = await sessionBehindRelay();
      const { czxid } = await session.call(create(`/${index}`, 'ephemeral', 'world'));
      relay.damage = damage;
      await expect(session.call(getChildren('/zookeeper'))).rejects.toThrow(
        /ZooKeeper reply|too long|no answer within/,
      );
      expect(await session.call(getData(`/${index}`))).toMatchObject({ czxid });
      expect(relay.connections).toBe(2);
    };
    await Promise.all(fc.sample(damages, seeded(80)).map(trial));
  });
});
