import fc from 'fast-check';
import { expect, test } from 'vitest';
import { seeded } from '../../support/scale.js';
import { PROMPT, SILENT } from '../faulty-store.js';
import { pass } from '../virtual-time.js';
import { Reference, type State, type Wish } from './reference.js';
import { type Call, CLIENTS, World } from './world.js';

const NAMES = ['a', 'b', 'c'];
const client = fc.nat(CLIENTS - 1);
const name = fc.constantFrom('a', 'a', ...NAMES);
const wish = fc.constantFrom<Wish>(
  {},
  {},
  {},
  { mode: 'shared' },
  { mode: 'shared' },
  { limit: 2 },
  { limit: 2 },
  { limit: 3 },
);
const batching = fc.record({ size: fc.constantFrom(1, 2, 100), maxInFlight: fc.constantFrom(1, 2) });

const delay = (mostMs: number) => fc.oneof(fc.nat(3), fc.integer({ min: 0, max: mostMs }));
const fate = (mostMs: number) =>
  fc.oneof(
    fc.constant(PROMPT),
    fc.record({ arrivesMs: delay(mostMs), replyMs: delay(mostMs) }),
    fc.record({
      arrivesMs: fc.option(delay(6000), { nil: undefined, freq: 3 }),
      replyMs: fc.constant(0),
      fails: fc.constantFrom('at once' as const, 'at once' as const, SILENT.fails),
    }),
  );
const weighted = (weight: number, fields: Record<string, fc.Arbitrary<any>>) => ({
  weight,
  arbitrary: fc.record(fields),
});

const ERROR_STATES = { LOCK_BUSY: 'busy', LOCK_USAGE: 'refused', CANCELLED: 'ended' };
function stateOf({ lock, error }: Call): State {
  if (error) return ERROR_STATES[error] ?? error;
  if (!lock) return 'waiting';
  return lock.held ? 'held' : 'ended';
}

test('one step at a time, callers and the store agree with the reference queue, whatever the network does', () => {
  const fates = fc.array(fate(400), { maxLength: 3 });
  const step = fc.oneof(
    weighted(3, { client, name, wish, waits: fc.constantFrom(true, true, false), fates }),
    weighted(2, { end: fc.nat(), fates }),
  );
  const property = fc.asyncProperty(batching, fc.array(step, { maxLength: 25, size: 'max' }), (limits, steps) =>
    // The lease is so long that three faults cannot end it.
    World.run(3_600_000, limits, async (world) => {
      const reference = new Reference();
      for (const { client, name, wish, waits, end, fates } of steps) {
        // A call that only asks once may rightly give up on a silent store.
        world.fates = waits === false ? fates.filter(({ fails }) => fails !== 'silently') : [...fates];
        const live = NAMES.flatMap((name) => reference.queue(name));
        if (name) {
          world.ask(client, name, wish, waits ? {} : { wait: 0 });
          reference.ask(name, wish, waits);
        } else if (live.length > 0) {
          world.end(world.calls[live[end % live.length]]);
          reference.end(live[end % live.length]);
        }
        await pass(20_000);

        expect(world.calls.map(stateOf)).toEqual(world.calls.map((_, id) => reference.state(id)));
        for (const name of NAMES) {
          const { holders, waiters } = await world.observer.inspect(name);
          expect([...holders, ...waiters].map(({ memo }) => Number(memo))).toEqual(reference.queue(name));
        }
      }
    }),
  );
  return fc.assert(property, seeded(200));
});

test('with everything at once, and leases lapsing, no holders conflict, every call ends and nothing is left', () => {
  const options = fc.record(
    { wait: fc.oneof(fc.constant(0), delay(3000)), maxHold: fc.integer({ min: 1, max: 3000 }) },
    { requiredKeys: [] },
  );
  const target = fc.oneof(name, name, fc.array(name, { minLength: 1, maxLength: 3 }));
  const step = fc.oneof(
    weighted(16, { client, target, wish, options }),
    weighted(10, { end: fc.nat() }),
    weighted(16, { passMs: delay(2500) }),
    weighted(8, { fates: fc.array(fate(2500), { maxLength: 6 }) }),
    weighted(4, { toggleCutOff: client }),
    weighted(1, { close: client, drain: fc.constantFrom(0, 500) }),
  );
  const property = fc.asyncProperty(batching, fc.array(step, { maxLength: 60, size: 'max' }), (limits, steps) =>
    World.run(2000, limits, async (world) => {
      const { calls, cutOff } = world;
      for (const { client, target, wish, options, end, passMs, fates, toggleCutOff, close, drain } of steps) {
        const live = calls.filter(({ error, cancel }) => !error && !cancel.signal.aborted);
        if (target) world.ask(client, target, wish, options);
        else if (fates) world.fates.push(...fates);
        else if (passMs !== undefined) await pass(passMs);
        else if (close !== undefined) void world.clients[close].close({ drain });
        else if (toggleCutOff !== undefined) cutOff.delete(toggleCutOff) || cutOff.add(toggleCutOff);
        else if (live.length > 0) world.end(live[end % live.length]);
      }

      world.fates = [];
      cutOff.clear();
      for (let seconds = 0; seconds < 30; seconds++) {
        for (const call of calls) if (call.lock) world.end(call);
        await pass(calls.some(({ lock, error }) => !lock && !error) ? 500 : 1000);
        if (calls.some(({ working }) => working)) seconds = 0;
      }
      expect(calls.filter(({ lock, error }) => !lock && !error)).toEqual([]);
      expect(await world.observer.list()).toEqual([]);
      for (const { error, wish } of calls) {
        const expected = [undefined, 'CANCELLED', 'LOCK_BUSY', 'LOCKS_CLOSED', 'STORE_UNAVAILABLE'];
        expect(wish.limit ? [...expected, 'LOCK_USAGE'] : expected).toContain(error);
      }
    }),
  );
  return fc.assert(property, seeded(1000));
});
