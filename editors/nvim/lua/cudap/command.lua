-- The command lines that reach cudap, here or on another machine.

local M = {}

---@class cudap.Ssh
---@field host string
---@field args? string[] Options for ssh.
---@field cudap? string The program's path on that host.

---@class cudap.Connect
---@field address string
---@field pin? string
---@field tokenFile? string

---@alias cudap.Keys table Launch keys, of which these read `ssh` and `connect`.

---JSON's null, false and an empty string all mean that a key is not set.
local function given(value)
  return value ~= vim.NIL and value ~= '' and value or nil
end

local function is_string(value)
  return type(value) == 'string'
end

---Quotes a path for a POSIX shell, which is left to expand a leading `~/`.
---@param path string
---@return string
local function quote(path)
  local home, rest = path:match('^(~/)(.+)')
  rest = rest or path
  return (home or '') .. (rest:match('^[%w_./+-]+$') and rest or "'" .. rest:gsub("'", [['\'']]) .. "'")
end

---@param keys cudap.Keys
---@return boolean
function M.is_remote(keys)
  return (given(keys.ssh) or given(keys.connect)) ~= nil
end

---ssh with its options and the host, to which the remote command is still to be added.
---@param ssh string|cudap.Ssh
---@return string[]? command
---@return string? problem
function M.ssh(ssh)
  local long = type(ssh) == 'table' and ssh or { host = ssh }
  local host, args = given(long.host), given(long.args) or {}
  if type(host) ~= 'string' or vim.startswith(host, '-') then
    return nil, '`ssh` needs a host, which cannot start with `-`. Options go in {"host": "gpu-box", "args": […]}.'
  end
  if type(args) ~= 'table' or #vim.tbl_filter(is_string, args) ~= #args or vim.tbl_count(args) ~= #args then
    return nil, '`args` in `ssh` must be a list of strings, such as ["-p", "2222"].'
  end
  return vim.list_extend(vim.list_extend({ 'ssh', '-T', '-o', 'BatchMode=yes' }, args), { '--', host })
end

---@param ssh string|cudap.Ssh
---@return string[]? command
---@return string? problem
local function over_ssh(ssh)
  local command, problem = M.ssh(ssh)
  if not command then
    return nil, problem
  end
  local cudap = type(ssh) == 'table' and given(ssh.cudap) or 'cudap'
  if not is_string(cudap) then
    return nil, '`cudap` in `ssh` must be a path, as a string.'
  end
  return vim.list_extend(command, { quote(cudap), 'dap' })
end

---@param connect string|cudap.Connect
---@param cudap string
---@return string[]? command
---@return string? problem
local function to_server(connect, cudap)
  local long = type(connect) == 'table' and connect or { address = connect }
  local address, pin, token_file = given(long.address), given(long.pin), given(long.tokenFile)
  if not (is_string(address) and is_string(pin or '') and is_string(token_file or '')) then
    return nil, '`connect` needs an `address` such as "gpu-box:4711". It, `pin` and `tokenFile` are strings.'
  end
  local command = { cudap, 'dap', '--connect', address }
  vim.list_extend(command, pin and { '--pin', pin } or {})
  return vim.list_extend(
    command,
    token_file and { '--token-file', vim.fs.normalize(token_file, { expand_env = false }) } or {}
  )
end

---The adapter's command line for these launch keys.
---@param keys cudap.Keys
---@param cudap string The program on this machine.
---@return string[]? command
---@return string? problem
function M.adapter(keys, cudap)
  local ssh, connect = given(keys.ssh), given(keys.connect)
  if ssh and connect then
    return nil, 'Set `ssh` or `connect`, not both.'
  elseif ssh then
    return over_ssh(ssh)
  elseif connect then
    return to_server(connect, cudap)
  end
  return { cudap, 'dap' }
end

return M
