import { once } from 'node:events';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { freePort, LOOPBACK } from '../ports.js';
import { until } from '../until.js';

/** What the first bytes of a connection say about it. */
interface Greeting {
  isFrom(index: number, bytes: Buffer): boolean;
  edit?(bytes: Buffer): Buffer;
}

/** Relays the traffic between the servers of an ensemble, which are known by their indexes, so that one can be cut off. */
export class PeerNetwork {
  readonly #listeners: Server[] = [];
  readonly #connections = new Set<{ ends: Socket[]; touches(index: number): boolean }>();
  #isolated = -1;

  /** A port that leads to `port` of the server `to`. */
  async route(port: number, to: number, { isFrom, edit }: Greeting): Promise<number> {
    const listener = createServer({ noDelay: true }, (socket) => {
      socket.unref().on('error', () => {});
      socket.once('data', (bytes) => {
        socket.pause().unshift(edit?.(bytes) ?? bytes);
        this.#relay(socket, port, (index) => index === to || isFrom(index, bytes)).catch(() => socket.destroy());
      });
    });
    this.#listeners.push(listener);
    const relayPort = await freePort();
    await once(listener.listen(relayPort, LOOPBACK).unref(), 'listening');
    return relayPort;
  }

  /** Drops its traffic, with no reset, until the returned function is called. */
  isolate(index: number): () => void {
    this.#isolated = index;
    const cut = () => [...this.#connections].filter(({ touches }) => touches(index)).flatMap(({ ends }) => ends);
    for (const socket of cut()) socket.unpipe();
    return () => {
      this.#isolated = -1;
      for (const socket of cut()) socket.destroy();
    };
  }

  stop() {
    for (const listener of this.#listeners) listener.close();
    for (const { ends } of this.#connections) for (const socket of ends) socket.destroy();
  }

  async #relay(sender: Socket, port: number, touches: (index: number) => boolean) {
    const connection = { ends: [sender], touches };
    this.#connections.add(connection);
    // A follower often dials a new leader before it listens. Refused, it would dial again; accepted and then dropped,
    // it starts another election.
    const dial = async () => {
      const socket = connect({ port, host: LOOPBACK, noDelay: true }).unref();
      await once(socket, 'connect');
      return socket.on('error', () => {});
    };
    const receiver = await until(dial, { timeoutMs: 1000 }).finally(() => this.#connections.delete(connection));
    connection.ends.push(receiver);
    this.#connections.add(connection);
    const close = () => {
      if (touches(this.#isolated)) return;
      this.#connections.delete(connection);
      for (const socket of connection.ends) socket.end();
    };
    for (const socket of connection.ends) socket.on('close', close);
    if (sender.destroyed) close();
    else if (!touches(this.#isolated)) sender.pipe(receiver).pipe(sender);
  }
}
