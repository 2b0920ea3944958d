//! The checks for races, uninitialised reads, barriers and NaNs, all in one variant.

use std::sync::Arc;

use cudap_checks::Check;
use cudap_debugger::breakpoints::Breakpoints;
use cudap_debugger::image::fatbin;
use cudap_debugger::instrument::passes::access_checks::CheckPlan;
use cudap_debugger::instrument::{Instrumenter, Ptxas, Source};
use cudap_debugger::symbols::Symbols;
use cudap_debugger::task::NoProgress;

use crate::probes::{marked, with_lines};
use crate::{ARCHITECTURES, checking, fixture, loaded, plain};

fn with_all(mut instrumenter: Instrumenter) -> Instrumenter {
    instrumenter.set_kernel_checks(Check::ALL.into());
    instrumenter
}

fn assert_can_trap(symbols: &Symbols) {
    assert!(symbols.injected_routine_code().any(|at| symbols.is_injected_trap(at)));
}

#[test]
fn they_combine_with_a_probe_and_the_access_checks_on_every_architecture() {
    for arch in ARCHITECTURES {
        for build in ["", "_optimised"] {
            let breakpoints =
                with_lines("wide_grid.cu", &[(marked("wide_grid.cu", "first"), Some("threadIdx.x == 3"))]);
            let (variant, new) =
                loaded(with_all(checking()), breakpoints, &format!("wide_grid_{arch}{build}.fatbin"), arch);
            assert!(variant.plan::<CheckPlan>().unwrap().reports.as_ref().is_some_and(|it| !it.sites.is_empty()));
            assert!(!variant.may_round_differently);
            assert_can_trap(&new);
            let cubin = new.cubin();
            let yielding = cubin.functions().iter().filter(|it| cubin.yields(it.range.clone()).count() > 0);
            let yielding = Vec::from_iter(yielding.map(|it| &*it.name));
            // For sm_75 ptxas adds functions of its own, which keep theirs.
            assert!(yielding.iter().all(|name| name.contains("__cuda_sm70")), "{arch}{build}: {yielding:?}");
        }
    }
}

/// Blocks that wait for each other rely on their occupancy.
#[test]
fn each_kernel_alone_keeps_its_rounding_and_the_occupancy_that_it_needs() {
    for name in ["sound.fatbin", "sound_optimised.fatbin"] {
        let source = Source::read(&fatbin::forms(&fixture(name).into()), 90, &[], &Ptxas::new(None, None), &NoProgress);
        let source = Arc::new(source.unwrap());
        let original = source.symbols.cubin();
        for kernel in original.functions().iter().filter(|function| function.is_kernel) {
            let Ok(Some(variant)) = Breakpoints::default().variant_of(&source, Some(&kernel.name), &with_all(plain()))
            else {
                // Some can be replaced only with their whole module.
                assert!(
                    Breakpoints::default().variant_of(&source, Some(&kernel.name), &checking()).is_err(),
                    "{}",
                    kernel.name
                );
                continue;
            };
            let new = Symbols::parse(variant.cubin.clone()).unwrap();
            let registers = new.cubin().register_count(new.cubin().kernel_named(&kernel.name).unwrap().range.start);
            let spare = if kernel.name.contains("sum_grid") { 0 } else { 16 };
            let had =
                original.register_count(kernel.range.start).map(|count| (count + spare).next_multiple_of(8).max(32));
            assert!(registers <= had && !variant.may_round_differently, "{name}: {}", kernel.name);
        }
    }
}
