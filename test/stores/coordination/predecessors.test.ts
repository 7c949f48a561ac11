import fc from 'fast-check';
import { expect, test } from 'vitest';
import { countHolders } from '../../../src/store/admission.js';
import { Predecessors } from '../../../src/stores/coordination/predecessors.js';
import { type Claim, isLargeSemaphore } from '../../../src/stores/coordination/queues.js';
import { claimOf, type Kind, tagOf } from '../../../src/stores/coordination/tags.js';
import { seeded } from '../../support/scale.js';

const semaphore = (limit: number, weight = 1): Kind => ({ mode: 'semaphore', limit, weight, isDetachable: false });
const kind = fc.constantFrom<Kind>(
  { ...semaphore(0), mode: 'exclusive' },
  { ...semaphore(0), mode: 'shared' },
  ...[semaphore(1), semaphore(3), semaphore(3, 2), semaphore(8), semaphore(10), semaphore(10, 4), semaphore(30, 9)],
);
const runs = fc.array(fc.tuple(kind, fc.integer({ min: 1, max: 5 }), fc.constantFrom('a', 'b', 'c')), { maxLength: 4 });

function predecessorsOf(queue: readonly Claim[]) {
  const ahead = new Predecessors();
  for (const claim of queue) ahead.push(claim);
  return ahead;
}

test('a claim is admitted as by the one rule, and never before one that it watches has left or holds', () => {
  const property = fc.property(runs, kind, fc.array(fc.nat()), (lengths, next, departures) => {
    const queue = lengths
      .flatMap(([kind, length, client]) => Array.from({ length }, () => ({ kind, client })))
      .map(({ kind, client }, position) => claimOf(tagOf(client.repeat(24), position, kind), position));
    const ahead = predecessorsOf(queue);
    const holds = (claim: Claim) => queue.indexOf(claim) < countHolders(queue);
    const blockers = ahead.admits(next) ? undefined : ahead.blockers(next);
    const awaitsHolding = isLargeSemaphore(next) && blockers?.[0]?.mode === 'semaphore';
    expect(blockers?.length ?? 0).toBeLessThanOrEqual(isLargeSemaphore(next) ? 2 : 8);
    if (awaitsHolding) expect(blockers!.filter((claim) => holds(claim) || !isLargeSemaphore(claim))).toEqual([]);

    for (const departure of [...departures, ...queue.map(() => 0)]) {
      expect(ahead.admits(next)).toBe(countHolders([...queue, next]) > queue.length);
      const isWoken = blockers?.some((claim) => !queue.includes(claim) || (awaitsHolding && holds(claim)));
      if (isWoken === false) expect(ahead.admits(next)).toBe(false);
      for (const { key } of queue.splice(departure % (queue.length || 1), 1)) ahead.delete(key);
    }
  });
  fc.assert(property, seeded(2000));
});

test('nothing behind unread claims is admitted, until a hint shows that all ahead are known', () => {
  const kind = semaphore(3);
  const [unread, early, first, second] = [0, 1, 2, 3].map((n) => claimOf(tagOf('a'.repeat(24), n, kind), n).key);
  const isAdmittedAfter = (of: string, ...ahead: string[]) => {
    const known = predecessorsOf([claimOf(early!, 1)]);
    known.pushGap();
    for (const key of [first!, second!]) known.push(claimOf(key, Number.NaN));
    known.prune({ of, ahead });
    known.delete(of);
    return known.admits(kind);
  };
  expect(isAdmittedAfter(second!, first!)).toBe(true);
  expect(isAdmittedAfter(second!, unread!, first!)).toBe(false);
  expect(isAdmittedAfter(early!)).toBe(false);

  const lacksReaders = new Predecessors(true);
  expect([{ ...kind, mode: 'shared' as const }, kind].map((next) => lacksReaders.admits(next))).toEqual([true, false]);
});

test("a large semaphore's waiter watches the nearest waiters of two clients, or else the whole queue", () => {
  const next = semaphore(20);
  const blockersBehind = (waiters: string) => {
    const clients = [...('ef'.repeat(10) + waiters)];
    const queue = clients.map((client, position) => claimOf(tagOf(client.repeat(24), position, next), position));
    return predecessorsOf(queue)
      .blockers(next)
      ?.map(({ position }) => position - next.limit);
  };
  expect(['', 'a', 'aaa', 'ab', 'abbcc'].map(blockersBehind)).toEqual([
    undefined,
    undefined,
    undefined,
    [1, 0],
    [4, 2],
  ]);
});
