//! Reading the GPU code that the program is loading, and replacing it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use cuda_calls::{ImageSource, Loader};

use crate::backend::host::{HostError, HostSymbols, Library, Process, is_nvidia_library};
use crate::ids::{HostAddr, HostThreadId};
use crate::image::{self, fatbin, integer_at};
use crate::symbols::libraries::python_package;

/// What the runtime passes in place of a fatbin: this, a version, and the fatbin's address.
const WRAPPER: u64 = 0x4662_43b1;
/// The argument that has the code or its path, in every loading function.
const CODE: usize = 1;

/// A call that loads GPU code, stopped at its first instruction.
pub(crate) struct Load {
    thread: HostThreadId,
    loader: Loader,
    arguments: [u64; 6],
}

/// What is kept from one load to the next.
#[derive(Default)]
pub(crate) struct ImageCache {
    /// The fatbins of the program's files, which are read from there: that costs nothing for those that nobody needs.
    sections: Vec<(HostAddr, Bytes)>,
    /// The replacements, which the driver may read again for as long as the program runs.
    given: HashMap<(Bytes, bool), HostAddr>,
    files: Vec<File>,
}

impl ImageCache {
    /// What a file has from `at` on, if `at` is in its fatbins and the process has `header` there.
    fn mapped(&mut self, process: &Process, at: HostAddr, header: &[u8]) -> Option<Bytes> {
        let within = |(start, bytes): &(HostAddr, Bytes)| {
            let rest = bytes.get(usize::try_from(at.0.checked_sub(start.0)?).ok()?..)?;
            rest.starts_with(header).then(|| bytes.slice_ref(rest))
        };
        self.sections.iter().rev().find_map(within).or_else(|| {
            let section = process.library_at(at)?.section(".nv_fatbin")?;
            within(&section).inspect(|_| self.sections.push(section))
        })
    }
}

impl Load {
    pub(super) fn new(thread: HostThreadId, loader: Loader, arguments: [u64; 6]) -> Self {
        Self { thread, loader, arguments }
    }

    /// The fatbin, the cubin or the PTX, perhaps with more after it. None if it cannot be read.
    pub fn code(&self, process: &Process, image_cache: &mut ImageCache) -> Option<Bytes> {
        let (memory, mut at) = (process.memory(), HostAddr(self.arguments[CODE]));
        if self.loader.source == ImageSource::File {
            let name = memory.c_string(at, 4096).ok()?;
            let path = Path::new(&format!("/proc/{}/cwd", self.thread)).join(std::ffi::OsStr::from_bytes(&name));
            // The program may write its next kernel to the same file.
            return Some(Bytes::copy_from_slice(&image::map(&image::open(&path).ok()?).ok()?));
        }
        if memory.word(at).ok()? & 0xffff_ffff == WRAPPER {
            at = HostAddr(memory.word(HostAddr(at.0.wrapping_add(8))).ok()?);
        }
        let read = |size: u64| {
            let mut bytes = vec![0; Some(size).filter(|size| *size <= fatbin::MAX_UNPACKED)? as usize];
            memory.read(at, &mut bytes).ok().map(|()| Bytes::from(bytes))
        };
        match read(64) {
            Some(header) if let Some(size) = fatbin::container_size(&header) => {
                image_cache.mapped(process, at, &header).or_else(|| read(size))
            }
            Some(header) if header.starts_with(b"\x7fELF") => read(elf_size(
                &header,
                memory.word(HostAddr(at.0.wrapping_add(integer_at(&header, 0x28, 8)?).wrapping_add(0x20))).ok()?,
            )?),
            _ => memory.c_string(at, fatbin::MAX_UNPACKED as usize).ok().map(Bytes::from),
        }
    }

    /// Whether the code is part of one of NVIDIA's libraries, or one of those loads it.
    pub(crate) fn is_from_nvidia_library(&self, process: &Process, symbols: &HostSymbols) -> bool {
        let places: Vec<_> = symbols
            .return_addresses(process, self.thread)
            .into_iter()
            .chain([HostAddr(self.arguments[CODE])])
            .collect();
        process
            .libraries()
            .iter()
            .any(|library| is_nvidia_library(library) && places.iter().any(|at| library.contains(*at)))
    }

    /// The installed Python package in one of whose libraries the code is. PyTorch also compiles some of its own as it runs.
    pub(crate) fn package(&self, process: &Process) -> Option<String> {
        let (code, caller) = (HostAddr(self.arguments[CODE]), process.return_address(self.thread).ok()?);
        let is_owner = |it: &Library| it.contains(code) || it.is_named("libtorch_cuda.so") && it.contains(caller);
        python_package(&process.libraries().into_iter().find(is_owner)?.path)
    }

    /// What the call asks of the driver's compiler, as options of ptxas. None if they cannot all be put so.
    pub fn options(&self, process: &Process) -> Option<Vec<String>> {
        let Some([count, keys, values]) = self.loader.options.map(|at| at.map(|index| self.arguments[index])) else {
            return Some(Vec::new());
        };
        let number = |at: u64| {
            let mut bytes = [0; 4];
            process.memory().read(HostAddr(at), &mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
        };
        let option = |index: u64| {
            // These are the values of `CUjit_option`.
            Some(match (number(keys.wrapping_add(4 * index))?, number(values.wrapping_add(8 * index))?) {
                (0, registers @ 1..) => Some(format!("-maxrregcount={registers}")),
                (7, level) => Some(format!("-O{level}")),
                (11, 1..) => Some("-g".into()),
                (13, 1..) => Some("-lineinfo".into()),
                (0 | 2..=6 | 8 | 10..=13, _) | (14, 0) => None,
                _ => return None,
            })
        };
        (0..u64::from(count as u32))
            .map(option)
            .collect::<Option<Vec<_>>>()
            .map(|all| all.into_iter().flatten().collect())
    }

    /// Has the driver load `cubin` instead.
    pub fn replace(
        &self,
        process: &mut Process,
        image_cache: &mut ImageCache,
        cubin: &Bytes,
        arch: u32,
    ) -> Result<(), HostError> {
        let code = if self.loader.source == ImageSource::Fatbin { fatbin::wrap(cubin, arch) } else { cubin.clone() };
        let key = (code, self.loader.source == ImageSource::File);
        if !image_cache.given.contains_key(&key) {
            let address = match key.1 {
                false => process.allocate_bytes(self.thread, &key.0)?,
                true => {
                    let file = tempfile::tempfile().and_then(|mut file| file.write_all(cubin).map(|()| file));
                    let file = file.map_err(|error| HostError::Memory(HostAddr(0), error))?;
                    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
                    image_cache.files.push(file);
                    process.allocate_bytes(self.thread, path.as_bytes())?
                }
            };
            image_cache.given.insert(key.clone(), address);
        }
        process.set_argument(self.thread, CODE, image_cache.given[&key].0)
    }
}

/// A cubin ends with its two tables. One with very many sections has their number in its `first_size` instead.
fn elf_size(header: &[u8], first_size: u64) -> Option<u64> {
    let field = |offset, size| integer_at(header, offset, size);
    let sections = field(0x3c, 2).filter(|count| *count > 0).unwrap_or(first_size);
    let end = |start: u64, count: u64, size: u64| start.saturating_add(count.saturating_mul(size));
    Some(end(field(0x28, 8)?, sections, field(0x3a, 2)?).max(end(field(0x20, 8)?, field(0x38, 2)?, field(0x36, 2)?)))
}
