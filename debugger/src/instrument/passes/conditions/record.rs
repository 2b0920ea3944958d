//! The PTX by which a probe counts hits and appends them to the [ring](cudap_agent::ring), with no stop.
//!
//! Lanes that come together take each branch together. They wait only if the ring is full, and while cudap is there.
//!
//! A thread's hit count is in a register of its kernel: 0 at first, and then the rule's tag above the count. A warp that
//! stops tells the debugger those counts first. A thread with a hit that the GPU has not decided gets all ones there, and
//! from then on the debugger counts for it.

use std::ops::Range;

use cudap_agent::mailbox::{OWNER_AT, OWNER_MASK};
use cudap_agent::ring::{HEAD_AT, KNOWN_TAIL_AT, STAMPS_AT, TAIL_AT, UNIT_SIZE, UNITS, UNITS_AT};

use super::plan::{MAX_PROBES, ProbePlan};
use crate::backend::live::RecordKind;
use crate::expr::filter::{Action, Recording, Reg};
use crate::ids::{ModuleId, SiteId};
use crate::instrument::output::{Output, put};
use crate::instrument::source::Source;

/// How the name of the control block starts that has a [`RingAddresses`]. While that is zeros, hits stop.
const BLOCK: &str = "__cudap_ring_";
/// The time between two looks at a ring that is full, in nanoseconds.
const INTERVAL: u32 = 200_000;

/// What the probes of one loaded variant need to append records.
pub(crate) struct RingAddresses {
    pub ring: u64,
    pub counters: u64,
    pub mailbox: u64,
    pub module: ModuleId,
}

impl RingAddresses {
    /// The bytes to write before a variant with these variables runs, and where.
    pub fn write(&self, variables: &[(String, Range<u64>)]) -> Option<(u64, Vec<u8>)> {
        let (_, block) = variables.iter().find(|(name, _)| name.starts_with(BLOCK))?;
        let words = [self.ring, self.counters, self.mailbox, self.module.0];
        Some((block.start, words.map(u64::to_le_bytes).concat()))
    }
}

