//! The PTX of the probes. Every name that is added has `cudap` or `cdp` in it.

use std::collections::BTreeSet;

use super::capture::{self, PASSED};
use super::layout::{self, CONTROL};
use super::operations::{SCRATCH, coordinate, operation};
use super::plan::{Probe, ProbePlan};
use super::{programs, record, routines};
use crate::expr::filter::FilterStep;
use crate::ids::SiteId;
use crate::instrument::extract::in_global_memory;
use crate::instrument::output::{Output, put};
use crate::instrument::source::Source;
use crate::instrument::wait;

/// How long warps wait for the debugger at most, and how long they sleep between two looks, in nanoseconds.
const HOLD: u32 = 100_000_000;
const NAP: u32 = 50_000;
/// How long they wait at the gate at most. A resume of a full GPU takes about a second.
const SHUT: u32 = 4_000_000_000;

/// The code that lets [`NAP`] pass. PTX for a target before sm_70 cannot sleep, and so watches the clock.
fn nap(target: u32) -> String {
    match target {
        70.. => format!("nanosleep.u32 {NAP};"),
        _ => format!(
            "{{ .reg .b32 %cdpb; mov.u32 %cdpb, %globaltimer_lo; $cudap_nap: mov.u32 %cdpw, %globaltimer_lo; \
             sub.u32 %cdpw, %cdpw, %cdpb; setp.lt.u32 %cdpq, %cdpw, {NAP}; @%cdpq bra.uni $cudap_nap; }}"
        ),
    }
}

/// The code of one step of a compiled filter. One that has recorded a hit goes to the label `end`.
pub(super) fn step(id: SiteId, index: usize, step: &FilterStep, load: &str, end: &str) -> String {
    let result = format!("%cdp{index}");
    match step {
        FilterStep::Fixed(bits) => format!("mov.b64 {result}, {bits:#x};"),
        FilterStep::Literal(number) => {
            let at = layout::probe_at(id) + layout::LITERALS_AT + 8 * *number as u64;
            format!("{load}.u64 {result}, [{CONTROL}+{at}];")
        }
        FilterStep::Input(code) => code.replace("{d}", &result),
        FilterStep::Coordinate(axis) => coordinate(*axis).replace("{d}", &result),
        FilterStep::Apply(op, one, other) => {
            operation(*op, &result, &format!("%cdp{}", one.0), &format!("%cdp{}", other.0))
        }
        FilterStep::HitNumber => record::hit_number(id, &result),
        FilterStep::Record(recording) => record::step(id, recording, &result, end),
    }
}

