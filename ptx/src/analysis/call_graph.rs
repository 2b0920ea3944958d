//! Which functions call which.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::body::{Body, Statement};
use crate::module::Module;
use crate::token::words;

/// A call of a function of the module by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DirectCall {
    /// The index of the `call` among the caller's statements.
    pub statement: usize,
    /// The function that it calls.
    pub callee: usize,
}

/// All of a module's functions, parsed. Each is known by its index in [`Module::functions`].
pub struct CallGraph<'a> {
    /// The module.
    pub module: &'a Module,
    /// Each function's body.
    pub bodies: Vec<Body<'a>>,
    /// Each function's direct calls, in the order of the text.
    pub calls: Vec<Vec<DirectCall>>,
    /// The device functions whose address is taken, and which any indirect call may so reach.
    pub address_taken: BTreeSet<usize>,
    /// The kernels whose address is taken, and which the device may so launch.
    pub child_kernels: BTreeSet<usize>,
    calls_indirectly: Vec<bool>,
    indices: HashMap<&'a str, usize>,
}

impl<'a> CallGraph<'a> {
    /// Parses every function of `module`.
    pub fn of(module: &'a Module) -> Self {
        let functions = module.functions();
        let bodies: Vec<_> = functions.iter().map(|function| Body::parse(module, function)).collect();
        let indices: HashMap<_, _> = functions.iter().map(|function| function.name()).zip(0..).collect();
        let direct = |(index, statement): (usize, &Statement)| {
            Some(DirectCall { statement: index, callee: *indices.get(statement.call()?.callee)? })
        };
        let calls = bodies.iter().map(|body| body.statements.iter().enumerate().filter_map(direct).collect()).collect();
        let calls_indirectly = bodies.iter().map(|body| {
            let mut callees = body.statements.iter().filter_map(|it| Some((it.scope, it.call()?.callee)));
            callees.any(|(scope, callee)| body.declaration(scope, callee).is_some())
        });
        let calls_indirectly = calls_indirectly.collect();

        let statements = bodies.iter().flat_map(|body| &body.statements).filter(|it| it.call().is_none());
        let headers: HashSet<_> = module.headers().iter().map(|header| header.line).collect();
        let initialisers = module.outermost().filter(|(index, _)| !headers.contains(index)).map(|(_, line)| line);
        let named = statements.flat_map(|it| it.operands.iter().copied()).chain(initialisers).flat_map(words);
        let (child_kernels, address_taken) =
            named.filter_map(|word| indices.get(word).copied()).partition(|index| functions[*index].is_kernel);
        Self { module, bodies, calls, address_taken, child_kernels, calls_indirectly, indices }
    }

    /// The function that has this symbol.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }

    /// The functions that `roots` can call, themselves among them.
    pub fn reachable(&self, roots: &[usize]) -> BTreeSet<usize> {
        let (mut seen, mut work) = (BTreeSet::new(), roots.to_vec());
        while let Some(index) = work.pop() {
            if seen.insert(index) {
                work.extend(self.calls[index].iter().map(|call| call.callee));
                if self.calls_indirectly[index] {
                    work.extend(&self.address_taken);
                }
            }
        }
        seen
    }
}
