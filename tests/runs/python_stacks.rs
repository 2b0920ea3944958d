//! Python frames in host stacks, with a real interpreter of each version. What `traceback` says is the reference.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::{Platform, replaying};
use crate::memcheck_host::cudap;

const BRIDGE: &str = "../host/bridge.cpp";
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// A frame's function, file and line.
type Place = (String, String, u64);

/// One run of fixtures/python/stacks.py.
struct Script {
    python: PathBuf,
    mode: &'static str,
    notes: NamedTempFile,
}

impl Script {
    fn new(release: &str, mode: &'static str) -> Self {
        println!("Python {release}");
        Self { python: paths::python(release), mode, notes: NamedTempFile::new().unwrap() }
    }

    fn on_each_release(mode: &'static str) -> impl Iterator<Item = Self> {
        ["3.10", "3.11", "3.12", "3.13", "3.14"].into_iter().map(move |release| Self::new(release, mode))
    }

    fn arguments(&self) -> [PathBuf; 5] {
        let script = paths::root().join("fixtures/python/stacks.py");
        ["-B".into(), script, paths::program("bridge.so"), self.notes.path().into(), self.mode.into()]
    }

    fn launch(&self, command: Command, mut keys: Value) -> Client {
        let mut client = Client::spawn(command).initialize();
        (keys["program"], keys["args"]) = (json!(self.python), json!(self.arguments()));
        client.request("launch", keys);
        client
    }

    /// Runs it under a batch command, and gives the report and the text.
    fn report(&self, mut command: Command, words: &[&str]) -> (Value, String) {
        let file = NamedTempFile::new().unwrap();
        command.args(words).arg("--report").arg(file.path()).arg("--").arg(&self.python).args(self.arguments());
        let text = String::from_utf8(command.output().unwrap().stderr).unwrap();
        println!("{text}");
        (serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap(), text)
    }

    /// What `traceback` has said of the last stack with this name.
    fn noted(&self, name: &str) -> Vec<Place> {
        let text = std::fs::read_to_string(self.notes.path()).unwrap();
        let mut all: HashMap<String, _> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        all.remove(name).unwrap()
    }

    /// `function at file:line` for one of the frames of that stack.
    fn call(&self, name: &str, index: usize) -> String {
        let (function, file, line) = &self.noted(name)[index];
        format!("{function} at {}:{line}", file.rsplit('/').next().unwrap())
    }

    /// The stacks of its main thread, which is called `main` in its notes, and of its two others.
    #[track_caller]
    fn assert_threads(&self, stacks: impl IntoIterator<Item = Vec<Place>>, names: &[&str]) {
        let stacks: Vec<_> = stacks.into_iter().map(|stack| in_python(&stack)).filter(|it| !it.is_empty()).collect();
        assert_eq!(stacks, names.iter().map(|name| self.noted(name)).collect::<Vec<_>>());
    }
}

fn place(function: &Value, file: &Value, line: &Value) -> Place {
    (function.as_str().unwrap().into(), file.as_str().unwrap_or_default().into(), line.as_u64().unwrap_or(0))
}

fn stored(stack: &Value) -> Vec<Place> {
    stack.as_array().unwrap().iter().map(|it| place(&it["function"], &it["file"], &it["line"])).collect()
}

fn stored_threads(threads: &Value) -> impl Iterator<Item = Vec<Place>> {
    threads.as_array().unwrap().iter().map(|thread| stored(&thread["stack"]))
}

fn listed(client: &mut Client, thread: &Value) -> Vec<Place> {
    let frames = client.request("stackTrace", json!({"threadId": thread}))["stackFrames"].take();
    frames.as_array().unwrap().iter().map(|it| place(&it["name"], &it["source"]["path"], &it["line"])).collect()
}

fn listed_threads(client: &mut Client) -> Vec<Vec<Place>> {
    client.threads().iter().map(|(thread, _)| listed(client, thread)).collect()
}

/// The Python frames, with the unqualified names that `traceback` has. Nothing but those may be outside native files.
fn in_python(stack: &[Place]) -> Vec<Place> {
    let is_native =
        |file: &str| file.is_empty() || [".c", ".h", ".cpp", ".rs", ".S"].iter().any(|it| file.ends_with(it));
    let frames = stack.iter().filter(|(_, file, _)| !is_native(file));
    frames.map(|(function, file, line)| (function.rsplit('.').next().unwrap().into(), file.clone(), *line)).collect()
}

/// Checks the order of the frames of a call from `nested`, as far as they are there: each run of Python frames ends at an
/// evaluator, and the fixture's native function is between its Python caller and its callback.
#[track_caller]
fn assert_interleaved(stack: &[Place]) {
    let is_python = |(_, file, _): &Place| file.ends_with(".py");
    for pair in stack.windows(2).filter(|pair| is_python(&pair[0]) && !is_python(&pair[1])) {
        assert_eq!(pair[1].0, EVALUATOR, "{stack:#?}");
    }
    let landmarks = stack.iter().filter(|it| is_python(it) || ["call_back", "builtin_sorted"].contains(&&*it.0));
    let names: Vec<_> = landmarks.map(|it| it.0.rsplit('.').next().unwrap()).skip_while(|it| *it != "größe").collect();
    let expected = ["größe", "<lambda>", "builtin_sorted", "__init__", "build", "<lambda>", "call_back", "nested"];
    assert_eq!(names[..expected.len()], expected, "{stack:#?}");
}

