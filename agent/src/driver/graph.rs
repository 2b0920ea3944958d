//! Graphs and their nodes.

use super::{fetch, pointer_to, succeed};
use crate::call::Status;

/// A `CUDA_KERNEL_NODE_PARAMS`. Its first version ends before `kernel`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNodeParameters {
    pub function: u64,
    pub shape: [u32; 6],
    pub shared_bytes: u32,
    pub parameters: u64,
    pub extra: u64,
    /// The `CUkernel` and its context, which count only if there is no function.
    pub kernel: u64,
    pub context: u64,
}

/// The values of `CUgraphNodeType` that can lead to kernels.
pub const KERNEL: u32 = 0;
pub const CHILD_GRAPH: u32 = 4;
pub const CONDITIONAL: u32 = 13;
/// That of a node which writes words to memory.
pub const MEMORY_OPERATIONS: u32 = 12;

/// A `CUgraph` that has not been destroyed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Graph(u64);

/// A `CUgraphNode` of such a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(u64);

impl Graph {
    /// # Safety
    /// The program must have given `handle` to the driver as a graph, or have got it so.
    pub unsafe fn from_raw(handle: u64) -> Self {
        Self(handle)
    }

    pub fn nodes(self) -> Vec<Node> {
        // SAFETY: it takes a graph, and writes a count and at most so many handles as that was.
        unsafe {
            let mut count = fetch(|count| call!("cuGraphGetNodes", self.0, 0, count)).unwrap_or(0);
            let mut nodes = vec![0u64; count as usize];
            if count > 0 {
                call!("cuGraphGetNodes", self.0, nodes.as_mut_ptr().expose_provenance() as u64, pointer_to(&mut count));
            }
            nodes.into_iter().filter(|node| *node != 0).map(Node).collect()
        }
    }

    /// # Safety
    /// The program must have asked for this.
    pub unsafe fn destroy(self) {
        // SAFETY: the caller's promise.
        unsafe { call!("cuGraphDestroy", self.0) };
    }
}

impl Node {
    /// # Safety
    /// The program must have given `handle` to the driver as a node, or have got it so.
    pub unsafe fn from_raw(handle: u64) -> Self {
        Self(handle)
    }

    pub fn kind(self) -> Result<u32, Status> {
        // SAFETY: it takes a node and writes one integer.
        fetch(|result| unsafe { call!("cuGraphNodeGetType", self.0, result) }).map(|kind| kind as u32)
    }

    pub fn child_graph(self) -> Result<Graph, Status> {
        // SAFETY: it takes a node and writes one handle.
        fetch(|result| unsafe { call!("cuGraphChildGraphNodeGetGraph", self.0, result) }).map(Graph)
    }

    /// They point into the node, until that is changed.
    pub fn kernel_parameters(self) -> Result<KernelNodeParameters, Status> {
        let mut found = KernelNodeParameters::default();
        // SAFETY: it takes a node and writes that structure.
        succeed(unsafe { call!("cuGraphKernelNodeGetParams_v2", self.0, pointer_to(&mut found)) }).map(|()| found)
    }

    /// Whether kernels can change its parameters, which the host then does not know.
    pub fn is_device_updatable(self) -> bool {
        const ATTRIBUTE: u64 = 13;
        let mut value = [0u64; 8];
        // SAFETY: it takes a node and an integer, and writes a `CUlaunchAttributeValue`, which has that size.
        unsafe { call!("cuGraphKernelNodeGetAttribute", self.0, ATTRIBUTE, pointer_to(&mut value)) };
        value[0] as u32 != 0
    }

    /// Sets it in its graph, or else in an `executable` that was made from that.
    ///
    /// # Safety
    /// `new` must be valid for its kernel, and `executable` not have been destroyed.
    pub unsafe fn set_kernel(self, executable: Option<u64>, mut new: KernelNodeParameters) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        succeed(unsafe {
            match executable {
                Some(executable) => {
                    call!("cuGraphExecKernelNodeSetParams_v2", executable, self.0, pointer_to(&mut new))
                }
                None => call!("cuGraphKernelNodeSetParams_v2", self.0, pointer_to(&mut new)),
            }
        })
    }
}
