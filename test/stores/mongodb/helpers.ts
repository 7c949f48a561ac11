import { type Document, MongoClient, type MongoClientOptions } from 'mongodb';
import { mongodbRecords } from '../../../src/stores/mongodb/adapter.js';
import type { Fixture } from '../../support/fixture.js';
import { plainRecords } from '../cas/plain.js';

/** A client of the caller's own, with a log of its commands, and the namespace's records through it. */
export function ownClient(fixture: Fixture, options: MongoClientOptions = {}, url = fixture.url()) {
  const client = new MongoClient(url, { monitorCommands: true, ...options });
  fixture.onEnd(() => client.close());
  const log: Document[] = [];
  client.on('commandStarted', ({ command }) => log.push(command));
  const db = client.db();
  const name = `${fixture.namespace}_locks`;
  const sent = (kind: string) => log.filter((command) => Object.keys(command)[0] === kind);
  return { client, db, name, log, sent, records: plainRecords(fixture, () => mongodbRecords(db, name)) };
}
