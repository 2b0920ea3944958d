//! Running ptxas and nvlink, at once or in the background.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;

use super::queue::{Queue, Ticket};
use crate::image::tool;
use crate::task::{Cancelled, NoProgress, Task};

/// Why there is no cubin. The text is a clause, to follow "since".
#[derive(Debug, Clone, thiserror::Error)]
pub enum PtxasError {
    /// There is no ptxas.
    #[error(
        "ptxas was not found. Put the CUDA toolkit's bin folder on PATH, set CUDA_HOME, or pip install nvidia-cuda-nvcc"
    )]
    NotFound,
    /// It does not tell its version.
    #[error("{} does not run: {}", .0.display(), .1)]
    DoesNotRun(PathBuf, Arc<tool::Error>),
    /// The driver could not run its code.
    #[error("{} is from CUDA {own}, and the driver from CUDA {driver}. Put the older toolkit first on PATH", path.display())]
    #[allow(missing_docs)]
    NewerThanDriver { path: PathBuf, own: u32, driver: u32 },
    /// Its input could not be written, or its output read.
    #[error("the temporary folder cannot be used: {0}")]
    TemporaryFolder(Arc<std::io::Error>),
    /// It has printed this error.
    #[error("ptxas refused its module: {0:.300}")]
    Refused(String),
    /// The module needs the device runtime, and there is no nvlink to add it.
    #[error("its module uses the device runtime, and nvlink was not found. Put the CUDA toolkit's bin folder on PATH")]
    NoLinker,
    /// nvlink has printed this error.
    #[error("nvlink refused its module: {0:.300}")]
    NotLinked(String),
    /// It did not run to its end.
    #[error("ptxas failed: {0}")]
    Failed(Arc<tool::Error>),
    /// The user has called it off.
    #[error("compiling it was cancelled")]
    Cancelled,
}

const LINK_WITH: &str = "--link-with=";
const WORK: &str = "Compiling probes for breakpoints";
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// What a ptxas says of its version.
pub(super) fn version(path: &Path) -> Result<String, PtxasError> {
    let answer = tool::run(Command::new(path).arg("--version"), "", TIME_LIMIT, &NoProgress);
    answer.map(|(_, version)| version).map_err(|error| PtxasError::DoesNotRun(path.into(), error.into()))
}

/// The option which has the module linked with `library`. ptxas itself has none.
pub(crate) fn link_option(library: &Path) -> String {
    format!("{LINK_WITH}{}", library.display())
}

/// Whether an option is that one.
pub(crate) fn is_link_option(option: &str) -> bool {
    option.starts_with(LINK_WITH)
}

/// The nvlink that goes with `ptxas`, or else any.
pub(super) fn nvlink(ptxas: &Path) -> Result<PathBuf, PtxasError> {
    let beside = ptxas.canonicalize().ok().map(|path| path.with_file_name("nvlink")).filter(|path| path.is_file());
    beside.or_else(|| tool::find_tool("nvlink")).ok_or(PtxasError::NoLinker)
}

/// Runs one tool. `refused` makes an error of the first line that it prints.
fn run(command: &mut Command, refused: fn(String) -> PtxasError, task: &dyn Task) -> Result<(), PtxasError> {
    match tool::run(command, WORK, TIME_LIMIT, task) {
        Ok((true, _)) => Ok(()),
        Ok((false, printed)) => {
            let first = printed.lines().next().unwrap_or("it gave no reason");
            Err(refused(first.rsplit("module.ptx, ").next().unwrap_or(first).into()))
        }
        Err(tool::Error::Cancelled(_)) => Err(PtxasError::Cancelled),
        Err(error) => Err(PtxasError::Failed(error.into())),
    }
}

pub(super) fn assemble(program: &Path, text: &str, options: &[String], task: &dyn Task) -> Result<Bytes, PtxasError> {
    let temporary = |error| PtxasError::TemporaryFolder(Arc::new(error));
    let folder = tempfile::tempdir().map_err(temporary)?;
    let [input, mut output, linked] = ["module.ptx", "module.cubin", "linked.cubin"].map(|it| folder.path().join(it));
    std::fs::write(&input, text).map_err(temporary)?;
    let library = options.iter().find_map(|option| option.strip_prefix(LINK_WITH));
    let mut command = Command::new(program);
    command.args(options.iter().filter(|option| !is_link_option(option))).args(library.map(|_| "-c"));
    run(command.arg("-w").arg(&input).arg("-o").arg(&output), PtxasError::Refused, task)?;
    if let Some(library) = library {
        let mut command = Command::new(nvlink(program)?);
        command.args(options.iter().filter(|option| *option == "-g" || option.starts_with("-arch=")));
        command.args(["-w", "--keep-system-libraries"]).arg(&output).arg(library).arg("-o").arg(&linked);
        run(&mut command, PtxasError::NotLinked, task)?;
        output = linked;
    }
    std::fs::read(output).map(Bytes::from).map_err(temporary)
}

/// A run of ptxas in the background. Dropping it ends that.
pub(super) struct Job {
    cubin: Receiver<Result<Bytes, PtxasError>>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
    ticket: Ticket,
}

/// Work that is wanted for as long as the channel has a sender.
struct WhileOpen(Receiver<()>);

impl Task for WhileOpen {
    fn progress(&self, _: &str, _: u64, _: u64) -> Result<(), Cancelled> {
        if self.0.try_recv() == Err(TryRecvError::Empty) { Ok(()) } else { Err(Cancelled) }
    }
}

impl Job {
    pub fn start(program: PathBuf, text: String, options: Vec<String>) -> Option<Self> {
        let ((deliver, cubin), (keep_open, open)) = (mpsc::channel(), mpsc::channel());
        let (ticket, task) = (Queue::shared().join(), WhileOpen(open));
        let work = move || {
            let _turn = Queue::shared().wait(ticket);
            if task.progress(WORK, 0, 0).is_ok() {
                drop(deliver.send(assemble(&program, &text, &options, &task)));
            }
        };
        let thread = std::thread::Builder::new().spawn(work).inspect_err(|_| Queue::shared().leave(ticket)).ok()?;
        Some(Self { cubin, running: Some((keep_open, thread)), ticket })
    }

    pub fn finish(self, task: &dyn Task) -> Result<Bytes, PtxasError> {
        Queue::shared().leave(self.ticket);
        loop {
            match self.cubin.recv_timeout(Duration::from_millis(10)) {
                Ok(cubin) => return cubin,
                Err(RecvTimeoutError::Timeout) if task.progress(WORK, 0, 0).is_ok() => {}
                Err(_) => return Err(PtxasError::Cancelled),
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some((keep_open, thread)) = self.running.take() {
            drop(keep_open);
            Queue::shared().leave(self.ticket);
            let _ = thread.join();
        }
    }
}
