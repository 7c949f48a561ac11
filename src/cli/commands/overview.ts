import { type Flags, STORE_FLAGS } from '../arguments.js';
import { EXIT, printError } from '../output.js';

export const help = `Usage: fencepost COMMAND [options]

Fenced, fair locks for the processes of one machine or of a fleet.

Commands:
  run NAME -- COMMAND      run a command while holding a lock
  ls [PREFIX]              list the locks in use
  show NAME                show a lock's holders and its queue
  revoke NAME --token N    ask a holder to let go
  doctor                   check the store and its settings
  schema mysql|postgres    print the statements that create the tables

Options:
  -h, --help               this text; after a command, that command's options
  -V, --version            the version

The store is --store URL, FENCEPOST_URL in the environment, or --local, which
needs no server and covers this user on this machine.

Examples:
  fencepost run --local backup -- ./backup.sh
  fencepost run -n --store redis://cache deploy -- ./deploy.sh
  fencepost ls --store postgres://db/app --watch`;

export const flags: Flags = STORE_FLAGS;

export async function execute(): Promise<number> {
  printError(`Name a command.\n\n${help}`);
  return EXIT.usage;
}
