//! Telling whether optimised code rounds as it did before it was compiled again.

use std::collections::BTreeSet;

use crate::symbols::Symbols;

/// The floating-point products that ptxas has not fused with a sum, on the lines of the PTX that `counts` picks. Code
/// in between can stop it from doing so.
pub(super) fn unfused_products(symbols: &Symbols, counts: impl Fn(usize) -> bool) -> BTreeSet<String> {
    let listing = symbols.ptx_listing();
    let listing: Vec<_> = listing.split(|byte| *byte == 0).collect();
    let numbers = symbols.ptx_lines().numbers().filter_map(|number| (number as usize).checked_sub(1));
    let lines = numbers.filter(|line| counts(*line)).filter_map(|line| str::from_utf8(listing.get(line)?).ok());
    let may_fuse = |line: &&str| {
        let code = line.trim_start_matches(['{', ' ', '\t']);
        ["mul.f", "mul.ftz.f", "mul.bf"].iter().any(|start| code.starts_with(start)) && !line.contains("%cdp")
    };
    let squeezed = |line: &str| line.split("//").next().unwrap_or_default().split_whitespace().collect();
    lines.filter(may_fuse).map(squeezed).collect()
}
