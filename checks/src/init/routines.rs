//! The functions that the check's code calls. Each takes generic addresses, and last the address of the thread's state.
//!
//! None has a volatile load, nor one that passes the cache by. Either has ptxas add a `YIELD`, which lets a warp's lanes drift
//! apart. A fence empties the cache instead.

use std::fmt::Display;

use cudap_agent::shadow_header::init_area::{PAGE_BITS, SPOILED_AT, UNWRITTEN};

use super::origins::{self, GLOBAL, LOCAL, SHARED};
use super::shadow::{self, AREA, BASE, LIMIT, SCRATCH};
use super::tokens::COPIED;
use super::{Layout, blocks, frames};
use crate::address::SHARED_MASK;
use crate::editor::{Editor, report};
use crate::thread_state::STATE;

/// `(address, shape, place)`: gives a token for each element that is loaded, in the bytes of a word.
pub const READ: &str = "__cudap_check_init_read";
/// `(address, shape, tokens)`: marks the elements that are stored. Gives the token of a computed one that goes to global memory.
pub const WRITE: &str = "__cudap_check_init_write";
/// `(target, source or 0, size, class, place)`: marks the target of a copy.
pub const COPY: &str = "__cudap_check_init_copy";
/// `(token, site)`: reports a use of the value with this token.
pub const USE: &str = "__cudap_check_init_use";
/// `(shadow, size, space)`: gives 1 if a mark of unwritten bytes there can be relied on.
const CONFIRM: &str = "__cudap_check_init_confirm";

/// An access of `size` bytes in `count` elements, and the class of its load, in one word.
pub fn shape(size: u64, count: usize, class: u32) -> u32 {
    (size as u32 / count as u32) | (count as u32) << 8 | class << 16
}

/// Takes a shape apart.
const UNPACK: &str = ".reg .b32 %cdiunit, %cdicount, %cdiclass, %cdiindex, %cdileft, %cditoken;
and.b32 %cdiunit, %cdishape, 255; bfe.u32 %cdicount, %cdishape, 8, 8; shr.u32 %cdiclass, %cdishape, 16; mov.u32 %cdiindex, 0;";

/// For the generic address in `%cdia`: sets `%cdispace`, leaves the address in that space in `%cdia`, and puts the generic
/// address of its shadow in `%cdis`, or 0.
fn locate(layout: Layout) -> String {
    let shared = match layout.follows_shared {
        true => format!("{} cvt.u32.u64 %cdiw, %cdia; {}", shadow::find_block(), shadow::of_shared(1, "$cudap_none")),
        false => "bra $cudap_none;".into(),
    };
    format!(
        "{{ isspacep.local %cdip, %cdia; @%cdip bra $cudap_local;
isspacep.shared %cdip, %cdia; @%cdip bra $cudap_shared;
mov.u32 %cdispace, {GLOBAL}; {} bra $cudap_found;
$cudap_shared: mov.u32 %cdispace, {SHARED}; cvta.to.shared.u64 %cdia, %cdia; {shared} cvt.u64.u32 %cdia, %cdiw; bra $cudap_found;
$cudap_local: mov.u32 %cdispace, {LOCAL}; cvta.to.local.u64 %cdia, %cdia; cvt.u32.u64 %cdiw, %cdia; cvt.u64.u32 %cdia, %cdiw;
{} bra $cudap_found;
$cudap_none: mov.u64 %cdis, 0;
$cudap_found: }}",
        shadow::of_global(1, "$cudap_none"),
        frames::find(layout, "$cudap_none")
    )
}

/// The shadow of global memory may be stale in this multiprocessor's cache, and that of shared memory may be another block's.
fn confirm() -> String {
    format!(
        "membar.gl; setp.eq.u32 %cdip, %cdiown, {SHARED}; @%cdip bra $cudap_shared;
ld.global.u32 %cdiw, [{AREA}+{SPOILED_AT}]; setp.ne.u32 %cdip, %cdiw, 0; @%cdip bra $cudap_out;
and.b64 %cdix, %cdishadow, -8; ld.global.u64 %cdix, [%cdix]; not.b64 %cdix, %cdix;
cvt.u32.u64 %cdiw, %cdishadow; and.b32 %cdiw, %cdiw, 7; shl.b32 %cdiw, %cdiw, 3; min.u32 %cdiv, %cdiunit, 8; shl.b32 %cdiv, %cdiv, 3;
bfe.u64 %cdix, %cdix, %cdiw, %cdiv; setp.ne.u64 %cdip, %cdix, 0; @%cdip bra $cudap_out; bra $cudap_yes;
$cudap_shared: {}
$cudap_yes: mov.u32 %cdiresult, 1;",
        blocks::require_owner("%cdishadow", "$cudap_out")
    )
}

