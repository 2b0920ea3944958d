//! Compiling PTX, and keeping what comes of it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use twox_hash::XxHash3_128;

use super::ptxas::{CANCELLED, Job, assemble, find, identify};
use crate::cache;
use crate::task::Task;

/// The cache loses its longest unused files above this size.
const CACHE_SIZE: u64 = 256 << 20;

/// NVIDIA's ptxas.
pub struct Compiler {
    /// The folder in which cubins are kept.
    pub cache: Option<PathBuf>,
    /// The CUDA release of the driver, which cannot run the code of a later major one.
    pub driver: Option<u32>,
    /// The program and what it says of itself, once it has been looked for.
    found: OnceCell<Result<(PathBuf, String), String>>,
    /// What is being compiled before it is asked for, by its key in the cache.
    jobs: RefCell<HashMap<u128, Job>>,
    only_starts: Cell<bool>,
}

impl Default for Compiler {
    fn default() -> Self {
        Self {
            cache: cache::folder(),
            driver: None,
            found: OnceCell::new(),
            jobs: RefCell::default(),
            only_starts: Cell::new(false),
        }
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

impl Compiler {
    /// One like it that runs `program`.
    pub fn with_program(&self, program: PathBuf) -> Self {
        Self { cache: self.cache.clone(), driver: self.driver, found: identify(program).into(), ..Self::default() }
    }

    fn usable(&self) -> Result<&(PathBuf, String), String> {
        let found @ (path, version) = self.found.get_or_init(find).as_ref()?;
        let release = version.split_once("release ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
        match release.zip(self.driver) {
            Some((own, driver)) if own > driver => Err(format!(
                "{} is from CUDA {own}, and the driver from CUDA {driver}. Put the older toolkit first on PATH",
                path.display()
            )),
            _ => Ok(found),
        }
    }

    /// Why nothing can be compiled, if so.
    pub fn obstacle(&self) -> Option<String> {
        self.usable().err()
    }

    /// Rehearses `work`: what it asks to have compiled is started in the background, and reported to it as cancelled.
    pub fn rehearse<T>(&self, work: impl FnOnce() -> T) -> T {
        self.only_starts.set(true);
        let result = work();
        self.only_starts.set(false);
        result
    }

    /// The cubin of `text`. The error is a clause, to follow "since".
    pub fn compile(&self, text: &str, options: &[String], task: &dyn Task) -> Result<Bytes, String> {
        let (program, version) = self.usable()?;
        let key = XxHash3_128::oneshot(format!("{version}\0{options:?}\0{text}").as_bytes());
        let cached = self.cache.as_ref().map(|folder| folder.join(format!("{key:032x}.probed")));
        if let Some(cubin) = cached.as_deref().and_then(fetch) {
            return Ok(cubin);
        }
        if self.only_starts.get() {
            self.jobs
                .borrow_mut()
                .extend(Job::start(program.clone(), text.into(), options.into()).map(|job| (key, job)));
            return Err(CANCELLED.into());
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
