//! The agent's kernel that looks for NaNs and infinities in tensors.
//!
//! All blocks go through the tensors that an operation has written. The last block to end gives the verdict. Only if there is a
//! NaN does it read the operation's inputs too, and it stops at their first NaN.

use std::mem::offset_of;

use super::view::View;
use crate::interner::CAPACITY;
use crate::mailbox::{NAN_SLOTS, Slots};
use crate::own_kernels::Source;
use crate::shared::{BadOutput, Class};

pub const SOURCE: Source = Source(c"__cudap_outputs", ptx);
/// How many threads a block has.
pub const THREADS: u64 = 512;
/// How many views one launch takes.
pub const VIEWS: usize = 24;
/// How many operations and nodes have a *slot* on the GPU at once. That has the worst number that a launch has found so far, how
/// many of its blocks have ended, and what is kept for later launches.
pub const SLOTS: u32 = 1 << 15;
const SLOT_SIZE: u32 = 32;
const ENDED_AT: u32 = 8;
/// The class of the operation's inputs.
const KEPT_AT: u32 = 12;
/// For a node: the class of what it has made, the class of what it has made that from, and the site.
const CAUSE_AT: u32 = 16;

/// A number's *key* has its class, and below that the complement of its view's index and its offset. So the largest key is that
/// of the first of the worst numbers.
const CLASS_SHIFT: u32 = 62;
const VIEW_SHIFT: u32 = 54;

/// What a launch does with the worst number of its first views.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    /// They are outputs, and it reports a number that is worse than any in the inputs.
    #[default]
    Report,
    /// They are inputs, and it keeps the class.
    Keep,
    /// They are outputs inside a node of the backward pass, which may yet discard the number. It only notes the cause.
    Suspect,
    /// They are the node's gradients, and it reports a number that has such a cause.
    Confirm,
}

/// The kernel's parameter.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Batch {
    pub mailbox: u64,
    pub mode: Mode,
    /// The index of the operation's or the node's [`Site`](crate::shared::Site).
    pub site: u32,
    /// The operation's slot, and whether an earlier launch has kept a class there.
    pub slot: u32,
    pub has_kept: u32,
    /// The node's slot, and whether an earlier launch may have noted a cause there.
    pub node: u32,
    pub has_cause: u32,
    /// The class of the inputs that the host has read.
    pub given: Class,
    /// The least class that is reported, and the class of inputs that excuses anything.
    pub sought: Class,
    pub excuse: Class,
    /// How many views come first, and how many there are with the inputs that follow those.
    pub first: u32,
    pub count: u64,
    pub views: [View; VIEWS],
}

