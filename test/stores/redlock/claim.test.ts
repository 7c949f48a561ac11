import { expect, test } from 'vitest';
import { Batch } from '../../../src/stores/redlock/batch.js';
import { Claim } from '../../../src/stores/redlock/claim.js';
import { decide } from '../../../src/stores/redlock/decide.js';

// Too narrow a race for the simulation to meet in its usual number of schedules.
test('a grant that was given back does not count again when the answer to its raise arrives', () => {
  const claim = new Claim({ seq: 1, name: 'job', mode: 'exclusive', limit: 0, memo: '', mayQueue: true }, 100);
  claim.record(0, { state: 'held', value: 100 });
  claim.record(1, { state: 'held', value: 105 });
  claim.adoptHighestToken();
  expect(claim.updateFor(0)).toMatchObject({ token: 105 });

  claim.yieldAt(0);
  expect(claim.updateFor(0)).toMatchObject({ yieldUpTo: 105 });
  claim.record(0, { state: 'held', value: 105 });
  expect(claim.isGrantedBy(0)).toBe(false);
  claim.record(0, { state: 'held', value: 106 });
  expect(claim.isGrantedBy(0)).toBe(true);
});

test('putting a claim back on one node does not hide that a majority has lacked it', () => {
  const claim = new Claim({ seq: 1, name: 'job', mode: 'exclusive', limit: 0, memo: '', mayQueue: true }, 100);
  const situation = { nodes: 3, quorum: 2, renewed: 0b111, vanished: 0, isContested: false };
  for (const node of [0, 1, 2]) claim.record(node, { state: 'held', value: 100 });
  expect(decide(claim, situation)).toBe('hold');
  claim.state = 'held';

  claim.record(0, { state: 'retry', value: 0 });
  expect(decide(claim, { ...situation, vanished: 0b001 })).toBe('wait');
  claim.record(0, { state: 'held', value: 100 });
  claim.record(1, { state: 'retry', value: 0 });
  expect(decide(claim, { ...situation, vanished: 0b011 })).toBe('lose');
});

const BUSY = { state: 'busy', value: 0 } as const;
const ANSWERS = { busy: BUSY, suspect: { ...BUSY, isSuspect: true }, held: { state: 'held', value: 100 } } as const;

test.for([
  { answers: ['suspect', 'suspect'], ticks: 0, decision: { state: 'suspect' } },
  { answers: ['held', 'suspect'], ticks: 8, decision: { state: 'suspect' } },
  { answers: ['busy', 'suspect'], ticks: 0, decision: 'wait' },
  { answers: ['busy', 'suspect'], ticks: 8, decision: { state: 'busy' } },
  { answers: ['busy', 'suspect', 'suspect'], ticks: 0, decision: { state: 'suspect' } },
  { answers: ['busy', 'suspect', 'busy'], ticks: 0, decision: { state: 'busy' } },
] as const)('a try-lock that hears $answers from three nodes gives $decision after $ticks ticks', (example) => {
  const claim = new Claim({ seq: 1, name: 'job', mode: 'exclusive', limit: 0, memo: '', mayQueue: false }, 100);
  const batch = new Batch([claim], new Set(), 0, () => {});
  batch.ticks = example.ticks;
  claim.join(batch, 0);
  for (const [node, answer] of example.answers.entries()) claim.record(node, ANSWERS[answer]);
  const situation = { nodes: 3, quorum: 2, renewed: 0b111, vanished: 0, isContested: false };
  expect(decide(claim, situation)).toEqual(example.decision);
});
