//! Watching the program's calls to the driver from outside, with traps on its exported functions. A statically
//! linked runtime comes through those too.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use cuda_calls::{Function, Tag, tagged};
use cudap_agent::shared::Report;

use super::agent::{Agent, AgentReport};
use super::deferred_attach::WAIT_ON_EXCEPTION;
use super::failures::{self, Failure, Failures};
use super::hooks::{CallGroup, Hook, while_suspended};
use super::kernel_query::{KernelQuery, KernelStage};
use super::loads::Load;
use super::runtime_errors;
use crate::backend::host::{HostError, HostSymbols, Library, Process, is_nvidia_library};
use crate::ids::{HostAddr, HostThreadId, LibraryHandle};
use crate::symbols::host::{HostCall, HostLayout};

/// What the driver prints when it suspends a faulted kernel for a debugger.
pub(crate) const WAITING_MESSAGE: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION is set";
/// Mangled names can be very long.
const MAX_NAME: usize = 1 << 20;

/// An intercepted call. Its thread stays stopped until it is released.
pub(crate) enum DriverCall {
    /// GPU code is about to be loaded.
    Load(Load),
    /// The load that this thread last began has given this handle, or failed.
    Loaded(Option<LibraryHandle>),
    /// The agent has a question about a kernel.
    Kernel(KernelQuery),
    /// This file has a copy of the runtime whose own errors cannot be seen.
    HiddenRuntime(PathBuf),
    /// Memory has been freed.
    Freed,
    /// From now on, memory may go away with no call at all.
    FreesLater,
    /// A kernel has faulted with no debugger attached.
    Faulted,
    /// A call that waits for kernels has returned with no error.
    Waited,
    /// The program is about to end.
    Exiting,
    /// A call has just returned an error to the program.
    Failed(Failure),
    /// The agent has made a report.
    Reported(AgentReport),
    /// The program has run all of its own code.
    Ending,
}

/// The traps on the driver's functions.
pub(crate) struct CallWatch {
    driver: Library,
    entries: HashMap<HostAddr, (CallGroup, Hook)>,
    /// The calls that are under way: the thread, its return address, the hook and the arguments.
    returns: Vec<(HostThreadId, HostAddr, Hook, [u64; 6])>,
    /// Where the functions of each group are. The waits are trapped and untrapped many times.
    found: Vec<(CallGroup, Vec<(HostAddr, Hook)>)>,
    failures: Failures,
    callers_of_init: HashSet<HostAddr>,
    /// Where each copy of the runtime has its trap for errors.
    recorders: HashSet<HostAddr>,
    /// The addresses that the program has asked the runtime to free while it exits.
    pub exit_frees: HashSet<u64>,
    /// For the program's stacks.
    pub symbols: HostSymbols,
}

impl CallWatch {
    /// One that watches nothing yet.
    pub fn new(driver: Library) -> Self {
        let (entries, returns, found, failures, callers_of_init, recorders, exit_frees, symbols) = Default::default();
        Self { driver, entries, returns, found, failures, callers_of_init, recorders, exit_frees, symbols }
    }

    /// Starts to watch a group, and returns whether the driver has any of its functions.
    pub fn watch(&mut self, process: &mut Process, group: CallGroup) -> Result<bool, HostError> {
        if self.entries.values().any(|(own, _)| *own == group) {
            return Ok(true);
        }
        let known = self.found.iter().find(|(own, _)| *own == group).map(|(_, found)| found.clone());
        let found = known.unwrap_or_else(|| {
            let found = self.driver.exports(group.hooks());
            self.found.push((group, found.clone()));
            found
        });
        for (at, hook) in &found {
            self.arm(process, *at, group, *hook)?;
        }
        match group {
            CallGroup::WaitMessages => self.arm_in_libc(process, "gethostname", group, Hook::HostName)?,
            CallGroup::Exit => self.arm_in_libc(process, "exit", group, Hook::Exit)?,
            _ => {}
        }
        Ok(!found.is_empty())
    }

    /// Starts to watch the copy of the runtime that has called `cuInit` from `caller`, if one has. Gives its file if
    /// that cannot be done.
    pub(crate) fn watch_runtime(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        caller: HostAddr,
    ) -> Result<Option<PathBuf>, HostError> {
        let library = self.callers_of_init.insert(caller).then(|| process.library_at(caller)).flatten();
        let Some(library) = library.filter(|library| !self.recorders.iter().any(|at| library.contains(*at))) else {
            return Ok(None);
        };
        let Some(recorder) = runtime_errors::find_recorder(process, &library) else {
            return Ok((runtime_errors::has_runtime(&library) && !is_nvidia_library(&library)).then_some(library.path));
        };
        // Each `cudaGetLastError` records a success, and each poll of a stream or an event may record that it is not ready.
        let recorder = process.filter_calls(thread, &library, recorder, &[0, failures::NOT_READY]).unwrap_or(recorder);
        self.recorders.insert(recorder);
        let groups = self.found.iter_mut().filter(|(group, _)| *group == CallGroup::Failures);
        groups.for_each(|(_, found)| found.push((recorder, Hook::RuntimeError)));
        self.arm(process, recorder, CallGroup::Failures, Hook::RuntimeError).map(|()| None)
    }

