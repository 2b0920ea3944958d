//! The routine that decides whether two accesses to the same bytes race, given that no barrier orders them.
//!
//! It orders more than the memory model does, never less: an access is before another if its thread has released it, and the
//! other thread has acquired anything at all. A write that a thread has seen in a flag or an atomic is before its own accesses
//! there, and a lane's read is before another's write if a shuffle is between them.

use super::clock::{self, BLOCK_TO_DEVICE, PASSED_ON, TO_BLOCK, TO_DEVICE, UNLOCKED};
use super::report::{Cause, OTHER_WRITES, OWN_KIND_SHIFT, THREADS_SHIFT};
use super::stamp::*;
use super::thread::*;
use crate::editor::Editor;

/// Takes the thread's state, the word's address, the other stamp, the lower half of its own, and the distance with the two bits
/// below. It gives 0, or a [`Cause`] and the words of a report in the state.
pub(super) const ROUTINE: &str = "__cudap_check_race_judge";
pub(super) const BY_WRITE: u32 = 4;
pub(super) const OF_WRITE: u32 = 8;

/// Sets `%p` if the kind in `register` is from `first` to `last`. It uses `%a`.
fn is_among(register: &str, first: Kind, last: Kind) -> String {
    format!("sub.u32 %a, {register}, {}; setp.le.u32 %p, %a, {};", first as u32, last as u32 - first as u32)
}

/// Whether Triton has compiled the module: its source is Python, and its kernels have one size of block.
fn is_tritons(editor: &Editor) -> bool {
    let module = editor.graph.module;
    let has_one_size =
        |kernel: &usize| module.heading(&module.functions()[*kernel]).any(|it| it.starts_with(".reqntid"));
    module.files().next().is_some_and(|(_, file)| file.path.ends_with(".py"))
        && editor.input.kernels.iter().all(has_one_size)
}

/// Triton has several threads load each element of a small tile, and only one store it. So within a program, a read of global
/// memory does not race with a write whose line comes no earlier.
fn skip_redundant_reads() -> String {
    let bits = MAX_PLACE.count_ones();
    format!(
        "bfe.u32 %a, %own, {PLACE_SHIFT}, {bits}; bfe.u32 %b, %low, {PLACE_SHIFT}, {bits}; sub.s32 %a, %a, %b; @%wrote neg.s32 %a, %a;
isspacep.global %p, %address; setp.ge.and.s32 %p, %a, 0, %p; @%far mov.pred %p, 0; @%q mov.pred %p, 0; @%p bra $none;"
    )
}

