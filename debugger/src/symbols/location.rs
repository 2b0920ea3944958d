//! The location of a value in one frame of one thread.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Type;
use crate::ids::{Address, Register};

/// Why a value cannot be shown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    /// The thread has not reached its first assignment.
    #[error("not yet assigned")]
    NotAssigned,
    /// It has no location at this instruction.
    #[error("optimised out at this instruction")]
    OptimisedOut,
    /// Numba zeroes an array while it is not live.
    #[error("Numba has it cleared, as before its first use and after its last")]
    Cleared,
    /// Only a Triton program that has stopped at one of its points has stored its variables.
    #[error("its program has not stopped at the start of a line")]
    BetweenLines,
    /// Triton's cache does not have the values of those.
    #[error("a constexpr, of which the compiled kernel has no trace")]
    Constexpr,
    /// It is not certain which value of Triton's IR the name stands for.
    #[error("not a tensor that cudap can follow")]
    Untraced,
    /// A thread of a Triton program has 4 KiB for its elements.
    #[error("the tiles here are too large to keep them all")]
    TooLarge,
    /// A callee has reused its register without saving it.
    #[error("its register is in use by a called function")]
    Overwritten,
    /// The registers belong to a routine of the driver, which has no debug information.
    #[error("its register is in use by the driver")]
    InDriver,
    /// The debug information is damaged, or uses something that cudap does not support.
    #[error("its debug information is not understood: {0}")]
    NotUnderstood(String),
    /// The read from the GPU or the dump failed.
    #[error("{0}")]
    Unreadable(String),
}

impl From<gimli::Error> for Unavailable {
    fn from(error: gimli::Error) -> Self {
        Self::NotUnderstood(error.to_string())
    }
}

/// Read access to one thread's current registers and memory.
pub trait ThreadContext {
    /// The value of a register. A predicate is 0 or 1.
    fn register(&self, register: Register) -> Result<u32, Unavailable>;
    /// Fills `buffer` from memory.
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable>;
    /// Converts an address to the specific address space that it is in.
    fn resolve(&self, address: Address) -> Address;
    /// Converts an address to a generic pointer, if that is possible.
    fn generic_pointer(&self, address: Address) -> Option<u64>;

    /// The value of a register of which only these bytes are needed. The others may be anything.
    fn register_bytes(&self, register: Register, _bytes: Range<u64>) -> Result<u32, Unavailable> {
        self.register(register)
    }

    /// The allocation or variable that contains an address or ends just before it, if that is known.
    fn buffer_at(&self, _address: Address) -> Option<Buffer> {
        None
    }

    /// The class whose virtual table contains an address, if that is known.
    fn class_of_virtual_table(&self, _address: u64) -> Option<Arc<Type>> {
        None
    }
}

/// An allocation or a variable in global memory.
pub struct Buffer {
    /// Its addresses.
    pub range: Range<u64>,
    /// Such as `4,000 bytes allocated at faults.cu:54`.
    pub description: String,
}

/// The location of a contiguous part of a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Slot {
    /// In a register, starting at this byte.
    Register(Register, u8),
    /// Duplicated in each of these. The first is read, and all are written.
    Copies(Arc<[Slot]>),
    /// In memory.
    Memory(Address),
    /// It has no storage, and these are its bytes.
    Known(Arc<[u8]>),
    /// It is a copy of what the threads of a Triton program have, and these are its bytes. Such an array is a tile.
    Gathered(Bytes),
    /// It is unavailable for this reason.
    Missing(Unavailable),
}

