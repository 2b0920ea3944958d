//! cudap's decoding of jumps, calls, barriers, accesses and results against nvdisasm's, for each family of architectures.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use cudap_debugger::ids::{ImageAddr, Register, Space};
use cudap_debugger::image::{Callee, Cubin, Direction, Flow, Operation};
use cudap_debugger::symbols::Symbols;

fn compare_access(operation: Operation, opcode: &str, operands: &str, place: &str) {
    let (name, has) = (opcode.split('.').next().unwrap(), |part: &str| opcode.split('.').any(|own| own == part));
    let (direction, space) = match name {
        "LD" => (Direction::Read, Space::Generic),
        "LDG" | "LDGSTS" => (Direction::Read, Space::Global),
        "LDS" => (Direction::Read, Space::Shared),
        "LDL" => (Direction::Read, Space::Local),
        "ST" => (Direction::Write, Space::Generic),
        "STG" => (Direction::Write, Space::Global),
        "STS" => (Direction::Write, Space::Shared),
        "STL" => (Direction::Write, Space::Local),
        "ATOM" => (Direction::Atomic, Space::Generic),
        "ATOMG" | "RED" | "REDG" => (Direction::Atomic, Space::Global),
        "ATOMS" => (Direction::Atomic, Space::Shared),
        _ => return assert_eq!(operation.access(), None, "{place}"),
    };
    let sizes =
        [("U8", 1), ("S8", 1), ("U16", 2), ("S16", 2), ("64", 8), ("S64", 8), ("F64", 8), ("128", 16), ("256", 32)];
    let size = sizes.into_iter().find(|(part, _)| has(part)).map_or(4, |(_, size)| size);
    let access = operation.access().expect(place);
    assert_eq!((access.direction, access.space, access.size), (direction, space, size), "{place}");
    let (mut base, mut stride, mut uniform, mut offset) = (None, 1, None, 0);
    for term in operands.rsplit('[').next().unwrap().split(']').next().unwrap().split('+') {
        let (register, suffix) = term.split_once('.').unwrap_or((term, ""));
        match (Register::named(register), term.split_once("0x")) {
            (_, Some((sign, digits))) => offset = i32::from_str_radix(&format!("{sign}{digits}"), 16).unwrap(),
            (Some(own @ Register::General(_)), _) => {
                base = Some((own, space.is_flat() && suffix != "U32"));
                stride = suffix.strip_prefix('X').map_or(1, |factor| factor.parse().unwrap());
            }
            (own, _) => uniform = own.or(uniform),
        }
    }
    assert_eq!((access.base, access.stride, access.uniform, access.offset), (base, stride, uniform, offset), "{place}");
    if matches!(name, "LD" | "LDG") {
        assert_eq!(operation.polls(), has("STRONG") || has("MMIO"), "{place}");
    }
}

/// The results are the first operand, and what follows it for as long as one of the two is a predicate.
fn compare_results(operation: Operation, opcode: &str, operands: &str, place: &str) {
    let name = opcode.split('.').next().unwrap();
    if ["WARPSYNC", "BREAK", "BAR", "BMOV", "R2P", "BSSY", "BSYNC", "NANOSLEEP"].contains(&name) {
        return;
    }
    let operands: Vec<_> = operands.split(", ").collect();
    let is_predicate = |index: usize| operands.get(index).is_some_and(|it| it.trim_start_matches('U').starts_with('P'));
    if opcode.starts_with("LDG") && opcode.contains(".256") {
        let halves = operands[..2].iter().filter_map(|it| Register::named(it));
        let expected = halves.flat_map(|first| (0..4).map(move |index| first.plus(index))).collect();
        return assert_eq!(operation.writes(), expected, "{place}");
    }
    let count = if is_predicate(0) || is_predicate(1) { 2 } else { 1 };
    for register in operands.iter().take(if name == "FCHK" { 1 } else { count }).filter_map(|it| Register::named(it)) {
        assert!(operation.writes().has(register), "{place}");
        let is_wide = ["WIDE", "64", "128"].iter().any(|part| opcode.split('.').any(|own| own == *part));
        assert!(!is_wide || register.is_predicate() || operation.writes().has(register.plus(1)), "{place}");
    }
}

