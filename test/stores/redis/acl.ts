import { readFileSync } from 'node:fs';
import type { RedisServer } from '../../support/servers/redis.js';

const PASSWORD = 'p@ss/w:rd secret';

const page = readFileSync(new URL('../../../docs/stores/redis.md', import.meta.url), 'utf8');
const MINIMAL_ACL = /ACL SETUSER locks on >PASSWORD ([^`]*)/.exec(page)![1]!.trim().split(/\s+/);

/** Makes the user that the docs describe, and gives its URL. */
export async function addUser(server: RedisServer, ...changes: string[]) {
  await server.call('acl', 'setuser', 'locks', 'on', `>${PASSWORD}`, ...MINIMAL_ACL, ...changes);
  return `redis://locks:${encodeURIComponent(PASSWORD)}@127.0.0.1:${server.port}`;
}
