import { zookeeperStore } from '../../../src/entries/zookeeper.js';
import { describeNeeding } from '../../needs.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { tlsTest } from '../coordination/tls.suite.js';

describeNeeding('ZooKeeper over TLS', [...ZOOKEEPER_NEEDS, 'openssl'], () => tlsTest(startZookeeper, zookeeperStore));
