//! The asynchronous copies that a thread has in flight. Each counts as a write from its issue until the wait that covers it.

use super::shadow::{IS_IN_FLIGHT, LAND, SIZE_SHIFT};
use super::thread::{COMMITS, COPIES, ISSUED, LANDED, MAX_COPIES};
use crate::address::SHARED_MASK;
use crate::editor::Editor;

/// Takes the thread's state, and how many of the last commits may stay in flight.
pub(super) const AWAIT: &str = "__cudap_check_race_await";
/// How many commits are kept. A wait that leaves more lands those before.
pub(super) const KEPT_COMMITS: i64 = 8;

/// Adds the copy to the generic address in `%cdxa` to the ring of the state at `%cdxs`, and marks it in its `how` in `%cdxh`.
/// One that finds the ring full lands at once.
pub(super) fn issue(size: u64) -> String {
    format!(
        "{{ .reg .b32 %cdxi, %cdxl; .reg .b64 %cdxe;
ld.local.v2.u32 {{%cdxi, %cdxl}}, [%cdxs+{ISSUED}]; sub.u32 %cdxl, %cdxi, %cdxl; setp.lt.u32 %cdxq, %cdxl, {MAX_COPIES};
and.b32 %cdxl, %cdxi, {}; mad.wide.u32 %cdxe, %cdxl, 4, %cdxs; add.u32 %cdxi, %cdxi, 1;
cvt.u32.u64 %cdxl, %cdxa; and.b32 %cdxl, %cdxl, {SHARED_MASK}; or.b32 %cdxl, %cdxl, {};
@%cdxq st.local.u32 [%cdxe+{COPIES}], %cdxl; @%cdxq st.local.u32 [%cdxs+{ISSUED}], %cdxi; @%cdxq or.b32 %cdxh, %cdxh, {IS_IN_FLIGHT}; }}",
        MAX_COPIES - 1,
        size << SHARED_MASK.count_ones()
    )
}

/// Notes a commit in the state at `%cdxs`.
pub(super) fn commit() -> String {
    format!(
        "{{ .reg .b32 %cdxi; .reg .b64 %cdxe, %cdxf; ld.local.u32 %cdxi, [%cdxs+{ISSUED}]; and.b32 %cdxi, %cdxi, 255; cvt.u64.u32 %cdxf, %cdxi;
ld.local.u64 %cdxe, [%cdxs+{COMMITS}]; shl.b64 %cdxe, %cdxe, 8; or.b64 %cdxe, %cdxe, %cdxf; st.local.u64 [%cdxs+{COMMITS}], %cdxe; }}"
    )
}

pub(super) fn add(editor: &mut Editor) {
    let body = format!(
        ".reg .pred %p; .reg .b32 %a, %b, %left, %issued, %landed; .reg .b64 %s, %x;
ld.param.b64 %s, [__cudap_s]; ld.param.b32 %a, [__cudap_g]; ld.local.v2.u32 {{%issued, %landed}}, [%s+{ISSUED}];
ld.local.u64 %x, [%s+{COMMITS}]; shl.b32 %a, %a, 3; shr.u64 %x, %x, %a; cvt.u32.u64 %left, %x;
sub.u32 %left, %issued, %left; and.b32 %left, %left, 255;
$copy:
sub.u32 %a, %issued, %landed; setp.le.u32 %p, %a, %left; @%p bra $out;
and.b32 %a, %landed, {last}; mad.wide.u32 %x, %a, 4, %s; ld.local.u32 %a, [%x+{COPIES}];
shr.u32 %b, %a, {address_bits}; shl.b32 %b, %b, {SIZE_SHIFT}; and.b32 %a, %a, {SHARED_MASK}; cvt.u64.u32 %x, %a; cvta.shared.u64 %x, %x;
call {LAND}, (%s, %x, %b, 0, 0, 0); add.u32 %landed, %landed, 1; bra $copy;
$out:
st.local.u32 [%s+{LANDED}], %landed; ret;",
        last = MAX_COPIES - 1,
        address_bits = SHARED_MASK.count_ones(),
    );
    editor.add_routine("", AWAIT, ".param .b64 __cudap_s, .param .b32 __cudap_g", &body);
}