impl Slot {
    /// Fills `buffer` from `offset` bytes into the slot.
    pub fn read(&self, thread: &dyn ThreadContext, offset: u64, buffer: &mut [u8]) -> Result<(), Unavailable> {
        let size = buffer.len() as u64;
        let mut copy = |bytes: &[u8], offset: u64| {
            buffer
                .iter_mut()
                .zip(bytes.iter().skip(offset as usize).chain(std::iter::repeat(&0)))
                .for_each(|(to, from)| *to = *from);
        };
        match self {
            Self::Register(register, byte) => {
                let start = offset + u64::from(*byte);
                copy(&thread.register_bytes(*register, start..start.saturating_add(size).min(4))?.to_le_bytes(), start)
            }
            Self::Known(bytes) => copy(bytes, offset),
            Self::Gathered(bytes) => copy(bytes, offset),
            Self::Copies(copies) => copies[0].read(thread, offset, buffer)?,
            Self::Memory(address) => thread.read(address.plus(offset), buffer)?,
            Self::Missing(why) => return Err(why.clone()),
        }
        Ok(())
    }

    pub(super) fn plus(&self, bytes: u64) -> Self {
        match self {
            Self::Register(register, byte) => Self::Register(*register, byte.saturating_add(bytes as u8)),
            Self::Copies(copies) => Self::Copies(copies.iter().map(|copy| copy.plus(bytes)).collect()),
            Self::Memory(address) => Self::Memory(address.plus(bytes)),
            Self::Known(known) => Self::Known(known.get(bytes as usize..).unwrap_or_default().into()),
            Self::Gathered(all) => Self::Gathered(all.slice(bytes.min(all.len() as u64) as usize..)),
            Self::Missing(_) => self.clone(),
        }
    }

    pub(super) fn word(&self, thread: &dyn ThreadContext) -> Result<u32, Unavailable> {
        let mut bytes = [0; 4];
        self.read(thread, 0, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }
}

/// A part of a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    /// Its location.
    pub slot: Slot,
    /// Its size in bytes.
    pub size: u64,
}

/// The location of a whole value: its pieces, lowest bytes first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location(pub Vec<Piece>);

impl From<Slot> for Location {
    fn from(slot: Slot) -> Self {
        Self(vec![Piece { slot, size: u64::MAX }])
    }
}

impl Location {
    /// The memory that a generic pointer points at.
    pub(crate) fn memory(pointer: u64) -> Self {
        Slot::Memory(Address::generic(pointer)).into()
    }

    /// Its address, if it lies in memory in one piece.
    pub fn address(&self) -> Option<Address> {
        match *self.0 {
            [Piece { slot: Slot::Memory(address), .. }] => Some(address),
            _ => None,
        }
    }

    /// Why the value is unavailable, if all of its pieces are.
    pub fn missing(&self) -> Option<&Unavailable> {
        match &self.0.first()?.slot {
            Slot::Missing(why) if self.0.iter().all(|piece| matches!(piece.slot, Slot::Missing(_))) => Some(why),
            _ => None,
        }
    }

    /// The location of what starts `offset` bytes into this.
    pub fn plus(&self, mut offset: u64) -> Self {
        if let Some(address) = self.address() {
            return Slot::Memory(address.plus(offset)).into();
        }
        let rest = self.0.iter().filter_map(|piece| {
            let skipped = offset.min(piece.size);
            offset -= skipped;
            (skipped < piece.size).then(|| Piece { slot: piece.slot.plus(skipped), size: piece.size - skipped })
        });
        Self(rest.collect())
    }

    /// Fills `buffer` from the start of the value.
    pub fn read(&self, thread: &dyn ThreadContext, mut buffer: &mut [u8]) -> Result<(), Unavailable> {
        for piece in &self.0 {
            let (part, rest) = buffer.split_at_mut(piece.size.min(buffer.len() as u64) as usize);
            if !part.is_empty() {
                piece.slot.read(thread, 0, part)?;
            }
            buffer = rest;
        }
        if buffer.is_empty() { Ok(()) } else { Err(Unavailable::OptimisedOut) }
    }

    /// The unsigned integer in its first `size` bytes. At most 8 are read.
    pub(crate) fn integer(&self, size: u64, thread: &dyn ThreadContext) -> Result<u64, Unavailable> {
        let mut bytes = [0; 8];
        self.read(thread, &mut bytes[..size.min(8) as usize]).map(|()| u64::from_le_bytes(bytes))
    }
}
