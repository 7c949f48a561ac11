import type { ClaimRef } from '../../store/contract.js';
import { MAX_PER_CALL } from './protocol.js';

/** Chooses the claims that each renewal audits. If they do not fit in one call, successive renewals page through them. */
export class AuditCursor {
  #lastSeq = 0;
  #endSeq = 0;

  /** `expected` is in `seq` order. */
  next(expected: readonly ClaimRef[]): readonly ClaimRef[] {
    if (expected.length <= MAX_PER_CALL) return expected;
    let start = expected.findIndex(({ seq }) => seq > this.#lastSeq && seq <= this.#endSeq);
    if (start === -1) {
      // Fix the end of each pass at its start, or a stream of new claims would starve the old ones.
      start = 0;
      this.#endSeq = (expected.at(-1) as ClaimRef).seq;
    }
    const page = expected.slice(start, start + MAX_PER_CALL);
    this.#lastSeq = (page.at(-1) as ClaimRef).seq;
    return page;
  }
}
