//! A module that has been given its checks and its variables.

use std::collections::HashSet;

use cudap_checks::{Check, Input, Plan, control};
use cudap_ptx::analysis::{CallGraph, InlineStacks};
use cudap_ptx::interpreter::{Address, Program, Variable};
use cudap_ptx::{Module, Rewriter, StateSpace, token};
use foldhash::HashMap;

use crate::error::Result;
use crate::machine::{Dimensions, to_generic};
use crate::memory::{Kind, Memory};
use crate::shadow::Shadow;
use crate::{services, settings};

/// Where a block's shared memory starts, as from sm_90 on.
pub const SHARED_START: u64 = 1024;
/// The address of the first function. Each further one is 1 higher.
const FUNCTIONS: u64 = 0x3000 << 32;
const CONSTANT_BANK_SIZE: u64 = 64 << 10;

/// The shared memory of one kernel.
#[derive(Default)]
pub struct SharedLayout {
    pub addresses: HashMap<String, u64>,
    /// Where the dynamic part starts.
    pub end: u64,
}

pub struct Loaded {
    pub program: Program,
    pub plan: Plan,
    /// The functions, and the variables in global and constant memory.
    pub symbols: HashMap<String, Address>,
    /// The functions' symbols, in the order of their addresses.
    functions: Vec<String>,
    /// By kernel.
    pub shared: HashMap<String, SharedLayout>,
    /// Where the constant bank is kept.
    pub constants: u64,
}

/// Whether a source file is the toolkit's or the system's.
fn is_library(path: &str) -> bool {
    path.starts_with("/usr/")
        || ["/targets/x86_64-linux/", "/cuda/bin/../", "/cuda/include/"].iter().any(|it| path.contains(it))
}

/// What makes a module the variant for one kernel, which shares the variables of the original.
pub struct Variant<'a> {
    pub original: &'a Loaded,
    pub kernel: &'a str,
    pub checks: &'a [Check],
    pub shadow: &'a Shadow,
}

/// The PTX with its checks and with the driver's functions.
fn complete(ptx: &'static [u8], variant: Option<&Variant>) -> (Vec<u8>, Plan) {
    let module = Module::parse(ptx);
    let (mut rewriter, mut plan) = (Rewriter::new(&module), Plan::default());
    if let Some(Variant { kernel, checks, .. }) = variant {
        let graph = CallGraph::of(&module);
        let kernels = Vec::from_iter(graph.index_of(kernel));
        rewriter.declare(format!(".global .align 16 .b8 {}[{}];\n", control::VARIABLE, control::SIZE));
        rewriter.declare(services::report_routine());
        let input = Input {
            graph: &graph,
            sections: graph.module,
            kernels: &kernels,
            checks,
            is_library: &is_library,
            routine_loc: "",
        };
        plan = cudap_checks::instrument(&input, &mut rewriter);
    }
    (rewriter.print(), plan)
}

/// Each kernel has only the variables that its functions name.
fn shared_layouts(module: &Module, variables: &[Variable]) -> HashMap<String, SharedLayout> {
    let graph = CallGraph::of(module);
    let layout = |kernel: usize| {
        let statements = graph.reachable(&[kernel]).into_iter().flat_map(|it| &graph.bodies[it].statements);
        let named: HashSet<_> = statements.flat_map(|it| &it.operands).flat_map(|it| token::words(it)).collect();
        let mut layout = SharedLayout { end: SHARED_START, ..SharedLayout::default() };
        let own = || variables.iter().filter(|it| it.space == Some(StateSpace::Shared) && named.contains(it.name));
        let dynamic_alignment = own().filter(|it| it.size == 0).map(|it| it.alignment).fold(16, usize::max);
        for variable in own() {
            let alignment = if variable.size == 0 { dynamic_alignment } else { variable.alignment };
            let start = layout.end.next_multiple_of(alignment as u64);
            layout.addresses.insert(variable.name.into(), start);
            layout.end = start + variable.size as u64;
        }
        layout
    };
    let kernels = module.functions().iter().enumerate().filter(|(_, function)| function.is_kernel);
    kernels.map(|(index, kernel)| (kernel.name().into(), layout(index))).collect()
}

