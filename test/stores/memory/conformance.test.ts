import { memoryStore } from '../../../src/stores/memory/index.js';
import { conformance } from '../../conformance/index.js';

conformance({
  name: 'memory',
  processes: false,
  start: () => ({
    ports: [],
    url: () => 'memory:conformance',
    async size(namespace) {
      const stored = memoryStore('conformance').namespaces.get(namespace);
      return stored ? stored.queues.size + stored.marks.size : 0;
    },
    async stop() {},
  }),
});
