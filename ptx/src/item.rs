//! The parts of a module that stand in no braces: functions, variables, sections and directives.

use std::ops::Range;

use crate::module::Module;

/// What an [`Item`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    /// A definition, with its index in [`Module::functions`].
    Function(usize),
    /// A prototype, with its index in [`Module::headers`].
    Prototype(usize),
    /// An `.alias` directive.
    Alias,
    /// The declaration of variables, or of references to textures and surfaces.
    Variable,
    /// A `.section` with its data.
    Section,
    /// Any other directive, or a line that is not understood.
    Other,
}

/// One part of a module.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    /// What it is.
    pub kind: ItemKind,
    /// Its lines.
    pub lines: Range<usize>,
}

impl Module {
    /// Its parts in order. Only empty lines lie between them.
    pub fn items(&self) -> Vec<Item> {
        let (mut items, mut start) = (Vec::new(), 0);
        while start < self.line_count() {
            let item = (!self.line(start).is_empty()).then(|| self.item_at(start));
            start = item.as_ref().map_or(start + 1, |item| item.lines.end);
            items.extend(item);
        }
        items
    }

    fn item_at(&self, start: usize) -> Item {
        let through = |kind, end: char| {
            let last = (start..self.line_count()).find(|line| self.line(*line).ends_with(end));
            Item { kind, lines: start..last.map_or(self.line_count(), |last| last + 1) }
        };
        if let Ok(index) = self.functions().binary_search_by_key(&start, |function| function.header.line) {
            return Item { kind: ItemKind::Function(index), lines: start..self.functions()[index].body.end + 1 };
        }
        if let Ok(index) = self.headers().binary_search_by_key(&start, |header| header.line) {
            return through(ItemKind::Prototype(index), ';');
        }
        let is_linkage = |word: &&str| matches!(*word, ".visible" | ".weak" | ".extern" | ".common");
        match self.line(start).split_whitespace().find(|word| !is_linkage(word)) {
            Some(".section") => through(ItemKind::Section, '}'),
            Some(".alias") => through(ItemKind::Alias, ';'),
            Some(".global" | ".const" | ".shared" | ".tex") => through(ItemKind::Variable, ';'),
            _ => Item { kind: ItemKind::Other, lines: start..start + 1 },
        }
    }
}
