//! Restoring the `.loc` directives of a unit.
//!
//! One table gives each instruction of the cubin its line in the listing, and another its source line. A `.loc` has
//! left an empty line in the listing, so a line that has no code of its own takes the source line of its neighbours.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use cudap_ptx::Function;

use super::files::Files;
use super::labels::debug_label;
use super::section::Section;
use super::unit::Unit;
use crate::instrument::output::put;
use crate::symbols::LineTable;

/// A row of source lines that the code of a line of the listing is in.
#[derive(Clone, Copy)]
struct Evidence {
    row: usize,
    /// Whether the code starts that row. Code with no source line continues the row before it, and so starts none.
    is_certain: bool,
}

/// The row of source lines for each line of a unit's listing.
pub(super) struct SourceLines<'a> {
    unit: &'a Unit<'a>,
    evidence: Vec<Option<Evidence>>,
}

impl<'a> SourceLines<'a> {
    pub fn of(unit: &'a Unit<'a>, table: &LineTable) -> Self {
        let mut evidence = vec![None::<Evidence>; unit.ptx.line_count()];
        for code in &unit.code {
            let Some(row) = unit.source_row(code.range.start) else { continue };
            let (known, is_certain) = (&mut evidence[code.line], table.rows[row].start == code.range.start);
            if known.is_none_or(|known| is_certain && !known.is_certain) {
                *known = Some(Evidence { row, is_certain });
            }
        }
        Self { unit, evidence }
    }

    fn first(&self, lines: Range<usize>, only_certain: bool) -> Option<usize> {
        self.evidence[lines].iter().flatten().find(|it| it.is_certain || !only_certain).map(|it| it.row)
    }

    /// Whether `lines` only copy values, and may have had no source line. The compiler adds such code where paths
    /// join, and a line that it seemed to be on would get a probe on a path which does not run that line.
    fn are_bare_copies(&self, lines: Range<usize>) -> bool {
        let mut instructions = self.unit.ptx.lines(lines.clone()).filter(|line| !line.ends_with(':')).peekable();
        !self.unit.target.is_debug
            && self.first(lines, true).is_none()
            && instructions.peek().is_some()
            && instructions.all(|line| line.starts_with("mov.") || line.starts_with("cvta."))
    }

    /// Each line of `function` before which a `.loc` goes, with its row, or with none for line 0.
    pub fn places(&self, function: &Function) -> Vec<(usize, Option<usize>)> {
        let (ptx, end) = (&self.unit.ptx, function.body.end);
        if self.first(function.header.line..end, true).is_none() {
            return Vec::new();
        }
        let is_declaration = |line: &usize| ptx.line(*line).is_empty() || ptx.line(*line).starts_with('.');
        let start = (function.body.start + 1..end).find(|line| !is_declaration(line)).unwrap_or(end);
        // ptxas gives the prologue the line of the function's name or of its brace.
        let own =
            self.first(function.header.line..start, true).or_else(|| self.first(function.header.line..end, false));
        let mut places: Vec<_> = own.map(|row| (start, Some(row))).into_iter().collect();

        let starts_block = |line: &usize| ptx.line(*line).ends_with(':') && debug_label(ptx.line(*line)).is_none();
        let (mut next, mut is_block_open, mut last) = (start, false, own);
        while let Some(first) = (next..end).find(|line| !ptx.line(*line).is_empty()) {
            next = (first..end).find(|line| ptx.line(*line).is_empty()).unwrap_or(end);
            // A block is entered from elsewhere, so the lines before it say nothing of its start.
            let rest_of_block = || self.first(next..(next..end).find(starts_block).unwrap_or(end), false);
            let row = self.first(first..next, true).or_else(|| self.first(first..next, false));
            let row = row.or_else(|| is_block_open.then(rest_of_block).flatten());
            let mut row = match self.are_bare_copies(first..next) && first != start {
                true => Some(None),
                false => {
                    last = row.or(last);
                    Some(last)
                }
            };
            for line in first..next {
                let text = ptx.line(line);
                if text.ends_with(':') {
                    is_block_open |= starts_block(&line);
                } else {
                    let certain = self.first(line..line + 1, true).map(Some);
                    places.extend(certain.or(row.take()).map(|row| (self.statement_start(start, line), row)));
                    is_block_open = false;
                }
            }
        }
        places.dedup_by(|later, earlier| later.0 <= earlier.0 && later.0 != start);
        places
    }

