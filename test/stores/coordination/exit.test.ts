import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { launch, succeed } from '../../support/launch.js';
import { LOOPBACK } from '../../support/ports.js';

/** A port that drops each attempt to connect, as a firewall or a dead machine does, because its backlog is full. */
async function deafPort() {
  const script = `
    const server = require('node:net').createServer().listen({ host: '${LOOPBACK}', port: 0, backlog: 1 }, () => {
      require('node:fs').writeSync(1, server.address().port + '\\n');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    });`;
  const listener = launch(process.execPath, ['-e', script]);
  const port = Number((await listener.prints(/(\d+)\n/))[1]);
  const fillers = Array.from({ length: 4 }, () => connect(port, LOOPBACK).on('error', () => {}));
  onTestFinished(() => {
    for (const filler of fillers) filler.destroy();
    listener.child.kill('SIGKILL');
  });
  await once(fillers[0]!, 'connect');
  return port;
}

test('a host that never accepts the connection does not keep the process alive', async () => {
  const host = `${LOOPBACK}:${await deafPort()}`;
  const urls = ['etcd', 'zookeeper'].flatMap((scheme) => [`${scheme}://${host}`, `${scheme}://${host}?tls=true`]);
  const script = `
    const { connect } = await import('fencepost');
    await Promise.all(process.argv.slice(1).map((url) => connect(url).catch(({ code }) => console.log(code))));
    setTimeout(() => process.exit(1), 10_000).unref();`;
  const output = await succeed(process.execPath, ['--input-type=module', '-e', script, ...urls]);
  expect(output).toBe('STORE_UNAVAILABLE\n'.repeat(urls.length));
});
