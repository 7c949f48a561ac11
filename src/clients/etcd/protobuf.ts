// The subset of Protocol Buffers that etcd's messages need: varints and length-delimited fields.

/** A Latin-1 string with one byte in each character, so that fields can be joined with `+`. */
export type Bytes = string;

const VARINT = 0;
const LENGTH_DELIMITED = 2;

export function utf8(text: string): Bytes {
  return Buffer.byteLength(text) === text.length ? text : Buffer.from(text).toString('latin1');
}

function varint(value: number): Bytes {
  if (value < 128) return String.fromCharCode(value);
  return String.fromCharCode((value % 128) + 128) + varint(Math.floor(value / 128));
}

/** `value` is a safe integer, not below 0. */
export function int(field: number, value: number): Bytes {
  return varint(field * 8 + VARINT) + varint(value);
}

/** A length-delimited field: bytes, or a nested message. */
export function sized(field: number, value: Bytes): Bytes {
  return varint(field * 8 + LENGTH_DELIMITED) + varint(value.length) + value;
}

function malformed(): Error {
  return new Error('the server sent something that is not an etcd reply');
}

/** A received message. A missing field reads as 0 or empty. */
export class Message {
  readonly #buffer: Buffer;
  /** Three numbers for each field: tag, value and 0 for a varint, or else tag, start and end. */
  readonly #fields: number[] = [];
  #offset: number;

  constructor(buffer: Buffer, start = 0, end = buffer.length) {
    this.#buffer = buffer;
    this.#offset = start;
    while (this.#offset < end) {
      const [tag, value] = [this.#varint(), this.#varint()];
      if (tag % 8 === VARINT) this.#fields.push(tag, value, 0);
      else if (tag % 8 === LENGTH_DELIMITED) {
        this.#fields.push(tag, this.#offset, this.#offset + value);
        this.#offset += value;
      } else throw malformed();
    }
    if (this.#offset > end) throw malformed();
  }

  /** Rounded above 2^53, and -1 for any negative number. */
  int(field: number): number {
    const value = this.uint(field);
    return value >= 2 ** 63 ? -1 : value;
  }

  uint(field: number): number {
    return this.#all(field * 8 + VARINT, (value) => value).at(-1) ?? 0;
  }

  text(field: number): string {
    return this.texts(field).at(-1) ?? '';
  }

  texts(field: number): string[] {
    return this.#all(field * 8 + LENGTH_DELIMITED, (start, end) => this.#buffer.toString('utf8', start, end));
  }

  message(field: number): Message {
    return this.messages(field)[0] ?? new Message(this.#buffer, 0, 0);
  }

  messages(field: number): Message[] {
    return this.#all(field * 8 + LENGTH_DELIMITED, (start, end) => new Message(this.#buffer, start, end));
  }

  #all<T>(tag: number, read: (first: number, second: number) => T): T[] {
    const fields = this.#fields;
    const found: T[] = [];
    for (let at = 0; at < fields.length; at += 3) {
      if (fields[at] === tag) found.push(read(fields[at + 1] as number, fields[at + 2] as number));
    }
    return found;
  }

  #varint(): number {
    for (let value = 0, scale = 1; scale < 2 ** 64; scale *= 128) {
      const byte = this.#buffer[this.#offset++];
      if (byte === undefined) break;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw malformed();
  }
}
