//! The routine that goes through the steps of a run, and what it keeps in the thread's state.
//!
//! A tag has the serial number of the value among those that the thread has made, the number of its line, and its present format.
//! So the lower of two tags is the earlier. A list has the tags of registers, parameters and local memory by their keys. When
//! that is full, the tag that has been in it longest is dropped. The operation and the operands of a tag are in a *record*. The
//! thread's first few tags have one each, and later ones share others by their origin.
//!
//! The *rank* of a number is 2 for a NaN, 1 for an infinity if those are looked for, and otherwise 0.

use super::runs::Origin;
use super::steps::{ADDRESSING_SHIFT, Addressing, FIRST_FIXED_KEY, FORMAT_SHIFT, Kind, STEP_SIZE, TAG_SHIFT};
use super::{Format, Making, NotFinite};
use crate::Plan;
use crate::editor::Editor;

pub(super) const ROUTINE: &str = "__cudap_check_nan";
pub(super) const TABLE: &str = "__cudap_nan_steps";

const PLACE_SHIFT: u32 = 2;
const MAX_PLACE: u32 = 0xffff;
const SERIAL_SHIFT: u32 = 18;
/// An entry of the list has a key with a size in its low 4 bits, and a tag.
const ENTRIES: u32 = 64;
/// A record has a tag, a word with the origin, the rank and the lane, and two words of 64 bits with the operands.
const RECORD_SIZE: u32 = 24;
const ORIGIN_SHIFT: u32 = 8;
const RANK_SHIFT: u32 = 5;
const FIRST_RECORDS: u32 = 4;
const LATER_RECORDS: u32 = 8;
/// With a third operand, each of the others gives up so many of its low bits for it.
const THIRD_BITS: u32 = 20;

/// Offsets in the thread's state.
pub(super) struct Layout {
    /// How many entries the list has. The next word has the last serial number.
    pub count: u32,
    /// The three words of a report, of which the last is 0 if there is none. That has a record's word, the line and the rank.
    pub report: u32,
    list: u32,
    records: u32,
    pub scratch: u32,
}

impl Layout {
    pub fn reserve(editor: &mut Editor, scratch: u32) -> Self {
        Self {
            count: editor.reserve(8),
            report: editor.reserve_uninitialised(24),
            list: editor.reserve_uninitialised(8 * ENTRIES),
            records: editor.reserve_uninitialised(RECORD_SIZE * (FIRST_RECORDS + LATER_RECORDS)),
            scratch: editor.reserve_uninitialised(scratch),
        }
    }
}

/// What the words of a report mean.
pub(super) fn decode([one, other, last]: [u64; 3], origins: &[Origin], plan: &Plan) -> NotFinite {
    let (word, place) = (last as u32, plan.place(last >> 32 & u64::from(MAX_PLACE)));
    let origin = (word >> ORIGIN_SHIFT).checked_sub(1).and_then(|index| origins.get(index as usize));
    let making = origin.map(|Origin { name, format, shown, scale, has_three_operands }| {
        let low = if *has_three_operands { (1 << THIRD_BITS) - 1 } else { 0 };
        let bits =
            [one & !low, other & !low, (one & low) << (64 - THIRD_BITS) | (other & low) << (64 - 2 * THIRD_BITS)];
        let operand = |(format, bits): (&Format, u64)| match format.decode(bits) / scale {
            cut if *format == Format::F64 && low != 0 => format!("{cut:.7e}").parse().unwrap_or(cut),
            exact => exact,
        };
        let operands = shown.iter().zip(bits).map(operand).collect();
        Making { operation: name.clone(), format: *format, operands, lane: word % 32 }
    });
    let rank = if making.is_some() { word >> RANK_SHIFT & 3 } else { (last >> 48) as u32 };
    NotFinite { is_nan: rank == 2, place, making }
}

