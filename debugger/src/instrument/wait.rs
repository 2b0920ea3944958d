//! The code by which a warp waits for the Debugger API to attach, through the [mailbox](cudap_agent::mailbox).
//!
//! A word in the pass's control block has the mailbox's address while no debugger is attached, and otherwise 0.
//!
//! The loop has neither a volatile load nor a sleep. For those ptxas adds a `YIELD`, which lets the lanes that wait for
//! these go on alone. A fence empties the caches instead.

use cudap_agent::mailbox::{OWNER_AT, OWNER_MASK, REQUEST_AT};

/// The time between two looks at the mailbox, in nanoseconds. Each one crosses the bus, and all warps may be waiting.
const INTERVAL: u32 = 1_000_000;

/// Goes on if the word at the address `word` is 0. Otherwise it waits until that is so, and then goes to the label
/// `attached`. If cudap has gone, it clears the word and runs `alone`, which has to end in a jump.
pub(super) fn for_debugger(word: &str, attached: &str, alone: &str) -> String {
    format!(
        "{{ .reg .pred %cdwp; .reg .b32 %cdwa, %cdwb; .reg .b64 %cdwm;
ld.global.u64 %cdwm, [{word}]; setp.eq.u64 %cdwp, %cdwm, 0; @%cdwp bra.uni $cudap_there;
$cudap_call:
membar.sys; ld.global.u32 %cdwa, [%cdwm+{OWNER_AT}]; and.b32 %cdwa, %cdwa, {OWNER_MASK}; setp.eq.u32 %cdwp, %cdwa, 0; @%cdwp bra.uni $cudap_alone;
st.volatile.global.u32 [%cdwm+{REQUEST_AT}], 1; mov.u32 %cdwa, %globaltimer_lo;
$cudap_spin:
mov.u32 %cdwb, %globaltimer_lo; sub.u32 %cdwb, %cdwb, %cdwa; setp.lt.u32 %cdwp, %cdwb, {INTERVAL}; @%cdwp bra.uni $cudap_spin;
ld.global.u64 %cdwm, [{word}]; setp.ne.u64 %cdwp, %cdwm, 0; @%cdwp bra.uni $cudap_call;
bra.uni {attached};
$cudap_alone:
st.volatile.global.u64 [{word}], 0; {alone}
$cudap_there: }}"
    )
}
