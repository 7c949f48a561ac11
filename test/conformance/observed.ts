import { parseStoreUrl } from '../../src/clients/url.js';
import type { Store } from '../../src/index.js';
import { parseSettings } from '../../src/settings.js';
import { storeFromUrl } from '../../src/stores/index.js';
import type { Fixture } from '../support/fixture.js';
import { LONG } from '../support/fixture.js';
import { until } from '../support/until.js';

const METHODS = ['add', 'remove', 'abandon', 'renew'] as const;
type Method = (typeof METHODS)[number];

interface Call {
  readonly method: Method;
  state: 'pending' | 'answered' | 'failed';
}

/** Like `fixture.proxied`, but it also shows the core's calls to the store, which a proxy cannot tell apart. */
export async function observed(fixture: Fixture, options = {}) {
  const proxy = await fixture.proxy();
  const log: Call[] = [];
  const { store, grace } = await storeOf(await fixture.source(proxy));
  const settings = { namespace: fixture.namespace, grace, ...LONG, ...options };
  const locks = await fixture.connectTo(logging(store, log), settings);
  await locks.withLock('warm-up', () => {});

  /** Watches the calls of these methods that begin from now on. */
  function watch(...methods: Method[]) {
    const from = log.length;
    const first = (state?: Call['state']) =>
      log.slice(from).find((call) => methods.includes(call.method) && (!state || call.state === state));
    return {
      isAnswered: () => first('answered') !== undefined,
      begun: () => until(() => first(), { what: `a call of ${methods.join(' or ')}` }),
      answered: () => until(() => first('answered'), { what: `an answer to ${methods.join(' or ')}` }),
    };
  }
  return { locks, proxy, watch };
}

async function storeOf(source: string | Store) {
  if (typeof source !== 'string') return { store: source };
  const url = parseStoreUrl(source);
  const { graceMs } = parseSettings({}, url);
  return { store: await storeFromUrl(url), grace: graceMs };
}

function logging(store: Store, log: Call[]): Store {
  return {
    kind: store.kind,
    async connect(settings, signal) {
      const connection = await store.connect(settings, signal);
      const open = connection.open.bind(connection);
      connection.open = async (id, listener) => {
        const lease = await open(id, listener);
        for (const method of METHODS) {
          const original = lease[method].bind(lease);
          lease[method] = (claims): Promise<any> => {
            const call: Call = { method, state: 'pending' };
            log.push(call);
            const result = original(claims);
            result.then(
              () => Object.assign(call, { state: 'answered' }),
              () => Object.assign(call, { state: 'failed' }),
            );
            return result;
          };
        }
        return lease;
      };
      return connection;
    },
  };
}
