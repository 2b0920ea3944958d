//! Machine code as text, from NVIDIA's nvdisasm.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::ids::{CodeAddr, INSTRUCTION};
use crate::task::{Cancelled, Task};

/// How to get the tool.
pub const CURE: &str =
    "Put the CUDA toolkit's bin folder on PATH, or run `pip install nvidia-cuda-nvdisasm` and add its folder.";

/// The largest functions take a few seconds.
const PATIENCE: Duration = Duration::from_secs(120);

/// Why there is no disassembly.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The tool is not installed.
    #[error("Disassembly needs nvdisasm, which was not found. {CURE}")]
    Missing,
    /// The tool did not do the job.
    #[error("nvdisasm failed: {0}. Use the one of a CUDA toolkit that knows this GPU.")]
    Failed(String),
    /// The tool could not be run.
    #[error("Cannot run nvdisasm: {0}. Check that it is executable, and that the temporary folder has room.")]
    Io(#[from] std::io::Error),
    /// It is no longer wanted.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// A program of the CUDA toolkit, on the search path or where toolkits are installed.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let homes = homes.chain(["/usr/local/cuda".into()]).map(|home| home.join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(homes).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// The text of each instruction in `code`, which lies at `base`. The tool gets bare bytes, since some of its
/// releases refuse a cubin that the driver has relocated.
pub fn disassemble(code: &[u8], arch: u32, base: CodeAddr, task: &dyn Task) -> Result<Vec<String>, Error> {
    let mut command = Command::new(find_tool("nvdisasm").ok_or(Error::Missing)?);
    let (mut input, mut output) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
    input.write_all(code)?;
    // The `a` targets have all the instructions of the plain ones, and a cubin's header does not tell them apart.
    let target = format!("SM{arch}{}", if arch >= 90 { "a" } else { "" });
    command.args(["-b", &target, "--base-address", &base.to_string()]).arg(input.path());
    let mut child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        let overdue = (began.elapsed() > PATIENCE).then(|| Error::Failed("it did not finish".into()));
        if let Some(error) = task.progress("Disassembling", 0, 0).err().map(Error::from).or(overdue) {
            child.kill()?;
            child.wait()?;
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);

    let mut listing = vec![String::new(); code.len() / INSTRUCTION as usize];
    for (address, instruction) in text.lines().filter_map(|line| line.trim().strip_prefix("/*")?.split_once("*/")) {
        let index = u64::from_str_radix(address, 16).ok().and_then(|address| address.checked_sub(base.0));
        if let Some(room) = index.and_then(|offset| listing.get_mut((offset / INSTRUCTION) as usize)) {
            *room = instruction.trim_end_matches([' ', ';']).split_whitespace().collect::<Vec<_>>().join(" ");
        }
    }
    match listing.iter().any(String::is_empty) {
        true => Err(Error::Failed(text.lines().last().unwrap_or("it printed nothing").chars().take(200).collect())),
        false => Ok(listing),
    }
}
