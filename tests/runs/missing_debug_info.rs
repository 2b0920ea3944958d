//! Missing, split and compressed debug information: cudap must report why a breakpoint never hit, a value is
//! unavailable or code has no lines.

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::dumps::open;
use crate::harness::run_to;
use crate::host_values::{TOUR, launch};
use crate::triage;

/// Launches a copy of a host fixture from an otherwise empty folder, after `change` has edited its bytes.
fn launch_copy(name: &str, change: impl Fn(&mut Vec<u8>)) -> (Client, tempfile::TempDir) {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), std::fs::read(paths::program(name)).unwrap());
    change(&mut bytes);
    let (original, copy) = (folder.path().join("original"), folder.path().join(name));
    std::fs::write(&original, bytes).unwrap();
    // Another test's child could inherit a file that this process has open for writing, and `exec` would then fail with
    // ETXTBSY.
    assert!(std::process::Command::new("install").args([&original, &copy]).status().unwrap().success());
    let mut client = Client::start();
    client.request("launch", json!({"program": copy}));
    (client, folder)
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let found: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(old)).collect();
    assert!(!found.is_empty());
    found.into_iter().for_each(|at| bytes[at..at + old.len()].copy_from_slice(new));
}

#[test]
fn missing_debug_information_is_not_blamed_on_the_driver() {
    let (apart, _folder) = launch_copy("tour_apart", |_| {});
    for (mut client, cause) in [
        (launch("tour_plain"), "tour_plain was built without -g"),
        (launch("tour_stripped"), "tour_stripped was built without -g, or stripped"),
        (apart, "moved to tour_apart.debug, which is missing"),
    ] {
        client.break_at(TOUR, &["values"]);
        client.break_in(&["inlined_away"]);
        client.configured();
        client.ended();
        let said = client.console_output();
        let misses: Vec<_> = said.lines().filter(|line| line.contains("never hit")).collect();
        assert!(misses.len() == 2 && misses.iter().all(|line| line.contains(cause)), "{said}");
        assert!(!said.contains("driver"), "{said}");
    }
}

#[test]
fn a_gpu_breakpoint_reports_that_cuda_never_started() {
    let mut client = launch("tour");
    client.break_at("wide_grid.cu", &["call"]);
    client.configured();
    client.ended();
    let said = client.console_output();
    assert!(said.contains("wide_grid.cu is not in the program tour") && said.contains("never loaded"), "{said}");
}

#[test]
fn compressed_and_split_debug_information_is_read() {
    let seen = |program| {
        let mut client = run_to(launch(program), TOUR, "values");
        let locals = client.locals();
        (client.stack(), ["name", "row", "names", "crate"].map(|name| locals.value(name).to_string()))
    };
    for program in ["tour_zdebug", "tour_split", "tour_split_dwarf4"] {
        assert_eq!(seen(program), seen("tour"), "{program}");
    }
    let optimised = |program| {
        let mut client = run_to(launch(program), TOUR, "compare");
        let rows = client.locals().0.into_iter().map(|(name, row)| (name, row["value"].to_string().contains('<')));
        (rows.collect::<Vec<_>>(), client.stack())
    };
    assert_eq!(optimised("tour_split_optimised"), optimised("tour_clang_optimised"));
}

#[test]
fn a_missing_dwo_file_keeps_breakpoints_and_is_reported_for_variables() {
    let (client, _folder) = launch_copy("tour_split", |bytes| replace(bytes, b"split.dwo", b"other.dwo"));
    let mut client = run_to(client, TOUR, "values");
    assert!(client.locals().value("(no variables)").contains("-gsplit-dwarf, and its .dwo file is missing"));
}

#[test]
fn a_search_by_an_unavailable_variable_reports_the_cause() {
    // The first threads of the block are not as deep in the recursion.
    let mut client = open("objects");
    for frame in [0, 1] {
        let frame = client.frames()[frame]["id"].clone();
        let search = json!({"expression": "cuda find below == 1", "context": "repl", "frameId": frame});
        let refusal = client.request_error("evaluate", search);
        assert!(refusal.contains("not yet assigned"), "{refusal}");
    }
}

fn notes(dump: &[u8]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump).unwrap();
    triage::json(&[file.path().to_str().unwrap()]).1["findings"][0]["notes"].take()
}

#[test]
fn missing_line_information_suggests_the_compilers_option() {
    let dump = |name| std::fs::read(paths::unpacked_dump(name)).unwrap();
    for (options, cure) in [
        (b"-arch sm_90 -m 64 ", "nvcc -G, or -lineinfo"),
        (b"-warn-spills      ", "XLA_FLAGS=--xla_gpu_generate_line_info=true"),
        (b"-v -arch sm_90a   ", "TRITON_DISABLE_LINE_INFO=0"),
    ] {
        let mut bytes = dump("load_nodebug");
        replace(&mut bytes, b"-arch sm_90 -m 64 ", options);
        assert!(notes(&bytes).to_string().contains(cure), "{}", notes(&bytes));
    }
    assert_eq!(notes(&dump("load_lineinfo")), Value::Null);
}
