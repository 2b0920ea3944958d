//! The section and symbol tables of a cubin.

use std::collections::BTreeMap;

use object::read::elf::{FileHeader, SectionHeader as _, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, elf};

use super::{Elf, ImageError};

pub(super) struct ElfTables<'a> {
    pub data: &'a [u8],
    pub sections: SectionTable<'a, Elf>,
    pub symbols: SymbolTable<'a, Elf>,
    /// The load addresses of the sections whose headers have none, by section index.
    starts: BTreeMap<usize, u64>,
}

/// The name and the contents of each section of `data` whose name starts with `prefix`.
pub(super) fn named_sections<'a>(data: &'a [u8], prefix: &str) -> Vec<(&'a [u8], &'a [u8])> {
    let Ok(sections) = Elf::parse(data).and_then(|header| header.sections(LE, data)) else { return Vec::new() };
    let named = sections.iter().filter_map(|section| {
        let name = sections.section_name(LE, section).ok().filter(|name| name.starts_with(prefix.as_bytes()))?;
        Some((name, section.data(LE, data).ok()?))
    });
    named.collect()
}

impl<'a> ElfTables<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, ImageError> {
        let sections = Elf::parse(data)?.sections(LE, data)?;
        let (symbols, mut starts) = (sections.symbols(LE, data, elf::SHT_SYMTAB)?, BTreeMap::new());
        // The driver loads virtual functions along with their module, and records their addresses only in their
        // symbols.
        for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC) {
            let (Ok(Some(section)), value) = (symbols.symbol_section(LE, symbol, index), symbol.st_value(LE)) else {
                continue;
            };
            if sections.section(section).is_ok_and(|it| it.sh_addr(LE) == 0 && value > it.sh_size(LE)) {
                starts.entry(section.0).and_modify(|start: &mut u64| *start = value.min(*start)).or_insert(value);
            }
        }
        Ok(Self { data, sections, symbols, starts })
    }

    /// The load address of a section, or 0 if it is not loaded.
    pub fn start(&self, index: object::SectionIndex) -> u64 {
        self.starts.get(&index.0).copied().or_else(|| Some(self.sections.section(index).ok()?.sh_addr(LE))).unwrap_or(0)
    }
}
