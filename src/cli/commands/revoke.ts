import { LockUsageError } from '../../errors.js';
import { checkName } from '../../util/input.js';
import { quote } from '../../util/text.js';
import { type Arguments, expectOperands, type Flags, parseInteger, STORE_FLAGS } from '../arguments.js';
import { EXIT, print, printError } from '../output.js';
import { STORE_HELP, withReader } from '../store.js';

export const help = `Usage: fencepost revoke [options] NAME --token N

Asks a holder of the lock NAME to let go. It learns of that at its next renewal.
The next in line enters when it has stopped, or a lease later.

Options:
      --token N            the holder's token, from ls or show, so that a newer
                           holder is never revoked by mistake

${STORE_HELP}

Exit status: 0 once the request is recorded, 1 if no holder has that token.

Example:
  fencepost revoke --local backup --token 42`;

export const flags: Flags = { ...STORE_FLAGS, token: { type: 'string' } };

export async function execute(args: Arguments): Promise<number> {
  expectOperands(args, 1, 1, help);
  const name = checkName(args.operands[0]);
  const tokenText = args.options.get('token');
  if (tokenText === undefined) throw new LockUsageError('revoke needs --token N. "fencepost show" gives the token.');
  const token = parseInteger(tokenText, '--token', 0);
  if (!(await withReader(args, (locks) => locks.revoke(name, { token })))) {
    printError(`No holder of ${quote(name)} has the token ${token}.`);
    return EXIT.no;
  }
  await print(`Revoked token ${token} of ${quote(name)}. The next in line enters once the holder has stopped.`);
  return 0;
}
