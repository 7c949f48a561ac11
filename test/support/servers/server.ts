/** A throwaway store on loopback: one server, or several that act as one. */
export interface TestStore {
  /** Every port that a client talks to. Empty for a store with no network. */
  readonly ports: readonly number[];
  /** A URL for `connect`. `route` gives the port to use in place of each real one, such as a proxy's. */
  url(route?: (port: number) => number): string;
  /** How many records (fields, rows, nodes or keys) the namespace has, read without fencepost. */
  size(namespace: string): Promise<number>;
  /** Kills every server, and waits until they serve again, with whatever they had saved. */
  restart?(): Promise<void>;
  /** The same, but they come back as if newly installed. An embedded store has its files deleted. */
  restartEmpty?(): Promise<void>;
  /** Puts every server's wall clock this far ahead of the true time, at once. `withOwnClock` adds it. */
  setClock?(offsetMs: number): void;
  /** Ends the servers and deletes their files. */
  stop(): Promise<void>;
}

export interface RestartableStore extends TestStore {
  restart(): Promise<void>;
  restartEmpty(): Promise<void>;
}
