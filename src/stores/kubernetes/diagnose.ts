import type { Diagnosis, Finding } from '../../entries/store.js';
import type { Api } from './api.js';

const REVIEWS = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
const VERBS = ['get', 'list', 'watch', 'create', 'update', 'delete'];

export async function diagnose(
  { call }: Api,
  namespace: string,
  isUnverified: boolean,
  signal: AbortSignal,
): Promise<Diagnosis> {
  const sentAt = Date.now();
  const { body, date } = await call<{ gitVersion: string }>({ path: '/version', signal });
  const clockAheadMs = Math.round(date + 500 - (sentAt + Date.now()) / 2);
  const denials = VERBS.map(async (verb) => {
    const spec = { resourceAttributes: { group: 'coordination.k8s.io', resource: 'leases', namespace, verb } };
    const review = await call<{ status: { allowed: boolean } }>({
      method: 'POST',
      path: REVIEWS,
      body: { spec },
      signal,
    });
    return review.body?.status.allowed ? [] : [verb];
  });
  const denied = (await Promise.all(denials)).flat();
  const canLock = denied.every((verb) => verb === 'watch');

  const checks: (Finding | false)[] = [
    denied.length > 0 && {
      level: canLock ? 'warning' : 'fault',
      problem: `The account may not ${denied.join(' or ')} Leases in ${namespace}, so ${canLock ? 'a hand-off can take a second' : 'locks cannot be taken or cleaned up'}.`,
      mend: `Add ${denied.join(', ')} to the verbs of its Role.`,
    },
    isUnverified && {
      level: 'warning',
      problem: "The kubeconfig does not verify the server's certificate, so another server could grant the locks.",
      mend: "Replace insecure-skip-tls-verify with the cluster's certificate-authority.",
    },
  ];
  return {
    server: `Kubernetes ${body?.gitVersion.replace(/^v/, '')}`,
    clockAheadMs: Number.isNaN(clockAheadMs) ? undefined : clockAheadMs,
    findings: checks.filter((check) => check !== false),
  };
}
