import { addAbortListener } from 'node:events';
import { setImmediate } from 'node:timers';
import type { Collection, Document } from 'mongodb';
import type { CasRecords, CasWrite } from '../../entries/store.js';
import { ANSWER } from './options.js';

/** Every waiting client gets every event, so only a short value comes with it. An event is never rolled back. */
const FIELDS = '$updateDescription.updatedFields';
const isShort = {
  $and: [`${FIELDS}.value`, { $lt: [{ $strLenBytes: { $ifNull: [`${FIELDS}.value`, ''] } }, 16_000] }],
};
const $project = { key: '$documentKey._id', written: { $cond: [isShort, FIELDS, '$$REMOVE'] } };
const OPTIONS = { ...ANSWER, readConcern: 'majority', maxAwaitTimeMS: 1000 } as const;

export function watchChanges(collection: Collection): NonNullable<CasRecords['watch']> {
  return async (keys, changed, signal) => {
    const $match = { operationType: { $ne: 'delete' }, ...(keys && { 'documentKey._id': { $in: keys } }) };
    const stream = collection.watch<Document, { key: string; written?: CasWrite }>([{ $match }, { $project }], OPTIONS);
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
