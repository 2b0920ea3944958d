//! Finding the loaded module that a variant of one kernel stands in for.

use std::collections::HashSet;

use super::{Code, Gpu};
use crate::image::PTX_LISTING;

impl dyn Gpu + '_ {
    /// For code in a variant of one kernel: the start of that kernel in the original, which has the module's other
    /// functions and all of its data. The first call fetches the image of each module.
    pub(crate) fn original_of(&self, variant: &Code) -> Option<Code> {
        let (kernel, own) = (variant.symbols.original()?.kernel.as_ref()?, variant.symbols.cubin());
        let others = self.modules().values().filter(|it| !it.is_driver && it.device == variant.module.device);
        let with_kernel = others.filter_map(|module| {
            let symbols = module.symbols(self).ok().filter(|symbols| symbols.original().is_none())?;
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
