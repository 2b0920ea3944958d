//! The memory checker's checks of host calls, and `cudap check` itself. The stand-in driver also implements allocation.

use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::harness::{Platform, at, late_stand_in, launch_with_keys, replaying, scenarios};

const OWNERS: &str = "owners.cu";

scenarios! {
    both: a_correct_program_sees_no_padding_and_does_not_run_out_of_memory, leaks_are_grouped_by_stack,
        a_bad_call_stops_in_its_caller_and_can_be_continued;
    gpu: ;
    replay: bad_frees_and_copies_are_found_and_return_their_usual_errors, each_check_can_be_chosen,
        suppressions_hide_matching_findings;
    long: bad_frees_and_copies_are_found_and_return_their_usual_errors, each_check_can_be_chosen,
        suppressions_hide_matching_findings;
}

pub fn cudap(platform: Platform) -> Command {
    let mut command =
        if platform == Platform::Gpu { Command::new(paths::built("cudap")) } else { replaying("wide_grid") };
    if platform == Platform::Replay {
        command.env("LD_LIBRARY_PATH", late_stand_in()).env("STAND_IN_LOADED", "/dev/null");
    }
    command.env("XDG_CACHE_HOME", paths::root().join("target/cache"));
    command
}

/// The exit status of `cudap check` on a fixture, and what it prints on each stream.
pub fn check(platform: Platform, options: &[&str], line: &str) -> (i32, String, String) {
    let mut words = line.split(' ');
    let mut command = cudap(platform);
    command
        .args(["check", "--timeout", "120"])
        .args(options)
        .arg("--")
        .arg(paths::program(words.next().unwrap()))
        .args(words);
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, errors)
}

/// Like `check`, but with the JSON report in place of standard output.
pub fn report(platform: Platform, options: &[&str], line: &str) -> (i32, Value, String) {
    let (status, out, errors) = check(platform, &[&["--json"], options].concat(), line);
    (status, serde_json::from_str(&out).expect(&errors), errors)
}

pub fn each(report: &Value, field: &str) -> Vec<Value> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding[field].clone()).collect()
}

fn bad_frees_and_copies_are_found_and_return_their_usual_errors(platform: Platform) {
    let line = |mark| paths::line(OWNERS, mark);
    let data = format!("the 4,000 bytes allocated at owners.cu:{}", line("alloc"));
    let old = format!(
        "the 500 bytes allocated at owners.cu:{} and freed at owners.cu:{}",
        line("alloc_old"),
        line("free_old")
    );
    for (mode, kind, ending) in [
        ("twice", "invalid-free", format!("is given {old}")),
        ("inside", "invalid-free", format!(", 64 bytes into {data}")),
        ("foreign", "invalid-free", ", which is no allocation of CUDA's".into()),
        ("long", "out-of-bounds", format!("writes 4,001 bytes, the last 1 of them past the end of {data}")),
        ("fill", "out-of-bounds", format!("writes 8 bytes, 0 bytes past the end of {data}")),
        ("rows", "out-of-bounds", format!("writes 4,300 bytes, the last 300 of them past the end of {data}")),
        ("stale", "use-after-free", format!("writes 16 bytes, 8 bytes into {old}")),
    ] {
        let (status, report, printed) = report(platform, &[], &format!("owners {mode}"));
        assert_eq!(
            (status, each(&report, "kind"), each(&report, "line")),
            (1, vec![json!(kind)], vec![json!(line(mode))]),
            "{report:#}"
        );
        let summary = report["findings"][0]["summary"].as_str().unwrap();
        assert!(summary.ends_with(&ending) && summary.contains(": cuMem"), "{summary}");
        assert_eq!((&*printed, &report["exitCode"]), ("1\n", &json!(0)));
    }
    let text = check(platform, &[], "owners twice").2;
    assert!(text.contains(&format!("  Made    main at owners.cu:{}\n  Freed   main at", line("alloc_old"))), "{text}");
}

fn a_correct_program_sees_no_padding_and_does_not_run_out_of_memory(platform: Platform) {
    for (mode, printed) in [("sound", "4000 bytes\n0\n"), ("churn", "0\n")] {
        let (status, out, errors) = check(platform, &[], &format!("owners {mode}"));
        assert_eq!((status, &*out), (0, printed), "{errors}");
        let sought = "bad frees, leaks, races, uninitialised reads, bad barriers, in 0 of 0 kernels";
        assert!(errors.starts_with("No finding.") && errors.contains(sought), "{errors}");
    }
}