    /// Drops the traps in code that has been unmapped.
    pub(crate) fn forget_unmapped(&mut self, process: &mut Process) {
        let gone =
            self.entries.extract_if(|at, (_, hook)| matches!(hook, Hook::RuntimeError) && !process.has_trap_at(*at));
        for (at, _) in gone.collect::<Vec<_>>() {
            process.forget_trap(at);
            self.found.iter_mut().for_each(|(_, found)| found.retain(|(own, _)| *own != at));
            self.recorders.remove(&at);
            self.callers_of_init.clear();
        }
    }

    /// Starts to watch the function through which the agent reports.
    pub(crate) fn watch_agent(&mut self, process: &mut Process, agent: &Agent) -> Result<(), HostError> {
        self.arm(process, agent.report, CallGroup::Agent, Hook::Agent)
    }

    /// Starts to watch for the program's very end.
    pub(crate) fn watch_ending(&mut self, process: &mut Process) -> Result<(), HostError> {
        self.arm_in_libc(process, "_exit", CallGroup::Agent, Hook::Ending)
    }

    /// Starts to watch the runtime's frees, if `library` has it. The runtime shuts down before the destructors of most
    /// global objects run, and from then on does not pass their calls to the driver.
    pub(crate) fn watch_exit_frees(&mut self, process: &mut Process, library: &Library) -> Result<(), HostError> {
        let mut functions =
            tagged(Tag::RuntimeFree).flat_map(Function::symbols).filter_map(|name| library.symbol(&name));
        functions.try_for_each(|at| self.arm(process, at, CallGroup::Agent, Hook::ExitFree))
    }

    /// Stops watching a group.
    pub(crate) fn unwatch(&mut self, process: &mut Process, group: CallGroup) -> Result<(), HostError> {
        self.disarm(process, |own, _| own == group)
    }

    /// Asks the driver to report failed calls, by a call in a thread that has just started it.
    pub(crate) fn subscribe(&self, process: &mut Process, thread: HostThreadId) -> Result<(), HostError> {
        failures::subscribe(process, thread, &self.driver)
    }

    /// The threads that are within a call of the driver, each with the frame that has made it. They must be stopped.
    pub fn callers(&self, process: &Process, layout: &HostLayout) -> Vec<(HostThreadId, HostCall)> {
        let caller = |(thread, _)| Some((thread, self.symbols.caller_of(process, layout, thread, &self.driver)?));
        process.threads().into_iter().filter_map(caller).collect()
    }

    /// Makes the calls in progress, and later waits and submissions, return `code`. The threads must be stopped.
    pub(crate) fn fail_calls(&mut self, process: &mut Process, code: u32) -> Result<(), HostError> {
        self.disarm(process, |group, _| !matches!(group, CallGroup::WaitMessages | CallGroup::Agent))?;
        [CallGroup::ForcedErrors(code), CallGroup::WaitMessages]
            .into_iter()
            .try_for_each(|it| self.watch(process, it).map(drop))?;
        for (thread, caller) in self.callers(process, &self.symbols.layout(process.memory())) {
            self.await_return(process, thread, caller.pc, Hook::ForceResult(code), [0; 6])?;
        }
        Ok(())
    }

    /// Whether a call that was in progress at [`CallWatch::fail_calls`] has yet to return.
    pub(crate) fn has_failing_calls(&self) -> bool {
        self.returns.iter().any(|(_, _, hook, _)| matches!(hook, Hook::ForceResult(_)))
    }

    /// Skips every later call of the driver that could wait for the GPU.
    pub(crate) fn fail_all_calls(&mut self, process: &mut Process, code: u32) -> Result<(), HostError> {
        let found = self.driver.exports_where(|name| while_suspended(name, code));
        found.into_iter().try_for_each(|(at, hook)| self.arm(process, at, CallGroup::ForcedErrors(code), hook))
    }

    fn await_return(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        back: HostAddr,
        hook: Hook,
        arguments: [u64; 6],
    ) -> Result<(), HostError> {
        self.returns.push((thread, back, hook, arguments));
        process.set_trap(back)
    }

    fn note_failure(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        failure: Option<Failure>,
    ) -> Result<(), HostError> {
        let back = failure.and_then(|failure| self.failures.note(process, &self.symbols, thread, failure));
        back.map_or(Ok(()), |back| self.await_return(process, thread, back, Hook::Outcome, [0; 6]))
    }

