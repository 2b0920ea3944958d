//! The tree of functions, inlined calls and blocks, with the variables of each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::AttributeValue;

use super::dwarf::{DebugInfo, Die, Entry};
use super::lines::{self, LineTable, SourceFile, SourceLine};
use crate::ids::ImageAddr;
use crate::image::Cubin;

pub(super) struct InlinedCall {
    pub function: Arc<str>,
    pub site: Option<SourceLine>,
}

pub(super) struct LexicalScope {
    pub ranges: Vec<Range<ImageAddr>>,
    pub inlined: Option<InlinedCall>,
    pub variables: Vec<Die>,
    /// For a function or an inlined call: the line that the function starts on.
    declared: Option<SourceLine>,
    children: Vec<usize>,
}

impl LexicalScope {
    /// The line that this function starts on, if `line` can belong to the function.
    fn claim(&self, line: &SourceLine, caller: Option<&Self>, covers: bool) -> Option<u32> {
        let precedes =
            |first: &SourceLine, second: &SourceLine| first.file.path == second.file.path && first.line <= second.line;
        let declared = self.declared.as_ref().filter(|declared| precedes(declared, line))?;
        // The lines after a lambda belong to its enclosing function again, so only its address range can decide.
        let (site, outer) =
            (self.inlined.as_ref().and_then(|call| call.site.as_ref()), caller.and_then(|c| c.declared.as_ref()));
        let is_nested =
            site.zip(outer).is_some_and(|(site, outer)| precedes(outer, declared) && precedes(declared, site));
        (!is_nested || covers && site != Some(line)).then_some(declared.line)
    }

    fn covers(&self, at: ImageAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&at))
    }
}

#[derive(Default)]
pub(super) struct Scopes {
    all: Vec<LexicalScope>,
    /// The scope of each non-inlined function, by start address.
    functions: BTreeMap<ImageAddr, usize>,
    /// The entry of each of those functions.
    pub definitions: BTreeMap<ImageAddr, Die>,
    /// Variables outside any function.
    pub globals: Vec<Die>,
    /// The types that may have a name.
    pub types: Vec<Die>,
    /// Every function, also one that has no code of its own.
    pub subprograms: Vec<Die>,
}

/// What the children of an entry belong to.
#[derive(Clone, Copy)]
enum Parent {
    Unit,
    LexicalScope(usize),
    Nothing,
}

impl Scopes {
    pub fn parse(cubin: &Cubin, lines: &LineTable) -> Self {
        let mut scopes = Self::default();
        if cubin.has_section(".debug_info") {
            let info = DebugInfo::load(cubin);
            for unit in 0..info.unit_count() {
                if let Err(error) = scopes.read_unit(&info, unit, lines) {
                    tracing::warn!("debug information is damaged: {error}");
                }
            }
        }
        scopes
    }

