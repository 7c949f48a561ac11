import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LockUsageError } from '../../src/index.js';
import { parseDuration } from '../../src/util/duration.js';
import { seeded } from '../support/scale.js';

const parse = (value: unknown) => parseDuration(value, 'wait');

test.each([
  [0, 0],
  ['0', 0],
  [0.1, 1],
  [1500.5, 1501],
  [2 ** 31 + 1, 2 ** 31 + 1],
  ['500ms', 500],
  ['1.5s', 1500],
  ['1.1s', 1100],
  ['10 S', 10_000],
  [' 2 min ', 120_000],
  ['1h30m', 5_400_000],
  ['40d', 3_456_000_000],
])('%j is %i ms', (value, ms) => {
  expect(parse(value)).toBe(ms);
});

const REFUSED = [
  -1,
  Number.NaN,
  Number.POSITIVE_INFINITY,
  '10',
  '',
  ' ',
  's',
  '-1s',
  '1e3ms',
  '1,5s',
  '1M',
  '1s!',
  '1h 30',
];
test.each([...REFUSED, null, undefined, true, 10n, {}, Symbol('1s')])(
  '%s is refused, and the error names the option',
  (value) => {
    expect(() => parse(value)).toThrow(LockUsageError);
    expect(() => parse(value)).toThrow(/^wait /);
  },
);

test('parts add up, exactly, in any letter case and with any spacing', () => {
  const UNITS = { ms: 1, msec: 1, s: 1000, seconds: 1000, min: 60_000, h: 3_600_000, hours: 3_600_000, d: 86_400_000 };
  const space = fc.constantFrom('', ' ', '  ', '\t');
  const part = fc.tuple(fc.nat(99_999), space, fc.mixedCase(fc.constantFrom(...Object.keys(UNITS))), space);
  const property = fc.property(fc.array(part, { minLength: 1, maxLength: 3 }), (parts) => {
    const text = parts.map(([hundredths, gap, unit, end]) => `${hundredths / 100}${gap}${unit}${end}`).join('');
    const total = parts.reduce((sum, [hundredths, , unit]) => sum + hundredths * UNITS[unit.toLowerCase()], 0);
    expect(parse(text)).toBe(Math.ceil(total / 100));
  });
  fc.assert(property, seeded(2000));
});

test('any value gives whole milliseconds within the bounds, or a usage error', () => {
  const piece = fc.constantFrom('0', '1', '9', '99999999999', '.', ' ', '-', 'e', 'm', 's', 'h', 'y', '\n', '\0', '٣');
  const property = fc.property(fc.oneof(fc.string({ unit: piece }), fc.double(), fc.anything()), (value) => {
    let ms: number;
    try {
      ms = parseDuration(value, 'wait', 1, 2 ** 31 - 1);
    } catch (error) {
      return error instanceof LockUsageError && !/\p{Cc}/u.test(error.message);
    }
    return Number.isInteger(ms) && ms >= 1 && ms < 2 ** 31;
  });
  fc.assert(property, seeded(5000));
});

test('a huge text is refused, in a short message', () => {
  for (const unit of ['1', '1s', '1 ', '1.']) {
    expect(() => parse(`${unit.repeat(200_000)}!`)).toThrow(/^wait must be a duration.{0,400}$/);
  }
});
