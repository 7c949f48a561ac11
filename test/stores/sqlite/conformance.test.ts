import { conformance } from '../../conformance/index.js';
import { startSqlite } from '../../support/servers/sqlite.js';

conformance({
  name: 'sqlite',
  start: startSqlite,
  faults: {
    start: startSqlite,
    dataLoss: { keepsExclusion: false, keepsTokensRising: true },
    clock: 'clients',
  },
});
