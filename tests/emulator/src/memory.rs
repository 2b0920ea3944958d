//! The memory that kernels can reach. All of it is this process's, at the same addresses.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::error::{Error, Result};

/// Allocations are at fixed addresses, so that a run can be repeated.
const START: u64 = 0x2000 << 32;
pub const CAPACITY: u64 = 16 << 30;
/// The alignment of an allocation. Kernels may access all up to the next multiple of it, as on a GPU.
const GRANULE: u64 = 512;
const PAGE: u64 = 4096;
/// Each byte of device memory and shared memory that nothing has written.
pub const FRESH: u8 = 0x4b;

/// What an allocation is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    /// The program's own memory, which it has registered.
    Registered,
    /// A variable of a module.
    Variable,
    /// From `malloc` in a kernel.
    Heap,
    /// The driver's or cudap's.
    Internal,
}

#[derive(Debug, Clone, Copy)]
pub struct Allocation {
    pub start: u64,
    pub size: u64,
    pub kind: Kind,
}

impl Allocation {
    /// The end of what may be accessed.
    fn end(self) -> u64 {
        self.start + if self.kind == Kind::Registered { self.size } else { self.size.max(1).next_multiple_of(GRANULE) }
    }
}

pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    /// The addresses of the allocation that was accessed last.
    recent: Cell<(u64, u64)>,
}

impl Memory {
    pub fn new() -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: This replaces no mapping.
        let start = unsafe { libc::mmap(START as _, CAPACITY as _, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        assert_eq!(start as u64, START, "the GPU's memory cannot be mapped");
        Self { allocations: BTreeMap::new(), recent: Cell::default() }
    }

    /// Takes the first gap that fits. Device memory and the heap start as [`FRESH`], and all else as zeros.
    pub fn allocate(&mut self, size: u64, kind: Kind) -> Result<u64> {
        let mut own = Allocation { start: START, size: size.min(CAPACITY + 1), kind };
        for other in self.allocations.range(START..START + CAPACITY).map(|(_, other)| other) {
            if own.end() > other.start {
                own.start = other.end();
            }
        }
        if own.end() > START + CAPACITY {
            return Err(Error::MemoryAllocation);
        }
        self.allocations.insert(own.start, own);
        if matches!(kind, Kind::Device | Kind::Heap) {
            self.bytes(own.start, own.end() - own.start)?.fill(FRESH);
        }
        Ok(own.start)
    }

    /// Lets kernels access memory of the program's.
    pub fn register(&mut self, start: u64, size: u64) {
        self.allocations.insert(start, Allocation { start, size, kind: Kind::Registered });
    }

    /// What is not allocated is kept as zeros, so that a large allocation of zeros takes no memory until it is used.
    pub fn free(&mut self, start: u64) -> Result<Allocation> {
        let own = *self.allocations.get(&start).ok_or(Error::InvalidValue)?;
        if own.kind != Kind::Registered {
            for page in self.bytes(start, own.end() - start)?.chunks_mut(PAGE as usize) {
                if *page != [0; PAGE as usize][..page.len()] {
                    page.fill(0);
                }
            }
        }
        self.allocations.remove(&start);
        self.recent.take();
        Ok(own)
    }

    /// The allocation that has an address.
    pub fn find(&self, address: u64) -> Option<Allocation> {
        self.allocations.range(..=address).next_back().map(|(_, found)| *found).filter(|found| address < found.end())
    }

    /// Whether an address is one that only an allocation can have.
    pub fn is_reserved(address: u64) -> bool {
        (START..START + CAPACITY).contains(&address)
    }

    /// Bytes of one allocation.
    pub fn bytes(&mut self, address: u64, size: u64) -> Result<&mut [u8]> {
        let (start, end) = self.recent.get();
        if !(start..end).contains(&address) {
            self.recent.set(self.find(address).map(|it| (it.start, it.end())).ok_or(Error::InvalidValue)?);
        }
        if size > self.recent.get().1 - address {
            return Err(Error::InvalidValue);
        }
        // SAFETY: Allocations are mapped, and the program does not use them during a call of the runtime.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size as usize) })
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result {
        self.bytes(address, bytes.len() as u64).map(|room| room.copy_from_slice(bytes))
    }
}