/// Compares every instruction of one cubin. Gives the kinds of flow that it has.
fn compare(path: &Path) -> HashSet<&'static str> {
    let cubin = Cubin::parse(std::fs::read(path).unwrap().into()).unwrap();
    let listing = std::process::Command::new("nvdisasm")
        .arg("-c")
        .arg(path)
        .output()
        .expect("nvdisasm: scripts/test installs it");
    let listing = String::from_utf8(listing.stdout).unwrap();

    let (mut section, mut waiting, mut labels, mut instructions) = (0, Vec::new(), HashMap::new(), Vec::new());
    for line in listing.lines().map(str::trim) {
        if let Some(label) = line.strip_suffix(':') {
            let function =
                cubin.functions().iter().find(|function| label.strip_prefix(".text.") == Some(&function.name));
            section = function.map_or(section, |function| function.range.start.section());
            waiting.push(label);
        } else if let Some((offset, text)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            let at = ImageAddr::new(section, u64::from_str_radix(offset, 16).unwrap());
            labels.extend(waiting.drain(..).map(|label| (label, at)));
            instructions.push((at, text.trim()));
        }
    }

    let mut kinds = HashSet::new();
    for (at, text) in instructions {
        let guarded = text.starts_with('@');
        let opcode = text.split([' ', ';']).filter(|word| !word.is_empty()).nth(guarded.into()).unwrap();
        let named = text.split_once("`(").map(|(_, rest)| rest.split(')').next().unwrap());
        let has_register = text.split_once(opcode).unwrap().1.trim_start().starts_with('R');
        let actual = cubin.instruction(at).unwrap();
        let (kind, expected) = match opcode.split('.').next().unwrap() {
            "BRA" => ("branch", Flow::Branch(labels[named.unwrap()])),
            "BRX" | "BRXU" => {
                let targets = text.split("BRANCH_TARGETS ").nth(1).unwrap().split('"').next().unwrap().split(',');
                ("indirect branch", Flow::IndirectBranch(targets.map(|label| labels[label]).collect()))
            }
            "CALL" if has_register => ("indirect call", Flow::Call(Callee::Unknown)),
            "CALL" if named.unwrap().starts_with(".L_") => ("branch", Flow::Branch(labels[named.unwrap()])),
            "CALL" => (
                "call",
                Flow::Call(
                    labels.get(named.unwrap()).map_or(Callee::Driver(named.unwrap().into()), |at| Callee::Code(*at)),
                ),
            ),
            "RET" => ("return", Flow::Return),
            "EXIT" => ("exit", Flow::Exit),
            "BPT" => ("trap", Flow::Trap),
            "BAR" if !opcode.contains(".ARV") => ("barrier", Flow::Barrier),
            "UCGABAR_WAIT" => ("cluster barrier", Flow::ClusterBarrier),
            "YIELD" | "NANOSLEEP" => ("yield", Flow::Yield),
            _ => ("next", Flow::Next),
        };
        assert_eq!(actual.flow, expected, "{path:?} {at}: {text}");
        if kind == "branch" {
            assert_eq!(
                actual.conditional,
                guarded || text.contains(',') || opcode.contains(".DIV") || opcode.contains(".CONV"),
                "{path:?} {at}: {text}"
            );
        }
        let operands = text.split_once(opcode).unwrap().1.trim_end_matches([' ', ';']).trim().replace(".reuse", "");
        let place = format!("{path:?} {at}: {text}");
        compare_access(cubin.operation(at).unwrap(), opcode, &operands, &place);
        if kind == "next" {
            compare_results(cubin.operation(at).unwrap(), opcode, &operands, &place);
        }
        kinds.insert(kind);
    }
    kinds
}

