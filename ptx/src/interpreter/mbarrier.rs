//! The `mbarrier` instructions. A GPU's layout of the object is not documented, so this one is the interpreter's own.

use super::instruction::Evaluate;

const FIELD_BITS: u32 = 21;
const FIELD: u64 = (1 << FIELD_BITS) - 1;

/// An object, or the token of an arrival, which is the object as it was before.
#[derive(Clone, Copy)]
struct State {
    /// The arrivals that the present phase still needs.
    pending: u64,
    /// Those that each phase needs.
    expected: u64,
    /// The bytes of asynchronous copies that it still needs. They may arrive before they are expected.
    bytes: u64,
    parity: u64,
}

impl State {
    fn of(bits: u64) -> Self {
        let [pending, expected, bytes, parity] = [0, 1, 2, 3].map(|field| bits >> (field * FIELD_BITS) & FIELD);
        Self { pending, expected, bytes, parity }
    }

    /// Its bits, after a phase that is complete has given way to the next.
    fn settled(mut self) -> u64 {
        if (self.pending | self.bytes) & FIELD == 0 {
            (self.pending, self.parity) = (self.expected, self.parity ^ 1);
        }
        let fields = [self.pending, self.expected, self.bytes, self.parity].into_iter().zip(0..);
        fields.map(|(value, field)| (value & FIELD) << (field * FIELD_BITS)).sum()
    }
}

/// What an instruction does with its operand.
#[derive(Clone, Copy)]
pub enum Action {
    Init,
    Arrive {
        drops: bool,
        expects_bytes: bool,
    },
    ExpectBytes,
    CompleteBytes,
    /// Tests whether the phase of a token, or one of a parity, is complete.
    Test {
        is_parity: bool,
    },
}

/// The new object and the result, from the old object and the operand.
pub fn semantics(action: Action) -> Evaluate {
    Box::new(move |[bits, operand, ..]| {
        let mut state = State::of(bits);
        match action {
            Action::Init => state = State { pending: operand, expected: operand, bytes: 0, parity: 0 },
            Action::Arrive { drops, expects_bytes } => {
                let (count, bytes) = if expects_bytes { (1, operand) } else { (operand, 0) };
                state.bytes = state.bytes.wrapping_add(bytes);
                state.pending = state.pending.wrapping_sub(count);
                state.expected = state.expected.wrapping_sub(if drops { count } else { 0 });
            }
            Action::ExpectBytes => state.bytes = state.bytes.wrapping_add(operand),
            Action::CompleteBytes => state.bytes = state.bytes.wrapping_sub(operand),
            Action::Test { is_parity } => {
                let parity = if is_parity { operand & 1 } else { State::of(operand).parity };
                return Some([bits, (parity != state.parity).into(), 0, 0]);
            }
        }
        Some([state.settled(), bits, 0, 0])
    })
}

/// The arrivals that were pending before that of a token.
pub fn pending_count(token: u64) -> u64 {
    State::of(token).pending
}
