// The queue as the docs describe it, with none of the core's code.

export interface LockKind {
  mode?: 'shared';
  limit?: number;
}

/** Whether all of these may hold one name at the same time. */
export function mayHoldTogether(kinds: readonly LockKind[]): boolean {
  return (
    kinds.length <= 1 ||
    kinds.every(({ mode }) => mode === 'shared') ||
    kinds.every(({ limit = 0 }) => kinds.length <= limit)
  );
}

export type State = 'waiting' | 'held' | 'busy' | 'refused' | 'ended';

/** Calls are numbered from 0, in the order made. */
export class Reference {
  readonly #calls: { name: string; kind: LockKind; outcome?: State }[] = [];

  acquire(name: string, kind: LockKind, waits: boolean) {
    const limits = this.queue(name).map((id) => this.#calls[id].kind.limit);
    const id = this.#calls.push({ name, kind }) - 1;
    if (kind.limit && limits.some((limit) => limit && limit !== kind.limit)) this.#calls[id].outcome = 'refused';
    else if (!waits && this.state(id) === 'waiting') this.#calls[id].outcome = 'busy';
  }

  end(id: number) {
    this.#calls[id].outcome ??= 'ended';
  }

  queue(name: string): number[] {
    return this.#calls.flatMap((call, id) => (call.name === name && !call.outcome ? [id] : []));
  }

  state(id: number): State {
    const { name, outcome } = this.#calls[id];
    const upToHere = this.queue(name).filter((other) => other <= id);
    return outcome ?? (mayHoldTogether(upToHere.map((other) => this.#calls[other].kind)) ? 'held' : 'waiting');
  }
}
