//! Detecting CUDA calls that fail.
//!
//! With a debugger attached, the driver calls a hook for each failure, the runtime's too. Without one there is the
//! runtime's [record](super::runtime_errors), and from CUDA 12.9 on the driver's log, which says what was wrong. All fire for failures that the runtime deals with
//! itself, and NVIDIA's libraries expect some too. So a failure counts only when the call that the program made fails.

use std::collections::HashMap;

use cuda_calls::{Matcher, Tag};
use cuda_debugapi_sys::symbol;

use crate::backend::host::{
    HostError, HostFrame, HostSymbols, Library, Process, api_name, called_function, is_cuda, is_nvidia_library,
};
use crate::ids::{HostAddr, HostThreadId};
use crate::symbols::libraries::python_package;

/// A function of the driver that does nothing, and so can serve as the log's callback, with a trap on it.
pub(super) const LOG_CALLBACK: &str = "cudbgReportDriverInternalError";
const MAX_MESSAGE: usize = 1024;
/// Results that are not failures: not ready, and peer access or a primary context that is there already.
/// The first is the runtime's when it is being unloaded at exit.
const HARMLESS: [u32; 4] = [4, NOT_READY, 704, 708];
pub(super) const NOT_READY: u32 = 600;
const THREAD_STARTERS: [&str; 3] = ["libc.so", "libpthread.so", "libstdc++.so"];
static RETURNS_EARLIER_ERROR: Matcher = Matcher::new(Tag::ReturnsEarlierError);

/// A call that has failed.
#[derive(Debug, Clone, Default)]
pub struct Failure {
    /// The function that the program called.
    pub function: String,
    /// The name of its error.
    pub error: String,
    /// What that means.
    pub meaning: Option<String>,
    /// What the driver's log says was wrong.
    pub details: Vec<String>,
    /// The thread's stack, from inside the call.
    pub frames: Vec<HostFrame>,
    /// Whether the program's own call was one of a library of NVIDIA's, whose result is no error of CUDA's.
    is_indirect: bool,
}

impl Failure {
    /// Whether the caller is a library that was installed, such as PyTorch, and may have expected the failure: an
    /// allocator frees its cache and tries again. None expects a launch to fail.
    pub(crate) fn may_be_handled(&self) -> bool {
        let is_installed = |library: &Library| python_package(&library.path).is_some() || is_nvidia_library(library);
        let caller = self.frames.iter().rposition(is_cuda).and_then(|last| self.frames.get(last + 1));
        !self.is_indirect
            && !self.function.contains("Launch")
            && caller.and_then(|it| it.library.as_ref()).is_some_and(is_installed)
    }
}

/// Whether a frame is in one of NVIDIA's libraries whose functions return 0 for success.
fn returns_status(frame: &HostFrame) -> bool {
    let has_objects = |library: &Library| {
        ["libnvinfer", "libnvshmem", "libcufile"].iter().any(|it| crate::text::file_name(&library.path).starts_with(it))
    };
    frame.library.as_ref().is_some_and(|library| is_nvidia_library(library) && !has_objects(library))
}

/// The log lines and the failure of each thread's current call.
#[derive(Default)]
pub(super) struct Failures {
    details: HashMap<HostThreadId, Vec<String>>,
    open: HashMap<HostThreadId, Failure>,
}

fn text(process: &Process, address: u64) -> Option<String> {
    Some(String::from_utf8_lossy(&process.memory().c_string(HostAddr(address), MAX_MESSAGE).ok()?).trim().into())
}

/// Has the driver call [`LOG_CALLBACK`] with each line of its log, by a call in `thread`.
pub(super) fn subscribe(process: &mut Process, thread: HostThreadId, driver: &Library) -> Result<(), HostError> {
    if let Some(flags) = driver.symbol(symbol::API_ERROR_FLAGS) {
        process.memory().write(flags, &symbol::SUPPRESS_NOT_READY.to_le_bytes())?;
    }
    let Some((register, callback)) = driver.symbol("cuLogsRegisterCallback").zip(driver.symbol(LOG_CALLBACK)) else {
        return Ok(());
    };
    let handle = process.allocate(thread, 8)?;
    process.call(thread, register, [callback.0, 0, handle.0, 0, 0, 0]).map(drop)
}

