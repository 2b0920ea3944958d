//! The check for the first NaN, and the first infinity.
//!
//! A value that an instruction makes from operands that were none gets a *tag*, which follows it through arithmetic, moves,
//! local memory, calls and shuffles. A thread reports when it is about to store a value that has one. So a NaN that is discarded,
//! loaded or written as a constant is never reported.
//!
//! Tags cost nothing until there is a NaN. The code is cut into straight [runs], and at the end of each a thread tests only the
//! results that leave it. If one is a NaN, or if the thread holds a tag, it saves the run's values and calls the [routine]. That
//! goes through the run's [steps], which say what each statement does to tags.

mod code;
mod effects;
mod format;
mod math;
mod relevance;
mod routine;
mod runs;
mod steps;

use std::collections::BTreeMap;

use crate::editor::Editor;
use crate::{Check, Place};
use effects::{Function, Isolated};
pub use format::Format;
use relevance::Relevance;

/// A NaN or an infinity that is about to be stored in global or shared memory.
#[derive(Debug, Clone, PartialEq)]
pub struct NotFinite {
    /// Whether it was made as a NaN, and not as an infinity.
    pub is_nan: bool,
    /// The user's line that has made it, if the build has lines.
    pub place: Option<Place>,
    /// How. None if the thread has made so many since that this has been forgotten.
    pub making: Option<Making>,
}

/// The operation that has made a NaN or an infinity.
#[derive(Debug, Clone, PartialEq)]
pub struct Making {
    /// A PTX operation such as `div`, or a math function such as `logf`.
    pub operation: String,
    /// That of its result.
    pub format: Format,
    /// Its operands, as far as they are known. Of `double`s, only the first 8 digits may be.
    pub operands: Vec<f64>,
    /// The lane that has run it, which is in the warp of the thread that reports.
    pub lane: u32,
}

pub(crate) fn add(editor: &mut Editor) {
    let (graph, asked) = (editor.graph, editor.input.checks);
    let finds_infinity = asked.contains(&Check::Infinity);
    let check = if asked.contains(&Check::Nan) { Check::Nan } else { Check::Infinity };
    let is_followed = |index: &&usize| math::name(graph.module.functions()[**index].name()).is_none();
    let isolated = Isolated::of(graph);
    let read = |&index: &usize| (index, Function::read(graph, index, &isolated, finds_infinity));
    let functions = BTreeMap::from_iter(editor.functions.iter().filter(is_followed).map(read));
    for (at, what) in functions.values().flat_map(Function::unchecked) {
        editor.leave_out(check, at, what);
    }
    let relevance = Relevance::of(&functions);
    let mut tables = runs::Tables::default();
    let runs = functions.values().map(|function| (function, runs::of(editor, function, &relevance, &mut tables)));
    let runs = Vec::from_iter(runs.filter(|(_, runs)| !runs.is_empty()));
    if !runs.is_empty() {
        code::add(editor, check, finds_infinity, &runs, tables.origins);
    }
}
