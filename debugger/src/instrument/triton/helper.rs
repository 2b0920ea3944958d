//! Running the Python package that lowers a kernel, and keeping its answers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::{NotLowered, Triton};
use crate::cache;
use crate::image::tool;
use crate::symbols::{CachedKernel, Points};
use crate::task::Task;

const PACKAGE: &str = "cudap_triton";
const TIMEOUT: Duration = Duration::from_secs(600);
/// How many bytes of answers are kept.
const CACHE_SIZE: u64 = 64 << 20;

macro_rules! modules {
    ($($name:literal)*) => { [$((concat!($name, ".py"), include_str!(concat!("cudap_triton/", $name, ".py")))),*] };
}

const MODULES: [(&str, &str); 13] = modules!(
    "__init__" "__main__" "compiler" "constants" "matching" "mlir" "nodes" "placement" "points" "scopes" "site"
    "statements" "walk"
);

/// A breakpoint that a kernel is lowered for.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Wanted {
    /// Its file as the kernel's line table has it. It is empty for one at the kernel's start.
    pub file: PathBuf,
    pub line: u32,
    /// The names that its condition and its message use.
    pub names: Vec<String>,
}

#[derive(Serialize)]
struct Request<'a> {
    packages: Option<&'a Path>,
    stem: &'a Path,
    breakpoints: &'a [Wanted],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lowered {
    /// It has no product fused with a sum, and the statements `cudap.enter` and `cudap.stop`.
    pub ptx: String,
    pub original_ptx: String,
    /// For ptxas.
    pub options: Vec<String>,
    #[serde(flatten)]
    pub points: Points,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Answer {
    Lowered(Lowered),
    Refused(String),
}

fn failed(why: impl std::fmt::Display) -> NotLowered {
    NotLowered::Failed(why.to_string().escape_debug().take(300).collect())
}

fn ask(triton: &Triton, request: &[u8], task: &dyn Task) -> Result<Vec<u8>, NotLowered> {
    let folder = tempfile::tempdir().map_err(failed)?;
    let (package, file) = (folder.path().join(PACKAGE), folder.path().join("request.json"));
    std::fs::create_dir(&package).map_err(failed)?;
    MODULES.iter().try_for_each(|(name, text)| std::fs::write(package.join(name), text)).map_err(failed)?;
    std::fs::write(&file, request).map_err(failed)?;
    let mut python = Command::new(&triton.python);
    python.args(["-S", "-B", "-W", "ignore", "-m", PACKAGE]).arg(&file).env("PYTHONPATH", folder.path());
    match tool::run(python.current_dir(&folder), "Compiling a Triton kernel again", TIMEOUT, task) {
        Ok((true, _)) => std::fs::read(&file).map_err(failed),
        Ok((false, output)) => {
            tracing::debug!("{PACKAGE} has failed: {output}");
            Err(failed(output.lines().next_back().unwrap_or("it has crashed")))
        }
        Err(tool::Error::Cancelled(_)) => Err(NotLowered::Cancelled),
        Err(why) => Err(failed(why)),
    }
}

/// Lowers `kernel`, whose code is `cubin`.
pub(super) fn lower(
    triton: &Triton,
    kernel: &CachedKernel,
    cubin: &[u8],
    breakpoints: &[Wanted],
    task: &dyn Task,
) -> Result<Lowered, NotLowered> {
    let request = Request { packages: triton.package.parent(), stem: &kernel.stem, breakpoints };
    let request = serde_json::to_vec(&request).map_err(failed)?;
    let mut hasher = XxHash3_128::new();
    MODULES.iter().map(|(_, text)| text.as_bytes()).chain([cubin, &request]).for_each(|part| hasher.write(part));
    let folder = cache::folder().map(|folder| folder.join("triton"));
    let kept = folder.as_ref().map(|folder| folder.join(format!("{:032x}.json", hasher.finish_128())));
    if let Some(Answer::Lowered(known)) =
        kept.as_ref().and_then(|it| serde_json::from_slice(&std::fs::read(it).ok()?).ok())
    {
        return Ok(known);
    }
    let answer = ask(triton, &request, task)?;
    match serde_json::from_slice(&answer).map_err(failed)? {
        Answer::Refused(why) => Err(NotLowered::Refused(why.replace(char::is_control, " "))),
        Answer::Lowered(lowered) => {
            let store = |(file, folder): (PathBuf, PathBuf)| {
                cache::store(&file, &[&answer]).and_then(|()| cache::trim(&folder, "json", CACHE_SIZE))
            };
            if let Some(Err(error)) = kept.zip(folder).map(store) {
                tracing::debug!("cannot keep a lowered kernel: {error}");
            }
            Ok(lowered)
        }
    }
}
