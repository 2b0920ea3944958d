//! File formats: fatbins, cubins, PTX text, host executables and the GPU's instructions.

mod cubin;
pub mod fatbin;
mod host;
mod links;
pub mod nvdisasm;
pub mod ptx;
mod relocate;
mod sass;
pub mod tool;
mod unpack;

use std::fs::File;
use std::path::Path;

use bytes::Bytes;

pub use cubin::{Cubin, FunctionSymbol};
pub use host::HostImage;
pub use links::{Parameter, Patch};
pub use sass::{Access, Callee, Direction, Flow, Guard, Inputs, Instruction, Operation, Registers, Rendezvous};
pub use unpack::{UnpackError, unpack};

/// Both kinds of ELF file that cudap reads are 64-bit and little-endian.
pub(crate) type Elf = object::elf::FileHeader64<object::LittleEndian>;
pub(crate) type SectionHeader = object::elf::SectionHeader64<object::LittleEndian>;

/// Reads integers and strings off the front of a slice.
pub(crate) type Cursor<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub(crate) fn cursor(bytes: &[u8]) -> Cursor<'_> {
    Cursor::new(bytes, gimli::LittleEndian)
}

/// The little-endian integer of `size` bytes at `offset`, if they are all there.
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
    /// A fatbin entry does not unpack.
    #[error("a fatbin entry is damaged")]
    Fatbin,
    /// A fatbin entry claims a size past the limit.
    #[error("a fatbin entry unpacks to more than the limit of {} GiB", fatbin::MAX_UNPACKED >> 30)]
    TooLarge,
}

/// Maps a whole file, so that only the parts that are looked at take memory.
pub fn map(file: &File) -> std::io::Result<Bytes> {
    // SAFETY: read-only, and every access is bounds-checked. Only cutting the file short while it is in use could
    // fault; linkers and the driver write new files instead.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file) }?))
}

/// Opens a regular file. Anything else is refused, since opening a pipe would wait for its writer.
pub fn open(path: &Path) -> std::io::Result<File> {
    match std::fs::metadata(path)? {
        kind if kind.is_file() => File::open(path),
        kind if kind.is_dir() => Err(std::io::Error::other("it is a directory")),
        _ => Err(std::io::Error::other("it is not a regular file")),
    }
}
