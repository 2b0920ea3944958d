//! Which hardware registers and which words of the stack a probe's columns are copies of, at one instruction.

use std::ops::Range;

use super::layout::Column;
use crate::backend::Code;
use crate::ids::{Address, Register, Space};
use crate::symbols::{Activation, Slot, UnknownThread};

/// What [`STACK_POINTER_ONLY`] has for its stack pointer. No real local address is near it.
const MADE_UP: u32 = 1 << 30;

/// A thread of which nothing else is known, to find out what lies at a fixed distance from its stack pointer.
const STACK_POINTER_ONLY: UnknownThread = UnknownThread { stack_pointer: Some(MADE_UP) };

/// Each list has some bytes, and the column whose words start with a copy of them.
#[derive(Default)]
pub(super) struct Places {
    pub registers: Vec<(Register, Range<u64>, u64)>,
    /// By their offsets from the stack pointer.
    pub spills: Vec<(Range<u64>, u64)>,
    /// By their offsets from the address in the column `frame`.
    pub stack: Vec<(Range<u64>, u64)>,
    pub frame: Option<u64>,
}

impl Places {
    /// The register map that locates variables locates these too, so a copy is found only where its variable is.
    pub fn new(code: &Code, columns: &[Column]) -> Self {
        let (mut places, call) = (Self::default(), Activation::new(code.symbols.clone(), code.at, None));
        for (number, column) in (0..).zip(columns) {
            match column {
                Column::Frame => places.frame = Some(number),
                Column::Stack(offset) => places.stack.push((u64::from(*offset)..u64::from(*offset) + 4, number)),
                Column::Register { name, piece, size } => {
                    let name = name.bytes().fold(u64::from(b'%'), |word, byte| word << 8 | u64::from(byte));
                    let location = call.named_register(name, 8, &STACK_POINTER_ONLY);
                    let slot = location.0.get(usize::from(*piece)).map(|piece| &piece.slot);
                    slot.into_iter().for_each(|slot| places.add(slot, (*size).into(), number));
                }
            }
        }
        places
    }

    fn add(&mut self, slot: &Slot, size: u64, column: u64) {
        match slot {
            Slot::Register(register, byte) if u64::from(*byte) + size <= 4 => {
                self.registers.push((*register, u64::from(*byte)..u64::from(*byte) + size, column));
            }
            Slot::Memory(Address { space: Space::Local, offset }) => {
                self.spills.extend(offset.checked_sub(MADE_UP.into()).map(|start| (start..start + size, column)));
            }
            Slot::Copies(copies) => copies.iter().for_each(|copy| self.add(copy, size, column)),
            _ => {}
        }
    }
}
