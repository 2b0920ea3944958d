//! The GPU memory that one check has for its shadow, within a bound.

use crate::directory::expecting_failure;
use crate::driver::{self, Stream};
use crate::shared::{Kind, SHADOW_BYTES, SHADOW_SHARE};
use crate::unwritten::Gpu;

/// It is used only while its context is the calling thread's.
pub struct Memory {
    /// The stream that has its operations.
    pub stream: Stream,
    blocks: Vec<u64>,
    size: u64,
    /// The most that it may have. That is halved whenever the program has needed the memory.
    ceiling: u64,
}

impl Memory {
    pub fn new(stream: Stream) -> Self {
        Self { stream, blocks: Vec::new(), size: 0, ceiling: SHADOW_BYTES }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// How much it may have in all, as things are now.
    pub fn bound(&self) -> u64 {
        ((driver::free_memory() + self.size) / SHADOW_SHARE).min(self.ceiling)
    }

    /// Frees all of it. The driver first waits for the context's kernels.
    ///
    /// # Safety
    /// Nothing may use it again.
    pub unsafe fn free(&mut self) {
        // SAFETY: the caller's promise.
        self.blocks.drain(..).for_each(|block| _ = unsafe { driver::free(Kind::Device, block) });
        self.size = 0;
    }

    /// The same for a program that is out of memory.
    ///
    /// # Safety
    /// Nothing may use it again.
    pub unsafe fn surrender(&mut self) {
        self.ceiling = if self.is_empty() { self.ceiling } else { self.size / 2 };
        // SAFETY: the caller's promise.
        unsafe { self.free() }
    }
}

/// Its callers name only memory that it has given them.
impl Gpu for Memory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        let block = (self.size + size <= self.bound()).then(|| expecting_failure(|| driver::allocate(size)))?.ok()?;
        self.blocks.push(block);
        self.size += size;
        Some(block)
    }

    fn fill(&mut self, target: u64, size: u64, byte: u8) {
        // SAFETY: the memory is the agent's.
        unsafe { self.stream.fill(target, size, byte) }
    }

    fn copy(&mut self, target: u64, source: u64, size: u64) {
        // SAFETY: the memory is the agent's.
        unsafe { self.stream.copy(target, source, size) }
    }

    fn write(&mut self, target: u64, words: &[u64]) {
        // SAFETY: the memory is the agent's. The driver has taken bytes that are not pinned by the time that it returns.
        unsafe { self.stream.upload(target, words) }
    }
}
