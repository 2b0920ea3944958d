//! A cubin that uses the variables of another module, which is already loaded.
//!
//! The driver cannot link one module to another. So such a cubin has a placeholder for each of those variables, and
//! before it is loaded, each relocation that names a placeholder is applied and removed. No section moves and no symbol
//! changes, so the driver sees an ordinary module that has a few unused variables.
//!
//! The cubin lists its imports in the initial value of one more variable. The driver's copy of it, also in a core dump,
//! so tells where the shared variables are. That copy no longer says where a variable is in its section, and so the list
//! is found by its first bytes.

use std::collections::HashMap;

use bytes::Bytes;
use gimli::Reader;
use object::read::elf::{FileHeader, SectionHeader as _};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex, elf};

use super::relocate::{self, Relocation};
use super::tables::ElfTables;
use super::{Elf, ImageError, SectionHeader, cursor, integer_at};

/// The variable that has the list.
pub(crate) const LIST_VARIABLE: &str = "__cudap_imports";
/// How the list starts. The number of imports follows, and then each one's address, size, flags and symbol.
const MAGIC: &[u8] = b"\xfecudap imports 1\xfe";
const IS_CONSTANT: u8 = 1;
const IS_REQUIRED: u8 = 2;

/// One variable of the other module.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Import {
    /// Its symbol, which its placeholder has too.
    pub symbol: String,
    /// Its global address, or 0 while that is not known.
    pub address: u64,
    pub size: u64,
    /// Whether it is `__constant__`.
    pub is_constant: bool,
    /// Whether the program's code names it. Any other is there only for the user to look at.
    pub is_required: bool,
}

