import { LockUsageError } from '../../../errors.js';
import { quote } from '../../../util/text.js';
import { takeTlsParams } from '../../tls.js';
import { refuseOtherParams, type StoreUrl, takeParam } from '../../url.js';
import { onlyHost, rejectSharedStream } from '../settings.js';

/** The options of mysql2 that say how to reach the server and log in. The store's connections get only these. */
const CONNECT_OPTIONS = `host port socketPath localAddress stream ssl compress database user password password2
  password3 passwordSha1 authPlugins authSwitchHandler insecureAuth enableCleartextPlugin allowPublicKeyRetrieval
  serverPublicKey connectAttributes enableKeepAlive keepAliveInitialDelay`.split(/\s+/);

/** The others, which shape an application's own queries and pool. A URL that it shares with the store may have them. */
const IGNORED = `bigNumberStrings charset charsetNumber connectionLimit connectTimeout dateStrings debug decimalNumbers
  disableEval flags gracefulEnd idleTimeout jsonStrings maxAllowedPacket maxIdle maxPreparedStatements
  multipleStatements namedPlaceholders nestTables noBackslashEscapes pipelining queueLimit resetOnRelease rowsAsArray
  stringifyObjects supportBigNumbers timezone trace typeCast waitForConnections`.split(/\s+/);

/** The meanings that MySQL's own client gives to `ssl-mode`. */
const SSL_MODES = new Map<string, object | false>([
  ['DISABLED', false],
  ['REQUIRED', { rejectUnauthorized: false }],
  ['VERIFY_CA', { verifyIdentity: false }],
  ['VERIFY_IDENTITY', { verifyIdentity: true }],
]);

/** mysql2 has no public way to read a pool's settings. It sets each of these, even where the application did not. */
const POOL_FIELDS = ['host', 'port', 'socketPath', 'stream', 'ssl', 'database', 'user', 'password', 'authPlugins'];

export type MysqlSettings = Record<string, unknown>;

export function settingsOfPool(config: MysqlSettings | undefined): MysqlSettings {
  if (!config)
    throw new LockUsageError("mysqlStore needs a pool from mysql2's createPool. For a URL, use connect(url).");
  const missing = POOL_FIELDS.find((name) => !(name in config));
  if (missing) {
    throw new LockUsageError(`mysqlStore cannot read ${missing} from this version of mysql2's pool. Use connect(url).`);
  }
  return connectOptionsOf(config);
}

export function settingsOfUrl(url: StoreUrl): MysqlSettings {
  const config: MysqlSettings = { ssl: takeSsl(url) };
  for (const name of [...CONNECT_OPTIONS, ...IGNORED]) {
    const text = takeParam(url, name);
    if (text) config[name] = /^(host|socketPath|user|password\d?|database)$/.test(name) ? text : parseValue(text);
  }
  refuseOtherParams(url);
  // Node would treat an object given as the port as a whole address, and a number given as the path as a local port.
  if ('port' in config && !Number.isInteger(config.port)) throw new LockUsageError('The parameter port is a number.');
  if (Number(config.socketPath) >= 0) throw new LockUsageError('The parameter socketPath is a path, not a number.');
  const parts = { ...onlyHost(url, 'socketPath' in config), user: url.username, password: url.password };
  for (const [name, value] of Object.entries({ ...parts, database: url.path.slice(1) }))
    config[name] = value || config[name];
  return connectOptionsOf(config);
}

function connectOptionsOf(config: MysqlSettings): MysqlSettings {
  if (!config.database)
    throw new LockUsageError('The MySQL store needs a database: mysql://user:password@host/database.');
  rejectSharedStream(config.stream);
  const given = CONNECT_OPTIONS.filter((name) => config[name] !== undefined);
  return Object.fromEntries(given.map((name) => [name, config[name]]));
}

function takeSsl(url: StoreUrl): unknown {
  const given = takeParam(url, 'ssl');
  const modeName = (takeParam(url, 'ssl-mode') ?? takeParam(url, 'sslmode'))?.toUpperCase();
  const mode = modeName === undefined ? undefined : SSL_MODES.get(modeName);
  if (modeName !== undefined && mode === undefined) {
    throw new LockUsageError(`ssl-mode is one of ${[...SSL_MODES.keys()].join(', ')}, not ${quote(modeName)}.`);
  }
  const tls = takeTlsParams(url, Boolean(mode));
  if (tls?.servername) throw new LockUsageError("mysql2 has no servername: it checks the name of the URL's host.");
  if (tls && (given !== undefined || mode === false)) {
    throw new LockUsageError('The store URL sets TLS in two ways. Use either ssl, or ssl-mode, tls, ca, cert and key.');
  }
  if (tls) return { verifyIdentity: true, ...tls, ...mode };
  const ssl = given === undefined ? undefined : parseValue(given);
  return ssl === true || ssl === 1 || ssl === '' ? { verifyIdentity: true } : ssl;
}

/** As in mysql2's own URLs, a value is JSON if it can be. */
function parseValue(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
