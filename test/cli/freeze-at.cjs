// Preloaded into `fencepost run`, to freeze it at the step that FREEZE_AT names.
const childProcess = require('node:child_process');
const { writeSync } = require('node:fs');

function step(name) {
  if (name !== process.env.FREEZE_AT) return;
  process.env.FREEZE_AT = '';
  writeSync(1, 'frozen\n');
  process.kill(process.pid, 'SIGSTOP');
}

function before(stream, method, name) {
  const original = stream[method].bind(stream);
  stream[method] = (...args) => {
    step(name);
    return original(...args);
  };
}

const { spawn } = childProcess;
childProcess.spawn = (...args) => {
  const child = spawn(...args);
  const startPipe = child.stdio[3];
  if (startPipe) {
    step('spawned');
    before(startPipe, 'end', 'starting');
  } else {
    before(child.stdin, 'write', 'arming');
  }
  return child;
};
require('node:module').syncBuiltinESMExports();
