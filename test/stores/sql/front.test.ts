import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { countHolders } from '../../../src/store/admission.js';
import type { ClaimRequest } from '../../../src/store/contract.js';
import { seeded } from '../../support/scale.js';
import { startSqlite } from '../../support/servers/sqlite.js';
import { ask, Stage } from './stage.js';

const store = startSqlite();
afterAll(() => store.stop());

const kind = fc.constantFrom(
  { mode: 'exclusive', limit: 0 } as const,
  { mode: 'shared', limit: 0 } as const,
  { mode: 'semaphore', limit: 3 } as const,
);

test('what is read from the front of a queue agrees with the admission rule', async () => {
  const stage = new Stage(store.url());
  const { lease } = await stage.bareLease();
  let seq = 0;
  const steps = fc.array(fc.oneof(fc.nat(), fc.array(kind, { minLength: 1, maxLength: 5 })), { size: 'medium' });
  const agrees = fc.asyncProperty(steps, async (steps) => {
    const name = `job${seq}`;
    const queue: ClaimRequest[] = [];
    for (const step of steps) {
      if (typeof step === 'number') await lease.remove(queue.splice(step % (queue.length || 1), 1));
      else {
        const asks = step.map((kind) => ask(++seq, name, kind));
        const outcomes = await lease.add(asks);
        for (const [index, ask] of asks.entries()) Object.assign(ask, { held: outcomes[index]!.state === 'held' });
        queue.push(...asks);
      }
      const waiting = queue.filter((claim: any) => !claim.held);
      const outcomes = await lease.check(waiting);
      for (const [index, ask] of waiting.entries()) Object.assign(ask, { held: outcomes[index]!.state === 'held' });
      expect(queue.map((claim: any) => claim.held)).toEqual(queue.map((_, place) => place < countHolders(queue)));
    }
  });
  await fc.assert(agrees, seeded(40)).finally(() => stage.end());
});