    fn read_unit(&mut self, info: &Arc<DebugInfo>, index: usize, lines: &LineTable) -> gimli::Result<()> {
        let Some(unit) = info.unit(index) else { return Ok(()) };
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
                (gimli::DW_TAG_subprogram, _) => {
                    self.subprograms.push(die());
                    let ranges = ranges(&die(), entry)?;
                    let declared = ranges.first().and_then(|range| lines.line_at(range.start));
                    self.definitions.extend(ranges.first().map(|range| (range.start, die())));
                    self.add(None, ranges, None, declared)
                }
                (gimli::DW_TAG_lexical_block, Parent::LexicalScope(outer)) => match ranges(&die(), entry)? {
                    ranges if ranges.is_empty() && !entry.has_attr(gimli::DW_AT_low_pc) => parent,
                    ranges => self.add(Some(outer), ranges, None, None),
                },
                (gimli::DW_TAG_inlined_subroutine, Parent::LexicalScope(outer)) => {
                    let line = |file, line| source_line(&die(), file, line, files.as_deref().unwrap_or_default());
                    let function = die().linkage_name().unwrap_or_else(|| "??".into()).into();
                    let call = InlinedCall { function, site: line(gimli::DW_AT_call_file, gimli::DW_AT_call_line) };
                    self.add(
                        Some(outer),
                        ranges(&die(), entry)?,
                        Some(call),
                        line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line),
                    )
                }
                (gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter, Parent::LexicalScope(scope)) => {
                    self.all[scope].variables.push(die());
                    Parent::Nothing
                }
                (gimli::DW_TAG_variable, Parent::Unit) => {
                    self.globals.push(die());
                    Parent::Nothing
                }
                (
                    gimli::DW_TAG_structure_type
                    | gimli::DW_TAG_class_type
                    | gimli::DW_TAG_union_type
                    | gimli::DW_TAG_enumeration_type
                    | gimli::DW_TAG_typedef,
                    _,
                ) => {
                    self.types.push(die());
                    Parent::Nothing
                }
                _ => Parent::Nothing,
            });
        }
        Ok(())
    }

    fn add(
        &mut self,
        outer: Option<usize>,
        ranges: Vec<Range<ImageAddr>>,
        inlined: Option<InlinedCall>,
        declared: Option<SourceLine>,
    ) -> Parent {
        let index = self.all.len();
        match outer {
            _ if ranges.is_empty() => return Parent::Nothing,
            Some(outer) => self.all[outer].children.push(index),
            None => self.functions.extend(ranges.iter().map(|range| (range.start, index))),
        }
        self.all.push(LexicalScope { ranges, inlined, declared, variables: Vec::new(), children: Vec::new() });
        Parent::LexicalScope(index)
    }

    /// The scopes whose ranges cover `at`, outermost first.
    fn covering(&self, at: ImageAddr) -> impl Iterator<Item = usize> {
        let covers = move |index: &usize| self.all[*index].covers(at);
        let function = self.functions.range(..=at).next_back().map(|(_, index)| *index).filter(covers);
        // If two siblings overlap, prefer the later one: it has started, so the earlier one has ended.
        std::iter::successors(function, move |outer| self.all[*outer].children.iter().copied().rfind(covers))
    }

    /// The scopes around `at` with their indices, outermost first.
    ///
    /// An inlined call's range is only approximate: it can start a few instructions late, or include the caller's
    /// preceding line. The line table is exact, so it decides. Of the functions whose ranges cover or adjoin the row,
    /// the instruction belongs to the one that is declared nearest above the row's line.
    pub fn around(&self, at: ImageAddr, lines: &LineTable) -> Vec<(usize, &LexicalScope)> {
        let mut best: Vec<_> = self.covering(at).collect();
        if let (Some(&function), Some(row), Some(line)) = (best.first(), lines.row_at(at), lines.line_at(at)) {
            let touching = [row.end, row.start.previous()].map(|near| self.covering(near).collect::<Vec<_>>());
            let chains = [best.clone()].into_iter().chain(touching).filter(|chain| chain.first() == Some(&function));
            let mut nearest = None;
            for (number, chain) in chains.enumerate() {
                let calls: Vec<_> = chain.chunk_by(|_, inner| self.all[*inner].inlined.is_none()).collect();
                for depth in (0..calls.len()).rev() {
                    let (scope, caller) =
                        (&self.all[calls[depth][0]], depth.checked_sub(1).map(|up| &self.all[calls[up][0]]));
                    let claim = scope.claim(&line, caller, number == 0);
                    if claim > nearest {
                        (nearest, best) = (claim, calls[..=depth].concat());
                    }
                }
            }
        }
        best.into_iter().map(|index| (index, &self.all[index])).collect()
    }

    /// The index of the unit that describes the function at `at`.
    pub fn unit_at(&self, at: ImageAddr) -> Option<usize> {
        Some(self.definitions.get(&self.all[self.covering(at).next()?].ranges.first()?.start)?.unit)
    }

    pub fn describes(&self, at: ImageAddr) -> bool {
        self.covering(at).next().is_some()
    }

    /// The scope of the function at `entry`, and all scopes nested in it.
    pub fn all_of(&self, entry: ImageAddr) -> Vec<&LexicalScope> {
        let (mut found, mut work): (_, Vec<_>) = (Vec::new(), self.covering(entry).take(1).collect());
        while let Some(index) = work.pop() {
            found.push(&self.all[index]);
            work.extend(&self.all[index].children);
        }
        found
    }

    /// Where the first block of the function at `entry` starts.
    pub(crate) fn first_block(&self, entry: ImageAddr) -> Option<ImageAddr> {
        let blocks = self.all[self.covering(entry).next()?].children.iter().flat_map(|child| &self.all[*child].ranges);
        blocks.map(|range| range.start).min()
    }

    /// Each inlined call, with both its first and its last instruction, since either may turn out to belong to the
    /// caller.
    pub(crate) fn inlined_calls(&self) -> impl Iterator<Item = (ImageAddr, &InlinedCall)> {
        let calls = self.all.iter().filter_map(|scope| Some((scope.ranges.first()?, scope.inlined.as_ref()?)));
        calls.flat_map(|(range, call)| [(range.start, call), (range.end.previous(), call)])
    }
}

fn ranges(die: &Die, entry: &Entry) -> gimli::Result<Vec<Range<ImageAddr>>> {
    let mut found = Vec::new();
    let mut ranges = die.unit().die_ranges(entry)?;
    while let Some(range) = ranges.next()? {
        found.push(ImageAddr(range.begin)..ImageAddr(range.end));
    }
    // Code that the linker has discarded is left at address 0.
    found.retain(|range| range.start.section() != 0 && !range.is_empty());
    Ok(found)
}

pub(super) fn source_line(
    die: &Die,
    file: gimli::DwAt,
    line: gimli::DwAt,
    files: &[Arc<SourceFile>],
) -> Option<SourceLine> {
    let AttributeValue::FileIndex(file) = die.attribute(file)?.value() else { return None };
    Some(SourceLine { file: files.get(file as usize)?.clone(), line: die.number(line)? as u32 })
}
