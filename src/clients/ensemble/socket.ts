import { connect as connectTcp, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { TlsOptions } from '../tls.js';
import type { Address } from '../url.js';

/** Every connection to a server starts here, so that each gets the same TLS settings. `protocols` are for ALPN. */
export function openSocket({ host, port }: Address, tls: TlsOptions | undefined, protocols: string[] = []): Socket {
  if (!tls) return connectTcp({ host, port });
  // Node sends no SNI unless it is given a name.
  const servername = tls.servername || (isIP(host) ? '' : host);
  return connectTls({ ...tls, host, port, servername, ALPNProtocols: protocols });
}
