import { expect, test } from 'vitest';
import { connect } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { startMariadb } from '../../support/servers/mysql.js';

describeNeeding("MySQL's set-up", ['mysqld'], () => {
  test('a server that calls itself TiDB is refused', async ({ onTestFinished, skip }) => {
    const plain = await startMariadb();
    const [{ version }] = await plain.query('SELECT VERSION() AS version').finally(() => plain.stop());
    if (!version.includes('MariaDB')) skip('Only MariaDB can be given another version.');
    const server = await startMariadb({ args: ['--version=8.0.11-TiDB-v8.5.0'] });
    onTestFinished(() => server.stop());
    await expect(connect(server.url())).rejects.toThrow(/TiDB is not supported/);
  });
});