impl Loaded {
    pub fn new(index: usize, ptx: &'static [u8], variant: Option<&Variant>, memory: &mut Memory) -> Result<Self> {
        assert!(!ptx.is_empty(), "a module has no PTX, or has not been built with --no-compress");
        let (mut text, plan) = complete(ptx, variant);
        if let Some(folder) = std::env::var_os(settings::KEEP_PTX) {
            let kernel = variant.and_then(|it| it.original.functions.iter().position(|name| name == it.kernel));
            let name = kernel.map_or(format!("{index}.ptx"), |kernel| format!("{index}-{kernel}.ptx"));
            std::fs::write(std::path::Path::new(&folder).join(name), &text).expect("the PTX cannot be kept");
        }
        text.extend(services::driver_functions().bytes());
        let program = Program::new(vec![Module::parse(text)]);
        let module = &program.modules()[0];
        let (all_variables, original) = (Variable::all_of(module), variant.map(|it| it.original));
        let mut symbols = original.map(|it| it.symbols.clone()).unwrap_or_default();
        let variables = Vec::from_iter(all_variables.iter().filter(|it| !symbols.contains_key(it.name)));

        let mut functions = original.map(|it| it.functions.clone()).unwrap_or_default();
        functions.extend(module.functions().iter().map(|it| it.name().into()).filter(|it| !symbols.contains_key(it)));
        let addresses = (FUNCTIONS..).map(|offset| Address { space: StateSpace::Global, offset });
        symbols.extend(functions.iter().cloned().zip(addresses));
        let constants =
            original.map_or_else(|| memory.allocate(CONSTANT_BANK_SIZE, Kind::Variable), |it| Ok(it.constants))?;
        let mut constants_end = 0usize;
        for variable in &variables {
            let (space, offset) = match variable.space {
                Some(space @ StateSpace::Global) => (space, memory.allocate(variable.size as u64, Kind::Variable)?),
                Some(space @ StateSpace::Const) => {
                    constants_end = constants_end.next_multiple_of(variable.alignment) + variable.size;
                    (space, (constants_end - variable.size) as u64)
                }
                _ => continue,
            };
            symbols.insert(variable.name.into(), Address { space, offset });
        }
        let address_of =
            |name: &str, is_generic| symbols.get(name).map(|it| if is_generic { to_generic(*it) } else { it.offset });
        let initial = |variable: &Variable| {
            let bytes = variable.initial_bytes(address_of);
            (variable.name.to_owned(), bytes.unwrap_or_else(|| panic!("{} cannot be initialized", variable.name)))
        };
        let initial: Vec<_> = variables.into_iter().map(initial).collect();
        let loaded =
            Self { shared: shared_layouts(module, &all_variables), program, plan, functions, symbols, constants };
        for (name, bytes) in initial {
            loaded.storage(&name).map(|address| memory.write(address, &bytes)).transpose()?;
        }
        if let Some((block, Variant { shadow, .. })) = loaded.storage(control::VARIABLE).zip(variant) {
            memory.write(block + control::SHADOW_AT, &shadow.header.to_le_bytes())?;
            memory.write(block + control::TABLE_AT, &shadow.table_at.to_le_bytes())?;
        }
        Ok(loaded)
    }

    /// Where a variable's bytes are kept.
    pub fn storage(&self, name: &str) -> Option<u64> {
        self.symbols
            .get(name)
            .map(|it| if it.space == StateSpace::Const { self.constants + it.offset } else { it.offset })
    }

    /// The size of a cluster, if a kernel's source gives it.
    pub fn required_cluster(&self, kernel: &str) -> Option<Dimensions> {
        let module = &self.program.modules()[0];
        let function = module.functions().iter().find(|function| function.name() == kernel)?;
        let sizes = module.heading(function).find_map(|line| line.strip_prefix(".reqnctapercluster"))?;
        let mut sizes = sizes.split(',').filter_map(token::integer);
        Some(Dimensions([(); 3].map(|()| sizes.next().unwrap_or(1) as u32)))
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        self.functions.get(address.checked_sub(FUNCTIONS)? as usize).map(String::as_str)
    }

    /// The innermost `file:line` of the user's in a stack of lines of PTX, or else the innermost of all.
    pub fn place(&self, lines: &[usize]) -> String {
        let module = &self.program.modules()[0];
        let stack = |line: &usize| Some(InlineStacks::of(module, module.function_at(*line)?).at(*line).to_vec());
        let places = lines.iter().filter_map(stack).flat_map(|stack| stack.into_iter().rev());
        let places =
            places.filter(|(_, line)| *line != 0).filter_map(|(file, line)| Some((module.file_path(file)?, line)));
        let (path, line) = places.min_by_key(|(path, _)| is_library(path)).unwrap_or_default();
        format!("{path}:{line}")
    }
}
