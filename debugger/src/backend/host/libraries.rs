//! The files that a process has mapped.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytes::Bytes;

use super::maps::mappings;
use super::{Memory, Process, agent_file};
use crate::ids::HostAddr;
use crate::image::HostImage;

/// A mapped executable or shared library.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Library {
    /// The file.
    pub path: PathBuf,
    /// Where its first byte is mapped.
    start: HostAddr,
    end: HostAddr,
    has_code: bool,
}

impl Library {
    /// Whether its file is called `name`, as `libc.so.6` and `libc-2.28.so` are both called `libc.so`.
    pub fn is_named(&self, name: &str) -> bool {
        crate::text::is_library_named(&self.path, name)
    }

    /// Whether it is the agent.
    pub(crate) fn is_agent(&self) -> bool {
        agent_file::path().is_some_and(|path| path == self.path)
    }

    pub(super) fn start(&self) -> HostAddr {
        self.start
    }

    /// Where one of its symbols is in the process.
    pub fn symbol(&self, name: &str) -> Option<HostAddr> {
        let image = HostImage::open(&self.path)?;
        Some(HostAddr(image.symbol(name)?.wrapping_sub(image.base()).wrapping_add(self.start.0)))
    }

    /// The addresses in the process of those of `wanted` that it exports.
    pub fn exports<T>(&self, wanted: Vec<(String, T)>) -> Vec<(HostAddr, T)> {
        let Some(image) = HostImage::open(&self.path) else { return Vec::new() };
        let (exports, bias) = (image.exports(), self.start.0.wrapping_sub(image.base()));
        wanted
            .into_iter()
            .filter_map(|(name, tag)| Some((HostAddr(exports.get(&*name)?.wrapping_add(bias)), tag)))
            .collect()
    }

    /// Where each of its exports is in the process, if `tag` gives that one a tag by its name.
    pub(crate) fn exports_where<T>(&self, tag: impl Fn(&str) -> Option<T>) -> Vec<(HostAddr, T)> {
        let Some(image) = HostImage::open(&self.path) else { return Vec::new() };
        let bias = self.start.0.wrapping_sub(image.base());
        image
            .exports()
            .into_iter()
            .filter_map(|(name, at)| Some((HostAddr(at.wrapping_add(bias)), tag(name)?)))
            .collect()
    }

    /// The symbol and the code in the process of each function that `pick` chooses, among all or only the exported ones.
    pub(crate) fn functions(&self, exported: bool, pick: impl Fn(&str) -> bool) -> Vec<(String, Range<HostAddr>)> {
        let Some(image) = HostImage::open(&self.path) else { return Vec::new() };
        let placed = |at: u64| HostAddr(at.wrapping_sub(image.base()).wrapping_add(self.start.0));
        let functions = image.functions_where(exported, pick).into_iter();
        functions.map(|(name, code)| (name.into(), placed(code.start)..placed(code.end))).collect()
    }

    /// Where one of its sections is in the process, and what the file has there.
    pub fn section(&self, name: &str) -> Option<(HostAddr, Bytes)> {
        let image = HostImage::open(&self.path)?;
        let start = image.section_address(name)?.wrapping_sub(image.base()).wrapping_add(self.start.0);
        Some((HostAddr(start), image.section(name)))
    }

    /// Whether any of it can be run. A program may also map an executable only to read it.
    pub(super) fn has_code(&self) -> bool {
        self.has_code
    }

    pub(super) fn range(&self) -> Range<HostAddr> {
        self.start..self.end
    }

    /// Whether `address` is in it.
    pub fn contains(&self, address: HostAddr) -> bool {
        (self.start..self.end).contains(&address)
    }
}

impl Memory {
    /// What the process has mapped now.
    pub fn libraries(&self) -> Vec<Library> {
        self.libraries_below(HostAddr(u64::MAX))
    }

    pub(super) fn libraries_below(&self, limit: HostAddr) -> Vec<Library> {
        let mut libraries: Vec<Library> = Vec::new();
        for mapping in mappings(self.pid()).take_while(|mapping| mapping.range.start < limit) {
            let path = mapping
                .file
                .and_then(|path| if agent_file::is_mapping(&path) { agent_file::path() } else { Some(path) });
            let Some(path) = path else { continue };
            let (Range { start, end }, has_code) = (mapping.range, mapping.permissions.contains(&b'x'));
            match libraries.last_mut() {
                Some(library) if library.path == path => {
                    (library.end, library.has_code) = (end, library.has_code || has_code)
                }
                _ if mapping.offset == 0 => libraries.push(Library { path, start, end, has_code }),
                _ => {}
            }
        }
        libraries.iter_mut().for_each(|library| library.path = self.reachable(std::mem::take(&mut library.path)));
        libraries
    }

    /// The writable memory of the process that is in no file, with the main heap first.
    pub(crate) fn heap_ranges(&self) -> Vec<Range<HostAddr>> {
        mappings(self.pid()).filter(|it| it.permissions == *b"rw-p" && it.file.is_none()).map(|it| it.range).collect()
    }

    /// A path by which a mapped file can be opened. The executable has one even after it has been built anew.
    fn reachable(&self, path: PathBuf) -> PathBuf {
        let link = || PathBuf::from(format!("/proc/{}/exe", self.pid()));
        let is_deleted = path.as_os_str().as_bytes().ends_with(b" (deleted)");
        if is_deleted && link().read_link().is_ok_and(|own| own == path) { link() } else { path }
    }
}

impl Process {
    /// What it has mapped now.
    pub fn libraries(&self) -> Vec<Library> {
        self.memory.libraries()
    }

    /// The library that `address` is in.
    pub(crate) fn library_at(&self, address: HostAddr) -> Option<Library> {
        self.libraries().into_iter().find(|library| library.contains(address))
    }

    /// The library that [is called](Library::is_named) `name`.
    pub(crate) fn library_named(&self, name: &str) -> Option<Library> {
        self.libraries().into_iter().find(|library| library.is_named(name))
    }

    /// Its dynamic loader, which may also have been run as the program.
    pub fn loader(&self) -> Option<Library> {
        let base = self.memory.auxiliary(nix::libc::AT_BASE).filter(|base| base.0 != 0);
        self.library_at(base.or_else(|| self.memory.entry())?)
    }

    /// The file that it is running now.
    pub(crate) fn executable(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/exe", self.pid)).ok().map(|path| self.memory.reachable(path))
    }
}
