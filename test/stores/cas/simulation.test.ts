import { expect, test } from 'vitest';
import { casStore } from '../../../src/entries/store.js';
import { SEED, scaled } from '../../support/scale.js';
import { Database } from './database.js';
import { mutant } from './mutants.js';
import { SCHEDULES, type ScheduleName, simulate } from './schedule.js';

test.each(Object.keys(SCHEDULES) as ScheduleName[])(
  'clients keep every promise under the %s schedule',
  { timeout: scaled(120_000) },
  async (schedule) => {
    let grants = 0;
    for (let seed = SEED; seed < SEED + scaled(schedule === 'mixed' ? 16 : 6); seed++) {
      const { violations, counts } = await simulate(schedule, seed);
      expect(violations, `seed ${seed}`).toEqual([]);
      grants += counts.grants;
    }
    expect(grants).toBeGreaterThan(20);
  },
);

interface Condition {
  /** A file of the store, the text that keeps the condition, and what stands there without it. */
  edit?: [file: string, text: string, replacement: string];
  /** Or how the database breaks the adapter's contract. */
  database?: Partial<Database>;
  violation: RegExp;
  /** Where to start looking for that. */
  from: [ScheduleName, seed: number];
}

const CONDITIONS: Record<string, Condition> = {
  'a write checks the version': {
    database: { matches: () => true },
    violation: /two holders|order/,
    from: ['mixed', 1],
  },
  'versions never repeat': {
    database: { nextVersion: (old) => `${Number(old ?? 0) + 1}` },
    violation: /token|two holders|mark/,
    from: ['sparse', 10],
  },
  'the floor is raised before a queue is deleted': {
    edit: ['namespace.ts', 'if (highest > 0) await this.raise(highest);', ''],
    violation: /token/,
    from: ['sparse', 1],
  },
  'the floor is read after the version': {
    edit: ['queue-writer.ts', 'await readFloor()', 'readFloor.last ??= await readFloor()'],
    violation: /token/,
    from: ['sparse', 1],
  },
  'a queue is created without a counter': {
    edit: ['queue-writer.ts', '{ claims: [] }', '{ claims: [], counter: await readFloor() }'],
    violation: /token/,
    from: ['sparse', 151],
  },
  'a call that writes nothing reads afresh': {
    edit: ['queue-writer.ts', 'else if (!isFresh)', 'else if (false)'],
    violation: /stayed taken|left behind|mark/,
    from: ['mixed', 3],
  },
  'an abandon always writes': {
    edit: ['lease.ts', 'queue.isChanged ||= mustWrite;', ''],
    violation: /came back/,
    from: ['cancels', 1],
  },
  'an eviction deletes only the beat that it saw': {
    edit: ['evictor.ts', 'this.#records.delete(record)', 'this.#records.remove(record.key).then(() => true)'],
    violation: /two holders/,
    from: ['evictions', 2],
  },
  'claims are removed only after their lease': {
    edit: ['evictor.ts', "isEnded ? 'dead' : 'suspect'", "'dead'"],
    violation: /two holders/,
    from: ['evictions', 19],
  },
  "the store's clock does not decide alone": {
    edit: ['evictor.ts', 'ownerStamp: stamp', 'ownerStamp: 0'],
    violation: /two holders|ended early/,
    from: ['tickets', 3],
  },
  "a client's clock does not decide alone": {
    edit: ['heartbeat.ts', 'ageMs === undefined ? 0', 'ageMs === undefined ? Date.now() - value.stamp'],
    violation: /two holders|ended early/,
    from: ['evictions', 10],
  },
  'a sweep reads the leases that its list lacked': {
    edit: ['sweeper.ts', 'await evictor.evict(id, await evictor.look(id))', "'dead'"],
    violation: /two holders|ended early/,
    from: ['tickets', 17],
  },
  'a detached lease is stored before its claim': {
    edit: [
      'lease.ts',
      'const lease = await startDetached(records, to);',
      'const lease = { value: { stamp: 0, leaseMs: 0 } }; startDetached(records, to).catch(ignore);',
    ],
    violation: /ended early/,
    from: ['tickets', 4],
  },
  'only the client that moved a claim has adopted it': {
    edit: [
      'lease.ts',
      'return queue.find(id, seq)?.memo;',
      'return queue.claims.find((c) => c.token === token)?.memo;',
    ],
    violation: /adopted twice/,
    from: ['tickets', 1],
  },
  'a mark is written only after its claim has been seen': {
    edit: ['marks.ts', 'if (!(await hasClaim())) return false;', ''],
    violation: /mark/,
    from: ['marks', 7],
  },
  'a mark is created as a placeholder': {
    edit: ['marks.ts', 'records.put(key, PLACEHOLDER, undefined)', 'records.put(key, fitting, undefined)'],
    violation: /mark/,
    from: ['marks', 16],
  },
  'a holder deletes a placeholder that it finds': {
    edit: ['marks.ts', '!(await isHolder?.())', 'true'],
    violation: /mark/,
    from: ['marks', 169],
  },
};

test.each(Object.keys(CONDITIONS))(
  'the simulation fails without this condition: %s',
  { timeout: 600_000 },
  async (name) => {
    const { edit, database, violation, from } = CONDITIONS[name];
    const [schedule, firstSeed] = from;
    const drains = violation.test('left behind');
    const store = edit ? await mutant(...edit) : casStore;
    const fails = async (seed: number) => {
      const { violations } = await simulate(schedule, seed, {
        store,
        database: Object.assign(new Database(), database),
        drains,
      });
      return violations.some((text) => violation.test(text));
    };
    let seed = firstSeed;
    while (!(await fails(seed))) expect(++seed).toBeLessThan(firstSeed + 2000);
    expect((await simulate(schedule, seed, { drains })).violations, `seed ${seed}, with the condition`).toEqual([]);
  },
);
