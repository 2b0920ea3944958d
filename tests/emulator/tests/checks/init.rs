//! The check for uninitialised reads, on the cases of fixtures/checks/unwritten.cu.

use cudap_emulator::settings;

use crate::harness::{BUILDS, Outcome, Run, line};

/// The element that is left unwritten, and the thread of block 1 that reads it.
const BAD: u64 = 37;
const THREAD: u64 = 5;

/// Where the unwritten value is.
#[derive(Clone, Copy)]
enum At {
    /// So far into the buffer `in`, or into `spare`.
    In(u64),
    Spare(u64),
    Shared,
    Local,
}

const ELEMENT: At = At::In(4 * BAD);
const COPIED: At = At::Spare(4 * BAD);
/// Each case that has a bug to plant, with the marks of the read and of the use, and what that is.
const PLANTED: [(&str, At, &str, &str, &str); 17] = [
    ("result", ELEMENT, "result", "result", "Result"),
    ("branch", ELEMENT, "branch_read", "branch", "Branch"),
    ("address", ELEMENT, "address_read", "address", "Address"),
    ("atomic", ELEMENT, "atomic", "atomic", "Atomic"),
    ("vector", ELEMENT, "vector_read", "vector", "Result"),
    ("byte", At::Spare(BAD), "byte", "byte", "Result"),
    ("tile", At::Shared, "tile", "tile", "Result"),
    ("dynamic", At::Shared, "dynamic", "dynamic", "Atomic"),
    ("stack", At::Local, "stack_read", "stack", "Result"),
    ("called", ELEMENT, "called_read", "called", "Result"),
    ("reduced", ELEMENT, "reduced_read", "reduced", "Result"),
    ("staged", ELEMENT, "staged_read", "staged", "Result"),
    ("bulk", ELEMENT, "bulk_read", "bulk", "Result"),
    ("kernel_copy", COPIED, "result", "result", "Result"),
    ("host_copy", COPIED, "result", "result", "Result"),
    ("late_copy", COPIED, "result", "result", "Result"),
    ("reused", COPIED, "result", "result", "Result"),
];
/// These have no bug even with an element left unwritten.
const SOUND: [&str; 8] = ["copy", "padding", "bit_fields", "discarded", "recursion", "pinned", "managed", "rows"];

fn checked(case: &str, build: &str, seed: u64) -> Run {
    Run::new("unwritten", build).argument(case).checks("init").seed(seed)
}

/// The addresses of the two buffers, and the sum of the results.
fn printed(outcome: &Outcome) -> [i64; 3] {
    Vec::from_iter(outcome.output.split_whitespace().map(|it| it.parse().unwrap())).try_into().unwrap()
}

#[test]
fn each_planted_read_is_reported_once_with_its_thread_its_lines_and_its_address() {
    for (build, seed) in BUILDS.into_iter().flat_map(|build| [(build, 0), (build, 1)]) {
        for (case, at, read, used, usage) in PLANTED {
            let outcome = checked(case, build, seed).argument("wrong").finish().succeeded();
            let ([first, spare, _], context) = (printed(&outcome), format!("{case}, {build}: {outcome:#?}"));
            let [report] = &*outcome.reports else { panic!("{context}") };
            let place = match at {
                At::In(offset) => format!("space: Global, address: {}, size: 4,", first as u64 + offset),
                At::Spare(offset) => format!("space: Global, address: {},", spare as u64 + offset),
                At::Shared => format!("space: Shared, address: {},", 1024 + 4 * THREAD),
                At::Local => "space: Local,".into(),
            };
            let read = format!("line: {} }}), is_own: {}", line("unwritten", read), case != "bulk");
            assert!(
                [place, read, format!("usage: {usage},")].iter().all(|it| report.violation.contains(it)),
                "{context}"
            );
            let expected = ([1, 0, 0], [THREAD as u32, 0, 0], line("unwritten", used));
            assert_eq!((report.block, report.thread, report.line), expected, "{context}");
        }
    }
}

#[test]
fn a_read_in_a_librarys_kernel_names_the_users_line_that_computes_with_the_value() {
    for build in BUILDS {
        let reports = checked("library", build, 0).argument("wrong").finish().succeeded().reports;
        let ending = format!("unwritten.cu\", line: {} }}) }})", line("unwritten", "functor"));
        assert!(matches!(&*reports, [only] if only.violation.ends_with(&ending)), "{reports:#?}");
    }
}

#[test]
fn sound_code_has_no_report_and_keeps_its_results() {
    let cases = PLANTED.map(|(case, ..)| (case, None)).into_iter().chain(SOUND.map(|case| (case, Some("wrong"))));
    for (build, (case, more)) in cases.flat_map(|case| BUILDS.map(|build| (build, case))) {
        let finish = |run: Run| more.into_iter().fold(run, Run::argument).finish().succeeded();
        let (alone, outcome) =
            (finish(checked(case, build, 0).checks("")), finish(checked(case, build, 2).set(settings::SPLIT_WARPS, 1)));
        let is_clean = outcome.reports.is_empty() && outcome.unchecked.is_empty() && outcome.shortfalls == 0;
        assert!(is_clean && printed(&outcome)[2] == printed(&alone)[2], "{case}, {build}: {outcome:#?}");
    }
}

#[test]
fn it_works_beside_the_other_checks_and_in_the_replays_of_a_graph() {
    for (build, case) in BUILDS.into_iter().flat_map(|build| [(build, "called"), (build, "reused")]) {
        let run = checked(case, build, 1).argument("wrong").checks("race,init,sync,nan");
        let reports = run.set(settings::REPEAT_GRID_ID, 1).finish().succeeded().reports;
        assert!(matches!(&*reports, [only] if only.violation.contains("is_own: true")), "{reports:#?}");
    }
}

#[test]
fn writes_that_it_cannot_see_are_listed_and_turn_it_off_for_their_space_alone() {
    for build in BUILDS {
        let outcome = Run::new("unseen", build).checks("init").finish().succeeded();
        let lines: Vec<_> = outcome.reports.iter().map(|report| report.line).collect();
        assert_eq!((&*outcome.output, lines), ("3 3\n", vec![line("unseen", "global")]), "{outcome:#?}");
        for what in [
            "outside the module, and with it all global",
            "address is taken, and with it all local memory",
            "block's shared memory, and with it all shared",
        ] {
            assert!(outcome.unchecked.iter().any(|(_, entry)| entry.contains(what)), "{outcome:#?}");
        }
    }
}
