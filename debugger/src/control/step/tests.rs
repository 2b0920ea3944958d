//! Where steps through the libraries of fixtures/programs/callbacks.cu can end.

use std::collections::BTreeSet;

use super::plan::{Plan, StartLine, StepKind};
use crate::backend::{Gpu, Warp};
use crate::ids::{CodeAddr, DeviceId, Dim3, ImageAddr, ModuleId};
use crate::instrument::passes::tests::fake_gpu::FakeGpu;
use crate::instrument::passes::tests::simulation::source_of;
use crate::symbols::Symbols;
use crate::text::file_name;

const FIXTURE: &str = include_str!("../../../../fixtures/programs/callbacks.cu");

fn address(at: ImageAddr) -> CodeAddr {
    CodeAddr(at.0)
}

fn first_instruction(symbols: &Symbols, mark: &str) -> ImageAddr {
    let line = FIXTURE.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1;
    let rows = symbols.lines().rows_in(|file| file.path.ends_with("callbacks.cu"));
    rows.filter(|(_, own)| *own == line).map(|(at, _)| at).min().unwrap()
}

/// The mark of each line of the fixture at which a step from `mark` can end, and the name of each other file.
fn ends(symbols: &Symbols, mark: &str, kind: StepKind, skips: bool) -> Vec<String> {
    let at = first_instruction(symbols, mark);
    let gpu = FakeGpu::new(vec![symbols.cubin().bytes().clone()], at, Warp::default(), [Dim3::default(); 2]);
    for start in symbols.cubin().functions().iter().map(|it| ImageAddr::new(it.range.start.section(), 0)) {
        gpu.modules()[&ModuleId(0)].place(start.section(), address(start));
    }
    let places = symbols.inline_frames(at);
    let depth = places.iter().rposition(|place| place.is_users()).unwrap();
    let (places, pc) = (places[..=depth].into(), address(at));
    let start = StartLine {
        kind,
        by_instruction: false,
        callers: 0,
        places,
        pc,
        point: None,
        skips_callees: skips,
        skips_callers: skips,
    };
    let shown = Plan::new(&gpu, DeviceId(0), &start, &[pc]).goals.into_iter().map(|goal| {
        let super::plan::StopRole::Done(Some(depth)) = goal.role else { panic!("{goal:?}") };
        let source = symbols.inline_frames(ImageAddr(goal.pc.0)).swap_remove(depth).source.unwrap();
        let own = FIXTURE.lines().nth(source.line as usize - 1).filter(|_| source.file.path.ends_with("callbacks.cu"));
        own.map_or_else(|| file_name(&source.file.path).into(), |line| line.rsplit('@').next().unwrap().to_string())
    });
    BTreeSet::from_iter(shown).into_iter().collect()
}

#[test]
fn a_step_ends_only_in_the_users_code() {
    let symbols = source_of("callbacks.fatbin").symbols;
    for (mark, kind, expected) in [
        ("sum", StepKind::Into, &["invoke"][..]),
        ("invoke", StepKind::Into, &["add", "barrier"]),
        ("invoke", StepKind::Over, &["barrier"]),
        ("reduce", StepKind::Into, &["larger", "widen"]),
        ("larger", StepKind::Out, &["reduce"]),
        ("larger", StepKind::Over, &["widen"]),
    ] {
        assert_eq!(ends(&symbols, mark, kind, true), expected, "{kind:?} from {mark}");
    }
    assert_eq!(ends(&symbols, "sum", StepKind::Into, false), ["block_reduce.cuh"]);
}
