//! Watching the program's calls to the driver from outside, with traps on its exported functions. A statically
//! linked runtime comes through those too.

use std::collections::HashMap;

use super::loads::{Load, Loader, Origin};
use crate::ids::{HostAddr, HostThreadId, LibraryHandle};
use crate::target::host::{HostError, Library, Process};

/// What the driver prints when it holds a faulted kernel for a debugger.
pub const WAITING_MESSAGE: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION is set";
/// Mangled names can be very long.
const MAX_NAME: usize = 1 << 20;

/// Calls that are watched together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// Those that load GPU code, and the first that leaves memory for a stream to free.
    Loads,
    /// Those that must come before a kernel's first launch, and the driver's notice of a fault.
    Kernels,
    /// Those that take memory away from the GPU.
    Frees,
}

#[derive(Clone, Copy)]
enum Hook {
    Load(Loader),
    ModuleOfLibrary,
    /// The argument that has the handle, and the one that has the name.
    Lookup(usize, Option<usize>),
    Free,
    FreeLater,
    /// The driver fetches the machine's name for its notice, and then prints that.
    HostName,
    Print(HostThreadId),
}

const FREES: [&str; 18] = [
    "cuMemFree_v2",
    "cuMemFreeHost",
    "cuMemHostUnregister",
    "cuMemUnmap",
    "cuMemSetAccess",
    "cuIpcCloseMemHandle",
    "cuDestroyExternalMemory",
    "cuGraphicsUnmapResources",
    "cuGraphicsUnmapResources_ptsz",
    "cuArrayDestroy",
    "cuMipmappedArrayDestroy",
    "cuModuleUnload",
    "cuLibraryUnload",
    "cuCtxDestroy_v2",
    "cuCtxSetLimit",
    "cuCtxDisablePeerAccess",
    "cuDevicePrimaryCtxRelease_v2",
    "cuDevicePrimaryCtxReset_v2",
];
const LATE_FREES: [&str; 4] = ["cuMemFreeAsync", "cuMemFreeAsync_ptsz", "cuGraphAddMemAllocNode", "cuGraphAddNode"];

impl Topic {
    fn hooks(self) -> Vec<(&'static str, Hook)> {
        let load = |origin, takes_options| Hook::Load(Loader { origin, takes_options });
        match self {
            Self::Loads => [
                ("cuLibraryLoadData", load(Origin::Memory, Some([4, 2, 3]))),
                ("cuLibraryLoadFromFile", load(Origin::File, Some([4, 2, 3]))),
                ("cuModuleLoad", load(Origin::File, None)),
                ("cuModuleLoadData", load(Origin::Memory, None)),
                ("cuModuleLoadDataEx", load(Origin::Memory, Some([2, 3, 4]))),
                ("cuModuleLoadFatBinary", load(Origin::Fatbin, None)),
            ]
            .into_iter()
            .chain(LATE_FREES.map(|name| (name, Hook::FreeLater)))
            .collect(),
            Self::Kernels => vec![
                ("cuLibraryGetModule", Hook::ModuleOfLibrary),
                ("cuLibraryGetKernel", Hook::Lookup(1, Some(2))),
                ("cuModuleGetFunction", Hook::Lookup(1, Some(2))),
                ("cuLibraryEnumerateKernels", Hook::Lookup(2, None)),
                ("cuModuleEnumerateFunctions", Hook::Lookup(2, None)),
            ],
            Self::Frees => FREES.map(|name| (name, Hook::Free)).into(),
        }
    }
}

/// A call. Its thread stands still until it is released.
pub enum DriverCall {
    /// GPU code is about to be loaded.
    Load(Load),
    /// The load that this thread last began has given this handle, or failed.
    Loaded(Option<LibraryHandle>),
    /// The second handle stands for the same code as the first.
    Alias(LibraryHandle, LibraryHandle),
    /// The kernel of this name is being asked for, or all of them.
    Lookup(LibraryHandle, Option<String>),
    /// Memory has been freed.
    Freed,
    /// From now on, memory may go away with no call at all.
    FreesLater,
    /// A kernel has faulted with no debugger attached.
    Faulted,
}

/// The traps.
pub struct CallWatch {
    driver: Library,
    entries: HashMap<HostAddr, (Topic, Hook)>,
    /// The calls that are under way: the thread, where it returns to, the call and its arguments.
    returns: Vec<(HostThreadId, HostAddr, Hook, [u64; 6])>,
}