/// Why a cubin cannot be given the addresses of its imports. The text is a clause, to follow "since".
#[derive(Debug, Clone, thiserror::Error)]
pub enum BindError {
    /// There is not one address for each import.
    #[error("{given} addresses were given for {needed} variables")]
    #[allow(missing_docs)]
    Count { given: usize, needed: usize },
    /// The code names the variable with this symbol, and its address is 0.
    #[error("the driver does not tell where the variable `{0}` is")]
    NotFound(String),
    /// A relocation of this type names an import, and cannot be applied.
    #[error("ptxas refers to a variable in a way that cudap does not know (relocation type {0})")]
    Relocation(u32),
    /// The cubin is damaged.
    #[error("ptxas wrote {0}")]
    Damaged(#[from] ImageError),
}

/// The initial value of [`LIST_VARIABLE`].
pub(crate) fn encode(imports: &[Import]) -> Vec<u8> {
    let mut bytes = [MAGIC, &(imports.len() as u32).to_le_bytes()].concat();
    for import in imports {
        bytes.extend([import.address, import.size].into_iter().flat_map(u64::to_le_bytes));
        bytes.push((u8::from(import.is_constant) * IS_CONSTANT) | (u8::from(import.is_required) * IS_REQUIRED));
        bytes.extend(import.symbol.bytes().chain([0]));
    }
    bytes
}

/// The list, and its offset in the file.
fn find(tables: &ElfTables) -> Option<(usize, Vec<Import>)> {
    let (_, section) = tables.sections.section_by_name(LE, b".nv.global.init")?;
    let data = section.data(LE, tables.data).ok()?;
    let start = memchr::memmem::find(data, MAGIC)?;
    let mut list = cursor(&data[start + MAGIC.len()..]);
    let imports = (0..list.read_u32().ok()?).map(|_| {
        let (address, size, flags) = (list.read_u64().ok()?, list.read_u64().ok()?, list.read_u8().ok()?);
        let symbol = list.read_null_terminated_slice().ok()?.to_string().ok()?.into();
        Some(Import {
            symbol,
            address,
            size,
            is_constant: flags & IS_CONSTANT != 0,
            is_required: flags & IS_REQUIRED != 0,
        })
    });
    Some((section.sh_offset(LE) as usize + start, imports.collect::<Option<_>>()?))
}

/// The imports of a cubin that have addresses, or else no size. Most cubins have none.
pub(super) fn read(tables: &ElfTables) -> Vec<Import> {
    let imports = find(tables).into_iter().flat_map(|(_, imports)| imports);
    imports.map(|import| Import { size: if import.address == 0 { 0 } else { import.size }, ..import }).collect()
}

/// Writes `address` into the section whose bytes are `data`. None if that cannot be done.
fn apply(data: &mut [u8], relocation: &Relocation, address: u64) -> Option<()> {
    // The types are an address, a generic address, and the two halves of one as an instruction's operand.
    let (skip, size, shift) = match relocation.kind {
        2 | 4 => (0, 8, 0),
        56 => (4, 4, 0),
        57 => (4, 4, 32),
        _ => return None,
    };
    let start = usize::try_from(relocation.offset).ok()?.checked_add(skip)?;
    let in_place = integer_at(data, start, size)?;
    // Half of an addend does not tell the carry.
    let addend = relocation.addend.or((size == 8 || in_place == 0).then_some(in_place))?;
    data[start..start + size].copy_from_slice(&(address.wrapping_add(addend) >> shift).to_le_bytes()[..size]);
    Some(())
}

/// Applies in `file` the entries of a relocation section that name one of `addresses`, and moves the others up. Gives
/// the size that the section is left with.
fn resolve(
    tables: &ElfTables,
    section: &SectionHeader,
    addresses: &HashMap<SymbolIndex, u64>,
    file: &mut [u8],
) -> Result<u64, BindError> {
    let (entries, start) = (section.data(LE, tables.data).map_err(ImageError::from)?, section.sh_offset(LE) as usize);
    let size =
        if section.sh_type(LE) == elf::SHT_RELA { size_of::<elf::Rela64<LE>>() } else { size_of::<elf::Rel64<LE>>() };
    let subject = tables.sections.section(SectionIndex(section.sh_info(LE) as usize)).ok();
    let subject = subject.and_then(|subject| subject.file_range(LE));
    let mut kept = Vec::new();
    for (relocation, bytes) in relocate::entries(tables, section).zip(entries.chunks(size)) {
        let Some(address) = addresses.get(&relocation.symbol) else {
            kept.extend_from_slice(bytes);
            continue;
        };
        let data = subject.and_then(|(start, size)| file.get_mut(start as usize..)?.get_mut(..size as usize));
        data.and_then(|data| apply(data, &relocation, *address)).ok_or(BindError::Relocation(relocation.kind))?;
    }
    let left = kept.len() as u64;
    kept.resize(entries.len(), 0);
    if let Some(room) = file.get_mut(start..).and_then(|rest| rest.get_mut(..kept.len())) {
        room.copy_from_slice(&kept);
    }
    Ok(left)
}

/// `cubin` with its imports at `addresses`, which are in the order of its list.
pub(crate) fn bind(cubin: &Bytes, addresses: &[u64]) -> Result<Bytes, BindError> {
    let tables = ElfTables::parse(cubin)?;
    let (list_at, mut imports) = find(&tables).unwrap_or_default();
    if imports.len() != addresses.len() {
        return Err(BindError::Count { given: addresses.len(), needed: imports.len() });
    }
    if imports.is_empty() {
        return Ok(cubin.clone());
    }
    imports.iter_mut().zip(addresses).for_each(|(import, address)| import.address = *address);
    if let Some(missing) = imports.iter().find(|import| import.is_required && import.address == 0) {
        return Err(BindError::NotFound(missing.symbol.clone()));
    }
    let by_name: HashMap<_, _> = imports.iter().map(|import| (import.symbol.as_bytes(), import.address)).collect();
    let address_of = |symbol| by_name.get(tables.symbols.symbol_name(LE, symbol).ok()?).copied();
    let by_index = tables.symbols.enumerate().filter_map(|(index, it)| Some((index, address_of(it)?))).collect();

    let (mut file, list) = (cubin.to_vec(), encode(&imports));
    file[list_at..][..list.len()].copy_from_slice(&list);
    let headers_at = Elf::parse(&**cubin).map_err(ImageError::from)?.e_shoff(LE) as usize;
    for (index, section) in tables.sections.enumerate() {
        if [elf::SHT_RELA, elf::SHT_REL].contains(&section.sh_type(LE)) {
            let size = resolve(&tables, section, &by_index, &mut file)?;
            let at = headers_at + index.0 * size_of::<SectionHeader>() + std::mem::offset_of!(SectionHeader, sh_size);
            file[at..][..8].copy_from_slice(&size.to_le_bytes());
        }
    }
    Ok(file.into())
}