pub(super) fn add(editor: &mut Editor) {
    let redundant = if is_tritons(editor) { skip_redundant_reads() } else { String::new() };
    let allowed = |writes| format!("{:#x}, {:#x}", allowed_pairs(writes, true), allowed_pairs(writes, false));
    let (with_write, with_read) = (allowed(true), allowed(false));
    let [is_atomic, was_atomic] = ["%mine", "%kind"].map(|it| is_among(it, Kind::BlockAtomic, Kind::DeviceAtomic));
    let [is_volatile, was_volatile] = ["%mine", "%kind"].map(|it| is_among(it, Kind::Volatile, Kind::Flag));
    let was_observable = is_among("%kind", Kind::Volatile, Kind::DeviceAtomic);
    let was_signal = is_among("%kind", Kind::Flag, Kind::DeviceAtomic);
    let (of_warp, of_block) = (clock::record("%serial", "%time"), clock::record("%b", "%time"));
    let is_past = |word, result| format!("ld.global.cg.u64 %x, [%record+{word}]; setp.gt.u64 {result}, %x, %key;");
    let [to_block, to_device] = [is_past(TO_BLOCK, "%narrow"), is_past(TO_DEVICE, "%released")];
    let [block_to_device, passed_on] = [BLOCK_TO_DEVICE, PASSED_ON].map(|word| is_past(word, "%p"));
    let [unordered, unreleased, unacquired, narrow_fence, unfenced_lock, in_flight, lockstep] = [
        Cause::Unordered,
        Cause::NotReleased,
        Cause::NotAcquired,
        Cause::NarrowFence,
        Cause::NoFenceAfterLock,
        Cause::CopyInFlight,
        Cause::WarpSynchronous,
    ]
    .map(|cause| cause as u32);
    let [no_fence, for_block, for_device] =
        [Kind::LockedWithoutFence, Kind::LockedForBlock, Kind::LockedForDevice].map(|kind| kind as u32);
    let body = format!(
        ".reg .pred %p, %q, %far, %writes, %wrote, %narrow, %released;
.reg .b32 %a, %b, %own, %how, %low, %serial, %time, %kind, %mine, %cause, %first, %threads;
.reg .b64 %s, %address, %x, %arena, %record, %key;
ld.param.b64 %s, [__cudap_s]; ld.param.b64 %address, [__cudap_a]; ld.param.b64 %x, [__cudap_o];
ld.param.b32 %own, [__cudap_m]; ld.param.b32 %how, [__cudap_h];
st.local.v2.u64 [%s+{FOUND}], {{%address, %x}};
mov.b64 {{%low, %serial}}, %x; shr.u32 %serial, %serial, {SERIAL_SHIFT}; shr.u32 %time, %low, {CLOCK_SHIFT};
and.b32 %kind, %low, {KIND_MASK}; and.b32 %mine, %own, {KIND_MASK};
and.b32 %a, %how, {BY_WRITE}; setp.ne.u32 %writes, %a, 0; and.b32 %a, %how, {OF_WRITE}; setp.ne.u32 %wrote, %a, 0;
and.b32 %how, %how, 3; setp.eq.u32 %far, %how, {IN_GRID}; and.pred %q, %writes, %wrote;
{redundant}
@!%q bra $differ; {is_atomic} @%p bra $differ; {was_atomic} @%p bra $differ;
xor.b32 %a, %low, %own; bfe.u32 %a, %a, {TAG_SHIFT}, {TAG_BITS}; setp.eq.u32 %p, %a, 0; @%p bra $none;
$differ:
mov.u32 %cause, {in_flight}; setp.eq.u32 %p, %time, {IN_FLIGHT}; @%p bra $found;
setp.ne.u32 %p, %how, {IN_WARP}; @%p bra $apart;
ld.local.u32 %a, [%s+{HAS_EXCHANGED}]; setp.ne.and.u32 %p, %a, 0, !%wrote; @%p bra $none;
{was_volatile} @!%p bra $apart;
mov.u32 %cause, {lockstep}; {is_volatile} @%p bra $found;
$apart:
selp.b64 %x, {with_write}, %far; selp.b64 %key, {with_read}, %far; selp.b64 %x, %x, %key, %q;
mad.lo.u32 %a, %kind, 8, %mine; mad.lo.u32 %b, %mine, 8, %kind; selp.b32 %a, %a, %b, %wrote;
shr.u64 %x, %x, %a; cvt.u32.u64 %a, %x; and.b32 %a, %a, 1; setp.ne.u32 %p, %a, 0; @%p bra $none;
{is_atomic} mov.pred %narrow, %p; {was_atomic} and.pred %narrow, %narrow, %p; @%narrow bra $records;
ld.local.v2.u64 {{%x, %key}}, [%s+{OBSERVED}]; sub.u64 %x, %address, %x; sub.u64 %key, %address, %key; min.u64 %x, %x, %key;
{was_observable} and.pred %p, %p, %wrote; setp.lt.and.u64 %p, %x, 8, %p; @%p bra $none;

{was_signal} and.pred %p, %p, %wrote; @%p mov.u32 %time, 0;
$records:
ld.local.u64 %arena, [%s+{ARENA}]; {of_warp} {to_block} mov.pred %released, %narrow; @!%far bra $looked;
{to_device} @%released bra $looked;
ld.local.u32 %first, [%s+{LAUNCH}]; ld.local.u32 %threads, [%s+{threads_at}];
sub.u32 %b, %serial, %first; rem.u32 %b, %b, %threads; sub.u32 %b, %serial, %b; {of_block}
{block_to_device} mov.pred %released, %p; {passed_on} and.pred %p, %p, %narrow; or.pred %released, %released, %p;
$looked:
ld.local.u32 %a, [%s+{FLAGS}]; and.b32 %a, %a, {HAS_ACQUIRED}; setp.ne.u32 %q, %a, 0;
ld.local.u64 %x, [%s+{OBSERVED}]; setp.ne.u64 %p, %x, 0;
selp.b32 %cause, {unreleased}, {unordered}, %p; @%narrow mov.u32 %cause, {narrow_fence}; @!%released bra $found;
mov.u32 %cause, {unacquired}; @!%q bra $found;
mov.u32 %cause, {unfenced_lock}; min.u32 %a, %kind, %mine; selp.b32 %b, {for_device}, {for_block}, %far;
setp.ge.u32 %p, %a, {no_fence}; setp.lt.and.u32 %p, %a, %b, %p; @!%p bra $none;
{of_warp} ld.global.cg.u64 %key, [%record+{UNLOCKED}]; setp.ne.u64 %p, %key, %x; @%p bra $none;
$found:
ld.local.u32 %first, [%s+{LAUNCH}]; ld.local.u32 %threads, [%s+{threads_at}]; sub.u32 %serial, %serial, %first;
mad.lo.u32 %a, %mine, {own_kind}, %cause; @%wrote or.b32 %a, %a, {OTHER_WRITES}; mad.lo.u32 %a, %threads, {per_thread}, %a;
st.local.v2.u32 [%s+{details_at}], {{%a, %serial}}; st.param.b32 [__cudap_r], %cause; ret;
$none:
st.param.b32 [__cudap_r], 0; ret;",
        threads_at = BLOCK + 4,
        details_at = FOUND + 16,
        own_kind = 1 << OWN_KIND_SHIFT,
        per_thread = 1 << THREADS_SHIFT,
    );
    let parameters = ".param .b64 __cudap_s, .param .b64 __cudap_a, .param .b64 __cudap_o, .param .b32 __cudap_m, .param .b32 __cudap_h";
    editor.add_routine("(.param .b32 __cudap_r)", ROUTINE, parameters, &body);
}