/// Appends a record for the `lanes` among the `active` ones, with `%cdrr` being the ring. If that is full and cudap has
/// gone, nothing is appended any more.
fn append(kind: RecordKind, tag: &str, [active, lanes]: [&str; 2], values: &[String]) -> String {
    let (width, units, last) = (values.len(), values.len() + 1, UNITS - 1);
    let mut out = format!(
        "{{ .reg .pred %cdap, %cdal; .reg .b32 %cdaw, %cdax, %cday, %cdaz; .reg .b64 %cdac, %cdas, %cdat, %cdau;
mov.u32 %cdaw, %lanemask_lt; and.b32 %cdaw, %cdaw, {active}; setp.eq.u32 %cdal, %cdaw, 0;
ld.global.u64 %cdac, [{BLOCK}+8]; mov.u64 %cdas, 0; @%cdal atom.global.add.u64 %cdas, [%cdac+{HEAD_AT}], {units};
neg.s32 %cdaw, {active}; and.b32 %cdaw, %cdaw, {active}; sub.u32 %cdaw, %cdaw, 1; popc.b32 %cdaw, %cdaw;
mov.b64 {{%cdax, %cday}}, %cdas; shfl.sync.idx.b32 %cdax, %cdax, %cdaw, 31, {active};
shfl.sync.idx.b32 %cday, %cday, %cdaw, 31, {active}; mov.b64 %cdas, {{%cdax, %cday}};
add.u64 %cdau, %cdas, {units}; sub.u64 %cdau, %cdau, {UNITS}; ld.global.cv.u64 %cdat, [%cdac+{KNOWN_TAIL_AT}];
setp.le.s64 %cdap, %cdau, %cdat; vote.sync.any.pred %cdap, %cdap, {active}; @%cdap bra.uni $cudap_fill;
$cudap_look:
ld.global.cv.u64 %cdat, [%cdrr+{TAIL_AT}]; st.global.u64 [%cdac+{KNOWN_TAIL_AT}], %cdat;
setp.le.s64 %cdap, %cdau, %cdat; vote.sync.any.pred %cdap, %cdap, {active}; @%cdap bra.uni $cudap_fill;
ld.global.u64 %cdat, [{BLOCK}+16]; ld.global.cv.u32 %cdaw, [%cdat+{OWNER_AT}]; and.b32 %cdaw, %cdaw, {OWNER_MASK};
setp.eq.u32 %cdap, %cdaw, 0; vote.sync.any.pred %cdap, %cdap, {active}; @%cdap bra.uni $cudap_gone;
mov.u32 %cdax, %globaltimer_lo;
$cudap_pause:
mov.u32 %cday, %globaltimer_lo; sub.u32 %cday, %cday, %cdax; setp.lt.u32 %cdap, %cday, {INTERVAL};
vote.sync.any.pred %cdap, %cdap, {active}; @%cdap bra.uni $cudap_pause;
bra.uni $cudap_look;
$cudap_gone:
st.global.u64 [{BLOCK}], 0; bra.uni $cudap_appended;
$cudap_fill:
mov.u32 %cdaw, %laneid; cvt.u64.u32 %cdau, %cdaw; mad.lo.u64 %cdau, %cdau, 8, %cdrr;
"
    );
    for (unit, value) in (1..).zip(values) {
        put!(
            out,
            "add.u64 %cdat, %cdas, {unit}; and.b64 %cdat, %cdat, {last}; mad.lo.u64 %cdat, %cdat, {UNIT_SIZE}, %cdau;
st.global.u64 [%cdat+{UNITS_AT}], {value};"
        );
    }
    // All lanes store the same header, which the hardware makes one store.
    let triple = |name: &str, at: u64| {
        format!(
            "mov.u32 %cdax, %{name}.x; mov.u32 %cday, %{name}.y; mov.u32 %cdaz, %{name}.z;
st.global.v4.u32 [%cdat+{at}], {{%cdax, %cday, %cdaz, %cdaw}};"
        )
    };
    put!(
        out,
        "and.b64 %cdac, %cdas, {last}; mad.lo.u64 %cdat, %cdac, {UNIT_SIZE}, %cdrr; add.u64 %cdat, %cdat, {UNITS_AT};
mov.u32 %cdaw, %tid.z; mov.u32 %cdax, %ntid.y; mov.u32 %cday, %tid.y; mad.lo.u32 %cdaw, %cdaw, %cdax, %cday;
mov.u32 %cdax, %ntid.x; mov.u32 %cday, %tid.x; mad.lo.u32 %cdaw, %cdaw, %cdax, %cday; and.b32 %cdaw, %cdaw, 0xffffffe0;
{}
mov.u32 %cdaw, {lanes}; {}
cvt.u32.u64 %cdaw, {tag}; {}
mad.lo.u64 %cdac, %cdac, 8, %cdrr; ld.global.u64 %cdau, [{BLOCK}+24]; st.global.u64 [%cdat+48], %cdau;
mov.u64 %cdau, %gridid; st.global.u64 [%cdat+56], %cdau; mov.u64 %cdau, {}; st.global.u64 [%cdat+64], %cdau;
membar.sys; bar.warp.sync {active};
add.u64 %cdas, %cdas, 1; st.global.wt.u64 [%cdac+{STAMPS_AT}], %cdas;
$cudap_appended: }}",
        triple("ctaid", 0),
        triple("ntid", 16),
        triple("nctaid", 32),
        kind as u64 | (width as u64) << 32,
    );
    out
}

/// The register with a thread's hit count for a probe, and the one with what that becomes when the thread leaves the probe.
fn count_registers(id: SiteId) -> [String; 2] {
    ["count", "next"].map(|name| format!("%cudap_{name}_{id}"))
}

/// The code with which a probe that counts starts and ends. It may run several times for one hit, and ends once.
pub(super) fn around_count(id: SiteId) -> [String; 2] {
    let [count, next] = count_registers(id);
    [format!("\nmov.u64 {next}, -1;"), format!("\nmov.u64 {count}, {next};")]
}

/// The code that puts in `result` the number that this hit has if it counts.
pub(super) fn hit_number(id: SiteId, result: &str) -> String {
    let [count, _] = count_registers(id);
    format!("and.b64 {result}, {count}, 0xffffffff; add.u64 {result}, {result}, 1;")
}

