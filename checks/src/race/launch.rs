//! The code that gives each thread its serial number as a kernel starts.
//!
//! The first block of a launch to start takes the serial numbers of all. It leaves the first of them in a *record* of the control
//! block, under the launch's id, with all else that is worked out once for a launch. Other blocks find that in their cache.
//!
//! No register tells two replays of a graph apart. So in a program with graphs the blocks are also counted, and the last to start
//! frees the record. If two launches need one record at once it is spoilt, and launches that come to it are not checked.
//!
//! A record that is not counted may be taken at any time. A launch that finds a later one in its own may have lost it halfway, and says so.

use cudap_agent::shadow_header::race_arena::*;
use cudap_agent::shadow_header::{HAS_REPLAYS_AT, LAUNCH_LEFT_OUT, OUT_OF_PAGES, RACE_ARENA_AT, RACE_PAGES_AT};

use super::inputs::INPUTS;
use super::layout::{GRANULE, GRANULE_SIZE, Layout, Memory};
use super::pages;
use super::thread::{self, ARENA, LAUNCH, SERIAL, SHARED};
use crate::address::RESERVED_SHARED;
use crate::control::{LAUNCH_SIZE, LAUNCHES, LAUNCHES_AT, SHADOW_AT, STARTED_AT, VARIABLE, note_shortfall};
use crate::editor::Editor;

/// Takes a record and the launch's id. It gives 1 if the caller has to fill the record, and 0 once another has.
const CLAIM: &str = "__cudap_check_race_claim";
/// Takes the record, the id, the launch's [`INPUTS`], and how many serial numbers a block has and how many blocks there are.
const FILL: &str = "__cudap_check_race_fill";

/// In the place of a first serial number: it is being taken, or the record is spoilt. A real one is a multiple of a warp's size.
const PENDING: u32 = 1;
const SPOILT: u32 = 2;
/// This is added to a real one if the blocks are counted.
const COUNTED: u32 = 4;
/// A record starts with four words: the first serial number, the id, the inputs, and how many serial numbers there are. Then
/// comes the thread's [`ARENA`]. Then come the address of the launch's part of the ring, the size of a block's, and a mask for a block's number.
const ARENA_AT: u32 = 16;
const RING_AT: u32 = 32;

/// The most blocks and the most threads that an SM holds.
const SM_BLOCKS: u32 = 32;
const SM_THREADS: u32 = 2048;

/// The number of a thread in its block or of a block in its grid, and how many there are, in 64 bits.
fn linear(index: &str, size: &str, number: &str, count: &str) -> String {
    format!(
        "mov.u32 %cdxw, {index}.z; mov.u32 %cdxh, {size}.y; mov.u32 %cdxc, {index}.y; mad.lo.u32 %cdxw, %cdxw, %cdxh, %cdxc;
mov.u32 %cdxc, {size}.z; mul.lo.u32 %cdxh, %cdxh, %cdxc; mov.u32 %cdxc, {size}.x; mul.wide.u32 {count}, %cdxh, %cdxc;
mov.u32 %cdxh, {index}.x; cvt.u64.u32 {number}, %cdxh; mad.wide.u32 {number}, %cdxw, %cdxc, {number};"
    )
}

fn claim() -> String {
    format!(
        ".reg .pred %p; .reg .b32 %a, %id, %first; .reg .b64 %record, %x, %y, %pending;
ld.param.b64 %record, [__cudap_s]; ld.param.b32 %id, [__cudap_i]; mov.u32 %a, {PENDING}; mov.b64 %pending, {{%a, %id}};
$again:
ld.volatile.global.u64 %x, [%record]; setp.eq.u64 %p, %x, %pending; @%p bra $again;
mov.b64 {{%first, %a}}, %x; setp.eq.u32 %p, %a, %id; setp.ne.and.u64 %p, %x, 0, %p; @%p bra $settled;
and.b32 %a, %first, 31; setp.ne.u32 %p, %a, 0; @%p st.volatile.global.u64 [%record], {SPOILT}; @%p bra $settled;
atom.global.cas.b64 %y, [%record], %x, %pending; setp.ne.u64 %p, %y, %x; @%p bra $again;
mov.b64 {{%first, %a}}, %x; sub.u32 %a, %a, %id; setp.gt.s32 %p, %a, 0; setp.ne.and.u64 %p, %x, 0, %p; @!%p bra $won;
ld.global.u64 %y, [{VARIABLE}+{SHADOW_AT}]; ld.global.u32 %a, [%y+{HAS_REPLAYS_AT}]; setp.ne.u32 %p, %a, 0; @%p bra $won; {}
$won:
st.param.b32 [__cudap_r], 1; ret;
$settled:
membar.gl; st.param.b32 [__cudap_r], 0; ret;",
        note_shortfall(LAUNCH_LEFT_OUT)
    )
}

