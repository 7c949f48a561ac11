/** Enough for the names of a million locks. */
export const MAX_REPLY_BYTES = 64 * 1024 * 1024;

/** Splits a stream into length-prefixed frames. It buffers only what has arrived, so a false length costs nothing. */
export function frameDecoder(headerBytes: number, onFrame: (frame: Buffer) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let buffered = 0;
  let needed = 0;
  return (chunk) => {
    chunks.push(chunk);
    buffered += chunk.length;
    if (buffered < needed) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (;;) {
      needed = headerBytes + (rest.length < headerBytes ? 0 : rest.readUIntBE(0, headerBytes));
      if (needed > MAX_REPLY_BYTES) throw new Error('the reply is too long, or is not in the expected protocol');
      if (rest.length < needed) break;
      onFrame(rest.subarray(headerBytes, needed));
      rest = rest.subarray(needed);
    }
    chunks = rest.length > 0 ? [rest] : [];
    buffered = rest.length;
  };
}
