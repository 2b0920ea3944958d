//! The code at the [points](Points) of a Triton kernel, where a whole block is tested and stopped as one program.
//!
//! Each thread applies a probe's filter to its own elements, and the program enters the point if any has passed. From then
//! on it enters every point, so that it can be stepped. So do the programs of its launch that start later.

use super::emit;
use super::layout::{self, CONTROL};
use super::operations::SCRATCH;
use super::plan::{Probe, ProbePlan};
use super::record;
use super::scope::ELEMENT;
use crate::expr::filter::FilterStep;
use crate::ids::SiteId;
use crate::instrument::output::{Output, put};
use crate::instrument::source::Source;
use crate::instrument::triton::{Hook, HookKind};
use crate::symbols::Points;

/// The variable with the id of the last launch in which a program has passed a filter, plus 1.
const LAUNCH: &str = "__cudap_entered_launch";
/// Whether the program enters every point, and whether it has passed the filter of the present one.
const ENTERS: &str = "%cudap_enters";
const PASSED: &str = "%cudap_passed";

/// The steps of a filter, with those that depend on a tile once for each of the thread's elements.
fn steps_code(id: SiteId, steps: &[FilterStep], elements: u32) -> String {
    let mut varies = Vec::new();
    for step in steps {
        varies.push(match step {
            FilterStep::Input(code) => code.contains(ELEMENT),
            FilterStep::Apply(_, one, other) => varies[one.0] || varies[other.0],
            _ => false,
        });
    }
    let code = |wanted: bool| -> String {
        let own = steps.iter().enumerate().filter(|(index, _)| varies[*index] == wanted);
        own.map(|(index, step)| emit::step(id, index, step, "ld.global", "$cudap_tested") + "\n").collect()
    };
    let each = format!("{}or.b64 %cdpr, %cdpr, %cdp{};\n", code(true), steps.len() - 1);
    let all: String = (0..elements.max(1)).map(|element| each.replace(ELEMENT, &element.to_string())).collect();
    format!("mov.u64 %cdpr, 0; mov.u64 %cdpu, 0;\n{}{all}or.b64 %cdpr, %cdpr, %cdpu;", code(false))
}

/// Sets [`PASSED`]. A probe that has not been set to its compiled filter passes every program.
fn test(id: SiteId, probe: &Probe) -> String {
    let Some(steps) = probe.compiled.as_deref().filter(|steps| !steps.is_empty()) else {
        return format!("mov.pred {PASSED}, 1;");
    };
    // Only the first thread counts and records.
    let counts = probe.recording().is_some_and(|recording| recording.counts);
    let [begin_count, end_count] = if counts { record::around_count(id) } else { Default::default() };
    let only_first = match probe.recording() {
        Some(_) => "mov.u64 %cdpr, 0; mov.u32 %cdpw, %tid.x; setp.ne.u32 %cdpq, %cdpw, 0; @%cdpq bra $cudap_joined;",
        None => "",
    };
    format!(
        "{{ {SCRATCH} .reg .b32 %cdpm, %cdpk; .reg .b64 %cdpr, %cdp<{}>;
{only_first}{begin_count}
activemask.b32 %cdpk; mov.u64 %cdpr, 1;
ld.global.u32 %cdpm, [{CONTROL}+{}]; setp.ne.u32 %cdpq, %cdpm, {}; @%cdpq bra.uni $cudap_tested;
{}
$cudap_tested:{end_count}
$cudap_joined:
setp.ne.u64 %cdpq, %cdpr, 0; bar.red.or.pred {PASSED}, 0, %cdpq; }}",
        steps.len(),
        layout::probe_at(id),
        layout::COMPILED,
        steps_code(id, steps, probe.elements),
    )
}

/// Has the first warp come to the probe's stop or else to that for steps, while the others wait.
///
/// The latter is in a loop that never repeats. ptxas would otherwise predicate it, and all warps would trap there.
fn stop(probe: Option<SiteId>, step_loc: &str, nap: &str) -> String {
    let mut code = format!(
        "{{ .reg .pred %cdsp; .reg .b32 %cdsw, %cdsz; .reg .b64 %cdsa;
mov.u64 %cdsa, __cudap_frame; st.global.u64 [{}], %cdsa;
bar.sync 0;
mov.u32 %cdsw, %tid.x; setp.ge.u32 %cdsp, %cdsw, 32; @%cdsp bra.uni $cudap_held;\n",
        Points::FRAME_ADDRESS
    );
    if let Some(id) = probe {
        put!(code, "@!{PASSED} bra.uni $cudap_step;");
        put!(code, "mov.u64 %cdsa, %gridid; add.u64 %cdsa, %cdsa, 1; st.global.u64 [{LAUNCH}], %cdsa;");
        let passes_all = Probe { compiled: Some(vec![FilterStep::Fixed(1)]), ..Probe::default() };
        emit::probe(&mut code, id, &passes_all, "ld.volatile.global", nap);
        put!(code, "bra.uni $cudap_held;");
    }
    format!(
        "{code}$cudap_step:
{step_loc}
ld.global.u32 %cdsz, [{CONTROL}+{}];
$cudap_once:
pmevent 7;
mov.u32 %cdsw, %globaltimer_lo; and.b32 %cdsw, %cdsw, %cdsz; setp.ne.u32 %cdsp, %cdsw, 0; @%cdsp bra.uni $cudap_once;
$cudap_held:
bar.sync 0; membar.cta; }}",
        layout::probe_at(SiteId(0)) + layout::ZERO_AT
    )
}

/// Fills in the hooks of `source`.
pub(super) fn fill(source: &Source, points: &Points, plan: &ProbePlan, nap: &str, out: &mut Output) {
    let ptx = &source.ptx;
    let line = |out: &Output, line| out.line(line).expect("a point is in the kernel");
    let kernel = source.hooks.first().and_then(|hook| ptx.function_at(hook.line));
    let Some(start) = kernel.and_then(|kernel| ptx.insertion_line(kernel, ptx.code_from(kernel, 0)?)) else { return };
    let entry = format!(
        ".reg .pred {ENTERS}, {PASSED};
{{ .reg .b64 %cdsa, %cdsb; ld.global.u64 %cdsa, [{LAUNCH}]; mov.u64 %cdsb, %gridid; add.u64 %cdsb, %cdsb, 1;
setp.eq.u64 {ENTERS}, %cdsa, %cdsb; bar.red.or.pred {ENTERS}, 0, {ENTERS}; }}\n"
    );
    out.rewriter.insert_lines(line(out, start), entry);
    for Hook { line: at, point, kind } in &source.hooks {
        let id = points.all[*point].has_probe.then(|| points.site(*point));
        let code = match kind {
            HookKind::Enter(answer) => {
                let test = |id: SiteId| {
                    test(id, &plan.probes[id.0 as usize]) + &format!("\nor.pred {ENTERS}, {ENTERS}, {PASSED};\n")
                };
                format!("{}selp.u32 {answer}, 1, 0, {ENTERS};", id.map(test).unwrap_or_default())
            }
            HookKind::Stop(step_loc) => stop(id, step_loc, nap),
        };
        out.rewriter.replace_line(line(out, *at), code);
    }
    out.rewriter
        .declare(format!(".global .align 8 .u64 {LAUNCH};\n.global .align 8 .u64 {};\n", Points::FRAME_ADDRESS));
}
