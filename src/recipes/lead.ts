import { obtain, runHolding } from '../lock/acquire.js';
import type { Handle } from '../lock/handle.js';
import { type LockOptions, parseLockOptions, WAIT_FOREVER } from '../lock/options.js';
import type { Lock } from '../lock/types.js';
import { onAbort } from '../lock/wait-deadline.js';
import type { Broker } from '../session/manager.js';
import { checkCallback, checkName, checkOptions } from '../util/input.js';

/** Options of `lead`. `signal` ends the campaign, and aborts `lock.signal` too. */
export type LeadOptions = Pick<LockOptions, 'signal' | 'memo' | 'maxHold' | 'within' | 'reentrant'>;

const OPTIONS = ['signal', 'memo', 'maxHold', 'within', 'reentrant'] as const;

export async function lead<T>(
  broker: Broker,
  name: string,
  work: (lock: Lock) => T,
  options: LeadOptions | undefined,
): Promise<Awaited<T> | undefined> {
  checkName(name);
  checkCallback(work, 'lead');
  const terms = parseLockOptions(checkOptions(options, OPTIONS), WAIT_FOREVER);
  const { signal } = terms;

  while (!signal?.aborted) {
    let term: Handle | undefined;
    const stopListening = signal && onAbort(signal, () => term?.interrupt(signal.reason));
    try {
      // With no limit on the wait, it is never busy.
      term = (await obtain(broker, name, terms)) as Handle;
      signal?.throwIfAborted();
      const value = await runHolding(term, terms, work);
      if (!term.lossError()) return value;
    } catch (error) {
      if (!term?.lossError() && !isCausedBy(signal, error)) throw error;
    } finally {
      stopListening?.();
      await term?.release();
    }
  }
  return undefined;
}

/** Node's own functions reject with an AbortError whose cause is the signal's reason. */
function isCausedBy(signal: AbortSignal | undefined, error: unknown): boolean {
  return signal?.aborted === true && (error === signal.reason || (error as Error | undefined)?.name === 'AbortError');
}
