//! Telling whether optimised code rounds as it did before it was compiled again.

use std::collections::{BTreeSet, HashSet};

use super::output::Output;
use super::pass::Unit;
use crate::symbols::{DebugLevel, Symbols};

/// The lines of the PTX that is being edited which have instructions of their own in the original. Code with no lines is
/// compiled again to tell, and of one kernel only that.
pub(super) fn lines_with_code(unit: &Unit, out: &Output) -> Option<HashSet<usize>> {
    let Unit { source, ptxas, task, .. } = *unit;
    let Some(extract) = out.extract.filter(|_| source.symbols.debug_level() == DebugLevel::None) else {
        return Some(source.lines_with_code(ptxas, task)?.into_iter().filter_map(|line| out.line(line)).collect());
    };
    let options = [&source.options[..], &["-lineinfo".into()]].concat();
    let symbols = Symbols::parse(ptxas.compile(&extract.with_constants(source), &options, task).ok()?).ok()?;
    let lines: HashSet<_> =
        symbols.ptx_lines().numbers().filter_map(|number| (number as usize).checked_sub(1)).collect();
    Some(lines).filter(|lines| !lines.is_empty())
}

/// The floating-point products that ptxas has not fused with a sum, on the lines of the PTX that `counts` picks. Code
/// in between can stop it from doing so.
pub(super) fn unfused_products(symbols: &Symbols, counts: impl Fn(usize) -> bool) -> BTreeSet<String> {
    let listing = symbols.ptx_listing();
    let listing: Vec<_> = listing.split(|byte| *byte == 0).collect();
    let numbers = symbols.ptx_lines().numbers().filter_map(|number| (number as usize).checked_sub(1));
    let lines = numbers.filter(|line| counts(*line)).filter_map(|line| str::from_utf8(listing.get(line)?).ok());
    let may_fuse = |code: &&str| ["mul.f", "mul.ftz.f", "mul.bf"].iter().any(|start| code.starts_with(start));
    // A line with a probe has the probe's instructions, and one whose product has been pinned has copies of the factors.
    let lines = lines.filter(|line| !line.contains("%cdp") && !line.contains("%cdgma"));
    lines.filter_map(first_statement).filter(may_fuse).map(|code| code.split_whitespace().collect()).collect()
}

/// The first statement of a line that no pass has added, from its last brace on.
fn first_statement(line: &str) -> Option<&str> {
    let statements = line.split("//").next()?.split(';').filter_map(|it| it.rsplit(['{', '}']).next());
    statements.map(str::trim).find(|it| !it.is_empty() && !it.contains("%cd") && !it.contains("cudap"))
}
