//! A kernel of `torch.compile` names the lines of the model that it was made from.

use std::path::{Path, PathBuf};
use std::process::Command;

use cudap_debugger::diagnose::model_lines;
use cudap_test_support::paths;
use serde_json::{Value, json};

use crate::findings::assert_has;
use crate::harness::{Platform, in_parallel, replaying, scenarios};

const MODEL: &str = "compiled_model.py";
/// A name like those of Inductor's files.
const KEY: &str = "cmdu2podrghhfocnj6fajx6y7zi3mqtgjq44knd6pnti6iz4qpb6";

scenarios! {
    both: ;
    gpu: ;
    long: a_bad_index_names_the_models_line;
}

/// The wrapper and the graph that a release of PyTorch has made of the model.
fn generated(name: &str) -> [String; 2] {
    ["wrapper", "graph"].map(|part| {
        std::fs::read_to_string(paths::root().join(format!("fixtures/inductor/{name}.{part}.txt"))).unwrap()
    })
}

/// The line of a wrapper with one of the calls that have `callee` in their name.
fn call(wrapper: &str, callee: &str, index: usize) -> u32 {
    let calls = |line: &str| {
        line.starts_with(' ') && line.trim().split('(').next().unwrap().contains(callee) && !line.contains('#')
    };
    (1..).zip(wrapper.lines()).filter(|(_, line)| calls(line)).nth(index).unwrap().0
}

#[test]
fn each_call_of_a_wrapper_has_its_own_lines() {
    let (lookup, gather) = ("add_embedding_0.run", "gather_1.run");
    let forward = [
        (lookup, 0, "0 <= tmp4 < 100", &["words", "places"][..]),
        (lookup, 0, "0 <= tmp11 < 70", &["places", "words"]),
        (gather, 0, "0 <= tmp4 < 32", &["first"]),
        (gather, 1, "0 <= tmp4 < 32", &["second"]),
        ("extern_kernels.mm", 1, "", &["second"]),
    ];
    let backward = [
        ("scatter_reduce_", 0, "", &["second"][..]),
        ("scatter_reduce_", 1, "", &["first"]),
        ("embedding_dense_backward_4.run", 0, "0 <= tmp15 < 100", &["words", "places"]),
    ];
    for (name, cases) in [("2.11-forward", &forward[..]), ("2.16-forward", &forward), ("2.16-backward", &backward)] {
        let [wrapper, graph] = generated(name);
        for (callee, index, assertion, marks) in cases {
            let lines = model_lines(&wrapper, call(&wrapper, callee, *index), &graph, Some(assertion));
            let wanted: Vec<_> =
                marks.iter().map(|it| (format!("/src/{MODEL}"), paths::line(MODEL, it) as u32)).collect();
            assert_eq!(lines, wanted, "{name} {callee} {index}");
        }
    }
}

#[test]
fn of_two_tables_of_one_size_the_assertion_tells_which() {
    let [wrapper, graph] = generated("2.11-forward").map(|text| text.replace("[70,", "[100,").replace("< 70", "< 100"));
    for (assertion, mark) in [("0 <= tmp4 < 100", "words"), ("0 <= tmp11 < 100", "places")] {
        let lines = model_lines(&wrapper, call(&wrapper, "embedding_0.run", 0), &graph, Some(assertion));
        assert_eq!(u64::from(lines[0].1), paths::line(MODEL, mark));
    }
}

fn triage(mut command: Command, words: &[&std::ffi::OsStr]) -> (Value, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = command.args(["triage", "--report"]).arg(file.path()).arg("--").args(words).output().unwrap();
    let report: Value = serde_json::from_reader(file).unwrap();
    (report["findings"][0].clone(), String::from_utf8_lossy(&output.stderr).into())
}

fn write(path: PathBuf, bytes: &[u8]) -> PathBuf {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

/// The finding for a fault at the second gather, of a program in `folder`. Its graph is in the cache, or else in memory.
fn fault(folder: &Path, is_cached: bool) -> (Value, String) {
    let [wrapper, graph] = generated("2.11-forward");
    let script = write(folder.join("train.py"), &std::fs::read(paths::source("../python/compiled.py")).unwrap());
    let (path, line) =
        (write(folder.join(format!("cache/md/{KEY}.py")), wrapper.as_bytes()), call(&wrapper, "gather_1.run", 1));
    let entry =
        |key: &str, graph: &str| [b"\x80\x04", key.as_bytes(), b"\x94X\0\0", graph.as_bytes(), b"\x94."].concat();
    let kept = match is_cached {
        true => write(folder.join("cache/fxgraph/ab/fab/one"), &entry(KEY, &graph)).with_extension("none"),
        false => write(folder.join("graph"), graph.as_bytes()),
    };
    write(folder.join("cache/fxgraph/cd/fcd/other"), &entry("cother", &graph.replace(MODEL, "other.py")));
    let (python, line, mut command) = (paths::python("3.12"), line.to_string(), replaying("faults-far"));
    command.env("STAND_IN_AT_LAUNCH", "1");
    let words = [python.as_os_str(), script.as_os_str(), path.as_os_str(), line.as_ref(), kept.as_os_str()];
    triage(command, &words[..if is_cached { 4 } else { 5 }])
}

#[test]
fn the_graph_is_found_in_the_cache_or_in_memory_and_its_lines_follow_an_edit() {
    let (line, model) = (paths::line(MODEL, "second"), std::fs::read_to_string(paths::source(MODEL)).unwrap());
    for is_cached in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let (finding, text) = fault(folder.path(), is_cached);
        assert_eq!(
            finding["compiledFrom"],
            json!([{"function": "forward", "file": format!("/src/{MODEL}"), "line": line}]),
            "{text}"
        );
        assert!(
            text.contains("no longer in the model's file") && text.contains("  Launch  <module> at train.py"),
            "{text}"
        );

        let moved = write(folder.path().join(MODEL), format!("\n\n\n{model}").as_bytes());
        let (finding, text) = fault(folder.path(), is_cached);
        assert_has(&finding["compiledFrom"][0], &json!({"file": moved, "line": line + 3}));
        assert!(
            text.contains(&format!("  Model   forward at {MODEL}:{}\n", line + 3)) && !text.contains("no longer"),
            "{text}"
        );
    }
}

fn a_bad_index_names_the_models_line(_: Platform) {
    let cache = tempfile::tempdir().unwrap();
    let uncached = ("TORCHINDUCTOR_FORCE_DISABLE_CACHES", "1");
    let cases = [
        (&["places"][..], "places", None),
        (&["second"], "second", None),
        (&["backward"], "first", None),
        (&["second", "reduce-overhead"], "second", None),
        (&["words"], "words", Some(uncached)),
    ];
    in_parallel(cases, |(words, mark, variable)| {
        let (mut command, script) = (Command::new(paths::built("cudap")), paths::source(MODEL));
        command.env("TORCHINDUCTOR_CACHE_DIR", cache.path()).envs(variable);
        let all: Vec<_> =
            ["python3".as_ref(), script.as_os_str()].into_iter().chain(words.iter().map(|it| it.as_ref())).collect();
        let (finding, text) = triage(command, &all);
        let line = json!({"file": script, "line": paths::line(MODEL, mark)});
        assert_eq!(finding["kind"], "assert", "{text}");
        assert_has(&finding["compiledFrom"][0], &line);
        if finding["kernel"].as_str().unwrap().starts_with("triton_") {
            assert_has(&finding, &line);
        }
    });
}
