//! Conditions that call the functions of fixtures/programs/pure_calls.cu.

use super::simulation::*;
use crate::expr::filter::Filter;
use crate::expr::{Query, Views, builtin_type};
use crate::ids::ImageAddr;
use crate::instrument::Source;
use crate::instrument::passes::conditions::ProbeScope;

const FIXTURE: &str = include_str!("../../../../../fixtures/programs/pure_calls.cu");

/// Where a breakpoint on a marked line goes.
fn site(source: &Source, mark: &str) -> ImageAddr {
    let line = FIXTURE.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1;
    let rows = source.symbols.lines().rows_in(|file| file.path.ends_with("pure_calls.cu"));
    let rows: Vec<_> = rows.filter(|(_, own)| *own == line).map(|(at, _)| at).collect();
    let of_floats = rows.iter().find(|at| source.symbols.cubin().function_at(**at).unwrap().name.contains("IKfE"));
    of_floats.map_or_else(|| *rows.iter().min().unwrap(), |entry| source.symbols.body_start(*entry))
}

fn probed(mark: &str, condition: &str) -> Simulation {
    Views::install(std::iter::empty());
    let request = |source: &Source| {
        let at = site(source, mark);
        Some(((at, 0), Some(filter(source, at, condition))))
    };
    let mut simulation = Simulation::load_with("pure_calls.fatbin", Setup::default(), request);
    simulation.set_compiled();
    simulation
}

#[test]
fn a_call_gives_what_the_kernel_has_computed() {
    let cases = FIXTURE.lines().filter_map(|line| line.strip_suffix(";  // @case")?.split_once(" = "));
    let cases: Vec<_> = cases.map(|(declared, call)| (declared.rsplit(' ').next().unwrap(), call)).collect();
    assert!(cases.len() > 10);
    for (name, call) in cases {
        let outcome = probed("store", &format!("({call}) != {name} || t == 70")).launch(Arguments::default());
        assert_eq!(outcome.passed, [70], "{call}");
    }
}

#[test]
fn a_condition_in_a_function_of_one_line_reads_its_parameters() {
    let mut passed =
        probed("element", "i == 6 && j == 5 && size() == 128 && nx == 16").launch(Arguments::default()).passed;
    passed.dedup();
    // Its own element, that of the row 7 - i, its face, and its edge.
    assert_eq!(passed, [21, 86, 101, 116]);
}

/// The interpreter fails the launch for any load that a GPU would fault on.
#[test]
fn a_call_that_would_fail_passes_to_the_debugger_without_a_fault() {
    let mut simulation = probed("store", "t == 70 && wild(0, 0) == 1");
    for unused in [0, 0x5555_0000_0000, IN.start + 2] {
        assert_eq!(simulation.launch(Arguments { unused, ..Arguments::default() }).passed, [70]);
    }
    assert!(simulation.launch(Arguments { unused: IN.start, ..Arguments::default() }).passed.is_empty());
    assert!(!simulation.set_condition("checked(t + 100) < 0"));
    assert_eq!(simulation.launch(Arguments::default()).passed, [100]);
}

#[test]
fn a_probe_follows_the_users_description_of_a_view() {
    let project = tempfile::tempdir().unwrap();
    let rows =
        r#"{"type": "Grid", "data": "p + nx", "shape": ["ny - 1", "nx / 2"], "strides": ["nx", 2], "call": true}"#;
    std::fs::create_dir(project.path().join(".cudap")).unwrap();
    std::fs::write(project.path().join(".cudap/views.json"), format!(r#"{{"views": [{rows}]}}"#)).unwrap();
    let mut simulation = probed("store", "t < 0");
    assert!(Views::install([project.path()].into_iter()).is_empty());
    // The last row is outside the view.
    simulation.set_condition("j == 3 && a(i, j) != in[16 * i + 22]");
    assert_eq!(simulation.launch(Arguments::default()).passed, [115]);
}

#[test]
fn any_other_function_is_left_to_the_debugger() {
    let source = source_of("pure_calls.fatbin");
    for (call, why) in [
        ("counted(&calls)", "`counted`, which stores outside its own frame"),
        ("fetched(total)", "`fetched`, which has the instruction `atom"),
        ("triangle(j)", "`triangle`, which is too long, or has a loop"),
        ("a(i)", "this call of `operator()`"),
        ("absent(1)", "this call of `absent`"),
    ] {
        let (query, at) = (Query::parse(&format!("t == 3 && {call}"), &builtin_type).unwrap(), site(&source, "store"));
        let left_out = Filter::default().admit(&query, &ProbeScope { source: &source, at, depth: 0 }).unwrap();
        assert!(left_out.as_ref().is_some_and(|it| it.to_string().contains(why)), "{call}: {left_out:?}");
    }
}