/// Code that raises `%key` to that of the worst number in the views from `%index` up to `%end`. `%blocks` blocks share the work,
/// and this is `%block`. A number is not finite if adding the lowest bit of the exponent to its magnitude sets its sign.
fn scan(label: &str) -> String {
    let view = |at: usize| format!("[%view+{}]", offset_of!(Batch, views) + at);
    let [address, count, ones] = [offset_of!(View, address), offset_of!(View, count), offset_of!(View, ones)].map(view);
    let [size, fraction, rank] = [offset_of!(View, size), offset_of!(View, fraction), offset_of!(View, rank)].map(view);
    let (dimensions, view_size) = (offset_of!(Batch, views) + offset_of!(View, dimensions), size_of::<View>());
    let (nan, place) = (Class::Nan as u32, (1u64 << CLASS_SHIFT) - 1);
    // A thread that has found a NaN has no better one ahead. Among the inputs, any thread's will do.
    let (is_known, tell) = match label {
        "INPUT" => (
            format!("ld.volatile.shared.u32 %a, [inputs]; setp.eq.u32 %p, %a, {nan}; @%p bra INPUT_DONE;"),
            "red.shared.max.u32 [inputs], %class;",
        ),
        _ => Default::default(),
    };
    format!(
        "{label}_VIEW:
setp.ge.u32 %p, %index, %end; @%p bra {label}_DONE;
mov.u64 %view, batch; mad.wide.u32 %view, %index, {view_size}, %view;
ld.param.u64 %address, {address}; ld.param.u64 %loads, {count}; ld.param.u64 %ones, {ones};
ld.param.u32 %a, {size}; cvt.u64.u32 %size, %a; mad.lo.s32 %sign, %a, 8, -1; shl.b64 %signs, %ones, %sign;
ld.param.u32 %a, {fraction}; shl.b64 %lows, %ones, %a; ld.param.u32 %rank, {rank}; setp.eq.u32 %dense, %rank, 0;
mov.u64 %from, %address; mad.lo.u64 %to, %loads, %size, %address;
and.b64 %base, %address, -16; sub.u64 %t, %to, %base; add.u64 %t, %t, 15; @%dense shr.u64 %loads, %t, 4;
add.u32 %a, %block, %index; rem.u32 %a, %a, %blocks; mad.lo.u32 %a, %a, {THREADS}, %thread; cvt.u64.u32 %load, %a;
{label}_LOAD:
setp.ge.u64 %p, %load, %loads; @%p bra {label}_NEXT_VIEW;
{is_known}
mad.lo.u64 %chunk, %load, 16, %base; @%dense bra {label}_READ;
mov.u64 %t, %load; mov.u64 %from, %address; mov.u64 %at, %view; mov.u32 %b, %rank;
{label}_DIMENSION:
ld.param.u32 %a, [%at+{dimensions}]; cvt.u64.u32 %u, %a; rem.u64 %w, %t, %u; div.u64 %t, %t, %u;
ld.param.u32 %a, [%at+{}]; cvt.u64.u32 %u, %a; mul.lo.u64 %w, %w, %u; mad.lo.u64 %from, %w, %size, %from;
add.u64 %at, %at, 8; sub.u32 %b, %b, 1; setp.ne.u32 %p, %b, 0; @%p bra {label}_DIMENSION;
add.u64 %to, %from, %size; and.b64 %chunk, %from, -16;
{label}_READ:
ld.global.v2.u64 {{%low, %high}}, [%chunk];
not.b64 %t, %signs; and.b64 %low, %low, %t; add.u64 %low, %low, %lows; and.b64 %high, %high, %t; add.u64 %high, %high, %lows;
or.b64 %t, %low, %high; and.b64 %t, %t, %signs; setp.eq.u64 %p, %t, 0; @%p bra {label}_NEXT_LOAD;
max.u64 %at, %from, %chunk; add.u64 %chunk, %chunk, 16; min.u64 %chunk, %chunk, %to;
{label}_NUMBER:
cvt.u32.u64 %a, %at; and.b32 %b, %a, 8; setp.eq.u32 %p, %b, 0; selp.b64 %w, %low, %high, %p;
and.b32 %a, %a, 7; mad.lo.u32 %a, %a, 8, %sign;
shr.u64 %t, %w, %a; and.b64 %t, %t, 1; sub.u64 %u, %w, %ones; shr.u64 %u, %u, %a; and.b64 %u, %u, 1; add.u64 %w, %t, %u;
cvt.u32.u64 %class, %w; setp.eq.u32 %p, %class, 0; @%p bra {label}_NEXT_NUMBER;
{tell}
cvt.u64.u32 %t, %index; shl.b64 %t, %t, {VIEW_SHIFT}; add.u64 %t, %t, %at; sub.u64 %t, %t, %address; xor.b64 %t, %t, {place};
shl.b64 %w, %w, {CLASS_SHIFT}; or.b64 %t, %t, %w; max.u64 %key, %key, %t;
setp.eq.u32 %p, %class, {nan}; @%p bra {label}_DONE;
{label}_NEXT_NUMBER:
add.u64 %at, %at, %size; setp.lt.u64 %p, %at, %chunk; @%p bra {label}_NUMBER;
{label}_NEXT_LOAD:
mad.wide.u32 %load, %blocks, {THREADS}, %load; bra {label}_LOAD;
{label}_NEXT_VIEW:
add.u32 %index, %index, 1; bra {label}_VIEW;
{label}_DONE:",
        dimensions + 4
    )
}

