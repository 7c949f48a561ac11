import fc from 'fast-check';
import { expect, test } from 'vitest';
import { int, Message, sized, utf8 } from '../../../src/clients/etcd/protobuf.js';
import { readWatchResponse, txn } from '../../../src/clients/etcd/requests.js';
import { seeded } from '../../support/scale.js';

test('numbers and text come back as they were written', () => {
  const property = fc.property(fc.maxSafeNat(), fc.string({ unit: 'binary', size: 'large' }), (number, text) => {
    const message = new Message(Buffer.from(sized(64, int(1, number) + sized(2, utf8(text))), 'latin1'));
    expect([message.message(64).int(1), message.message(64).text(2), message.int(1)]).toEqual([number, text, 0]);
  });
  fc.assert(property, seeded(100));
});

test('any bytes as a reply give a result or a clean error', () => {
  const byte = fc.oneof(fc.constantFrom(0, 1, 2, 4, 10, 16, 18, 26, 34, 90, 255), fc.nat(255));
  const property = fc.property(fc.array(byte, { maxLength: 30 }), (bytes) => {
    for (const read of [txn([]).read, readWatchResponse]) {
      try {
        expect(read(new Message(Buffer.from(bytes)))).toBeTypeOf('object');
      } catch (error) {
        expect(String(error)).toMatch(/not an etcd reply/);
      }
    }
  });
  fc.assert(property, seeded(3000));
});
