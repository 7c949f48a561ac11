import type { KubeConfig } from '@kubernetes/client-node';
import { loadDriver } from '../../clients/driver.js';
import { refuseOtherParams, type StoreUrl, takeParam } from '../../clients/url.js';
import { casStore, LockUsageError, type Store } from '../../entries/store.js';
import { checkOptions } from '../../util/input.js';
import { quote, reasonOf } from '../../util/text.js';
import { kubernetesRecords } from './adapter.js';
import { kubernetesApi } from './api.js';
import { diagnose } from './diagnose.js';

/** A `KubeConfig` of `@kubernetes/client-node`, with a cluster loaded. */
export interface KubernetesConfig {
  getCurrentCluster(): { readonly server: string; readonly skipTLSVerify?: boolean | undefined } | null;
  applyToHTTPSOptions(options: never): unknown;
}

/** Options of `kubernetesStore`. */
export interface KubernetesOptions {
  /** The Kubernetes namespace that keeps the Leases. It can hold any number of `connect`'s own namespaces. */
  readonly namespace: string;
}

/** A store on the Lease objects of the config's current cluster, for `connect`. */
export function kubernetesStore(kubeConfig: KubernetesConfig, options: KubernetesOptions): Store {
  const cluster = typeof kubeConfig?.applyToHTTPSOptions === 'function' && kubeConfig.getCurrentCluster();
  if (!cluster) throw new LockUsageError('kubernetesStore needs a KubeConfig whose current context has a cluster.');
  const { server, skipTLSVerify = false } = cluster;
  const kubernetesNamespace = checkNamespace(checkOptions(options, ['namespace']).namespace);
  return casStore({
    kind: 'kubernetes',
    async connect(namespace) {
      const api = kubernetesApi(kubeConfig as KubeConfig, server);
      return {
        ...kubernetesRecords(api, kubernetesNamespace, namespace),
        diagnose: (signal) => diagnose(api, kubernetesNamespace, skipTLSVerify, signal),
      };
    },
  });
}

export function fromUrl(url: StoreUrl): Store {
  const [file, context] = [takeParam(url, 'kubeconfig'), takeParam(url, 'context')];
  refuseOtherParams(url);
  const namespace = checkNamespace(url.hosts.length + url.username.length + url.password.length === 0 && url.path);
  return kubernetesStore(loadConfig(file, context), { namespace });
}

/** There is no default, since clients whose pods or contexts have different ones would not exclude each other. */
function checkNamespace(namespace: unknown): string {
  if (typeof namespace === 'string' && /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(namespace)) return namespace;
  throw new LockUsageError('Name a Kubernetes namespace, as in kubernetes:shop or { namespace: "shop" }.');
}

function loadConfig(file: string | undefined, context: string | undefined): KubeConfig {
  const config = new (loadDriver('@kubernetes/client-node').KubeConfig)();
  try {
    if (file === undefined) config.loadFromDefault();
    else config.loadFromFile(file);
  } catch (error) {
    // After its first line, a syntax error quotes the file, with its credentials.
    throw new LockUsageError(`The kubeconfig cannot be read: ${reasonOf(error).split('\n')[0]}`);
  }
  if (context !== undefined) config.setCurrentContext(context);
  // Having found nothing, the client makes up a context for localhost:8080.
  if (config.getCurrentCluster() && config.getCurrentContext() !== 'loaded-context') return config;
  throw new LockUsageError(
    context === undefined
      ? 'No Kubernetes cluster is set. Run in a pod with a service account token, or set KUBECONFIG or ?kubeconfig=FILE.'
      : `The kubeconfig has no context ${quote(context)} with a cluster.`,
  );
}
