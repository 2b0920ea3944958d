//! A physical frame on a GPU thread's stack, and where its registers are saved while its callees run.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Symbols;
use super::call_frames::{RegisterRule, UnwindRow};
use super::location::{Location, Piece, Slot, ThreadContext, Unavailable};
use super::register_map::{LiveRange, WordLocation};
use crate::ids::{Address, INSTRUCTION, ImageAddr, Register, Space};
use crate::image::Flow;

const ZERO: Register = Register::General(255);

/// One activation of a non-inlined function, on one thread's stack.
pub struct Activation {
    /// The symbols of the function's image.
    pub symbols: Arc<Symbols>,
    /// The instruction to show: the next one to run, the call in a caller, or the one that faulted.
    pub at: ImageAddr,
    /// The next instruction to run. It differs from `at` only if the hardware has run on after a fault.
    pub reached: ImageAddr,
    /// The activation that this one has called.
    pub callee: Option<Rc<Activation>>,
    /// Whether a driver routine is running above this frame. There is no record of which registers that has saved.
    pub under_driver: bool,
    row: OnceCell<Option<UnwindRow>>,
    base: OnceCell<Result<u32, Unavailable>>,
}

impl Activation {
    /// An activation whose current instruction is `at`.
    pub fn new(symbols: Arc<Symbols>, at: ImageAddr, callee: Option<Rc<Self>>) -> Self {
        Self { symbols, at, reached: at, callee, under_driver: false, row: OnceCell::new(), base: OnceCell::new() }
    }

    fn row(&self) -> Result<&UnwindRow, Unavailable> {
        let row = self.row.get_or_init(|| self.symbols.call_frames().row(self.symbols.cubin(), self.reached));
        row.as_ref().ok_or_else(|| Unavailable::NotUnderstood("a function has no call frame information".into()))
    }

    /// The frame base, from which its variables are addressed: its caller's stack pointer.
    pub(super) fn frame_base(&self, thread: &dyn ThreadContext) -> Result<u32, Unavailable> {
        // Innermost first, so that a deep stack does not cause deep recursion here.
        let calls = std::iter::successors(Some(self), |call| call.callee.as_deref());
        let unknown: Vec<_> = calls.take_while(|call| call.base.get().is_none()).collect();
        for call in unknown.into_iter().rev() {
            let base = call.row().and_then(|row| {
                let (register, offset) = row.base.ok_or(Unavailable::OptimisedOut)?;
                Ok(call.slot(register, thread).word(thread)?.wrapping_add(offset as u32))
            });
            call.base.get_or_init(|| base);
        }
        self.base.get().expect("it was just set").clone()
    }

    /// The current location of this frame's value of a hardware register.
    pub fn slot(&self, mut register: Register, thread: &dyn ThreadContext) -> Slot {
        let mut call = self;
        loop {
            if register == ZERO {
                return Slot::Known([].into());
            }
            if call.under_driver && register != Register::STACK_POINTER {
                return Slot::Missing(Unavailable::InDriver);
            }
            let Some(callee) = call.callee.as_deref() else { return Slot::Register(register, 0) };
            let from_base = |slot: &dyn Fn(u32) -> Slot| callee.frame_base(thread).map_or_else(Slot::Missing, slot);
            match callee.row().map(|row| row.rules.get(&register)) {
                _ if register == Register::STACK_POINTER => {
                    return from_base(&|base| Slot::Known(base.to_le_bytes().into()));
                }
                Ok(Some(RegisterRule::Saved(offset))) => {
                    return from_base(&|base| stack(base.wrapping_add(*offset as u32)));
                }
                Ok(Some(RegisterRule::Moved(other))) => register = *other,
                Ok(Some(RegisterRule::Unchanged)) => {}
                Ok(None) => return Slot::Missing(Unavailable::Overwritten),
                Err(why) => return Slot::Missing(why),
            }
            call = callee;
        }
    }

    /// This frame's value of a hardware register.
    pub(super) fn register(&self, register: Register, thread: &dyn ThreadContext) -> Result<u32, Unavailable> {
        self.slot(register, thread).word(thread)
    }

    fn slot_at(&self, location: WordLocation, thread: &dyn ThreadContext) -> Slot {
        match location {
            WordLocation::Register(register, byte) => self.slot(register, thread).plus(byte.into()),
            WordLocation::Stack(None, offset) => stack(offset),
            WordLocation::Stack(Some(base), offset) => {
                let base = self.register(Register::General(base), thread);
                base.map_or_else(Slot::Missing, |base| stack(base.wrapping_add(offset)))
            }
        }
    }

    /// The location of the register that a DWARF expression calls `name`: a PTX register, or a hardware one.
    pub(crate) fn named_register(&self, name: u64, size: u64, thread: &dyn ThreadContext) -> Location {
        let word = |slot| Piece { slot, size: 4 };
        let words = 0..size.div_ceil(4).clamp(1, 4) as u32;
        if let Some(WordLocation::Register(Register::General(first), 0)) = WordLocation::decode(name) {
            return Location(words.map(|n| word(self.slot(Register::General(first + n), thread))).collect());
        }
        let Some(function) = self.symbols.cubin().function_at(self.at) else {
            return Slot::Missing(Unavailable::OptimisedOut).into();
        };
        let (entry, live_ranges) =
            (function.range.start, self.symbols.register_map().live_ranges(&function.name, name));
        let piece = |piece| {
            let held =
                live_ranges.iter().filter(|live_range| live_range.piece == piece && self.holds(live_range, entry));
            let (mut lost, mut slots): (Vec<_>, Vec<_>) = held
                .map(|live_range| self.slot_at(live_range.location, thread))
                .partition(|slot| matches!(slot, Slot::Missing(_)));
            let assigned =
                live_ranges.is_empty() || live_ranges.iter().any(|live_range| entry.plus(live_range.start) < self.at);
            lost.push(Slot::Missing(if assigned { Unavailable::OptimisedOut } else { Unavailable::NotAssigned }));
            slots.dedup();
            word(match slots.len() {
                0 => lost.remove(0),
                1 => slots.remove(0),
                _ => Slot::Copies(slots.into()),
            })
        };
        Location(words.map(piece).collect())
    }

    /// Whether the live range's location holds the value when the thread is at `reached`.
    fn holds(&self, live_range: &LiveRange, entry: ImageAddr) -> bool {
        let (cubin, start, end) = (self.symbols.cubin(), entry.plus(live_range.start), entry.plus(live_range.end));
        let writes = |at| match live_range.location {
            WordLocation::Register(Register::General(number), _) => cubin.may_write(at, number),
            WordLocation::Register(..) => true,
            WordLocation::Stack(..) => cubin.stores_local(at),
        };
        if self.reached <= end {
            // A live range usually starts at the instruction that writes the value, so the value is not there until
            // that has run.
            return start < self.reached || start == self.reached && !writes(start);
        }
        // After a fault, a value that was live at the faulting instruction is intact if nothing since could have
        // written it.
        let mut since = (end.0..self.reached.0).step_by(INSTRUCTION as usize).map(ImageAddr);
        let straight = |at| cubin.instruction(at).is_some_and(|instruction| instruction.flow == Flow::Next);
        start < self.at && self.at <= end && since.all(|at| straight(at) && !writes(at))
    }
}

fn stack(address: u32) -> Slot {
    Slot::Memory(Address { space: Space::Local, offset: address.into() })
}

impl Drop for Activation {
    /// Unlinks the activations iteratively, since dropping a deep chain recursively would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.callee.take();
        while let Some(mut callee) = next.and_then(Rc::into_inner) {
            next = callee.callee.take();
        }
    }
}
