//! A host executable or shared library.

use std::path::Path;

use bytes::Bytes;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

/// A mapped ELF file of the host. Addresses are the file's own, before the loader adds its bias.
pub struct HostImage(Bytes);

impl HostImage {
    /// Maps the file. `None` if it cannot be read or is no 64-bit ELF file, as a script is not.
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self(super::map(&super::open(path).ok()?).ok()?)).filter(|image| image.elf().is_some())
    }

    fn elf(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.0).ok()
    }

    /// The bytes of a section. Empty if there is none.
    pub fn section(&self, name: &str) -> Bytes {
        let data = self.elf().and_then(|elf| elf.section_by_name(name)?.data().ok());
        data.map(|data| self.0.slice_ref(data)).unwrap_or_default()
    }

    /// The address of a section.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.elf()?.section_by_name(name)?.address())
    }

    /// The address of the file's first byte.
    pub fn base(&self) -> u64 {
        let first =
            |elf: ElfFile64<_>| elf.segments().map(|part| part.address().wrapping_sub(part.file_range().0)).min();
        self.elf().and_then(first).unwrap_or(0)
    }

    /// The address of a symbol that it defines.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let elf = self.elf()?;
        let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
        symbols.find(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name)).map(|symbol| symbol.address())
    }

    /// The address of each symbol that it exports.
    pub fn exports(&self) -> std::collections::HashMap<&str, u64> {
        let Some(elf) = self.elf() else { return Default::default() };
        let defined = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        defined.filter_map(|symbol| Some((symbol.name().ok()?, symbol.address()))).collect()
    }

    /// The mangled name and the extent of each function that it defines.
    pub fn functions(&self) -> Vec<(&str, std::ops::Range<u64>)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        let functions = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        functions.filter_map(|f| Some((f.name().ok()?, f.address()..f.address().saturating_add(f.size())))).collect()
    }
}
