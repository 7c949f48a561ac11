import { LockUsageError } from '../errors.js';
import type { StoreClient } from '../session/client.js';
import { quote } from '../util/text.js';

/** False if no holder of the name has the token. */
export function revoke(client: StoreClient, name: string, token: number): Promise<boolean> {
  return client.query(async (connection) => {
    const holder = (await connection.read(name, Infinity)).find((claim) => claim.token === token);
    if (holder === undefined) return false;
    const [, leaseId, seq] = /^([\da-f]{24})-(\d+)$/.exec(holder.id) ?? [];
    if (leaseId !== undefined) return connection.revoke({ name, token, leaseId, seq: Number(seq) });
    throw new LockUsageError(
      `The lock ${quote(name)} is held by another library, which cannot be asked to release it. Stop that program instead.`,
    );
  });
}
