/** Enough for the names of a million locks. */
export const MAX_REPLY_BYTES = 64 * 1024 * 1024;

/** Cuts a stream into frames that each start with their length. It keeps only what has arrived, whatever is claimed. */
export class FrameDecoder {
  readonly #headBytes: number;
  #chunks: Buffer[] = [];
  #have = 0;
  #need = 0;

  constructor(headBytes: number) {
    this.#headBytes = headBytes;
  }

  push(chunk: Buffer, onFrame: (frame: Buffer) => void): void {
    this.#chunks.push(chunk);
    this.#have += chunk.length;
    if (this.#have < this.#need) return;
    const head = this.#headBytes;
    let rest = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    for (;;) {
      this.#need = head + (rest.length < head ? 0 : rest.readUIntBE(0, head));
      if (this.#need > MAX_REPLY_BYTES) throw new Error('the reply is too long, or is not in the expected protocol');
      if (rest.length < this.#need) break;
      onFrame(rest.subarray(head, this.#need));
      rest = rest.subarray(this.#need);
    }
    this.#chunks = rest.length > 0 ? [rest] : [];
    this.#have = rest.length;
  }
}
