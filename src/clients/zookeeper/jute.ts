// Jute, ZooKeeper's encoding: big-endian numbers, and length-prefixed text, lists and frames.

export class Writer {
  #buffer = Buffer.allocUnsafe(512);
  #length = 0;

  int(value: number): this {
    this.#length = this.#withRoom(4).writeInt32BE(value, this.#length);
    return this;
  }

  long(value: bigint): this {
    this.#length = this.#withRoom(8).writeBigInt64BE(value, this.#length);
    return this;
  }

  bool(value: boolean): this {
    this.#length = this.#withRoom(1).writeUInt8(Number(value), this.#length);
    return this;
  }

  text(value: string): this {
    const bytes = this.#withRoom(4 + value.length * 3).write(value, this.#length + 4);
    this.int(bytes).#length += bytes;
    return this;
  }

  bytes(value: Buffer): this {
    const bytes = value.copy(this.#withRoom(4 + value.length), this.#length + 4);
    this.int(bytes).#length += bytes;
    return this;
  }

  frame(write: (out: this) => void): this {
    const start = this.#length;
    write(this.int(0));
    this.#buffer.writeInt32BE(this.#length - start - 4, start);
    return this;
  }

  done(): Buffer {
    return this.#buffer.subarray(0, this.#length);
  }

  #withRoom(bytes: number): Buffer {
    if (this.#length + bytes > this.#buffer.length) {
      const larger = Buffer.allocUnsafe(2 * (this.#length + bytes));
      this.#buffer.copy(larger, 0, 0, this.#length);
      this.#buffer = larger;
    }
    return this.#buffer;
  }
}

export class MalformedReply extends Error {
  override readonly message = 'the server sent something that is not a ZooKeeper reply';
}

export class Reader {
  readonly #frame: Buffer;
  #offset = 0;

  constructor(frame: Buffer) {
    this.#frame = frame;
  }

  /** Skips some bytes, and gives their offset. */
  skip(bytes: number): number {
    if (bytes < 0 || this.#offset + bytes > this.#frame.length) throw new MalformedReply();
    this.#offset += bytes;
    return this.#offset - bytes;
  }

  int(): number {
    return this.#frame.readInt32BE(this.skip(4));
  }

  long(): bigint {
    return this.#frame.readBigInt64BE(this.skip(8));
  }

  /** A long that is a time or a zxid. A zxid stays exact for two million elections. */
  number(): number {
    const value = this.int() * 2 ** 32 + (this.int() >>> 0);
    if (!Number.isSafeInteger(value)) throw new MalformedReply();
    return value;
  }

  bytes(): Buffer {
    return this.#frame.subarray(this.skip(this.#count()), this.#offset);
  }

  text(): string {
    return this.#frame.toString('utf8', this.skip(this.#count()), this.#offset);
  }

  /** Does not preallocate, since the count may be false. */
  texts(): string[] {
    const texts: string[] = [];
    for (let left = this.#count(); left > 0; left--) texts.push(this.text());
    return texts;
  }

  /** -1 stands for null. */
  #count(): number {
    const count = this.int();
    if (count < -1) throw new MalformedReply();
    return Math.max(count, 0);
  }
}
