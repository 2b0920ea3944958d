//! What cudap reads of PyTorch: the flight recorder's memory, and the files of `torch.compile`.

use std::borrow::Cow;

use cudap_debugger::backend::host::Collectives;
use cudap_debugger::diagnose::model_lines;
use cudap_test_support::paths;

use crate::damage::{self, pick};
use crate::rounds::rounds;

/// Memory that starts at address 0.
struct Bytes(Vec<u8>);

impl cudap_cpython::Memory for Bytes {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        self.0.get(address as usize..)?.get(..length).map(Cow::from)
    }
}

/// A recorder at address 0, with one group and three pending entries.
fn recorder() -> Vec<u8> {
    let (text, node, traceback, entries) = (0x100, 0x140, 0x1c0, 0x200);
    let mut words =
        vec![(48, entries), (56, entries + 3 * 512), (224, node), (traceback + 8, text), (traceback + 16, text + 32)];
    words.extend([(node + 64, text), (node + 72, 1), (node + 96, 0), (node + 104, 16)]);
    for entry in (entries..).step_by(512).take(3) {
        let fields = [(56, text), (64, 1), (88, entry), (112, text), (120, 14), (144, traceback), (176, entry)];
        words.extend(fields.map(|(offset, value)| (entry + offset, value)));
    }
    let mut bytes = vec![0; entries + 3 * 512];
    words.into_iter().for_each(|(at, value)| damage::write(&mut bytes, at, 8, value as u64));
    bytes[text..][..14].copy_from_slice(b"nccl:send 0->1");
    bytes
}

#[test]
fn flight_recorders() {
    rounds(5000, |_| {
        |random| {
            let (mut memory, mut collectives) = (Bytes(recorder()), Collectives::default());
            (0..random.below(40)).for_each(|_| damage::fields(random, &mut memory.0));
            collectives.add(&memory, 0, random.below(4) == 0);
            format!("{collectives:?}").contains("send 0->1")
        }
    });
}

#[test]
fn wrappers_and_graphs() {
    rounds(300, |_| {
        let read =
            |name, part| std::fs::read_to_string(paths::root().join(format!("fixtures/inductor/{name}.{part}.txt")));
        let all =
            ["2.11-forward", "2.16-backward"].map(|name| ["wrapper", "graph"].map(|part| read(name, part).unwrap()));
        move |random| {
            let [wrapper, graph] = pick(random, &all);
            let [wrapper, graph] = [damage::text(random, wrapper, graph), damage::text(random, graph, wrapper)];
            let calls = (1..).zip(wrapper.lines()).filter(|(_, line)| line.contains(".run") || line.contains("aten."));
            let calls: Vec<u32> = calls.map(|(number, _)| number).chain([0, u32::MAX]).collect();
            !model_lines(&wrapper, *pick(random, &calls), &graph, Some("0 <= tmp4 < 100")).is_empty()
        }
    });
}