/// Goes to `otherwise` unless [`CONFIRM`] agrees.
fn require(shadow: &str, size: &str, space: impl Display, otherwise: &str) -> String {
    format!(
        "call (%cdiw), {CONFIRM}, ({shadow}, {size}, {space}, {STATE}); setp.eq.u32 %cdip, %cdiw, 0; @%cdip bra {otherwise};"
    )
}

/// An element is unwritten only if all of its bytes are, since the others may be padding.
fn read(layout: Layout) -> String {
    let reserved = match layout.has_reserved_shared {
        true => format!(
            "cvt.u32.u64 %cdiw, %cdia; mov.u32 %cdiv, %reserved_smem_offset_begin; sub.u32 %cdiw, %cdiw, %cdiv;
and.b32 %cdiw, %cdiw, {SHARED_MASK}; mov.u32 %cdiv, %reserved_smem_offset_cap; setp.lt.u32 %cdip, %cdiw, %cdiv;
setp.eq.and.u32 %cdip, %cdispace, {SHARED}, %cdip; @%cdip bra $cudap_next;"
        ),
        false => String::new(),
    };
    format!(
        "{UNPACK} .reg .b64 %cdibyte; {} setp.eq.u64 %cdip, %cdis, 0; @%cdip bra $cudap_out;
$cudap_element: mov.u32 %cditoken, {UNWRITTEN}; mov.u64 %cdibyte, %cdis; mov.u32 %cdileft, %cdiunit;
$cudap_byte: ld.u8 %cdiw, [%cdibyte]; min.u32 %cditoken, %cditoken, %cdiw; setp.eq.u32 %cdip, %cditoken, 0; @%cdip bra $cudap_next;
add.u64 %cdibyte, %cdibyte, 1; sub.u32 %cdileft, %cdileft, 1; setp.ne.u32 %cdip, %cdileft, 0; @%cdip bra $cudap_byte;
setp.eq.u32 %cdip, %cdispace, {LOCAL}; @%cdip bra $cudap_unwritten; {reserved} {}
$cudap_unwritten: setp.ne.u32 %cdip, %cditoken, {UNWRITTEN}; @%cdip bra $cudap_known;
{} or.b32 %cditoken, %cdiclass, {COPIED};
$cudap_known: cvt.u64.u32 %cdix, %cditoken; shl.b32 %cdiw, %cdiindex, 3; shl.b64 %cdix, %cdix, %cdiw; or.b64 %cdiresult, %cdiresult, %cdix;
$cudap_next: add.u32 %cdiindex, %cdiindex, 1; setp.ge.u32 %cdip, %cdiindex, %cdicount; @%cdip bra $cudap_out;
cvt.u64.u32 %cdix, %cdiunit; add.u64 %cdis, %cdis, %cdix; add.u64 %cdia, %cdia, %cdix; bra $cudap_element;",
        locate(layout),
        require("%cdis", "%cdiunit", "%cdispace", "$cudap_next"),
        origins::note(layout, ["%cdiclass", "%cdispace", "%cdia", "%cdiunit", "%cdiplace"])
    )
}

/// A copy of unwritten bytes leaves the shadow of global memory as it is, since the host may be marking that as written.
fn write(layout: Layout) -> String {
    format!(
        "{UNPACK} .reg .b64 %cdibyte; {}
$cudap_element: shl.b32 %cdiw, %cdiindex, 3; shr.u64 %cdix, %cditokens, %cdiw; cvt.u32.u64 %cditoken, %cdix; and.b32 %cditoken, %cditoken, 255;
setp.eq.u32 %cdip, %cditoken, 0; setp.eq.or.u32 %cdip, %cdispace, {LOCAL}, %cdip; @%cdip bra $cudap_mark;
setp.eq.u32 %cdip, %cdispace, {SHARED}; @%cdip bra $cudap_carry;
setp.ge.u32 %cdip, %cditoken, {COPIED}; @%cdip bra $cudap_next;
mov.u32 %cdiresult, %cditoken; mov.u32 %cditoken, 0; bra $cudap_mark;
$cudap_carry: setp.eq.u64 %cdip, %cdis, 0; @%cdip bra $cudap_out; {}
$cudap_mark: setp.eq.u64 %cdip, %cdis, 0; @%cdip bra $cudap_next;
mov.u64 %cdibyte, %cdis; mov.u32 %cdileft, %cdiunit; mul.lo.u32 %cditoken, %cditoken, 0x01010101;
cvt.u32.u64 %cdiw, %cdis; or.b32 %cdiw, %cdiw, %cdiunit; and.b32 %cdiw, %cdiw, 3; setp.ne.u32 %cdip, %cdiw, 0; @%cdip bra $cudap_byte;
$cudap_word: st.u32 [%cdibyte], %cditoken; add.u64 %cdibyte, %cdibyte, 4; sub.u32 %cdileft, %cdileft, 4;
setp.ne.u32 %cdip, %cdileft, 0; @%cdip bra $cudap_word; bra $cudap_next;
$cudap_byte: st.u8 [%cdibyte], %cditoken; add.u64 %cdibyte, %cdibyte, 1; sub.u32 %cdileft, %cdileft, 1;
setp.ne.u32 %cdip, %cdileft, 0; @%cdip bra $cudap_byte;
$cudap_next: add.u32 %cdiindex, %cdiindex, 1; setp.ge.u32 %cdip, %cdiindex, %cdicount; @%cdip bra $cudap_out;
cvt.u64.u32 %cdix, %cdiunit; setp.ne.u64 %cdip, %cdis, 0; @%cdip add.u64 %cdis, %cdis, %cdix; bra $cudap_element;",
        locate(layout),
        require("%cdis", "%cdiunit", SHARED, "$cudap_out")
    )
}

