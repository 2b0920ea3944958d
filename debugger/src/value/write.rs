//! Writes values back to their registers or memory.

use super::{Number, Value, scalar_of};
use crate::ids::{Address, Register};
use crate::symbols::{Piece, Scalar, Slot, ThreadContext, Unavailable};

/// A thread whose registers and memory can be changed.
pub trait Writer: ThreadContext {
    /// Changes a register.
    fn set_register(&self, register: Register, value: u32) -> Result<(), Unavailable>;
    /// Writes `bytes` to memory.
    fn write(&self, address: Address, bytes: &[u8]) -> Result<(), Unavailable>;
}

fn store(slot: &Slot, thread: &dyn Writer, bytes: &[u8]) -> Result<(), Unavailable> {
    match slot {
        Slot::Register(register, first) => {
            let mut word = thread.register(*register)?.to_le_bytes();
            word.iter_mut().skip((*first).into()).zip(bytes).for_each(|(to, from)| *to = *from);
            thread.set_register(*register, u32::from_le_bytes(word))
        }
        Slot::Copies(copies) => copies.iter().try_for_each(|copy| store(copy, thread, bytes)),
        Slot::Memory(address) => thread.write(*address, bytes),
        Slot::Known(_) => {
            Err(Unavailable::Unreadable("it is a constant or a computed value, and is stored nowhere".into()))
        }
        Slot::Gathered(_) => Err(Unavailable::Unreadable("it is a copy of a Triton variable".into())),
        Slot::Missing(why) => Err(why.clone()),
    }
}

impl Value {
    /// Stores `bytes` in the value's location. Nothing is written if any piece of it has no storage.
    pub fn store(&self, thread: &dyn Writer, mut bytes: &[u8]) -> Result<(), Unavailable> {
        let mut parts = Vec::new();
        for piece in &self.location.0 {
            let part = bytes.split_off(..piece.size.min(bytes.len() as u64) as usize).filter(|part| !part.is_empty());
            parts.extend(part.map(|part| (&piece.slot, part)));
        }
        if !bytes.is_empty() {
            return Err(Unavailable::OptimisedOut);
        }
        parts.sort_by_key(|(slot, _)| !matches!(slot, Slot::Known(_) | Slot::Missing(_)));
        parts.into_iter().try_for_each(|(slot, part)| store(slot, thread, part))
    }

    /// Converts `number` to the value's type, which must be arithmetic, and stores it.
    pub(crate) fn store_number(&self, thread: &dyn Writer, number: Number) -> Result<(), Unavailable> {
        let scalar = scalar_of(&self.ty).ok_or_else(|| Unavailable::Unreadable("it is not a number".into()))?;
        let bits = number.encode(scalar, self.ty.width());
        if let Some((lowest, width)) = self.bits {
            let (mut unit, size) = ([0; 16], (lowest + width).div_ceil(8) as usize);
            self.location.read(thread, &mut unit[..size])?;
            let mask = u128::MAX >> (128 - width) << lowest;
            return self
                .store(thread, &(u128::from_le_bytes(unit) & !mask | bits << lowest & mask).to_le_bytes()[..size]);
        }
        // A byte that has a register to itself is kept as 16 bits, and the code may compare all 16.
        let is_whole = matches!(*self.location.0, [Piece { slot: Slot::Register(..) | Slot::Copies(_), size: 4 }]);
        let is_widened = is_whole && self.ty.size == 1 && !self.is_part && !matches!(scalar, Scalar::Narrow(_));
        let bits = if is_widened { Number::decode(scalar, (bits, 8)).integer() as u128 } else { bits };
        self.store(thread, &bits.to_le_bytes()[..self.ty.width() as usize / 8 + usize::from(is_widened)])
    }
}
