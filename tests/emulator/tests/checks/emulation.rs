//! The emulator itself gives the results that a GPU must give.

use cudap_emulator::settings;

use crate::harness::{BUILDS, Outcome, Run, line};

const EXPECTED: &str = "\
memory: 7 21 42 5 fresh
thread 1 of block 2: -3 2.50 text 10000000000 %
lock: 160
chain: 78
grid: 384
barriers: 496 32 0 1 2016
clusters: 120453786
";

#[test]
fn programs_give_their_results_under_any_schedule() {
    for build in BUILDS {
        for seed in 0..4 {
            let outcome = Run::new("emulation", build).seed(seed).set(settings::SPLIT_WARPS, seed % 2).finish();
            assert_eq!(outcome, Outcome { status: Some(0), output: EXPECTED.into(), ..Outcome::default() });
        }
    }
}

#[test]
fn checks_do_not_change_the_results() {
    for build in BUILDS {
        let outcome = Run::new("emulation", build).checks("race,init,sync,nan").seed(1).finish().succeeded();
        assert_eq!(outcome.output, EXPECTED);
    }
}

#[test]
fn a_seed_decides_the_order_of_warps() {
    let order = |seed| Run::new("emulation", "optimised").argument("order").seed(seed).finish().succeeded().output;
    assert_eq!(order(0), "0 1 2 3 4 5 6 7 \n");
    assert_eq!(order(1), order(1));
    assert!(order(1) != order(0) && order(1) != order(2));
}

#[test]
fn warps_are_split_only_on_request() {
    let run = || Run::new("emulation", "optimised").argument("together").seed(1);
    assert_eq!(run().finish().succeeded().output, "together\n");
    assert_eq!(run().set(settings::SPLIT_WARPS, 1).finish().succeeded().output, "split\n");
}

#[test]
fn a_launch_that_fails_has_its_error() {
    let at = line("emulation", "assertion");
    for (case, error, why) in [
        ("stray", "cudaErrorIllegalAddress", "global address 0x40 cannot be written, in _Z5strayPi".into()),
        ("deadlock", "cudaErrorLaunchFailure", "all threads wait for each other, in _Z8deadlockv".into()),
        ("assertion", "cudaErrorAssert", format!("emulation.cu:{at}")),
    ] {
        let outcome = Run::new("emulation", "optimised").argument(case).finish();
        assert_eq!(outcome.output.trim(), error);
        assert!(outcome.failure.as_ref().is_some_and(|own| own.ends_with(&why)), "{outcome:?}");
    }
}
