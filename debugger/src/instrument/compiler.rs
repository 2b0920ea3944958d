//! Running ptxas, and keeping what it makes.

use std::cell::OnceCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use twox_hash::XxHash3_128;

use crate::image::tool::{self, find_tool};
use crate::task::{Task, Unattended};

/// The reason when the user has called it off.
pub(super) const CANCELLED: &str = "compiling its probe was cancelled";
const PATIENCE: Duration = Duration::from_secs(600);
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
}

impl Default for Compiler {
    fn default() -> Self {
        Self { cache: cache_folder(), driver: None, found: OnceCell::new() }
    }
}

fn cache_folder() -> Option<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("cudap"))
}

/// A file of the cache is a cubin and then its hash.
fn fetch(path: &Path) -> Option<Bytes> {
    let mut cubin = Bytes::from(std::fs::read(path).ok()?);
    let hash = cubin.split_off(cubin.len().checked_sub(16)?);
    let _ = std::fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    (*hash == XxHash3_128::oneshot(&cubin).to_le_bytes()).then_some(cubin)
}

fn store(path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(cubin)?;
    file.write_all(&XxHash3_128::oneshot(cubin).to_le_bytes())?;
    file.persist(path)?;

    let ours = std::fs::read_dir(folder)?.flatten().filter(|entry| entry.path().extension() == path.extension());
    let mut files: Vec<_> = ours.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(about, _)| std::cmp::Reverse(about.modified().ok()));
    let mut total = 0;
    for (about, path) in files {
        total += about.len();
        if total > CACHE_SIZE {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Compiler {
    fn find(&self) -> Result<(PathBuf, String), String> {
        let path = find_tool("ptxas")
            .ok_or("ptxas was not found. Put the CUDA toolkit's bin folder on PATH, or set CUDA_HOME")?;
        let (_, version) = tool::run(Command::new(&path).arg("--version"), "", PATIENCE, &Unattended)
            .map_err(|error| format!("{} does not run: {error}", path.display()))?;
        let release = version.split_once("release ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
        match release.zip(self.driver) {
            Some((own, driver)) if own > driver => Err(format!(
                "{} is from CUDA {own}, and the driver from CUDA {driver}. Put the older toolkit first on PATH",
                path.display()
            )),
            _ => Ok((path, version)),
        }
    }

    /// Why nothing can be compiled, if so.
    pub fn obstacle(&self) -> Option<&String> {
        self.found.get_or_init(|| self.find()).as_ref().err()
    }

    /// The cubin of `text`. The error is a clause, to follow "since".
    pub fn compile(&self, text: &str, options: &[String], task: &dyn Task) -> Result<Bytes, String> {
        let (program, version) = self.found.get_or_init(|| self.find()).as_ref()?;
        let key = XxHash3_128::oneshot(format!("{version}\0{options:?}\0{text}").as_bytes());
        let cached = self.cache.as_ref().map(|folder| folder.join(format!("{key:032x}.probed")));
        if let Some(cubin) = cached.as_deref().and_then(fetch) {
            return Ok(cubin);
        }
        let no_room = |error| format!("the temporary folder cannot be used: {error}");
        let folder = tempfile::tempdir().map_err(no_room)?;
        let (input, output) = (folder.path().join("module.ptx"), folder.path().join("module.cubin"));
        std::fs::write(&input, text).map_err(no_room)?;
        let mut command = Command::new(program);
        command.args(options).arg("-w").arg(&input).arg("-o").arg(&output);
        match tool::run(&mut command, "Compiling probes for breakpoints", PATIENCE, task) {
            Ok((true, _)) => {}
            Ok((false, printed)) => {
                let first = printed.lines().next().unwrap_or("it gave no reason");
                return Err(format!(
                    "ptxas refused its module: {:.300}",
                    first.rsplit("module.ptx, ").next().unwrap_or(first)
                ));
            }
            Err(tool::Error::Cancelled(_)) => return Err(CANCELLED.into()),
            Err(error) => return Err(format!("ptxas failed: {error}")),
        }
        let cubin = std::fs::read(output).map_err(no_room)?;
        if let Some(Err(error)) = cached.map(|path| store(&path, &cubin)) {
            tracing::debug!("cannot keep a compiled module: {error}");
        }
        Ok(cubin.into())
    }
}
