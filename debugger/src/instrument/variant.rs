//! A module that has been compiled again, with injected code.

use std::sync::Arc;

use bytes::Bytes;

use super::skip::Skip;
use super::source::Source;
use super::type_map::TypeMap;
use crate::image::{Cubin, imports};
use crate::symbols::Original;

/// What injected code needs of the debugger.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Needs {
    /// To be told when the program frees memory.
    pub frees: bool,
    /// To have warps looked for that stand past its trap instructions.
    pub traps: bool,
    /// A larger stack than the program has asked for, since it adds to the frames of a recursion.
    pub larger_stack: bool,
}

/// The code that is loaded in the place of a module, or launched in the place of one of its kernels.
pub struct Variant {
    /// What it was made from.
    pub source: Arc<Source>,
    /// The one kernel that it has. None if it has the whole module.
    pub kernel: Option<Arc<str>>,
    /// The new cubin. That of one kernel is loaded only as [`Variant::bind`] gives it.
    pub cubin: Bytes,
    /// Whether its products may be fused with other sums than the original's, and so round differently.
    pub may_round_differently: bool,
    pub(crate) needs: Needs,
    /// How the names of its control blocks start.
    pub(super) control_blocks: Vec<&'static str>,
    /// How those names end. No other variant has it.
    pub(super) hash: String,
    pub(super) plans: TypeMap,
    pub(super) imports: Vec<String>,
    /// Its PTX, for a test that interprets it.
    #[cfg(test)]
    pub(super) text: String,
}

impl Variant {
    /// The symbols of the loaded module's variables that it shares. A variant of a whole module has none.
    pub fn imports(&self) -> &[String] {
        &self.imports
    }

    /// The symbols of the variables that it has of its own, its control blocks among them.
    pub(crate) fn own_variables(&self) -> Vec<String> {
        let Ok(cubin) = Cubin::parse(self.cubin.clone()) else { return Vec::new() };
        let in_global = cubin.program_variables().into_iter().filter(|symbol| symbol.shared_at.is_none());
        in_global.map(|symbol| symbol.name.to_string()).filter(|name| !self.imports.contains(name)).collect()
    }

    /// The cubin to load, given the address of each import. An address may be 0 for a variable that has not been found,
    /// which is an error only if the kernel's code names that variable.
    pub fn bind(&self, addresses: &[u64]) -> Result<Bytes, Skip> {
        Ok(imports::bind(&self.cubin, addresses)?)
    }

    /// What the symbols of a load of it are to know of its source.
    pub(super) fn original(&self) -> Original {
        Original { symbols: self.source.symbols.clone(), kernel: self.kernel.clone() }
    }

    /// What a pass has recorded of its edits, if it made any.
    pub fn plan<T: 'static>(&self) -> Option<&T> {
        self.plans.get::<Arc<T>>().map(|plan| &**plan)
    }

    /// The same, to be kept.
    pub(super) fn shared_plan<T: 'static>(&self) -> Option<Arc<T>> {
        self.plans.get().cloned()
    }
}
