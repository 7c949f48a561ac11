import { casStore } from '../../../src/entries/store.js';
import type { LockKind } from '../../core/model/reference.js';
import { Dice } from '../../core/recovery/schedules.js';
import { advance, useVirtualTime } from '../../core/virtual-time.js';
import { type Call, Database } from './database.js';
import { type Client, World } from './world.js';

const HOUR_MS = 3_600_000;
const KINDS: LockKind[] = [{}, {}, {}, { mode: 'shared' }, { limit: 2 }, { limit: 3, weight: 2 }];

type Action =
  'endStreams' | 'lock' | 'mutex' | 'cancel' | 'detach' | 'adopt' | 'once' | 'forget' | 'revoke' | 'leave' | 'clock';

interface Schedule {
  readonly actions: Partial<Record<Action, number>>;
  /** The longest pause between two actions. */
  readonly paceMs: number;
  readonly holdsMs?: number[];
  /** How many calls in a thousand go wrong. */
  faultRate(call: Call): number;
}

/** All but the first dwell on one part of the store, whose races would otherwise be too rare. */
export const SCHEDULES = {
  mixed: {
    actions: { lock: 14, detach: 2, adopt: 3, once: 4, forget: 3, revoke: 1, leave: 1, clock: 2, endStreams: 1 },
    paceMs: 800,
    faultRate: () => 20,
  },
  // Queues are often empty for long enough to be deleted.
  sparse: {
    actions: { mutex: 1 },
    paceMs: 5000,
    faultRate: ({ method, value }) => (value === '{"claims":[]}' ? 400 : method === 'put' ? 30 : 5),
  },
  cancels: {
    actions: { cancel: 4, mutex: 1 },
    paceMs: 1500,
    faultRate: ({ method, key }) => (method === 'put' && key.startsWith('lock/') ? 300 : 5),
  },
  evictions: {
    actions: { mutex: 12, leave: 1, clock: 3 },
    paceMs: 1000,
    holdsMs: [10, 8000],
    faultRate: ({ method, key }) => (method === 'get' && key.startsWith('lease/') ? 150 : 10),
  },
  tickets: {
    actions: { detach: 4, adopt: 5, mutex: 2, clock: 2 },
    paceMs: 1500,
    faultRate: ({ method, value }) => (method === 'list' || value?.includes('"isDetached"') ? 300 : 10),
  },
  marks: {
    actions: { once: 1, forget: 1 },
    paceMs: 1500,
    faultRate: ({ method, key }) => (method === 'put' && key.startsWith('mark/') ? 400 : 5),
  },
} satisfies Record<string, Schedule>;

export type ScheduleName = keyof typeof SCHEDULES;

/** Runs clients through faults that the seed chooses, and then expects them to finish and leave nothing. */
export async function simulate(
  schedule: ScheduleName,
  seed: number,
  { store = casStore, database = new Database(), drains = true } = {},
) {
  const restoreTime = useVirtualTime();
  try {
    const dice = new Dice(seed);
    const world = new World(database, dice, store);
    await disturb(SCHEDULES[schedule], world, database, dice);
    if (drains) await drain(world, database);
    return world;
  } finally {
    restoreTime();
  }
}

async function disturb(schedule: Schedule, world: World, database: Database, dice: Dice) {
  const { actions, paceMs, holdsMs, faultRate } = schedule;
  if (holdsMs) world.holdsMs = holdsMs;
  const features = {
    watch: dice.below(2) === 0,
    ageMs: dice.below(4) > 0,
    maxInFlight: dice.pick(4, 256),
    ...dice.pick({ shortcuts: true, filters: true }, { shortcuts: true }, {}, {}),
    watchLimits: { streams: dice.pick(1, 2), keys: dice.pick(1, 32) },
    pageSize: dice.pick(2, 256),
  };
  // Not both: two wrong clocks and a client that is cut off are a documented limit.
  const wrongClock = dice.pick('store', 'clients');
  const join = () => (world.join(features, dice.pick(2000, 2000, 2000, 4000, 10_000)).network.faultRate = faultRate);
  const acquire = (client: Client, kind: LockKind) =>
    world.acquire(client, dice.pick('a', 'a', 'a', 'b'), kind, dice.pick(0, 500, Infinity, Infinity));
  const perform: Record<Action, (client: Client) => unknown> = {
    lock: (client) => acquire(client, dice.pick(...KINDS)),
    mutex: (client) => acquire(client, {}),
    cancel(client) {
      const cancel = new AbortController();
      setTimeout(() => cancel.abort(), dice.below(60));
      world.acquire(client, 'a', {}, Infinity, cancel.signal);
    },
    detach: (client) => acquire(client, { detachable: true }),
    adopt(client) {
      const ticket = world.tickets.at(-1 - dice.below(2));
      if (ticket) for (const adopter of [client, dice.pick(...world.liveClients)]) world.adopt(adopter, ticket);
    },
    once: (client) => world.once(client, 'job'),
    forget: (client) => world.forget(client, 'job'),
    revoke: (client) => world.inside.size > 0 && world.revoke(client, dice.pick(...world.inside)),
    leave(client) {
      world.leave(client, dice.pick('crash', 'close'));
      join();
    },
    endStreams: () => database.endStreams(),
    clock({ network }) {
      (wrongClock === 'store' ? database : network).clockOffsetMs = dice.pick(-HOUR_MS, 0, HOUR_MS);
    },
  };
  const choices = Object.entries(actions).flatMap(([action, weight]) => Array<Action>(weight).fill(action as Action));

  for (let count = 0; count < 3; count++) join();
  for (let step = 0; step < 50; step++) {
    perform[dice.pick(...choices)](dice.pick(...world.liveClients));
    await advance(dice.below(paceMs));
  }
}

async function drain(world: World, database: Database) {
  for (const { network } of world.clients) network.faultRate = () => 0;
  const waitFor = async (seconds: number, isDone: () => boolean) => {
    for (let left = seconds; left > 0 && !isDone(); left--) await advance(1000);
    return isDone();
  };
  if (!(await waitFor(200, () => world.isIdle))) world.violations.push('a name stayed taken');
  // Until the last late call has arrived.
  await advance(15_000);
  const leftovers = () => [
    ...database.keys('lock/'),
    ...database.keys('mark/').filter((key) => database.value(key).keepMs === 0),
    ...database.keys('lease/').slice(world.liveClients.length),
  ];
  if (!(await waitFor(150, () => leftovers().length === 0))) world.violations.push(`left behind: ${leftovers()}`);
  const closing = world.liveClients.map(({ locks }) => locks.close());
  await advance(5000);
  await Promise.all(closing);
  if (database.streams.length > 0) world.violations.push('a watch was left running');
}
