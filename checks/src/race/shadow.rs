//! The routines that record an access in shadow memory, and find the earlier accesses that it may race with.
//!
//! Each word of the program's has three [stamps](super::stamp): its last write, a first reader, and of the readers that are
//! concurrent with that one the farthest from it. A write that races with any reader so nearly always races with one of
//! those two, and data that many threads read needs no store after its first few.
//!
//! A launch tells the stamps of others by their serial numbers, so nothing is cleared between launches.

use cudap_agent::shadow_header::race_arena::{PAGE_BITS, PAGE_SIZE, PAGES_AT};

use super::clock::{self, Clock, UNLOCKED};
use super::judge::{self, BY_WRITE, OF_WRITE};
use super::layout::{self, GRANULE, Layout, READER, SECOND_READER};
use super::pages;
use super::report::Cause;
use super::stamp::*;
use super::thread::*;
use crate::address::{RESERVED_SHARED, SHARED_MASK};
use crate::editor::{Editor, report};
use crate::plan::SITE_SHIFT;

/// Each takes the thread's state, a generic address, `how`, the number of a line, and a stamp that the
/// [inline code](super::inline) of a write has replaced, or 0. Last comes the site at which it reports a race. That of a warning is the next.
pub(super) const READ: &str = "__cudap_check_race_read";
pub(super) const WRITE: &str = "__cudap_check_race_write";
/// Gives a write that was in flight the present clock.
pub(super) const LAND: &str = "__cudap_check_race_land";
/// `how` is the access's kind, these bits, and its size.
pub(super) const OBSERVES: u32 = 8;
pub(super) const IS_IN_FLIGHT: u32 = 16;
pub(super) const TESTS: u32 = 32;
pub(super) const SIZE_SHIFT: u32 = 8;

/// Puts the address of the first word's stamps in `%cell`, and the size of a word in `%word`. It scales `%size`.
fn locate(Layout { global, shared, .. }: Layout) -> String {
    format!(
        "isspacep.global %p, %address; @%p bra $global;
isspacep.shared %p, %address; ld.local.u64 %cell, [%s+{SHARED}]; setp.ne.and.u64 %p, %cell, 0, %p; @!%p bra $out;
cvt.u32.u64 %offset, %address; and.b32 %offset, %offset, {SHARED_MASK}; mov.u32 %b, %total_smem_size; add.u32 %b, %b, {RESERVED_SHARED};
setp.ge.u32 %p, %offset, %b; @%p bra $out;
{} {} mov.u32 %word, {}; mov.u32 %count, 0; bra $placed;
$global:
mov.u64 %want, %address; {} {} mov.u32 %word, {}; cvt.u32.u64 %offset, %want; and.b32 %offset, %offset, {last};
ld.local.v2.u64 {{%cell, %x}}, [%s+{ARENA}]; mov.b64 {{%pages, %window}}, %x; shr.u64 %want, %want, {PAGE_BITS}; cvt.u32.u64 %index, %want;
{find_ticket}
sub.u32 %a, %pages, 1; and.b32 %index, %index, %a; mad.wide.u32 %cell, %index, {PAGE_SIZE}, %cell; add.u64 %cell, %cell, {PAGES_AT};
$placed:
max.u32 %size, %size, 1; and.b32 %a, %offset, {}; add.u32 %a, %a, %size; setp.gt.u32 %p, %a, {GRANULE}; @%p bra $out; {}",
        shared.scale("%offset", 32),
        shared.scale("%size", 32),
        shared.word_size,
        global.scale("%want", 64),
        global.scale("%size", 32),
        global.word_size,
        GRANULE - 1,
        layout::cell("%cell", "%cell", "%offset", "%a"),
        last = (1 << PAGE_BITS) - 1,
        find_ticket = pages::find_ticket(),
    )
}

