//! File formats: fatbins, cubins, PTX text, host executables and the GPU's instructions.

mod cubin;
mod data_symbols;
pub mod fatbin;
mod host;
pub(crate) mod imports;
mod metadata;
mod notes;
pub mod nvdisasm;
mod relocate;
mod sass;
mod tables;
pub mod tool;
mod unpack;

use std::fs::File;
use std::path::Path;

use bytes::Bytes;

pub use cubin::{Cubin, FunctionSymbol};
pub(crate) use data_symbols::DataSymbol;
pub use host::{HostImage, ThreadStorage};
pub use imports::BindError;
pub use metadata::{Parameter, Patch};
pub use sass::{
    Access, Callee, Direction, Flow, Instruction, MachineState, Operation, Predicate, RegisterSet, WarpSync,
};
pub(crate) use unpack::unpack_pages;
pub use unpack::{UnpackError, unpack};

/// The section in which a cubin with lines keeps its PTX. For a relocatable unit, a number follows the name.
pub(crate) const PTX_LISTING: &str = ".nv_debug_ptx_txt";

/// Both kinds of ELF file that cudap reads are 64-bit and little-endian.
pub(crate) type Elf = object::elf::FileHeader64<object::LittleEndian>;
pub(crate) type SectionHeader = object::elf::SectionHeader64<object::LittleEndian>;

/// Reads integers and strings off the front of a slice.
pub(crate) type Cursor<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub(crate) fn cursor(bytes: &[u8]) -> Cursor<'_> {
    Cursor::new(bytes, gimli::LittleEndian)
}

/// The little-endian integer of `size` bytes at `offset`. `None` if that is out of bounds.
pub(crate) fn integer_at(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let field = bytes.get(offset..offset.checked_add(size)?)?;
    Some(field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// Why an image could not be read.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ImageError {
    /// Its ELF structure is damaged.
    #[error("damaged ELF data ({0})")]
    Elf(#[from] object::Error),
    /// It is an ELF file for another processor.
    #[error("it is not code for an NVIDIA GPU")]
    NotCuda,
    /// A fatbin entry cannot be decompressed.
    #[error("a fatbin entry is damaged, or there is no room to unpack it")]
    Fatbin,
    /// A fatbin entry claims a size past the limit.
    #[error("a fatbin entry unpacks to more than the limit of {} GiB", fatbin::MAX_UNPACKED >> 30)]
    TooLarge,
}

/// Maps a whole file, so that only the parts that are read take memory.
pub fn map(file: &File) -> std::io::Result<Bytes> {
    map_pages(file).map(|pages| pages.bytes())
}

/// Maps a whole file, with a handle that can release the pages again.
fn map_pages(file: &File) -> std::io::Result<MappedFile> {
    // SAFETY: read-only, and every access is bounds-checked. Only cutting the file short while it is in use could
    // fault; linkers and the driver write new files instead.
    Ok(MappedFile(Some(unsafe { memmap2::Mmap::map(file) }?.into())))
}

/// A file mapping. The default is empty.
#[derive(Clone, Default)]
pub(crate) struct MappedFile(Option<std::sync::Arc<memmap2::Mmap>>);

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().map_or(&[], |map| map)
    }
}

impl MappedFile {
    fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Drops the pages that have been read from this process's resident set.
    pub(crate) fn release(&self) {
        // SAFETY: the mapping is of a file and never written, so each page comes back as it was when it is next read.
        let _ = self.0.as_ref().map(|map| unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) });
    }
}

/// Opens a regular file. Anything else is refused, since opening a pipe would wait for its writer.
pub fn open(path: &Path) -> std::io::Result<File> {
    match std::fs::metadata(path)? {
        kind if kind.is_file() => File::open(path),
        kind if kind.is_dir() => Err(std::io::Error::other("it is a directory")),
        _ => Err(std::io::Error::other("it is not a regular file")),
    }
}
