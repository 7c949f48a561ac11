import type { OutgoingHttpHeaders } from 'node:http2';
import { StoreUnavailableError } from '../../errors.js';
import type { Ensemble } from '../ensemble/dialer.js';
import { ClosedError, Dialer } from '../ensemble/dialer.js';
import { GrpcConnection, GrpcError, type Stream } from './grpc.js';
import type { Message } from './protobuf.js';
import { authenticate, type Request } from './requests.js';

const UNAVAILABLE = 14;
const DENIED = /authentication failed|permission denied|user name is empty/;
const STALE_TOKEN = /invalid auth token|revision of auth store is old|user name is empty/;

/** Whether etcd refused a write because its database has reached the quota. */
export function isOutOfSpace(error: unknown): boolean {
  return error instanceof GrpcError && error.message.includes('database space exceeded');
}

/** Calls an etcd cluster through one member, and moves to another when that one fails or has no leader. */
export class EtcdClient {
  readonly #ensemble: Ensemble;
  readonly #leaseMs: number;
  readonly #dialer: Dialer;
  #connection: GrpcConnection | undefined;
  #dialling: Promise<GrpcConnection> | undefined;
  #authToken: Promise<string> | undefined;
  #closed: ClosedError | undefined;

  constructor(ensemble: Ensemble, leaseMs: number) {
    this.#ensemble = ensemble;
    this.#leaseMs = leaseMs;
    this.#dialer = new Dialer(ensemble.addresses);
  }

  /** A request that may have taken effect is never sent again. */
  async call<T>(request: Request<T>, isRetry = false): Promise<T> {
    const token = this.#ensemble.login && this.#authenticate();
    try {
      return await this.#send(request, token && (await token));
    } catch (error) {
      if (!(error instanceof GrpcError)) throw error;
      if (token && !isRetry && STALE_TOKEN.test(error.message)) {
        if (this.#authToken === token) this.#authToken = undefined;
        return this.call(request, true);
      }
      if (!DENIED.test(error.message)) throw error;
      throw new StoreUnavailableError(`etcd refused access (${error.message}). Check the login and its role.`);
    }
  }

  async stream(method: string, onMessage: (message: Message) => void): Promise<Stream> {
    const token = this.#ensemble.login && (await this.#authenticate());
    return (await this.#connected()).open(headersFor(method, token), onMessage);
  }

  close(): void {
    this.#closed = new ClosedError('the connection is closed');
    this.#connection?.close(this.#closed);
  }

  async #send<T>({ method, body, read }: Request<T>, token: string | undefined): Promise<T> {
    const connection = await this.#connected();
    try {
      // An election can swallow a request, and etcd would by itself wait seven seconds for it.
      return read(await connection.call({ ...headersFor(method, token), 'grpc-timeout': '4S' }, body));
    } catch (error) {
      if (error instanceof GrpcError && error.status === UNAVAILABLE) connection.close(error);
      throw error;
    }
  }

  #authenticate(): Promise<string> {
    const { username = '', password = '' } = this.#ensemble.login ?? {};
    this.#authToken ??= this.#send(authenticate(username, password), undefined).catch((error: Error) => {
      // So that clients can be given their passwords before the cluster asks for them.
      if (error.message.includes('authentication is not enabled')) return '';
      this.#authToken = undefined;
      throw error;
    });
    return this.#authToken;
  }

  #connected(): GrpcConnection | Promise<GrpcConnection> {
    if (this.#connection && !this.#connection.error && !this.#dialling) return this.#connection;
    this.#dialling ??= this.#dialer
      .dial(this.#leaseMs, async (address, timeoutMs) => {
        if (this.#closed) throw this.#closed;
        const connection = new GrpcConnection(address, this.#ensemble.tls, timeoutMs);
        this.#connection = connection;
        await connection.ready;
        if (connection.error) throw connection.error;
        connection.stallDetector.allow(this.#dialer.stallTimeoutMs(this.#leaseMs));
        return connection;
      })
      .finally(() => {
        this.#dialling = undefined;
      });
    return this.#dialling;
  }
}

/** With `hasleader`, a member that is cut off refuses calls and ends watches, where it would otherwise stay silent. */
function headersFor(method: string, token: string | undefined): OutgoingHttpHeaders {
  return { ':path': `/etcdserverpb.${method}`, te: 'trailers', hasleader: 'true', ...(token && { token }) };
}
