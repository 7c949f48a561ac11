import { connect } from 'fencepost';
import { increment } from './counter.js';

export type Command = { task: 'add unlocked' | 'add locked'; times: number } | { task: 'hold' };
/** One entry for each grant: its token, its time, and the count that its holder wrote. */
export type Report = { token: number; at: number; wrote?: number }[];

const [file = '', name = '', lease] = process.argv.slice(2);
const locks = await connect(process.env.FENCEPOST_URL, { lease });

async function execute(command: Command): Promise<Report> {
  if (command.task === 'hold') return [{ token: (await locks.acquire(name)).token, at: Date.now() }];
  const report: Report = [];
  for (let done = 0; done < command.times; done++) {
    if (command.task === 'add unlocked') await increment(file);
    else {
      await locks.withLock(name, async ({ token }) => {
        report.push({ token, at: Date.now(), wrote: await increment(file) });
      });
    }
  }
  return report;
}

process.on('message', async (command: Command) => process.send?.(await execute(command)));
process.on('disconnect', () => locks.close());
process.send?.([]);
