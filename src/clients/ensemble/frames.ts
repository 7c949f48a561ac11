/** Enough for the names of a million locks. */
export const MAX_REPLY_BYTES = 64 * 1024 * 1024;

/** Splits a stream into length-prefixed frames. It buffers only what has arrived, so a false length costs nothing. */
export class FrameDecoder {
  readonly #headerBytes: number;
  #chunks: Buffer[] = [];
  #buffered = 0;
  #needed = 0;

  constructor(headerBytes: number) {
    this.#headerBytes = headerBytes;
  }

  push(chunk: Buffer, onFrame: (frame: Buffer) => void): void {
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    if (this.#buffered < this.#needed) return;
    const header = this.#headerBytes;
    let rest = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    for (;;) {
      this.#needed = header + (rest.length < header ? 0 : rest.readUIntBE(0, header));
      if (this.#needed > MAX_REPLY_BYTES) throw new Error('the reply is too long, or is not in the expected protocol');
      if (rest.length < this.#needed) break;
      onFrame(rest.subarray(header, this.#needed));
      rest = rest.subarray(this.#needed);
    }
    this.#chunks = rest.length > 0 ? [rest] : [];
    this.#buffered = rest.length;
  }
}
