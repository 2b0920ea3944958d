//! A host executable or shared library.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    RelocationFlags, RelocationTarget, SymbolKind, elf,
};

use super::MappedFile;
use super::unpack::unpack_part;
use crate::arch::abi;

/// Where a distribution's packages put separate debug files.
const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The limit on the decompressed size of a section.
const MAX_SECTION: u64 = 4 << 30;
/// How much of a section is in memory at once while it is searched.
const SEARCH_CHUNK: usize = 4 << 20;

/// The GOT entry through which a library finds its thread-local variables.
pub enum ThreadStorage {
    /// The entry at this address holds the library's TLS module id.
    Numbered(u64),
    /// The entry at the first address holds an offset from the thread pointer. It leads to the variable whose offset in
    /// the library's TLS block is the second number.
    Fixed(u64, u64),
}

/// A mapped ELF file of the host. Addresses are file addresses, without the load bias.
#[derive(Clone)]
pub struct HostImage {
    bytes: Bytes,
    pages: MappedFile,
    /// The compressed sections that have been decompressed so far.
    unpacked: Arc<Mutex<HashMap<String, (Bytes, MappedFile)>>>,
}

/// Finds a debug section, also under the name that `-gz=zlib-gnu` gives it.
fn find_debug_section<'data, 'file>(
    elf: &'file ElfFile64<'data, LittleEndian>,
    name: &str,
) -> Option<ElfSection64<'data, 'file, LittleEndian>> {
    elf.section_by_name(name).or_else(|| elf.section_by_name(&name.replacen(".debug_", ".zdebug_", 1)))
}

impl HostImage {
    /// Maps the file. `None` if it cannot be read or is not a 64-bit ELF file, such as a script.
    pub fn open(path: &Path) -> Option<Self> {
        let pages = super::map_pages(&super::open(path).ok()?).ok()?;
        Self::parse(pages.bytes()).map(|image| Self { pages, ..image })
    }

    /// Parses an image that is in memory.
    pub fn parse(bytes: Bytes) -> Option<Self> {
        Some(Self { bytes, pages: MappedFile::default(), unpacked: Arc::default() })
            .filter(|image| image.elf().is_some())
    }

