//! The threads that an expression is evaluated across.

use crate::backend::GpuThread;
use crate::expr::Extent;
use crate::text::{counted, grouped};

/// The resident threads of a warp, a block or a launch.
pub struct ThreadSet {
    /// Whether it is a warp, a block or a launch.
    pub extent: Extent,
    /// The threads, in the order of their logical coordinates.
    pub threads: Vec<GpuThread>,
    /// The total number of threads, including those that have exited or not started.
    pub total: u64,
}

impl ThreadSet {
    /// The coordinates that identify `thread` within the set.
    pub fn name(&self, thread: &GpuThread) -> String {
        if self.extent == Extent::Grid { thread.to_string() } else { format!("thread {}", thread.thread) }
    }

    /// The same for the thread with this index.
    pub(super) fn name_at(&self, index: usize) -> String {
        self.name(&self.threads[index])
    }

    pub(super) fn coverage(&self) -> String {
        format!("{} of {}", grouped(self.threads.len() as u64), counted(self.total, "thread"))
    }
}
