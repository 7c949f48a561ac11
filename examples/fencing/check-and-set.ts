// For a resource that can compare for equality but cannot order tokens: store the lock's id as its owner when you read
// it, and write only if the owner is unchanged. docs/fencing.md says what this does not protect.
//
//   FENCEPOST_URL=sqlite:locks.db npx tsx examples/fencing/check-and-set.ts

import { connect, type Lock } from 'fencepost';
import Database from 'libsql';

const db = new Database(':memory:');
db.exec('CREATE TABLE stock (count INTEGER, owner TEXT); INSERT INTO stock VALUES (10, NULL)');

function setOwnerAndRead(lock: Lock): number {
  return db.prepare('UPDATE stock SET owner = ? RETURNING count').pluck().all(lock.id)[0] as number;
}

function writeIfOwner(who: string, lock: Lock, count: number): void {
  const { changes } = db.prepare('UPDATE stock SET count = ? WHERE owner = ?').run(count, lock.id);
  console.log(`${who} ${changes === 1 ? `wrote ${count}` : 'was refused'}.`);
}

const locks = await connect(process.env.FENCEPOST_URL);
// A lock that has ended stands in for a holder that was paused past its lease, between its read and its write.
const former = await locks.withLock('stock', (lock) => ({ lock, count: setOwnerAndRead(lock) }));
await locks.withLock('stock', (lock) => writeIfOwner('The holder', lock, setOwnerAndRead(lock) - 3));
writeIfOwner('The former holder', former.lock, former.count - 1);

// The limit: a former holder that reads late replaces the owner. No update is lost, but the wrong client writes.
await locks.withLock('stock', (lock) => {
  const count = setOwnerAndRead(lock);
  writeIfOwner('A late reader', former.lock, setOwnerAndRead(former.lock) - 1);
  writeIfOwner('The holder', lock, count - 3);
});

await locks.close();