impl Failures {
    /// Takes a line of the log. Returns the failure, if the line is the last for one.
    pub fn logged(&mut self, process: &Process, thread: HostThreadId, message: u64) -> Option<Failure> {
        let line = text(process, message)?;
        tracing::debug!("the driver logs: {line}");
        let Some((error, function)) =
            line.strip_prefix("Returning ").and_then(|rest| rest.split_once('(')?.1.split_once(") from "))
        else {
            let details = self.details.entry(thread).or_default();
            details.drain(..details.len().saturating_sub(2));
            details.push(line.trim_end_matches('.').into());
            return None;
        };
        let details = self.details.remove(&thread).unwrap_or_default();
        Some(Failure { function: function.into(), error: error.into(), details, ..Failure::default() })
    }

    /// The failure that the driver has called its hook for.
    pub fn reported(process: &Process, driver: &Library) -> Option<Failure> {
        let variable = |name| text(process, process.memory().word(driver.symbol(name)?).ok()?);
        let function = variable(symbol::API_ERROR_FUNCTION).filter(|name| !RETURNS_EARLIER_ERROR.matches(name))?;
        let error = variable(symbol::API_ERROR_NAME).unwrap_or_default();
        Some(Failure { function, error, meaning: variable(symbol::API_ERROR_MEANING), ..Failure::default() })
    }

    /// The failure for which the runtime records the error `code`, unless the driver has reported it.
    pub fn recorded(&self, thread: HostThreadId, code: u32) -> Option<Failure> {
        (code != 0 && !HARMLESS.contains(&code) && !self.open.contains_key(&thread)).then(Failure::default)
    }

    /// Notes a failure inside a call. If it is the first, gives where the program's own call returns to.
    pub fn note(
        &mut self,
        process: &Process,
        symbols: &HostSymbols,
        thread: HostThreadId,
        mut new: Failure,
    ) -> Option<HostAddr> {
        if let Some(open) = self.open.get_mut(&thread) {
            let details = std::mem::take(if new.details.is_empty() { &mut open.details } else { &mut new.details });
            *open = Failure { details, frames: std::mem::take(&mut open.frames), is_indirect: open.is_indirect, ..new };
            return None;
        }
        let returns = symbols.return_addresses(process, thread);
        new.frames = symbols.frames(process, &returns);
        // A wrapper from the runtime's header may be inlined, and then has no return of its own.
        let is_whole =
            |index: &usize| new.frames.get(index + 1).is_some_and(|next| next.address != new.frames[*index].address);
        let back = (0..new.frames.len())
            .rfind(|index| (is_cuda(&new.frames[*index]) || returns_status(&new.frames[*index])) && is_whole(index))
            .map_or(0, |last| last + 1);
        new.is_indirect = new.frames[..back].last().is_some_and(returns_status);
        // A library's own thread has no caller in the program.
        let is_thread =
            |it: &HostFrame| it.library.as_ref().is_some_and(|it| THREAD_STARTERS.iter().any(|name| it.is_named(name)));
        if new.is_indirect && new.frames[back..].iter().all(is_thread) {
            return None;
        }
        let back = new.frames.get(back)?.address;
        new.frames = symbols.with_python(process, thread, new.frames);
        self.open.insert(thread, new);
        Some(back)
    }

    /// The failure, if there is one, of the call that `thread` has just returned from.
    pub fn returned(&mut self, process: &mut Process, thread: HostThreadId) -> Result<Option<Failure>, HostError> {
        let code = process.result(thread)? as u32;
        let Some(mut failure) =
            self.open.remove(&thread).filter(|it| code != 0 && (it.is_indirect || !HARMLESS.contains(&code)))
        else {
            return Ok(None);
        };
        failure.function = called_function(&failure.frames).unwrap_or(failure.function);
        // The log names the driver's call, and the program has made the runtime's.
        if !failure.is_indirect && failure.function.starts_with("cuda") && !failure.error.starts_with("cuda") {
            let runtime = failure
                .frames
                .iter()
                .rev()
                .filter(|frame| api_name(frame).is_some())
                .filter_map(|frame| frame.library.as_ref());
            let functions = runtime
                .filter_map(|library| library.symbol("cudaGetErrorName").zip(library.symbol("cudaGetErrorString")))
                .next();
            if let Some((name, meaning)) = functions {
                let mut ask = |function| {
                    process.call(thread, function, [code.into(), 0, 0, 0, 0, 0]).ok().and_then(|at| text(process, at))
                };
                (failure.error, failure.meaning) = (ask(name).unwrap_or(failure.error), ask(meaning));
            }
        }
        if failure.error.is_empty() {
            failure.error = format!("error {code}");
        }
        Ok(Some(failure))
    }
}
