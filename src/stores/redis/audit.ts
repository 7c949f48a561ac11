import type { ClaimRef } from '../../store/contract.js';
import { MAX_PER_CALL } from './protocol.js';

/** Chooses the claims that each renewal looks for. A lease with more than fit in one call has them checked in turn. */
export class AuditCursor {
  #lastSeq = 0;
  #endSeq = 0;

  /** `expected` is in `seq` order. */
  next(expected: readonly ClaimRef[]): readonly ClaimRef[] {
    if (expected.length <= MAX_PER_CALL) return expected;
    let start = expected.findIndex(({ seq }) => seq > this.#lastSeq && seq <= this.#endSeq);
    if (start === -1) {
      // A pass ends where the claims ended when it began, or a stream of new ones would keep it from the old.
      start = 0;
      this.#endSeq = (expected.at(-1) as ClaimRef).seq;
    }
    const page = expected.slice(start, start + MAX_PER_CALL);
    this.#lastSeq = (page.at(-1) as ClaimRef).seq;
    return page;
  }
}
