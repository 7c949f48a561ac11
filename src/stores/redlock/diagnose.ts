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
  const byNode = results.map((result) => findingsOf(result, clockAheadMs));
  const byProblem = new Map(byNode.flat().map((finding) => [finding.problem, finding]));
  const findings = Array.from(byProblem, ([problem, finding]) => {
    const affected = servers.filter((_, index) => byNode[index]?.some((other) => other.problem === problem));
    if (affected.length === servers.length) return finding;
    return { ...finding, problem: `${affected.map(({ address }) => address).join(', ')}: ${problem}` };
  });
  const products = [...new Set(diagnoses.map(({ server }) => server))].join(', ');
  return { server: `${products} on ${diagnoses.length} of ${servers.length} nodes`, clockAheadMs, findings };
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