fn stop_in_native_code(script: &Script, keys: Value) -> Client {
    let mut client = script.launch(Client::command(), keys);
    client.break_in(&["twice"]);
    client.configured();
    client.stopped("function breakpoint");
    client
}

#[test]
fn each_thread_has_its_python_frames_at_a_stop() {
    for script in Script::on_each_release("stop") {
        let mut client = stop_in_native_code(&script, json!({}));
        let stacks = listed_threads(&mut client);
        assert_interleaved(&stacks[0]);
        script.assert_threads(stacks, &["main", "waiter", "spinner"]);
        assert_eq!(client.step("next"), ("twice".into(), paths::line(BRIDGE, "twice_return")));
        assert_eq!(client.value(0, "doubled"), "42");
        // A step ends only in the user's native code.
        assert_eq!(client.step("stepOut"), ("call_back".into(), paths::line(BRIDGE, "call_back")));
        assert!(script.noted("main").ends_with(&in_python(&listed_threads(&mut client)[0])));
        client.go("continue");
        assert_eq!(client.ended().0, 0);
    }
}

#[test]
fn a_python_frame_says_that_it_has_no_variables() {
    let script = Script::new("3.12", "stop");
    let mut client = stop_in_native_code(&script, json!({}));
    let index = |client: &mut Client, name: &str| client.stack().iter().position(|it| it.0 == name).unwrap();
    let (python, native) = (index(&mut client, "build"), index(&mut client, "call_back"));
    assert!(client.scope(python, "Locals").value("(no variables)").contains("Python frame"));
    assert_eq!(client.value(python, "1 + 2"), "3");
    // The interpreter has a global of the second name.
    for name in ["work", "_PyRuntime"] {
        let arguments = json!({"expression": name, "frameId": client.frames()[python]["id"], "context": "watch"});
        assert!(client.request_error("evaluate", arguments).contains("Python frame"));
    }
    let arguments = json!({"expression": "twice(1)", "frameId": client.frames()[python]["id"], "context": "watch"});
    assert!(client.request_error("evaluate", arguments).contains("cannot be called here"));
    assert!(client.value(native, "callback").starts_with("0x"));
    let arguments = json!({"expression": "finish", "frameId": client.frames()[python]["id"], "context": "repl"});
    assert!(client.request_error("evaluate", arguments).contains("steps only native code"));
}

