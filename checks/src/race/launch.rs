//! The routine that gives each thread its serial number as a kernel starts.
//!
//! No register tells two replays of a graph apart. So the first block of a launch to start takes the serial numbers of all,
//! and leaves the first of them in a word of the control block, under the launch's id. The last block to start frees that
//! word. If two launches need one word at once it is spoilt, and launches that come to it are not checked.

use cudap_agent::shadow_header::race_arena::{SERIALS, SHARED_ADDRESSES, TAKEN_AT};
use cudap_agent::shadow_header::{LAUNCH_LEFT_OUT, RACE_ARENA_AT, RACE_PAGES_AT};

use super::thread::{ARENA, BLOCK, PAGES, SERIAL, SHARED_START};
use crate::address::RESERVED_SHARED;
use crate::control::{LAUNCH_SIZE, LAUNCHES, LAUNCHES_AT, SHADOW_AT, VARIABLE, note_shortfall};
use crate::editor::Editor;

pub(super) const ROUTINE: &str = "__cudap_check_race_begin";
/// In the place of a first serial number: it is being taken, or the word is spoilt. A real one is at least a warp's size.
const PENDING: u32 = 1;
const SPOILT: u32 = 2;
/// The most blocks that take turns at the [`SHARED_ADDRESSES`].
const SHARED_BLOCKS: u32 = 8192;

/// The number of a thread in its block or of a block in its grid, and how many there are, in 64 bits.
fn linear(index: &str, size: &str, number: &str, count: &str) -> String {
    format!(
        "mov.u32 %a, {index}.z; mov.u32 %b, {size}.y; mov.u32 %c, {index}.y; mad.lo.u32 %a, %a, %b, %c;
mov.u32 %c, {size}.z; mul.lo.u32 %b, %b, %c; mov.u32 %c, {size}.x; mul.wide.u32 {count}, %b, %c;
mov.u32 %b, {index}.x; cvt.u64.u32 {number}, %b; mad.wide.u32 {number}, %a, %c, {number};"
    )
}

pub(super) fn add(editor: &mut Editor) {
    let (thread, block) = (linear("%tid", "%ntid", "%x", "%y"), linear("%ctaid", "%nctaid", "%block", "%blocks"));
    let (left_out, last_launch) = (note_shortfall(LAUNCH_LEFT_OUT), LAUNCHES - 1);
    let read = "ld.volatile.global.u64 %x, [%word]; mov.b64 {%first, %a}, %x; setp.eq.u32 %p, %a, %id; setp.ge.and.u32 %p, %first, 32, %p;";
    let body = format!(
        ".reg .pred %p, %leads; .reg .b32 %a, %b, %c, %id, %first, %thread, %threads;
.reg .b64 %s, %x, %y, %word, %block, %blocks, %header, %arena;
ld.param.b64 %s, [__cudap_s];
{thread} cvt.u32.u64 %thread, %x; cvt.u32.u64 %threads, %y; add.u32 %threads, %threads, 31; and.b32 %threads, %threads, -32;
{block} setp.eq.u32 %leads, %thread, 0;
mov.u64 %x, %gridid; cvt.u32.u64 %id, %x; and.b32 %a, %id, {last_launch};
mov.u64 %word, {VARIABLE}; add.u64 %word, %word, {LAUNCHES_AT}; mad.wide.u32 %word, %a, {LAUNCH_SIZE}, %word;
ld.global.u64 %header, [{VARIABLE}+{SHADOW_AT}]; mov.u64 %arena, 0;
setp.ne.u64 %p, %header, 0; @%p ld.global.u64 %arena, [%header+{RACE_ARENA_AT}];
{read} bar.red.and.pred %p, 0, %p; @%p bra.uni $known;
@!%leads bra $settled;
mov.u32 %a, {PENDING}; mov.b64 %y, {{%a, %id}}; atom.global.cas.b64 %x, [%word], 0, %y; setp.ne.u64 %p, %x, 0; @%p bra $wait;
mov.u64 %x, {SERIALS}; setp.eq.u64 %p, %arena, 0; @%p bra $publish;
min.u64 %x, %blocks, {SERIALS}; cvt.u32.u64 %a, %x; mul.wide.u32 %x, %a, %threads;
atom.global.add.u64 %x, [%arena+{TAKEN_AT}], %x; add.u64 %x, %x, 32; min.u64 %x, %x, {SERIALS};
$publish:
cvt.u32.u64 %a, %x; mov.b64 %x, {{%a, %id}}; atom.global.cas.b64 %x, [%word], %y, %x; bra $settled;
$wait:
ld.volatile.global.u64 %x, [%word]; setp.eq.u64 %p, %x, %y; @%p bra $wait;
mov.b64 {{%first, %a}}, %x; setp.ne.u32 %p, %a, %id; @%p st.volatile.global.u64 [%word], {SPOILT};
$settled:
bar.sync 0; {read} bar.red.and.pred %p, 0, %p; @!%p bra.uni $left_out;
$known:
@!%leads bra $counted;
atom.global.add.u64 %y, [%word+8], 1; add.u64 %y, %y, 1; setp.ne.u64 %p, %y, %blocks; @%p bra $counted;
st.volatile.global.u64 [%word+8], 0; membar.gl; atom.global.cas.b64 %x, [%word], %x, 0;
$counted:
min.u64 %x, %block, {SERIALS}; cvt.u32.u64 %a, %x; cvt.u64.u32 %x, %first; mad.wide.u32 %x, %a, %threads, %x;
cvt.u64.u32 %y, %threads; add.u64 %y, %y, %x; setp.gt.u64 %p, %y, {SERIALS}; setp.eq.or.u64 %p, %arena, 0, %p; @%p bra $left_out;
cvt.u32.u64 %b, %x; st.local.v2.u32 [%s+{BLOCK}], {{%b, %threads}}; add.u32 %thread, %thread, %b;
min.u64 %x, %blocks, {SERIALS}; cvt.u32.u64 %b, %x; mul.wide.u32 %x, %b, %threads; min.u64 %x, %x, {SERIALS}; cvt.u32.u64 %b, %x;
mov.u32 %c, 0; st.local.v4.u32 [%s+{SERIAL}], {{%thread, %c, %first, %b}};
st.local.u64 [%s+{ARENA}], %arena; ld.global.u32 %b, [%header+{RACE_PAGES_AT}]; st.local.u32 [%s+{PAGES}], %b;
mov.u32 %b, %total_smem_size; add.u32 %b, %b, {rounded}; and.b32 %b, %b, -256;
div.u32 %c, {SHARED_ADDRESSES}, %b; min.u32 %c, %c, {SHARED_BLOCKS}; rem.u32 %a, %a, %c; mul.lo.u32 %a, %a, %b;
st.local.u32 [%s+{SHARED_START}], %a; ret;
$left_out:
@!%leads bra $out; {left_out}
$out:
ret;",
        rounded = RESERVED_SHARED + 255,
    );
    editor.add_routine("", ROUTINE, ".param .b64 __cudap_s", &body);
}
