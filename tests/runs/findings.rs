//! The finding for each planted bug: from its dump through DAP and as JSON, and from a live run.

use cudap_test_support::paths;
use serde_json::{Value, json};

use crate::dumps::open;
use crate::triage;

struct Expected {
    dump: String,
    /// The program and its mode.
    run: [String; 2],
    file: &'static str,
    mark: &'static str,
    fields: Value,
}

fn expected_findings() -> Vec<Expected> {
    let thread =
        |block: u32, thread: u32| json!({"block": [block, 0, 0], "thread": [thread, 0, 0], "certainty": "exact"});
    let access = |access: &str, size: u32, space: &str| json!({"access": access, "size": size, "space": space});
    let (illegal, none) = ("illegal-address", Value::Null);
    let spin = "Hang in hang: 127 threads of block 2 wait at the barrier at faults.cu:41 for thread 70, which is looping at line 39";
    // The program, its mode, the mark, the kind, the fields common to all builds, the fields for -G, and those for
    // -lineinfo (null if it has no dump).
    #[rustfmt::skip]
    let rows = [
        ("faults", "far", "write", illegal, [thread(3, 9), access("write", 4, "global")], json!({"near": "64 GiB past `data`", "locals": {"i": "777", "index": "17179869184"}}), none.clone()),
        ("faults", "null", "write", illegal, [json!({"certainty": "exact", "lanes": Vec::from_iter(0..32)}), access("write", 4, "global")], json!({"locals": {"data": "0x0"}}), none.clone()),
        ("faults", "load", "load", illegal, [thread(1, 77), access("read", 4, "global")], json!({"near": "64 GiB past `table`", "locals": {"i": "333", "key": "17179869184"}}), json!({"near": "64 GiB past `param0`"})),
        ("faults", "misaligned", "misaligned", "misaligned-address", [thread(0, 9), access("write", 4, "global")], json!({"near": "1 byte past a multiple of 4"}), none.clone()),
        ("faults", "shared", "shared", "out-of-bounds", [thread(0, 40), access("write", 4, "shared")], json!({"locals": {"slot": "1048576"}}), json!({"address": "0x400400"})),
        ("faults", "assert", "assert", "assert", [thread(3, 9), json!({"assertion": "i != limit"})], json!({"locals": {"limit": "777", "i": "<its register is in use by the driver>"}}), json!({"locals": {"param0": "777"}})),
        ("faults", "hang", "spin", "hang", [thread(2, 70), json!({"summary": spin})], json!({}), json!({})),
        ("wrecks", "atomic", "atomic", illegal, [thread(1, 45), access("atomic", 4, "global")], json!({"near": "64 GiB past `counts`"}), json!({})),
        ("wrecks", "vector", "vector", "misaligned-address", [thread(0, 70), access("read", 16, "global")], json!({"locals": {"start": "281"}}), json!({})),
        ("wrecks", "local", "local", "", [thread(0, 21), access("write", 4, "local")], json!({"kind": illegal, "near": "4 MiB past the top of the thread's stack"}), json!({"kind": "out-of-bounds"})),
        ("wrecks", "chase", "chase", illegal, [thread(0, 13), json!({"access": "read", "size": 8})], json!({"near": "256 GiB past `links`"}), json!({"certainty": "likely", "address": null})),
        ("wrecks", "several", "several", illegal, [thread(0, 3), json!({"lanes": [3, 4, 20], "size": 8})], json!({}), json!({})),
        ("wrecks", "overflow", "", "stack-overflow", [thread(0, 6), json!({"kernel": "overflow"})], json!({}), json!({})),
        ("wrecks", "jump", "jump", "invalid-pc", [thread(0, 11), json!({})], json!({}), json!({})),
        ("wrecks", "trap", "trap", "trap", [thread(0, 33), json!({})], json!({}), json!({})),
        ("wrecks", "lone", "lone", illegal, [thread(0, 40), json!({"lanes": [8]})], json!({}), json!({})),
        ("wrecks", "mask", "syncthreads", "hang", [thread(0, 16), json!({"lanes": Vec::from_iter(16..32)})], json!({}), json!({})),
        ("wrecks", "lock", "lock", "hang", [thread(1, 0), json!({"kernel": "hoard"})], json!({}), json!({})),
    ];
    let mut expected_findings = Vec::new();
    for (program, mode, mark, kind, common, debug, optimised) in rows {
        for (suffix, own) in [("", debug), ("_lineinfo", optimised)].into_iter().filter(|(_, own)| !own.is_null()) {
            let all = [json!({"kind": kind})].into_iter().chain(common.clone()).chain([own]);
            let fields = Value::Object(all.flat_map(|part| part.as_object().unwrap().clone()).collect());
            let (prefix, file) = if program == "wrecks" { ("wrecks_", "wrecks.cu") } else { ("", "faults.cu") };
            expected_findings.push(Expected {
                dump: format!("{prefix}{mode}{suffix}"),
                run: [format!("{program}{suffix}"), mode.into()],
                file,
                mark,
                fields,
            });
        }
    }
    expected_findings
}

