interface Event {
  readonly at: number;
  run: (() => void) | undefined;
}

/** Simulated time and seeded chance. While it runs, timers, clocks and `Math.random` are its own. */
export class World {
  now = 0;
  /** Latest first. */
  readonly #events: Event[] = [];
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1) || 1;
  }

  /** Xorshift. */
  random = () => {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return (this.#state >>> 0) / 2 ** 32;
  };

  between = (least: number, most: number) => least + this.random() * (most - least);
  chance = (odds: number) => this.random() < odds;
  pick = <T>(items: readonly T[]) => items[Math.floor(this.random() * items.length)];
  sleep = (ms: number) => new Promise<void>((resolve) => this.after(ms, resolve));

  after(ms: number, run: () => void) {
    const event = { at: this.now + ms, run, ref: () => event, unref: () => event, hasRef: () => false };
    const later = this.#events.findLastIndex(({ at }) => at > event.at);
    this.#events.splice(later + 1, 0, event);
    return event;
  }

  /** Gives false if `story` has not ended by `limitMs`. */
  async run(story: () => Promise<unknown>, limitMs: number) {
    const cancel = (event?: Event) => {
      if (event) event.run = undefined;
    };
    const restore = [
      replace(globalThis, {
        setTimeout: (run: () => void, ms = 0) => this.after(Math.max(ms, 1), run),
        setImmediate: (run: () => void) => this.after(0, run),
        // The core's only interval does nothing but keep the process alive.
        setInterval: () => this.after(0, () => {}),
        clearTimeout: cancel,
        clearInterval: cancel,
      }),
      replace(performance, { now: () => this.now }),
      replace(Date, { now: () => this.now }),
      replace(Math, { random: this.random }),
    ];
    try {
      let isOver = false;
      const told = story().finally(() => (isOver = true));
      told.catch(() => {});
      while (this.now < limitMs) {
        // A tick that is asked for from a promise runs once every other promise has had its turn.
        await null;
        await new Promise((resolve) => process.nextTick(resolve));
        if (isOver) return await told.then(() => true);
        let event = this.#events.pop();
        while (event && !event.run) event = this.#events.pop();
        if (!event) break;
        this.now = event.at;
        event.run?.();
      }
      return false;
    } finally {
      for (const undo of restore) undo();
    }
  }
}

function replace(target: any, members: Record<string, unknown>) {
  const originals = Object.fromEntries(Object.keys(members).map((name) => [name, target[name]]));
  Object.assign(target, members);
  return () => Object.assign(target, originals);
}