/// All lanes that came together stop together, as at a plain breakpoint. After the stop, the debugger can have them
/// start again by making `%cdpg` positive in any one.
///
/// A trap halts only its own SM, and the driver takes milliseconds to halt the rest, in which a grid can run to its
/// end. So a warp that is to stop has all others wait at the probe, until the debugger is there or `HOLD` is over. The time
/// that it takes to attach does not count.
///
/// While the driver takes warps past a breakpoint, blocks that start in that moment run through it unseen. So the
/// debugger shuts a gate before the stops, and the warps that stood there open it once the GPU really runs.
///
/// A warp that is to stop or to wait first [captures](capture) its variables.
pub(super) fn probe(out: &mut String, id: SiteId, probe: &Probe, load: &str, nap: &str) {
    let (own, steps) = (layout::probe_at(id), probe.compiled.as_deref().unwrap_or_default());
    let (hold, zero, gate) = (own + layout::HOLD_AT, own + layout::ZERO_AT, layout::GATE_AT);
    let [start, general, decide, wait, hit, shut, through, open, on, release, end] =
        ["start", "general", "decide", "wait", "hit", "shut", "through", "open", "on", "release", "end"]
            .map(|name| format!("$cudap_{name}_{id}"));
    let counts = probe.recording().is_some_and(|recording| recording.counts);
    let [begin_count, end_count] = if counts { record::around_count(id) } else { Default::default() };
    put!(
        out,
        "{{
{SCRATCH} .reg .b32 %cdpm, %cdpg, %cdpk; .reg .b64 %cdpa, %cdpr, %cdps, %cdp<{}>;
{start}:{begin_count}
{load}.u32 %cdpm, [{CONTROL}+{own}]; activemask.b32 %cdpk;
setp.eq.u32 %cdpq, %cdpm, 0; @%cdpq bra.uni {hit};",
        steps.len() + 1
    );
    if let Some(last) = steps.len().checked_sub(1) {
        put!(
            out,
            "mov.u64 %cdpr, 1; setp.ne.u32 %cdpq, %cdpm, {}; @%cdpq bra.uni {general}; mov.u64 %cdpu, 0;",
            layout::COMPILED
        );
        for (index, own) in steps.iter().enumerate() {
            put!(out, "{}", step(id, index, own, load, &end));
        }
        put!(out, "or.b64 %cdpr, %cdp{last}, %cdpu; bra.uni {decide};\n{general}:");
    }
    if let Some(inputs) = &probe.inputs {
        put!(out, "mov.u64 %cdps, {PASSED};");
        for (index, code) in (0..).zip(inputs) {
            let (code, place) = (code.replace("{d}", "%cdpr"), own + layout::INPUTS_AT + index);
            put!(
                out,
                "{code} {load}.u8 %cdpt, [{CONTROL}+{place}]; add.u64 %cdpt, %cdpt, %cdps; st.local.u64 [%cdpt], %cdpr;"
            );
        }
        put!(
            out,
            "mov.u64 %cdpt, {CONTROL}; add.u64 %cdpt, %cdpt, {}; call.uni (%cdpr), __cudap_interpret, (%cdpt, %cdps);",
            own + layout::CODE_AT
        );
    }
    let unless_zero = |at: u64| format!("{load}.u32 %cdpw, [{CONTROL}+{at}]; setp.ne.u32 %cdpq, %cdpw, 0; @%cdpq");
    let (if_set, open_gate) =
        (unless_zero(own), format!("{} st.volatile.global.u32 [{CONTROL}+{gate}], 0;", unless_zero(gate)));
    let again = format!("$cudap_again_{id}");
    let mailbox = format!("{CONTROL}+{}", layout::MAILBOX_AT);
    let await_debugger = wait::for_debugger(&mailbox, &again, &format!("bra.uni {again};"));
    let switches = [own, own + layout::IN_USE_AT].map(|at| format!("{CONTROL}+{at}"));
    // A warp that waits keeps its slot in a register that is set anyway, so that one which does not has nothing to set.
    let (store_once, free_waiting) = (probe.capture.store_at_first_turn(id, "%cdpr"), probe.capture.free("%cdpr"));
    let (store, gather, free) = (
        probe.capture.store_if_set(id, "%cdpa", &switches),
        probe.capture.gather("%cdpa"),
        probe.capture.free("%cdpa"),
    );
    // The gate is opened after the branch, or ptxas would put that between the stop and the look at `%cdpg`.
    put!(
        out,
        "{decide}:
setp.ne.u64 %cdpq, %cdpr, 0; vote.sync.any.pred %cdpq, %cdpq, %cdpk; @%cdpq bra.uni {hit};
mov.u32 %cdpm, 0;
{wait}:
ld.volatile.global.u32 %cdpw, [{CONTROL}+{hold}]; setp.ne.u32 %cdpq, %cdpw, 0; vote.sync.all.pred %cdpq, %cdpq, %cdpk;
@!%cdpq bra.uni {release};
{store_once}{nap} ld.volatile.global.u64 %cdpt, [{mailbox}]; setp.eq.u64 %cdpq, %cdpt, 0; selp.u32 %cdpm, %cdpm, 0, %cdpq;
add.u32 %cdpm, %cdpm, 1; setp.lt.u32 %cdpq, %cdpm, {}; @%cdpq bra.uni {wait};
st.volatile.global.u32 [{CONTROL}+{hold}], 0;
{release}:
setp.eq.u32 %cdpq, %cdpm, 0; @%cdpq bra.uni {end};
{free_waiting}bra.uni {start};
{again}:
{free}bra.uni {start};
{hit}:
{load}.u64 %cdpt, [{CONTROL}+{}]; mov.u64 %cdps, %gridid; add.u64 %cdps, %cdps, 1; setp.eq.u64 %cdpq, %cdpt, %cdps; @%cdpq bra.uni {end};
{if_set} st.volatile.global.u32 [{CONTROL}+{hold}], 1;
{store}{await_debugger}
{gather}{load}.u32 %cdpg, [{CONTROL}+{gate}]; mov.u32 %cdpm, 0;
setp.eq.u32 %cdpq, %cdpg, 0; vote.sync.any.pred %cdpq, %cdpq, %cdpk; @%cdpq bra.uni {open};
{shut}:
ld.volatile.global.u32 %cdpw, [{CONTROL}+{gate}]; setp.ne.u32 %cdpq, %cdpw, %cdpg; setp.ge.or.u32 %cdpq, %cdpm, {}, %cdpq;
vote.sync.any.pred %cdpq, %cdpq, %cdpk; @%cdpq bra.uni {through};
{nap} add.u32 %cdpm, %cdpm, 1; bra.uni {shut};
{through}:
{if_set} st.volatile.global.u32 [{CONTROL}+{hold}], 1;
{open}:
{load}.u32 %cdpg, [{CONTROL}+{zero}];
pmevent 7;
setp.gt.s32 %cdpq, %cdpg, 0; vote.sync.any.pred %cdpq, %cdpq, %cdpk; @!%cdpq bra.uni {on};
{open_gate} bra.uni {again};
{on}:
{open_gate}
{if_set} st.volatile.global.u32 [{CONTROL}+{hold}], 0;
{free}{end}:{end_count}
}}",
        HOLD / NAP,
        layout::SKIPPED_AT,
        SHUT / NAP
    );
}

