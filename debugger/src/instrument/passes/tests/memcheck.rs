//! The access checks, as the memory checker asks for them.

use std::ops::Range;

use super::simulation::*;
use crate::image::Direction;
use crate::instrument::passes::access_checks::source_name;
use crate::instrument::passes::memcheck::MemcheckConfig;

fn checked(build: &str, memcheck: MemcheckConfig) -> Simulation {
    let mut simulation = Simulation::load(build, Setup { memcheck, ..Setup::default() });
    simulation.record_allocations(&[IN, OUT, TOTAL]);
    simulation
}

/// The last thread reads one element past the end of `in`.
fn past_the_input() -> Arguments {
    Arguments { faulty: THREADS - 1, past_global: 1, ..Arguments::default() }
}

#[test]
fn a_right_kernel_does_not_trap_and_has_its_own_results() {
    for build in [DEBUG, OPTIMISED] {
        for mut simulation in [Simulation::load(build, Setup::default()), checked(build, MemcheckConfig::ALL)] {
            let outcome = simulation.launch(Arguments::default());
            assert!(outcome.traps.is_empty() && outcome.results == expected_results(), "{build}");
        }
    }
}

#[test]
fn an_access_outside_an_allocation_traps_with_its_address_and_line() {
    for build in [DEBUG, OPTIMISED] {
        let mut simulation = checked(build, MemcheckConfig::ALL);
        let [(thread, line, access)] = &simulation.launch(past_the_input()).traps[..] else { panic!("{build}") };
        assert_eq!((*thread, *line, access.address, access.size), (THREADS - 1, marked("fetch"), IN.end, 4));
        assert_eq!((access.direction, access.is_shared, access.is_one_place), (Direction::Read, false, false));
        assert!(access.object.is_none());
        assert!(simulation.launch(Arguments { faulty: THREADS - 2, ..past_the_input() }).traps.is_empty());
    }
}

#[test]
fn an_index_into_another_allocation_traps_if_the_pointer_is_at_the_start_of_a_whole_one() {
    let (first, second) = (OUT.start..OUT.start + 256, OUT.start + 260..OUT.end);
    for build in [DEBUG, OPTIMISED] {
        let traps = |outputs: &[Range<u64>]| {
            let mut simulation = Simulation::load(build, Setup { memcheck: MemcheckConfig::ALL, ..Setup::default() });
            simulation.record_allocations(&[outputs, &[IN, TOTAL]].concat());
            let traps = simulation.launch(Arguments::default()).traps;
            Vec::from_iter(traps.iter().map(|(thread, _, access)| (*thread, access.origin)))
        };
        // The first warp to leave silences the site. Thread 64 is in no allocation.
        assert_eq!(traps(&[first.clone(), second.clone()]), Vec::from_iter((64..96).map(|it| (it, Some(OUT.start)))));
        assert_eq!(traps(&[first.start - 4..first.end, second.clone()]), [(64, Some(OUT.start))]);
        assert_eq!(traps(&[first.clone(), first.end..second.end]), []);
    }
}

#[test]
fn a_function_gets_the_bounds_of_a_pointer_and_an_allowed_range_passes() {
    let jump = Arguments { faulty: 9, past_global: ((OUT.start - IN.start) / 4) as i32, ..Arguments::default() };
    let mut simulation = checked(DEBUG, MemcheckConfig::ALL);
    let [(thread, line, access)] = &simulation.launch(jump).traps[..] else { panic!() };
    assert_eq!((*thread, *line, access.address, access.origin), (9, marked("fetch"), OUT.start + 36, Some(IN.start)));
    simulation.checks.as_mut().unwrap().allow(OUT);
    assert!(simulation.launch(jump).traps.is_empty());
}

