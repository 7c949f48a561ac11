import { resolve } from 'node:path';
import { missingDriver } from '../../../clients/driver.js';
import { refuseOtherParams, type StoreUrl } from '../../../clients/url.js';
import { LockUsageError } from '../../../errors.js';
import type { Store } from '../../../store/contract.js';
import { SqlConnection } from '../connection.js';
import { tablesOf } from '../layout.js';
import { SqliteDatabase } from './database.js';
import { SqliteFiles } from './files.js';

const SPELLINGS = 'Write sqlite:locks.db for a relative path, or sqlite:/var/lib/app/locks.db for an absolute one.';

export function fromUrl(url: StoreUrl): Store {
  refuseOtherParams(url);
  const path = resolve(checkPath(url));
  return {
    kind: 'sqlite',
    async connect(settings) {
      const tables = tablesOf(settings.namespace, '"');
      const { default: Driver } = await import('libsql').catch(missingDriver('libsql'));
      return new SqlConnection(new SqliteDatabase(new SqliteFiles(Driver, path, tables), tables), settings);
    },
  };
}

function checkPath({ hosts, username, password, path }: StoreUrl): string {
  const refuse = (problem: string): never => {
    throw new LockUsageError(`The sqlite: URL ${problem}. ${SPELLINGS}`);
  };
  if (hosts.length > 0 || username || password) refuse('has two slashes before its path, which makes it a host');
  if (path === '' || path.endsWith('/')) refuse('names no file');
  if (/^\/?:memory:$/i.test(path)) refuse('names a database that no other process can see; for tests, use memory:');
  if (/^file:/i.test(path)) refuse('has a second scheme');
  if (path.startsWith('~/')) refuse('starts with ~, which only a shell expands');
  if (path.includes('\0')) refuse('has a NUL in its path');
  // As in a file: URL, a Windows drive comes after a slash.
  return process.platform === 'win32' ? path.replace(/^\/(?=[a-z]:)/i, '') : path;
}
