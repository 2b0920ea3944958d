//! The words of the findings, for reports that are made up for a thread of a real dump.

use std::path::Path;

use cudap_checks::init::{Origin, UninitializedRead, Use};
use cudap_checks::race::{Cause, OtherAccess, Race};
use cudap_checks::{Divergence, Format, Making, MaskFault, NotFinite, Place, Violation, WrongMask};
use cudap_ptx::StateSpace;
use cudap_ptx::analysis::{AccessKind, Object};

use super::{Explanation, explain};
use crate::backend::Gpu;
use crate::backend::core::CoreDump;
use crate::diagnose::Finding;
use crate::ids::Lane;
use crate::task::NoProgress;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/programs/faults.cu");

/// What each of `violations` comes to for thread 9 of block 3, in `write_at` at faults.cu:16.
pub(super) fn explained<const N: usize>(violations: [Violation; N]) -> [Explanation; N] {
    let dump = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/cores/far.nvcudmp.xz");
    let gpu: &dyn Gpu = &CoreDump::open(&dump, &NoProgress).unwrap();
    let warp = gpu.snapshot().warps.values().find(|warp| warp.exception.is_some()).unwrap();
    let thread = gpu.snapshot().thread(warp, Lane(9));
    violations.map(|violation| explain(gpu, thread, [Lane(9)].into_iter().collect(), &violation))
}

fn race(block: u32, thread: u32, cause: Cause) -> Violation {
    let other =
        OtherAccess { kind: AccessKind::Read, place: Some(Place { path: SOURCE.into(), line: 16 }), block, thread };
    let variable = Object::declared(".global .b8 _ZN6solver5totalE[16]");
    Violation::Race(Race { address: 0x7000_0000, kind: AccessKind::Write, size: 4, variable, other, cause })
}

#[test]
fn a_race_names_the_other_access_and_what_is_missing() {
    let cases = [
        (race(3, 10, Cause::Unordered), "thread 10 of the same warp", "no barrier between them", "`__syncwarp()`"),
        (race(3, 40, Cause::Unordered), "thread 40 of the same block", "no barrier between them", "`__syncthreads()`"),
        (race(2, 9, Cause::Unordered), "thread 9 of block 2", "nothing to order the two blocks", "atomic"),
        (race(2, 9, Cause::NotReleased), "thread 9 of block 2", "no fence after it", "`__threadfence()`"),
    ];
    for (explanation, (_, other, missing, cure)) in explained(cases.clone().map(|it| it.0)).into_iter().zip(cases) {
        let Explanation::Finding(finding) = explanation else { panic!("{other}") };
        let start = "Race in write_at at faults.cu:16: thread 9 of block 3 writes the device variable `total`";
        assert_eq!(finding.summary, format!("{start}, which {other} reads at faults.cu:16, with {missing}"));
        let text = finding.describe(&Path::to_path_buf);
        assert!(
            text.contains("\n  Other   block (") && text.contains("16 | data[index]") && text.contains(cure),
            "{text}"
        );
    }
}

#[test]
fn a_warp_that_is_taken_to_run_in_step_is_only_a_warning() {
    let [Explanation::Warning(text)] = explained([race(3, 10, Cause::WarpSynchronous)]) else { panic!() };
    assert!(text.starts_with("Volatile accesses in write_at at faults.cu:16 rely on"), "{text}");
}

