//! cudap's decoding of jumps, calls and barriers against nvdisasm's, for each family of architectures.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use cudap_debugger::ids::ImageAddr;
use cudap_debugger::image::{Callee, Cubin, Flow};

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
        kinds.insert(kind);
    }
    kinds
}

#[test]
fn the_flow_of_control_is_as_nvdisasm_has_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures");
    for arch in [75, 86, 90, 120] {
        let mut kinds = compare(&folder.join(format!("opcodes_{arch}.cubin")));
        kinds.extend(compare(&folder.join(format!("opcodes_{arch}_optimised.cubin"))));
        assert_eq!(kinds.len(), 10, "sm_{arch}: {kinds:?}");
    }
}