/// Code that reads the operand `%ref{x}`: its `%tag`, its `%rank`, and its bits at the top of `%high` and `%low`.
fn fetch(x: char, finds_infinity: bool) -> String {
    let (offsets, [double, half]) = ((1 << TAG_SHIFT) - 1, [Format::F64, Format::F16].map(|it| it as u32));
    let infinity = u32::from(finds_infinity);
    format!(
        "bfe.u32 %w, %ref{x}, {TAG_SHIFT}, {TAG_SHIFT}; cvt.u64.u32 %at, %w; add.u64 %at, %at, %scratch; ld.local.u32 %tag{x}, [%at];
and.b32 %w, %ref{x}, {offsets}; cvt.u64.u32 %at, %w; add.u64 %at, %at, %scratch; shr.u32 %w, %ref{x}, {FORMAT_SHIFT};
mov.u32 %low{x}, 0; mov.u32 %v, 0x7f800000;
setp.eq.u32 %p, %w, {double}; @%p ld.local.u32 %low{x}, [%at]; @%p add.u64 %at, %at, 4; @%p mov.u32 %v, 0x7ff00000;
setp.eq.u32 %p, %w, {half}; @%p mov.u32 %v, 0x7c000000;
setp.ge.u32 %p, %w, {half}; @%p ld.local.u16 %high{x}, [%at]; @%p shl.b32 %high{x}, %high{x}, 16; @!%p ld.local.u32 %high{x}, [%at];
and.b32 %w, %high{x}, 0x7fffffff; setp.eq.u32 %p, %w, %v; selp.u32 %rank{x}, {infinity}, 0, %p;
setp.gt.u32 %p, %w, %v; @%p mov.u32 %rank{x}, 2;"
    )
}

/// Code that makes `%tag` the earlier of itself and `other`, either of which may be 0 for none.
fn earlier(other: &str) -> String {
    format!("sub.u32 %tag, %tag, 1; sub.u32 %w, {other}, 1; min.u32 %tag, %tag, %w; add.u32 %tag, %tag, 1;")
}

/// The steps `Merge`, `Select`, `Compute` and `Worst`.
fn arithmetic() -> String {
    let inherit = |x| format!("setp.eq.u32 %p, %rank{x}, %worst; selp.u32 %v, %tag{x}, 0, %p; {}", earlier("%v"));
    let (inherit, merge) = (['a', 'b', 'c'].map(inherit).join("\n"), earlier("%taga") + &earlier("%tagb"));
    let (worst, third) = (Kind::Worst as u32, (1u32 << THIRD_BITS) - 1);
    format!(
        "$Merge: {merge} bra $result;
$Select: setp.ne.u32 %p, %highc, 0; selp.u32 %tag, %taga, %tagb, %p; bra $result;
$Compute: $Worst:
max.u32 %worst, %ranka, %rankb; max.u32 %worst, %worst, %rankc;
{inherit}
setp.eq.u32 %p, %worst, 0; @%p mov.u32 %tag, 0;
setp.eq.u32 %p, %kind, {worst}; @%p bra $ranked;
setp.eq.u32 %p, %rankd, 0; @%p mov.u32 %tag, 0; @%p bra $result;
shr.u32 %format, %refd, {FORMAT_SHIFT};
setp.ne.u32 %p, %tag, 0; @%p bfi.b32 %tag, %format, %tag, 0, {PLACE_SHIFT}; @%p bra $result;
setp.le.u32 %p, %rankd, %worst; @%p bra $result;
setp.eq.u32 %p, %place, 0; @%p mov.u32 %place, %caller; setp.gt.u32 %p, %place, {MAX_PLACE}; @%p mov.u32 %place, 0;
shl.b32 %tag, %place, {PLACE_SHIFT}; or.b32 %tag, %tag, %format;
shl.b32 %word, %key, {ORIGIN_SHIFT}; shl.b32 %w, %rankd, {RANK_SHIFT}; or.b32 %word, %word, %w; or.b32 %word, %word, %lane;
setp.eq.u32 %p, %refc, 0; @%p bra $record;
mov.b64 %at, {{%lowc, %highc}}; shr.u64 %at, %at, {}; cvt.u32.u64 %w, %at; and.b32 %w, %w, {third};
bfi.b32 %lowb, %w, %lowb, 0, {THIRD_BITS}; shr.u32 %w, %highc, {}; bfi.b32 %lowa, %w, %lowa, 0, {THIRD_BITS};
bra $record;
$ranked:
setp.eq.u32 %p, %worst, 0; selp.u32 %v, 0, 0x7f7fffff, %p; add.u32 %v, %v, %worst;
and.b32 %w, %refd, {}; cvt.u64.u32 %at, %w; add.u64 %at, %at, %scratch; st.local.u32 [%at], %v;
setp.eq.u32 %p, %kind, {worst}; @%p bra $result; bra $find;",
        64 - 2 * THIRD_BITS,
        32 - THIRD_BITS,
        (1 << TAG_SHIFT) - 1,
    )
}

