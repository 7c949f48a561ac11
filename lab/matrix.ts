import { startRedis } from '../test/support/servers/redis.js';
import { type Cell, type CellResult, runCell } from './cell.js';
import { LIMIT_FAULTS } from './faults/limits.js';
import { MATRIX_FAULTS } from './faults/matrix.js';
import { FaultNotInjectedError } from './harness/confirm.js';
import { type Deployment, STORES, type StoreName } from './harness/deployment.js';
import { SUBJECTS } from './subjects/index.js';

const MAX_INJECTION_ATTEMPTS = 3;

export const FAULTS = [...MATRIX_FAULTS, ...LIMIT_FAULTS];

export const CELLS: readonly Cell[] = FAULTS.flatMap((fault) =>
  SUBJECTS.filter(
    ({ store, library }) => fault.stores.includes(store) && (library === 'fencepost' || !fault.limitCase),
  ).map((subject) => ({ ...subject, fault })),
);

export interface MatrixOptions {
  readonly seed: number;
  readonly leaseMs: number;
  /** How many cells run at once. */
  readonly jobs: number;
  onResult?(result: CellResult): void;
  /** Called for each attempt that could not be run or checked. Without it, a cell's last such attempt rejects. */
  onError?(cell: Cell, error: unknown): void;
}

/** The results are in the order of the cells. One that could not be run has none. */
export async function runMatrix(cells: readonly Cell[], options: MatrixOptions): Promise<CellResult[]> {
  const { seed, leaseMs, jobs, onResult, onError } = options;
  const bank = await startRedis();
  const shared = new Map<StoreName, Promise<Deployment>>();

  async function attempt(cell: Cell): Promise<CellResult> {
    const { store, fault } = cell;
    const starting = (fault.clientsOnly && shared.get(store)) || STORES[store].start();
    if (fault.clientsOnly) shared.set(store, starting);
    const deployment = await starting;
    try {
      return await runCell(cell, deployment, { seed, leaseMs, bankPort: bank.port });
    } finally {
      if (!fault.clientsOnly) await deployment.stop();
    }
  }

  // Retry only if the fault never took effect. A run that completes is never repeated, whatever its result.
  async function run(cell: Cell, attemptsLeft: number): Promise<CellResult | undefined> {
    try {
      const result = await attempt(cell);
      onResult?.(result);
      return result;
    } catch (cause) {
      onError?.(cell, cause);
      if (cause instanceof FaultNotInjectedError && attemptsLeft > 1) return run(cell, attemptsLeft - 1);
      if (!onError) throw cause;
    }
  }

  const results: (CellResult | undefined)[] = [];
  const queue = cells.entries();
  async function work(): Promise<void> {
    for (const [index, cell] of queue) results[index] = await run(cell, MAX_INJECTION_ATTEMPTS);
  }
  try {
    await Promise.all(Array.from({ length: jobs }, work));
    return results.filter((result) => result !== undefined);
  } finally {
    await Promise.allSettled([
      bank.stop(),
      ...Array.from(shared.values(), async (deployment) => (await deployment).stop()),
    ]);
  }
}
