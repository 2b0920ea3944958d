//! Findings for leaks, and recognising the allocations that belong to libraries and pools.

use std::collections::{BTreeMap, HashSet};

use cudap_agent::shared::{Record, State};

use super::{Allocation, Finding, FindingKind, identifying_calls};
use crate::backend::Heap;
use crate::backend::host::{HostFrame, Library, called_function, is_nvidia_library, own_call};
use crate::symbols::names;
use crate::text::counted;

/// A caching allocator, which suballocates from large blocks and never frees them.
#[derive(Debug, PartialEq, Eq)]
pub struct Pool {
    /// A substring of its library's path, or of its function's name.
    pub(crate) mark: &'static str,
    /// Its name in messages.
    pub name: &'static str,
    /// How to make it allocate each buffer separately.
    pub cure: &'static str,
    /// The environment variable setting that does so, if there is one.
    pub setting: Option<&'static str>,
}

const POOLS: &[Pool] = &[
    Pool {
        mark: "libc10_cuda.so",
        name: "PyTorch's caching allocator, in a version that cudap does not know,",
        cure: "set PYTORCH_NO_CUDA_MEMORY_CACHING=1",
        setting: Some("PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
    },
    Pool {
        mark: "/cupy/cuda/memory.",
        name: "CuPy's memory pool, in a version that cudap does not know,",
        cure: "call cupy.cuda.set_allocator(None)",
        setting: None,
    },
    Pool {
        mark: "CachingHostAllocator",
        name: "PyTorch's cache of pinned memory",
        cure: "pin no tensors",
        setting: None,
    },
    Pool {
        mark: "/cupy/cuda/pinned_memory.",
        name: "CuPy's pool of pinned memory, while it is on,",
        cure: "call cupy.cuda.set_pinned_memory_allocator(None)",
        setting: None,
    },
    Pool {
        mark: "/xla_cuda_plugin.so",
        name: "JAX's allocator, in a version that cudap does not know,",
        cure: "set XLA_PYTHON_CLIENT_ALLOCATOR=platform",
        setting: Some("XLA_PYTHON_CLIENT_ALLOCATOR=platform"),
    },
    Pool {
        mark: "libtensorflow_framework.so",
        name: "TensorFlow's allocator",
        cure: "set TF_GPU_ALLOCATOR=cuda_malloc",
        setting: Some("TF_GPU_ALLOCATOR=cuda_malloc"),
    },
    Pool { mark: "pool_memory_resource", name: "RMM's pool", cure: "use a cuda_memory_resource", setting: None },
    Pool {
        mark: "CachingDeviceAllocator",
        name: "CUB's caching allocator",
        cure: "call cudaMalloc in its place",
        setting: None,
    },
];

/// The prefixes of the functions of NVIDIA's libraries, which identify a statically linked one.
const VENDOR_PREFIXES: [&str; 8] = ["cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "cutensor", "nccl"];

/// Allocations through these bindings belong to Python objects, which need not be destroyed at exit.
const PYTHON_BINDINGS: &str = "/cuda/bindings/";

impl Pool {
    /// The pool that appears in this stack, if any.
    pub fn of(frames: &[HostFrame]) -> Option<&'static Self> {
        let has = |frame: &HostFrame, mark| {
            frame.library.as_ref().is_some_and(|library| library.path.to_string_lossy().contains(mark))
                || frame.function.as_ref().is_some_and(|name| name.contains(mark))
        };
        POOLS.iter().find(|pool| frames.iter().any(|frame| has(frame, pool.mark)))
    }
}

/// Whether the program is responsible for freeing an allocation with this stack.
fn is_owned_by_program(frames: &[HostFrame]) -> bool {
    let is_library = |frame: &HostFrame| {
        let name =
            frame.function.as_deref().filter(|_| frame.source.is_none()).map(names::qualified).unwrap_or_default();
        let is_named = |start| name.strip_prefix(start).is_some_and(|rest: &str| rest.starts_with(char::is_uppercase));
        let is_bindings = |library: &Library| library.path.to_string_lossy().contains(PYTHON_BINDINGS);
        frame.library.as_ref().is_some_and(|it| is_nvidia_library(it) || is_bindings(it))
            || VENDOR_PREFIXES.into_iter().any(is_named)
    };
    // An allocation inside any other call is the runtime's own.
    let allocates = |name: String| ["alloc", "Alloc", "HostRegister", "MemMap"].iter().any(|part| name.contains(part));
    !frames.iter().any(is_library) && Pool::of(frames).is_none() && called_function(frames).is_none_or(allocates)
}

/// A finding for each stack whose allocations were not all freed, largest first. Addresses in `excused` count as freed.
pub fn leaks(heap: &Heap, excused: &HashSet<u64>) -> Vec<Finding> {
    let (records, mut by_stack) = (heap.records(), BTreeMap::<u32, Vec<&Record>>::new());
    let left = records.by_address.iter().filter(|record| record.state == State::Live).chain(&records.leaked);
    for record in left.filter(|record| !excused.contains(&record.start)) {
        by_stack.entry(record.allocation_stack).or_default().push(record);
    }
    // The compiler may have turned one source line into several calls.
    let mut by_line = BTreeMap::<_, (Allocation, Vec<&Record>)>::new();
    for (_, lost) in by_stack.into_iter().filter(|(stack, _)| is_owned_by_program(&heap.stack(*stack))) {
        let first = Allocation::of(heap, lost[0]);
        let key =
            identifying_calls(&first.made).map(|call| (call.function.clone(), call.source.clone())).collect::<Vec<_>>();
        by_line.entry(key).or_insert((first, Vec::new())).1.extend(lost);
    }
    let total = |lost: &[&Record]| lost.iter().map(|record| record.size).sum::<u64>();
    let mut groups: Vec<_> = by_line.into_values().collect();
    groups.sort_by_key(|(_, lost)| std::cmp::Reverse(total(lost)));
    let finding = |(first, lost): (Allocation, Vec<&Record>)| {
        let (all, count) = (Record { size: total(&lost), ..*lost[0] }, lost.len() as u64);
        let pieces = if count > 1 { format!(", in {},", counted(count, "allocation")) } else { String::new() };
        Finding {
            kind: FindingKind::Leak,
            summary: format!(
                "Leak: the {}{pieces} {} never freed",
                heap.describe(&all),
                if all.size == 1 { "is" } else { "are" }
            ),
            stack: first.made.clone(),
            library_calls: own_call(&first.made),
            leaked: Some((count, all.size)),
            allocation: Some(first),
            ..Finding::default()
        }
    };
    groups.into_iter().map(finding).collect()
}