/// `$record` gives `%tag` a new serial number and a record of `%word` and the operands `a` and `b`. `$find` reads those
/// back for `%tag`, with a `%word` of 0 if they are gone, and goes on with the step.
fn records(Layout { count, records, .. }: &Layout) -> String {
    let all = FIRST_RECORDS + LATER_RECORDS;
    let clear =
        String::from_iter((0..all).map(|it| format!("@%p st.local.u32 [%state+{}], 0; ", records + it * RECORD_SIZE)));
    let (serials, wrapped, store) = (1u32 << (32 - SERIAL_SHIFT), FIRST_RECORDS + 1, Kind::Store as u32);
    format!(
        "$record:
ld.local.u32 %n, [%state+{count}+4]; setp.eq.u32 %p, %n, 0; {clear}
shr.u32 %w, %word, {ORIGIN_SHIFT}; rem.u32 %w, %w, {LATER_RECORDS}; add.u32 %w, %w, {FIRST_RECORDS};
setp.lt.u32 %p, %n, {FIRST_RECORDS}; selp.u32 %w, %n, %w, %p; mad.wide.u32 %at, %w, {RECORD_SIZE}, %state;
add.u32 %n, %n, 1; setp.eq.u32 %p, %n, {serials}; @%p mov.u32 %n, {wrapped}; st.local.u32 [%state+{count}+4], %n;
bfi.b32 %tag, %n, %tag, {SERIAL_SHIFT}, {}; st.local.v2.u32 [%at+{records}], {{%tag, %word}};
st.local.v2.u32 [%at+{records}+8], {{%lowa, %higha}}; st.local.v2.u32 [%at+{records}+16], {{%lowb, %highb}};
bra $result;
$find:
mov.u32 %word, 0; setp.eq.u32 %p, %tag, 0; selp.u32 %n, 0, {all}, %p;
$search:
setp.eq.u32 %p, %n, 0; @%p bra $found;
sub.u32 %n, %n, 1; mad.wide.u32 %at, %n, {RECORD_SIZE}, %state; ld.local.u32 %w, [%at+{records}];
xor.b32 %w, %w, %tag; setp.ge.u32 %p, %w, {}; @%p bra $search;
ld.local.u32 %word, [%at+{records}+4];
ld.local.v2.u32 {{%lowa, %higha}}, [%at+{records}+8]; ld.local.v2.u32 {{%lowb, %highb}}, [%at+{records}+16];
$found:
setp.eq.u32 %p, %kind, {store}; @%p bra $report; bra $exchange;",
        32 - SERIAL_SHIFT,
        1 << PLACE_SHIFT,
    )
}

/// The steps `Spread` and `Shuffle`. Each lane takes `%tag` and its record from the lane `%from`.
fn collectives() -> String {
    let take = |name| format!("shfl.sync.idx.b32 %{name}, %{name}, %from, 31, %mask;");
    let take = ["tag", "word", "lowa", "higha", "lowb", "highb"].map(take).join(" ");
    format!(
        "$Spread:
setp.eq.u32 %p, %ranka, 1; vote.sync.any.pred %p, %p, %mask; selp.u32 %worst, 1, 0, %p;
setp.eq.u32 %p, %ranka, 2; vote.sync.any.pred %p, %p, %mask; @%p mov.u32 %worst, 2;
setp.eq.u32 %p, %ranka, %worst; selp.u32 %tag, %taga, 0, %p;
setp.ne.u32 %p, %tag, 0; vote.sync.ballot.b32 %w, %p, %mask; setp.eq.or.u32 %p, %w, 0, %p;
brev.b32 %w, %w; clz.b32 %w, %w; selp.u32 %from, %lane, %w, %p; bra $ranked;
$Shuffle:
mov.u32 %tag, %taga; and.b32 %highb, %highb, 31; bfe.u32 %w, %highc, 8, 5; not.b32 %v, %w; and.b32 %w, %w, %lane;
and.b32 %n, %highc, 31; and.b32 %n, %n, %v; or.b32 %n, %n, %w;
and.b32 %from, %highb, %v; or.b32 %from, %from, %w;
setp.eq.u32 %p, %detail, 2; @%p xor.b32 %from, %lane, %highb;
setp.eq.u32 %p, %detail, 1; @%p add.u32 %from, %lane, %highb;
setp.le.s32 %q, %from, %n;
setp.eq.u32 %p, %detail, 0; @%p sub.u32 %from, %lane, %highb; @%p setp.ge.s32 %q, %from, %n;
shr.u32 %w, %mask, %from; and.b32 %w, %w, 1; setp.ne.and.u32 %q, %w, 0, %q; @!%q mov.u32 %from, %lane; bra $find;
$exchange:
{take}
setp.eq.u32 %p, %from, %lane; setp.eq.or.u32 %p, %tag, 0, %p; @%p bra $result; bra $record;"
    )
}

