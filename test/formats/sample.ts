import { fileURLToPath } from 'node:url';
import type { Grant } from '../../src/fences/grants.js';
import type { Program } from '../support/programs.js';
import type { TestStore } from '../support/servers/server.js';

/** A sample's files, by name. */
export type Files = Record<string, string | Buffer>;

/** A running server that a sample can be taken from, or was restored to. */
export interface SampleServer extends Pick<TestStore, 'url' | 'stop'> {
  /** For a server whose clock starts ahead, to push its tokens beyond the true time. */
  correctClock?(): void;
  /** Its state, read without fencepost. The server is of no use afterwards. */
  save(): Promise<Files>;
  /** Takes a grant through the store's fence. `entry` is the store's subpath of either version of the package. */
  fence?(entry: any, grant: Grant): Promise<void>;
}

export interface SampledStore {
  readonly needs: readonly Program[];
  /** The subpath that exports its fence. */
  readonly entry?: string;
  /** Starts a server with the sample in this folder, or an empty one. */
  start(folder?: string): Promise<SampleServer>;
}

export function sampleFolder(format: number | string, store: string) {
  return fileURLToPath(new URL(`${format}/${store}`, import.meta.url));
}