#[test]
fn instructions_are_as_nvdisasm_has_them() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures");
    for arch in [75, 86, 90, 120] {
        let mut kinds = compare(&folder.join(format!("opcodes_{arch}.cubin")));
        kinds.extend(compare(&folder.join(format!("opcodes_{arch}_optimised.cubin"))));
        kinds.extend(compare(&folder.join(format!("accesses_{arch}.cubin"))));
        kinds.extend(compare(&folder.join(format!("accesses_{arch}_optimised.cubin"))));
        assert_eq!(kinds.len(), 10 + usize::from(arch >= 90), "sm_{arch}: {kinds:?}");
    }
}

#[test]
fn so_are_the_accesses_of_32_bytes() {
    for arch in [100, 120] {
        let path = format!("{}/../target/fixtures/accesses_{arch}_optimised.cubin", env!("CARGO_MANIFEST_DIR"));
        compare(path.as_ref());
        let cubin = Cubin::parse(std::fs::read(path).unwrap().into()).unwrap();
        let code = cubin.functions().iter().flat_map(|function| cubin.instructions(function.range.clone()));
        let wide: Vec<_> =
            code.filter_map(|(at, _)| cubin.operation(at)?.access()).filter(|it| it.size == 32).collect();
        let has = |direction, offset: i32| wide.iter().any(|it| (it.direction, it.offset) == (direction, 32 * offset));
        assert!([-9, 60_000].into_iter().all(|offset| has(Direction::Read, offset)), "sm_{arch}: {wide:?}");
        assert!([-70_000, 200_000].into_iter().all(|offset| has(Direction::Write, offset)), "sm_{arch}: {wide:?}");
    }
}

/// With `-G`, each half has its own `WARPSYNC`.
#[test]
fn a_warp_gathers_before_both_halves_of_a_cluster_barrier() {
    for arch in [90, 120] {
        let path = format!("{}/../target/fixtures/opcodes_{arch}.cubin", env!("CARGO_MANIFEST_DIR"));
        let cubin = Cubin::parse(std::fs::read(path).unwrap().into()).unwrap();
        let code = cubin.functions().iter().flat_map(|function| cubin.instructions(function.range.clone()));
        assert_eq!(code.filter(|(at, _)| cubin.syncs_for_cluster_barrier(*at)).count(), 2, "sm_{arch}");
    }
}

#[test]
fn a_loop_that_waits_is_told_from_one_that_works() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures");
    for name in ["loops.cubin", "loops_optimised.cubin"] {
        let symbols = Symbols::parse(std::fs::read(folder.join(name)).unwrap().into()).unwrap();
        let kernels: Vec<_> = symbols.cubin().functions().iter().filter(|function| function.is_kernel).collect();
        assert_eq!(kernels.len(), 8);
        for kernel in kernels {
            let loops = symbols.cubin().instructions(kernel.range.clone()).filter_map(|(at, _)| symbols.loop_at(at));
            // Each function is padded with a jump to itself.
            let waits = loops.filter(|body| body.start() != body.end()).any(|body| symbols.is_spin_loop(&body));
            assert_eq!(waits, kernel.name.contains("waits"), "{} in {name}", kernel.name);
        }
    }
}

/// ptxas gives it the line of a constructor that is called before the loop.
#[test]
fn a_yield_in_optimised_code_has_the_line_of_its_loop() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let text = std::fs::read_to_string(root.join("fixtures/programs/clusters.cu")).unwrap();
    let spin = text.lines().position(|line| line.ends_with("@spin")).unwrap() as u32 + 1;
    let symbols = Symbols::parse(std::fs::read(root.join("target/fixtures/clusters_optimised.cubin")).unwrap().into());
    let symbols = symbols.unwrap();
    let yields = symbols.cubin().functions().iter().flat_map(|it| symbols.cubin().yields(it.range.clone()));
    let lines = Vec::from_iter(yields.map(|at| symbols.inline_frames(at).pop().unwrap().source.unwrap().line));
    assert_eq!(lines, [spin]);
}