/// Code that reports the number with the key `%found`, unless its site has reported one like it.
fn report() -> String {
    let Slots { at, count, size } = NAN_SLOTS;
    let field = |at: usize| format!("st.volatile.global.u32 [%at+{}]", 8 + at);
    let [order, site, cause] =
        [offset_of!(BadOutput, order), offset_of!(BadOutput, site), offset_of!(BadOutput, cause)].map(field);
    let [output, class, inputs] =
        [offset_of!(BadOutput, output), offset_of!(BadOutput, class), offset_of!(BadOutput, inputs)].map(field);
    let (output_at, offset_at) =
        (offset_of!(Batch, views) + offset_of!(View, output), 8 + offset_of!(BadOutput, offset));
    format!(
        "mad.lo.u32 %a, %site, 4, %class; mad.lo.u32 %a, %given, 2, %a; sub.u32 %a, %a, 1; cvt.u64.u32 %t, %a;
mov.u64 %w, reported; add.u64 %w, %w, %t; ld.volatile.global.u8 %a, [%w]; setp.ne.u32 %p, %a, 0; @%p ret;
atom.global.add.u32 %b, [reports], 1; rem.u32 %a, %b, {count};
ld.param.u64 %at, [batch+{}]; mad.wide.u32 %at, %a, {size}, %at; add.u64 %at, %at, {at};
atom.global.cas.b32 %a, [%at+4], 0, 1; setp.ne.u32 %p, %a, 0; @%p ret;
mov.u32 %a, 1; st.volatile.global.u8 [%w], %a;
{order}, %b; {site}, %site; {cause}, %cause; {class}, %class; {inputs}, %given;
not.b64 %found, %found; shl.b64 %found, %found, {}; shr.u64 %t, %found, {}; cvt.u32.u64 %a, %t;
mov.u64 %view, batch; mad.wide.u32 %view, %a, {}, %view; ld.param.u32 %a, [%view+{output_at}]; {output}, %a;
shl.b64 %t, %found, {}; shr.u64 %t, %t, {}; st.volatile.global.u64 [%at+{offset_at}], %t;
membar.sys; st.volatile.global.u32 [%at], 1;",
        offset_of!(Batch, mailbox),
        64 - CLASS_SHIFT,
        64 - CLASS_SHIFT + VIEW_SHIFT,
        size_of::<View>(),
        CLASS_SHIFT - VIEW_SHIFT,
        64 - VIEW_SHIFT,
    )
}

