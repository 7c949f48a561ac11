// A daily job that every host's scheduler starts, and one host runs.
//
//   FENCEPOST_URL=sqlite:locks.db npx tsx examples/scheduled-job.ts [DAY]

import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'fencepost';

// Schedule it away from midnight UTC, so that hosts whose clocks differ a little agree on the day.
const day = process.argv[2] ?? new Date().toISOString().slice(0, 10);

await using locks = await connect(process.env.FENCEPOST_URL);

// A plain lock is not enough: a host that starts after the job has finished would run it again.
// The day is in the name, and the mark is kept for longer than any host could be late.
// A host that finds the job running waits for the outcome, and takes over if the job fails.
const result = await locks.once(`report:${day}`, { keep: '2d' }, async (lock) => {
  await sleep(50, undefined, { signal: lock.signal }); // the work, which may be repeated after a crash
  return `Sent the report for ${day}.`;
});

console.log(result.ran ? result.value : `The report for ${day} has been sent already.`);
