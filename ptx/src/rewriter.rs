//! Editing a module.

use std::ops::Range;

use crate::body::Statement;
use crate::module::{Module, Position, code_range};

/// The order of edits at one position. Those of one kind stay in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Lines,
    Declaration,
    LastDeclaration,
    /// It belongs to the statement that ends there.
    EndOfStatement,
    Inline,
    LastInline,
    /// It takes the place of the statement that starts there.
    Replacement,
}

struct Edit {
    /// The code that it takes the place of. Most often that is empty.
    range: Range<usize>,
    kind: Kind,
    text: String,
}

/// The edits that a [`Rewriter`] had at one time.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

/// A list of edits to a module.
///
/// Each edit names its place in the original, so that several passes can add to one list and not know of each other.
pub struct Rewriter<'a> {
    module: &'a Module,
    edits: Vec<Edit>,
}

impl<'a> Rewriter<'a> {
    /// One with no edits.
    pub fn new(module: &'a Module) -> Self {
        Self { module, edits: Vec::new() }
    }

    fn push(&mut self, Position(at): Position, kind: Kind, text: impl Into<String>) {
        self.edits.push(Edit { range: at..at, kind, text: text.into() });
    }

    /// Inserts code within a line, after any that has been inserted there before.
    pub fn insert(&mut self, at: Position, code: impl Into<String>) {
        self.push(at, Kind::Inline, code);
    }

    /// The same, but after all that [`Rewriter::insert`] adds there.
    pub fn insert_last(&mut self, at: Position, code: impl Into<String>) {
        self.push(at, Kind::LastInline, code);
    }

    /// Inserts whole lines before a line, or at the end if `before` is the number of lines. Each ends in a newline.
    pub fn insert_lines(&mut self, before: usize, lines: impl Into<String>) {
        self.push(self.module.position(before, 0), Kind::Lines, lines);
    }

    /// Has `code` run in the place of a statement, which stays as a comment so that no line moves.
    pub fn replace(&mut self, statement: &Statement, code: &str) {
        self.push(statement.start, Kind::Replacement, format!("{code} /* "));
        self.push(statement.end, Kind::EndOfStatement, " */ ");
    }

    /// Replaces the code of a line. Later edits within that line are dropped.
    pub fn replace_line(&mut self, line: usize, code: impl Into<String>) {
        let start = self.module.position(line, 0).0;
        let range = start..start + self.module.line(line).len();
        self.edits.push(Edit { range, kind: Kind::Inline, text: code.into() });
    }

    /// Adds variables or functions before the module's own. Each line ends in a newline.
    pub fn declare(&mut self, lines: impl Into<String>) {
        self.push(self.module.position(self.module.first_declaration(), 0), Kind::Declaration, lines);
    }

    /// The same, but after all that [`Rewriter::declare`] adds.
    pub fn declare_last(&mut self, lines: impl Into<String>) {
        self.push(self.module.position(self.module.first_declaration(), 0), Kind::LastDeclaration, lines);
    }

    /// The present state, for [`Rewriter::roll_back`].
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.edits.len())
    }

    /// Drops the edits that were made since a checkpoint.
    pub fn roll_back(&mut self, to: Checkpoint) {
        self.edits.truncate(to.0);
    }

    fn sorted(&self) -> Vec<&Edit> {
        let mut edits: Vec<_> = self.edits.iter().collect();
        edits.sort_by_key(|edit| (edit.range.start, edit.kind));
        edits
    }

    /// A range of the module's code, with `edits`, which are sorted and lie within it.
    fn apply(&self, range: Range<usize>, edits: &[&Edit]) -> String {
        let mut out = String::with_capacity(range.len() + edits.iter().map(|edit| edit.text.len()).sum::<usize>());
        let mut done = range.start;
        for edit in edits {
            if let Some(between) = self.module.code.get(done..edit.range.start) {
                out.extend([between, &edit.text]);
                done = edit.range.end;
            }
        }
        out + &self.module.code[done..range.end]
    }

    /// The edited module without the original's comments and indentation.
    pub fn print_compact(&self) -> String {
        self.apply(0..self.module.code.len(), &self.sorted())
    }

    /// The edited module. A line with no edit keeps each of its bytes, and one with edits its comment and indentation.
    pub fn print(&self) -> Vec<u8> {
        let (module, edits, mut out) = (self.module, self.sorted(), Vec::new());
        // In a fatbin the text is padded with zeros.
        let length = module.source.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let (text, padding) = module.source.split_at(length);
        let mut rest = &edits[..];
        for (index, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
            let (start, end) = (module.position(index, 0).0, module.position(index + 1, 0).0 - 1);
            let (own, later) = rest.split_at(rest.iter().take_while(|edit| edit.range.start <= end).count());
            let (before, within) = own.split_at(own.partition_point(|edit| edit.kind < Kind::EndOfStatement));
            out.extend(before.iter().flat_map(|edit| edit.text.bytes()));
            if within.is_empty() {
                out.extend(line);
            } else {
                let mut line = String::from_utf8_lossy(line).into_owned();
                let old = code_range(line.trim_end_matches(['\r', '\n']));
                line.replace_range(old, &self.apply(start..end, within));
                out.extend(line.bytes());
            }
            rest = later;
        }
        if !rest.is_empty() && out.last().is_some_and(|last| *last != b'\n') {
            out.push(b'\n');
        }
        out.extend(rest.iter().flat_map(|edit| edit.text.bytes()).chain(padding.iter().copied()));
        out
    }
}
