export type { TlsOptions } from '../clients/tls.js';
export { type ZookeeperOptions, zookeeperStore } from '../stores/coordination/zookeeper/index.js';
