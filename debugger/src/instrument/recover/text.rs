//! Printing the recovered module, up to its DWARF.

use std::ops::Range;

use super::RecoverError;
use super::files::Files;
use super::items::{self, Kind};
use super::link::{ItemId, Plan, is_essential};
use super::source_lines::{LocWriter, SourceLines};
use super::unit::Unit;
use crate::symbols::{LineTable, Symbols};

pub(super) struct Text {
    pub code: String,
    /// The line of that for each instruction of the cubin.
    pub lines: LineTable,
}

struct Printer<'a> {
    units: &'a [Unit<'a>],
    plan: &'a Plan,
    code: String,
    line_count: usize,
    /// For each unit, where each line of its listing has gone.
    moved: Vec<Vec<Option<u32>>>,
}

impl Printer<'_> {
    fn push(&mut self, line: &str) {
        self.code.extend([line, "\n"]);
        self.line_count += 1;
    }

    fn copy(&mut self, unit: usize, lines: Range<usize>) {
        let (plan, ptx) = (self.plan, &self.units[unit].ptx);
        for line in lines.filter(|line| !ptx.line(*line).is_empty()) {
            self.moved[unit][line] = Some(self.line_count as u32);
            match plan.renames(unit) {
                true => self.push(&items::renamed(ptx.line(line), |name| plan.new_name(unit, name))),
                false => self.push(ptx.line(line)),
            }
        }
    }

    fn lines_of(&self, (unit, index): ItemId) -> Range<usize> {
        self.units[unit].items[index].lines.clone()
    }

    /// Declares a function as nvcc does, with the parameters' parenthesis on a line of its own.
    fn declare(&mut self, id: ItemId) {
        let (ptx, plan) = (&self.units[id.0].ptx, self.plan);
        let Some(function) = ptx.function_at(self.lines_of(id).start) else { return };
        let heading = ptx.lines(function.header.line..function.body.start + 1).flat_map(|line| [line, "\n"]);
        let heading: String = heading.collect();
        // A kernel's directives, such as `.maxntid`, belong to its definition alone.
        let end = if function.is_kernel { heading.find(')').map(|at| at + 1) } else { None };
        let heading = &heading[..end.or_else(|| heading.find('{')).unwrap_or(heading.len())];
        let heading = heading.replacen(&format!("{}(", function.name()), &format!("{}\n(", function.name()), 1);
        for line in heading.lines().filter(|line| !line.is_empty()).chain([";"]) {
            self.push(&items::renamed(line, |name| plan.new_name(id.0, name)));
        }
    }

    /// Gives the lines of a function that was left out the places of those of its twin.
    fn redirect(&mut self, dropped: ItemId, kept: ItemId) {
        let units = self.units;
        let essential = |id: ItemId| self.lines_of(id).filter(move |line| is_essential(units[id.0].ptx.line(*line)));
        for (from, to) in essential(dropped).zip(essential(kept)).collect::<Vec<_>>() {
            self.moved[dropped.0][from] = self.moved[kept.0][to];
        }
    }
}

impl Text {
    pub fn print(symbols: &Symbols, units: &[Unit], plan: &Plan, files: &Files) -> Result<Self, RecoverError> {
        let moved = units.iter().map(|unit| vec![None; unit.ptx.line_count()]).collect();
        let mut printer = Printer { units, plan, code: String::new(), line_count: 0, moved };
        plan.preamble.lines().for_each(|line| printer.push(line));
        plan.prototypes.iter().for_each(|id| printer.declare(*id));

        let source_lines: Vec<_> = units.iter().map(|unit| SourceLines::of(unit, symbols.lines())).collect();
        let mut locs = LocWriter::new(symbols.lines(), files);
        for &(unit, index) in &plan.items {
            let item = &units[unit].items[index];
            let mut next = item.lines.start;
            if let Some(function) = units[unit].ptx.function_at(next).filter(|_| item.kind != Kind::Prototype) {
                locs.start_function();
                for (line, row) in source_lines[unit].places(function) {
                    printer.copy(unit, next..line);
                    next = next.max(line);
                    locs.directives(row).iter().for_each(|directive| printer.push(directive));
                }
            }
            printer.copy(unit, next..item.lines.end);
        }
        plan.duplicates.iter().for_each(|(dropped, kept)| printer.redirect(*dropped, *kept));

        let Printer { mut code, moved, .. } = printer;
        let all = units.iter().zip(&moved).flat_map(|(unit, moved)| {
            unit.code.iter().filter_map(|code| Some((code.range.clone(), moved[code.line]? + 1)))
        });
        let mut lines: Vec<_> = all.collect();
        lines.sort_by_key(|(code, _)| code.start);
        let lines = LineTable::of_numbers(lines.into_iter());
        // A kernel whose first instruction has no line is one that the listing does not have.
        let mut kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
        if kernels.any(|kernel| lines.number_at(kernel.range.start).is_none() && !plan.missing.contains(&*kernel.name))
        {
            return Err(RecoverError::Mismatch("kernels"));
        }
        files.print(&mut code);
        locs.print_names(&mut code);
        Ok(Self { code, lines })
    }
}
