//! Taking out the `YIELD`s that ptxas has added for the sake of injected code.
//!
//! It puts one wherever an atomic or a load that passes the cache may be in a loop. That lets the lanes which wait for these go on
//! alone, and such lanes have been seen to pass a cooperative group's barrier without the others. Injected code never waits for
//! its own warp, and so needs none.

use bytes::Bytes;

use crate::ids::ImageAddr;
use crate::symbols::Symbols;

/// Whether the function of the original with this name may need its own, or is not there to tell.
fn may_wait(original: &Symbols, name: &str) -> bool {
    let cubin = original.cubin();
    let entries = Vec::from_iter(cubin.functions().iter().filter(|it| &*it.name == name).map(|it| it.range.start));
    let below = original.functions_below(entries.iter().copied());
    let mut functions = below.into_iter().filter_map(|entry| cubin.function_at(entry));
    entries.is_empty() || functions.any(|function| cubin.yields(function.range.clone()).next().is_some())
}

/// The cubin of `compiled` without them. None if it has none.
pub(super) fn remove(compiled: &Symbols, original: &Symbols) -> Option<Bytes> {
    let (cubin, mut needless) = (compiled.cubin(), Vec::<ImageAddr>::new());
    for function in cubin.functions() {
        let is_own = |at: &ImageAddr| cubin.function_at(*at).is_some_and(|it| it.range == function.range);
        let own = Vec::from_iter(cubin.yields(function.range.clone()).filter(is_own));
        if own.first().is_some_and(|at| compiled.is_in_injected_routine(*at) || !may_wait(original, &function.name)) {
            needless.extend(own);
        }
    }
    (!needless.is_empty()).then(|| cubin.with_nops(&needless))
}
