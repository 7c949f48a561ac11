// A client in a process of its own: node client.mjs SETTINGS. It tries one lock, and prints "held" or "busy".

const { url, namespace, lease, name = 'job', ending = 'exit', hrtime, user, reads } = JSON.parse(process.argv[2]);

// As under Bun and Deno; or as in a container, where every process starts at the same uptime.
if (hrtime !== undefined) {
  const real = process.hrtime.bigint;
  const start = real() - BigInt(Math.round((process.uptime() + hrtime) * 1e9));
  process.hrtime.bigint = () => real() - start;
}

const { connect } = await import('fencepost');
const reader = reads && (await import('../../../dist/connect.js'));
if (user) {
  // The code may be in a folder that the other user cannot read, so all of it is loaded first.
  await (await connect(`sqlite:${user.scratch}`)).close();
  process.umask(user.umask);
  process.setgroups(user.groups);
  process.setgid(user.id);
  process.setuid(user.id);
}

if (reads) {
  const locks = await reader.openLocks(url, { namespace }, 'on demand');
  console.log((await locks.list()).map(({ name }) => name).join());
  await locks.close();
} else {
  const locks = await connect(url, { namespace, lease });
  const lock = await locks.tryAcquire(name);
  if (lock && user) await locks.once(`${name} by ${user.id}`, { keep: '1h' }, () => {});
  console.log(lock ? 'held' : 'busy');
  if (ending === 'die') process.kill(process.pid, 'SIGKILL');
  if (ending === 'exit') await locks.close();
}
