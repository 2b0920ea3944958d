//! The access checks of the memory checker and of data breakpoints.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use cudap_debugger::breakpoints::Breakpoints;
use cudap_debugger::ids::{ImageAddr, Register};
use cudap_debugger::image::Flow;
use cudap_debugger::instrument::passes::access_checks::{CheckPlan, source_name};
use cudap_debugger::instrument::passes::conditions::Conditions;
use cudap_debugger::instrument::passes::data_breakpoints::{DataBreakpoints, MAX_WATCHES, WatchStop};
use cudap_debugger::instrument::passes::memcheck::{Memcheck, MemcheckConfig};
use cudap_debugger::instrument::{Site, SiteKind, Variant};
use cudap_debugger::symbols::{Activation, NullThread, Slot, Symbols};

use crate::probes::{marked, with_lines};
use crate::{ARCHITECTURES, checking, loaded, plain};

/// Its opcode, and the predicate that always holds.
const YIELD: [u8; 2] = [0x46, 0x79];

fn checked(fatbin: &str, arch: u32) -> (Rc<Variant>, Arc<Symbols>) {
    loaded(checking(), Breakpoints::default(), fatbin, arch)
}

#[test]
fn every_architecture_has_the_stops_and_a_full_block_still_fits() {
    for arch in ARCHITECTURES {
        for (name, build) in [("wide_grid", ""), ("wide_grid", "_optimised"), ("values", ""), ("search", "")] {
            let (variant, new) = checked(&format!("{name}_{arch}{build}.fatbin"), arch);
            let stops: BTreeSet<_> = new.injected_routine_code().filter_map(|at| WatchStop::at(&new, at)).collect();
            assert_eq!(stops.len(), 2 * MAX_WATCHES, "{name} for sm_{arch}");
            assert!(new.injected_routine_code().any(|at| new.is_injected_trap(at)), "{name} for sm_{arch}");
            let yields = |at: ImageAddr| new.cubin().code(at.section())[at.offset() as usize..].starts_with(&YIELD);
            assert!(!new.injected_routine_code().any(yields), "{name} for sm_{arch} would split its warps");
            let kernels = |symbols: &Symbols| {
                let kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
                kernels
                    .map(|it| (it.name.to_string(), symbols.cubin().register_count(it.range.start).unwrap()))
                    .collect::<Vec<_>>()
            };
            let checks = variant.plan::<CheckPlan>().unwrap();
            assert_eq!(checks.kernels, kernels(&variant.source.symbols).into_iter().map(|(name, _)| name).collect());
            assert!(kernels(&new).iter().all(|(_, registers)| *registers <= 64), "{:?}", kernels(&new));
            assert!(!variant.may_round_differently);
        }
    }
}

/// In these builds ptxas puts the routine's return before its stops.
#[test]
fn the_callers_registers_are_found_at_every_stop() {
    for arch in ARCHITECTURES {
        let breakpoints = with_lines("wide_grid.cu", &[(marked("wide_grid.cu", "first"), None)]);
        let mut watching = plain();
        watching.set_memory_checks(MemcheckConfig::default(), true);
        let new = loaded(watching, breakpoints, &format!("wide_grid_{arch}.fatbin"), arch).1;
        let homes = |at| {
            let caller = Activation::new(new.clone(), at, Some(Activation::new(new.clone(), at, None).into()));
            (16..32).map(|number| caller.slot(Register::General(number), &NullThread)).collect::<Vec<_>>()
        };
        let expected = homes(new.injected_routine_code().nth(32).unwrap());
        assert!(expected.iter().any(|home| matches!(home, Slot::Memory(_))), "sm_{arch} saves nothing");
        new.injected_routine_code()
            .filter(|at| WatchStop::at(&new, *at).is_some())
            .for_each(|at| assert_eq!(homes(at), expected));
    }
}

