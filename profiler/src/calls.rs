//! What the name of a call or a kernel says about it.

/// Whether it puts work on the GPU.
pub fn gives_work(name: &str) -> bool {
    let is_builder = name.contains("Node") || name.contains("HostFunc");
    !is_builder && ["Launch", "Memcpy", "Memset"].iter().any(|part| name.contains(part))
}

/// Whether it does nothing but wait for the GPU.
pub fn only_waits(name: &str) -> bool {
    name.ends_with("Synchronize")
}

/// Whether it launches a graph.
pub fn launches_graph(name: &str) -> bool {
    name.ends_with("GraphLaunch")
}

/// Whether a call's result says that a kernel has faulted. The runtime and the driver number these alike.
pub fn is_fault(result: u32) -> bool {
    matches!(result, 700 | 702 | 710 | 714..=719)
}

/// Whether a kernel is one of NCCL's. It waits for its peers, so it cannot run again alone, and it is narrow by design.
pub fn is_collective(kernel: &str) -> bool {
    kernel.starts_with("nccl")
}
