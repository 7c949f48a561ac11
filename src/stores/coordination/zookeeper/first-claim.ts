import type { Mode } from '../../../store/admission.js';
import type { ClaimRequest } from '../../../store/contract.js';
import type { OwnClaim } from '../queues.js';
import { keyPrefixOf } from './layout.js';

/** What the server appends to the first child of a new node. */
export const FIRST_SEQUENCE = '0000000000';

/** A claim that was created with its container, as nearly all are. It stores the least, since a client may hold many. */
export class FirstClaim implements OwnClaim {
  readonly request: ClaimRequest;
  readonly token: number;
  state: OwnClaim['state'] = 'waiting';
  hint: OwnClaim['hint'];
  readonly #leaseId: string;

  constructor(leaseId: string, request: ClaimRequest, token: number) {
    this.#leaseId = leaseId;
    this.request = request;
    this.token = token;
  }

  get key(): string {
    return keyPrefixOf(this.#leaseId, this.request) + FIRST_SEQUENCE;
  }

  get position(): number {
    return 0;
  }

  get mode(): Mode {
    return this.request.mode;
  }

  get limit(): number {
    return this.request.limit;
  }

  get weight(): number {
    return this.request.weight;
  }
}