    fn arm(&mut self, process: &mut Process, at: HostAddr, group: CallGroup, hook: Hook) -> Result<(), HostError> {
        self.entries.insert(at, (group, hook));
        process.set_trap(at)
    }

    fn arm_in_libc(
        &mut self,
        process: &mut Process,
        name: &str,
        group: CallGroup,
        hook: Hook,
    ) -> Result<(), HostError> {
        let at = process.library_named("libc.so").and_then(|libc| libc.symbol(name));
        at.map_or(Ok(()), |at| self.arm(process, at, group, hook))
    }

    fn disarm(&mut self, process: &mut Process, pick: impl Fn(CallGroup, Hook) -> bool) -> Result<(), HostError> {
        self.entries.extract_if(|_, (group, hook)| pick(*group, *hook)).try_for_each(|(at, _)| process.clear_trap(at))
    }

    /// Looks at a thread that has stopped on the trap at `at`.
    pub fn trapped(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        at: HostAddr,
        agent: Option<&Agent>,
    ) -> Result<Option<DriverCall>, HostError> {
        // If several hooks wait for one return, the last one counts: it is the one for a failed call.
        if let Some((.., hook, arguments)) = self.returns.extract_if(.., |call| (call.0, call.1) == (thread, at)).last()
        {
            if self.returns.iter().all(|call| call.1 != at) {
                process.clear_trap(at)?;
            }
            let has_succeeded = process.result(thread)? as u32 == 0;
            let made = process.memory().word(HostAddr(arguments[0])).ok().filter(|_| has_succeeded).map(LibraryHandle);
            return Ok(match hook {
                Hook::Load(_) => Some(DriverCall::Loaded(made)),
                Hook::Wait => has_succeeded.then_some(DriverCall::Waited),
                Hook::Outcome => self.failures.returned(process, thread)?.map(DriverCall::Failed),
                Hook::ForceResult(code) => process.set_result(thread, code.into()).map(|()| None)?,
                _ => Some(DriverCall::Freed),
            });
        }
        let Some(&(_, hook)) = self.entries.get(&at) else { return Ok(None) };
        let (arguments, caller) = (process.arguments(thread)?, process.return_address(thread)?);
        let text = |process: &Process, index: usize| {
            String::from_utf8_lossy(
                &process.memory().c_string(HostAddr(arguments[index]), MAX_NAME).unwrap_or_default(),
            )
            .into_owned()
        };
        if matches!(hook, Hook::Load(_) | Hook::Free | Hook::Wait) {
            self.await_return(process, thread, caller, hook, arguments)?;
        }
        Ok(match hook {
            Hook::Load(loader) => Some(DriverCall::Load(Load::new(thread, loader, arguments))),
            Hook::Exit => Some(DriverCall::Exiting),
            Hook::Ending => Some(DriverCall::Ending),
            Hook::ExitFree => {
                self.exit_frees.insert(arguments[0]);
                None
            }
            Hook::Agent => {
                match Report::ALL.get(arguments[0] as usize).and_then(|it| KernelStage::of(*it, arguments[2])) {
                    Some(stage) => {
                        Some(DriverCall::Kernel(KernelQuery::read(process, thread, stage, HostAddr(arguments[1]))?))
                    }
                    None => AgentReport::read(arguments).map(DriverCall::Reported),
                }
            }
            Hook::Log | Hook::Report if agent.is_some_and(|agent| agent.expects_failure(thread)) => None,
            Hook::Init => self.watch_runtime(process, thread, caller)?.map(DriverCall::HiddenRuntime),
            Hook::RuntimeError => self
                .note_failure(process, thread, self.failures.recorded(thread, arguments[1] as u32))
                .map(|()| None)?,
            Hook::ForceResult(code) => process.skip_call(thread, code.into()).map(|()| None)?,
            Hook::Log => {
                let failure = self.failures.logged(process, thread, arguments[2]);
                self.note_failure(process, thread, failure).map(|()| None)?
            }
            Hook::Report => {
                self.note_failure(process, thread, Failures::reported(process, &self.driver)).map(|()| None)?
            }
            Hook::FreeLater => {
                self.disarm(process, |_, hook| matches!(hook, Hook::FreeLater))?;
                Some(DriverCall::FreesLater)
            }
            Hook::HostName if self.driver.contains(caller) => {
                self.arm_in_libc(process, "fprintf", CallGroup::WaitMessages, Hook::Print(thread))?;
                None
            }
            Hook::Print(driver) if driver == thread => {
                self.disarm(process, |_, hook| matches!(hook, Hook::Print(_)))?;
                let format = text(process, 1);
                if !format.contains(WAIT_ON_EXCEPTION) {
                    return Ok(None);
                }
                // The message is meant for cudap, so it is left out of the program's output.
                process.set_argument(thread, 1, arguments[1] + format.len() as u64)?;
                format.contains(WAITING_MESSAGE).then_some(DriverCall::Faulted)
            }
            _ => None,
        })
    }
}
