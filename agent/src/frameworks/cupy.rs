//! CuPy's memory pool.

use std::sync::atomic::Ordering::Relaxed;

use super::thunk::{Action, Frame};
use crate::call::{read, write};
use crate::directory::{CUDAP_DIRECTORY, note_gap};
use crate::shared::UNKNOWN_CUPY;
use crate::tensors;

/// Where a Python object has its type, and a type the size of its objects.
const TYPE_AT: u64 = 8;
const BASIC_SIZE_AT: u64 = 32;
/// A `MemoryPointer`: its size, and where it has its address and its memory.
const POINTER_SIZE: u64 = 48;
const POINTER_ADDRESS_AT: u64 = 24;
const POINTER_MEMORY_AT: u64 = 40;
/// Where that memory has its address and its size.
const MEMORY_ADDRESS_AT: u64 = 16;
const MEMORY_SIZE_AT: u64 = 24;
/// The pool rounds sizes up to this.
const ALIGNMENT: u64 = 512;

pub fn before_allocate(frame: &mut Frame) -> Action {
    if CUDAP_DIRECTORY.gaps.load(Relaxed) & UNKNOWN_CUPY == 0 { super::pad(frame, 1) } else { Action::Jump }
}

/// # Safety
/// The call's hook must be `CupyAllocate`.
pub unsafe fn allocated(frame: &Frame) {
    let (pointer, size) = (frame.result, frame.saved[0]);
    // Null stands for an exception.
    if pointer == 0 || size == 0 {
        return;
    }
    // SAFETY: the result is a Python object that no other thread has yet. Its fields are read only if it has their size.
    unsafe {
        let field = |object: u64, offset| read::<u64>(object + offset).filter(|value| *value != 0);
        let parts = || {
            field(field(pointer, TYPE_AT)?, BASIC_SIZE_AT).filter(|size| *size == POINTER_SIZE)?;
            let (start, memory) = (field(pointer, POINTER_ADDRESS_AT)?, field(pointer, POINTER_MEMORY_AT)?);
            (field(memory, MEMORY_ADDRESS_AT)? == start && field(memory, MEMORY_SIZE_AT)? >= size)
                .then_some((start, memory))
        };
        let Some((start, memory)) = parts() else { return note_gap(UNKNOWN_CUPY) };
        // The program can read this, and must not take the redzone for its own.
        write(memory + MEMORY_SIZE_AT, size.next_multiple_of(ALIGNMENT));
        tensors::add(start, size, None, None);
    }
}

/// # Safety
/// The call's hook must be `CupyFree`.
pub unsafe fn free(frame: &Frame) {
    // SAFETY: the argument is a `PooledMemory`, which has a word there in any version.
    unsafe { read(frame.arguments[0] + MEMORY_ADDRESS_AT) }
        .into_iter()
        .for_each(|start| _ = tensors::remove(start, false));
}
