//! Putting together the text of one kernel's module.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use cudap_ptx::token::symbols;
use cudap_ptx::{ItemKind, Module, Rewriter, StateSpace};

use super::index::ModuleIndex;
use super::unshareable::Unshareable;
use super::uses::in_global_memory;
use super::variable::{Sharing, Variable};
use crate::image::imports::{self, Import};
use crate::instrument::source::Source;

/// One kernel of a module, with all that it needs.
pub(crate) struct Extract {
    /// Its functions and variables. An import is declared at its real size, so that a pass finds its bounds.
    pub ptx: Module,
    /// The lines of the source's PTX that it has, each run with the line that it starts on here.
    runs: Vec<(Range<usize>, usize)>,
    imports: Vec<Import>,
    /// The line that declares each import, and the declaration of its placeholder.
    placeholders: Vec<(usize, String)>,
    /// The text of its debug information.
    sections: String,
}

/// The labels, parameters and variables that `items` declare, and the strings that their `.loc` directives name.
fn names_in<'a>(ptx: &'a Module, index: &ModuleIndex, items: &BTreeSet<usize>) -> HashSet<&'a str> {
    let lines = items.iter().flat_map(|item| ptx.lines(index.items[*item].lines.clone()));
    let named = lines.filter_map(|line| match line.strip_prefix(".loc").filter(|rest| rest.starts_with([' ', '\t'])) {
        Some(place) => place.split_once("function_name").map(|(_, name)| name),
        None if line.starts_with('.') => line.split('=').next(),
        None => line.strip_suffix(':'),
    });
    named.flat_map(symbols).collect()
}

/// Whether an extract has a variable for the sake of its debug information. That takes no copy of any data.
fn can_describe(variable: &Variable) -> bool {
    matches!(variable.sharing, Sharing::Import { .. }) || variable.is_dynamic
}

impl Extract {
    pub(super) fn new(source: &Source, index: &ModuleIndex, kernel: &str) -> Result<Self, Unshareable> {
        let ptx = &source.ptx;
        let (required, debug_data) = (index.reach(ptx, [kernel])?, index.debug_data(ptx)?);
        let mut names = names_in(ptx, index, &required);
        // The others are the standard library's empty objects, of which a module has hundreds.
        let globals: HashSet<_> = source.symbols.global_symbols().collect();
        let is_shown =
            |symbol: &str| globals.contains(symbol) || symbol.starts_with("_ZZ") || symbol.starts_with("_ZT");
        let is_described = |symbol: &&str| index.variable_named(symbol).is_some_and(can_describe);
        let selection = debug_data.select(&names, |symbol| is_shown(symbol) && is_described(&symbol));

        let mut kept = required.clone();
        for symbol in selection.symbols().filter(is_described) {
            names.insert(symbol);
            kept.extend(index.items_named(symbol));
        }
        kept.extend((0..index.items.len()).filter(|item| index.items[*item].kind == ItemKind::Other));

        let (mut lines, mut runs, mut imports, mut placeholders) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for number in kept {
            let (item, variable) = (&index.items[number], index.variables.get(&number));
            if let Some(Variable { symbols, space, sharing: Sharing::Import { size, alignment }, .. }) = variable
                && let Some(symbol) = symbols.last()
            {
                let declaration = |size| format!(".global .align {alignment} .b8 {symbol}[{size}];");
                placeholders.push((lines.len(), declaration(1)));
                lines.push(declaration(*size));
                let (is_constant, is_required) = (*space == StateSpace::Const, required.contains(&number));
                imports.push(Import { symbol: symbol.clone(), address: 0, size: *size, is_constant, is_required });
                continue;
            }
            runs.push((item.lines.clone(), lines.len()));
            lines.extend(ptx.lines(item.lines.clone()).map(|line| {
                let moves = item.kind != ItemKind::Other && line.contains(".const");
                if moves { in_global_memory(line) } else { line.into() }
            }));
        }
        let sections = selection.print(&names);
        Ok(Self { ptx: Module::parse(lines.join("\n") + "\n"), runs, imports, placeholders, sections })
    }

    /// The line here of a line of the source's PTX, if it has that.
    pub fn line(&self, original: usize) -> Option<usize> {
        let (run, start) = self.runs.get(self.runs.partition_point(|(run, _)| run.end <= original))?;
        Some(start + original.checked_sub(run.start)?)
    }

    /// Its text with the constants where they were, and no sections. Each line keeps its number.
    pub fn with_constants(&self, source: &Source) -> String {
        let mut lines: Vec<Cow<str>> = self.ptx.lines(0..self.ptx.line_count()).map(Cow::from).collect();
        for (run, start) in &self.runs {
            lines.iter_mut().skip(*start).zip(source.ptx.lines(run.clone())).for_each(|(line, old)| *line = old.into());
        }
        for ((line, _), _) in self.placeholders.iter().zip(&self.imports).filter(|(_, import)| import.is_constant) {
            lines[*line] = lines[*line].replacen(".global", ".const", 1).into();
        }
        lines.join("\n")
    }

    /// Its debug information, as a module with nothing else.
    pub fn sections(&self) -> Module {
        Module::parse(self.sections.clone())
    }

    /// The symbols of its imports, in the order in which they are bound.
    pub fn imported_symbols(&self) -> impl Iterator<Item = String> {
        self.imports.iter().map(|import| import.symbol.clone())
    }

    /// Adds the edits that make it ready for ptxas: placeholders, the list of imports, and the debug information.
    pub fn finish(&self, rewriter: &mut Rewriter) {
        self.placeholders.iter().for_each(|(line, declaration)| rewriter.replace_line(*line, declaration));
        if !self.imports.is_empty() {
            let list: Vec<_> = imports::encode(&self.imports).iter().map(u8::to_string).collect();
            let (name, size, bytes) = (imports::LIST_VARIABLE, list.len(), list.join(","));
            rewriter.declare(format!(".global .align 1 .b8 {name}[{size}] = {{{bytes}}};\n"));
        }
        rewriter.insert_lines(self.ptx.line_count(), &self.sections);
    }
}
