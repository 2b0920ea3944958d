//! Recognising the routine of the guards that cudap has compiled into an image, and its stops.

use super::Symbols;
use crate::ids::{ImageAddr, Register, Space};
use crate::image::{Direction, Flow, Registers};

/// Its name. In optimised code each kernel has a copy.
pub const GUARD_ROUTINE: &str = "__cudap_guard";

/// Where the routine stops for a data breakpoint.
#[derive(Debug, Clone, Copy)]
pub struct WatchStop {
    /// The instruction.
    pub at: ImageAddr,
    /// The number of the watch.
    pub number: usize,
    /// Whether the lanes that come there are about to write.
    pub is_write: bool,
}

impl Symbols {
    /// Whether `at` is in the routine.
    pub fn is_in_guard(&self, at: ImageAddr) -> bool {
        self.cubin.function_at(at).is_some_and(|function| &*function.name == GUARD_ROUTINE)
    }

    /// The instructions of every copy of the routine.
    pub fn guard_code(&self) -> impl Iterator<Item = ImageAddr> {
        let copies = self.cubin.functions().iter().filter(|function| &*function.name == GUARD_ROUTINE);
        copies.flat_map(|copy| self.cubin.instructions(copy.range.clone())).map(|(at, _)| at)
    }

    /// Whether `at` is the trap at which the routine stops for a suspect access. With `-G` it has one more, for a
    /// stack that overflows.
    pub fn is_guard_trap(&self, at: ImageAddr) -> bool {
        let is_trap = || self.cubin.instruction(at).is_some_and(|instruction| instruction.flow == Flow::Trap);
        self.is_in_guard(at) && is_trap() && self.guard_record(at).is_some()
    }

    /// The general register that has the address of the routine's record at its `trap`: the next store is of that.
    pub fn guard_record(&self, trap: ImageAddr) -> Option<u32> {
        let mut written = Registers::default();
        for at in std::iter::successors(Some(trap.next()), |at| Some(at.next())).take(16) {
            let operation = self.cubin.operation(at)?;
            match operation.access() {
                Some(access) if access.direction == Direction::Write && access.space != Space::Local => {
                    return self.cubin.stored_register(at).filter(|number| !written.has(Register::General(*number)));
                }
                _ => written = written.with(operation.writes()),
            }
        }
        None
    }

    /// The stop for a data breakpoint that is at `at`, if one is.
    pub fn watch_stop(&self, at: ImageAddr) -> Option<WatchStop> {
        let event = self.cubin.event_number(at).filter(|_| self.is_in_guard(at))?;
        Some(WatchStop { at, number: event as usize / 2, is_write: event % 2 == 1 })
    }
}
