import {
  type ClientHttp2Session,
  connect,
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
} from 'node:http2';
import { isIPv6, type Socket } from 'node:net';
import { unescape as decodePercents } from 'node:querystring';
import { defer } from '../../util/promises.js';
import { escapeControls } from '../../util/text.js';
import type { Ensemble } from '../ensemble/dialer.js';
import { Watchdog } from '../ensemble/dialer.js';
import { FrameDecoder } from '../ensemble/frames.js';
import { openSocket } from '../tls.js';
import type { Address } from '../url.js';
import { type Bytes, Message } from './protobuf.js';

/** A flag for compression, which is never asked for, and a length. */
const HEADER_BYTES = 5;
const WINDOW_BYTES = 4 * 1024 * 1024;

/** etcd's answer to a call that it did not carry out, or is not sure of. */
export class GrpcError extends Error {
  /** A gRPC status code. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export interface Stream {
  send(message: Bytes): void;
  /** Settles when the server ends the call. */
  readonly ended: Promise<void>;
  close(): void;
}

/** One gRPC connection to one member, on which any number of calls overlap. */
export class GrpcConnection {
  /** Resolves once the server has spoken. */
  readonly ready: Promise<void>;
  readonly stallDetector: Watchdog;
  /** Set once it is closed. */
  error: Error | undefined;
  /** A session only ends its socket, which then keeps the process alive until a connect or a write gives up. */
  #socket: Socket | undefined;
  readonly #http2: ClientHttp2Session;
  readonly #rejecters = new Set<(error: Error) => void>();
  /** Calls that await a reply, and at first the server's greeting. */
  #inFlight = 1;

  constructor({ host, port }: Address, tls: Ensemble['tls'], timeoutMs: number) {
    const origin = `${tls ? 'https' : 'http'}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
    this.#http2 = connect(origin, {
      settings: { enablePush: false, initialWindowSize: WINDOW_BYTES },
      createConnection: () => {
        this.#socket = openSocket({ host, port }, tls, ['h2']);
        return this.#socket;
      },
    });
    this.#http2.unref();
    this.stallDetector = new Watchdog(
      timeoutMs,
      () => this.#inFlight > 0,
      (error) => this.close(error),
    );
    const ready = defer<void>();
    this.ready = ready.promise;
    this.#rejecters.add(ready.reject);
    this.#http2.once('remoteSettings', () => {
      this.#inFlight--;
      if (!this.#http2.destroyed) this.#http2.setLocalWindowSize(WINDOW_BYTES);
      ready.resolve();
    });
    this.#http2.on('error', (error) => this.close(error));
    for (const event of ['goaway', 'close']) {
      this.#http2.on(event, () => this.close(new Error('the server closed the connection')));
    }
  }

  async call(headers: OutgoingHttpHeaders, message: Bytes): Promise<Message> {
    let reply: Message | undefined;
    this.#inFlight++;
    try {
      await this.open(
        headers,
        (received) => {
          reply = received;
        },
        message,
      ).ended;
    } finally {
      this.#inFlight--;
    }
    if (!reply) throw new Error('the server ended a call without a reply');
    this.stallDetector.heard();
    return reply;
  }

  /** Starts a call. With `onlyMessage`, nothing more can be sent. */
  open(headers: OutgoingHttpHeaders, onMessage: (message: Message) => void, onlyMessage?: Bytes): Stream {
    if (this.error) throw this.error;
    const stream = this.#http2.request({ ':method': 'POST', 'content-type': 'application/grpc', ...headers });
    const { promise: ended, resolve, reject } = defer<void>();
    const frames = new FrameDecoder(HEADER_BYTES);
    const onStatus = ({ 'grpc-status': status, 'grpc-message': text }: IncomingHttpHeaders): void => {
      if (status === undefined || status === '0') return;
      reject(new GrpcError(Number(status), escapeControls(decodePercents(String(text)))));
    };
    this.#rejecters.add(reject);
    stream.on('response', onStatus).on('trailers', onStatus).on('end', resolve);
    stream.on('error', (error) => this.close(error));
    stream.on('close', () => {
      this.#rejecters.delete(reject);
      resolve();
    });
    stream.on('data', (chunk: Buffer) => {
      try {
        frames.push(chunk, (frame) => onMessage(new Message(frame)));
      } catch (error) {
        this.close(error as Error);
      }
    });
    if (onlyMessage !== undefined) stream.end(frame(onlyMessage));
    return {
      ended,
      send: (message) => stream.writable && stream.write(frame(message)),
      close: () => outsideParser(() => stream.close(constants.NGHTTP2_CANCEL)),
    };
  }

  close(error: Error): void {
    if (this.error) return;
    this.error = error;
    this.stallDetector.stop();
    for (const fail of this.#rejecters) fail(error);
    outsideParser(() => {
      this.#http2.destroy();
      this.#socket?.destroy();
    });
  }
}

/**
 * Node runs listeners, and the promises that they settle, from inside its HTTP/2 parser. To close a stream or a session
 * from there can corrupt the heap.
 */
function outsideParser(close: () => void): void {
  setImmediate(close);
}

function frame(message: Bytes): Buffer {
  const buffer = Buffer.allocUnsafe(HEADER_BYTES + message.length);
  buffer.writeUIntBE(message.length, 0, HEADER_BYTES);
  buffer.write(message, HEADER_BYTES, 'latin1');
  return buffer;
}