#[track_caller]
pub fn assert_has(finding: &Value, fields: &Value) {
    for (name, value) in fields.as_object().unwrap() {
        match value.is_object() {
            true => assert_has(&finding[name], value),
            false => assert_eq!(&finding[name], value, "`{name}` in {finding:#}"),
        }
    }
}

fn check(expected: &Expected, (status, report): (i32, Value)) -> Value {
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{}: {report:#}", expected.dump) };
    assert_has(finding, &expected.fields);
    assert!(finding["file"].as_str().unwrap().ends_with(expected.file) && status == 1);
    assert!(expected.mark.is_empty() || finding["line"] == paths::line(expected.file, expected.mark), "{finding:#}");
    finding.clone()
}

fn triage_dump(name: &str) -> (i32, Value) {
    triage::json(&[paths::dump(name).to_str().unwrap()])
}

#[test]
fn each_dump_gives_its_finding_in_json_and_in_dap() {
    for mut expected in expected_findings() {
        if expected.fields["kind"] == "hang" {
            expected.fields["certainty"] = "likely".into();
        }
        let finding = check(&expected, triage_dump(&expected.dump));
        let mut client = open(&expected.dump);
        let (info, (block, thread)) = (client.request("exceptionInfo", json!({"threadId": 1})), client.coordinates());
        assert_eq!((&info["exceptionId"], &info["description"]), (&finding["kind"], &finding["summary"]));
        assert_eq!(json!([block, thread]), json!([finding["block"][0], finding["thread"][0]]), "{}", expected.dump);
        assert!(client.stack().iter().any(|(_, line)| finding["line"] == *line), "{}", expected.dump);
        assert!(client.console("cuda why").starts_with(finding["summary"].as_str().unwrap()));
    }
}

#[test]
fn partial_dumps_report_what_is_still_known() {
    let thread =
        json!({"block": [3, 0, 0], "thread": [9, 0, 0], "line": paths::line("faults.cu", "write"), "access": "write"});
    for (name, common, own) in [
        (
            "far_nomemory",
            &thread,
            json!({"certainty": "likely", "notes": ["The dump was made without global memory."]}),
        ),
        (
            "past_end_sanitizer",
            &thread,
            json!({"kind": "out-of-bounds", "certainty": "exact", "near": "4,000 bytes past `param0`"}),
        ),
        ("stencil_sanitizer", &json!({"block": [0, 127, 0]}), json!({"kind": "out-of-bounds", "line": 19})),
        (
            "load_nodebug",
            &json!({"block": [1, 0, 0], "thread": [77, 0, 0]}),
            json!({"line": null, "instruction": "gather+0x140", "locals": {"param2": "17179869184"}}),
        ),
        (
            "values",
            &json!({"block": [1, 1, 0], "thread": [5, 1, 0]}),
            json!({"kind": "trap", "kernel": "survey<float>", "locals": {"slot": "2"}}),
        ),
    ] {
        let finding = &triage_dump(name).1["findings"][0];
        [common, &own].into_iter().for_each(|fields| assert_has(finding, fields));
    }
}

#[test]
fn a_wrong_warp_barrier_mask_is_reported() {
    let [own, other] = ["syncwarp", "syncthreads"].map(|mark| paths::line("wrecks.cu", mark));
    let words = format!(
        "16 threads of block 0 wait at the warp barrier at wrecks.cu:{own} for thread 16 and 15 others, which wait at the block's barrier at line {other}"
    );
    assert!(triage_dump("wrecks_mask").1["findings"][0]["summary"].as_str().unwrap().contains(&words));
}

#[test]
fn a_slow_kernel_is_not_a_finding() {
    for name in ["wrecks_slow", "wrecks_slow_lineinfo"] {
        let (status, report) = triage_dump(name);
        assert_eq!((status, &report["findings"]), (0, &json!([])));
    }
}

fn triage_program(options: &[&str], program: &str, mode: &str) -> (i32, Value) {
    triage::json(&[options, &["--", paths::program(program).to_str().unwrap(), mode]].concat())
}

fn assert_same_live(expected_findings: impl Iterator<Item = Expected>) {
    let differs = |expected: &Expected| {
        let options: &[_] = if expected.fields["kind"] == "hang" { &["--timeout", "1.5"] } else { &[] };
        std::panic::catch_unwind(|| check(expected, triage_program(options, &expected.run[0], &expected.run[1])))
            .is_err()
    };
    // A live run also has the kernels' source, and so the names of their parameters.
    let named = |mut expected: Expected| {
        let name = if expected.run[1] == "load" { "table" } else { "limit" };
        expected.fields = expected.fields.to_string().replace("param0", name).parse().unwrap();
        expected
    };
    assert_eq!(expected_findings.map(named).filter(differs).map(|expected| expected.dump).collect::<Vec<_>>(), [""; 0]);
}

/// All lanes have the same address, and have reconverged by the time that the fault is reported.
fn assert_found_on_a_full_gpu(program: &str) {
    let fields = json!({"block": [100, 0, 0], "thread": [777, 0, 0], "lanes": [9], "certainty": "exact"});
    assert_has(&triage_program(&[], program, "full").1["findings"][0], &fields);
}

mod long {
    #[test]
    #[ignore = "needs a GPU"]
    fn one_thread_of_a_full_gpu_is_found() {
        ["wrecks", "wrecks_lineinfo"].into_iter().for_each(super::assert_found_on_a_full_gpu);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn each_bug_gives_the_same_finding_live() {
        super::assert_same_live(super::expected_findings().into_iter());
    }
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn some_bugs_give_the_same_finding_live() {
        let some = ["load_lineinfo", "wrecks_local", "wrecks_jump"];
        assert_same_live(expected_findings().into_iter().filter(|expected| some.contains(&&*expected.dump)));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_hidden_fault_is_found_and_the_program_gets_its_error() {
        for options in [&[][..], &["--no-late-attach"]] {
            let program = paths::program("faults_nodebug");
            let (status, printed, text) = triage::run(&[options, &["--", program.to_str().unwrap(), "far"]].concat());
            assert_eq!((status, &*printed), (1, "cudaErrorIllegalAddress\n"));
            assert!(text.starts_with("Illegal address in write_at+"), "{text}");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_correct_program_has_no_finding_and_a_slow_one_is_not_hung() {
        assert_eq!(triage_program(&[], "wide_grid_lineinfo", "80000").0, 0);
        let (status, report) = triage_program(&["--timeout", "1.5"], "wrecks_lineinfo", "slow");
        assert!(status == 2 && report["problems"][0]["message"].as_str().unwrap().contains("only slow"), "{report:#}");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_bad_launch_reports_the_exceeded_limit() {
        let finding = &triage_program(&[], "faults", "bad_launch").1["findings"][0];
        assert_has(
            finding,
            &json!({"kind": "api-error", "line": paths::line("faults.cu", "bad_launch"), "call": "cudaLaunchKernel"}),
        );
        assert!(finding["summary"].as_str().unwrap().contains("(2048,1,1) exceeds"), "{finding:#}");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn an_index_out_of_range_in_pytorch_is_found() {
        let (status, report) = triage::json(&["--", "python3", paths::source("embedding.py").to_str().unwrap()]);
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_has(
            finding,
            &json!({"kind": "assert", "assertion": "srcIndex < srcSelectDimSize", "certainty": "exact"}),
        );
        assert!(status == 1 && finding["file"].as_str().unwrap().ends_with("Indexing.cu"), "{finding:#}");
        println!("{finding:#}");
    }
}
