//! A thread's clock, and the code that advances it at barriers and fences.
//!
//! The clock's upper bits count the block's barriers. Its lower bits count the warp's barriers and the thread's fences since
//! the last of those, and the lanes at a warp's barrier all take the highest of their clocks. So an access is before a
//! barrier if its clock is below the one that the barrier gave. A count that is full stays so, and then orders all that it
//! could have told apart.
//!
//! A fence leaves its clock in the arena, in a record of its warp's: one word for fences of any scope, and one for those of the
//! device. The record of a block's first warp also has the last barrier before a fence of the device, and whether a thread
//! made such a fence after an acquire. A warp's record also has the lock that it last gave back. A later warp may take the record over, and then all counts as released.

use cudap_agent::shadow_header::CLOCK_FULL;
use cudap_agent::shadow_header::race_arena::{RELEASE_SIZE, RELEASES, RELEASES_AT};

use super::layout::Layout;
use super::stamp::{CLOCK_BITS, Kind};
use super::thread::*;
use crate::control::note_shortfall;
use crate::editor::Editor;

/// Its argument is the highest clock of the lanes.
pub(super) const WARP_BARRIER: &str = "__cudap_check_race_warp_barrier";
/// Its argument is the kind that the accesses under a lock have after this fence.
pub(super) const RELEASE: &str = "__cudap_check_race_release";
/// The words of a record.
pub(super) const TO_BLOCK: u32 = 0;
pub(super) const TO_DEVICE: u32 = 8;
pub(super) const BLOCK_TO_DEVICE: u32 = 16;
pub(super) const PASSED_ON: u32 = 24;
pub(super) const UNLOCKED: u32 = 32;
/// How many bits the lower count has in a module that needs both.
const SHARED_LOW_BITS: u32 = 5;

/// How a module's clocks are divided.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The bits of the lower count.
    pub low: u32,
}

impl Clock {
    const ALL: u32 = (1 << CLOCK_BITS) - 1;

    pub fn new(has_block_barriers: bool, has_others: bool) -> Self {
        let bits = match (has_block_barriers, has_others) {
            (true, true) => SHARED_LOW_BITS,
            (false, true) => CLOCK_BITS,
            (_, false) => 0,
        };
        Self { low: (1 << bits) - 1 }
    }

    /// The bits of the upper count.
    pub fn high(self) -> u32 {
        Self::ALL & !self.low
    }

    /// Turns the clock in `register` into that of a stamp, which is below any count that is full.
    pub fn for_stamp(self, register: &str, scratch: &str) -> String {
        let low = format!(
            "or.b32 {scratch}, {register}, {}; sub.u32 {scratch}, {scratch}, 1; min.u32 {register}, {register}, {scratch};",
            self.low
        );
        let high = format!("min.u32 {register}, {register}, {};", self.high().saturating_sub(1));
        [(self.low, low), (self.high(), high)]
            .into_iter()
            .filter(|(bits, _)| *bits != 0)
            .map(|(_, code)| code)
            .collect()
    }

    /// Stores as the clock the one in `from` with its lower count advanced, and says so if that is full.
    fn tick(self, from: &str) -> String {
        format!(
            "or.b32 %a, {from}, {}; add.u32 %new, {from}, 1; min.u32 %new, %new, %a; st.local.u32 [%s+{CLOCK}], %new;
setp.ne.u32 %p, %new, %a; @%p bra $stored; {}
$stored:",
            self.low,
            note_shortfall(CLOCK_FULL)
        )
    }

