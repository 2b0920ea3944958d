//! A thread that reads unwritten memory leaves a note of that, by which a later use of the value can name the read.
//!
//! It keeps the last note of each class in its state. The value may reach another thread, so the agent's area gets a copy for
//! the whole block. Each note follows a key that tells whose it is, since its place is shared with others.

use cudap_agent::shadow_header::init_area::{ORIGIN_SIZE, ORIGINS, ORIGINS_AT};
use cudap_ptx::StateSpace;

use super::shadow::{self, AREA};
use super::{Layout, Origin};
use crate::Plan;
use crate::thread_state::STATE;

/// How many notes a thread has.
const OWN: u64 = 16;
/// How many bytes those take.
pub const OWN_SIZE: u32 = (OWN * ORIGIN_SIZE) as u32;

/// The spaces, each of which has its index plus 1 as its number.
const SPACES: [StateSpace; 3] = [StateSpace::Global, StateSpace::Shared, StateSpace::Local];
pub const GLOBAL: u32 = 1;
pub const SHARED: u32 = 2;
pub const LOCAL: u32 = 3;

/// A note is one word. It has twice the address plus the size, which is so the lowest bit that is set. Then come a bit that is
/// set in a block's copy, the number of the line, and that of the space.
const OTHERS_BIT: u32 = 48;
const PLACE_SHIFT: u32 = 49;
const SPACE_SHIFT: u32 = 62;
const PLACES: u64 = 1 << (SPACE_SHIFT - PLACE_SHIFT);

/// Declares `%cdikey<2>` and `%cdinote<2>`: the keys and the addresses of the thread's and the block's notes for `class`.
fn find(layout: Layout, class: &str) -> String {
    format!(
        ".reg .b64 %cdikey<2>, %cdinote<2>; {} {} cvt.u64.u32 %cdix, {class}; mad.lo.u64 %cdiy, %cdiy, 128, %cdix;
        mul.lo.u64 %cdikey1, %cdiy, 0x9e3779b97f4a7c15; cvt.u64.u32 %cdiy, %cdiw; add.u64 %cdikey0, %cdikey1, %cdiy;
        and.b64 %cdix, %cdix, {}; mad.lo.u64 %cdinote0, %cdix, {ORIGIN_SIZE}, {STATE}; add.u64 %cdinote0, %cdinote0, {};
        shr.u64 %cdix, %cdikey1, {}; mad.lo.u64 %cdinote1, %cdix, {ORIGIN_SIZE}, {AREA}; add.u64 %cdinote1, %cdinote1, {ORIGINS_AT};",
        shadow::block_number(),
        shadow::thread_number(),
        OWN - 1,
        layout.origins_at,
        64 - ORIGINS.ilog2()
    )
}

/// Notes a read. The address is in a register of 64 bits, and the rest are of 32.
pub fn note(layout: Layout, [class, space, address, size, place]: [&str; 5]) -> String {
    format!(
        "{{ {} setp.lt.u32 %cdip, {place}, {PLACES}; selp.u32 %cdiw, {place}, 0, %cdip;
        mov.u32 %cdiv, {size}; cvt.u64.u32 %cdix, %cdiv; neg.s64 %cdiy, %cdix; and.b64 %cdiy, %cdiy, {address};
        mad.lo.u64 %cdiy, %cdiy, 2, %cdix; cvt.u64.u32 %cdix, %cdiw; bfi.b64 %cdiy, %cdix, %cdiy, {PLACE_SHIFT}, 15;
        mov.u32 %cdiw, {space}; cvt.u64.u32 %cdix, %cdiw; bfi.b64 %cdiy, %cdix, %cdiy, {SPACE_SHIFT}, 2;
        st.local.v2.u64 [%cdinote0], {{%cdikey0, %cdiy}};
        or.b64 %cdiy, %cdiy, {:#x}; st.global.v2.u64 [%cdinote1], {{%cdikey1, %cdiy}}; }}",
        find(layout, class),
        1u64 << OTHERS_BIT
    )
}

/// Puts the note for `class` in `%cdia`, or 0 if there is none.
pub fn look_up(layout: Layout, class: &str) -> String {
    format!(
        "{{ {} mov.u64 %cdia, 0; mov.u64 %cdix, 0; setp.ne.u64 %cdip, {AREA}, 0;
        @%cdip ld.global.v2.u64 {{%cdix, %cdiy}}, [%cdinote1]; setp.eq.u64 %cdip, %cdix, %cdikey1; @%cdip mov.u64 %cdia, %cdiy;
        ld.local.v2.u64 {{%cdix, %cdiy}}, [%cdinote0]; setp.eq.u64 %cdip, %cdix, %cdikey0; @%cdip mov.u64 %cdia, %cdiy; }}",
        find(layout, class)
    )
}

/// What a note says.
pub fn decode(note: u64, plan: &Plan) -> Option<Origin> {
    let size = note & note.wrapping_neg();
    Some(Origin {
        space: *SPACES.get(((note >> SPACE_SHIFT) as usize).checked_sub(1)?)?,
        address: (note - size) % (1 << OTHERS_BIT) / 2,
        size,
        place: plan.place((note >> PLACE_SHIFT) % PLACES),
        is_own: note & 1 << OTHERS_BIT == 0,
    })
}
