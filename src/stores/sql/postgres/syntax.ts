import type { Syntax } from '../database.js';
import type { Tables } from '../layout.js';

export function postgresSyntax({ claims, leases }: Tables): Syntax {
  return {
    bytes: (hex) => `decode('${hex}', 'hex')`,
    hex: (column) => `encode(${column}, 'hex')`,
    queues: `${claims} c`,
    concat: (...parts) => parts.join(' || '),
    now: () => "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
    nextBeat: () => 'DEFAULT',
    renewal: (values, condition) => `UPDATE ${leases} SET beat = DEFAULT, ${values} WHERE ${condition}`,
    orUpdate: (key, column) => `ON CONFLICT (${key}) DO UPDATE SET ${column} = excluded.${column}`,
  };
}
