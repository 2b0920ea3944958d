//! The tree of functions, inlined calls and blocks, with the variables of each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::AttributeValue;

use super::dwarf::{Die, Entry, Info};
use super::lines::{self, LineTable, SourceFile, SourceLine};
use crate::ids::ImageAddr;
use crate::image::Cubin;

pub(super) struct InlinedCall {
    pub function: Arc<str>,
    pub site: Option<SourceLine>,
}

pub(super) struct Scope {
    pub ranges: Vec<Range<ImageAddr>>,
    pub inlined: Option<InlinedCall>,
    pub variables: Vec<Die>,
    children: Vec<usize>,
}

impl Scope {
    fn covers(&self, at: ImageAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&at))
    }
}

#[derive(Default)]
pub(super) struct Scopes {
    all: Vec<Scope>,
    /// Each real function's scope, by where its code starts.
    functions: BTreeMap<ImageAddr, usize>,
    /// Variables outside any function.
    pub globals: Vec<Die>,
}

/// What the entries below an entry belong to.
#[derive(Clone, Copy)]
enum Parent {
    Unit,
    Scope(usize),
    Nothing,
}

impl Scopes {
    pub fn parse(cubin: &Cubin, lines: &LineTable) -> Self {
        let mut scopes = Self::default();
        if cubin.has_section(".debug_info") {
            let info = Info::load(cubin);
            for unit in 0..info.units.len() {
                if let Err(error) = scopes.read_unit(&info, unit, lines) {
                    tracing::warn!("debug information is damaged: {error}");
                }
            }
        }
        scopes
    }

    fn read_unit(&mut self, info: &Arc<Info>, index: usize, lines: &LineTable) -> gimli::Result<()> {
        let unit = info.units[index].unit_ref(&info.dwarf);
        let files =
            unit.line_program.as_ref().map(|program| lines::files(program.header(), |v| unit.attr_string(v).ok()));
        let mut parents = Vec::new();
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            parents.truncate(entry.depth().max(0) as usize);
            let parent = parents.last().copied().unwrap_or(Parent::Unit);
            let die = || Die { info: info.clone(), unit: index, offset: entry.offset() };
            parents.push(match (entry.tag(), parent) {
                (gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace, _) => Parent::Unit,
                (gimli::DW_TAG_subprogram, _) => self.add(None, ranges(&die(), entry)?, None),
                (gimli::DW_TAG_lexical_block, Parent::Scope(outer)) => match ranges(&die(), entry)? {
                    ranges if ranges.is_empty() && !entry.has_attr(gimli::DW_AT_low_pc) => parent,
                    ranges => self.add(Some(outer), ranges, None),
                },
                (gimli::DW_TAG_inlined_subroutine, Parent::Scope(outer)) => {
                    let site = call_site(entry, files.as_deref().unwrap_or_default());
                    let mut ranges = ranges(&die(), entry)?;
                    ranges.iter_mut().for_each(|range| self.widen(range, outer, &site, lines));
                    let function = die().linkage_name().unwrap_or_else(|| "??".into()).into();
                    self.add(Some(outer), ranges, Some(InlinedCall { function, site }))
                }
                (gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter, Parent::Scope(scope)) => {
                    self.all[scope].variables.push(die());
                    Parent::Nothing
                }
                (gimli::DW_TAG_variable, Parent::Unit) => {
                    self.globals.push(die());
                    Parent::Nothing
                }
                _ => Parent::Nothing,
            });
        }
        Ok(())
    }

    fn add(&mut self, outer: Option<usize>, ranges: Vec<Range<ImageAddr>>, inlined: Option<InlinedCall>) -> Parent {
        let index = self.all.len();
        match outer {
            _ if ranges.is_empty() => return Parent::Nothing,
            Some(outer) => self.all[outer].children.push(index),
            None => self.functions.extend(ranges.iter().map(|range| (range.start, index))),
        }
        self.all.push(Scope { ranges, inlined, variables: Vec::new(), children: Vec::new() });
        Parent::Scope(index)
    }

    /// An inlined call's range can miss the first or last instructions of a row that is the callee's. They would
    /// show the callee's line in the caller's frame, so the range takes them in, unless an earlier call has them.
    fn widen(&self, range: &mut Range<ImageAddr>, outer: usize, site: &Option<SourceLine>, lines: &LineTable) {
        let callee_row = |at| lines.row_at(at).filter(|_| lines.line_at(at) != *site);
        let taken = |at| self.all[outer].children.last().is_some_and(|sibling| self.all[*sibling].covers(at));
        if let Some(row) = callee_row(range.start).filter(|row| !taken(row.start)) {
            range.start = row.start;
        }
        if let Some(row) = callee_row(range.end.previous()).filter(|row| row.start >= range.start) {
            range.end = row.end;
        }
    }

    /// The scopes around `at` with their numbers, outermost first.
    pub fn around(&self, at: ImageAddr) -> impl Iterator<Item = (usize, &Scope)> {
        let covering = move |index: &usize| self.all[*index].covers(at);
        let function = self.functions.range(..=at).next_back().map(|(_, index)| *index).filter(covering);
        // Where two siblings overlap, the later one has started and so the earlier one has ended.
        let inner = move |outer: &usize| self.all[*outer].children.iter().copied().rfind(covering);
        std::iter::successors(function, inner).map(|index| (index, &self.all[index]))
    }

    pub fn describes(&self, at: ImageAddr) -> bool {
        self.around(at).next().is_some()
    }

    /// Where the first block of the function at `entry` starts.
    pub fn first_block(&self, entry: ImageAddr) -> Option<ImageAddr> {
        let blocks = self.around(entry).next()?.1.children.iter().flat_map(|child| &self.all[*child].ranges);
        blocks.map(|range| range.start).min()
    }

    pub fn inlined_calls_at(&self, at: ImageAddr) -> impl Iterator<Item = (usize, &InlinedCall)> {
        self.around(at).filter_map(|(index, scope)| Some((index, scope.inlined.as_ref()?)))
    }

    pub fn inlined_calls(&self) -> impl Iterator<Item = (ImageAddr, &InlinedCall)> {
        self.all.iter().filter_map(|scope| Some((scope.ranges.first()?.start, scope.inlined.as_ref()?)))
    }
}

fn ranges(die: &Die, entry: &Entry) -> gimli::Result<Vec<Range<ImageAddr>>> {
    let mut found = Vec::new();
    let mut ranges = die.unit().die_ranges(entry)?;
    while let Some(range) = ranges.next()? {
        found.push(ImageAddr(range.begin)..ImageAddr(range.end));
    }
    // What the linker dropped is left at address 0.
    found.retain(|range| range.start.section() != 0 && !range.is_empty());
    Ok(found)
}

fn call_site(entry: &Entry, files: &[Arc<SourceFile>]) -> Option<SourceLine> {
    let AttributeValue::FileIndex(file) = entry.attr_value(gimli::DW_AT_call_file)? else { return None };
    let line = entry.attr(gimli::DW_AT_call_line)?.udata_value()? as u32;
    Some(SourceLine { file: files.get(file as usize)?.clone(), line })
}