/// Goes through the copy in parts that stay within a page on each side. Addresses and sizes are multiples of 4. The state is
/// carried from global into shared memory, and the note names the first byte that is unwritten.
fn copy(layout: Layout) -> String {
    let (locate, page) = (locate(layout), 1u64 << PAGE_BITS);
    let clamp = |address: &str| {
        format!(
            "cvt.u32.u64 %cdiw, {address}; and.b32 %cdiw, %cdiw, {}; sub.u32 %cdiw, {page}, %cdiw; min.u32 %cdileft, %cdileft, %cdiw;",
            page - 1
        )
    };
    format!(
        ".reg .pred %cdinoted, %cdicarries; .reg .b32 %cdileft, %cdiz<4>, %cditoken; .reg .b64 %cdito, %cdifrom, %cdiread;
setp.ne.u32 %cdinoted, %cdisize, %cdisize; or.b32 %cditoken, %cdiclass, {COPIED}; mul.lo.u32 %cditoken, %cditoken, 0x01010101;
cvt.u32.u64 %cdiw, %cditarget; cvt.u32.u64 %cdiv, %cdisource; or.b32 %cdiw, %cdiw, %cdiv; or.b32 %cdiw, %cdiw, %cdisize;
and.b32 %cdiw, %cdiw, 3; setp.ne.u32 %cdip, %cdiw, 0; @%cdip bra $cudap_out;
$cudap_part: setp.eq.u32 %cdip, %cdisize, 0; @%cdip bra $cudap_end;
mov.u32 %cdileft, %cdisize; {} {} mov.u64 %cdifrom, 0; mov.u64 %cdiread, %cdisource;
mov.u64 %cdia, %cdisource; {locate} setp.eq.u32 %cdip, %cdispace, {GLOBAL}; @%cdip mov.u64 %cdifrom, %cdis;
mov.u64 %cdia, %cditarget; {locate} mov.u64 %cdito, %cdis;
cvt.u64.u32 %cdix, %cdileft; add.u64 %cditarget, %cditarget, %cdix; setp.ne.u64 %cdip, %cdisource, 0; @%cdip add.u64 %cdisource, %cdisource, %cdix;
sub.u32 %cdisize, %cdisize, %cdileft; setp.eq.u64 %cdip, %cdito, 0; @%cdip bra $cudap_part;
setp.eq.u32 %cdip, %cdispace, {SHARED}; setp.ne.and.u64 %cdicarries, %cdifrom, 0, %cdip;
cvt.u32.u64 %cdiw, %cdia; sub.u32 %cdiw, {LIMIT}, %cdiw; @%cdip min.u32 %cdileft, %cdileft, %cdiw;
$cudap_step: setp.eq.u32 %cdip, %cdileft, 0; @%cdip bra $cudap_part;
or.b64 %cdix, %cdito, %cdiread; cvt.u32.u64 %cdiw, %cdix; or.b32 %cdiw, %cdiw, %cdileft; and.b32 %cdiw, %cdiw, 15;
setp.ne.u32 %cdip, %cdiw, 0; @%cdip bra $cudap_word;
@!%cdicarries bra $cudap_wide; ld.global.v4.u32 {{%cdiz0, %cdiz1, %cdiz2, %cdiz3}}, [%cdifrom];
or.b32 %cdiz0, %cdiz0, %cdiz1; or.b32 %cdiz0, %cdiz0, %cdiz2; or.b32 %cdiz0, %cdiz0, %cdiz3; setp.ne.u32 %cdip, %cdiz0, 0; @%cdip bra $cudap_word;
$cudap_wide: st.global.v4.u32 [%cdito], {{0, 0, 0, 0}}; mov.u32 %cdiv, 16; bra $cudap_moved;
$cudap_word: mov.u32 %cdiz0, 0; @%cdicarries ld.global.u32 %cdiz0, [%cdifrom]; setp.eq.u32 %cdip, %cdiz0, 0; @%cdip bra $cudap_store;
mov.u32 %cdiz0, 0; {} {} mov.u32 %cdiz0, %cditoken;
@%cdinoted bra $cudap_store; {} setp.eq.u32 %cdinoted, %cdisize, %cdisize;
$cudap_store: st.global.u32 [%cdito], %cdiz0; mov.u32 %cdiv, 4;
$cudap_moved: cvt.u64.u32 %cdix, %cdiv; add.u64 %cdito, %cdito, %cdix; add.u64 %cdifrom, %cdifrom, %cdix; add.u64 %cdiread, %cdiread, %cdix;
sub.u32 %cdileft, %cdileft, %cdiv; bra $cudap_step;
$cudap_end: membar.cta;",
        clamp("%cditarget"),
        clamp("%cdisource"),
        require("%cdifrom", "4", GLOBAL, "$cudap_store"),
        require("%cdito", "4", SHARED, "$cudap_store"),
        origins::note(layout, ["%cdiclass", &GLOBAL.to_string(), "%cdiread", "4", "%cdiplace"])
    )
}

