// An HTTP service that works on each order one request at a time, however many instances of it run.
//
//   FENCEPOST_URL=sqlite:locks.db PORT=8080 npx tsx examples/order-service.ts
//   curl -X POST localhost:8080/orders/42/pay

import { existsSync } from 'node:fs';
import { appendFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, LockError } from 'fencepost';

const locks = await connect(process.env.FENCEPOST_URL);

// Check-then-act: without the lock, two requests could both find the order unpaid.
// The receipt file stands in for your database.
function pay(order: string, clientGone: AbortSignal): Promise<boolean> {
  return locks.withLock(`order:${order}`, { wait: '5s', signal: clientGone, memo: 'payment' }, async (lock) => {
    const receipt = `order-${order}.receipt`;
    if (existsSync(receipt)) return false;
    await sleep(50, undefined, { signal: lock.signal }); // the call to the payment provider
    lock.assertHeld();
    await appendFile(receipt, `paid under token ${lock.token}\n`);
    return true;
  });
}

const server = createServer(async (request, response) => {
  const order = /^\/orders\/(\d{1,20})\/pay$/.exec(request.url ?? '')?.[1];
  if (request.method !== 'POST' || !order) return response.writeHead(404).end('POST /orders/ID/pay\n');
  // A client that hangs up gives up its place in the queue.
  const clientGone = new AbortController();
  response.on('close', () => clientGone.abort());
  try {
    const charged = await pay(order, clientGone.signal);
    response.writeHead(charged ? 201 : 200).end(charged ? 'Paid.\n' : 'Already paid.\n');
  } catch (error) {
    if (!clientGone.signal.aborted) console.error(error);
    if (error instanceof LockError) response.writeHead(503, { 'Retry-After': 1 }).end('Try again.\n');
    else response.writeHead(500).end();
  }
});

server.listen(Number(process.env.PORT ?? 8080), '127.0.0.1', () => {
  console.log(`Listening on port ${(server.address() as AddressInfo).port}`);
});

// Payments in flight get time to finish. Requests that still wait for their lock get a 503.
process.once('SIGTERM', async () => {
  server.close();
  await locks.close({ drain: '10s' });
});