#[test]
fn library_frames_are_subtle_unless_that_is_turned_off() {
    let prominent = |keys| {
        let frames = stop_in_native_code(&Script::new("3.12", "stop"), keys).frames();
        let files =
            frames.iter().filter(|it| it["presentationHint"] != "subtle").map(|it| it["source"]["name"].as_str());
        files.map(|name| name.unwrap().to_string()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(Vec::from_iter(prominent(json!({}))), ["bridge.cpp", "stacks.py"]);
    let all = prominent(json!({"justMyCode": false}));
    assert!(all.contains("toolbox.py") && all.contains("call.c"), "{all:?}");
}

#[test]
fn the_terminal_lists_python_frames() {
    let script = Script::new("3.13", "crash");
    let mut command = Command::new(paths::built("cudap"));
    command
        .args(["debug", "--batch", "-ex", "run", "-ex", "bt", "--args"])
        .arg(&script.python)
        .args(script.arguments());
    let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let mut frames = text.lines().filter(|line| line.starts_with('#'));
    for (function, file, line) in script.noted("main") {
        let ending = format!("{}:{line}", file.rsplit('/').next().unwrap());
        assert!(frames.any(|it| it.contains(&function) && it.ends_with(&ending)), "{function} at {ending} in {text}");
    }
}

#[test]
fn a_pause_shows_threads_that_do_not_hold_the_gil() {
    for script in Script::on_each_release("block") {
        let mut client = script.launch(Client::command(), json!({}));
        client.configured();
        client.await_output("\0");
        client.go("pause");
        client.stopped("pause");
        script.assert_threads(listed_threads(&mut client), &["main", "waiter", "spinner"]);
    }
}

#[test]
fn a_crash_is_reported_with_each_threads_python_frames() {
    for script in Script::on_each_release("crash") {
        let (report, text) = script.report(Command::new(paths::built("cudap")), &["triage"]);
        let finding = &report["findings"][0];
        assert_eq!(finding["line"], paths::line(BRIDGE, "crash"));
        assert_interleaved(&stored(&finding["stack"]));
        let stacks = [stored(&finding["stack"])].into_iter().chain(stored_threads(&finding["hostThreads"]));
        script.assert_threads(stacks, &["main", "waiter", "spinner"]);
        assert!(text.contains(&script.call("main", 2)) && text.contains(&script.call("spinner", 0)));
        assert!(text.contains(" frames in toolbox") && !text.contains(EVALUATOR));
    }
}

#[test]
fn a_time_limit_reports_where_each_thread_is() {
    let script = Script::new("3.11", "block");
    let (report, _) = script.report(Command::new(paths::built("cudap")), &["triage", "--timeout", "3"]);
    let snapshot = &report["process"]["snapshot"];
    assert_eq!(in_python(&stored(&snapshot["stack"])), script.noted("main"));
    script.assert_threads(stored_threads(&snapshot["threads"]), &["main", "waiter", "spinner"]);
}

#[test]
fn allocations_frees_and_leaks_have_python_frames() {
    for script in Script::on_each_release("memory") {
        let (report, text) = script.report(cudap(Platform::Replay), &["check", "--checks", "free,leak"]);
        let [free, leak, generated @ ..] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
        let stacks = [&free["allocation"]["stack"], &free["allocation"]["freed"], &free["stack"], &leak["stack"]];
        script.assert_threads(stacks.map(stored), &["made", "freed", "freed again", "leak"]);
        let stacks = generated.iter().map(|leak| stored(&leak["stack"]));
        script.assert_threads(stacks, &["generated 3", "generated 2", "generated 1"]);
        assert_eq!(leak["leaked"]["allocations"], 100);
        let (_, file, line) = script.noted("freed again").remove(2);
        assert_eq!((&free["file"], &free["line"]), (&json!(file), &json!(line)));
        assert!(text.contains(&format!("  Made    {}, through {} (", script.call("made", 2), script.call("made", 0))));
        assert!(text.contains(&format!("100,000 bytes allocated at stacks.py:{}", script.noted("leak")[2].2)));
    }
}

#[test]
fn a_failed_call_is_reported_once_for_each_python_line() {
    for script in Script::on_each_release("fail") {
        let (report, _) = script.report(cudap(Platform::Replay), &["triage"]);
        let findings = report["findings"].as_array().unwrap();
        script.assert_threads(findings.iter().map(|it| stored(&it["stack"])), &["first", "second"]);
        let start = format!("cuFuncGetAttribute failed in {} with", script.call("first", 2));
        assert!(findings[0]["summary"].as_str().unwrap().starts_with(&start));
    }
}

/// cudap with a stand-in that plays `recording` at the script's second launch.
fn launching(recording: &str) -> Command {
    let mut command = replaying(recording);
    command.env("STAND_IN_AT_LAUNCH", "2");
    command
}

#[test]
fn a_fault_names_the_python_line_that_launched_its_kernel() {
    for script in Script::on_each_release("launch") {
        let (report, text) = script.report(launching("faults-far"), &["triage"]);
        let finding = &report["findings"][0];
        assert_eq!(
            (&finding["kind"], in_python(&stored(&finding["launch"]))),
            (&json!("illegal-address"), script.noted("main"))
        );
        assert_interleaved(&stored(&finding["launch"]));
        script.assert_threads(stored_threads(&finding["hostThreads"]), &["main", "waiter", "spinner"]);
        let launch = text.lines().find(|line| line.starts_with("  Launch  ")).unwrap();
        assert!(launch.contains(&format!("{}, through {} (", script.call("main", 2), script.call("main", 0))));
    }
}

#[test]
fn the_memory_checker_keeps_the_python_frames_of_a_launch() {
    let script = Script::new("3.12", "launch");
    let (report, _) = script.report(launching("faults-far"), &["check", "--checks", "free"]);
    assert_eq!(in_python(&stored(&report["findings"][0]["launch"])), script.noted("main"));
}

#[test]
fn a_stop_in_a_kernel_names_the_python_line_that_launched_it() {
    let script = Script::new("3.14", "launch");
    let mut client = script.launch(launching("faults-far"), json!({}));
    client.configured();
    client.stopped("exception");
    assert!(client.scope(0, "GPU").value("launched from").ends_with(&script.call("main", 2)));
}

#[test]
fn a_hang_has_each_threads_python_frames() {
    let script = Script::new("3.12", "launch");
    let (report, _) = script.report(launching("faults-hang"), &["triage", "--timeout", "3"]);
    assert_eq!(report["findings"][0]["kind"], "hang");
    script.assert_threads(stored_threads(&report["findings"][0]["hostThreads"]), &["main", "waiter", "spinner"]);
}

#[test]
fn an_unknown_version_has_only_native_frames() {
    let (report, _) = Script::new("3.12", "future").report(cudap(Platform::Replay), &["check", "--checks", "free"]);
    let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
    assert_eq!(kinds, ["invalid-free", "host-signal"]);
    let stacks = report["findings"].to_string();
    assert!(stacks.contains(EVALUATOR) && !stacks.contains(".py\""), "{report:#}");
}