impl CallWatch {
    /// One that watches nothing yet.
    pub fn new(driver: Library) -> Self {
        Self { driver, entries: HashMap::new(), returns: Vec::new() }
    }

    /// Starts to watch a topic, and says whether the driver has any of its functions.
    pub fn watch(&mut self, process: &mut Process, topic: Topic) -> Result<bool, HostError> {
        if self.entries.values().any(|(own, _)| *own == topic) {
            return Ok(true);
        }
        let found = topic.hooks().into_iter().filter_map(|(name, hook)| Some((self.driver.symbol(name)?, hook)));
        let found: Vec<_> = found.collect();
        for (at, hook) in &found {
            self.arm(process, *at, topic, *hook)?;
        }
        if topic == Topic::Kernels {
            self.arm_in_libc(process, "gethostname", Hook::HostName)?;
        }
        Ok(!found.is_empty())
    }

    /// Stops watching a topic.
    pub fn unwatch(&mut self, process: &mut Process, topic: Topic) -> Result<(), HostError> {
        self.disarm(process, |own, _| own == topic)
    }

    fn arm(&mut self, process: &mut Process, at: HostAddr, topic: Topic, hook: Hook) -> Result<(), HostError> {
        self.entries.insert(at, (topic, hook));
        process.set_trap(at)
    }

    fn arm_in_libc(&mut self, process: &mut Process, name: &str, hook: Hook) -> Result<(), HostError> {
        let at = process.library_named("libc.so").and_then(|libc| libc.symbol(name));
        at.map_or(Ok(()), |at| self.arm(process, at, Topic::Kernels, hook))
    }

    fn disarm(&mut self, process: &mut Process, pick: impl Fn(Topic, Hook) -> bool) -> Result<(), HostError> {
        self.entries.extract_if(|_, (topic, hook)| pick(*topic, *hook)).try_for_each(|(at, _)| process.clear_trap(at))
    }

    /// Looks at a thread that has stopped on the trap at `at`.
    pub fn trapped(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        at: HostAddr,
    ) -> Result<Option<DriverCall>, HostError> {
        if let Some(index) = self.returns.iter().rposition(|call| (call.0, call.1) == (thread, at)) {
            let (.., hook, arguments) = self.returns.remove(index);
            if self.returns.iter().all(|call| call.1 != at) {
                process.clear_trap(at)?;
            }
            let has_succeeded = process.result(thread)? as u32 == 0;
            let made = process.memory().word(HostAddr(arguments[0])).ok().filter(|_| has_succeeded).map(LibraryHandle);
            return Ok(match hook {
                Hook::Load(_) => Some(DriverCall::Loaded(made)),
                Hook::ModuleOfLibrary => made.map(|made| DriverCall::Alias(LibraryHandle(arguments[1]), made)),
                _ => Some(DriverCall::Freed),
            });
        }
        let Some(&(_, hook)) = self.entries.get(&at) else { return Ok(None) };
        let (arguments, caller) = (process.arguments(thread)?, process.return_address(thread)?);
        let text = |process: &Process, index: usize| {
            String::from_utf8_lossy(&process.memory().text(HostAddr(arguments[index]), MAX_NAME).unwrap_or_default())
                .into_owned()
        };
        if matches!(hook, Hook::Load(_) | Hook::ModuleOfLibrary | Hook::Free) {
            process.set_trap(caller)?;
            self.returns.push((thread, caller, hook, arguments));
        }
        Ok(match hook {
            Hook::Load(loader) => Some(DriverCall::Load(Load::new(thread, loader, arguments))),
            Hook::Lookup(handle, name) => {
                Some(DriverCall::Lookup(LibraryHandle(arguments[handle]), name.map(|name| text(process, name))))
            }
            Hook::FreeLater => {
                self.disarm(process, |_, hook| matches!(hook, Hook::FreeLater))?;
                Some(DriverCall::FreesLater)
            }
            Hook::HostName if self.driver.contains(caller) => {
                self.arm_in_libc(process, "fprintf", Hook::Print(thread))?;
                None
            }
            Hook::Print(driver) if driver == thread => {
                self.disarm(process, |_, hook| matches!(hook, Hook::Print(_)))?;
                let format = text(process, 1);
                if !format.contains(WAITING_MESSAGE) {
                    return Ok(None);
                }
                // The notice is for cudap, so it is left out of the program's output.
                process.set_argument(thread, 1, arguments[1] + format.len() as u64)?;
                Some(DriverCall::Faulted)
            }
            _ => None,
        })
    }
}
