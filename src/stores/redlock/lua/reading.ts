import { defineScript } from '../../../clients/redis/scripts.js';
import { ARGUMENTS, HEADER, REQUIRE_LEASE } from '../../redis/lua/header.js';
import { QUEUE } from '../../redis/lua/queue.js';
import { RECORDS } from '../../redis/lua/records.js';

/** Takes lock fields. Gives the holders of each, as `TICKET-LEASE`, with spaces between. */
export const HOLDERS = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${QUEUE}
for _, field in ipairs(args) do
  local ids, claim = {}, getClaim(getLock(field).head)
  while claim and claim.token do
    if getLease(claim.lease) then
      suspect(claim.lease)
      ids[#ids + 1] = digits(claim.ticket) .. '-' .. string.match(claim.lease, '^%x+')
    end
    claim = neighbor(claim, 'after')
  end
  append(reply, 'holders', table.concat(ids, ' '))
end
return commit()
`);

/** Gives the server's run id, or null if INFO is denied. */
export const IDENTIFY = defineScript(`
local serverInfo = redis.pcall('INFO', 'server')
return cjson.encode(type(serverInfo) == 'string' and string.match(serverInfo, 'run_id:(%x+)') or cjson.null)
`);
