import type { Mode } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';
import type { OwnClaim } from './queues.js';

/** It stores nothing that its request has, since a client may hold many. */
export abstract class BaseOwnClaim implements OwnClaim {
  abstract readonly key: string;
  abstract readonly position: number;
  readonly request: ClaimRequest;
  readonly token: number;
  state: OwnClaim['state'] = 'waiting';
  hint: OwnClaim['hint'];

  constructor(request: ClaimRequest, token: number) {
    this.request = request;
    this.token = token;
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

export class KeyedClaim extends BaseOwnClaim {
  readonly key: string;
  readonly position: number;

  constructor(request: ClaimRequest, key: string, position: number, token: number) {
    super(request, token);
    this.key = key;
    this.position = position;
  }
}