/// Puts the distance of the thread that left `stamp` in `result`. A thread's own write is as far as its warp's while in flight.
fn distance(stamp: &str, result: &str, clock: Clock) -> String {
    format!(
        "mov.b64 {{%c, %a}}, {stamp}; shr.u32 %a, %a, {SERIAL_SHIFT}; shr.u32 %c, %c, {CLOCK_SHIFT};
sub.u32 %b, %a, %first; setp.lt.u32 %p, %b, %count; selp.b32 {result}, {IN_GRID}, 0, %p;
sub.u32 %b, %a, %block; setp.lt.u32 %p, %b, %threads; and.b32 %b, %synced, {}; setp.lt.u32 %q, %c, %b; @%p selp.b32 {result}, 0, {IN_BLOCK}, %q;
xor.b32 %a, %a, %me; setp.lt.u32 %p, %a, 32; setp.lt.u32 %q, %c, %synced; @%p selp.b32 {result}, 0, {IN_WARP}, %q;
setp.eq.u32 %p, %a, 0; setp.ne.and.u32 %p, %c, {IN_FLIGHT}, %p; @%p mov.u32 {result}, 0;",
        clock.high()
    )
}

/// Has the judge look at `stamp`, if that is concurrent and has any of the same bytes.
fn compare(stamp: &str, directions: u32, next: &str, clock: Clock) -> String {
    format!(
        "{} mov.b64 {{%c, %a}}, {stamp}; and.b32 %a, %a, %bytes; setp.eq.u32 %p, %a, 0; setp.eq.or.u32 %p, %far, 0, %p; @%p bra {next};
or.b32 %far, %far, {directions}; call (%cause), {}, (%s, %address, {stamp}, %low, %far); setp.ne.u32 %p, %cause, 0; @%p bra $out;
{next}:",
        distance(stamp, "%far", clock),
        judge::ROUTINE
    )
}

/// A routine that runs `start`, and then `each_word` with the two halves of its own stamp in `%low` and `%high`.
fn add_routine(editor: &mut Editor, name: &str, layout: Layout, start: &str, each_word: &str) {
    let (locate, for_stamp) = (locate(layout), layout.clock.for_stamp("%low", "%a"));
    let body = format!(
        ".reg .pred %p, %q;
.reg .b32 %a, %b, %c, %how, %place, %cause, %me, %first, %count, %block, %threads, %synced, %flags, %kind, %low, %high;
.reg .b32 %size, %bytes, %offset, %index, %step, %pages, %window, %word, %far, %apart, %at;
.reg .b64 %s, %address, %want, %cell, %mine, %write, %x, %y;
ld.param.b64 %s, [__cudap_s]; ld.param.b64 %address, [__cudap_a]; ld.param.b32 %how, [__cudap_h]; ld.param.b32 %place, [__cudap_p];
mov.u32 %cause, 0; ld.local.v2.u32 {{%me, %low}}, [%s+{SERIAL}]; setp.eq.u32 %p, %me, 0; @%p bra $return;
{orders}
ld.local.v4.u32 {{%first, %count, %block, %threads}}, [%s+{LAUNCH}]; shr.u32 %size, %how, {SIZE_SHIFT}; {locate}
ld.local.v2.u32 {{%synced, %flags}}, [%s+{WARP_SYNCED}]; and.b32 %a, %low, {high}; max.u32 %synced, %synced, %a; and.b32 %kind, %how, {KIND_MASK};
{for_stamp} {start}
shr.u32 %a, %flags, {LOCK_SHIFT}; setp.le.u32 %p, %kind, {volatile}; @%p max.u32 %kind, %kind, %a;
setp.gt.u32 %p, %place, {MAX_PLACE}; @%p mov.u32 %place, 0;
shl.b32 %low, %low, {CLOCK_SHIFT}; mad.lo.u32 %low, %place, {per_place}, %low; or.b32 %low, %low, %kind;
min.u32 %a, %size, 4; shl.b32 %bytes, 1, %a; sub.u32 %bytes, %bytes, 1; and.b32 %a, %offset, 3; shl.b32 %bytes, %bytes, %a; and.b32 %bytes, %bytes, 15;
mad.lo.u32 %high, %me, {per_serial}, %bytes; neg.s32 %a, %word; cvt.s64.s32 %x, %a; and.b64 %address, %address, %x; mov.u32 %at, 0;
$word:
.pragma \"nounroll\";
{each_word}
add.u32 %at, %at, 4; setp.ge.u32 %p, %at, %size; @%p bra $out;
mad.wide.u32 %address, %word, 1, %address; add.u64 %cell, %cell, 8; bra $word;
$out:
and.b32 %a, %how, {OBSERVES}; setp.eq.u32 %p, %a, 0; @%p bra $judged;
ld.param.b64 %address, [__cudap_a]; ld.local.u64 %x, [%s+{OBSERVED}]; and.b32 %a, %how, {TESTS}; setp.ne.u32 %p, %a, 0;
setp.ne.and.u64 %p, %x, %address, %p; @%p st.local.v2.u64 [%s+{OBSERVED}], {{%address, %x}};
ld.local.u32 %flags, [%s+{FLAGS}]; and.b32 %flags, %flags, {IS_FENCED}; or.b32 %flags, %flags, {HAS_ACQUIRED}; st.local.u32 [%s+{FLAGS}], %flags;
$judged:
setp.eq.u32 %p, %cause, 0; @%p bra $return;
ld.param.b32 %a, [__cudap_w]; setp.eq.u32 %p, %cause, {warning}; @%p add.u32 %a, %a, {per_site};
ld.local.v2.u64 {{%address, %x}}, [%s+{FOUND}]; ld.local.u64 %y, [%s+{details_at}]; {report}
$return:
ret;",
        orders = if layout.has_orders { String::new() } else { clear_orders("%s") },
        warning = Cause::WarpSynchronous as u32,
        per_site = 1 << SITE_SHIFT,
        details_at = FOUND + 16,
        report = report("%a", ["%address", "%x", "%y"]),
        volatile = Kind::Volatile as u32,
        per_place = 1 << PLACE_SHIFT,
        per_serial = 1 << SERIAL_SHIFT,
        high = layout.clock.high(),
    );
    let parameters = ".param .b64 __cudap_s, .param .b64 __cudap_a, .param .b32 __cudap_h, .param .b32 __cudap_p, .param .b64 __cudap_o, .param .b32 __cudap_w";
    editor.add_routine("", name, parameters, &body);
}

