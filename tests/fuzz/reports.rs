//! Folders of stored reports, through the real binary.

use std::process::Command;

use cudap_test_support::{Random, paths};
use serde_json::{Value, json};

use crate::damage::{self, pick};
use crate::rounds::rounds;

/// Changes one value, and keeps its type, so that the report can still be read.
fn damage_value(random: &mut Random, value: &mut Value) {
    match value {
        Value::Number(number) => *value = damage::number(random, number.as_u64().unwrap_or(0)).into(),
        Value::String(text) => *text = damage::text(random, text, "\x1b[2J\u{9b}"),
        Value::Array(items) if !items.is_empty() => {
            let at = random.below(items.len());
            if random.below(4) == 0 { items.push(items[at].clone()) } else { damage_value(random, &mut items[at]) }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let key = pick(random, &fields.keys().cloned().collect::<Vec<_>>()).clone();
            if random.below(8) == 0 { drop(fields.remove(&key)) } else { damage_value(random, &mut fields[&key]) }
        }
        _ => {}
    }
}

fn triage(path: &std::path::Path, merged: &std::path::Path) -> bool {
    let output =
        Command::new(paths::built("cudap")).args(["triage", "--report"]).args([merged, path]).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let is_safe = !text.contains(['\x1b', '\u{9b}']) && !text.contains("bug in cudap");
    assert!(matches!(output.status.code(), Some(0..=2)) && is_safe, "{text}");
    output.status.code() == Some(1)
}

#[test]
fn folders() {
    rounds(12, |_| {
        let read = |name| {
            let path = paths::root().join("service/tests/service/stored").join(name);
            let mut report: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            report["process"] = json!({
                "process": 1, "program": "app", "host": "node1", "job": "17.0", "rank": 1, "jobSize": 2, "restarts": 1,
                "startedAtMs": 10, "failedAtMs": 20, "seenAtMs": 40,
                "snapshot": {"timeMs": 30, "stack": [{"function": "main", "file": "a.cu", "line": 1}]},
            });
            let wait = json!({
                "operation": "all_reduce", "group": "nccl:0", "sequence": 4, "members": [[0, 3]], "overdue": true, "sinceMs": 5,
            });
            report["observations"] = json!([
                {"process": 1, "rank": 1, "jobSize": 4, "timeMs": 30, "stack": [], "reached": {"nccl:0": 4}, "wait": wait},
                {"process": 2, "rank": 2, "timeMs": 31, "stack": [{"function": "main"}], "reached": {"nccl:0": 3}, "kernel": "k"},
            ]);
            report
        };
        let reports = ["dumps.json", "triage-ranks.json", "check-ranks.json"].map(read);
        move |random| {
            let (folder, outputs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            for number in 0..20 {
                let mut report = pick(random, &reports).clone();
                (0..random.below(6)).for_each(|_| damage_value(random, &mut report));
                std::fs::write(folder.path().join(format!("{number}.json")), report.to_string()).unwrap();
            }
            let [merged, again] = ["merged.json", "again.json"].map(|name| outputs.path().join(name));
            let has_findings = triage(folder.path(), &merged);
            let mut report: Value = serde_json::from_slice(&std::fs::read(&merged).unwrap()).unwrap();
            (0..random.below(6)).for_each(|_| damage_value(random, &mut report["merged"]));
            std::fs::write(&merged, report.to_string()).unwrap();
            triage(&merged, &again);
            has_findings
        }
    });
}
