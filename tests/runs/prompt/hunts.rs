//! The whole hunt for each bug of the solver, from the terminal alone.

use std::process::Command;

use cudap_test_support::paths;
use cudap_test_support::pty::{PROMPT, Pty};

use super::{converse, on_program, run, text};
use crate::harness::{Platform, scenarios};

scenarios! {
    both: ;
    gpu: ;
    long: a_nan_leads_to_two_void_cells, an_overrun_leads_to_its_bound, an_unset_vector_leads_to_its_allocation,
        a_race_leads_to_the_skipped_barrier, a_slow_stencil_leads_to_its_stride;
}

/// A marked line of the solver, as a location.
fn at(file: &str, mark: &str) -> String {
    format!("{file}:{}", paths::line(&format!("solver/{file}"), mark))
}

/// One iteration with `bug`, under a command of cudap's.
fn solver(words: &[&str], bug: &str) -> Command {
    let mut command = Command::new(paths::built("cudap"));
    command.args(words).arg("--").arg(paths::program("solver")).args([bug, "1"]);
    command
}

/// The prompt at the first finding of these checks, which has to have `phrases`.
#[track_caller]
fn at_finding(checks: &str, bug: &str, phrases: &[&str]) -> Pty {
    let mut pty = Pty::start(solver(&["check", "--debug", "--checks", checks], bug));
    let finding = pty.expect(PROMPT);
    assert!(phrases.iter().all(|phrase| finding.contains(phrase)), "{finding}");
    pty
}

/// Selects the innermost frame whose line of the backtrace has `words`.
#[track_caller]
fn select(pty: &mut Pty, words: &str) {
    let stack = pty.ask("bt");
    let index = stack.split('#').skip(1).position(|frame| frame.contains(words)).expect(&stack);
    pty.ask(&format!("frame {index}"));
}

fn a_nan_leads_to_two_void_cells(_: Platform) {
    converse(
        on_program("solver"),
        &[
            (&format!("break {}", at("main.cu", "end")), "Breakpoint 1 *"),
            ("run nan 1", "*@end"),
            ("print xx != xx", "$1 = true"),
            (&format!("break {} if isnan(mean)", at("coeff.cu", "harmonic")), "Breakpoint 2 *"),
            ("run", "Breakpoint 2 in block (10,87,0) *#0  harmonic (*"),
            ("print sum", "$2 = 0"),
            ("up 2", "#2  stencil<double, 32, 8> (*"),
            ("print i", "$3 = 700"),
            ("print j == 333 || j == 334", "$4 = true"),
            ("print A.k.p[700 * 1024 + 333]@2", "$5 = {0, 0}"),
        ],
    );
}

fn an_overrun_leads_to_its_bound(_: Platform) {
    let mut pty = at_finding("default", "overrun", &["read 8 bytes, 0 bytes past the end", "y = 1024"]);
    select(&mut pty, "stencil<double, 32, 8> (");
    assert_eq!([pty.ask("print i"), pty.ask("print rows - a.ny")], ["$1 = 1023\n", "$2 = 1\n"]);
    pty.enter("quit");
    assert_eq!(pty.wait().code(), Some(1));
}

fn an_unset_vector_leads_to_its_allocation(_: Platform) {
    let mut pty =
        at_finding("init", "uninit", &[&at("main.cu", "thrust"), "the 8,388,608 bytes allocated at main.cu:29"]);
    assert!(pty.ask("cuda why").contains("axpby"));
    assert!(pty.ask("list main.cu:29").contains("if (bug != Bug::Uninit) cudaMemset("));
    pty.enter("quit");
    assert_eq!(pty.wait().code(), Some(1));
}

fn a_race_leads_to_the_skipped_barrier(_: Platform) {
    let mut pty = at_finding("race", "nosync", &["tile", "kernels.cu:"]);
    select(&mut pty, "stencil<double, 32, 8> (");
    assert!(pty.ask("print bug").contains("NoSync"));
    assert!(pty.ask(&format!("list {}", at("kernels.cu", "sync"))).contains("block.sync()"));
}

fn a_slow_stencil_leads_to_its_stride(_: Platform) {
    let folder = tempfile::tempdir().unwrap();
    // The profile of a build with -G shows only its local memory.
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-lineinfo", "--extended-lambda", "-arch=native", "-o", "solver"]).current_dir(&folder);
    assert!(
        nvcc.args(["main.cu", "kernels.cu"].map(|it| paths::source(&format!("solver/{it}"))))
            .status()
            .unwrap()
            .success()
    );
    let mut profile = Command::new(paths::built("cudap"));
    profile.args(["profile", "--kernels", "stencil*", "--", "./solver", "strided", "1"]);
    let output = run(profile.current_dir(&folder), "");
    assert!(
        [&output.stdout, &output.stderr].iter().any(|it| text(it).contains("Uncoalesced access: stencil")),
        "{output:?}"
    );
    converse(
        on_program("solver"),
        &[
            (&format!("break {} if i == 8 && j == 32", at("kernels.cu", "store")), "Breakpoint 1 *"),
            ("run strided 1", "Breakpoint 1 in block (1,1,0) thread (0,0,0)*"),
            ("@warp j * out.nx + i", "$1 = *min 32776, max 64520*"),
        ],
    );
}