    fn elf(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.bytes).ok()
    }

    /// The bytes of a section. Empty if there is none.
    pub fn section(&self, name: &str) -> Bytes {
        let data = self.elf().and_then(|elf| elf.section_by_name(name)?.data().ok());
        data.map(|data| self.bytes.slice_ref(data)).unwrap_or_default()
    }

    /// The bytes of a debug section, decompressed if the linker has compressed it.
    pub(crate) fn debug_section(&self, name: &str) -> Bytes {
        self.debug_pages(name).unwrap_or_default().0
    }

    /// Whether the file itself contains debug information.
    pub(crate) fn has_debug_info(&self) -> bool {
        self.elf().is_some_and(|elf| {
            find_debug_section(&elf, ".debug_info").is_some_and(|it| it.data().is_ok_and(|data| !data.is_empty()))
        })
    }

    /// The name of its separate debug file, from `.gnu_debuglink`.
    pub(crate) fn debug_link(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.elf()?.gnu_debuglink().ok()??.0).into())
    }

    fn debug_pages(&self, name: &str) -> Option<(Bytes, MappedFile)> {
        let packed = find_debug_section(&self.elf()?, name)?.compressed_data().ok()?;
        if packed.format == CompressionFormat::None {
            return Some((self.bytes.slice_ref(packed.data), self.pages.clone()));
        }
        let unpack = || {
            let decoder: Box<dyn Read> = match packed.format {
                _ if packed.uncompressed_size > MAX_SECTION => return None,
                CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed.data)),
                _ => Box::new(ruzstd::decoding::StreamingDecoder::new(packed.data).ok()?),
            };
            unpack_part(decoder, packed.uncompressed_size).ok()
        };
        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        Some(unpacked.entry(name.into()).or_insert_with(|| unpack().unwrap_or_default()).clone())
    }

    /// Whether `section` contains `word` followed by a byte that `ends` accepts. Memory use is bounded, however large
    /// the section is.
    pub fn mentions(&self, section: &str, word: &[u8], ends: impl Fn(u8) -> bool) -> bool {
        let ((bytes, pages), finder) =
            (self.debug_pages(section).unwrap_or_default(), memchr::memmem::Finder::new(word));
        (0..bytes.len()).step_by(SEARCH_CHUNK).any(|start| {
            if start > 0 {
                pages.release();
            }
            let part = &bytes[start..bytes.len().min(start + SEARCH_CHUNK + word.len())];
            finder.find_iter(part).any(|at| part.get(at + word.len()).is_some_and(|next| ends(*next)))
        })
    }

    /// Drops the pages that have been read from this process's resident set.
    pub fn release(&self) {
        self.pages.release();
    }

    /// Finds its separate debug file, given its own `path`. A debug file from another build is ignored.
    pub(crate) fn debug_file(&self, path: &Path) -> Option<Self> {
        let (elf, folder) = (self.elf()?, path.parent()?);
        let id = elf.build_id().ok().flatten();
        let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug"))
        });
        let link = elf.gnu_debuglink().ok().flatten();
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.into(), folder.join(".debug"), mirrored];
        let linked =
            link.iter().flat_map(|(name, _)| folders.iter().map(|it| it.join(&*String::from_utf8_lossy(name))));
        let is_same_build = |other: &Self| match id {
            Some(_) => other.elf().and_then(|elf| elf.build_id().ok().flatten()) == id,
            None => {
                let mut sum = flate2::Crc::new();
                sum.update(&other.bytes);
                link.is_some_and(|(_, wanted)| sum.sum() == wanted)
            }
        };
        let found = by_id.into_iter().chain(linked).filter_map(|path| Self::open(&path));
        found.filter(Self::has_debug_info).find(is_same_build)
    }

    /// The file's bytes from `address` to the end of its segment.
    pub(crate) fn bytes_at(&self, address: u64) -> &[u8] {
        let inside = |elf: ElfFile64<'_, _>| {
            elf.segments().find_map(|part| {
                let (offset, (start, size)) = (address.checked_sub(part.address())?, part.file_range());
                (offset < size).then(|| start.saturating_add(offset) as usize..start.saturating_add(size) as usize)
            })
        };
        self.elf().and_then(inside).and_then(|range| self.bytes.get(range)).unwrap_or_default()
    }

    /// The address and the symbol of each dynamic relocation that refers to a symbol.
    pub fn imports(&self) -> Vec<(u64, &str)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let Some((table, all)) = elf.dynamic_symbol_table().zip(elf.dynamic_relocations()) else { return Vec::new() };
        let named = all.filter_map(|(at, relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => Some((at, table.symbol_by_index(index).ok()?.name().ok()?)),
            _ => None,
        });
        named.collect()
    }

    /// How a library finds its own thread-local variables.
    pub fn thread_storage(&self) -> Option<ThreadStorage> {
        let elf = self.elf()?;
        let (table, mut all) = elf.dynamic_symbol_table().zip(elf.dynamic_relocations())?;
        all.find_map(|(at, relocation)| {
            let offset = || match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    table.symbol_by_index(index).ok().filter(|it| !it.is_undefined()).map(|it| it.address())
                }
                _ => Some(0),
            };
            match relocation.flags() {
                RelocationFlags::Elf { r_type: abi::TLS_MODULE_RELOCATION } => {
                    offset().map(|_| ThreadStorage::Numbered(at))
                }
                RelocationFlags::Elf { r_type: abi::TLS_OFFSET_RELOCATION } => {
                    Some(ThreadStorage::Fixed(at, offset()?.wrapping_add_signed(relocation.addend())))
                }
                _ => None,
            }
        })
    }

    /// The address of a variable that it exports, which is not thread-local.
    pub(crate) fn exported_variable(&self, name: &str) -> Option<u64> {
        let elf = self.elf()?;
        let found = elf
            .dynamic_symbols()
            .find(|it| it.kind() == SymbolKind::Data && !it.is_undefined() && it.name() == Ok(name));
        found.map(|symbol| symbol.address())
    }

    /// The IFUNCs that it exports: functions such as `memcpy`, of which the loader picks a version for the CPU.
    pub(crate) fn indirect_functions(&self) -> Vec<&str> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let all =
            elf.dynamic_symbols().filter(|it| it.elf_symbol().st_type() == elf::STT_GNU_IFUNC && !it.is_undefined());
        all.filter_map(|symbol| symbol.name().ok()).collect()
    }

    /// Whether it defines a variable whose symbol `wanted` accepts.
    pub(crate) fn has_variable(&self, wanted: impl Fn(&str) -> bool) -> bool {
        let is_variable = |kind| matches!(kind, SymbolKind::Data | SymbolKind::Tls);
        self.elf().is_some_and(|elf| {
            let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
            symbols.any(|it| is_variable(it.kind()) && !it.is_undefined() && it.name().is_ok_and(&wanted))
        })
    }

    /// The symbol and the address range of each virtual table that it defines.
    pub(crate) fn virtual_tables(&self) -> Vec<(&str, std::ops::Range<u64>)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let symbols =
            elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Data && !it.is_undefined());
        let named =
            symbols.filter_map(|it| Some((it.name().ok()?, it.address()..it.address().saturating_add(it.size()))));
        named.filter(|(name, _)| name.starts_with("_ZTV")).collect()
    }

    /// Turns a name that is borrowed from this image into an owned handle, without copying it.
    pub fn keep(&self, name: &str) -> Bytes {
        self.bytes.slice_ref(name.as_bytes())
    }

    /// The address of a section.
    pub(crate) fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.elf()?.section_by_name(name)?.address())
    }

    /// The file's size in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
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
    pub fn exports(&self) -> HashMap<&str, u64> {
        let Some(elf) = self.elf() else { return Default::default() };
        let defined = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        defined.filter_map(|symbol| Some((symbol.name().ok()?, symbol.address()))).collect()
    }

    /// The mangled name and the address range of each function that it defines.
    pub fn functions(&self) -> Vec<(&str, std::ops::Range<u64>)> {
        self.functions_where(false, |_| true)
    }

    /// Those of them whose names `pick` chooses, among all or only the `exported` ones.
    pub fn functions_where(&self, exported: bool, pick: impl Fn(&str) -> bool) -> Vec<(&str, std::ops::Range<u64>)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let symbols = (!exported).then(|| elf.symbols()).into_iter().flatten().chain(elf.dynamic_symbols());
        let functions = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        functions
            .filter_map(|f| {
                Some((f.name().ok().filter(|name| pick(name))?, f.address()..f.address().saturating_add(f.size())))
            })
            .collect()
    }
}