/// Takes a part of the ring for a few times as many blocks as the GPU holds. So few stay in its cache.
fn take_ring(shared: Memory) -> String {
    format!(
        "mov.u32 %size, %total_smem_size; add.u32 %size, %size, {RESERVED_SHARED}; {} add.u32 %size, %size, {GRANULE};
div.u32 %size, %size, {GRANULE}; mul.lo.u32 %size, %size, {GRANULE_SIZE}; min.u32 %room, %pages, {RING_PAGES}; mul.lo.u32 %room, %room, {PAGE_SIZE};
div.u32 %a, {SM_THREADS}, %threads; min.u32 %a, %a, {SM_BLOCKS}; mov.u32 %b, %nsmid; mul.lo.u32 %a, %a, %b; shl.b32 %a, %a, 1; min.u32 %a, %a, %blocks;
mad.lo.u32 %a, %a, 2, -1; div.u32 %b, %room, %size; min.u32 %a, %a, %b; setp.ne.u32 %p, %a, 0; @%p bra $fits; {} bra $taken;
$fits:
bfind.u32 %a, %a; shl.b32 %a, 1, %a; sub.u32 %mask, %a, 1; mul.wide.u32 %y, %a, %size; atom.global.add.u64 %x, [%arena+{RING_TAKEN_AT}], %y;
cvt.u64.u32 %ring, %room; rem.u64 %x, %x, %ring; add.u64 %y, %y, %x; setp.gt.u64 %p, %y, %ring; @%p mov.u64 %x, 0;
mad.wide.u32 %ring, %pages, {PAGE_SIZE}, %arena; add.u64 %ring, %ring, {PAGES_AT}; add.u64 %ring, %ring, %x;
$taken:",
        shared.scale("%size", 32),
        note_shortfall(OUT_OF_PAGES)
    )
}

fn fill(shared: Memory) -> String {
    let ring = if shared.is_used { take_ring(shared) } else { String::new() };
    format!(
        ".reg .pred %p; .reg .b32 %a, %b, %id, %inputs, %threads, %blocks, %first, %count, %pages, %counted, %window, %size, %mask, %room;
.reg .b64 %record, %header, %arena, %ring, %x, %y;
ld.param.b64 %record, [__cudap_s]; ld.param.b32 %id, [__cudap_i]; ld.param.b32 %inputs, [__cudap_n];
ld.param.b32 %threads, [__cudap_t]; ld.param.b32 %blocks, [__cudap_b];
mov.u32 %first, 32; mov.u32 %count, 0; mov.u32 %counted, {COUNTED}; mov.u64 %ring, 0; mov.u32 %size, 0; mov.u32 %mask, 0;
ld.global.u64 %header, [{VARIABLE}+{SHADOW_AT}]; setp.eq.u64 %p, %header, 0; @%p bra $publish;
ld.global.u64 %arena, [%header+{RACE_ARENA_AT}]; ld.global.u32 %pages, [%header+{RACE_PAGES_AT}]; ld.global.u32 %a, [%header+{HAS_REPLAYS_AT}];
setp.eq.u64 %p, %arena, 0; @%p bra $publish; mul.lo.u32 %counted, %a, {COUNTED};
mul.wide.u32 %y, %blocks, %threads; atom.global.add.u64 %x, [%arena+{TAKEN_AT}], %y; {window}
add.u64 %x, %x, 32; setp.ge.u64 %p, %x, {SERIALS}; @%p bra $publish;
cvt.u32.u64 %first, %x; sub.u64 %x, {SERIALS}, %x; min.u64 %x, %x, %y; cvt.u32.u64 %count, %x;
{ring}
st.global.u64 [%record+{ARENA_AT}], %arena; st.global.v2.u32 [%record+{pages_at}], {{%pages, %window}};
st.global.u64 [%record+{RING_AT}], %ring; st.global.v2.u32 [%record+{size_at}], {{%size, %mask}};
$publish:
st.global.v2.u32 [%record+8], {{%inputs, %count}}; membar.gl;
mov.u32 %a, {PENDING}; mov.b64 %y, {{%a, %id}}; add.u32 %a, %first, %counted; mov.b64 %x, {{%a, %id}}; atom.global.cas.b64 %x, [%record], %y, %x; ret;",
        window = pages::open_window(),
        pages_at = ARENA_AT + 8,
        size_at = RING_AT + 8,
    )
}

pub(super) fn add_routines(editor: &mut Editor, layout: Layout) {
    let parameters = ".param .b64 __cudap_s, .param .b32 __cudap_i";
    editor.add_routine("(.param .b32 __cudap_r)", CLAIM, parameters, &claim());
    let parameters = format!("{parameters}, .param .b32 __cudap_n, .param .b32 __cudap_t, .param .b32 __cudap_b");
    editor.add_routine("", FILL, &parameters, &fill(layout.shared));
}

