-- Asks which process to attach to.

local command = require('cudap.command')

local M = {}

---@class cudap.Process
---@field id integer
---@field line string

---The picker of a VS Code extension, as in `${command:cuda.pickProcess}`, counts as no process.
---@param config table
---@return boolean
local function lacks_process(config)
  local id = config.processId or config.pid or ''
  local is_open = id == vim.NIL or id == '' or type(id) == 'string' and vim.startswith(id, '${command:')
  return config.request == 'attach' and not config.core and is_open
end

---@param listing string
---@return cudap.Process[]
local function newest_first(listing)
  local processes = {}
  for id, line in listing:gmatch('(%d+) +([^\n]*)') do
    table.insert(processes, 1, { id = tonumber(id), line = line })
  end
  return processes
end

---Offers the user's own processes, on the machine where cudap will run.
---@param ssh? string|cudap.Ssh
---@param chosen fun(id: integer?)
local function pick(ssh, chosen)
  local ps = vim.list_extend(ssh and command.ssh(ssh) or {}, { 'ps', 'xww', '-o', 'pid=', '-o', 'args=' })
  local function listed(result)
    if result.code ~= 0 then
      return vim.notify('cudap: cannot list the processes. ' .. vim.trim(result.stderr), vim.log.levels.ERROR)
    end
    local function label(process)
      return ('%d %s'):format(process.id, vim.fn.strtrans(vim.fn.strcharpart(process.line, 0, 200)))
    end
    vim.ui.select(newest_first(result.stdout), { prompt = 'Attach to: ', format_item = label }, function(process)
      chosen(process and process.id)
    end)
  end
  local started, problem = pcall(vim.system, ps, { text = true }, vim.schedule_wrap(listed))
  if not started then
    listed({ code = 1, stderr = tostring(problem) })
  end
end

---Calls `go_on` with a configuration that names its process, unless the user cancels.
---@param config table
---@param go_on fun(config: table)
function M.choose(config, go_on)
  if not lacks_process(config) then
    return go_on(config)
  end
  local function chosen(id)
    if id and id ~= '' then
      go_on(vim.tbl_extend('force', config, { processId = id }))
    end
  end
  if command.is_remote({ connect = config.connect }) then
    vim.ui.input({ prompt = 'Process id on the server: ' }, chosen)
  else
    pick(config.ssh, chosen)
  end
end

return M
