//! The checks of `cudap_checks`, as they report through the routine of the access checks.

use cudap_checks::{Check, Violation};

use super::simulation::*;
use crate::instrument::passes::memcheck::MemcheckConfig;

fn checked(build: &str, memcheck: MemcheckConfig) -> Simulation {
    let mut simulation = Simulation::load(build, Setup { memcheck, checks: &Check::ALL, ..Setup::default() });
    simulation.record_allocations(&[IN, OUT, TOTAL]);
    simulation.add_shadow();
    simulation
}

#[test]
fn a_right_kernel_has_no_report_and_its_own_results() {
    for build in [DEBUG, OPTIMISED] {
        for memcheck in [MemcheckConfig::default(), MemcheckConfig::ALL] {
            let outcome = checked(build, memcheck).launch(Arguments::default());
            assert!(outcome.traps.is_empty() && outcome.results == expected_results(), "{build}");
        }
    }
}

#[test]
fn a_race_traps_once_at_its_line_and_a_bad_access_still_does() {
    for build in [DEBUG, OPTIMISED] {
        // Thread 7 of block 1 writes the element of thread 40.
        let wrong = Arguments { faulty: 71, past_shared: 33, past_variable: 1, ..Arguments::default() };
        let traps = checked(build, MemcheckConfig::ALL).launch(wrong).traps;
        let races = traps.iter().filter_map(|(thread, line, record)| match &record.violation {
            Some(Violation::Race(race)) => Some((*thread, *line, race.other.block, race.other.thread)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(races), [(104, marked("shared"), 1, 7)], "{build}");
        let accesses = traps.iter().filter(|(.., record)| record.violation.is_none());
        assert_eq!(Vec::from_iter(accesses.map(|(thread, line, _)| (*thread, *line))), [(71, marked("variable"))]);
    }
}