#[test]
fn an_access_outside_a_variable_traps_with_its_object() {
    let faulty = Arguments { faulty: 71, ..Arguments::default() };
    for build in [DEBUG, OPTIMISED] {
        let (mut simulation, mut sites) = (checked(build, MemcheckConfig::ALL), Vec::new());
        // Optimised code has a whole frame as one object, with no name.
        for (arguments, mark, name, size, offset, direction) in [
            (Arguments { past_variable: 1, ..faulty }, "variable", Some("weights"), 16, 16, Direction::Read),
            (Arguments { past_shared: 57, ..faulty }, "shared", Some("tile"), 256, 256, Direction::Write),
            (Arguments { past_shared: -8, ..faulty }, "shared", Some("tile"), 256, -4, Direction::Write),
            (
                Arguments { past_local: 1, ..faulty },
                "local",
                Some("own").filter(|_| build == DEBUG),
                32,
                32,
                Direction::Read,
            ),
        ] {
            let [(thread, line, access)] = &simulation.launch(arguments).traps[..] else { panic!("{build} {mark}") };
            let (object, range) = access.object.as_ref().unwrap();
            assert_eq!((*thread, *line, source_name(object).as_deref()), (71, marked(mark), name));
            assert_eq!((range.end - range.start, access.address.wrapping_sub(range.start) as i64), (size, offset));
            assert_eq!((access.direction, access.is_shared, access.is_one_place), (direction, mark == "shared", true));
            sites.push(access.site);
        }
        assert!(sites[1] == sites[2] && sites[0] != sites[1] && sites[2] != sites[3] && sites[0] != sites[3]);
    }
}

#[test]
fn a_check_that_is_turned_off_does_not_trap() {
    let wrong = Arguments { past_shared: 1, past_local: 1, ..past_the_input() };
    let none = MemcheckConfig::default();
    for (memcheck, mark) in [
        (MemcheckConfig { global: true, ..none }, "fetch"),
        (MemcheckConfig { shared: true, ..none }, "shared"),
        (MemcheckConfig { local: true, ..none }, "local"),
    ] {
        let traps = checked(DEBUG, memcheck).launch(wrong).traps;
        assert_eq!(traps.iter().map(|(_, line, _)| *line).collect::<Vec<_>>(), [marked(mark)]);
    }
}

#[test]
fn freed_memory_traps_until_it_is_allowed() {
    let mut simulation = checked(DEBUG, MemcheckConfig::ALL);
    simulation.record_allocations(&[IN, OUT]);
    let traps = simulation.launch(Arguments::default()).traps;
    // The site is silenced for the launch after its first warp.
    assert_eq!(traps.iter().map(|(thread, ..)| *thread).collect::<Vec<_>>(), threads_where(|thread| thread < 32));
    let (_, line, access) = &traps[0];
    assert_eq!((*line, access.address, access.direction), (marked("atomic"), TOTAL.start, Direction::Atomic));
    simulation.checks.as_mut().unwrap().allow(TOTAL);
    assert!(simulation.launch(Arguments::default()).traps.is_empty());
}

#[test]
fn a_site_is_silent_for_its_launch_or_for_good() {
    let mut simulation = checked(DEBUG, MemcheckConfig::ALL);
    assert_eq!(simulation.launch(past_the_input()).traps.len(), 1);
    let (_, _, access) = &simulation.launch(past_the_input()).traps[0];
    simulation.checks.as_ref().unwrap().silence(&simulation.device, access, true).unwrap();
    assert!(simulation.launch(past_the_input()).traps.is_empty());
}

#[test]
fn nothing_traps_before_the_debugger_comes_or_after_it_has_left() {
    let (mut simulation, wrong) =
        (checked(DEBUG, MemcheckConfig::ALL), Arguments { past_shared: 1, ..past_the_input() });
    assert!(simulation.run(wrong).unwrap().traps.is_empty());
    assert_eq!(simulation.launch(wrong).traps.len(), 2);
    simulation.checks.as_mut().unwrap().is_off = true;
    assert!(simulation.launch(wrong).traps.is_empty());
}
