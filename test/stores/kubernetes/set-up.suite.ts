import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { expect } from 'vitest';
import { kubernetesStore } from '../../../src/entries/kubernetes.js';
import { LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { makeCertificates } from '../../support/certificates.js';
import type { Check, Fixture } from '../../support/fixture.js';
import { failureOf, promptly } from '../../support/helpers.js';
import { MAIN, ROOT } from '../../support/launch.js';
import { tempFolder } from '../../support/reaper.js';
import { NAMESPACE, RBAC } from '../../support/servers/kubernetes.js';
import { until } from '../../support/until.js';
import { apiOf, clusterOf, configFrom, recordsOf } from './helpers.js';

async function grant(fixture: Fixture, kind: string, name: string, verbs: string[]) {
  const { admin } = clusterOf(fixture);
  const metadata = { name: `only-${name}` };
  await admin('POST', `${RBAC}/roles`, {
    metadata,
    rules: [{ apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs }],
  });
  await admin('POST', `${RBAC}/rolebindings`, {
    metadata,
    roleRef: { kind: 'Role', ...metadata },
    subjects: [{ kind, name }],
  });
}

export function setUpSuite(check: Check) {
  check('bad credentials, no Role and a missing namespace are fatal errors that name the fix', async (fixture) => {
    const { urlOf, addAccount, admin } = clusterOf(fixture);
    const metadata = { name: 'absent' };
    const subjects = [{ kind: 'ServiceAccount', name: 'roaming', namespace: NAMESPACE }];
    const roaming = urlOf({ user: { token: await addAccount('roaming') } }).replace(NAMESPACE, 'absent');
    const roleRef = { kind: 'ClusterRole', name: 'cluster-admin' };
    await admin('POST', '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings', { metadata, roleRef, subjects });
    for (const [url, message] of [
      [urlOf({ user: { token: 'open-sesame' } }), /401.*Renew the credentials/],
      [urlOf({ user: { token: await addAccount('idle') } }), /403.*shop:idle.*needs a Role/],
      [roaming, /404.*absent.*Create the namespace/],
    ] as const) {
      const error = await failureOf(fixture.connect({}, url));
      expect(error).toBeInstanceOf(StoreUnavailableError);
      expect(error.message).toMatch(/^Kubernetes refused/);
      expect(error.message).toMatch(message);
      expect(inspect(error, { depth: 20 })).not.toContain('open-sesame');
    }
  });

  check('a server with an unknown certificate is not used', async (fixture) => {
    const url = clusterOf(fixture).urlOf({ cluster: { 'certificate-authority': makeCertificates().ca } });
    await expect(fixture.connect({}, url)).rejects.toThrow(/certificate/);
  });

  check("the kubeconfig's tls-server-name is checked against the certificate", async (fixture) => {
    const file = clusterOf(fixture).kubeconfig({ cluster: { 'tls-server-name': 'other.invalid' } });
    await expect(recordsOf(fixture, file).get('key')).rejects.toThrow(/other.invalid.*altnames/);
  });

  check('a credential plugin runs once for many calls, and again when its token is refused', async (fixture) => {
    const { kubeconfig, token } = clusterOf(fixture);
    const runs = join(tempFolder(), 'runs');
    const script =
      'token=old; test -e "$0" && token=$1; echo run >> "$0"; echo "{\\"status\\":{\\"token\\":\\"$token\\"}}"';
    const records = recordsOf(
      fixture,
      kubeconfig({ user: { exec: { command: 'sh', args: ['-c', script, runs, token] } } }),
    );
    await records.get('key');
    await Promise.all([records.get('a'), records.get('b')]);
    expect(readFileSync(runs, 'utf8')).toBe('run\nrun\n');
  });

  check('a new client certificate from a plugin is used once the old one is refused', async (fixture) => {
    const { kubeconfig, certificates } = clusterOf(fixture);
    const folder = tempFolder();
    for (const [name, { cert, key }] of Object.entries({ old: makeCertificates().client, new: certificates.client })) {
      const status = { clientCertificateData: readFileSync(cert, 'utf8'), clientKeyData: readFileSync(key, 'utf8') };
      writeFileSync(join(folder, name), JSON.stringify({ status }));
    }
    const exec = { command: 'sh', args: ['-c', 'cd "$0"; cat old; mv new old; true', folder] };
    const api = apiOf(fixture, kubeconfig({ user: { exec } }));
    const path = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
    const { body } = await api.call({ method: 'POST', path, body: {}, signal: new AbortController().signal });
    expect(body).toMatchObject({ status: { userInfo: { username: 'fencepost' } } });
  });

  check("kubernetesStore works on a pod's account", async (fixture) => {
    const { certificates, token, securePort, kubeconfig } = clusterOf(fixture);
    const root = tempFolder('pod');
    const mount = join(root, 'var/run/secrets/kubernetes.io/serviceaccount');
    mkdirSync(mount, { recursive: true });
    writeFileSync(join(mount, 'token'), token);
    writeFileSync(join(mount, 'ca.crt'), readFileSync(certificates.ca));
    const config = configFrom(kubeconfig());
    Object.assign(process.env, { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: securePort });
    config.loadFromCluster(root);
    await (await fixture.connect({}, kubernetesStore(config, { namespace: NAMESPACE }))).acquire('job');
    expect(await (await fixture.connect()).tryAcquire('job')).toBeNull();
  });

  check('a KubeConfig that moves to another cluster is refused', async (fixture) => {
    const { kubeconfig } = clusterOf(fixture);
    const config = configFrom(kubeconfig());
    const store = kubernetesStore(config, { namespace: NAMESPACE });
    config.loadFromFile(kubeconfig({ cluster: { server: `https://127.0.0.1:${(await fixture.proxy()).port}` } }));
    await expect(fixture.connect({}, store)).rejects.toThrow('another cluster');
  });

  check('a mistake in the URL or the options is a usage error', async (fixture) => {
    const url = fixture.url();
    const broken = join(tempFolder(), 'config');
    writeFileSync(broken, 'users:\n- token: open-sesame\n  bad: [');
    for (const [source, message] of [
      [url.replace(NAMESPACE, ''), 'Name a Kubernetes namespace'],
      [url.replace(NAMESPACE, '//shop'), 'Name a Kubernetes namespace'],
      [url.replace(NAMESPACE, 'a/../b'), 'Name a Kubernetes namespace'],
      [`${url}&context=other`, 'no context "other"'],
      [`kubernetes:shop?kubeconfig=${broken}`, 'cannot be read'],
      [`kubernetes:shop?kubeconfig=${broken}.missing`, 'ENOENT'],
    ]) {
      const error = await failureOf(fixture.connect({}, source));
      expect(error).toBeInstanceOf(LockUsageError);
      expect(error.message).toContain(message);
      expect(inspect(error)).not.toContain('open-sesame');
    }
    expect(() => kubernetesStore({} as never, { namespace: 'shop' })).toThrow('needs a KubeConfig');
    expect(() => kubernetesStore(configFrom(clusterOf(fixture).kubeconfig()), undefined as never)).toThrow('Name a');
  });

  check(
    'diagnose finds nothing on the minimal Role, and reports a missing verb and an unchecked server',
    async (fixture) => {
      const { urlOf, certificates, addAccount } = clusterOf(fixture);
      const health = await (await fixture.connect()).diagnose();
      expect(health).toMatchObject({
        store: 'kubernetes',
        server: expect.stringMatching(/^Kubernetes 1\.\d+/),
        findings: [],
      });

      await grant(fixture, 'User', 'fencepost', ['get', 'list', 'create', 'update', 'delete']);
      const user = { 'client-certificate': certificates.client.cert, 'client-key': certificates.client.key };
      const polling = await until(() =>
        fixture.connect({}, urlOf({ user, cluster: { 'insecure-skip-tls-verify': true } })),
      );
      expect((await polling.diagnose()).findings).toMatchObject([
        { level: 'warning', mend: 'Add watch to the verbs of its Role.' },
        { level: 'warning', problem: expect.stringContaining('certificate') },
      ]);
      const lock = await (await fixture.connect()).acquire('job');
      const { entered } = await fixture.enqueue('job', () => polling.acquire('job'));
      await lock.release();
      await promptly(entered);

      await grant(fixture, 'ServiceAccount', 'hoarder', ['get', 'list', 'watch', 'create', 'update']);
      const token = await addAccount('hoarder');
      const hoarder = await until(() => fixture.connect({}, urlOf({ user: { token } })));
      expect((await hoarder.diagnose()).findings).toMatchObject([
        { level: 'fault', mend: expect.stringContaining('delete') },
      ]);
    },
  );

  check('a client that takes 5 s to load, as in a pod with little CPU, still connects', async (fixture) => {
    const script = `
      const Module = require('node:module');
      const load = Module._load;
      Module._load = (name, ...rest) => {
        if (name === '@kubernetes/client-node') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5000);
        return load(name, ...rest);
      };
      require('fencepost').connect(process.argv[1]).then((locks) => locks.close());`;
    const args = ['-e', script, `${fixture.url()}&namespace=${fixture.namespace}`];
    expect(await fixture.launch(process.execPath, args, { cwd: ROOT }).result).toMatchObject({ status: 0 });
  });

  check('the command line runs a job, lists it on a read-only account, and passes doctor', async (fixture) => {
    const { kubeconfig, addAccount } = clusterOf(fixture);
    await grant(fixture, 'ServiceAccount', 'reader', ['get', 'list']);
    const reader = kubeconfig({ user: { token: await addAccount('reader') } });
    const FENCEPOST_URL = `kubernetes:${NAMESPACE}?namespace=${fixture.namespace}&lease=30s`;
    const fencepost = (KUBECONFIG: string, ...args: string[]) =>
      fixture.launch(process.execPath, [MAIN, ...args], { env: { FENCEPOST_URL, KUBECONFIG } });
    const job = fencepost(kubeconfig(), 'run', 'nightly', '--', 'sh', '-c', 'echo started; read line');
    await job.prints(/started/);
    const [listed, doctor] = await Promise.all([
      fencepost(reader, 'ls').result,
      fencepost(kubeconfig(), 'doctor').result,
    ]);
    expect(listed).toMatchObject({ status: 0, stdout: expect.stringContaining('nightly') });
    expect(doctor).toMatchObject({ status: 0, stdout: expect.stringContaining('Kubernetes 1.') });
    job.child.stdin!.end('\n');
    expect(await job.result).toMatchObject({ status: 0, stderr: '' });
    expect(await fixture.inspect('nightly')).toMatchObject({ holders: [] });
  });
}
