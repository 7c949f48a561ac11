import { addAbortListener } from 'node:events';
import { setImmediate } from 'node:timers';
import type { Collection, Document } from 'mongodb';
import type { CasRecords, CasWrite } from '../../entries/store.js';
import { ANSWER } from './options.js';

const FIELDS = 'updateDescription.updatedFields';
/** An event is never rolled back, so a waiter can enter on its value alone. */
const $project = { key: '$documentKey._id', written: `$${FIELDS}` };
const OPTIONS = { ...ANSWER, readConcern: 'majority', maxAwaitTimeMS: 1000 } as const;

export function watchChanges(collection: Collection): NonNullable<CasRecords['watch']> {
  return async (keys, changed, signal, markers) => {
    const $match = {
      [`${FIELDS}.value`]: { $regex: markers.join('|') },
      ...(keys && { 'documentKey._id': { $in: keys } }),
    };
    const stream = collection.watch<Document, { key: string; written: CasWrite }>([{ $match }, { $project }], OPTIONS);
    stream.once('resumeTokenChanged', () => {
      // The driver has the cursor's id only after this event. Closed before that, it leaves the cursor on the server.
      setImmediate(() => addAbortListener(signal, () => stream.close().catch(() => {})));
      changed();
    });
    // Once the collection is dropped, `tryNext` gives null for ever, with no I/O.
    while (!stream.closed) {
      const change = await stream.tryNext();
      if (change) changed(change.key, change.written);
    }
  };
}
