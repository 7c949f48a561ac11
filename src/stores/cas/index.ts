import type { Store } from '../../store/contract.js';
import { abortable } from '../../util/promises.js';
import type { CasAdapter } from './adapter.js';
import { casConnection } from './connection.js';
import { readNamespace } from './namespace.js';
import { Records } from './records.js';

/** Builds a whole store on a database with linearizable compare-and-swap. Pass the result to `connect`. */
export function casStore(adapter: CasAdapter): Store {
  return {
    kind: adapter.kind,
    async connect(settings, signal) {
      const records = Records.open(await adapter.connect(settings.namespace, signal));
      try {
        signal.throwIfAborted();
        await abortable(readNamespace(records), signal);
      } catch (error) {
        await records.close();
        throw error;
      }
      return casConnection(adapter.kind, records, settings);
    },
  };
}
