//! The data of a `.section`, in which a compiler writes debug information.

use std::fmt::Write;
use std::ops::Range;

use crate::module::Module;
use crate::token::integer;

/// How many bytes are printed on one line.
const LINE_LENGTH: usize = 40;

/// A field whose value is left to the assembler, such as the address of a label.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Where it is in the section.
    pub offset: usize,
    /// How many bytes it has.
    pub size: usize,
    /// The symbol, label or section that it starts with.
    pub symbol: String,
    /// What follows that, such as `+8`.
    pub rest: String,
}

impl Field {
    /// The number that is added to its symbol. None if something else is.
    pub fn addend(&self) -> Option<usize> {
        if self.rest.is_empty() { Some(0) } else { integer(self.rest.strip_prefix('+')?)?.try_into().ok() }
    }
}

/// A `.section`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Section {
    /// Its name, such as `.debug_info`.
    pub name: String,
    /// Its data. Where a field is, that is the field's addend.
    pub bytes: Vec<u8>,
    /// Its fields, by offset.
    pub fields: Vec<Field>,
    /// Its labels, by offset.
    pub labels: Vec<(usize, String)>,
}

impl Section {
    /// Reads the section that has these lines of `module`. None if one of them is not understood.
    pub fn parse(module: &Module, lines: Range<usize>) -> Option<Self> {
        let mut lines = module.lines(lines);
        let first = lines.next()?.strip_prefix(".section")?.trim_start();
        let (name, rest) = first.split_at(first.find([' ', '\t', '{']).unwrap_or(first.len()));
        let mut section = Self { name: name.into(), ..Self::default() };
        for line in std::iter::once(rest).chain(lines) {
            let line = line.trim_ascii();
            let line = line.strip_prefix('{').unwrap_or(line);
            section.push_line(line.strip_suffix('}').unwrap_or(line).trim_ascii())?;
        }
        Some(section)
    }

    fn push_line(&mut self, line: &str) -> Option<()> {
        let (size, values) = match line.as_bytes() {
            [] => return Some(()),
            [b'.', b'b', b'8', ..] => (1, &line[3..]),
            [b'.', b'b', b'1', b'6', ..] => (2, &line[4..]),
            [b'.', b'b', b'3', b'2', ..] => (4, &line[4..]),
            [b'.', b'b', b'6', b'4', ..] => (8, &line[4..]),
            _ => {
                self.labels.push((self.bytes.len(), line.strip_suffix(':')?.into()));
                return Some(());
            }
        };
        for value in values.split(',').map(str::trim_ascii) {
            let number = if value.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
                value.parse().ok().or_else(|| integer(value))? as u64
            } else {
                let (symbol, rest) = value.split_at(value.find(['+', '-']).unwrap_or(value.len()));
                let field = Field { offset: self.bytes.len(), size, symbol: symbol.trim().into(), rest: rest.into() };
                let addend = field.addend().unwrap_or(0);
                self.fields.push(field);
                addend as u64
            };
            self.bytes.extend_from_slice(&number.to_le_bytes()[..size]);
        }
        Some(())
    }

    /// The fields that start in `range`.
    pub fn fields_in(&self, range: &Range<usize>) -> &[Field] {
        let [start, end] = [range.start, range.end].map(|at| self.fields.partition_point(|field| field.offset < at));
        self.fields.get(start..end).unwrap_or_default()
    }

    /// Adds its text to `out`.
    pub fn print(&self, out: &mut String) {
        let labels = self.labels.iter().map(|(offset, label)| (*offset, 0, format!("{label}:")));
        let fields =
            self.fields.iter().map(|it| (it.offset, it.size, format!(".b{} {}{}", 8 * it.size, it.symbol, it.rest)));
        let mut marks: Vec<_> = labels.chain(fields).chain([(self.bytes.len(), 0, "}".into())]).collect();
        marks.sort_by_key(|(offset, ..)| *offset);
        out.extend([".section ", &self.name, "\n{\n"]);
        let mut done = 0;
        for (offset, size, text) in marks {
            for line in self.bytes.get(done..offset).unwrap_or_default().chunks(LINE_LENGTH) {
                for (index, byte) in line.iter().enumerate() {
                    write!(out, "{}{byte}", if index == 0 { ".b8 " } else { "," }).expect("a string takes all");
                }
                out.push('\n');
            }
            out.extend([&text, "\n"]);
            done = offset + size;
        }
    }
}
