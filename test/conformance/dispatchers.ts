// Ways in which an application runs one caller's work in another's async context.

import { EventEmitter } from 'node:events';

export interface Dispatcher {
  /** Called under the lock. It causes the submitted work to start, and does not wait for it. */
  useAsHolder(): unknown;
  /** Called by another caller, outside any lock. */
  submit<T>(work: () => Promise<T>): Promise<T>;
}

/** `register` stores the function that starts the work, and `useAsHolder` causes it to be called. */
function dispatcher(register: (start: () => void) => unknown, useAsHolder: () => unknown): Dispatcher {
  return { useAsHolder, submit: (work) => new Promise((resolve) => register(() => resolve(work()))) };
}

export const DISPATCHERS: Record<string, () => Dispatcher> = {
  'a task queue'() {
    const tasks: (() => void)[] = [];
    const runOwnTask = async () => {
      await new Promise(setImmediate);
      tasks.shift()?.();
    };
    return dispatcher((start) => tasks.push(start), runOwnTask);
  },
  "a pool's callback"() {
    const waiting: (() => void)[] = [];
    const giveConnectionBack = () => process.nextTick(() => waiting.shift()?.());
    return dispatcher((start) => waiting.push(start), giveConnectionBack);
  },
  'an event listener'() {
    const events = new EventEmitter();
    return dispatcher(
      (start) => events.once('changed', start),
      () => events.emit('changed'),
    );
  },
  'a timer begun under the lock'() {
    const batch: (() => void)[] = [];
    const flushSoon = () => void setTimeout(() => batch.shift()?.(), 1);
    return dispatcher((start) => batch.push(start), flushSoon);
  },
};
