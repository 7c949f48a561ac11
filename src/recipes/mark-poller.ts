import type { Broker } from '../core/broker.js';

const POLL_MS = 1000;

/** One name's poll, shared by all of a client's callers that wait for it. */
interface Poll {
  readonly marked: AbortController;
  callers: number;
  timer: NodeJS.Timeout | undefined;
}

const pollsByClient = new WeakMap<Broker, Map<string, Poll>>();

/** Without the lock, false may be out of date. True always means that the job has succeeded. */
export async function isMarked(broker: Broker, name: string): Promise<boolean> {
  return (await broker.ledger()).isMarked(name);
}

/** Polls until `stop` is called. The signal aborts when the name has a mark. */
export function pollMark(broker: Broker, name: string): { readonly signal: AbortSignal; stop(): void } {
  const polls = pollsByClient.get(broker) ?? new Map<string, Poll>();
  pollsByClient.set(broker, polls);
  const poll = polls.get(name) ?? { marked: new AbortController(), callers: 0, timer: undefined };
  const end = (): void => {
    clearTimeout(poll.timer);
    if (polls.get(name) === poll) polls.delete(name);
  };
  const schedule = (): void => {
    // All names are read in the same turn, and so in one batch.
    poll.timer = setTimeout(() => void read(), POLL_MS - (performance.now() % POLL_MS)).unref();
  };
  const read = async (): Promise<void> => {
    if (await isMarked(broker, name).catch(() => false)) {
      end();
      poll.marked.abort();
    } else if (poll.callers > 0) schedule();
  };
  if (poll.callers++ === 0) {
    polls.set(name, poll);
    schedule();
  }
  return { signal: poll.marked.signal, stop: () => --poll.callers === 0 && end() };
}