/// Adds the probes of `plan`, their control block and their routines.
pub fn probes(source: &Source, plan: &ProbePlan, out: &mut Output) {
    let (ptx, is_debug, nap) = (&source.ptx, !source.is_optimised(), nap(source.target));
    // The optimiser must not take a setting out of a loop. Without it, the cache serves, which a stop empties.
    let load = if is_debug { "ld.global" } else { "ld.volatile.global" };
    let function_of = |probe: &Probe| ptx.function_at(probe.line).expect("a probe is in a function");
    let line = |out: &Output, line| out.line(line).expect("a probe is in a function that is kept");

    let interpreting = plan.probes.iter().filter(|probe| probe.inputs.is_some());
    let bodies: BTreeSet<_> = interpreting.map(|probe| function_of(probe).body.start).collect();
    for body in &bodies {
        let size = 8 * (layout::USED_INPUTS + 1);
        out.rewriter.insert_lines(line(out, *body) + 1, format!(".local .align 8 .b8 {PASSED}[{size}];\n"));
    }
    record::declare_counts(source, plan, out);
    source.symbols.points().into_iter().for_each(|points| programs::fill(source, points, plan, &nap, out));
    for (id, own) in (0..).map(SiteId).zip(&plan.probes).filter(|_| source.hooks.is_empty()) {
        let function = function_of(own);
        let mut code = out.mark_site(id, ptx.loc_at(function, own.instruction).expect("a probe has a line"));
        probe(&mut code, id, own, load, &nap);
        put!(code, "{}", ptx.loc_at(function, own.line).map_or("", |loc| loc.text));
        if out.extract.is_some() {
            code = in_global_memory(&code);
        }
        out.rewriter.insert_lines(line(out, own.line), code);
    }
    let loc = out.routine_loc();
    out.declare_control_block(CONTROL, layout::probe_at(SiteId(plan.probes.len() as u32)));
    record::finish(plan, out);
    capture::declaration(plan).into_iter().for_each(|declaration| out.rewriter.declare(declaration));
    out.rewriter.declare(routines::address_check(&loc, source.symbols.cubin().arch()));
    if !bodies.is_empty() {
        out.rewriter.declare_last(routines::interpreter(&loc, load, is_debug));
    }
}
