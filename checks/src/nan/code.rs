//! The code at the end of each run.

use std::sync::Arc;

use super::Format;
use super::effects::Function;
use super::routine::{self, Layout, ROUTINE, TABLE};
use super::runs::{Origin, Run, Saved, Suspect};
use super::steps::{Kind, RESERVED, STEP_SIZE, Step};
use crate::editor::Editor;
use crate::thread_state::STATE;
use crate::{Check, Violation};

/// The predicate that says whether the thread holds any tag.
const HAS_TAGS: &str = "%cdnt";

/// Code that puts in `register` an `f32` which is a NaN or an infinity if a number is. It may be one in a few other cases too.
fn as_single(Saved { text, kind, .. }: &Saved, offset: u32, format: Format, register: &str) -> String {
    let mut code = String::new();
    match kind.as_str() {
        "b64" if format == Format::F64 || offset >= 4 => code += &format!("mov.b64 {{%cdnw, {register}}}, {text}; "),
        "b64" => code += &format!("mov.b64 {{{register}, %cdnw}}, {text}; "),
        "b16" => code += &format!("mov.b32 {register}, {{{text}, {text}}}; "),
        _ => code += &format!("mov.b32 {register}, {text}; "),
    }
    let half = if offset.is_multiple_of(4) { "%cdnl" } else { "%cdnh" };
    match format {
        Format::F16 => code + &format!("mov.b32 {{%cdnl, %cdnh}}, {register}; cvt.f32.f16 {register}, {half}; "),
        Format::Bf16 if offset.is_multiple_of(4) => code + &format!("shl.b32 {register}, {register}, 16; "),
        _ => code,
    }
}

/// Code that sets `%cdnp` if any of the run's suspects is a value that is looked for.
fn tests(run: &Run, finds_infinity: bool) -> String {
    let single = |&(index, offset, format): &Suspect, register| as_single(&run.saved[index], offset, format, register);
    let suspects = Vec::from_iter(run.suspects.iter().copied());
    let test = |some: &[_]| match some {
        [one, other] => single(one, "%cdna") + &single(other, "%cdnb") + "setp.nan.or.f32 %cdnp, %cdna, %cdnb, %cdnp; ",
        _ if finds_infinity => {
            single(&some[0], "%cdna") + "abs.f32 %cdna, %cdna; setp.geu.or.f32 %cdnp, %cdna, 0f7F800000, %cdnp; "
        }
        _ => single(&some[0], "%cdna") + "setp.nan.or.f32 %cdnp, %cdna, %cdna, %cdnp; ",
    };
    suspects.chunks(if finds_infinity { 1 } else { 2 }).map(test).collect()
}

/// Code that saves the values which the run's steps read.
fn save(run: &Run, layout: &Layout) -> String {
    let one = |Saved { offset, text, kind }: &Saved| {
        let to = format!("[{STATE}+{}]", layout.scratch + offset);
        match kind.as_str() {
            "pred" => format!("selp.u32 %cdnw, 1, 0, {text}; st.local.u32 {to}, %cdnw; "),
            "u64" => format!("mov.u64 %cdnx, {text}; st.local.u64 {to}, %cdnx; "),
            _ => format!("st.local.{kind} {to}, {text}; "),
        }
    };
    run.saved.iter().map(one).collect()
}

/// Adds the code for the runs of all functions, and the routine with its table.
pub(super) fn add(
    editor: &mut Editor,
    check: Check,
    finds_infinity: bool,
    all: &[(&Function, Vec<Run>)],
    origins: Vec<Origin>,
) {
    let scratch = all.iter().flat_map(|(_, runs)| runs).map(|run| RESERVED + run.scratch).max().unwrap_or(0);
    let (layout, origins, mut table) = (Layout::reserve(editor, scratch), Arc::<[Origin]>::from(origins), Vec::new());
    let look =
        format!(".reg .b32 %cdnn; ld.local.u32 %cdnn, [{STATE}+{}]; setp.ne.u32 {HAS_TAGS}, %cdnn, 0;", layout.count);
    for (function, runs) in all {
        editor.declare(function.index, &format!(".reg .pred {HAS_TAGS};"));
        let is_kernel = editor.graph.module.functions()[function.index].is_kernel;
        editor
            .at_entry(function.index, &if is_kernel { format!("setp.ne.u32 {HAS_TAGS}, 0, 0;") } else { look.clone() });
        for (position, _) in function.effects.iter().enumerate().filter(|(_, effect)| effect.ends_call) {
            editor.always_after(function.at(position), &look);
        }
        for (run, end) in runs.iter().filter_map(|run| Some((run, run.end?))) {
            let (first, done) = (table.len() as u32 * 4 / STEP_SIZE, editor.label());
            table.extend(
                run.steps.iter().chain(&run.reports).chain([&Step::new(Kind::End, &[])]).flat_map(Step::encode),
            );
            let mut code = format!(
                ".reg .pred %cdnp; .reg .b16 %cdnl, %cdnh; .reg .b32 %cdna, %cdnb, %cdnm, %cdnw; .reg .b64 %cdnx, %cdny, %cdnz;
                 mov.pred %cdnp, {HAS_TAGS}; {}",
                tests(run, finds_infinity)
            );
            code += match run.is_collective {
                true => "activemask.b32 %cdnm; vote.sync.any.pred %cdnp, %cdnp, %cdnm; ",
                false => "mov.u32 %cdnm, 0; ",
            };
            let needs_place = run.steps.iter().any(|step| step.kind == Kind::Compute && step.place == 0);
            let place = if needs_place { editor.load_place(end.at, "%cdnb") } else { "mov.u32 %cdnb, 0;".into() };
            code += &format!(
                "@!%cdnp bra {done}; {} mov.u32 %cdna, {first}; {place} call {ROUTINE}, ({STATE}, %cdna, %cdnb, %cdnm); {look} ",
                save(run, &layout)
            );
            if !run.reports.is_empty() {
                let (origins, at) = (origins.clone(), layout.report);
                let decoder = move |words, plan: &_| Violation::NotFinite(routine::decode(words, &origins, plan));
                code += &format!(
                    "ld.local.u64 %cdnz, [{STATE}+{at}+16]; setp.eq.u64 %cdnp, %cdnz, 0; @%cdnp bra {done};
                     ld.local.v2.u64 {{%cdnx, %cdny}}, [{STATE}+{at}]; {} ",
                    editor.report(check, end.at, ["%cdnx", "%cdny", "%cdnz"], decoder)
                );
            }
            code += &format!("{done}:");
            if end.is_after { editor.always_after(end.at, &code) } else { editor.always_before(end.at, &code) }
        }
    }
    editor.add_table(TABLE, &table);
    routine::add(editor, &layout, finds_infinity);
}
