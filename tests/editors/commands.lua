-- The plugin's command lines, for the cases in commands.json. This needs no nvim-dap.

local cases = vim.json.decode(vim.fn.readblob(vim.fs.dirname(arg[0]) .. '/commands.json'))
for _, case in ipairs(cases) do
  local command, problem = require('cudap.command').adapter(case.keys, 'cudap')
  local is_right = vim.deep_equal(command, case.command) and (command or assert(problem):find(case.refusal, 1, true))
  assert(is_right, vim.inspect({ case = case, command = command, problem = problem }))
end
assert(require('cudap').status() == '')
io.write(('Neovim: %d command lines\n'):format(#cases))
