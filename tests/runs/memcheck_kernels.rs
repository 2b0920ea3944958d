//! The memory checker in kernels: planted bugs, correct programs, and its stops in an editor.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;

use cudap_test_support::paths;
use cudap_test_support::planted::{Object, PLANTED, Planted};
use serde_json::{Value, json};

use crate::harness::{Platform, at, scenarios};
use crate::memcheck_host::{check, each, report};

const FILE: &str = "strays.cu";

scenarios! {
    both: ;
    gpu: planted_bugs_are_found_in_a_debug_build, planted_bugs_are_found_in_an_optimised_build,
        correct_programs_have_no_finding_and_unchanged_output, a_memory_violation_stops_once_before_its_access,
        a_step_stops_at_a_memory_violation_and_can_continue, the_checks_and_kernels_options_narrow_the_check, unchecked_kernels_instructions_and_memory_are_listed,
        pointers_show_their_allocation_and_open_as_arrays, an_index_into_another_buffer_is_out_of_bounds;
    long: each_planted_bug_is_found_alone, correct_programs_have_no_finding_and_unchanged_output, correct_library_users_have_no_finding_and_unchanged_output,
        large_grids_are_checked, the_checks_and_kernels_options_narrow_the_check, a_memory_violation_stops_once_before_its_access;
}

/// The fields in which the findings differ from the expected finding for one planted bug.
fn wrong_fields(planted: &Planted, findings: &[Value], is_debug: bool) -> Vec<&'static str> {
    let line = |mark| json!(paths::line(FILE, mark));
    let first_own = |stack: &Value| {
        let frames = stack.as_array().into_iter().flatten();
        frames
            .filter(|frame| frame["file"].as_str().is_some_and(|file| file.ends_with(FILE)))
            .map(|frame| frame["line"].clone())
            .next()
    };
    let Some(found) = findings.iter().find(|found| first_own(&found["stack"]) == Some(line(planted.mark))) else {
        return vec!["line"];
    };
    let is_object = match planted.object {
        Object::Allocated(mark, size) => {
            first_own(&found["allocation"]["stack"]) == Some(line(mark))
                && (size == 0 || found["allocation"]["size"] == size)
        }
        Object::Variable(..) if !is_debug && found["space"] == "local" => {
            found["near"].as_str().unwrap().ends_with("local memory")
        }
        Object::Variable(name, size) => found["variable"] == json!({"name": name, "size": size}),
        Object::None => found["allocation"].is_null(),
    };
    let parts = [
        ("kind", found["kind"] == planted.kind),
        ("thread", planted.who.is_none_or(|who| json!([found["block"], found["thread"]]) == json!(who))),
        (
            "access",
            planted
                .access
                .is_none_or(|access| json!([found["access"], found["size"], found["space"]]) == json!(access)),
        ),
        ("object", is_object),
        ("free", first_own(&found["allocation"]["freed"]) == planted.freed.map(line)),
    ];
    parts.into_iter().filter_map(|(name, is_right)| (!is_right).then_some(name)).collect()
}