fn ptx() -> String {
    let field = |at: usize| format!("[batch+{at}]");
    let [mode, site, slot] = [offset_of!(Batch, mode), offset_of!(Batch, site), offset_of!(Batch, slot)].map(field);
    let [has_kept, node, has_cause] =
        [offset_of!(Batch, has_kept), offset_of!(Batch, node), offset_of!(Batch, has_cause)].map(field);
    let [given, sought, excuse] =
        [offset_of!(Batch, given), offset_of!(Batch, sought), offset_of!(Batch, excuse)].map(field);
    let [first, count] = [offset_of!(Batch, first), offset_of!(Batch, count)].map(field);
    let [keep, suspect, confirm] = [Mode::Keep, Mode::Suspect, Mode::Confirm].map(|it| it as u32);
    let (name, size, slots_size, sites) =
        (SOURCE.0.to_string_lossy(), size_of::<Batch>(), SLOTS * SLOT_SIZE, 4 * CAPACITY);
    let (outputs, inputs, report, [source_at, site_at]) =
        (scan("OUTPUT"), scan("INPUT"), report(), [4, 8].map(|it| CAUSE_AT + it));
    format!(
        ".version 7.0
.target sm_50
.address_size 64
.global .align 8 .b8 slots[{slots_size}];
.global .align 1 .b8 reported[{sites}];
.global .align 4 .b32 reports;
.visible .entry {name}(.param .align 8 .b8 batch[{size}])
.maxntid {THREADS}, 1, 1
{{
.reg .pred %p, %dense, %leads;
.reg .b32 %a, %b, %thread, %block, %blocks, %index, %end, %rank, %sign, %class, %mode, %given, %site, %cause, %worst;
.reg .b64 %t, %u, %w, %at, %view, %address, %base, %from, %to, %chunk, %load, %loads, %size, %ones, %signs, %lows, %low, %high;
.reg .b64 %key, %found, %slot, %node;
.shared .align 4 .b32 inputs;
.shared .align 8 .b64 worst;
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %blocks, %nctaid.x; setp.eq.u32 %leads, %thread, 0;
ld.param.u32 %mode, {mode}; mov.u64 %t, slots;
ld.param.u32 %a, {slot}; mad.wide.u32 %slot, %a, {SLOT_SIZE}, %t; ld.param.u32 %a, {node}; mad.wide.u32 %node, %a, {SLOT_SIZE}, %t;
setp.ne.u32 %p, %mode, {confirm}; @%p bra START;
ld.global.u32 %a, [%node+{CAUSE_AT}]; setp.eq.u32 %p, %a, 0; @%p ret;
START:
mov.u64 %key, 0; @%leads st.shared.u64 [worst], %key; @%leads st.shared.u32 [inputs], 0;
bar.sync 0;
mov.u32 %index, 0; ld.param.u32 %end, {first};
{outputs}
setp.ne.u64 %p, %key, 0; @%p red.shared.max.u64 [worst], %key;
bar.sync 0;
@!%leads bra COUNTED;
ld.shared.u64 %found, [worst]; setp.eq.u32 %p, %blocks, 1; @%p bra LAST;
setp.ne.u64 %p, %found, 0; @%p red.global.max.u64 [%slot], %found; @%p membar.gl;
sub.u32 %b, %blocks, 1; atom.global.inc.u32 %a, [%slot+{ENDED_AT}], %b;
setp.ne.u32 %p, %a, %b; @%p st.shared.u64 [worst], 0; @%p bra COUNTED;
membar.gl; atom.global.exch.b64 %found, [%slot], 0;
LAST:
shr.u64 %t, %found, {CLASS_SHIFT}; cvt.u32.u64 %worst, %t;
ld.param.u32 %given, {given}; ld.param.u32 %a, {has_kept}; setp.ne.u32 %p, %a, 0;
@%p ld.global.u32 %a, [%slot+{KEPT_AT}]; max.u32 %given, %given, %a;
setp.eq.u32 %p, %mode, {keep}; max.u32 %a, %given, %worst; @%p st.global.u32 [%slot+{KEPT_AT}], %a; @%p mov.u64 %found, 0;
ld.param.u32 %a, {has_cause}; setp.eq.u32 %p, %a, 0; setp.eq.and.u32 %p, %mode, {suspect}, %p; @%p st.global.u32 [%node+{CAUSE_AT}], 0;
ld.param.u32 %a, {sought}; setp.lt.u32 %p, %worst, %a; setp.le.or.u32 %p, %worst, %given, %p; @%p mov.u64 %found, 0;
st.shared.u64 [worst], %found; st.shared.u32 [inputs], %given;
COUNTED:
bar.sync 0;
ld.shared.u64 %found, [worst]; setp.eq.u64 %p, %found, 0; @%p ret;
mov.u32 %block, 0; mov.u32 %blocks, 1; ld.param.u32 %index, {first}; ld.param.u32 %end, {count};
{inputs}
bar.sync 0;
@!%leads ret;
shr.u64 %t, %found, {CLASS_SHIFT}; cvt.u32.u64 %class, %t; ld.shared.u32 %given, [inputs]; ld.param.u32 %a, {excuse};
min.u32 %a, %a, %class; setp.ge.u32 %p, %given, %a; @%p ret;
ld.param.u32 %site, {site}; mov.u32 %cause, %site; ld.global.u32 %worst, [%node+{CAUSE_AT}];
setp.ne.u32 %p, %mode, {suspect}; @%p bra VERDICT;
setp.le.u32 %p, %class, %worst; @%p ret;
st.global.u32 [%node+{CAUSE_AT}], %class; st.global.u32 [%node+{source_at}], %given; st.global.u32 [%node+{site_at}], %site;
ret;
VERDICT:
setp.ne.u32 %p, %mode, {confirm}; @%p bra REPORT;
setp.ne.u32 %p, %class, %worst; @%p ret;
ld.global.u32 %given, [%node+{source_at}]; ld.global.u32 %cause, [%node+{site_at}];
REPORT:
{report}
ret;
}}
"
    )
}
