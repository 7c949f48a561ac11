import type { Broker } from '../core/broker.js';
import type { Handle } from '../core/handle.js';
import { checkCallback, checkName, checkOptions } from '../core/input.js';
import type { Lock } from '../core/lock.js';
import { obtain, runHolding } from '../core/obtain.js';
import { onAbort } from '../core/patience.js';
import { type LockOptions, parseTerms, WAIT } from '../core/terms.js';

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
  const terms = parseTerms(checkOptions(options, OPTIONS), WAIT);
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
