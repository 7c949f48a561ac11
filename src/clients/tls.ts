import { readFileSync } from 'node:fs';
import { connect as connectTcp, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { LockUsageError } from '../errors.js';
import { quote, reasonOf } from '../util/text.js';
import { type Address, type StoreUrl, takeParam } from './url.js';

/** The part of Node's TLS options that a store's URL can give. */
export interface TlsOptions {
  /** Certificates of the authorities to trust, in PEM. */
  ca?: string;
  /** This client's certificate, in PEM. */
  cert?: string;
  /** This client's private key, in PEM. */
  key?: string;
  /** The name that the server's certificate must have, if it is not the host's. */
  servername?: string;
}

/** Removes `tls`, `ca`, `cert`, `key` and `servername` from a URL. Any of them, or `implied`, turns TLS on. */
export function takeTlsParams(url: StoreUrl, implied = false): TlsOptions | undefined {
  const options: TlsOptions = {};
  for (const name of ['ca', 'cert', 'key'] as const) {
    const path = takeParam(url, name);
    if (path !== undefined) options[name] = readPem(name, path);
  }
  const servername = takeParam(url, 'servername');
  if (servername !== undefined) options.servername = servername;
  const needed = implied || Object.keys(options).length > 0;

  const flag = takeParam(url, 'tls')?.toLowerCase();
  if (flag === undefined) return needed ? options : undefined;
  if (['', '1', 'true'].includes(flag)) return options;
  if (!['0', 'false'].includes(flag))
    throw new LockUsageError(`The parameter tls is true or false, not ${quote(flag)}.`);
  if (needed) throw new LockUsageError('The store URL says tls=false, but also asks for TLS. Remove one of the two.');
  return undefined;
}

function readPem(name: string, path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    // Someone may have put the key itself where its path belongs, so the value stays out of the message.
    const reason = (error as NodeJS.ErrnoException).code ?? reasonOf(error);
    throw new LockUsageError(
      `The parameter ${name} must be the path of a PEM file, and it cannot be read (${reason}).`,
    );
  }
}

/** Opens every socket to etcd or ZooKeeper, so that all get the same TLS settings. `protocols` are for ALPN. */
export function openSocket({ host, port }: Address, tls: TlsOptions | undefined, protocols: string[] = []): Socket {
  if (!tls) return connectTcp({ host, port });
  // Node sends no SNI unless it is given a name.
  const servername = tls.servername || (isIP(host) ? '' : host);
  return connectTls({ ...tls, host, port, servername, ALPNProtocols: protocols });
}