/// The steps `Load` and `Store`. A store drops the entries that it covers, or whose last byte it is.
fn memory(Layout { report, list, .. }: &Layout, finds_infinity: bool) -> String {
    let [fixed, generic, outside] = [Addressing::Fixed, Addressing::Generic, Addressing::Outside].map(|it| it as u32);
    let [double, half, brain] = [Format::F64, Format::F16, Format::Bf16].map(|it| it as u32);
    let (load, take, fetch) = (Kind::Load as u32, earlier("%tagc"), fetch('a', finds_infinity));
    let addresses = FIRST_FIXED_KEY - 1;
    let entry = format!(
        "mad.wide.u32 %at, %n, 8, %state; ld.local.v2.u32 {{%highc, %tagc}}, [%at+{list}]; add.u32 %n, %n, 1;
shr.u32 %v, %highc, 4; and.b32 %w, %highc, 15; add.u32 %w, %w, %v;"
    );
    format!(
        "$Load: $Store:
setp.ne.u32 %p, %refc, 0; setp.eq.and.u32 %p, %highc, 0, %p; @%p bra $untagged;
shr.u32 %w, %detail, {ADDRESSING_SHIFT}; and.b32 %size, %detail, 15;
setp.eq.u32 %p, %w, {outside}; @%p bra $outside;
setp.ne.u32 %p, %w, {generic}; @%p bra $own;
mov.b64 %at, {{%lowb, %highb}}; isspacep.local %p, %at; @!%p bra $outside;
cvta.to.local.u64 %at, %at; cvt.u32.u64 %highb, %at;
$own:
add.u32 %key, %key, %highb; setp.ne.u32 %p, %w, {fixed}; @%p and.b32 %key, %key, {addresses};
add.u32 %end, %key, %size; mov.u32 %n, 0; setp.ne.u32 %p, %kind, {load}; @%p bra $keep;
$overlap:
setp.ge.u32 %p, %n, %count; @%p bra $result;
{entry}
setp.ge.u32 %p, %v, %end; setp.le.or.u32 %p, %w, %key, %p; @%p bra $overlap;
{take} bra $overlap;
$outside:
setp.eq.u32 %p, %kind, {load}; @%p bra $result;
ld.local.u64 %at, [%state+{report}+16]; setp.ne.u64 %p, %at, 0; setp.eq.or.u32 %p, %taga, 0, %p;
setp.eq.or.u32 %p, %size, 1, %p; @%p bra $untagged;
and.b32 %format, %taga, 3; setp.eq.u32 %p, %size, 2; setp.lt.and.u32 %p, %format, {half}, %p; @%p mov.u32 %format, {brain};
bfi.b32 %refa, %format, %refa, {FORMAT_SHIFT}, 2; add.u32 %end, %refa, %size;
setp.ge.u32 %p, %format, {half}; selp.u32 %size, 2, 4, %p;
setp.eq.u32 %p, %format, {double}; @%p sub.u32 %refa, %end, 8; @%p mov.u32 %size, 8;
$element:
setp.ge.u32 %p, %refa, %end; @%p bra $untagged;
{fetch}
add.u32 %refa, %refa, %size; setp.eq.u32 %p, %ranka, 0; @%p bra $element;
mov.u32 %tag, %taga; bra $find;
$report:
bfe.u32 %w, %tag, {PLACE_SHIFT}, 16; bfi.b32 %w, %ranka, %w, 16, 2; st.local.v2.u32 [%state+{report}+16], {{%word, %w}};
st.local.v4.u32 [%state+{report}], {{%lowa, %higha, %lowb, %highb}};
mov.u32 %taga, 0; mov.u32 %end, 0;
$keep:
setp.ne.u32 %q, %taga, 0; setp.eq.and.u32 %p, %count, {ENTRIES}, %q; selp.u32 %n, 1, 0, %p; mov.u32 %from, 0;
$sift:
setp.ge.u32 %p, %n, %count; @%p bra $append;
{entry}
setp.eq.u32 %p, %size, 1; @%p sub.u32 %v, %w, 1; setp.ge.u32 %p, %v, %key; setp.le.and.u32 %p, %w, %end, %p;
xor.b32 %w, %tagc, %tag; setp.lt.or.u32 %p, %w, {}, %p; @%p bra $sift;
mad.wide.u32 %at, %from, 8, %state; st.local.v2.u32 [%at+{list}], {{%highc, %tagc}}; add.u32 %from, %from, 1; bra $sift;
$append:
mov.u32 %count, %from; @!%q bra $untagged;
mad.lo.u32 %w, %key, 16, %size; mad.wide.u32 %at, %count, 8, %state; st.local.v2.u32 [%at+{list}], {{%w, %taga}};
add.u32 %count, %count, 1; bra $untagged;",
        1 << PLACE_SHIFT,
    )
}

