import type { ClaimRequest } from './contract.js';

/** What a call with no options asks for. */
export const PLAIN_CLAIM: Omit<ClaimRequest, 'seq' | 'name'> = {
  mode: 'exclusive',
  limit: 0,
  weight: 1,
  memo: '',
  mayQueue: true,
  isDetachable: false,
};
