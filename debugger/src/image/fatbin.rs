//! Fatbins: the containers in which a host executable carries its GPU code.
//!
//! A container is a 16-byte header and a sequence of entries. Each entry is one translation unit, built for one
//! architecture.

use bytes::Bytes;

use super::tables::named_sections;
use super::unpack::unpack_part;
use super::{Cubin, ImageError, PTX_LISTING, integer_at};

const MAGIC: u64 = 0xba55_ed50;
const SMALLEST_ENTRY_HEADER: u64 = 64;
const DEBUG: u64 = 0x2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCH_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;

/// The limit on the decompressed size of one entry.
pub(crate) const MAX_UNPACKED: u64 = 4 << 30;

/// What an entry holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// PTX, which the driver compiles for the GPU at hand.
    Ptx,
    /// Machine code.
    Cubin,
}

/// Which GPUs an entry's target covers. Each defines different macros, so the same source can give different code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Portability {
    /// Such as `sm_90`.
    Generic,
    /// Such as `sm_100f`.
    Family,
    /// Such as `sm_90a`.
    Specific,
}

/// One translation unit, built for one architecture.
#[derive(Debug, Clone)]
pub struct Entry {
    /// What it holds.
    pub kind: EntryKind,
    /// The architecture: 90 for sm_90.
    pub arch: u32,
    /// `None` for a bare cubin, whose header does not record it.
    portability: Option<Portability>,
    flags: u64,
    /// Whether its header has the name of its source file, which nvcc writes only with `-G` or `-lineinfo`.
    names_source: bool,
    unpacked_size: u64,
    payload: Bytes,
    options: Bytes,
}

impl Entry {
    /// Whether the driver can run it on a GPU of architecture `gpu`.
    pub fn runs_on(&self, gpu: u32) -> bool {
        match (self.kind, self.portability) {
            (_, Some(Portability::Specific)) => self.arch == gpu,
            (EntryKind::Cubin, _) | (_, Some(Portability::Family)) => self.arch <= gpu && self.arch / 10 == gpu / 10,
            (EntryKind::Ptx, _) => self.arch <= gpu,
        }
    }

    /// Whether it was built for the same target as `other`. `sm_90` and `sm_90a` are different targets.
    pub(crate) fn has_target_of(&self, other: &Self) -> bool {
        self.arch == other.arch && self.portability.zip(other.portability).is_none_or(|(own, other)| own == other)
    }

    /// Whether it was built with `-G`.
    pub fn is_debug(&self) -> bool {
        self.flags & DEBUG != 0
    }

    /// Whether `other` is the same entry of the same file.
    pub fn is(&self, other: &Self) -> bool {
        self.payload.as_ptr() == other.payload.as_ptr()
    }

    /// Its decompressed size.
    pub fn size(&self) -> u64 {
        self.unpacked_size.max(self.payload.len() as u64)
    }

    /// Whether it has source lines, as far as that is visible without decompressing it.
    pub fn has_lines(&self) -> bool {
        let has = |bytes: &[u8], word: &[u8]| bytes.windows(word.len()).any(|part| part == word);
        let is_packed = self.flags & (LZ4 | ZSTD) != 0;
        match self.kind {
            EntryKind::Ptx => {
                self.is_debug() || has(&self.options, b"line") || !is_packed && has(&self.payload, b".file")
            }
            EntryKind::Cubin if is_packed => self.is_debug() || self.names_source,
            EntryKind::Cubin => !named_sections(&self.payload, PTX_LISTING).is_empty(),
        }
    }

    /// For PTX: the options to compile it with.
    pub fn options(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.options).split_whitespace().map(String::from).collect()
    }

    /// An entry for a cubin or PTX that is not in a container.
    fn bare(code: &Bytes) -> Option<Self> {
        let (kind, arch, portability, is_debug) = match Cubin::parse(code.clone()) {
            Ok(cubin) => (EntryKind::Cubin, cubin.arch(), None, cubin.has_section(".debug_info")),
            Err(_) => {
                let target = cudap_ptx::Target::find(code)?;
                let portability = match &*target.suffix {
                    "a" => Portability::Specific,
                    "f" => Portability::Family,
                    _ => Portability::Generic,
                };
                (EntryKind::Ptx, target.arch, Some(portability), target.is_debug)
            }
        };
        let flags = if is_debug { DEBUG } else { 0 };
        let (payload, options) = (code.clone(), Bytes::new());
        Some(Self { kind, arch, portability, flags, names_source: false, unpacked_size: 0, payload, options })
    }

    /// Decompresses the cubin or the PTX.
    pub fn unpack(&self) -> Result<Bytes, ImageError> {
        if self.flags & (LZ4 | ZSTD) == 0 {
            return Ok(self.payload.clone());
        }
        if self.unpacked_size > MAX_UNPACKED {
            return Err(ImageError::TooLarge);
        }
        if self.flags & ZSTD != 0 {
            let decoder = ruzstd::decoding::StreamingDecoder::new(&*self.payload).map_err(|_| ImageError::Fatbin)?;
            return unpack_part(decoder, self.unpacked_size).map(|(bytes, _)| bytes).map_err(|_| ImageError::Fatbin);
        }
        // LZ4 expands by a factor of 255 at most, which bounds the allocation for a corrupt size.
        let size = (self.unpacked_size as usize).min(self.payload.len() * 255);
        lz4_flex::block::decompress(&self.payload, size).map(Bytes::from).map_err(|_| ImageError::Fatbin)
    }
}

