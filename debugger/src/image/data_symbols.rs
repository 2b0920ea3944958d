//! The variables in a cubin's symbol table, and the places in its debug sections that refer to them.

use std::collections::HashMap;
use std::ops::Range;

use object::read::elf::{SectionHeader as _, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use super::tables::ElfTables;
use super::{Cubin, relocate};

/// A variable that a cubin defines.
pub(crate) struct DataSymbol<'a> {
    pub name: &'a str,
    /// Its address, if it is in shared memory.
    pub shared_at: Option<u64>,
    size: u64,
}

fn data_symbol<'a>(tables: &ElfTables<'a>, index: SymbolIndex) -> Option<DataSymbol<'a>> {
    let symbol =
        tables.symbols.symbol(index).ok().filter(|it| ![elf::STT_FUNC, elf::STT_SECTION].contains(&it.st_type()))?;
    let section = tables.sections.section(tables.symbols.symbol_section(LE, symbol, index).ok()??).ok()?;
    let section = tables.sections.section_name(LE, section).ok()?;
    let is_in = |prefixes: [&str; 2]| prefixes.iter().any(|prefix| section.starts_with(prefix.as_bytes()));
    let is_shared = is_in([".nv.shared", ".nv_debug.shared"]);
    let name = std::str::from_utf8(tables.symbols.symbol_name(LE, symbol).ok()?).ok()?;
    // The other banks of constants are the compiler's own.
    ((is_shared || is_in([".nv.global", ".nv.constant3"])) && !name.is_empty()).then(|| DataSymbol {
        name,
        shared_at: is_shared.then(|| symbol.st_value(LE)),
        size: symbol.st_size(LE),
    })
}

impl Cubin {
    /// The program's variables in global, constant and shared memory.
    pub(crate) fn program_variables(&self) -> Vec<DataSymbol<'_>> {
        let Ok(tables) = ElfTables::parse(self.bytes()) else { return Vec::new() };
        tables.symbols.enumerate().filter_map(|(index, _)| data_symbol(&tables, index)).collect()
    }

    /// The symbols and the addresses of the shared variables of all its kernels. Only a `-G` build has them.
    pub(crate) fn shared_variables(&self) -> Vec<(String, Range<u64>)> {
        let all = self.program_variables().into_iter();
        all.filter_map(|it| Some((it.name.into(), it.shared_at?..it.shared_at?.saturating_add(it.size)))).collect()
    }

    /// For each offset in the section `name` that is relocated to a variable: that variable, and the addend.
    pub(crate) fn data_references(&self, name: &str) -> HashMap<u64, (&str, u64)> {
        let Ok(tables) = ElfTables::parse(self.bytes()) else { return HashMap::new() };
        let Some((index, _)) = tables.sections.section_by_name(LE, name.as_bytes()) else { return HashMap::new() };
        let applying = tables.sections.iter().filter(|section| section.sh_info(LE) as usize == index.0);
        let all = applying.flat_map(|section| relocate::entries(&tables, section));
        all.filter_map(|it| Some((it.offset, (data_symbol(&tables, it.symbol)?.name, it.addend.unwrap_or(0)))))
            .collect()
    }
}