/// The code for a kernel's entry, with the state's address in `%cdxs`. `inputs` works the launch's [`INPUTS`] out.
pub(super) fn entry(editor: &mut Editor, layout: Layout, inputs: &str) -> String {
    let (thread, block) = (linear("%tid", "%ntid", "%cdxa", "%cdxy"), linear("%ctaid", "%nctaid", "%cdxa", "%cdxy"));
    let [settled, known, counted, left_out, done] = [(); 5].map(|()| editor.label());
    let read = |how: &str| {
        format!(
            "ld{how}.global.v4.u32 {{%cdxfirst, %cdxw, {INPUTS}, %cdxcount}}, [%cdxrecord]; setp.eq.u32 %cdxq, %cdxw, %cdxid;
setp.ge.and.u32 %cdxq, %cdxfirst, 32, %cdxq; bar.red.and.pred %cdxq, 0, %cdxq;"
        )
    };
    let ring = format!(
        "ld.global.v2.u64 {{%cdxa, %cdxy}}, [%cdxrecord+{RING_AT}]; mov.b64 {{%cdxw, %cdxh}}, %cdxy; and.b32 %cdxh, %cdxh, %cdxblock;
setp.ne.u64 %cdxq, %cdxa, 0; @%cdxq mad.wide.u32 %cdxa, %cdxh, %cdxw, %cdxa; st.local.u64 [%cdxs+{SHARED}], %cdxa;"
    );
    format!(
        ".reg .pred %cdxleads; .reg .b32 %cdxc, %cdxid, %cdxfirst, %cdxcount, %cdxthread, %cdxthreads, %cdxblock, %cdxblocks; .reg .b64 %cdxy, %cdxrecord;
{thread} cvt.u32.u64 %cdxthread, %cdxa; cvt.u32.u64 %cdxthreads, %cdxy; add.u32 %cdxthreads, %cdxthreads, 31; and.b32 %cdxthreads, %cdxthreads, -32;
{block} min.u64 %cdxa, %cdxa, {SERIALS}; cvt.u32.u64 %cdxblock, %cdxa; setp.eq.u32 %cdxleads, %cdxthread, 0;
mov.u64 %cdxa, %gridid; cvt.u32.u64 %cdxid, %cdxa; and.b32 %cdxc, %cdxid, {last};
mov.u64 %cdxrecord, {VARIABLE}; add.u64 %cdxrecord, %cdxrecord, {LAUNCHES_AT}; mad.wide.u32 %cdxrecord, %cdxc, {LAUNCH_SIZE}, %cdxrecord;
{cached} @%cdxq bra.uni {known};
@!%cdxleads bra {settled}; call (%cdxw), {CLAIM}, (%cdxrecord, %cdxid); setp.eq.u32 %cdxq, %cdxw, 0; @%cdxq bra {settled};
min.u64 %cdxa, %cdxy, {SERIALS}; cvt.u32.u64 %cdxblocks, %cdxa; mov.u32 {INPUTS}, 0; {inputs}
call {FILL}, (%cdxrecord, %cdxid, {INPUTS}, %cdxthreads, %cdxblocks);
{settled}: bar.sync 0; {fresh} @!%cdxq bra.uni {left_out};
{known}: and.b32 %cdxw, %cdxfirst, {COUNTED}; setp.ne.and.u32 %cdxq, %cdxw, 0, %cdxleads; @!%cdxq bra {counted};
mov.u64 %cdxa, {VARIABLE}; mad.wide.u32 %cdxa, %cdxc, 8, %cdxa; .reg .b64 %cdxstarted; atom.global.add.u64 %cdxstarted, [%cdxa+{STARTED_AT}], 1;
add.u64 %cdxstarted, %cdxstarted, 1; setp.ne.u64 %cdxq, %cdxstarted, %cdxy; @%cdxq bra {counted};
st.volatile.global.u64 [%cdxa+{STARTED_AT}], 0; membar.gl; mov.b64 %cdxa, {{%cdxfirst, %cdxid}}; atom.global.cas.b64 %cdxa, [%cdxrecord], %cdxa, 0;
{counted}: and.b32 %cdxfirst, %cdxfirst, -32; add.u32 %cdxw, %cdxblock, 1; mul.wide.u32 %cdxa, %cdxw, %cdxthreads;
cvt.u64.u32 %cdxy, %cdxcount; setp.gt.u64 %cdxq, %cdxa, %cdxy; @%cdxq bra.uni {left_out};
mad.lo.u32 %cdxw, %cdxblock, %cdxthreads, %cdxfirst; st.local.v4.u32 [%cdxs+{LAUNCH}], {{%cdxfirst, %cdxcount, %cdxw, %cdxthreads}};
add.u32 %cdxw, %cdxw, %cdxthread; st.local.v2.u32 [%cdxs+{SERIAL}], {{%cdxw, 0}};
ld.global.v2.u64 {{%cdxa, %cdxy}}, [%cdxrecord+{ARENA_AT}]; st.local.v2.u64 [%cdxs+{ARENA}], {{%cdxa, %cdxy}}; {ring}
{orders} bra.uni {done};
{left_out}: {note} {unchecked} {done}:",
        last = LAUNCHES - 1,
        orders = if layout.has_orders { thread::clear_orders("%cdxs") } else { String::new() },
        unchecked = thread::unchecked(),
        cached = read(""),
        fresh = read(".volatile"),
        ring = if layout.shared.is_used { &ring } else { "" },
        note = note_shortfall(LAUNCH_LEFT_OUT),
    )
}
