//! The records of allocations and of tensors, as cudap reads them.

use std::ops::Range;

use crate::shared::{Kind, State};

pub(crate) fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_ne_bytes(bytes.as_chunks().0[index])
}

/// One allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Record {
    /// Its first address.
    pub start: u64,
    /// How many bytes were asked for.
    pub size: u64,
    /// The size with the redzone that follows.
    pub extent: u64,
    /// How it was allocated.
    pub kind: Kind,
    /// Whether it has been freed.
    pub state: State,
    /// The index of the stack that allocated it. Stack 0 is empty.
    pub allocation_stack: u32,
    /// The index of the stack that freed it.
    pub free_stack: u32,
    /// The index of a tensor's [`Shape`].
    pub shape: u32,
    /// Bits such as [`Record::SEGMENT`].
    pub flags: u32,
}

impl Record {
    /// A flag: a caching allocator has cut tensors from this allocation, and only those may be used.
    pub const SEGMENT: u32 = 1;
    /// A flag: this tensor is in the GPU's table.
    pub const LISTED: u32 = 2;
    /// A flag: this tensor was made during a capture, or this segment has such a tensor. A graph's launch
    /// uses its memory with no call of the allocator, so it stays usable after its free.
    pub const PRIVATE: u32 = 4;

    /// That of a new allocation.
    pub fn live(kind: Kind, start: u64, size: u64, extent: u64, allocation_stack: u32) -> Self {
        Self { start, size, extent, kind, state: State::Live, allocation_stack, free_stack: 0, shape: 0, flags: 0 }
    }

    /// Whether it has this flag.
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Its bytes, without the redzone.
    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }

    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Option<Self> {
        let wide = |index| word(bytes, index);
        let narrow = |index: usize| u32::from_ne_bytes(bytes[24..].as_chunks().0[index]);
        let (kind, state) = (*Kind::ALL.get(narrow(0) as usize)?, *State::ALL.get(narrow(1) as usize)?);
        Some(Self {
            start: wide(0),
            size: wide(1),
            extent: wide(2),
            kind,
            state,
            allocation_stack: narrow(2),
            free_stack: narrow(3),
            shape: narrow(4),
            flags: narrow(5),
        })
    }

    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    /// Whether `address` is in it or in its redzone.
    pub fn owns(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.extent
    }

    /// Whether the program may use it.
    pub fn is_usable(&self) -> bool {
        matches!(self.state, State::Live | State::FreePending)
    }
}

/// One tensor, with its lifetime in [moments](crate::shared::Directory::moment).
///
/// The host runs ahead of the GPU, and reuses a tensor's memory while kernels that were given it are still queued. So
/// what a kernel may use is what was live at the moment of its launch.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct TensorRecord {
    /// Its state is the present one.
    pub record: Record,
    /// The first moment at which it was live.
    pub born: u64,
    /// The first at which it no longer was, or `u64::MAX`.
    pub died: u64,
}

impl TensorRecord {
    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Option<Self> {
        let (record, rest) = bytes.split_first_chunk()?;
        Some(Self { record: Record::read(record)?, born: word(rest, 0), died: word(rest, 1) })
    }
}

/// The type and the sizes with which a tensor was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Shape {
    /// The number of its `c10::ScalarType`.
    pub element: u64,
    /// How many of the sizes count.
    pub rank: u64,
    /// The sizes, outermost first.
    pub sizes: [u64; 8],
}

impl Shape {
    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Self {
        Self { element: word(bytes, 0), rank: word(bytes, 1), sizes: std::array::from_fn(|at| word(bytes, 2 + at)) }
    }
}

/// A launch that has misused a buffer, as far as that is known with no access check.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct BadLaunch {
    /// The buffer.
    pub buffer: Record,
    /// The address and the length of the kernel's symbol.
    pub kernel: [u64; 2],
    /// The index of the launch's stack.
    pub stack: u64,
    /// For a canary: whether it was written just before this launch, so that no earlier one can have damaged it.
    pub is_fresh: u64,
    /// For a canary: the offset of its first damaged byte.
    pub offset: u64,
}

impl BadLaunch {
    /// Reads one from the agent's memory, or from the mailbox.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Option<Self> {
        let (buffer, rest) = bytes.split_first_chunk()?;
        let [name, length, stack, is_fresh, offset] = std::array::from_fn(|index| word(rest, index));
        Some(Self { buffer: Record::read(buffer)?, kernel: [name, length], stack, is_fresh, offset })
    }
}