#[test]
fn an_uninitialised_read_has_the_users_line_of_the_read_and_says_where_the_value_is_used() {
    let place = |path: &str, line| Some(Place { path: path.into(), line });
    let read = |place, is_own, computed_at| {
        let origin = Origin { space: StateSpace::Global, address: 0x7000_0000, size: 8, place, is_own };
        Violation::UninitializedRead(UninitializedRead { usage: Use::Branch, origin: Some(origin), computed_at })
    };
    let lost = Violation::UninitializedRead(UninitializedRead { usage: Use::Branch, origin: None, computed_at: None });
    let [Explanation::Finding(stop)] = explained([lost.clone()]) else { panic!() };
    let recorded = stop.source().unwrap().0.to_str().unwrap();
    let (own, here) = ("reads global memory at 0x70000000", "in write_at at faults.cu:16");
    let cases = [
        (read(place(recorded, 16), true, None), 16, here, own),
        (read(place(SOURCE, 12), true, place(SOURCE, 14)), 12, "at faults.cu:12", own),
        (read(place("/usr/include/c++/13/array", 9), true, place(SOURCE, 14)), 14, "at faults.cu:14", own),
        (read(None, false, None), 16, here, "uses what its block has read from global memory at 0x70000000"),
        (lost, 16, here, "uses a value from memory"),
    ];
    for (explanation, (_, line, at, what)) in explained(cases.clone().map(|it| it.0)).into_iter().zip(cases) {
        let Explanation::Finding(finding) = explanation else { panic!("{what}") };
        let summary = format!("Uninitialised read {at}: thread 9 of block 3 {what}, which nothing has written");
        assert_eq!((&finding.summary, finding.source().unwrap().1), (&summary, line));
        let used = if line == 16 { "a branch, where" } else { "a branch at faults.cu:16, where" };
        assert!(finding.notes.iter().any(|note| note.contains(used)), "{:?}", finding.notes);
    }
}

fn place(line: u32) -> Place {
    Place { path: SOURCE.into(), line }
}

fn findings<const N: usize>(violations: [Violation; N]) -> [Box<Finding>; N] {
    explained(violations).map(|it| if let Explanation::Finding(finding) = it { finding } else { panic!("a warning") })
}

#[test]
fn a_divergent_barrier_names_the_other_and_a_wrong_mask_its_lanes() {
    let mask = |mask, fault| Violation::WrongMask(WrongMask { operation: "__shfl_sync".into(), mask, fault });
    let found = findings([
        Violation::Divergence(Divergence { place: place(16), other: place(20) }),
        mask(0xff, MaskFault::LacksOwnLane),
        mask(0xfff, MaskFault::Disagrees(4)),
        mask(u32::MAX, MaskFault::AtBarrier(0xffff_0000)),
    ]);
    let start = "in write_at at faults.cu:16: thread 9 of block 3";
    let wrong = |rest: &str| format!("Wrong mask {start} gives `__shfl_sync` the mask {rest}");
    let others = "while other threads of the block are at the one at faults.cu:20";
    let expected = [
        format!("Divergent barrier {start} is at the barrier at faults.cu:16, {others}"),
        wrong("0x000000ff, which leaves out lane 9"),
        wrong("0x00000fff, but lane 2 gives another"),
        wrong("0xffffffff, but lanes 16-31 wait at a barrier of the block"),
    ];
    assert!(found.iter().all(|it| it.kind.name() == "barrier-divergence"));
    assert_eq!(found.map(|it| it.summary), expected);
}

#[test]
fn a_nan_has_the_line_and_the_operands_that_made_it() {
    let made = |is_nan, operation: &str, format, operands: &[f64], lane| {
        let making = Making { operation: operation.into(), format, operands: operands.into(), lane };
        Violation::NotFinite(NotFinite { is_nan, place: Some(place(15)), making: Some(making) })
    };
    let found = findings([
        made(true, "div", Format::F32, &[0.0, -0.0], 9),
        made(true, "logf", Format::F32, &[(-0.1f32).into()], 4),
        made(true, "fma", Format::F64, &[f64::INFINITY, 1e-300, f64::NEG_INFINITY], 9),
        made(false, "cvt", Format::F16, &[70000.0], 9),
        Violation::NotFinite(NotFinite { is_nan: true, place: None, making: None }),
    ]);
    let [quotient, passed, ..] = &found;
    assert_eq!((quotient.source().unwrap().1, quotient.stack[0].source.as_ref().unwrap().1), (15, 16));
    assert_eq!(quotient.operation.as_ref().unwrap().1, ["0", "-0"]);
    assert!(quotient.notes.is_empty() && passed.notes[0].starts_with("Lane 4 of the warp has made it"));
    let expected = [
        "NaN made at faults.cu:15 by `0 / -0` in float",
        "NaN made at faults.cu:15 by `logf(-0.1)` in float",
        "NaN made at faults.cu:15 by `inf * 1e-300 + -inf` in double",
        "Infinity made at faults.cu:15 by the conversion of 70000 to half",
        "NaN made",
    ];
    let expected = expected.map(|start| format!("{start}: thread 9 of block 3 stores it in write_at at faults.cu:16"));
    assert_eq!(found.map(|it| it.summary), expected);
}
