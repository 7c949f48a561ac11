// No logical dump keeps sessions, leases, the zxid or the revision, so these samples are the servers' own files.

import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { succeed } from '../../support/launch.js';
import { LOOPBACK } from '../../support/ports.js';
import { programPath } from '../../support/programs.js';
import { tempFolder } from '../../support/reaper.js';
import { startEtcd } from '../../support/servers/etcd.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import type { SampledStore } from '../sample.js';

export const zookeeper: SampledStore = {
  needs: ZOOKEEPER_NEEDS,
  async start(folder) {
    let data = '';
    const seed = (dataFolder: string) => {
      data = join(dataFolder, 'version-2');
      mkdirSync(data);
      if (folder) unpack(folder, data);
    };
    const { servers, url, stop } = await startZookeeper({ seed });
    return {
      url,
      stop,
      async save() {
        await servers[0].kill();
        return pack(data);
      },
    };
  },
};

export const etcd: SampledStore = {
  needs: ['etcd', 'etcdctl'],
  async start(folder) {
    const scratch = tempFolder('snapshot');
    const [snapshot, data] = [join(scratch, 'snapshot.db'), join(scratch, 'data')];
    const etcdctl = (...args: string[]) => succeed(programPath('etcdctl'), args);
    if (folder) {
      unpack(folder, scratch);
      await etcdctl('snapshot', 'restore', snapshot, `--data-dir=${data}`);
    }
    const { ports, url, stop } = await startEtcd({ flags: folder ? [`--data-dir=${data}`] : [] });
    return {
      url,
      stop,
      async save() {
        await etcdctl(`--endpoints=${LOOPBACK}:${ports[0]}`, 'snapshot', 'save', snapshot);
        return pack(scratch);
      },
    };
  },
};

function pack(folder: string) {
  const files = readdirSync(folder).map((file) => [`${file}.gz`, gzipSync(readFileSync(join(folder, file)))]);
  return Object.fromEntries(files);
}

function unpack(from: string, to: string) {
  for (const file of readdirSync(from).filter((name) => name.endsWith('.gz'))) {
    writeFileSync(join(to, basename(file, '.gz')), gunzipSync(readFileSync(join(from, file))));
  }
}
