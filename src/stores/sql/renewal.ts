// Compares the claims that the store has for a lease with those that its client expects. The server sums up each range
// of `seq`, and only a range whose summary differs is listed.

import { CLAIM_GONE, type ClaimRequest, type LeaseListener } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import { type Database, fromHex, type Row } from './database.js';

const MIN_CLAIMS_PER_RANGE = 500;
const MAX_RANGES = 400;
const ROWS_PER_PAGE = 2000;

/** The numbers above `after` and up to `last`. Together, an audit's ranges cover every number. */
interface Range {
  readonly after: number;
  readonly last: number;
  readonly expected: readonly ClaimRequest[];
}

export class Auditor {
  readonly #database: Database;
  readonly #lease: string;
  readonly #listener: LeaseListener;
  readonly #budgetMs: number;
  #isRunning = false;
  #isSlow = false;

  constructor(database: Database, lease: string, leaseMs: number, listener: LeaseListener) {
    this.#database = database;
    this.#lease = lease;
    this.#listener = listener;
    this.#budgetMs = leaseMs / 50;
  }

  /**
   * Runs a renewal, and audits the lease in the background. `renew` gives a row that ends with the columns passed to it,
   * or none if the lease has ended. Summaries that may be slow, because of many claims or of deleted rows that the
   * server cannot purge yet, get a query of their own instead.
   */
  during(
    expected: readonly ClaimRequest[],
    renew: (columns: string[]) => Promise<Row | undefined>,
  ): Promise<Row | undefined> {
    if (this.#isRunning) return renew([]);
    const ranges = rangesOf(expected);
    const columns = ranges.map((range) => this.#summaryOf(range));
    const isApart = this.#isSlow || ranges.length > 1;
    const startedAt = performance.now();
    const renewal = renew(isApart ? [] : columns);
    this.#isRunning = true;
    void renewal
      .then(async (row) => (row && isApart ? (await this.#database.run('claims', `SELECT ${columns}`))[0] : row))
      .finally(() => {
        this.#isSlow = performance.now() - startedAt > this.#budgetMs;
      })
      .then((row) => row && this.#compare(ranges, row.slice(-ranges.length)))
      .catch(ignore)
      .then(() => {
        this.#isRunning = false;
      });
    return renewal;
  }

  #summaryOf({ after, last }: Range): string {
    return `(SELECT ${this.#database.syntax.concat('COUNT(*)', "' '", 'COALESCE(SUM(seq), 0)')} ${this.#from(after, last)})`;
  }

  #from(after: number, last: number): string {
    return `FROM ${this.#database.tables.claims} WHERE lease = '${this.#lease}' AND seq > ${after} AND seq <= ${last}`;
  }

  async #compare(ranges: readonly Range[], summaries: Row): Promise<void> {
    for (const [index, range] of ranges.entries()) {
      const sum = range.expected.reduce((total, { seq }) => total + seq, 0);
      if (String(summaries[index]) !== `${range.expected.length} ${sum}`) await this.#list(range);
    }
  }

  /** Claims that were added or released meanwhile are reported too. The core knows of those, and ignores them. */
  async #list({ after, last, expected }: Range): Promise<void> {
    const missing = new Set(expected.map(({ seq }) => seq));
    const select = `SELECT seq, ${this.#database.syntax.hex('name')}`;
    for (let cursor = after; ; ) {
      const page = `${select} ${this.#from(cursor, last)} ORDER BY seq LIMIT ${ROWS_PER_PAGE}`;
      const rows = await this.#database.run('claims', page);
      for (const [seq, name] of rows) {
        cursor = Number(seq);
        if (!missing.delete(cursor)) this.#listener.found({ seq: cursor, name: fromHex(name) });
      }
      if (rows.length < ROWS_PER_PAGE) break;
    }
    for (const seq of missing) this.#listener.lost(seq, CLAIM_GONE);
  }
}

function rangesOf(expected: readonly ClaimRequest[]): Range[] {
  const size = Math.max(MIN_CLAIMS_PER_RANGE, Math.ceil(expected.length / MAX_RANGES));
  const pages = expected.length === 0 ? [[]] : pagesOf(expected, size);
  return pages.map((page, index) => ({
    after: pages[index - 1]?.at(-1)?.seq ?? 0,
    last: index === pages.length - 1 ? Number.MAX_SAFE_INTEGER : (page.at(-1) as ClaimRequest).seq,
    expected: page,
  }));
}
