//! Code that the program compiles as it runs: the text that it gives NVRTC, and the Triton behind a cubin.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Inferior;
use crate::breakpoints::{MAX_GENERATED, keep_generated};
use crate::ids::{HostAddr, HostThreadId};
use crate::instrument::{ModuleImage, Triton};
use crate::symbols::{FOLDER_VARIABLES, Symbols, add_cache_folders};

const CREATE: &str = "nvrtcCreateProgram";
/// The most headers that are kept of one program.
const MAX_HEADERS: u64 = 1024;

impl Inferior {
    /// Finds where NVRTC takes a program's text, after the loader has changed what is mapped.
    pub(crate) fn find_nvrtc(&mut self) {
        if let Some(at) = self.image.host.nvrtc.take_if(|at| !self.process.has_trap_at(*at)) {
            self.process.forget_trap(at);
        }
        self.image.host.nvrtc =
            self.image.host.nvrtc.or_else(|| self.process.loaded_named("libnvrtc.so")?.symbol(CREATE));
    }

    /// The same in a program that has just been executed or attached to, and may have NVRTC in its own file.
    pub(crate) fn find_own_nvrtc(&mut self) {
        let executable = self.process.executable();
        let own = self.process.libraries().into_iter().find(|it| Some(&it.path) == executable.as_ref());
        self.image.host.nvrtc = own.and_then(|own| own.symbol(CREATE));
        if self.image.host.nvrtc.is_none() {
            self.find_nvrtc();
        }
    }

    /// Keeps the text and the headers that a thread is giving NVRTC.
    pub(crate) fn keep_nvrtc_text(&self, thread: HostThreadId) {
        let (memory, Ok([_, text, name, count, texts, names])) =
            (self.process.memory(), self.process.arguments(thread))
        else {
            return;
        };
        let nth = |list: u64, index: u64| memory.word(HostAddr(list.wrapping_add(8 * index))).ok();
        let headers = (0..u64::from(count as u32).min(MAX_HEADERS)).map_while(|it| nth(names, it).zip(nth(texts, it)));
        let read = |(name, text)| {
            let name = OsString::from_vec(memory.c_string(HostAddr(name), 4096).unwrap_or_default());
            Some((name.into(), memory.c_string(HostAddr(text), MAX_GENERATED).ok()?))
        };
        if let Err(error) = keep_generated([(name, text)].into_iter().chain(headers).filter_map(read)) {
            tracing::debug!("cannot keep a generated source: {error}");
        }
    }

    /// If Triton has compiled `code`, which `thread` is loading: tells `image` where that Triton is, and notes its cache.
    pub(crate) fn note_triton(&mut self, thread: HostThreadId, code: &Bytes, image: &mut ModuleImage) -> Option<()> {
        let package = self.process.library_named("libtriton.so")?.path.parent()?.parent()?.to_owned();
        let symbols = Symbols::parse(code.clone()).ok().filter(Symbols::is_tritons)?;
        // Any other program has Python in it as a library.
        let is_python = |path: &PathBuf| crate::text::file_name(Path::new(path)).starts_with("python");
        let python = self.process.executable().filter(is_python).unwrap_or_else(|| "python3".into());
        let (triton, directory) = (Triton { python, package }, std::fs::read_link(format!("/proc/{thread}/cwd")));
        // `torch.compile` sets these variables as the program runs.
        let mut variable = |name: &str| self.process.getenv(thread, name).ok()?.map(OsString::from_vec);
        add_cache_folders(FOLDER_VARIABLES.map(&mut variable), &directory.unwrap_or_default());
        image.ptxas =
            triton.ptxas(&symbols, Triton::PTXAS_VARIABLES.into_iter().filter_map(variable).map(PathBuf::from));
        image.triton = Some(triton);
        Some(())
    }
}
