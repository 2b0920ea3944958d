//! The memory that an inlined function reads: its own frames, and the program's.

use std::collections::BTreeSet;

use super::super::{Lowered, Op, Reg};
use super::terms::{Class, Kind, Term, Test};
use super::{Inliner, State};

/// How far apart the objects in frames are.
pub(super) const FRAME_SIZE: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq)]
struct Store {
    address: u64,
    size: u64,
    value: Term,
}

/// All that has been stored in frames, the latest last.
#[derive(Clone, Default)]
pub(super) struct Frames(Vec<Store>);

impl Frames {
    pub fn store(&mut self, address: u64, size: u64, value: Term) {
        self.0.push(Store { address, size, value });
    }

    /// Without the objects from `address` on.
    pub fn below(mut self, address: u64) -> Self {
        self.0.retain(|store| store.address < address);
        self
    }

    /// The latest store to any of these bytes.
    fn latest(&self, address: u64, size: u64) -> Option<Store> {
        let overlaps =
            |it: &&Store| it.address.wrapping_sub(address) < size || address.wrapping_sub(it.address) < it.size;
        self.0.iter().rfind(overlaps).copied()
    }
}

impl Inliner<'_, '_> {
    /// Some bytes of a frame. Those that have not been stored are 0.
    fn read(&mut self, frames: &Frames, address: u64, size: u64) -> Lowered<Term> {
        match frames.latest(address, size) {
            None => return Ok(Term::Known(0)),
            Some(store) if store.address == address && store.size >= size => return Ok(store.value),
            Some(_) => {}
        }
        let owners: Vec<_> = (0..size).map(|byte| (byte, frames.latest(address.wrapping_add(byte), 1))).collect();
        let mut all = self.lowering.fixed(0);
        for run in owners.chunk_by(|one, next| one.1 == next.1) {
            let (first, Some(store)) = run[0] else { continue };
            if matches!(store.value, Term::Frame(_) | Term::Unknown) {
                return Ok(Term::Unknown);
            }
            let (bits, skipped) = (self.bits(store.value)?, address.wrapping_add(first).wrapping_sub(store.address));
            let part = self.lowering.apply_fixed(Op::ShiftRight { signed: false }, bits, 8 * skipped);
            let part = self.lowering.apply_fixed(Op::Extend { signed: false }, part, 8 * run.len() as u64);
            let part = self.lowering.apply_fixed(Op::ShiftLeft, part, 8 * first);
            all = self.lowering.apply(Op::Or, all, part);
        }
        Ok(Term::Number(all, Kind::ADDRESS))
    }

    /// The address to load so many bytes from, and whether that needs no check. A thread whose index leaves a variable
    /// is left to the debugger.
    fn guarded(&mut self, address: Term, bytes: u64) -> Lowered<(Reg, bool)> {
        Ok(match address {
            Term::Inside { size, offset, .. } if offset.saturating_add(bytes) <= size => (self.bits(address)?, true),
            Term::Indexed { object, size, offset } if bytes <= size => {
                let offset = self.lowering.bounded(offset, size - bytes + 1);
                (self.lowering.apply(Op::Add, object, offset), true)
            }
            _ => (self.bits(address)?, false),
        })
    }

    /// What an `ld` of this type gives. A narrow integer is extended to its register.
    pub(super) fn load(&mut self, state: &State, address: Term, kind: Kind) -> Lowered<Term> {
        let bits = match address {
            Term::Frame(address) => self.read(&state.frames, address, kind.size)?,
            _ => {
                let (address, trusted) = self.guarded(address, kind.size)?;
                Term::Number(self.lowering.load(address, kind.size as u8, trusted), Kind::unsigned(kind.size))
            }
        };
        Ok(match bits {
            _ if kind.class == Class::Float || kind.size == 8 => bits,
            Term::Known(bits) => Term::Known(kind.decode(bits).integer() as u64),
            Term::Unknown => bits,
            _ => self.typed(bits, kind)?.into(),
        })
    }

    /// The frames that are `one` in the threads that pass `test`, and `other` in the rest.
    pub(super) fn merge_frames(&mut self, test: Test, one: &Frames, other: &Frames) -> Lowered<Frames> {
        let shared = one.0.iter().zip(&other.0).take_while(|(one, other)| one == other).count();
        let changed = one.0[shared..].iter().chain(&other.0[shared..]).map(|store| (store.address, store.size));
        let mut merged = Frames(one.0[..shared].into());
        for (address, size) in BTreeSet::from_iter(changed) {
            // What only one way has stored is not read after the other.
            let [first, second] = [[one, other], [other, one]].map(|[own, instead]| {
                self.read(if own.latest(address, size).is_some() { own } else { instead }, address, size)
            });
            merged.store(address, size, self.select(test, first?, second?)?);
        }
        Ok(merged)
    }
}
