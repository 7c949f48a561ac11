import type { Address } from '../../clients/url.js';
import type { Finding } from '../../store/contract.js';

/** How long `diagnose` waits for each server. */
export const PROBE_MS = 1500;

/** Findings on the size and reachability of an ensemble. `voters` is undefined if the server does not report it. */
export function ensembleFindings(addresses: readonly Address[], isUp: boolean[], voters?: number): Finding[] {
  const findings: Finding[] = addresses
    .filter((_, index) => !isUp[index])
    .map(({ host, port }) => ({
      level: 'fault',
      problem: `The server ${host}:${port} does not answer, or is not part of a quorum.`,
      mend: 'Bring it back before another fails, or take it out of the ensemble and the URL.',
    }));
  if (voters === undefined) return findings;
  if (voters < 3) {
    findings.push({
      level: 'warning',
      problem: `With ${voters === 1 ? 'one server' : 'two servers'}, any one failure stops all locking.`,
      mend: 'Run three or five servers.',
    });
  } else if (addresses.length === 1) {
    findings.push({
      level: 'warning',
      problem: `The URL names one host of ${voters}, so its failure loses this client's locks.`,
      mend: 'List every server in the URL, unless that one name reaches them all.',
    });
  }
  return findings;
}
