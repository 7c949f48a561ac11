// What ZooKeeper and etcd store alike, and how it is shown.

import { countHolders } from '../../store/admission.js';
import { type ClaimRequest, claimId, type StoredClaim } from '../../store/contract.js';
import { unknownFormat } from '../../store/format.js';
import { quote } from '../../util/text.js';
import { type Claim, type HandoffHint, parseTag } from './queues.js';

export const FORMAT = '1';
/** The one child of a root that is no lock. No name is encoded like this. */
export const RESERVED = '%fencepost';

export function checkFormat(found: string, root: string): void {
  if (found === FORMAT) return;
  throw unknownFormat(`The locks under ${quote(root)} have format ${quote(found)}`, FORMAT, 'root');
}

/** Undefined for text that is not how `encode` writes any name, such as another program's path. */
export function decodeName(text: string, encode: (name: string) => string): string | undefined {
  try {
    const name = decodeURIComponent(text);
    return name !== '' && encode(name) === text ? name : undefined;
  } catch {
    return undefined;
  }
}

/** The fields of a stored JSON object. Anyone may have written the text, so each field is checked by its reader. */
export function fieldsOf(text: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(text));
  } catch {
    return {};
  }
}

/** NaN for a field that is no number. */
export function numberIn(field: unknown): number {
  return typeof field === 'number' ? field : Number.NaN;
}

function textIn(field: unknown): string {
  return typeof field === 'string' ? field : '';
}

/** The value of a claim. */
export function recordOf(label: string, { seq, memo }: ClaimRequest, more?: object): string {
  return JSON.stringify({ seq, label, memo: memo || undefined, ...more });
}

export function hintIn({ of, ahead }: Record<string, unknown>): HandoffHint | undefined {
  return typeof of === 'string' && Array.isArray(ahead) ? { of, ahead } : undefined;
}

/** An entry with what the server keeps for it. */
export interface ClaimWithData extends Claim {
  readonly token: number;
  readonly value: string;
  /** Where the server records it. */
  readonly since: number | undefined;
}

export function describeQueue(name: string, queue: readonly ClaimWithData[]): StoredClaim[] {
  const holders = countHolders(queue);
  return queue.flatMap(({ key, mode, value, token, since }, index) => {
    const tag = parseTag(key);
    // A place that its client has yet to fill in.
    if (tag && value === '') return [];
    const fields = tag ? fieldsOf(value) : { label: value || 'another library' };
    return {
      name,
      id: tag ? claimId(tag.leaseId, numberIn(fields.seq)) : key,
      label: textIn(fields.label),
      memo: textIn(fields.memo),
      mode,
      since: since ?? (numberIn(fields.since) || Date.now()),
      token: index < holders ? token : undefined,
    };
  });
}