/// Each access leaves its own stamp before it looks for the other's, so that one of two at the same time sees the other.
fn add_read(editor: &mut Editor, layout @ Layout { clock, .. }: Layout) {
    let (to_first, to_second) = (distance("%x", "%far", clock), distance("%y", "%apart", clock));
    let each_word = format!(
        "mov.b64 %mine, {{%low, %high}}; ld.global.cg.u64 %x, [%cell+{READER}]; ld.global.cg.u64 %write, [%cell];
xor.b64 %y, %x, %mine; and.b64 %y, %y, {but_place:#x}; setp.eq.u64 %p, %y, 0; @%p bra $recorded;
{to_first} setp.ne.u32 %p, %far, 0; @%p bra $concurrent;
atom.global.cas.b64 %y, [%cell+{READER}], %x, %mine; setp.eq.u64 %p, %y, %x; @%p bra $changed;
mov.u64 %x, %y; {to_first}
$concurrent:
ld.global.cg.u64 %y, [%cell+{SECOND_READER}]; {to_second}
cvt.u32.u64 %a, %y; bfe.u32 %a, %a, {TAG_SHIFT}, {TAG_BITS}; setp.ne.u32 %p, %apart, 0; selp.b32 %apart, %a, 0, %p;
and.b32 %a, %flags, {HAS_ACQUIRED}; add.u32 %a, %a, %far; setp.le.u32 %p, %a, %apart; @%p bra $recorded;
mad.lo.u32 %a, %far, {per_tag}, %low; mov.b64 %y, {{%a, %high}}; st.global.cg.u64 [%cell+{SECOND_READER}], %y;
$changed:
ld.global.cg.u64 %write, [%cell];
$recorded:
{}",
        compare("%write", OF_WRITE, "$next", clock),
        but_place = !(u64::from(MAX_PLACE) << PLACE_SHIFT),
        per_tag = 1 << TAG_SHIFT,
    );
    add_routine(editor, READ, layout, "", &each_word);
}

fn add_write(editor: &mut Editor, layout @ Layout { clock, .. }: Layout) {
    // A flag or an atomic may give a lock back.
    let start = format!(
        "and.b32 %a, %flags, {IS_FENCED}; setp.ne.u32 %p, %a, 0; setp.eq.and.u32 %p, %kind, {volatile}, %p; @%p mov.u32 %kind, {flag};
shr.u32 %a, %flags, {LOCK_SHIFT}; setp.ne.u32 %p, %a, 0; setp.ge.and.u32 %p, %kind, {flag}, %p; @!%p bra $held;
ld.local.u64 %y, [%s+{OBSERVED}]; setp.ne.u64 %p, %y, %address; @%p bra $held;
.reg .b64 %arena, %record, %key; ld.local.u64 %arena, [%s+{ARENA}]; {record} st.global.cg.u64 [%record+{UNLOCKED}], %address;
$held:
setp.ge.u32 %p, %kind, {flag}; selp.b32 %a, {HAS_ACQUIRED}, {kept}, %p; setp.eq.u32 %p, %kind, {flag}; @%p or.b32 %a, %a, {IS_FENCED};
and.b32 %a, %a, %flags;
setp.ne.u32 %p, %a, %flags; @%p st.local.u32 [%s+{FLAGS}], %a;
and.b32 %a, %how, {IS_IN_FLIGHT}; setp.ne.u32 %p, %a, 0; @%p mov.u32 %low, {IN_FLIGHT};",
        volatile = Kind::Volatile as u32,
        flag = Kind::Flag as u32,
        record = clock::record("%me", "%low"),
        kept = !(IS_FENCED | HAS_JUST_LOCKED),
    );
    let each_word = format!(
        "shr.u32 %index, %at, 2; mul.lo.u32 %index, %index, %word; add.u32 %step, %index, %word; mov.u32 %c, 0;
shr.u32 %b, %how, {SIZE_SHIFT}; min.u32 %b, %b, %word; min.u32 %b, %b, 4; shl.b32 %b, %b, 3;
$piece:
.pragma \"nounroll\";
and.b32 %a, %index, -4; mad.wide.u32 %x, %a, 1, %s; ld.local.u32 %a, [%x+{VALUE}]; and.b32 %far, %index, 3; shl.b32 %far, %far, 3;
bfe.u32 %a, %a, %far, %b; add.u32 %c, %c, %a; mul.lo.u32 %c, %c, {HASH}; add.u32 %index, %index, 4; setp.lt.u32 %p, %index, %step; @%p bra $piece;
shr.u32 %c, %c, {}; bfi.b32 %low, %c, %low, {TAG_SHIFT}, {TAG_BITS}; mov.b64 %mine, {{%low, %high}};
atom.global.exch.b64 %write, [%cell], %mine; ld.global.cg.u64 %y, [%cell+{READER}];
ld.param.b64 %x, [__cudap_o]; setp.eq.u64 %p, %x, 0; @%p bra $last; {} {}
mov.b64 {{%c, %a}}, %y; shr.u32 %a, %a, {SERIAL_SHIFT}; setp.lt.u32 %p, %a, %first; @%p bra $next;
{} ld.global.cg.u64 %y, [%cell+{SECOND_READER}]; {}",
        32 - TAG_BITS,
        compare("%x", BY_WRITE | OF_WRITE, "$last", clock),
        compare("%write", BY_WRITE | OF_WRITE, "$readers", clock),
        compare("%y", BY_WRITE, "$other", clock),
        compare("%y", BY_WRITE, "$next", clock),
    );
    add_routine(editor, WRITE, layout, &start, &each_word);
}

fn add_land(editor: &mut Editor, layout: Layout) {
    let each_word = format!(
        "ld.global.cg.u64 %x, [%cell]; mov.b64 {{%c, %a}}, %x; shr.u32 %b, %c, {CLOCK_SHIFT};
setp.eq.u32 %p, %a, %high; setp.eq.and.u32 %p, %b, {IN_FLIGHT}, %p; bfi.b32 %c, %c, %low, 0, {CLOCK_SHIFT};
mov.b64 %mine, {{%c, %a}}; @%p atom.global.cas.b64 %y, [%cell], %x, %mine;"
    );
    add_routine(editor, LAND, layout, "", &each_word);
}

pub(super) fn add(editor: &mut Editor, layout: Layout) {
    judge::add(editor);
    add_read(editor, layout);
    add_write(editor, layout);
    if layout.has_copies {
        add_land(editor, layout);
    }
}
