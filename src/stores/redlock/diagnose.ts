import type { Diagnosis, Finding } from '../../store/contract.js';
import { reasonOf } from '../../util/text.js';
import { withTimeout } from '../../util/timeout.js';
import { noQuorum } from './quorum.js';
import type { RedisNode } from './redis-node.js';

const NODE_TIMEOUT_MS = 2000;
const CLOCK_TOLERANCE_MS = 1000;

export async function diagnose(servers: readonly RedisNode[], quorum: number): Promise<Diagnosis> {
  const results = await Promise.allSettled(
    servers.map((server) => withTimeout(server.diagnose(), { ms: NODE_TIMEOUT_MS })),
  );
  const diagnoses = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
  const errors = results.flatMap((result) => (result.status === 'rejected' ? [result.reason] : []));
  if (diagnoses.length < quorum) throw noQuorum(errors, servers.length);
  const clocks = diagnoses.map(({ clockAheadMs = 0 }) => clockAheadMs).sort((a, b) => a - b);
  const clockAheadMs = clocks[clocks.length >> 1] as number;

  // A problem is reported once, with the addresses of its nodes unless all have it.
  const byProblem = new Map<string, { finding: Finding; addresses: string[] }>();
  for (const [index, result] of results.entries()) {
    for (const finding of findingsOf(result, clockAheadMs)) {
      const entry = byProblem.get(finding.problem) ?? { finding, addresses: [] };
      byProblem.set(finding.problem, entry);
      entry.addresses.push((servers[index] as RedisNode).address);
    }
  }
  const products = [...new Set(diagnoses.map(({ server }) => server))].join(', ');
  return {
    server: `${products} on ${diagnoses.length} of ${servers.length} nodes`,
    clockAheadMs,
    findings: Array.from(byProblem.values(), ({ finding, addresses }) =>
      addresses.length === servers.length
        ? finding
        : { ...finding, problem: `${addresses.join(', ')}: ${finding.problem}` },
    ),
  };
}

function findingsOf(result: PromiseSettledResult<Diagnosis>, medianClockMs: number): readonly Finding[] {
  if (result.status === 'rejected') {
    const problem = `The node does not answer, so fewer further failures can be tolerated. (${reasonOf(result.reason)})`;
    return [{ level: 'fault', problem, mend: 'Bring it back, or start an empty server at its address.' }];
  }
  const { findings, clockAheadMs = 0 } = result.value;
  const offMs = Math.round(Math.abs(clockAheadMs - medianClockMs));
  if (offMs <= CLOCK_TOLERANCE_MS) return findings;
  const problem = `The node's clock is ${offMs} ms from the others'.`;
  return [...findings, { level: 'warning', problem, mend: 'Run NTP on every node.' }];
}
