//! One translation unit of a cubin: its listing, and where the code of its lines is.

use std::collections::HashMap;
use std::ops::Range;

use cudap_ptx::{Function, Module, Target};

use super::RecoverError;
use super::items::{self, Item};
use crate::ids::ImageAddr;
use crate::image::PTX_LISTING;
use crate::symbols::{LineProgram, LineTable, LineTableRow, Symbols};

/// Instructions that come from one line of the listing.
pub(super) struct Code {
    pub range: Range<ImageAddr>,
    pub line: usize,
}

pub(super) struct Unit<'a> {
    /// The listing.
    pub ptx: Module,
    pub target: Target,
    pub items: Vec<Item>,
    /// Whether it was compiled to be linked.
    pub is_relocatable: bool,
    /// In address order. The linker points each copy of a weak function at the one that it has kept.
    pub code: Vec<Code>,
    /// For each line of the listing, whether it has any of that code.
    pub has_code: Vec<bool>,
    /// Its part of the table of source lines.
    pub program: &'a LineProgram,
    table: &'a LineTable,
    /// The rows of that part that cover instructions, in address order.
    source_rows: Vec<usize>,
}

/// The rows of `program` that cover instructions, in address order. Code that has been discarded is in no section.
fn covering_rows(table: &LineTable, program: &LineProgram) -> Vec<usize> {
    let covers = |row: &LineTableRow| row.start < row.end && row.start.section() != 0;
    let mut rows: Vec<_> = program.rows.clone().filter(|row| covers(&table.rows[*row])).collect();
    rows.sort_by_key(|row| table.rows[*row].start);
    rows
}

/// The text of a listing. Units that have the same text share a section, which then has it several times.
fn text_of(listing: &[u8]) -> Vec<u8> {
    let end = memchr::memmem::find_iter(listing, b"\0.version").find(|at| listing[..*at].iter().any(|byte| *byte != 0));
    listing[..end.unwrap_or(listing.len())].iter().map(|byte| if *byte == 0 { b'\n' } else { *byte }).collect()
}

impl<'a> Unit<'a> {
    /// The units that have a listing, in the order in which they were linked.
    pub fn read_all(symbols: &'a Symbols) -> Result<Vec<Self>, RecoverError> {
        let listings: HashMap<_, _> = symbols.cubin().named_sections(PTX_LISTING).into_iter().collect();
        if listings.is_empty() {
            return Ok(Vec::new());
        }
        let (table, ptx_lines) = (symbols.lines(), symbols.ptx_lines_by_unit());
        if table.programs.len() != ptx_lines.programs.len() {
            return Err(RecoverError::Mismatch("line tables"));
        }
        let units = table.programs.iter().zip(&ptx_lines.programs).map(|(program, ptx_program)| {
            let name = ptx_lines.listing_of(ptx_program);
            let text = text_of(listings.get(name.as_bytes()).ok_or(RecoverError::Mismatch("line tables"))?);
            let target = Target::find(&text).ok_or(RecoverError::Mismatch("architecture"))?;
            let ptx = Module::parse(text);
            let rows = covering_rows(&ptx_lines, ptx_program).into_iter().map(|row| &ptx_lines.rows[row]);
            let code = rows
                .filter_map(|row| Some(Code { range: row.start..row.end, line: (row.line as usize).checked_sub(1)? }));
            let (code, mut has_code) = (code.collect::<Vec<_>>(), vec![false; ptx.line_count()]);
            for Code { line, .. } in &code {
                // ptxas leaves out a whole line that starts with a `.loc`, even if an instruction follows.
                ptx.function_at(*line).filter(|_| !ptx.line(*line).is_empty()).ok_or(RecoverError::Mismatch("code"))?;
                has_code[*line] = true;
            }
            let (items, source_rows) = (items::read(&ptx), covering_rows(table, program));
            let is_relocatable = name != PTX_LISTING;
            Ok(Self { ptx, target, items, is_relocatable, code, has_code, program, table, source_rows })
        });
        units.collect()
    }

    /// The index of the row of source lines that has the instruction at `at`.
    pub fn source_row(&self, at: ImageAddr) -> Option<usize> {
        let after = self.source_rows.partition_point(|row| self.table.rows[*row].start <= at);
        self.source_rows[..after].last().copied().filter(|row| at < self.table.rows[*row].end)
    }

    /// Its code in one section of the cubin.
    pub fn code_in(&self, section: u32) -> &[Code] {
        let start = self.code.partition_point(|code| code.range.start.section() < section);
        let rest = &self.code[start..];
        &rest[..rest.partition_point(|code| code.range.start.section() == section)]
    }

    /// The code that has the instruction at `at`.
    pub fn code_at(&self, at: ImageAddr) -> Option<&Code> {
        self.code[..self.code.partition_point(|code| code.range.start <= at)].last().filter(|it| at < it.range.end)
    }

    /// The function that a section starts with.
    pub fn function_in(&self, section: u32) -> Option<&Function> {
        self.ptx.function_at(self.code_in(section).first()?.line)
    }

    /// The code of each function that has a section of its own, by the function's first line.
    pub fn sections(&self) -> HashMap<usize, Range<ImageAddr>> {
        let sections = self.code.chunk_by(|one, next| one.range.start.section() == next.range.start.section());
        let own = sections.filter_map(|code| {
            let (first, last) = code.first().zip(code.last())?;
            Some((self.ptx.function_at(first.line)?.header.line, first.range.start..last.range.end))
        });
        own.collect()
    }
}
