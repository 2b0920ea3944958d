//! Searches for the CUPTI library.

use std::env;
use std::io;
use std::path::{Path, PathBuf};

use cudap_debugger::backend::host::mapped_files;
use cudap_debugger::ids::HostThreadId;

/// Its file names, newest first. The tracer skips one that is too new for the driver.
const NAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];
/// Its folders within a toolkit or a conda environment.
const IN_TOOLKIT: [&str; 5] = ["", "lib64", "lib", "extras/CUPTI/lib64", "targets/x86_64-linux/lib"];
/// Its folders within Python's packages.
const IN_PACKAGES: [&str; 3] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "triton/backends/nvidia/lib/cupti"];

fn within(folder: &Path, parts: &[&str]) -> Vec<PathBuf> {
    let files = parts.iter().flat_map(|part| NAMES.map(|name| folder.join(part).join(name)));
    files.filter(|file| file.is_file()).collect()
}

/// The entries of `folder` whose names start with `start`, in reverse order.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> =
        all.filter(|it| it.file_name().to_string_lossy().starts_with(start)).map(|it| it.path()).collect();
    found.sort_by(|one, other| other.cmp(one));
    found
}

/// The libraries that the argument of `--cupti` names.
pub fn named(path: &Path) -> io::Result<Vec<PathBuf>> {
    let path = std::path::absolute(path)?;
    let found = if path.is_file() { vec![path.clone()] } else { within(&path, &IN_TOOLKIT) };
    let cure = "Give `--cupti` the file libcupti.so, or the folder that has it.";
    let missing = || io::Error::other(format!("There is no CUPTI at {}. {cure}", path.display()));
    Some(found).filter(|found| !found.is_empty()).ok_or_else(missing)
}

/// The libraries for a process to try, the best first: those of its own CUDA come before the system's.
pub fn candidates(process: u32) -> Vec<PathBuf> {
    let mapped = mapped_files(HostThreadId(process as i32));
    let has_name = |path: &Path, start| cudap_debugger::text::file_name(path).starts_with(start);
    // Two copies in one process would compete for the driver's callbacks.
    if let Some(loaded) = mapped.iter().find(|path| has_name(path, "libcupti") && path.is_file()) {
        return vec![loaded.into()];
    }

    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let list = |name| setting(name).map_or(Vec::new(), |value| env::split_paths(&value).collect());
    let environments: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(setting).collect();
    let is_packages = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut packages: Vec<PathBuf> =
        mapped.iter().filter_map(|it| Some(it.ancestors().find(is_packages)?.into())).collect();
    packages.dedup();
    packages.extend(cudap_debugger::image::tool::python_packages());

    let runtimes = mapped.iter().filter(|path| has_name(path, "libcudart")).filter_map(|path| path.parent());
    let mut folders: Vec<PathBuf> = runtimes.map(PathBuf::from).chain(list("LD_LIBRARY_PATH")).collect();
    folders.extend(["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(setting).chain(environments));
    let nvcc = list("PATH").into_iter().find_map(|folder| folder.join("nvcc").canonicalize().ok());
    folders.extend(nvcc.and_then(|nvcc| Some(nvcc.parent()?.parent()?.into())));
    folders.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    folders.extend(entries(Path::new("/usr/local"), "cuda-"));

    let files = packages.iter().flat_map(|it| within(it, &IN_PACKAGES));
    let mut seen = std::collections::HashSet::new();
    let files = files.chain(folders.iter().flat_map(|it| within(it, &IN_TOOLKIT)));
    let files =
        files.filter(|file| seen.insert(file.canonicalize().ok())).filter_map(|it| std::path::absolute(it).ok());
    files.chain(NAMES.map(PathBuf::from)).collect()
}
