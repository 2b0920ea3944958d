//! Finding the functions of PyTorch, CuPy and JAX by which the agent follows tensors, and redirecting them to it.
//!
//! Each is found by its mangled name, which fixes its parameters. A library that lacks one is left alone.

use std::collections::HashSet;
use std::mem::offset_of;
use std::ops::Range;
use std::path::PathBuf;

use cudap_agent::shared::{CHECK_NANS, Directory, Hook, MAX_HOOKS};
use wildmatch::WildMatch;

use crate::arch::{self, Destination, Flow};
use crate::backend::Heap;
use crate::backend::host::{HostError, Library, Process};
use crate::ids::{HostAddr, HostThreadId};

/// A library of a framework.
struct Framework {
    /// A substring of its path.
    mark: &'static str,
    /// The options of the agent's that must all be set.
    options: u64,
    /// Whether it exports all of its functions. Its full table of symbols is then not read.
    is_exported: bool,
    /// A pattern for the symbol of each function. What it leaves open is what the hook does not read.
    functions: &'static [(&'static str, Hook)],
    /// The functions that must all call the first of those, and not have it inlined.
    callers: &'static [&'static str],
}

macro_rules! native_allocator {
    ($method:literal) => {
        concat!("_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator", $method)
    };
}

const TORCH: &str = "libtorch_cpu.so";

const FRAMEWORKS: &[Framework] = &[
    Framework {
        mark: "libc10_cuda.so",
        options: 0,
        is_exported: false,
        functions: &[
            (native_allocator!("6mallocEPPvamP11CUstream_st"), Hook::TorchAllocate),
            ("_ZN3c104cuda20CUDACachingAllocator6NativeL16local_raw_deleteEPv", Hook::TorchDelete),
            (native_allocator!("10raw_deleteEPv"), Hook::TorchRawDelete),
            (native_allocator!("10emptyCacheE*"), Hook::TorchTakeStock),
            (native_allocator!("14getDeviceStatsE*"), Hook::TorchTakeStock),
            (native_allocator!("19beginAllocateToPoolE*"), Hook::TorchBeginPool),
            (native_allocator!("17endAllocateToPoolE*"), Hook::TorchEndPool),
            (native_allocator!("22setCheckpointPoolStateE*"), Hook::TorchRestorePool),
        ],
        callers: &[
            native_allocator!("8allocateEm"),
            native_allocator!("9raw_allocEm"),
            native_allocator!("21raw_alloc_with_streamEmP11CUstream_st"),
        ],
    },
    Framework {
        mark: TORCH,
        options: 0,
        is_exported: true,
        functions: &[
            (
                "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE*",
                Hook::TorchEmpty,
            ),
            (
                "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE",
                Hook::TorchEmptyStrided,
            ),
            ("_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE", Hook::TorchAttachNode),
            ("_ZN5torch8autograd4impl14rebase_historyERKN2at6TensorENS0_4EdgeE", Hook::TorchAttachNode),
            (
                "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE",
                Hook::TorchRunNode,
            ),
        ],
        callers: &[],
    },
    Framework {
        mark: TORCH,
        options: CHECK_NANS,
        is_exported: true,
        functions: &[("_ZN5torch8autograd11InputBuffer3addEmON2at6TensorE*", Hook::TorchPassGradient)],
        callers: &[],
    },
    Framework {
        mark: "/cupy/cuda/memory.",
        options: 0,
        is_exported: false,
        functions: &[
            (
                "_ZL*__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_mallocP*_SingleDeviceMemoryPoolmi",
                Hook::CupyAllocate,
            ),
            ("_ZL*__pyx_f_4cupy_4cuda_6memory_12PooledMemory_freeP*_PooledMemoryi", Hook::CupyFree),
        ],
        callers: &[],
    },
    Framework {
        mark: "/xla_cuda_plugin.so",
        options: 0,
        is_exported: false,
        functions: &[
            ("_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE", Hook::XlaAllocate),
            ("_ZN3tsl12BFCAllocator13DeallocateRawEPv", Hook::XlaFree),
        ],
        callers: &[],
    },
];

