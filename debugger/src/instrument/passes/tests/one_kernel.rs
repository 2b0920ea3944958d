//! A variant of one kernel of fixtures/programs/sharing.cu, whose constants are in global memory.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use cudap_ptx::interpreter::{Block, Device, EventKind, Program};
use cudap_ptx::token::declared_name;
use cudap_ptx::{Module, StateSpace};

use super::simulation::OUT;
use crate::image::fatbin;
use crate::instrument::build::Rewritten;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};
use crate::instrument::pass::{PassConfig, Unit};
use crate::instrument::passes::access_checks::{AccessRecord, CheckBlock, CheckPlan, layout};
use crate::instrument::passes::memcheck::MemcheckConfig;
use crate::instrument::{Instrumenter, Ptxas, Source};
use crate::task::NoProgress;

/// The kernel `mix` with access checks. The original's variables stand in for the loaded module's, in global memory.
fn checked(source: &Source) -> (String, Arc<CheckPlan>) {
    let mut instrumenter = Instrumenter::new(Ptxas::new(None, None));
    instrumenter.set_memory_checks(MemcheckConfig::ALL, false);
    let passes: Vec<_> = instrumenter.passes.iter().map(|pass| &**pass).collect();
    let config = PassConfig { kernels: &|_| true, probes: &|_| Default::default(), only: Some("mix") };
    let unit = Unit { source, config: &config, ptxas: &Ptxas::new(None, None), task: &NoProgress };
    let (text, plans) = Rewritten::new(&unit, &passes).unwrap().unwrap().uncompiled();
    assert!(!text.contains("ld.const") && !text.contains("cvta.const"));

    let is_variable = |line: &&str| line.starts_with(".global") || line.starts_with(".const");
    let is_original =
        |line: &&str| is_variable(line) && source.ptx.variables().contains_key(declared_name(line).unwrap());
    let loaded =
        source.ptx.outermost().map(|(_, line)| line).filter(|line| is_variable(line) && !line.contains("_ZTV"));
    let loaded: String = loaded.map(|line| line.replace(".const", ".global") + "\n").collect();
    let own = text.lines().filter(|line| !is_original(line)).collect::<Vec<_>>().join("\n");
    let text = own.replacen(".address_size 64\n", &format!(".address_size 64\n{loaded}"), 1);
    (text, plans.get::<Arc<CheckPlan>>().unwrap().clone())
}

/// Launches it twice with `past` added to an index. Gives what it writes, and each access that a check traps.
fn run(text: String, plan: Option<Arc<CheckPlan>>, past: i32) -> ([u8; 16], Vec<AccessRecord>) {
    let program = Program::new(vec![Module::parse(text)]);
    let mut device = RefCell::new(Device::new(&program));
    device.get_mut().block_size[0] = 4;
    device.get_mut().map(OUT);
    device.get_mut().parameters = [&OUT.start.to_le_bytes()[..], &past.to_le_bytes()].concat();
    let checks = plan.map(|plan| {
        let all: Vec<_> = device.borrow().global_variables().map(|(name, range)| (name.to_owned(), range)).collect();
        let address = all.iter().find(|(name, _)| name.starts_with(layout::VARIABLE)).unwrap().1.start;
        let shared = all.into_iter().filter(|(name, _)| ["table", "others"].contains(&&**name));
        let mut checks = CheckBlock::new(ControlBlock { address }, plan, shared.map(|(_, range)| range));
        checks.allow(OUT);
        checks.flush(&device).unwrap();
        checks
    });
    let (mut results, mut traps) = ([0; 16], Vec::new());
    for _ in 0..2 {
        let mut block = Block::new(&program, "mix", 4, 100_000).unwrap();
        while let Some(event) = block.run(device.get_mut()).unwrap() {
            let (checks, thread) = (checks.as_ref().unwrap(), event.threads[0]);
            assert_eq!(event.kind, EventKind::Breakpoint);
            let bytes = block.stack(thread, block.register(thread, "%cdgw").unwrap(), layout::RECORD_SIZE).unwrap();
            traps.push(AccessRecord::decode(bytes, &checks.plan).unwrap());
            checks.silence(&device, traps.last().unwrap(), true).unwrap();
        }
    }
    device.read(OUT.start, &mut results).unwrap();
    (results, traps)
}

#[test]
fn it_has_the_originals_results_and_checks_the_bounds_of_a_constant() {
    for build in ["sharing_75.fatbin", "sharing_75_optimised.fatbin"] {
        let code = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures").join(build)).unwrap();
        let source = Source::read(&fatbin::forms(&code.into()), 90, &[], &Ptxas::new(None, None), &NoProgress).unwrap();
        let ((text, plan), (expected, _)) = (checked(&source), run(source.ptx.code().into(), None, 0));
        let (results, traps) = run(text.clone(), Some(plan.clone()), 0);
        assert!(results == expected && results != [0; 16] && traps.is_empty(), "{build}");

        let [access] = &run(text, Some(plan), 1).1[..] else { panic!("{build}") };
        let (object, range) = access.object.as_ref().unwrap();
        assert_eq!((&*object.symbol, object.space), ("table", StateSpace::Const));
        assert_eq!((range.end - range.start, access.address), (16, range.end));
    }
}
