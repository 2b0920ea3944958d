//! The statements of a listing that are outside any function, and the names in them.

use std::borrow::Cow;
use std::ops::Range;

use cudap_ptx::token::declared_name;
use cudap_ptx::{ItemKind, Module};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `.version`, `.target` or `.address_size`.
    Preamble,
    Kernel,
    Function,
    Prototype,
    Variable,
    Other,
}

/// In the order in which the linker prefers definitions, from the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Linkage {
    Extern,
    Local,
    Weak,
    Visible,
}

pub(super) struct Item {
    pub kind: Kind,
    pub linkage: Linkage,
    pub name: String,
    pub lines: Range<usize>,
}

impl Item {
    pub fn has_body(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Function)
    }

    pub fn is_definition(&self) -> bool {
        self.has_body() || self.kind == Kind::Variable && self.linkage != Linkage::Extern
    }
}

/// The items of a listing. What is left of its debug sections is not among them.
pub(super) fn read(ptx: &Module) -> Vec<Item> {
    let items = ptx.items().into_iter().filter_map(|cudap_ptx::Item { kind, lines }| {
        let text = ptx.line(lines.start);
        let directive = text.split_whitespace().next()?;
        let (kind, name) = match kind {
            ItemKind::Function(index) => {
                let function = &ptx.functions()[index];
                (if function.is_kernel { Kind::Kernel } else { Kind::Function }, function.name())
            }
            ItemKind::Prototype(index) => (Kind::Prototype, &*ptx.headers()[index].name),
            ItemKind::Variable => (Kind::Variable, declared_name(text).unwrap_or_default()),
            ItemKind::Section => return None,
            _ if [".version", ".target", ".address_size"].contains(&directive) => (Kind::Preamble, directive),
            ItemKind::Alias | ItemKind::Other => (Kind::Other, ""),
        };
        let linkage = match directive {
            ".extern" => Linkage::Extern,
            ".weak" | ".common" => Linkage::Weak,
            ".visible" => Linkage::Visible,
            _ => Linkage::Local,
        };
        Some(Item { kind, linkage, name: name.into(), lines })
    });
    items.collect()
}

/// Where `line` has what may be the name of a function, a variable or a label. An opcode has a dot beside it.
pub(super) fn names(line: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut end) = (line.as_bytes(), 0);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%".contains(byte);
    let words = std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(is_word)?;
        end = start + bytes[start..].iter().take_while(|byte| is_word(byte)).count();
        Some(start..end)
    });
    words.filter(move |word| {
        !matches!(bytes[word.start], b'%' | b'0'..=b'9')
            && bytes[..word.start].last() != Some(&b'.')
            && bytes.get(word.end) != Some(&b'.')
    })
}

/// `line` with each name replaced for which `new` has another.
pub(super) fn renamed<'a>(line: &'a str, mut new: impl FnMut(&'a str) -> Option<String>) -> Cow<'a, str> {
    let (mut text, mut done) = (String::new(), 0);
    for word in names(line) {
        if let Some(name) = new(&line[word.clone()]) {
            text.extend([&line[done..word.start], &name]);
            done = word.end;
        }
    }
    if done == 0 { line.into() } else { (text + &line[done..]).into() }
}
