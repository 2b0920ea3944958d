//! All passes in one kernel.

use super::data_breakpoints::watch;
use super::simulation::*;
use crate::ids::Space;
use crate::instrument::passes::memcheck::MemcheckConfig;

#[test]
fn each_pass_stops_its_own_threads_and_the_results_are_unchanged() {
    for (build, condition) in [(DEBUG, "in[i] == 25"), (OPTIMISED, "blockIdx.x == 1 && threadIdx.x == 36")] {
        let setup = Setup {
            breakpoint: Some(("store", condition)),
            memcheck: MemcheckConfig::ALL,
            data_breakpoints: true,
            checks: &[],
        };
        let mut simulation = Simulation::load(build, setup);
        simulation.record_allocations(&[IN, OUT, TOTAL]);
        simulation.set_condition(condition);
        // The probe's own read of these bytes is not one of the program's.
        simulation.checks.as_mut().unwrap().watches[2] = Some(watch(Space::Global, IN.start + 4 * 9, 4).words());
        simulation.checks.as_mut().unwrap().watches[3] = Some(watch(Space::Global, OUT.start + 4 * 100, 4).words());
        let wrong = Arguments { faulty: THREADS - 1, past_global: 1, past_shared: 1, ..Arguments::default() };
        for (arguments, traps) in [(Arguments::default(), &[][..]), (wrong, &["fetch", "shared"])] {
            let outcome = simulation.launch(arguments);
            assert_eq!((&outcome.passed, &outcome.stopped), (&vec![100], &threads_where(|thread| thread >= 96)));
            assert_eq!(outcome.watched, [(9, marked("fetch"), 2, false), (100, marked("store"), 3, true)]);
            let seen: Vec<_> = outcome.traps.iter().map(|(thread, line, _)| (*thread, *line)).collect();
            assert_eq!(seen, traps.iter().map(|mark| (THREADS - 1, marked(mark))).collect::<Vec<_>>());
            assert_eq!(outcome.results == expected_results(), traps.is_empty());
            if traps.is_empty() {
                continue;
            }
            let mut plain = Simulation::load(build, Setup::default());
            plain.launch(Arguments::default());
            assert!(outcome.results == plain.launch(arguments).results);
        }
    }
}
