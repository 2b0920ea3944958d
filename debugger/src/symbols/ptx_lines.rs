//! The PTX that is embedded in a cubin with line information, and the PTX line of each instruction.

use std::collections::HashMap;
use std::sync::OnceLock;

use memchr::memmem;

use super::{LineProgram, LineTable, Symbols};
use crate::ids::ImageAddr;
use crate::image::PTX_LISTING;

impl LineTable {
    /// In a table of PTX lines: the section that has the lines of `program`. A linked cubin has one for each unit.
    pub(crate) fn listing_of(&self, program: &LineProgram) -> &str {
        self.files[program.files.clone()].get(1).and_then(|file| file.path.to_str()).unwrap_or(PTX_LISTING)
    }
}

impl Symbols {
    /// The PTX instructions on their original lines, one unit after another. Each line ends in a NUL.
    pub fn ptx_listing(&self) -> Vec<u8> {
        self.ptx_listing.clone().unwrap_or_else(|| self.cubin.sections_named_like(PTX_LISTING).concat())
    }

    /// Numbers the PTX by another text of the same code. `lines` gives each instruction's line in that.
    pub(crate) fn replace_listing(&mut self, text: &str, lines: LineTable) {
        self.ptx_listing = Some(text.bytes().map(|byte| if byte == b'\n' { 0 } else { byte }).collect());
        (self.ptx_lines, self.brkpts, self.copies) = (lines.into(), Default::default(), Default::default());
    }

    /// Maps each instruction to its line in the listing of its own unit, counted from 1.
    pub(crate) fn ptx_lines_by_unit(&self) -> LineTable {
        LineTable::parse(&|name: &str| {
            if name == ".debug_line" { self.cubin.debug_section(".nv_debug_line_sass") } else { Vec::new() }
        })
    }

    /// Maps each instruction to its line in [`Symbols::ptx_listing`], counted from 1.
    pub(crate) fn ptx_lines(&self) -> &LineTable {
        self.ptx_lines.get_or_init(|| {
            let (mut table, mut firsts, mut count) = (self.ptx_lines_by_unit(), HashMap::new(), 0);
            if table.programs.len() > 1 {
                for (name, listing) in self.cubin.named_sections(PTX_LISTING) {
                    firsts.entry(name).or_insert(count as u32);
                    count += memchr::memchr_iter(0, listing).count();
                }
                for program in table.programs.clone() {
                    let first = firsts.get(table.listing_of(&program).as_bytes()).copied().unwrap_or(0);
                    let rows = table.rows[program.rows].iter_mut().filter(|row| row.line != 0);
                    rows.for_each(|row| row.line = row.line.saturating_add(first));
                }
            }
            table
        })
    }

    /// Whether `at` comes from a line of PTX that `wanted` accepts. `known` keeps the numbers of those lines.
    fn is_from(&self, at: ImageAddr, known: &OnceLock<Vec<u32>>, wanted: fn(&[u8]) -> bool) -> bool {
        let lines = known.get_or_init(|| {
            let listing = self.ptx_listing();
            let lines = (1..).zip(listing.split(|byte| *byte == 0));
            lines.filter(|(_, line)| wanted(line.trim_ascii())).map(|(number, _)| number).collect()
        });
        !lines.is_empty() && self.ptx_lines().number_at(at).is_some_and(|number| lines.binary_search(&number).is_ok())
    }

    /// Whether the trap at `at` is known to come from `__brkpt()`. The machine code for `__trap()` is the same.
    pub fn is_brkpt(&self, at: ImageAddr) -> bool {
        self.is_from(at, &self.brkpts, |line| memmem::find(line, b"brkpt;").is_some())
    }

    /// The first instruction of the function at `entry` that does more than put its parameters in their places.
    pub(super) fn past_copies(&self, entry: ImageAddr) -> Option<ImageAddr> {
        let mut code = self.cubin.instructions(self.cubin.function_at(entry)?.range.clone()).map(|(at, _)| at);
        let is_heading = |at| self.ptx_lines().number_at(at) == self.ptx_lines().number_at(entry);
        let first = code.find(|at| !is_heading(*at) && !self.is_from(*at, &self.copies, is_copy))?;
        // The head of a loop is passed more than once.
        Some(if self.predecessors(first).len() > 1 { first.previous() } else { first })
    }
}

/// Whether a line of PTX only moves a value between parameters, registers and the function's frame.
fn is_copy(line: &[u8]) -> bool {
    let starts = |words: &[&str]| words.iter().any(|word| line.starts_with(word.as_bytes()));
    starts(&["ld.param", "mov.", "cvt"]) || starts(&["st.", "add."]) && memmem::find(line, b"%SP").is_some()
}