    /// The first line, from `first` on, of the statement that has `line`.
    fn statement_start(&self, first: usize, line: usize) -> usize {
        let is_unfinished = |text: &str| !text.is_empty() && !text.ends_with([';', ':', '{', '}']);
        (first..line).rev().take_while(|before| is_unfinished(self.unit.ptx.line(*before))).last().unwrap_or(line)
    }
}

/// Writes `.loc` directives, and the names of inlined functions that they refer to.
pub(super) struct LocWriter<'a> {
    table: &'a LineTable,
    files: &'a Files<'a>,
    names: Vec<&'a Arc<str>>,
    name_numbers: HashMap<&'a Arc<str>, usize>,
    /// For each row of a call site that this function has named so far: its file, line and column.
    ///
    /// `inlined_at` finds a call site by those three. The cubin has no columns, so each site gets one of its own.
    sites: HashMap<usize, (u32, u32, u32)>,
    last_columns: HashMap<(u32, u32), u32>,
    last: String,
}

impl<'a> LocWriter<'a> {
    pub fn new(table: &'a LineTable, files: &'a Files<'a>) -> Self {
        let (names, name_numbers, sites, last_columns, last) = Default::default();
        Self { table, files, names, name_numbers, sites, last_columns, last }
    }

    pub fn start_function(&mut self) {
        (self.sites, self.last_columns, self.last) = Default::default();
    }

    fn directive(&mut self, row: usize, column: u32) -> Option<String> {
        let row = &self.table.rows[row];
        let file = Some(self.files.of_row(row.file)).filter(|file| *file != 0)?;
        let own = format!(".loc\t{file} {} {column}", row.line);
        let Some((site, callee)) = &row.inlined else { return Some(own) };
        let (file, line, column) = self.sites.get(site)?;
        let name = *self.name_numbers.entry(callee).or_insert_with(|| {
            self.names.push(callee);
            self.names.len() - 1
        });
        Some(format!("{own}, function_name $L__info_string{name}, inlined_at {file} {line} {column}"))
    }

    /// The directives that put the next instruction in `row`, or on no line.
    pub fn directives(&mut self, row: Option<usize>) -> Vec<String> {
        let Some(row) = row else {
            self.last.clear();
            return vec![".loc\t1 0 0".into()];
        };
        let site_of = |row: &usize| self.table.rows[*row].inlined.as_ref().map(|(site, _)| *site);
        let calls = std::iter::successors(site_of(&row), site_of).take_while(|site| !self.sites.contains_key(site));
        let mut directives = Vec::new();
        for site in calls.collect::<Vec<_>>().into_iter().rev() {
            let (file, line) = (self.files.of_row(self.table.rows[site].file), self.table.rows[site].line);
            let column = *self.last_columns.entry((file, line)).and_modify(|last| *last += 1).or_insert(1);
            let Some(directive) = self.directive(site, column) else { break };
            directives.push(directive);
            self.sites.insert(site, (file, line, column));
        }
        directives.extend(self.directive(row, 0).filter(|own| !directives.is_empty() || *own != self.last));
        directives.last().into_iter().for_each(|last| self.last.clone_from(last));
        directives
    }

    /// Prints the section that has the names.
    pub fn print_names(&self, text: &mut String) {
        let mut section = Section::default();
        for (number, name) in self.names.iter().enumerate() {
            put!(section.text, "$L__info_string{number}:");
            section.string(name.as_bytes());
        }
        section.print(".debug_str", text);
    }
}
