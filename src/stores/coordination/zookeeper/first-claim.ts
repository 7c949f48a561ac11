import type { ClaimRequest } from '../../../store/contract.js';
import { BaseOwnClaim } from '../own-claim.js';
import { keyPrefixOf } from './layout.js';

/** What the server appends to the first child of a new node. */
export const FIRST_SEQUENCE = '0000000000';

/** A claim that was created with its container, as nearly all are. It saves the memory of its key. */
export class FirstClaim extends BaseOwnClaim {
  readonly #leaseId: string;

  constructor(leaseId: string, request: ClaimRequest, token: number) {
    super(request, token);
    this.#leaseId = leaseId;
  }

  get key(): string {
    return keyPrefixOf(this.#leaseId, this.request) + FIRST_SEQUENCE;
  }

  get position(): number {
    return 0;
  }
}
