//! Finding a kernel's files in Triton's cache.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::signature::{self, Argument};
use crate::image::PTX_LISTING;
use crate::symbols::{Storage, Symbols, Variable};

/// The environment variables that say where the cache is.
pub(crate) const FOLDER_VARIABLES: [&str; 3] = ["TRITON_CACHE_DIR", "TRITON_HOME", "HOME"];

/// The caches that the program has been seen to use.
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn folders_of([own, home, users]: [Option<OsString>; 3]) -> impl Iterator<Item = PathBuf> {
    own.map(PathBuf::from).into_iter().chain(home.or(users).map(|home| Path::new(&home).join(".triton/cache")))
}

/// Notes the caches of a program that has these values for `TRITON_CACHE_DIR`, `TRITON_HOME` and `HOME`, and this
/// working directory.
pub fn add_cache_folders(values: [Option<OsString>; 3], directory: &Path) {
    let mut known = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    for folder in folders_of(values).map(|folder| directory.join(folder)) {
        known.retain(|other| *other != folder);
        known.push(folder);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// One of a kernel's files. Reading anything but a regular file might block.
fn read(stem: &Path, ending: &str) -> Option<Vec<u8>> {
    std::fs::read(Some(stem.with_extension(ending)).filter(|file| file.is_file())?).ok()
}

/// The folder with the caches of `torch.compile`, if that has written `source`. The program has not named it, so it
/// counts only if it has the owner of `source`.
fn inductors_caches(source: &Path) -> Option<PathBuf> {
    let folder = source.parent()?.parent()?.join("triton");
    (folder.symlink_metadata().ok()?.uid() == source.metadata().ok()?.uid()).then_some(folder)
}

/// Why a kernel's files cannot be had. The text is a clause, to follow "since".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum NotCached {
    #[error(
        "Triton's cache does not have its IR. Unset TRITON_STORE_BINARY_ONLY, and keep the cache until the program ends"
    )]
    Absent,
    #[error("Triton's cache has the same code for several types of arguments or values of constants")]
    Ambiguous,
}

/// The files of one kernel.
pub(crate) struct CachedKernel {
    /// Their path without its ending.
    pub stem: PathBuf,
    /// Whether another entry has the same code, but other values in what has been optimised out.
    pub has_twin: bool,
    arguments: Vec<Argument>,
}

impl CachedKernel {
    /// The entry whose cubin has the same PTX and the same source lines as `symbols`, which may have been relocated.
    pub fn find(symbols: &Symbols) -> Result<Self, NotCached> {
        let kernel = symbols.cubin().functions().iter().find(|function| function.is_kernel).ok_or(NotCached::Absent)?;
        let mut folders = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        folders.extend(folders_of(FOLDER_VARIABLES.map(std::env::var_os)));
        // `torch.compile` has a cache for each GPU, beside the folders of the sources that it writes.
        let roots = symbols.lines().files().filter_map(|file| inductors_caches(&file.path));
        folders.extend(roots.flat_map(|root| entries(&root)));
        folders.sort();
        folders.dedup();

        let identity = |symbols: &Symbols| {
            let files: Vec<_> = symbols.lines().files().cloned().collect();
            (symbols.cubin().debug_section(PTX_LISTING), files, Vec::from_iter(symbols.lines().numbers()))
        };
        let (wanted, name) = (identity(symbols), String::from_iter(kernel.name.chars().take(150)));
        let stems = folders.iter().flat_map(|folder| entries(folder)).map(|entry| entry.join(&name));
        let mut found = stems.filter_map(|stem| {
            let cubin = read(&stem, "cubin")?;
            memchr::memmem::find(&cubin, &wanted.0)?;
            (identity(&Symbols::parse(cubin.into()).ok()?) == wanted).then_some(())?;
            let arguments = signature::read(str::from_utf8(&read(&stem, "ttgir")?).ok()?)?;
            Some(Self { stem, has_twin: false, arguments })
        });
        let mut first = found.next().ok_or(NotCached::Absent)?;
        for other in found {
            if other.arguments != first.arguments {
                return Err(NotCached::Ambiguous);
            }
            first.has_twin |= other.body() != first.body();
        }
        Ok(first)
    }

    /// The IR before any pass, without the kernel's header and its hints about alignment.
    fn body(&self) -> Option<String> {
        let text = String::from_utf8(read(&self.stem, "source")?).ok()?;
        Some(text.lines().filter(|line| !line.contains("tt.func public")).collect())
    }

    /// The kernel's arguments in the parameters of `symbols`. Triton adds some of its own after them.
    pub(super) fn arguments(&self, symbols: &Symbols) -> Vec<Variable> {
        let kernel = symbols.cubin().functions().iter().find(|function| function.is_kernel);
        let parameters = kernel.map_or(&[][..], |kernel| symbols.cubin().parameters(kernel.range.start.section()));
        let variables = self.arguments.iter().zip(parameters).map(|(argument, parameter)| {
            let ty = signature::type_of(&argument.ty, &[], false);
            Variable::of_triton(&argument.name, ty, Storage::Parameter, super::Home::Parameter(parameter.offset), None)
        });
        variables.collect()
    }
}
