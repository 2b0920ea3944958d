//! Finding a kernel's files in Triton's cache.

use std::ffi::OsString;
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

/// Why a kernel's files cannot be had. The text is a clause, to follow "since".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum NotCached {
    #[error(
        "Triton's cache does not have its IR. Unset TRITON_STORE_BINARY_ONLY, and keep the cache until the program ends"
    )]
    Absent,
    #[error("Triton's cache has the same code for several types of arguments")]
    Ambiguous,
}

/// The files of one kernel.
pub(crate) struct CachedKernel {
    /// Their path without its ending.
    pub stem: PathBuf,
    arguments: Vec<Argument>,
}

impl CachedKernel {
    /// The entry whose cubin has the same PTX and the same source lines as `symbols`, which may have been relocated.
    pub fn find(symbols: &Symbols) -> Result<Self, NotCached> {
        let kernel = symbols.cubin().functions().iter().find(|function| function.is_kernel).ok_or(NotCached::Absent)?;
        let mut folders = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        folders.extend(folders_of(FOLDER_VARIABLES.map(std::env::var_os)));
        // `torch.compile` has a cache for each GPU, beside the folders of the sources that it writes.
        let roots = symbols.lines().files().filter_map(|file| file.path.parent()?.parent());
        folders.extend(roots.flat_map(|root| entries(&root.join("triton"))));
        folders.sort();
        folders.dedup();

        let identity = |symbols: &Symbols| {
            let files: Vec<_> = symbols.lines().files().cloned().collect();
            (symbols.cubin().debug_section(PTX_LISTING), files, Vec::from_iter(symbols.lines().numbers()))
        };
        let (wanted, name) = (identity(symbols), String::from_iter(kernel.name.chars().take(150)));
        let stems = folders.iter().flat_map(|folder| entries(folder)).map(|entry| entry.join(&name));
        let mut found = stems.filter_map(|stem| {
            let cubin = std::fs::read(stem.with_extension("cubin")).ok()?;
            memchr::memmem::find(&cubin, &wanted.0)?;
            (identity(&Symbols::parse(cubin.into()).ok()?) == wanted).then_some(())?;
            let arguments = signature::read(&std::fs::read_to_string(stem.with_extension("ttgir")).ok()?)?;
            Some(Self { stem, arguments })
        });
        let first = found.next().ok_or(NotCached::Absent)?;
        if found.all(|other| other.arguments == first.arguments) { Ok(first) } else { Err(NotCached::Ambiguous) }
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
