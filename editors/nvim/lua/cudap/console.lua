-- Neovim commands for those of cudap's debug console.

local dap = require('dap')

local M = {}

---Runs a line in nvim-dap's REPL, where a summary can be opened to list its threads.
---@param line string
local function run(line)
  local session = dap.session()
  if not session or session.config.type ~= 'cudap' then
    return vim.notify('cudap: nothing is being debugged. Start with :DapContinue.', vim.log.levels.WARN)
  end
  dap.repl.open()
  dap.repl.execute(line)
end

---What was typed, or else the selection, or else the expression under the cursor.
---@param call { args: string, range: integer }
---@return string
local function expression(call)
  if call.args ~= '' then
    return call.args
  elseif call.range > 0 and vim.fn.visualmode() ~= '' then
    return table.concat(vim.fn.getregion(vim.fn.getpos("'<"), vim.fn.getpos("'>"), { type = vim.fn.visualmode() }), ' ')
  end
  return vim.fn.expand('<cexpr>')
end

---@param name string
---@param words string What goes before the command's arguments in the console.
---@param description string
---@param completions? string[]
local function console_command(name, words, description, completions)
  local function complete(lead)
    return vim.tbl_filter(function(word)
      return vim.startswith(word, lead)
    end, completions or {})
  end
  vim.api.nvim_create_user_command(name, function(call)
    run(vim.trim(words .. ' ' .. call.args))
  end, { nargs = '*', desc = description, complete = complete })
end

---@param name string
---@param over string
local function across_command(name, over)
  vim.api.nvim_create_user_command(name, function(call)
    run(('@%s %s'):format(over, expression(call)))
  end, { nargs = '*', range = true, desc = 'Evaluate in every thread of the focused ' .. over })
end

function M.create_commands()
  local coordinates = { 'block', 'thread', 'sm', 'warp', 'lane', 'kernel', 'grid', 'device' }
  local tables = { 'devices', 'kernels', 'blocks', 'threads', 'sms', 'warps', 'lanes' }
  console_command('CudapFocus', 'cuda', 'Move the focus, or show it', coordinates)
  console_command('CudapFind', 'cuda find', 'Focus the first thread in which a condition holds')
  console_command('CudapWhy', 'cuda why', 'Say what is wrong')
  console_command('CudapInfo', 'info cuda', 'List kernels, blocks, threads and so on', tables)
  across_command('CudapWarp', 'warp')
  across_command('CudapBlock', 'block')
  across_command('CudapGrid', 'grid')
end

return M