/// Why a library is left alone.
#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error("it has no function {0}")]
    Missing(&'static str),
    #[error("the compiler has changed or inlined {0}")]
    Changed(&'static str),
    #[error("there are too many functions")]
    TooMany,
    #[error(transparent)]
    Host(#[from] HostError),
}

/// The code of the function whose symbol matches `pattern`, and of the copies that the compiler has made of it for a constant
/// argument. In the functions that have such copies, that is the last one.
fn copies(functions: &[(String, Range<HostAddr>)], pattern: &'static str) -> Result<Vec<Range<HostAddr>>, HookError> {
    let (matcher, mut found) = (WildMatch::new(pattern), Vec::new());
    for (symbol, code) in functions {
        let (name, suffix) = symbol.split_once('.').unwrap_or((symbol, ""));
        match suffix.split('.').next() {
            _ if !matcher.matches(name) || suffix.contains("cold") || found.contains(code) => {}
            Some("" | "constprop") if !suffix.contains("isra") => found.push(code.clone()),
            // The rest of a function whose start has been inlined.
            _ => return Err(HookError::Changed(pattern)),
        }
    }
    if found.is_empty() { Err(HookError::Missing(pattern)) } else { Ok(found) }
}

fn calls(process: &Process, caller: &Range<HostAddr>, callee: HostAddr) -> bool {
    let mut code = vec![0; (caller.end.0 - caller.start.0) as usize];
    let is_call = |flow| matches!(flow, Flow::Call(to) | Flow::Jump(to) if to == Destination::Fixed(callee.0));
    process.read_code(caller.start, &mut code).is_ok()
        && arch::decode(&code, caller.start.0).any(|it| is_call(it.flow()))
}

impl Framework {
    /// Where each of its functions is in `library`.
    fn find(&self, process: &Process, library: &Library) -> Result<Vec<(HostAddr, Hook)>, HookError> {
        let patterns = || self.functions.iter().map(|(pattern, _)| pattern).chain(self.callers);
        let prefixes: Vec<_> = patterns().filter_map(|pattern| pattern.split('*').next()).collect();
        let functions = library.functions(self.is_exported, |name| prefixes.iter().any(|it| name.starts_with(it)));
        let mut found = Vec::new();
        for (pattern, hook) in self.functions {
            found.extend(copies(&functions, pattern)?.into_iter().map(|code| (code.start, *hook)));
        }
        for pattern in self.callers {
            if !copies(&functions, pattern)?.iter().all(|caller| calls(process, caller, found[0].0)) {
                return Err(HookError::Changed(self.functions[0].0));
            }
        }
        Ok(found)
    }
}

/// The frameworks in a program.
pub(crate) struct Frameworks {
    /// The agent's array of thunks.
    thunks: HostAddr,
    /// How many of those are in use.
    used: usize,
    seen: HashSet<PathBuf>,
    /// The marks of the libraries whose functions have been redirected.
    pub hooked: Vec<&'static str>,
    /// Whether PyTorch's operations or its backward pass are left alone.
    pub lacks_operations: bool,
}

impl Frameworks {
    pub(super) fn new(thunks: HostAddr) -> Self {
        Self { thunks, used: 0, seen: HashSet::new(), hooked: Vec::new(), lacks_operations: false }
    }

    /// Redirects the functions of those that are new, by calls in `thread` if there is one.
    pub fn hook(&mut self, process: &mut Process, thread: Option<HostThreadId>, heap: &Heap) {
        for library in process.loaded().iter() {
            let path = library.path.to_string_lossy();
            let is_wanted = |it: &&Framework| path.contains(it.mark) && heap.has_option(it.options);
            let wanted = Vec::from_iter(FRAMEWORKS.iter().filter(is_wanted));
            let is_new = !wanted.is_empty() && self.seen.insert(library.path.clone());
            let Some(thread) = thread.filter(|_| is_new) else { continue };
            for framework in wanted {
                match framework.find(process, library).and_then(|it| self.redirect(process, thread, library, &it, heap))
                {
                    Ok(()) => self.hooked.push(framework.mark),
                    Err(error) => {
                        self.lacks_operations |= framework.mark == TORCH;
                        tracing::debug!("{path} is left alone, since {error}");
                    }
                }
            }
        }
    }

    fn redirect(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        library: &Library,
        functions: &[(HostAddr, Hook)],
        heap: &Heap,
    ) -> Result<(), HookError> {
        let slots = Some(self.used..self.used + functions.len())
            .filter(|slots| slots.end <= MAX_HOOKS)
            .ok_or(HookError::TooMany)?;
        let thunk = |slot| process.memory().word(HostAddr(self.thunks.0 + 8 * slot as u64)).map(HostAddr);
        let detours =
            functions.iter().zip(slots.clone()).map(|((function, _), slot)| Ok((*function, Some(thunk(slot)?))));
        let detours = detours.collect::<Result<Vec<_>, HostError>>()?;
        let trampolines = process.build_trampolines(thread, library, &detours)?;
        self.used = slots.end;
        for (slot, ((_, hook), trampoline)) in slots.zip(functions.iter().zip(&trampolines)) {
            heap.set_field(offset_of!(Directory, hooks) + 16 * slot, &[*hook as u64, trampoline.original.0])?;
        }
        Ok(process.install_detours(&trampolines)?)
    }
}