    /// Adds the two routines.
    pub fn add_routines(self, editor: &mut Editor, has_handovers: bool) {
        let mut add = |name, body: String| {
            let body = format!(
                ".reg .pred %p; .reg .b32 %a, %b, %me, %time, %new, %flags, %given; .reg .b64 %s, %arena, %record, %key;
ld.param.b64 %s, [__cudap_s]; ld.param.b32 %given, [__cudap_g];
ld.local.v2.u32 {{%me, %time}}, [%s+{SERIAL}]; setp.eq.u32 %p, %me, 0; @%p bra $out; ld.local.u32 %flags, [%s+{FLAGS}];
{body}
$out:
st.local.u32 [%s+{FLAGS}], %flags; ret;"
            );
            editor.add_routine("", name, ".param .b64 __cudap_s, .param .b32 __cudap_g", &body);
        };
        let synced = format!("st.local.u32 [%s+{WARP_SYNCED}], %new; st.local.u32 [%s+{HAS_EXCHANGED}], 0;");
        add(WARP_BARRIER, format!("{} {synced} {}", self.tick("%given"), after_barrier("%flags", has_handovers)));

        let (tick, own, of_block) = (self.tick("%time"), record("%me", "%new"), record("%b", "%new"));
        let release = format!(
            "{tick}
shr.u32 %a, %flags, {LOCK_SHIFT}; setp.ne.u32 %p, %a, 0; @%p max.u32 %a, %a, %given; shl.b32 %a, %a, {LOCK_SHIFT};
and.b32 %b, %flags, {HAS_JUST_LOCKED}; setp.eq.u32 %p, %b, 0; @%p or.b32 %a, %a, {IS_FENCED};
and.b32 %flags, %flags, {HAS_ACQUIRED}; or.b32 %flags, %flags, %a;
ld.local.u64 %arena, [%s+{ARENA}]; {own} red.global.max.u64 [%record+{TO_BLOCK}], %key;
setp.ne.u32 %p, %given, {device}; @%p bra $out; red.global.max.u64 [%record+{TO_DEVICE}], %key;
ld.local.u32 %b, [%s+{BLOCK}]; and.b32 %new, %new, {high}; {of_block} red.global.max.u64 [%record+{BLOCK_TO_DEVICE}], %key;
and.b32 %a, %flags, {HAS_ACQUIRED}; setp.ne.u32 %p, %a, 0; or.b64 %key, %key, {all}; @%p red.global.max.u64 [%record+{PASSED_ON}], %key;",
            device = Kind::LockedForDevice as u32,
            all = Self::ALL,
            high = self.high(),
        );
        add(RELEASE, release);
    }
}

/// Changes the flags in a register as a barrier does. That may pass on what another thread has acquired, and whoever has
/// taken a lock for others has no fence to make.
fn after_barrier(flags: &str, has_handovers: bool) -> String {
    let acquired = if has_handovers { HAS_ACQUIRED } else { 0 };
    format!("and.b32 {flags}, {flags}, {}; or.b32 {flags}, {flags}, {acquired};", HAS_ACQUIRED | IS_FENCED)
}

/// The code after a barrier of the block, for the state at `%cdxs`.
pub(super) fn block_barrier(editor: &mut Editor, layout: Layout) -> String {
    let (low, high, done) = (layout.clock.low, layout.clock.high(), editor.label());
    let mut code = format!(
        "ld.local.u32 %cdxw, [%cdxs+{CLOCK}]; or.b32 %cdxw, %cdxw, {low}; add.u32 %cdxw, %cdxw, 1; min.u32 %cdxw, %cdxw, {high};
st.local.u32 [%cdxs+{CLOCK}], %cdxw; setp.ne.u32 %cdxq, %cdxw, {high}; @%cdxq bra {done}; {} {done}:",
        note_shortfall(CLOCK_FULL)
    );
    code.extend(layout.has_exchanges.then(|| format!("st.local.u32 [%cdxs+{HAS_EXCHANGED}], 0;")));
    code.extend(layout.has_releases.then(|| {
        let change = after_barrier("%cdxw", layout.has_handovers);
        format!("ld.local.u32 %cdxw, [%cdxs+{FLAGS}]; {change} st.local.u32 [%cdxs+{FLAGS}], %cdxw;")
    }));
    code
}

/// Puts the address of a thread's record in `%record`, and in `%key` what a release at `clock` leaves there. It uses `%a`.
pub(super) fn record(serial: &str, clock: &str) -> String {
    format!(
        "shr.u32 %a, {serial}, 5; cvt.u64.u32 %key, {clock}; mad.wide.u32 %key, %a, {}, %key;
and.b32 %a, %a, {}; mad.wide.u32 %record, %a, {RELEASE_SIZE}, %arena; add.u64 %record, %record, {RELEASES_AT};",
        1 << CLOCK_BITS,
        RELEASES - 1
    )
}
