import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import type { TlsOptions } from '../../../clients/tls.js';
import { openSocket } from '../../../clients/tls.js';
import type { Address } from '../../../clients/url.js';
import { PROBE_MS } from '../diagnose.js';

/** A member's Prometheus page, which needs no login. Empty if the member does not serve it on its client port. */
export function readMetrics(address: Address, tls: TlsOptions | undefined): Promise<string> {
  return new Promise<string>((resolve, reject) => {
    const createConnection = () => openSocket(address, tls).unref();
    const options = { ...address, path: '/metrics', signal: AbortSignal.timeout(PROBE_MS), createConnection };
    get(options, (response) => resolve(text(response))).on('error', reject);
  }).catch(() => '');
}

/** 0 if the page does not have the gauge. */
export function gaugeIn(metrics: string, name: string): number {
  return Number(RegExp(`^${name} (\\S+)`, 'm').exec(metrics)?.[1]) || 0;
}
