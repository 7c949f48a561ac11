export type { TlsOptions } from '../clients/tls.js';
export { type EtcdOptions, etcdStore } from '../stores/coordination/etcd/index.js';