/// The entries of each container in a `.nv_fatbin` section. Parsing stops at the first damage.
pub fn containers(section: &Bytes) -> Vec<Vec<Entry>> {
    let mut found = Vec::new();
    let mut rest = section.clone();
    while let Some(mut body) = next_container(&mut rest) {
        found.push(std::iter::from_fn(|| next_entry(&mut body)).flatten().collect());
    }
    found
}

/// The entries of an image that is passed to the driver: those of a container, or one bare cubin or PTX text.
pub fn forms(code: &Bytes) -> Vec<Entry> {
    match next_container(&mut code.clone()) {
        Some(mut body) => std::iter::from_fn(|| next_entry(&mut body)).flatten().collect(),
        None => Entry::bare(code).into_iter().collect(),
    }
}

/// The entry that the driver would pick for a GPU of architecture `gpu`.
pub fn chosen(forms: &[Entry], gpu: u32) -> Option<&Entry> {
    let rank = |entry: &&Entry| (entry.kind == EntryKind::Cubin, entry.arch, entry.portability);
    forms.iter().filter(|entry| entry.runs_on(gpu)).max_by_key(rank)
}

/// The size of the container that starts with `header`. `None` if that is not a container's header.
pub fn container_size(header: &[u8]) -> Option<u64> {
    (integer_at(header, 0, 4)? == MAGIC).then(|| integer_at(header, 8, 8)?.checked_add(integer_at(header, 6, 2)?))?
}

/// Wraps one cubin in a container.
pub fn wrap(cubin: &[u8], arch: u32) -> Bytes {
    /// For a 64-bit Linux host.
    const FLAGS: u64 = 0x11;
    let size = cubin.len().next_multiple_of(8) as u64;
    let container = [MAGIC | 1 << 32 | 16 << 48, SMALLEST_ENTRY_HEADER + size];
    let entry =
        [2 | 0x0101 << 16 | SMALLEST_ENTRY_HEADER << 32, size, 0, 0x1_0007 | u64::from(arch) << 32, 0, FLAGS, 0, 0];
    let mut bytes: Vec<_> = container.into_iter().chain(entry).flat_map(u64::to_le_bytes).collect();
    bytes.extend(cubin);
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes.into()
}

fn take(bytes: &mut Bytes, count: u64) -> Option<Bytes> {
    (count <= bytes.len() as u64).then(|| bytes.split_to(count as usize))
}

fn next_container(rest: &mut Bytes) -> Option<Bytes> {
    // The linker pads with zeros between the containers of different objects.
    take(rest, rest.iter().take_while(|byte| **byte == 0).count() as u64)?;
    if integer_at(rest, 0, 4)? != MAGIC {
        return None;
    }
    let (header_size, size) = (integer_at(rest, 6, 2)?.max(16), integer_at(rest, 8, 8)?);
    take(rest, header_size)?;
    take(rest, size)
}

/// The inner `None` is an entry of a kind that is not code, such as link-time IR.
fn next_entry(body: &mut Bytes) -> Option<Option<Entry>> {
    let header = take(body, integer_at(body, 4, 4)?.max(SMALLEST_ENTRY_HEADER))?;
    let mut payload = take(body, integer_at(&header, 8, 8)?)?;
    let kind = match integer_at(&header, 0, 2)? {
        1 => EntryKind::Ptx,
        2 => EntryKind::Cubin,
        _ => return Some(None),
    };
    let flags = integer_at(&header, 40, 8)?;
    if flags & (LZ4 | ZSTD) != 0 {
        payload.truncate(integer_at(&header, 16, 4)? as usize);
    }
    let (arch, unpacked_size) = (integer_at(&header, 28, 4)? as u32, integer_at(&header, 56, 8)?);
    let portability = Some(match flags {
        _ if flags & ARCH_SPECIFIC != 0 => Portability::Specific,
        _ if flags & FAMILY_SPECIFIC != 0 => Portability::Family,
        _ => Portability::Generic,
    });
    let (options, names_source) = (options(&header).unwrap_or_default(), integer_at(&header, 36, 4)? != 0);
    Some(Some(Entry { kind, arch, portability, flags, names_source, unpacked_size, payload, options }))
}

/// The header holds the offset of two numbers: the offset and the length of the options.
fn options(header: &Bytes) -> Option<Bytes> {
    let pair = integer_at(header, 20, 4).filter(|pair| *pair >= SMALLEST_ENTRY_HEADER)? as usize;
    let (start, length) = (integer_at(header, pair, 4)? as usize, integer_at(header, pair + 4, 4)? as usize);
    header.get(start..start + length).map(|text| header.slice_ref(text))
}
