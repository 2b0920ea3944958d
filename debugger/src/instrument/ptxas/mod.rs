//! Compiling PTX, and caching the cubins.

mod process;
mod queue;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use twox_hash::XxHash3_128;

pub use process::PtxasError;
pub(super) use process::{is_link_option, link_option};

use crate::cache;
use crate::image::tool::find_tools;
use crate::task::Task;
use process::{Job, assemble};

/// The cache loses its longest unused files above this size.
const CACHE_SIZE: u64 = 256 << 20;

/// One copy of ptxas, and what it says of its version once it has been asked.
struct Installed {
    path: PathBuf,
    version: OnceCell<Result<String, PtxasError>>,
}

/// The copies of ptxas that may have compiled a cubin.
#[derive(Debug, Clone, Default)]
pub struct Copies {
    /// The likeliest first.
    pub paths: Vec<PathBuf>,
    /// The CUDA release of the one that has, if that is known.
    pub release: Option<(u32, u32)>,
}

/// NVIDIA's ptxas.
pub struct Ptxas {
    /// With none, it is the toolkit's.
    copies: Copies,
    /// The folder in which cubins are kept.
    cache: Option<PathBuf>,
    /// The CUDA release of the driver, which cannot run the code of a later major one.
    pub(super) driver: Option<u32>,
    installed: OnceCell<Vec<Installed>>,
    /// What is being compiled before it is asked for, by its key in the cache.
    jobs: RefCell<HashMap<u128, Job>>,
}

/// The toolkit's, with the user's cache.
impl Default for Ptxas {
    fn default() -> Self {
        Self::new(None, cache::folder())
    }
}

/// A file of the cache is a cubin and then its hash.
fn fetch(path: &Path) -> Option<Bytes> {
    let mut cubin = Bytes::from(std::fs::read(path).ok()?);
    let hash = cubin.split_off(cubin.len().checked_sub(16)?);
    let _ = std::fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    (*hash == XxHash3_128::oneshot(&cubin).to_le_bytes()).then_some(cubin)
}

fn store(path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    cache::store(path, &[cubin, &XxHash3_128::oneshot(cubin).to_le_bytes()])?;
    cache::trim(path.parent().unwrap_or(path), "probed", CACHE_SIZE)
}

fn key(version: &str, options: &[String], text: &str) -> u128 {
    XxHash3_128::oneshot(format!("{version}\0{options:?}\0{text}").as_bytes())
}

impl Ptxas {
    /// Runs `program`, or else the toolkit's ptxas, and keeps cubins in the folder `cache` if there is one.
    pub fn new(program: Option<PathBuf>, cache: Option<PathBuf>) -> Self {
        let copies = Copies { paths: Vec::from_iter(program), release: None };
        Self { copies, cache, driver: None, installed: OnceCell::new(), jobs: RefCell::default() }
    }

    /// One like it that runs one of `copies`.
    pub(super) fn with_copies(&self, copies: Copies) -> Self {
        Self { copies, driver: self.driver, ..Self::new(None, self.cache.clone()) }
    }

    /// The first program that the driver can run the code of, and its version. If there is none, the first says why.
    pub(super) fn usable(&self) -> Result<(&PathBuf, &String), PtxasError> {
        let installed = self.installed.get_or_init(|| {
            let Copies { paths, release } = self.copies.clone();
            let paths = if paths.is_empty() { find_tools("ptxas").collect() } else { paths };
            let mut all: Vec<_> = paths.into_iter().map(|path| Installed { path, version: OnceCell::new() }).collect();
            let is_wanted = |own: &Installed, (major, minor)| {
                let version = own.version.get_or_init(|| process::version(&own.path));
                version.as_ref().is_ok_and(|text| text.contains(&format!("release {major}.{minor},")))
            };
            let wanted = release.and_then(|release| all.iter().position(|own| is_wanted(own, release)));
            wanted.into_iter().for_each(|index| all[..=index].rotate_right(1));
            all
        });
        let mut each = installed.iter().map(|Installed { path, version }| {
            let version = version.get_or_init(|| process::version(path)).as_ref().map_err(PtxasError::clone)?;
            let release = version.split_once("release ").and_then(|(_, it)| it.split('.').next()?.parse::<u32>().ok());
            match release.zip(self.driver) {
                Some((own, driver)) if own > driver => {
                    Err(PtxasError::NewerThanDriver { path: path.clone(), own, driver })
                }
                _ => Ok((path, version)),
            }
        });
        each.next().ok_or(PtxasError::NotFound)?.or_else(|why| each.find_map(Result::ok).ok_or(why))
    }

    /// The nvlink that is used along with it.
    pub(super) fn nvlink(&self) -> Result<PathBuf, PtxasError> {
        process::nvlink(self.usable()?.0)
    }

    fn cache_file(&self, key: u128) -> Option<PathBuf> {
        self.cache.as_ref().map(|folder| folder.join(format!("{key:032x}.probed")))
    }

    /// Starts in the background what a later [`Ptxas::compile`] of the same would do. That call reports any failure.
    /// Any number may be started. They run in that order, one on each processor, and one that is asked for runs at once.
    pub(super) fn start(&self, text: String, options: &[String]) {
        let Ok((program, version)) = self.usable() else { return };
        let key = key(version, options, &text);
        if !self.jobs.borrow().contains_key(&key) && self.cache_file(key).as_deref().and_then(fetch).is_none() {
            self.jobs.borrow_mut().extend(Job::start(program.clone(), text, options.into()).map(|job| (key, job)));
        }
    }

    /// The cubin of `text`.
    pub fn compile(&self, text: &str, options: &[String], task: &dyn Task) -> Result<Bytes, PtxasError> {
        let (program, version) = self.usable()?;
        let key = key(version, options, text);
        let cached = self.cache_file(key);
        if let Some(cubin) = cached.as_deref().and_then(fetch) {
            return Ok(cubin);
        }
        let job = self.jobs.borrow_mut().remove(&key);
        tracing::debug!("compiling, {}", if job.is_some() { "with a head start" } else { "from the beginning" });
        let cubin = job.map_or_else(|| assemble(program, text, options, task), |job| job.finish(task))?;
        if let Some(Err(error)) = cached.map(|path| store(&path, &cubin)) {
            tracing::debug!("cannot keep a compiled module: {error}");
        }
        Ok(cubin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::NoProgress;

    const TEXT: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }";

    #[test]
    fn a_job_that_was_started_ahead_is_taken_and_then_cached() {
        let (folder, options) = (tempfile::tempdir().unwrap(), ["-arch=sm_90".into()]);
        let ptxas = Ptxas::new(None, Some(folder.path().into()));
        ptxas.start(TEXT.into(), &options);
        assert_eq!(ptxas.jobs.borrow().len(), 1);
        let cubin = ptxas.compile(TEXT, &options, &NoProgress).unwrap();
        ptxas.start(TEXT.into(), &options);
        assert!(ptxas.jobs.borrow().is_empty());
        assert!(crate::image::Cubin::parse(cubin.clone()).unwrap().kernel_named("k").is_some());
        assert_eq!(ptxas.compile(TEXT, &options, &NoProgress).unwrap(), cubin);
    }

    #[test]
    fn a_toolkit_that_is_newer_than_the_driver_is_not_used() {
        let ptxas = Ptxas { driver: Some(10), ..Ptxas::new(None, None) };
        let result = ptxas.compile(TEXT, &[], &NoProgress);
        assert!(matches!(result, Err(PtxasError::NewerThanDriver { driver: 10, .. })), "{result:?}");
    }
}
