import type { SessionManager } from '../session/manager.js';

const MIN_POLL_MS = 50;
const MAX_POLL_MS = 1000;

/** One name's poll, shared by all of a client's callers that wait for it. */
interface Poll {
  readonly marked: AbortController;
  callers: number;
  timer: NodeJS.Timeout | undefined;
}

const pollsByClient = new WeakMap<SessionManager, Map<string, Poll>>();

/** Without the lock, false may be out of date. True always means that the job has succeeded. */
export async function isMarked(sessions: SessionManager, name: string): Promise<boolean> {
  const hasMark = await (await sessions.session()).isMarked(name);
  if (hasMark) announceMark(sessions, name);
  return hasMark;
}

/** Tells this client's waiting callers that the job has succeeded. */
export function announceMark(sessions: SessionManager, name: string): void {
  const polls = pollsByClient.get(sessions);
  const poll = polls?.get(name);
  polls?.delete(name);
  poll?.marked.abort();
}

/** Polls until `stop` is called. The signal aborts when the name has a mark. */
export function pollMark(
  sessions: SessionManager,
  name: string,
  keepMs: number,
): { readonly signal: AbortSignal; stop(): void } {
  const polls = pollsByClient.get(sessions) ?? new Map<string, Poll>();
  pollsByClient.set(sessions, polls);
  const poll = polls.get(name) ?? { marked: new AbortController(), callers: 0, timer: undefined };
  const pollMs = Math.max(MIN_POLL_MS, Math.min(MAX_POLL_MS, keepMs / 2));
  const schedule = (): void => {
    if (polls.get(name) !== poll) return;
    // Names are read in the same turn, and so in one batch.
    const delayMs = pollMs - (performance.now() % pollMs);
    poll.timer = setTimeout(() => isMarked(sessions, name).then(schedule, schedule), delayMs).unref();
  };
  if (poll.callers++ === 0) {
    polls.set(name, poll);
    schedule();
  }
  const stop = (): void => {
    if (--poll.callers > 0) return;
    clearTimeout(poll.timer);
    if (polls.get(name) === poll) polls.delete(name);
  };
  return { signal: poll.marked.signal, stop };
}
