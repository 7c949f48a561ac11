export { RedisServer as RedisNode, type ServerClaim as NodeClaim } from '../redis/server.js';
