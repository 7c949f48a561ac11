import { LockUsageError } from '../errors.js';
import { reasonOf } from '../util/text.js';

/** For `import('pg').catch(missingDriver('pg'))`. Bundlers tolerate a missing package if its import has a catch. */
export function missingDriver(name: string): (cause: unknown) => never {
  return (cause) => {
    const reason = reasonOf(cause).split('\n')[0];
    throw new LockUsageError(`This store needs the package ${name}: run "npm install ${name}". (${reason})`, { cause });
  };
}
