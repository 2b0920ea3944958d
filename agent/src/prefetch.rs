//! Fetching a record into the processor's cache before it is written.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

/// For the next record of a ring, which has long left the cache. Letting go of the agent's lock waits for a write to it.
pub fn prefetch<T>(record: &T) {
    // SAFETY: it has no effect but on the cache. The record's start shares a line with the record before.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(record).cast::<i8>().wrapping_add(size_of::<T>() - 1)) }
}
