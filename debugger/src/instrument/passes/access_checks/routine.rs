//! The routine that an access check calls when it cannot tell at once that an access is right and unwatched.
//!
//! It looks in the table's lists and in the module's own. If the access is in neither, it leaves a record on its stack
//! and traps, and then starts again: by then the debugger has allowed the address or silenced the site. Last, while
//! any data breakpoint is set, it runs the code that looks for those. Another check's report is only the trap, with three words
//! of its own in the record.
//!
//! An access that has left the bounds of a kernel's parameter is not looked up in the table, unless the table has the byte before
//! those bounds or the one after. A program may offset a pointer and take that away in its indices, or map an array in parts.
//!
//! Its address is taken, so that ptxas neither inlines it nor makes it share the caller's seven predicates.
//!
//! It has no volatile load. In a loop, one has ptxas add a `YIELD`, which lets lanes that wait for the caller's others go
//! on alone. Code that was built with `-G` then hangs at a cooperative group's barrier.

use cudap_agent::table::{PAGE_BITS, SLOT_SIZE};
use cudap_checks::allocations;

use super::layout::*;
use super::request::Request;
use crate::instrument::shared_memory::{RESERVED_SHARED, SHARED_MASK, reserved_shared};
use crate::instrument::source::Source;
use crate::instrument::wait;
use crate::symbols::INJECTED_ROUTINE;

/// How far an address is shifted before the table's mask is applied.
pub(crate) const SLOT_SHIFT: u32 = PAGE_BITS - SLOT_SIZE.ilog2();

/// A word for its size, and one for the barrier.
const WORKSPACE_SIZE: u64 = 8;

/// Goes to `$cudap_watch` if the access is inside one of `%cdgc` sorted ranges at `%cdgl`.
fn search(name: &str) -> String {
    format!(
        "$cudap_{name}:
setp.eq.u32 %cdgp, %cdgc, 0; @%cdgp bra $cudap_not_{name};
shr.u32 %cdgw, %cdgc, 1; mad.wide.u32 %cdgt, %cdgw, 16, %cdgl; ld.global.v2.u64 {{%cdgu, %cdgv}}, [%cdgt];
setp.ge.u64 %cdgq, %cdga, %cdgu; setp.le.and.u64 %cdgp, %cdge, %cdgv, %cdgq; @%cdgp bra $cudap_watch;
add.u64 %cdgt, %cdgt, 16; selp.u64 %cdgl, %cdgt, %cdgl, %cdgq;
sub.u32 %cdgc, %cdgc, %cdgw; sub.u32 %cdgc, %cdgc, 1; selp.u32 %cdgc, %cdgc, %cdgw, %cdgq; bra $cudap_{name};
$cudap_not_{name}:"
    )
}

