import fc from 'fast-check';
import Database from 'libsql';
import { expect, test } from 'vitest';
import { seqIn } from '../../../src/stores/sql/mysql/database.js';
import { seeded } from '../../support/scale.js';

test('the condition matches the numbers given, in any order, and no others', () => {
  const database = new Database(':memory:');
  const upTo40 = 'WITH RECURSIVE n (seq) AS (SELECT 0 UNION ALL SELECT seq + 1 FROM n WHERE seq < 40)';
  const property = fc.property(fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1, size: 'medium' }), (seqs) => {
    const matched = database
      .prepare(`${upTo40} SELECT seq FROM n WHERE ${seqIn(seqs)}`)
      .raw()
      .all();
    expect(new Set(matched.flat())).toEqual(new Set(seqs));
  });
  fc.assert(property, seeded(300));
});
