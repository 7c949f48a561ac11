import { LockUsageError } from '../../../errors.js';
import { quote } from '../../../util/text.js';
import { takeTlsParams } from '../../tls.js';
import { refuseOtherParams, type StoreUrl, takeParam } from '../../url.js';
import { onlyHost } from '../settings.js';
import type { PostgresSettings } from './connection.js';

/** What pg reads from a URL, and what hosting providers put in one for it to ignore. */
const DRIVER_PARAMS = `host port user password options application_name fallback_application_name client_encoding
  ssl sslmode sslcert sslkey sslrootcert sslnegotiation uselibpqcompat channel_binding pgbouncer connect_timeout
  statement_timeout lock_timeout idle_in_transaction_session_timeout query_timeout`.split(/\s+/);

const SSL_MODES = ['disable', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'];

export function settingsOfUrl(url: StoreUrl): PostgresSettings {
  const ssl = takeTlsParams(url);
  const params = new URLSearchParams();
  for (const name of DRIVER_PARAMS) {
    const value = takeParam(url, name);
    if (value !== undefined) params.set(name, /^ssl(mode)?$/.test(name) ? value.toLowerCase() : value);
  }
  refuseOtherParams(url);
  const mode = params.get('sslmode');
  if (mode !== null && !SSL_MODES.includes(mode)) {
    throw new LockUsageError(`sslmode is one of ${SSL_MODES.join(', ')}, not ${quote(mode)}.`);
  }
  if (ssl && [...params.keys()].some((name) => name.startsWith('ssl'))) {
    throw new LockUsageError(
      'The store URL sets TLS in two ways. Use either sslmode and the other ssl parameters, or tls, ca, cert and key.',
    );
  }
  // pg would treat the text "false" as true.
  if (params.get('ssl') === 'false') params.set('ssl', '0');

  const given = Object.fromEntries([...params].filter(([, value]) => value));
  const { host, port } = onlyHost(url, 'host' in given) ?? {};
  // Some providers' URLs have a placeholder host, and a socket's folder in the parameter.
  if (host && given.host && given.host !== host && !given.host.startsWith('/')) {
    throw new LockUsageError('The store URL names two hosts. Remove the parameter host.');
  }
  // Separate settings, since pg's URL parser cannot read a database name that has # or ? in it.
  const settings = { host, port, user: url.username, password: url.password, database: url.path.slice(1), ...given };
  // The protocol ends each setting with a NUL, so what followed one would be read as another setting.
  if (Object.values(settings).some((value) => `${value}`.includes('\0'))) {
    throw new LockUsageError('The store URL has a NUL character, which PostgreSQL does not allow.');
  }
  const tls = new URLSearchParams(Object.entries(given).filter(([name]) => /^(ssl|uselibpqcompat)/.test(name)));
  const enableChannelBinding = ['require', 'prefer'].includes(given.channel_binding ?? '');
  return { ...settings, ssl, enableChannelBinding, tlsUrl: `postgres:///?${tls}` };
}
