import { type CasRecord, type CasRecords, ThrottledError } from '../../../src/entries/store.js';
import type { Dice } from '../../core/recovery/schedules.js';
import { sleep } from '../../core/virtual-time.js';
import type { Call, Network } from './database.js';

const NEVER = new Promise<never>(() => {});

/** One client's way to the database, in virtual time. */
export class FaultyNetwork {
  /** How many calls in a thousand go wrong. */
  faultRate = (_call: Call) => 0;
  /** Until then every call is lost, or arrives afterwards. Infinity after a crash. */
  cutOffUntil = 0;
  /** How far the client's wall clock is ahead. */
  clockOffsetMs = 0;
  readonly #dice: Dice;

  constructor(dice: Dice) {
    this.#dice = dice;
  }

  readonly carry: Network = async (call, execute) => {
    const dice = this.#dice;
    const fail = () => (dice.below(3) === 0 ? NEVER : sleep(5).then(() => Promise.reject(new Error('reset'))));
    const arriveIn = (ms: number) => {
      if (ms < Infinity) setTimeout(execute, ms);
      return fail();
    };
    const cutOffMs = this.cutOffUntil - performance.now();
    if (cutOffMs > 0) return dice.below(4) === 0 ? arriveIn(cutOffMs + dice.below(3000)) : fail();

    const fault = dice.below(1000) < this.faultRate(call) ? dice.below(9) : undefined;
    if (fault === 0) return fail();
    if (fault === 1) return arriveIn(dice.below(dice.pick(100, 2000, 15_000)));
    if (fault === 2) {
      const ms = dice.below(8000);
      this.cutOffUntil = performance.now() + ms;
      return arriveIn(dice.below(ms + 4000));
    }
    if (fault === 8) throw new ThrottledError(dice.below(dice.pick(100, 3000)));
    await sleep(fault === 3 ? dice.below(4000) : dice.below(15));
    // As when a driver sends a write again.
    if (fault === 4) execute();
    const reply = execute();
    if (fault === 5) return fail();
    if (fault === 6 || fault === 7) await sleep(dice.below(4000));
    return this.cutOffUntil === Infinity ? NEVER : reply;
  };

  /** All clients share `Date.now`, so a wrong clock is played by shifting the stamps that this one writes and reads. */
  withOwnClock(records: CasRecords): CasRecords {
    const shift = (value: string, sign: number) =>
      value.replace(/(?<="stamp":)\d+/g, (stamp) => `${Number(stamp) + sign * this.clockOffsetMs}`);
    const unshift = (record: CasRecord) => ({ ...record, value: shift(record.value, -1) });
    return {
      ...records,
      get: (...call) => records.get(...call).then((record) => record && unshift(record)),
      put: (key, value, ...rest) => records.put(key, shift(value, 1), ...rest),
      list: (...call) => records.list(...call).then((page) => ({ ...page, records: page.records.map(unshift) })),
    };
  }
}