/// Adds the routine. It takes the thread's state, the number of the first step, the line for the steps that have none, and the
/// lanes that call it together if the steps need those.
///
/// All steps end in one place. For sm_75, ptxas adds a `YIELD` to each way back to the start.
pub(super) fn add(editor: &mut Editor, layout: &Layout, finds_infinity: bool) {
    use Kind::*;
    let Layout { count, report, scratch, .. } = layout;
    let jump = |kind: Kind| format!("setp.eq.u32 %p, %kind, {}; @%p bra ${kind:?};", kind as u32);
    let jumps = [Merge, Select, Compute, Worst, Spread, Shuffle, Load, Store].map(jump).join("\n");
    let fetches = ['a', 'b', 'c', 'd'].map(|x| fetch(x, finds_infinity)).join("\n");
    let operands =
        ['a', 'b', 'c', 'd'].map(|x| format!(".reg .b32 %ref{x}, %tag{x}, %rank{x}, %high{x}, %low{x};")).join("\n");
    let parts = [arithmetic(), records(layout), collectives(), memory(layout, finds_infinity)].join("\n");
    let body = format!(
        ".reg .pred %p, %q; .reg .b64 %state, %scratch, %step, %at;
.reg .b32 %caller, %mask, %lane, %count, %kind, %key, %place, %detail, %tag, %word, %worst, %format, %size, %end, %from, %n, %v, %w;
{operands}
ld.param.b64 %state, [__cudap_state]; ld.param.b32 %w, [__cudap_first]; ld.param.b32 %caller, [__cudap_place];
ld.param.b32 %mask, [__cudap_lanes]; mov.u64 %step, {TABLE}; mad.wide.u32 %step, %w, {STEP_SIZE}, %step; mov.u32 %lane, %laneid;
add.u64 %scratch, %state, {scratch}; st.local.u64 [%scratch], 0; st.local.u64 [%state+{report}+16], 0;
ld.local.u32 %count, [%state+{count}];
$next:
ld.global.v4.u32 {{%kind, %refd, %refa, %refb}}, [%step]; ld.global.v4.u32 {{%refc, %key, %place, %detail}}, [%step+16];
mov.u32 %tag, 0;
{fetches}
{jumps}
st.local.u32 [%state+{count}], %count; ret;
{parts}
$untagged:
mov.u32 %tag, 0;
$result:
bfe.u32 %w, %refd, {TAG_SHIFT}, {TAG_SHIFT}; cvt.u64.u32 %at, %w; add.u64 %at, %at, %scratch; st.local.u32 [%at], %tag;
add.u64 %step, %step, {STEP_SIZE}; bra $next;"
    );
    let parameters =
        ".param .b64 __cudap_state, .param .b32 __cudap_first, .param .b32 __cudap_place, .param .b32 __cudap_lanes";
    editor.add_routine("", ROUTINE, parameters, &body);
}
