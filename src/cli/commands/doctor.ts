import type { Health } from '../../admin/diagnose.js';
import { escapeControls } from '../../util/text.js';
import { type Arguments, expectOperands, type Flags, STORE_FLAGS } from '../arguments.js';
import { EXIT, print, toJson } from '../output.js';
import { STORE_HELP, withLocks } from '../store.js';
import { table } from '../table.js';

export const help = `Usage: fencepost doctor [options]

Takes and releases a test lock, measures the round trip and the clock
difference, and reports each setting that weakens a promise, with its fix.

Options:
      --lease DURATION     the lease that your clients ask for (default 10s)
      --json               the report, on one line

${STORE_HELP}

Exit status: 0 if there are at most warnings, 1 on a fault, 69 if the store
cannot be reached.

Example:
  fencepost doctor --store redis://cache:6379`;

export const flags: Flags = { ...STORE_FLAGS, json: { type: 'boolean' }, lease: { type: 'string' } };

export async function execute(args: Arguments): Promise<number> {
  expectOperands(args, 0, 0, help);
  const health = await withLocks(args, 'on demand', (locks) => locks.diagnose());
  await print(args.options.has('json') ? toJson(health) : describe(health));
  return health.findings.some(({ level }) => level === 'fault') ? EXIT.no : 0;
}

function describe({ store, server, roundTripMs, clockAheadMs, findings }: Health): string {
  const facts = [
    ['Store', `${store} (${server})`],
    ['Round trip', `${roundTripMs.toFixed(1)} ms`],
  ];
  if (clockAheadMs !== undefined) {
    const side = clockAheadMs < 0 ? 'behind' : 'ahead of';
    facts.push(['Clock', `${Math.round(Math.abs(clockAheadMs))} ms ${side} this machine's`]);
  }
  const paragraphs = findings.map(
    ({ level, problem, mend }) => `${level}: ${escapeControls(problem)}\n  mend: ${escapeControls(mend)}`,
  );
  return [table(facts).join('\n'), ...(findings.length > 0 ? paragraphs : ['No problem found.'])].join('\n\n');
}
