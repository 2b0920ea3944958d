//! The shadow of the check for uninitialised reads, which is kept by the agent's own code.

use cudap_agent::shadow_header::INIT_AREA_AT;
use cudap_agent::shadow_header::init_area::SPOILED_AT;
use cudap_agent::unwritten::{Gpu, Pages, Unwritten};

use crate::error::{Error, Result};
use crate::memory::{Kind, Memory};

pub struct InitShadow {
    pub state: Unwritten,
    pages: Pages,
}

impl InitShadow {
    pub fn new(memory: &mut Memory, header: u64) -> Result<Self> {
        let pages = Pages::new(memory).ok_or(Error::MemoryAllocation)?;
        memory.write(header + INIT_AREA_AT, &pages.area().to_le_bytes())?;
        Ok(Self { state: Unwritten::default(), pages })
    }

    pub fn before_launch(&mut self, memory: &mut Memory) -> Result {
        let spoiled = memory.bytes(self.pages.area() + SPOILED_AT, 4)?;
        if *spoiled != [0; 4] {
            spoiled.fill(0);
            self.state.drop_shadowed();
        }
        self.pages.apply(&self.state.take_changes(), memory).then_some(()).ok_or(Error::MemoryAllocation)
    }
}

/// The shadows of neighbouring pages may be neighbouring allocations, so the bytes are not looked up as those of one.
impl Gpu for Memory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        self.allocate(size, Kind::Internal).ok()
    }

    fn fill(&mut self, target: u64, size: u64, byte: u8) {
        // SAFETY: The bytes have been allocated for the shadow.
        unsafe { (target as *mut u8).write_bytes(byte, size as usize) }
    }

    fn copy(&mut self, target: u64, source: u64, size: u64) {
        // SAFETY: Both have been allocated for the shadow.
        unsafe { (target as *mut u8).copy_from(source as *const u8, size as usize) }
    }

    fn write(&mut self, target: u64, words: &[u64]) {
        self.copy(target, words.as_ptr() as u64, size_of_val(words) as u64);
    }
}
