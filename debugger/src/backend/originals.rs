//! Finding the loaded module that a variant of one kernel stands in for.

use std::collections::HashSet;

use super::{Code, Gpu};
use crate::image::PTX_LISTING;
use crate::symbols::Symbols;

/// Nothing in a dump says which modules are variants, but they have the instrumenter's variables.
fn is_variant(symbols: &Symbols) -> bool {
    symbols.original().is_some() || symbols.cubin().variable("__cudap").is_some()
}

/// The symbol of the kernel of a variant that has only one.
fn only_kernel(symbols: &Symbols) -> Option<&str> {
    if let Some(original) = symbols.original() {
        return original.kernel.as_deref();
    }
    let mut kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
    kernels.next().filter(|_| kernels.next().is_none() && is_variant(symbols)).map(|kernel| &*kernel.name)
}

impl dyn Gpu + '_ {
    /// For code in a variant of one kernel: the start of that kernel in the original, which has the module's other
    /// functions and all of its data. The first call fetches the image of each module.
    pub(crate) fn original_of(&self, variant: &Code) -> Option<Code> {
        let (kernel, own) = (only_kernel(&variant.symbols)?, variant.symbols.cubin());
        let others = self.modules().values().filter(|it| !it.is_driver && it.device == variant.module.device);
        let with_kernel = others.filter_map(|module| {
            let symbols = module.symbols(self).ok().filter(|symbols| !is_variant(symbols))?;
            let at = symbols.cubin().kernel_named(kernel)?.range.start;
            Some(Code { module: module.clone(), symbols: symbols.clone(), at })
        });
        let (found, shared): (Vec<_>, HashSet<_>) = (with_kernel.collect(), own.variables().into_iter().collect());
        let shares_a_variable = |code: &&Code| code.symbols.cubin().variables().iter().any(|it| shared.contains(it));
        // With no variable to tell them apart, any of several loads of the same code will do.
        let is_only_code = |first: &&Code| {
            let listing = first.symbols.cubin().sections_named_like(PTX_LISTING);
            found.iter().all(|other| other.symbols.cubin().sections_named_like(PTX_LISTING) == listing)
        };
        found.iter().find(shares_a_variable).or_else(|| found.first().filter(is_only_code)).cloned()
    }
}
