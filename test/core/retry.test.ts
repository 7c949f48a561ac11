import { expect, test } from 'vitest';
import { retryUntil } from '../../src/util/retry.js';

test("when the last attempt times out, the error gives an earlier attempt's reason", async () => {
  let attempts = 0;
  const attempt = () => (attempts++ === 0 ? Promise.reject(new Error('too few replicas')) : new Promise(() => {}));
  await expect(retryUntil('redis', attempt, 1500)).rejects.toThrow('too few replicas');
  expect(attempts).toBe(2);
});
