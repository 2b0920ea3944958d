//! In the variant of a `-G` build, each variable has a value to the end of its scope.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudap_debugger::breakpoints::Breakpoints;
use cudap_debugger::ids::ImageAddr;
use cudap_debugger::image::Flow;
use cudap_debugger::symbols::{Activation, NullThread, Slot, Storage, Symbols, Unavailable};

use crate::probes::{marked, with_lines};
use crate::{checking, loaded, plain};

const FILE: &str = "pure_calls.cu";

/// The line of an instruction, unless it has only inherited that.
fn line(symbols: &Symbols, at: ImageAddr) -> Option<u32> {
    let own = symbols.lines().line_at(at).filter(|it| it.file.path.ends_with(FILE) && !symbols.is_join(at));
    own.map(|it| it.line)
}

/// Each way from one line of the fixture to another, with the instruction at which a step then ends.
fn steps(symbols: &Symbols) -> Vec<(u32, u32, ImageAddr)> {
    let (cubin, mut found) = (symbols.cubin(), Vec::new());
    for body in cubin.functions().iter().map(|function| symbols.body_start(function.range.start)) {
        let (mut seen, mut work) = (BTreeSet::new(), vec![(body, 0)]);
        while let Some((at, before)) = work.pop() {
            let Some(instruction) = cubin.instruction(at).filter(|_| seen.insert((at, before))) else { continue };
            let now = line(symbols, at).unwrap_or(before);
            found.extend((now != before).then_some((before, now, at)));
            work.extend(instruction.successors(at).into_iter().map(|next| (next, now)));
        }
    }
    found
}

/// The variables that lack some of their bytes where a step ends or a function is called, each with the line.
fn lost(symbols: &Arc<Symbols>) -> BTreeSet<(String, u32)> {
    let code = symbols.cubin().functions().iter().flat_map(|it| symbols.cubin().instructions(it.range.clone()));
    let calls = code.filter(|(_, instruction)| matches!(instruction.flow, Flow::Call(_))).map(|(at, _)| at);
    let mut found = BTreeSet::new();
    for at in steps(symbols).into_iter().map(|(.., at)| at).chain(calls) {
        let Some(line) = line(symbols, at) else { continue };
        for variable in symbols.frame_variables(at, 0) {
            let is_lost = |slot: &Slot| match slot {
                Slot::Missing(Unavailable::NotAssigned) => variable.storage == Storage::Parameter,
                _ => matches!(slot, Slot::Missing(_)),
            };
            let location = variable.locate(&Activation::new(symbols.clone(), at, None), &NullThread);
            found.extend(location.0.iter().any(|piece| is_lost(&piece.slot)).then_some((variable.name, line)));
        }
    }
    found
}

#[test]
fn no_variable_is_lost_and_steps_visit_the_same_lines() {
    let with_probe = (plain(), with_lines(FILE, &[(marked(FILE, "element"), Some("i == 3"))]));
    for (instrumenter, breakpoints) in [with_probe, (checking(), Breakpoints::default())] {
        let (variant, new) = loaded(instrumenter, breakpoints, "pure_calls.fatbin", 90);
        let original = &variant.source.symbols;
        assert!(lost(original).iter().any(|(name, _)| name == "this"), "ptxas now keeps pointers by itself");
        assert_eq!(lost(&new), BTreeSet::new());
        let lines = |symbols| BTreeSet::from_iter(steps(symbols).into_iter().map(|(from, to, _)| (from, to)));
        assert_eq!(lines(&new), lines(original));
    }
}
