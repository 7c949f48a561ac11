import { MOST_PER_CALL, type Ref } from './node.js';

/** Chooses the claims that each renewal looks for. A lease with more than fit in one call has them checked in turn. */
export class AuditCursor {
  #lastSeq = 0;
  #endSeq = 0;

  /** `expected` is in `seq` order. */
  next(expected: readonly Ref[]): readonly Ref[] {
    if (expected.length <= MOST_PER_CALL) return expected;
    let start = expected.findIndex(({ seq }) => seq > this.#lastSeq && seq <= this.#endSeq);
    if (start === -1) {
      // A pass ends where the claims ended when it began, or a stream of new ones would keep it from the old.
      start = 0;
      this.#endSeq = (expected.at(-1) as Ref).seq;
    }
    const page = expected.slice(start, start + MOST_PER_CALL);
    this.#lastSeq = (page.at(-1) as Ref).seq;
    return page;
  }
}
