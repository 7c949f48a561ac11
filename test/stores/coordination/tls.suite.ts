import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { AddressInfo } from 'node:net';
import { createServer } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../src/index.js';
import type { Store } from '../../../src/store/contract.js';
import type { EnsembleOptions as StoreOptions } from '../../../src/stores/coordination/options.js';
import { makeCertificates } from '../../support/certificates.js';
import { Fixture } from '../../support/fixture.js';
import type { EnsembleOptions, TestEnsemble } from '../../support/servers/ensemble.js';

export function tlsTest(
  start: (options: EnsembleOptions) => Promise<TestEnsemble>,
  factory: (options: StoreOptions) => Store,
) {
  test('the host name is sent for SNI, as a proxy that routes by it needs', async (context) => {
    const fixture = new Fixture(context);
    const names: string[] = [];
    const listener = createServer({
      SNICallback(name, done) {
        names.push(name);
        done(new Error('no certificate'));
      },
    });
    await once(listener.listen(0, 'localhost'), 'listening');
    onTestFinished(() => void listener.close());
    const hosts = `localhost:${(listener.address() as AddressInfo).port}`;
    await expect((await fixture.bareConnection(factory({ hosts, tls: true }))).read('x', 1)).rejects.toThrow();
    expect(new Set(names)).toEqual(new Set(['localhost']));
  });

  test('TLS works by URL and by factory, and an untrusted server or a client with no certificate does not', async (context) => {
    const fixture = new Fixture(context, undefined, { namespace: 'fencepost' });
    const certificates = makeCertificates();
    const store = await fixture.own(start({ certificates }));
    const paths = { ca: certificates.ca, ...certificates.client };
    const urlWith = (params: Record<string, string>) => `${store.url()}?${new URLSearchParams(params)}`;
    const tls = Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, readFileSync(path, 'utf8')]));

    const byUrl = await fixture.connect({}, urlWith(paths));
    await byUrl.acquire('x');
    const byFactory = await fixture.connect({}, factory({ hosts: `127.0.0.1:${store.ports[0]}`, tls }));
    expect(await byFactory.tryAcquire('x')).toBeNull();
    expect((await byUrl.diagnose()).server).toMatch(/ 3\.\d/);

    const refusals = [certificates.client, { ...paths, servername: 'other.test' }, { ca: paths.ca }, {}];
    const errors = await Promise.all(refusals.map((params) => connect(urlWith(params)).catch((error) => error)));
    expect(errors.map(({ code }) => code)).toEqual(refusals.map(() => 'STORE_UNAVAILABLE'));
    expect(errors[0].message).toMatch(/certificate/);
    expect(errors[1].message).toMatch(/other\.test/);
  });
}
