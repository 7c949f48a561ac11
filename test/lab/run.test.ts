// A short seeded run. It leaves out the published peers and the pictures, which need the lab's own dependencies.

import { test } from 'vitest';
import { failures } from '../../lab/cell.js';
import { programsFor } from '../../lab/harness/deployment.js';
import { CELLS, runMatrix } from '../../lab/matrix.js';
import { runSoak } from '../../lab/soak.js';
import { describeNeeding } from '../needs.js';
import { SEED } from '../support/scale.js';

const seed = 2026 + SEED;

// The lease is longer than the lab's, so that a loaded machine still has time to produce an overlap within it.
async function run(fault, library, store) {
  const cells = CELLS.filter((cell) => cell.fault.name === fault && cell.library === library && cell.store === store);
  const [result] = await runMatrix(cells, { seed, leaseMs: 3000, jobs: 1 });
  return result!;
}

describeNeeding('the fault lab', programsFor(['redis', 'mysql']), () => {
  const slow = { concurrent: true, timeout: 150_000 };

  test.for([
    ['restart', 'set-nx-ex', 'redis'],
    ['server-clock', 'plain-redlock', 'redlock'],
    ['server-clock', 'unique-key-table', 'mysql'],
  ])('flags %s for the textbook lock %s', slow, async ([fault, library, store], { expect }) => {
    const { findings } = await run(fault, library, store);
    expect(findings.overlaps).not.toEqual([]);
    expect(findings.byGuard.token).toBeUndefined();
    expect(findings.byGuard.id!.lost).toEqual([]);
  });

  test('flags fencepost after a restart with grace=0, and not with the default', slow, async ({ expect }) => {
    const [off, on] = await Promise.all(['grace-off', 'grace-on'].map((fault) => run(fault, 'fencepost', 'redis')));
    expect(off.findings.overlaps).not.toEqual([]);
    expect(failures(on)).toEqual([]);
    expect(on.recoveryMs).toBeGreaterThan(on.detectionMs!);
  });

  test("shows that only a guard stops a frozen holder's write", slow, async ({ expect }) => {
    const result = await run('freeze', 'fencepost', 'sqlite');
    expect(failures(result)).toEqual([]);
    expect(result.findings.byGuard.none!.lost).not.toEqual([]);
    expect(result.findings.byGuard.token).toMatchObject({ lost: [], refused: 1 });
  });

  test('finds nothing wrong in a short soak of Redlock', slow, async ({ expect }) => {
    const { failures, faults, history } = await runSoak('redlock', { seed, leaseMs: 2000, durationMs: 20_000 });
    expect(failures).toEqual([]);
    expect(Object.keys(faults)).not.toEqual([]);
    expect(history.holds).not.toEqual([]);
  });
});
