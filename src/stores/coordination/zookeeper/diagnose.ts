import { addAbortSignal } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { Ensemble } from '../../../clients/ensemble/dialer.js';
import { openSocket } from '../../../clients/tls.js';
import type { Address } from '../../../clients/url.js';
import * as zk from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import { clockDifference } from '../../../store/clock.js';
import type { Diagnosis } from '../../../store/contract.js';
import { ensembleFindings, PROBE_MS } from '../diagnose.js';
import { CONFIG, type Layout, quorumWrite } from './layout.js';

export async function diagnose(session: ZookeeperSession, ensemble: Ensemble, layout: Layout): Promise<Diagnosis> {
  const sentAt = Date.now();
  const { mtime } = await quorumWrite(session, layout);
  const clockAheadMs = clockDifference(mtime, sentAt);
  const config = await session.call(zk.getData(CONFIG), zk.Code.noNode, zk.Code.noAuth);
  const voters = config && (config.data.match(/:participant/g)?.length ?? 1);

  const reports = await Promise.all(ensemble.addresses.map((address) => report(address, ensemble.tls)));
  const isUp = reports.map((report) => report !== undefined && !report.includes('not currently serving'));
  const findings = ensembleFindings(ensemble.addresses, isUp, voters);
  if (reports.filter((report) => /^Mode: (standalone|leader)/m.test(report ?? '')).length > 1) {
    findings.push({
      level: 'fault',
      problem: 'More than one host is a leader, so they are not one ensemble and two clients can hold one lock.',
      mend: 'List the members of one ensemble, each once.',
    });
  }
  const version = /version: ([\d.]+)/.exec(reports.join())?.[1];
  return { server: version ? `ZooKeeper ${version}` : 'ZooKeeper', clockAheadMs, findings };
}

/** The answer to `srvr`, the one status command that servers allow by default. Undefined if there is none. */
function report(address: Address, tls: Ensemble['tls']): Promise<string | undefined> {
  const socket = addAbortSignal(AbortSignal.timeout(PROBE_MS), openSocket(address, tls));
  socket.unref().write('srvr');
  return text(socket).catch(() => undefined);
}
