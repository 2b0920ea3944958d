//! Caches memory while many threads are read. A call into the driver costs the same for 4 bytes as for 500.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::backend::{Gpu, GpuThread};
use crate::ids::{Address, Dim3, Space};

/// The size of a cache line.
const LINE: u64 = 512;
/// How many lines are kept. Threads are read in order, so old lines are seldom needed again.
const CACHE_SIZE: usize = 4096;

/// The address and length of a line and, for shared memory, its block.
type CacheKey = (Address, u64, Option<Dim3>);

/// The memory that the threads of one launch share. It is valid only while nothing is written.
#[derive(Default)]
pub(super) struct ReadCache {
    lines: RefCell<HashMap<CacheKey, Option<Vec<u8>>>>,
}

impl ReadCache {
    /// Fills `buffer` through the cache. `None` means that the caller must read directly.
    pub fn read(&self, gpu: &dyn Gpu, thread: &GpuThread, address: Address, buffer: &mut [u8]) -> Option<()> {
        let (start, length) = match address.space {
            Space::Local => return None,
            Space::Parameter => (address, buffer.len() as u64),
            Space::Shared => (Address { offset: address.offset / LINE * LINE, ..address }, LINE),
            // A generic address of a thread's stack is not a global address, so this rightly fails for it.
            _ => (Address { space: Space::Global, offset: address.offset / LINE * LINE }, LINE),
        };
        let mut lines = self.lines.borrow_mut();
        if lines.len() > CACHE_SIZE {
            lines.clear();
        }
        let bytes =
            lines.entry((start, length, (start.space == Space::Shared).then_some(thread.block))).or_insert_with(|| {
                let mut bytes = vec![0; length as usize];
                gpu.read(thread.lane, start, &mut bytes).ok().map(|()| bytes)
            });
        buffer.copy_from_slice(bytes.as_ref()?[(address.offset - start.offset) as usize..].get(..buffer.len())?);
        Some(())
    }
}
