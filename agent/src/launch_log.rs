//! The last launches, each with its stack. The driver records those only while a debugger is attached.
//!
//! No call tells the id that a launch has on the GPU. So cudap finds a launch by a hash of what it can read there.

use std::hash::Hasher;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

use crate::directory::CUDAP_DIRECTORY;
use crate::prefetch::prefetch;

/// How many launches a log keeps. Launch `n` is at `n % CAPACITY`, as its [`Fingerprint`], the index of its stack,
/// and its [moment](crate::shared::Directory::moment).
pub const CAPACITY: u64 = 1 << 16;
/// How many words that is.
pub const WORDS: usize = 3;

/// A hash of a kernel's symbol, then the sizes of its grid and its block, and then each of its parameters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// With one more part. It has to take only nanoseconds, and needs no strength.
    pub fn with(self, bytes: &[u8]) -> Self {
        let mut hasher = FoldHasher::with_seed(self.0, SharedSeed::global_fixed());
        hasher.write(bytes);
        Self(hasher.finish())
    }

    /// With the sizes of a grid and a block.
    pub fn with_shape(self, sizes: [u32; 6]) -> Self {
        self.with(sizes.map(u32::to_ne_bytes).as_flattened())
    }
}

/// The log of the launches, and that of those which were captured. A graph may run long after its capture.
#[derive(Default)]
pub(crate) struct LaunchLogs([Vec<[u64; WORDS]>; 2]);

impl LaunchLogs {
    pub fn add(&mut self, is_captured: bool, launch: Fingerprint, stack: u32) {
        let index = usize::from(is_captured);
        let (log, [address, count]) = (&mut self.0[index], &CUDAP_DIRECTORY.launch_logs[index]);
        if log.is_empty() {
            *log = vec![[0; WORDS]; CAPACITY as usize];
            address.store(log.as_ptr().expose_provenance() as u64, Relaxed);
        }
        let number = count.load(Relaxed);
        log[(number % CAPACITY) as usize] = [launch.0, stack.into(), CUDAP_DIRECTORY.moment.load(Relaxed)];
        prefetch(&log[((number + 1) % CAPACITY) as usize]);
        count.store(number + 1, Release);
    }
}

/// Notes that a graph is being launched.
pub(crate) fn note_graph() {
    CUDAP_DIRECTORY.last_graph.store(CUDAP_DIRECTORY.launch_logs[0][1].load(Relaxed) + 1, Relaxed);
}