fn leaks_are_grouped_by_stack(platform: Platform) {
    let (status, report, _) = report(platform, &[], "owners leak");
    let callers: Vec<_> = each(&report, "stack").iter().map(|stack| stack[1]["line"].clone()).collect();
    assert_eq!(
        (status, callers),
        (1, ["leak_three", "leak_one"].map(|mark| json!(paths::line(OWNERS, mark))).into()),
        "{report:#}"
    );
    assert_eq!(
        each(&report, "leaked"),
        [json!({"allocations": 3, "bytes": 300}), json!({"allocations": 1, "bytes": 7})]
    );
    let place = format!("owners.cu:{}", paths::line(OWNERS, "lose"));
    assert_eq!(
        report["findings"][0]["summary"],
        format!("Leak: the 300 bytes allocated at {place}, in 3 allocations, are never freed")
    );
}

fn each_check_can_be_chosen(platform: Platform) {
    for (checks, found) in
        [("leak", [false, false, true]), ("Free", [true, false, false]), ("global, shared", [false, true, false])]
    {
        let is_found = [("twice", "invalid-free"), ("long", "out-of-bounds"), ("leak", "leak")].map(|(mode, kind)| {
            each(&report(platform, &["--checks", checks], &format!("owners {mode}")).1, "kind").contains(&json!(kind))
        });
        assert_eq!(is_found, found, "{checks}");
    }
    let memory = "bounds (global, shared, local), use after free, bad frees, leaks";
    for (checks, sought) in [
        ("SYNC, race", "races, bad barriers".into()),
        ("memory,inf", format!("{memory}, infinities")),
        ("default", format!("{memory}, races, uninitialised reads, bad barriers")),
        ("all", format!("{memory}, races, uninitialised reads, bad barriers, NaNs")),
    ] {
        let (status, _, errors) = check(platform, &["--checks", checks], "owners sound");
        assert!(status == 0 && errors.contains(&format!("The checks were for {sought}, in ")), "{errors}");
    }
    let (status, _, errors) = check(platform, &["--checks", "leaks"], "owners leak");
    assert!(status == 2 && errors.contains("Did you mean `leak`?"), "{errors}");
}

fn suppressions_hide_matching_findings(platform: Platform) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |bytes: &[u8], mode: &str| {
        std::fs::write(&file, bytes).unwrap();
        check(platform, &["--suppressions", file.path().to_str().unwrap()], &format!("owners {mode}"))
    };
    let one = format!(
        "\u{feff}# known\r\n Leak : programs/owners.cu:{}  # the small one\r\n\r\ninvalid-free:absent",
        paths::line(OWNERS, "leak_one")
    );
    let wide: Vec<_> = one.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [one.as_bytes(), &wide] {
        let (status, _, out) = with(bytes, "leak");
        assert!(status == 1 && out.contains("the 300 bytes") && !out.contains("the 7 bytes"), "{out}");
        assert!(out.contains("Suppressed: 1 finding.") && out.contains("`invalid-free:absent` at /"), "{out}");
    }
    assert_eq!([with(b"leak:lo*", "leak").0, with(b"*:main", "twice").0, with(b"leak:*", "twice").0], [0, 0, 1]);
    for (text, cause) in [
        ("\nlose", ":2: `lose` is not a suppression"),
        ("laek:lose", "Did you mean `leak`?"),
        (&"#".repeat(2 << 20), "limit"),
    ] {
        let (status, out, errors) = with(text.as_bytes(), "leak");
        assert!(status == 2 && out.is_empty() && errors.contains(cause), "{errors}");
    }
}

fn a_bad_call_stops_in_its_caller_and_can_be_continued(platform: Platform) {
    let mut client = launch_with_keys(cudap(platform), "owners stale", json!({"memcheck": ["free", "leak"]}));
    client.configured();
    let stop = client.stopped("exception");
    assert!(stop["text"].as_str().unwrap().starts_with("Use after free in main"), "{stop}");
    assert_eq!(client.stack(), [at(OWNERS, "main", "stale")]);
    assert_eq!(client.request("exceptionInfo", json!({"threadId": client.thread}))["exceptionId"], "use-after-free");
    client.go("continue");
    assert_eq!(client.ended(), (0, "1\n".into()));

    let mut client = launch_with_keys(cudap(platform), "owners leak", json!({"memcheck": "leak"}));
    client.configured();
    assert_eq!(client.ended().0, 0);
    assert_eq!(client.console_output().matches("Leak: the ").count(), 2);
}

#[test]
fn an_invalid_memcheck_setting_suggests_valid_ones() {
    for (value, cause) in
        [(json!(["globl"]), "Did you mean `global`?"), (json!("true"), "without quotes"), (json!(1), "list of checks")]
    {
        let message = Client::start().request_error("launch", json!({"program": "/bin/true", "memcheck": value}));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_program_that_never_uses_cuda_is_reported_as_unchecked() {
    let output = Command::new(paths::built("cudap")).args(["check", "/bin/true"]).output().unwrap();
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("Nothing was checked"));
}