#[test]
fn the_manifest_has_the_sites_of_all_passes_in_one_kernel_and_needs_only_the_cubin() {
    let breakpoints = with_lines("wide_grid.cu", &[(marked("wide_grid.cu", "store"), Some("$lane == 3"))]);
    let (variant, new) = loaded(checking(), breakpoints, "wide_grid_90.fatbin", 90);
    let manifest = plain().manifest(&new);
    let describe = |site: Site| (site.kind, site.number);
    assert_eq!(manifest.sites_of::<Conditions>().map(describe).collect::<Vec<_>>(), [(SiteKind::Stop, 0)]);
    assert_eq!(manifest.sites_of::<Memcheck>().map(describe).collect::<Vec<_>>(), [(SiteKind::Trap, 0)]);
    let watches: BTreeSet<_> = manifest.sites_of::<DataBreakpoints>().map(|site| site.number as usize).collect();
    assert_eq!(watches, (0..MAX_WATCHES).collect());
    assert_eq!(plain().manifest(&variant.source.symbols).sites_of::<Memcheck>().count(), 0);
}

#[test]
fn variables_are_known_by_name_and_size() {
    for (build, names) in [("", &["table_b", "middle", "inner"][..]), ("_optimised", &["table_b", "middle"])] {
        let variant = checked(&format!("strays{build}.fatbin"), 90).0;
        let objects = &variant.plan::<CheckPlan>().unwrap().objects;
        let size = |name: &&str| objects.iter().find(|object| source_name(object).as_deref() == Some(*name))?.size;
        assert_eq!(names.iter().map(size).collect::<Vec<_>>(), [256, 200, 96].map(Some)[..names.len()]);
    }
}

#[test]
fn products_stay_fused_and_instructions_that_cannot_be_checked_are_listed() {
    for build in ["", "_optimised"] {
        let variant = checked(&format!("sound{build}.fatbin"), 90).0;
        assert!(!variant.may_round_differently);
        let left = variant.plan::<CheckPlan>().unwrap().unchecked.values().flatten();
        let kinds: BTreeSet<_> = left.map(|instruction| &*instruction.what).collect();
        assert_eq!(kinds, ["a load or store of a matrix fragment"].into());
    }
}

#[test]
fn each_instruction_with_an_address_is_checked_or_listed_unless_it_is_a_hint() {
    let (variant, new) = checked("operands.ptx", 100);
    let checks = variant.plan::<CheckPlan>().unwrap();
    assert_eq!(checks.kernels.len(), 17);
    for name in &checks.kernels {
        // ptxas adds calls of its own for tensor memory.
        let [before, after] = [&variant.source.symbols, &new].map(|symbols| {
            let code = symbols.cubin().instructions(symbols.cubin().kernel_named(name).unwrap().range.clone());
            code.filter(|(_, instruction)| matches!(instruction.flow, Flow::Call(_))).count()
        });
        let listed = checks.unchecked.get(name).map_or(0, BTreeSet::len);
        let expected = name.strip_prefix("checked_").map_or((0, 1), |rest| (rest[..1].parse().unwrap(), 0));
        assert_eq!((after - before, listed), expected, "{name}");
    }
}

/// ptxas spills in this kernel, and loads a register between the end of `rank()` and the next line's first instruction.
#[test]
fn no_step_ends_on_a_line_of_an_inlined_function_outside_its_call() {
    let breakpoints = with_lines("strays.cu", &[(marked("strays.cu", "read") - 1, Some("threadIdx.x == 83"))]);
    let (variant, new) = loaded(checking(), breakpoints, "strays.fatbin", 90);
    let lines = |symbols: &Symbols| {
        let code =
            symbols.cubin().instructions(symbols.cubin().kernel_named("_Z4peekPKiPi5Stray").unwrap().range.clone());
        let stops = code.filter(|(at, _)| !symbols.is_join(*at));
        BTreeSet::from_iter(stops.filter_map(|(at, _)| Some(symbols.inline_frames(at).first()?.source.as_ref()?.line)))
    };
    assert_eq!(lines(&new), lines(&variant.source.symbols));
}