/// Adds a routine that has each parameter in a register, and returns `%cdiresult` if `result` has bits. That starts as 0, and
/// nothing is done while there is no area.
fn define(editor: &mut Editor, (name, result): (&str, u32), parameters: &[(&str, u32)], body: &str) {
    let all = || parameters.iter().copied().chain([(STATE, 64)]).zip(0..);
    let list: Vec<_> = all().map(|((_, bits), index)| format!(".param .b{bits} __cudap_p{index}")).collect();
    let loads =
        all().map(|((own, bits), index)| format!(".reg .b{bits} {own}; ld.param.b{bits} {own}, [__cudap_p{index}];"));
    let [declaration, start, end] = match result {
        0 => Default::default(),
        bits => [
            format!("(.param .b{bits} __cudap_r)"),
            format!(".reg .b{bits} %cdiresult; mov.b{bits} %cdiresult, 0;"),
            format!("st.param.b{bits} [__cudap_r], %cdiresult;"),
        ],
    };
    let body = format!(
        "{}\n{SCRATCH} .reg .b64 {AREA}, {BASE}; .reg .b32 {LIMIT}, %cdispace; {start}
{} setp.eq.u64 %cdip, {AREA}, 0; @%cdip bra $cudap_out;\n{body}\n$cudap_out: {end} ret;",
        String::from_iter(loads),
        shadow::find_area()
    );
    editor.add_routine(&declaration, name, &list.join(", "), &body);
}

pub fn add(editor: &mut Editor, layout: Layout) {
    let (address, shape, place) = (("%cdiaddress", 64), ("%cdishape", 32), ("%cdiplace", 32));
    let at_address = |body: String| format!("mov.u64 %cdia, %cdiaddress; {body}");
    define(editor, (CONFIRM, 32), &[("%cdishadow", 64), ("%cdiunit", 32), ("%cdiown", 32)], &confirm());
    define(editor, (READ, 64), &[address, shape, place], &at_address(read(layout)));
    define(editor, (WRITE, 32), &[address, shape, ("%cditokens", 64)], &at_address(write(layout)));
    let sides = [("%cditarget", 64), ("%cdisource", 64), ("%cdisize", 32), ("%cdiclass", 32), place];
    if editor.statements().iter().any(|at| at.statement.operation() == "cp") {
        define(editor, (COPY, 0), &sides, &copy(layout));
    }
    let note = origins::look_up(layout, "%cditoken");
    let line =
        layout.computed_at.map_or("mov.u64 %cdix, 0;".into(), |at| format!("ld.local.u32 %cdix, [{STATE}+{at}];"));
    let report = report("%cdisite", ["%cdia", "%cdix", "0"]);
    let body = format!("and.b32 %cditoken, %cditoken, {}; {note} {line} {report}", COPIED - 1);
    define(editor, (USE, 0), &[("%cditoken", 32), ("%cdisite", 32)], &body);
}
