import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { Claim } from '../../../src/stores/redlock/claim.js';
import { Leftovers } from '../../../src/stores/redlock/leftovers.js';
import { NodeLease } from '../../../src/stores/redlock/node-lease.js';
import { PossibleHolders } from '../../../src/stores/redlock/semaphore-check.js';
import { SEED } from '../../support/scale.js';
import {
  adoptionRace,
  detachedAgain,
  forgotten,
  handOverStorm,
  leftovers,
  twoLeftovers,
} from './simulation/hand-overs.js';
import {
  crowd,
  editedByHand,
  graceSkipped,
  mixedLimits,
  outage,
  race,
  raisedLimit,
  restartStorm,
  rollingRestart,
  splitWeights,
  storm,
  strandedAdd,
} from './simulation/schedule.js';

const SCHEDULES = Number(process.env.FENCEPOST_SCHEDULES ?? 2000);
/** Each schedule has a seed of its own, and each value of SEED a range of them. */
const FIRST_SEED = (SEED - 1) * SCHEDULES;

async function explore(count: number, schedule: typeof race) {
  const faults: string[] = [];
  let grants = 0;
  for (let seed = FIRST_SEED; seed < FIRST_SEED + count; seed++) {
    const result = await schedule(seed);
    faults.push(...result.faults.map((fault) => `seed ${seed}: ${fault}`));
    grants += result.grants;
    await nextTurn();
  }
  return { faults, grants };
}

test(`${SCHEDULES} schedules have no overlap, no falling token, no skipped recount, no late loss, no stuck waiter and no claim left`, async () => {
  const { faults, grants } = await explore(SCHEDULES, storm);
  expect(faults).toEqual([]);
  expect(grants).toBeGreaterThan(8 * SCHEDULES);
}, 600_000);

test('with a quorum one smaller, holders overlap and tokens fall', async () => {
  const { faults } = await explore(100, (seed) => storm(seed, 1));
  expect(faults).toContainEqual(expect.stringContaining('overlap'));
  expect(faults).toContainEqual(expect.stringContaining('falling token'));
});

test('when tries split the nodes, one wins, and a semaphore seldom has a place unused', async () => {
  const { faults } = await explore(SCHEDULES, race);
  expect(faults.filter((fault) => !fault.endsWith('a place unused'))).toEqual([]);
  expect(faults.length).toBeLessThan(SCHEDULES / 500);
}, 600_000);

test('holders keep their locks through a restart of every node in turn', async () => {
  expect((await explore(SCHEDULES / 40, rollingRestart)).faults).toEqual([]);
}, 600_000);

test('restarts of any nodes, with lost and late reclaims, give no overlap and no falling token', async () => {
  expect((await explore(SCHEDULES / 8, restartStorm)).faults).toEqual([]);
}, 600_000);

test('holders keep their locks if the nodes are back within half the default lease', async () => {
  expect((await explore(SCHEDULES / 20, outage)).faults).toEqual([]);
}, 600_000);

test('a holder loses its lock if a client with grace=0 has had it meanwhile', async () => {
  expect((await explore(SCHEDULES / 20, graceSkipped)).faults).toEqual([]);
}, 600_000);

test('a crowd does not starve a latecomer', async () => {
  expect((await explore(SCHEDULES / 40, crowd)).faults).toEqual([]);
}, 600_000);

test('an add that arrives after the release leaves no claim', async () => {
  expect((await explore(SCHEDULES / 40, strandedAdd)).faults).toEqual([]);
}, 600_000);

test('a lock is lost once a majority lacks its claim, and a claim that comes back is removed', async () => {
  expect((await explore(SCHEDULES / 20, editedByHand)).faults).toEqual([]);
}, 600_000);

test('claims with weights and differing limits all enter', async () => {
  expect((await explore(SCHEDULES / 4, mixedLimits)).faults).toEqual([]);
}, 600_000);

test('claims that each have a majority do not exceed the limit with their weights', async () => {
  expect((await explore(SCHEDULES / 40, splitWeights)).faults).toEqual([]);
}, 600_000);

test('a holder spreads to nodes that holders with a larger limit have filled', async () => {
  expect((await explore(SCHEDULES / 100, raisedLimit)).faults).toEqual([]);
}, 600_000);

test('hand-overs in a storm give no overlap, no second adopter and no entry within the ttl', async () => {
  const { faults, grants } = await explore(SCHEDULES / 10, handOverStorm);
  expect(faults).toEqual([]);
  expect(grants).toBeGreaterThan(SCHEDULES / 2);
}, 600_000);

test('exactly one adopter wins, also with a minority down', async () => {
  expect((await explore(SCHEDULES / 20, adoptionRace)).faults).toEqual([]);
}, 600_000);

test('what a minority keeps of an adopted lock is cleared', async () => {
  expect((await explore(SCHEDULES / 50, leftovers)).faults).toEqual([]);
}, 600_000);

test('leftovers that each lack a majority do not block a name', async () => {
  expect((await explore(SCHEDULES / 20, twoLeftovers)).faults).toEqual([]);
}, 600_000);

test('a waiter takes no lock for a leftover while it is detached again and again', async () => {
  expect((await explore(SCHEDULES / 50, detachedAgain)).faults).toEqual([]);
}, 600_000);

test('a detached lock is adopted only if a majority has kept it', async () => {
  expect((await explore(SCHEDULES / 20, forgotten)).faults).toEqual([]);
}, 600_000);

afterEach(() => void vi.restoreAllMocks());

test.for([
  ['the count of holders', PossibleHolders, 'admit', true, splitWeights, 'overlap'],
  ['the yield of a stuck claim', Claim, 'yieldIfStuck', undefined, mixedLimits, 'stuck'],
  ['the discarding of leftovers', NodeLease, 'discard', undefined, leftovers, 'stuck'],
  ['the check that others have a quorum', Leftovers, 'unexpiredGrants', 30, handOverStorm, 'within the ttl'],
  ['a second reading of detached claims', NodeLease, 'hasDetached', true, detachedAgain, 'no winner'],
] as const)('it fails without %s', { timeout: 600_000 }, async ([, { prototype }, method, result, schedule, fault]) => {
  vi.spyOn(prototype as any, method).mockReturnValue(result);
  let seed = FIRST_SEED;
  while (seed < FIRST_SEED + 5000 && !(await schedule(seed)).faults.join().includes(fault)) seed++;
  expect(seed).toBeLessThan(FIRST_SEED + 5000);
});

test('a seed always gives the same schedule', async () => {
  expect(await explore(20, (seed) => storm(seed, 1))).toEqual(await explore(20, (seed) => storm(seed, 1)));
});