/// The routine, for a control block whose sites' words are at `sites_at`. `loc` is a `.loc` for it, or nothing.
pub fn text(source: &Source, request: &Request, sites_at: u64, loc: &str) -> String {
    let (size_mask, Request { bounds, watch_code, reports }) = ((1u64 << OBJECT_SHIFT) - 1, request);
    let names = |register: &str| source.ptx.code().contains(register);
    // Before sm_90 the driver's shared memory follows the block's own, and is allowed only in a module that names it.
    let reserved =
        if names("%reserved_smem") { RESERVED_SHARED } else { reserved_shared(source.symbols.cubin().arch()) };
    let has_clusters = source.target >= 90;
    // Only then can a generic address point at a kernel's parameter.
    let has_parameter_window = source.ptx.version() >= Some((7, 7)) && source.target >= 70;
    // A grid that synchronises uses memory of the driver's, which a debugger cannot read. These registers point at it.
    let has_workspace = names("%envreg");
    let shared = if has_clusters { "shared::cluster" } else { "shared" };
    let skip_unless = |is_checked| if is_checked { "" } else { "bra $cudap_watch;" };
    let (unless_shared, unless_global) = (skip_unless(bounds.shared), skip_unless(bounds.global));
    let parameter = if has_parameter_window { "isspacep.param %cdgp, %cdga; @%cdgp bra $cudap_out;" } else { "" };
    let workspace = match has_workspace {
        true => format!(
            "mov.u32 %cdgw, %envreg2; mov.u32 %cdgc, %envreg1; mov.b64 %cdgt, {{%cdgw, %cdgc}}; setp.ne.u64 %cdgq, %cdgt, 0; \
             sub.u64 %cdgt, %cdga, %cdgt; setp.lt.and.u64 %cdgp, %cdgt, {WORKSPACE_SIZE}, %cdgq; @%cdgp bra $cudap_out;"
        ),
        false => String::new(),
    };
    let alone = format!("st.volatile.global.u32 [{VARIABLE}+{ON_AT}], 0; bra $cudap_out;");
    let await_debugger = wait::for_debugger(&format!("{VARIABLE}+{MAILBOX_AT}"), "$cudap_again", &alone);
    let [report_begins, report_ends] = ["suspect", "out"].map(|label| match reports {
        Some(_) => {
            format!(" and.b32 %cdgw, %cdgh, {REPORT_BIT}; setp.ne.u32 %cdgp, %cdgw, 0; @%cdgp bra $cudap_{label};")
        }
        None => String::new(),
    });
    let (in_table, in_module) = (search("listed"), search("allowed"));
    let [before, after] =
        ["$cudap_before", "$cudap_after"].map(|label| allocations::search(label, "%cdgl", "%cdgt", ["%cdgu", "%cdgv"]));
    format!(
        ".func {INJECTED_ROUTINE}(.param .b64 __cudap_a, .param .b64 __cudap_s, .param .b64 __cudap_x, .param .b32 __cudap_n, .param .b32 __cudap_h)
{{
.reg .pred %cdgp, %cdgq; .reg .b32 %cdgn, %cdgh, %cdgw, %cdgc, %cdgf; .reg .b64 %cdga, %cdgs, %cdgx, %cdge, %cdgt, %cdgu, %cdgv, %cdgl;
.local .align 8 .b8 __cudap_record[{RECORD_SIZE}];
{loc}
ld.param.b64 %cdga, [__cudap_a]; ld.param.b64 %cdgs, [__cudap_s]; ld.param.b64 %cdgx, [__cudap_x];
ld.param.b32 %cdgn, [__cudap_n]; ld.param.b32 %cdgh, [__cudap_h];
cvt.u64.u32 %cdge, %cdgn; add.u64 %cdge, %cdge, %cdga;
isspacep.{shared} %cdgp, %cdga; @%cdgp or.b32 %cdgh, %cdgh, {SHARED};
$cudap_again:{report_begins}
setp.eq.u64 %cdgp, %cdgx, 0; @%cdgp bra $cudap_loose;
and.b64 %cdgt, %cdgx, {size_mask}; add.u64 %cdgt, %cdgt, %cdgs;
setp.ge.u64 %cdgp, %cdga, %cdgs; setp.le.and.u64 %cdgp, %cdge, %cdgt, %cdgp; @%cdgp bra $cudap_watch;
shr.u64 %cdgu, %cdgx, {OBJECT_SHIFT}; setp.ne.u64 %cdgp, %cdgu, {ALLOCATION}; @%cdgp bra $cudap_suspect;
ld.global.u64 %cdgl, [{VARIABLE}+{TABLE_AT}]; mov.u64 %cdgu, {VARIABLE}; add.u64 %cdgl, %cdgl, %cdgu;
{after} setp.ne.u64 %cdgp, %cdgv, 0; @%cdgp bra $cudap_loose;
sub.u64 %cdgt, %cdgs, 1;
{before} setp.eq.u64 %cdgp, %cdgv, 0; @%cdgp bra $cudap_not_listed;
$cudap_loose:
and.b32 %cdgw, %cdgh, {SHARED}; setp.eq.u32 %cdgp, %cdgw, 0; @%cdgp bra $cudap_flat;
{unless_shared}
cvt.u32.u64 %cdgw, %cdga; and.b32 %cdgw, %cdgw, {SHARED_MASK}; add.u32 %cdgw, %cdgw, %cdgn;
mov.u32 %cdgc, %total_smem_size; add.u32 %cdgc, %cdgc, {reserved}; setp.le.u32 %cdgp, %cdgw, %cdgc; @%cdgp bra $cudap_watch;
bra $cudap_suspect;
$cudap_flat:
{unless_global}
isspacep.local %cdgp, %cdga; @%cdgp bra $cudap_out;
ld.global.v2.u64 {{%cdgl, %cdgv}}, [{VARIABLE}+{TABLE_AT}]; setp.eq.u64 %cdgp, %cdgv, 0; @%cdgp bra $cudap_not_listed;
mov.u64 %cdgt, {VARIABLE}; add.u64 %cdgl, %cdgl, %cdgt;
shr.u64 %cdgt, %cdga, {SLOT_SHIFT}; and.b64 %cdgt, %cdgt, %cdgv; add.u64 %cdgt, %cdgt, %cdgl;
ld.global.v2.u64 {{%cdgu, %cdgv}}, [%cdgt];
setp.ge.u64 %cdgp, %cdga, %cdgu; setp.le.and.u64 %cdgp, %cdge, %cdgv, %cdgp; @%cdgp bra $cudap_watch;
ld.global.v2.u64 {{%cdgu, %cdgv}}, [%cdgt+16]; add.u64 %cdgl, %cdgl, %cdgu; cvt.u32.u64 %cdgc, %cdgv;
{in_table}
{parameter} {workspace}
isspacep.const %cdgp, %cdga; @%cdgp bra $cudap_out;
mov.u64 %cdgl, {VARIABLE}; add.u64 %cdgl, %cdgl, {RANGES_AT}; ld.global.u32 %cdgc, [{VARIABLE}+{COUNT_AT}];
{in_module}
$cudap_suspect:
shr.u32 %cdgw, %cdgh, {SITE_SHIFT}; mov.u64 %cdgt, {VARIABLE}; mad.wide.u32 %cdgt, %cdgw, 8, %cdgt;
ld.global.u64 %cdgu, [%cdgt+{sites_at}]; mov.u64 %cdgv, %gridid; add.u64 %cdgv, %cdgv, 1;
setp.eq.u64 %cdgp, %cdgu, %cdgv; setp.eq.or.u64 %cdgp, %cdgu, {ALWAYS:#x}, %cdgp; @%cdgp bra $cudap_watch;
ld.global.u32 %cdgw, [{VARIABLE}+{ON_AT}]; setp.eq.u32 %cdgp, %cdgw, 0; @%cdgp bra $cudap_out;
{await_debugger}
mov.u64 %cdgt, __cudap_record;
st.local.u64 [%cdgt], %cdga; st.local.u64 [%cdgt+8], %cdgs; st.local.u64 [%cdgt+16], %cdgx;
st.local.u32 [%cdgt+24], %cdgn; st.local.u32 [%cdgt+28], %cdgh; st.local.u64 [%cdgt+32], %cdgv;
cvt.u32.u64 %cdgw, %cdgt; ld.global.u32 %cdgc, [{VARIABLE}+{ZERO_AT}]; add.u32 %cdgw, %cdgw, %cdgc;
st.volatile.global.u32 [{VARIABLE}+{SINK_AT}], %cdgw; brkpt; st.volatile.global.u32 [{VARIABLE}+{SINK_AT}], %cdgw;
bra $cudap_again;
$cudap_watch:{report_ends}
ld.global.u32 %cdgw, [{VARIABLE}+{WATCHING_AT}]; setp.eq.u32 %cdgp, %cdgw, 0; @%cdgp bra $cudap_out;
and.b32 %cdgw, %cdgh, {SHARED}; setp.ne.u32 %cdgp, %cdgw, 0; @%cdgp and.b64 %cdga, %cdga, {SHARED_MASK};
cvt.u64.u32 %cdge, %cdgn; add.u64 %cdge, %cdge, %cdga;
{watch_code}$cudap_out:
ret;
}}
.global .align 8 .u64 __cudap_address_taken = {INJECTED_ROUTINE};
"
    )
}