/// The code of a probe's last step. If it has recorded the hit it goes to `end`, and otherwise `result` says whether to stop.
pub(super) fn step(id: SiteId, recording: &Recording, result: &str, end: &str) -> String {
    let name = |Reg(step): &Reg| format!("%cdp{step}");
    let [tag, holds, is_due] = [&recording.tag, &recording.holds, &recording.is_due].map(name);
    let mut out = format!(
        "{{ .reg .pred %cdro; .reg .b32 %cdrm; .reg .b64 %cdrr, %cdrn;
mov.u64 {result}, {holds}; ld.global.u64 %cdrr, [{BLOCK}]; setp.eq.u64 %cdpq, %cdrr, 0;
vote.sync.any.pred %cdpq, %cdpq, %cdpk; @%cdpq bra.uni $cudap_decided;
mov.u64 {result}, {};
",
        if recording.action == Action::Stop { &is_due } else { "0" }
    );
    let [count, next] = count_registers(id);
    if recording.counts {
        put!(
            out,
            "shr.u64 %cdpt, {count}, 32; setp.eq.u64 %cdro, %cdpt, {tag}; setp.eq.or.u64 %cdro, {count}, 0, %cdro;
selp.u64 {result}, {result}, {holds}, %cdro; and.b64 %cdrn, {count}, 0xffffffff;
add.u64 {next}, %cdrn, {holds}; min.u64 {next}, {next}, 0xffffffff; shl.b64 %cdpt, {tag}, 32; or.b64 {next}, {next}, %cdpt;
setp.eq.and.u64 %cdpq, %cdpu, 0, %cdro; selp.u64 {next}, {next}, -1, %cdpq;"
        );
    }
    put!(
        out,
        "or.b64 %cdpt, {result}, %cdpu; setp.ne.u64 %cdpq, %cdpt, 0; vote.sync.any.pred %cdpq, %cdpq, %cdpk;
@%cdpq bra.uni $cudap_stops;"
    );
    if recording.action != Action::Stop {
        let values: Vec<_> = recording.values.iter().map(name).collect();
        put!(
            out,
            "setp.ne.u64 %cdpq, {is_due}, 0; vote.sync.ballot.b32 %cdrm, %cdpq, %cdpk;
setp.eq.u32 %cdpq, %cdrm, 0; @%cdpq bra.uni $cudap_decided;
{}bra.uni {end};",
            append(RecordKind::Hit, &tag, ["%cdpk", "%cdrm"], &values)
        );
    }
    put!(out, "bra.uni $cudap_decided;\n$cudap_stops:");
    if recording.counts {
        let append = append(RecordKind::Counts, &tag, ["%cdpk", "%cdrm"], &["%cdrn".into()]);
        put!(out, "vote.sync.ballot.b32 %cdrm, %cdro, %cdpk;\n{append}");
    }
    out + "$cudap_decided: }"
}

/// Has each warp record its end, by which the debugger knows when a launch has ended.
fn record_exits(out: &mut Output) {
    let code = format!(
        "{{ .reg .pred %cdrp; .reg .b32 %cdrm; .reg .b64 %cdrr;
activemask.b32 %cdrm; ld.global.u64 %cdrr, [{BLOCK}]; setp.eq.u64 %cdrp, %cdrr, 0;
vote.sync.any.pred %cdrp, %cdrp, %cdrm; @%cdrp bra.uni $cudap_leave;
{}$cudap_leave: }}\n",
        append(RecordKind::Exit, "%cdrr", ["%cdrm"; 2], &[])
    );
    let (ptx, mut sites) = (out.ptx, (MAX_PROBES as u32..).map(SiteId));
    for function in ptx.functions() {
        let ends_thread = |line: &usize| ptx.line(*line) == "exit;" || function.is_kernel && ptx.line(*line) == "ret;";
        for (line, site) in function.body.clone().filter(ends_thread).zip(&mut sites) {
            let marked =
                ptx.loc_at(function, line).map(|loc| format!("{}{code}{}\n", out.mark_site(site, loc), loc.text));
            out.rewriter.insert_lines(line, marked.unwrap_or_else(|| code.clone()));
        }
    }
}

/// Adds what has to come before the probes of `plan`: the registers of their hit counts.
pub(super) fn declare_counts(source: &Source, plan: &ProbePlan, out: &mut Output) {
    let ptx = &source.ptx;
    for (id, probe) in (0..).map(SiteId).zip(&plan.probes).filter(|(_, it)| it.recording().is_some_and(|it| it.counts))
    {
        let [count, next] = count_registers(id);
        let first = ptx.function_at(probe.line).and_then(|it| ptx.insertion_line(it, ptx.code_from(it, 0)?));
        let line = out.line(first.unwrap_or(probe.line)).expect("a probe is in a function that is kept");
        out.rewriter.insert_lines(line, format!(".reg .b64 {count}, {next};\nmov.u64 {count}, 0;\n"));
    }
}

/// Adds what has to come after them.
pub(super) fn finish(plan: &ProbePlan, out: &mut Output) {
    if plan.recordings().any(|it| it.action == Action::Summarise) {
        record_exits(out);
    }
    if plan.records() {
        out.declare_control_block(BLOCK, 32);
    }
}