/// Runs each set of bugs in its own process, which must report their findings and no others.
fn assert_found<'a>(platform: Platform, program: &str, runs: impl IntoIterator<Item = Vec<&'a Planted>>) {
    let wrong = runs.into_iter().filter_map(|bugs| {
        let line = bugs.iter().fold(program.to_string(), |line, bug| line + " " + bug.mode);
        let (status, report, _) = report(platform, &[], &line);
        let findings = report["findings"].as_array().unwrap();
        let wrong = bugs.iter().map(|bug| (bug.mode, wrong_fields(bug, findings, program == "strays")));
        let wrong: Vec<_> = wrong.filter(|(_, wrong_fields)| !wrong_fields.is_empty()).collect();
        let message = || format!("{line}: {wrong:?} in {:?} {}", each(&report, "summary"), report["problems"]);
        (status != 1 || findings.len() != bugs.len() || !wrong.is_empty()).then(message)
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

fn planted_in(program: &str) -> impl Iterator<Item = &'static Planted> {
    PLANTED.iter().filter(move |planted| program == "strays" || !planted.only_debug)
}

/// The first bug of each line, since a line is reported only once. The bugs are grouped into one run per memory space.
fn one_of_each_line(program: &str) -> impl Iterator<Item = Vec<&'static Planted>> {
    let (mut marks, mut runs) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
    for planted in planted_in(program).filter(|planted| marks.insert(planted.mark)) {
        runs.entry(planted.access.map(|access| access.2)).or_default().push(planted);
    }
    runs.into_values()
}

fn each_planted_bug_is_found_alone(platform: Platform) {
    for program in ["strays", "strays_lineinfo"] {
        assert_found(platform, program, planted_in(program).map(|planted| vec![planted]));
    }
}

fn planted_bugs_are_found_in_a_debug_build(platform: Platform) {
    let others = PLANTED.iter().filter(|planted| ["neighbour", "wild"].contains(&planted.mode));
    assert_found(platform, "strays", one_of_each_line("strays").chain(others.map(|planted| vec![planted])));
    let line = |mark| paths::line("faults.cu", mark);
    let summary = format!(
        "Out of bounds in write_at at faults.cu:{}: thread 9 of block 3 writes 4 bytes, 0 bytes past the end of the 4,000 bytes allocated at faults.cu:{}",
        line("write"),
        line("alloc")
    );
    assert_eq!(each(&report(platform, &[], "faults past_end").1, "summary"), [summary]);
}

fn planted_bugs_are_found_in_an_optimised_build(platform: Platform) {
    assert_found(platform, "strays_lineinfo", one_of_each_line("strays_lineinfo"));
    let report = report(platform, &[], "strays_nodebug write").1;
    assert_eq!((each(&report, "kernel"), each(&report, "thread")), (vec![json!("poke")], vec![json!([27, 0, 0])]));
}

/// Each program must print the same as without cudap, have no finding, and have at least one kernel checked.
pub fn assert_clean(platform: Platform, options: &[&str], lines: impl Iterator<Item = String>) {
    let wrong = lines.filter_map(|line| {
        let mut words = line.split(' ');
        let alone = Command::new(paths::program(words.next().unwrap())).args(words).output().unwrap().stdout;
        let (status, report, printed) = report(platform, options, &line);
        let is_clean = status == 0 && printed.as_bytes() == alone && report["coverage"]["checked"] != json!([]);
        let message = || {
            format!(
                "{line}: {printed:?} for {:?}, {:?} {}",
                String::from_utf8_lossy(&alone),
                each(&report, "summary"),
                report["problems"]
            )
        };
        (!is_clean).then(message)
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

fn both_builds<'a>(program: &'a str, modes: &'a [&str]) -> impl Iterator<Item = String> {
    modes.iter().flat_map(move |mode| ["", "_lineinfo"].map(|build| format!("{program}{build} {mode}")))
}

fn correct_programs_have_no_finding_and_unchanged_output(platform: Platform) {
    let modes = "reset streams pools graphs vmm heap grid cluster variables tensor floats halves widened attach tight global_object";
    let runs = platform.size(vec![modes], modes.split(' ').chain(["many"]).collect());
    assert_clean(platform, &[], both_builds("sound", &runs));
}

fn correct_library_users_have_no_finding_and_unchanged_output(platform: Platform) {
    let short = ["libraries_lineinfo thrust", "libraries_lineinfo cublas"].map(String::from).into();
    let lines: Vec<_> = platform.size(short, both_builds("libraries", &["thrust", "cub", "cublas"]).collect());
    assert_clean(platform, &[], lines.into_iter());
}

/// wide_grid frees neither of its buffers.
fn large_grids_are_checked(platform: Platform) {
    let lines = both_builds("wide_grid", &["80000", "800000"]).chain(["wide_grid_no_arch".into()]);
    let lines = platform.cases(1, lines);
    assert_clean(platform, &["--checks", "global,shared,local,free"], lines);
    assert_eq!(each(&report(platform, &[], "wide_grid").1, "kind"), ["leak"; 2]);
}

fn a_memory_violation_stops_once_before_its_access(platform: Platform) {
    let mut client = platform.launch_with_keys("faults past_end", json!({"memcheck": true}));
    client.configured();
    client.stopped("exception");
    assert_eq!((client.stack(), client.coordinates()), (vec![at("faults.cu", "write_at", "write")], (3, 9)));
    assert_eq!(["i", "index", "data[index] == 1"].map(|text| client.value(0, text)), ["777", "1000", "false"]);
    assert!(client.threads().iter().all(|(_, name)| !name.contains("cudap")));
    assert!(
        client
            .console("cuda why")
            .contains(&format!("Made    main at faults.cu:{}", paths::line("faults.cu", "alloc")))
    );
    client.go("continue");
    assert_eq!(client.ended(), (0, "cudaSuccess\n".into()));

    let cases = [("unguarded", &["unguarded"][..]), ("atomic", &["atomic"]), ("two", &["two_read", "two_write"])];
    for (mode, marks) in platform.cases(1, cases) {
        let mut client = platform.launch_with_keys(&format!("strays {mode}"), json!({"memcheck": true}));
        client.configured();
        let mut lines: Vec<_> =
            marks.iter().map(|_| (client.stopped("exception"), client.stack()[0].1, client.go("continue")).1).collect();
        lines.sort();
        assert_eq!((lines, client.ended().0), (marks.iter().map(|mark| paths::line(FILE, mark)).collect(), 0));
    }
}

fn a_step_stops_at_a_memory_violation_and_can_continue(platform: Platform) {
    let (mut client, line) =
        (platform.launch_with_keys("strays read", json!({"memcheck": true})), paths::line(FILE, "read"));
    let breakpoint = json!({"line": line - 1, "condition": "blockIdx.x == 1 && threadIdx.x == 83"});
    client.request("setBreakpoints", json!({"source": {"path": paths::source(FILE)}, "breakpoints": [breakpoint]}));
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.step("next").1, line);
    client.go("next");
    client.stopped("exception");
    assert_eq!((client.stack()[0].1, client.value(0, "index")), (line, "1003".into()));
    assert_eq!((client.step("next").1, client.coordinates()), (line + 1, (1, 83)));
    client.go("continue");
    assert_eq!(client.ended().0, 0);
}

fn the_checks_and_kernels_options_narrow_the_check(platform: Platform) {
    let cases = [
        (["--checks", "shared,local,free"], "write", 0),
        (["--kernels", "poke_by*"], "callee", 1),
        (["--checks", "global"], "shared_callee", 0),
        (["--checks", "shared"], "shared_callee", 1),
        (["--checks", "local"], "local_callee", 1),
        (["--checks", "free"], "freed_write", 1),
        (["--checks", "global"], "freed_write", 0),
        (["--kernels", "!tally"], "atomic", 0),
        (["--kernels", "absent"], "write", 2),
    ];
    for (options, mode, status) in platform.cases(2, cases) {
        let (own, out, errors) = check(platform, &options, &format!("strays {mode}"));
        assert_eq!(own, status, "{options:?} {mode}: {out}{errors}");
    }
}

fn unchecked_kernels_instructions_and_memory_are_listed(platform: Platform) {
    let (status, _, said) = check(platform, &[], "strays_nothing write");
    let launch = std::fs::read_to_string(paths::source("strays.cu")).unwrap();
    let launch = launch.lines().position(|line| line.contains(r#"{"write", "#)).unwrap() + 1;
    let canary = format!(
        "Out of bounds in poke, launched at strays.cu:{launch}: it writes 0 bytes past the end of the 4,000 bytes"
    );
    assert!(status == 1 && said.contains(&canary), "{said}");

    let (status, _, said) = check(platform, &[], "strays_nothing read");
    assert!(status == 2 && said.contains("The kernel peek is not checked, since its module has no PTX"), "{said}");
    assert!(said.contains("Add `--sanitizer`") && !said.contains("No finding"), "{said}");
    let (status, found, errors) = report(platform, &["--sanitizer"], "strays_nothing read");
    assert_eq!((status, each(&found, "thread")), (1, vec![json!([83, 0, 0])]), "{found:#}{errors}");
    assert!(!found["remarks"].to_string().contains("No finding"), "{found:#}");

    let coverage = |line| report(platform, &[], line).1["coverage"].take();
    assert_eq!(coverage("sound tensor")["instructions"][0]["what"], "a load or store of a matrix fragment");
    assert_ne!(coverage("sound heap")["unknownMemory"], json!([]));
}

fn pointers_show_their_allocation_and_open_as_arrays(platform: Platform) {
    let mut client = platform.run_to("faults past_end", "faults.cu", "write");
    let buffer = format!("the 4,000 bytes allocated at faults.cu:{}", paths::line("faults.cu", "alloc"));
    let (whole, rest) = (client.locals().get("data").clone(), client.watch(0, "data + 990"));
    assert!(whole["value"].as_str().unwrap().ends_with(&format!("(global) to {buffer}")), "{whole}");
    assert!(rest["result"].as_str().unwrap().ends_with(&format!("(global) to byte 3,960 of {buffer}")), "{rest}");
    assert_eq!((&whole["indexedVariables"], client.open(&rest).0.len()), (&json!(1000), 10));
    assert_eq!(client.open(&whole).get("[999]")["evaluateName"], "data[999]");
}

#[test]
fn the_kernels_of_an_installed_package_share_one_line_with_no_advice_to_rebuild() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("site-packages/tensors/lib.so");
    std::fs::create_dir_all(library.parent().unwrap()).unwrap();
    let code = paths::program("loops_optimised.cubin");
    let source = format!(".section .rodata\n.balign 16\n.globl code\ncode: .incbin {code:?}\n");
    std::fs::write(folder.path().join("code.s"), source).unwrap();
    let built =
        Command::new("cc").args(["-shared", "code.s", "-o"]).arg(&library).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    let script = "import ctypes as c, sys
cuda, module, kernel = c.CDLL('libcuda.so.1'), c.c_void_p(), c.c_void_p()
cuda.cuInit(0)
cuda.cuModuleLoadData(c.byref(module), c.CDLL(sys.argv[1]).code)
for name in b'one', b'two', b'three':
    cuda.cuModuleGetFunction(c.byref(kernel), module, name)
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)";
    let mut command = crate::late_attach::replaying_with_late_attach(&folder.path().join("loaded"));
    command.env("STAND_IN_IDLE", "1").args(["check", "--", "python3", "-c", script]).arg(library);
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    let line = "since the installed package tensors has no PTX for it. The same holds for 2 other kernels.";
    assert!(said.contains(line) && said.matches("is not checked").count() == 1 && !said.contains("Build"), "{said}");
}

fn an_index_into_another_buffer_is_out_of_bounds(platform: Platform) {
    let line = |mark: &&str| json!(paths::line("indices.cu", mark));
    // With -G a struct's member is loaded from the stack.
    for (program, marks) in
        [("indices", &["scatter", "callee"][..]), ("indices_lineinfo", &["scatter", "callee", "member"])]
    {
        let (status, found, text) = report(platform, &["--checks", "global"], &format!("{program} wrong"));
        assert_eq!((status, each(&found, "line")), (1, marks.iter().map(line).collect()), "{found:#} {text}");
        let [first, second] =
            ["first", "second"].map(|mark| format!("4,096 bytes allocated at indices.cu:{}", line(&mark)));
        for finding in found["findings"].as_array().unwrap() {
            assert_eq!((&finding["kind"], &finding["thread"]), (&json!("out-of-bounds"), &json!([9, 0, 0])));
            assert!(finding["summary"].as_str().unwrap().ends_with(&first), "{finding:#}");
            assert_eq!(finding["notes"], json!([format!("That is inside the {second}.")]));
        }
    }
}
