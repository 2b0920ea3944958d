//! Reading and writing values in a running program.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cudap_test_support::Client;
use serde_json::{Value, json};

use crate::harness::{Platform, finish, scenarios};
use crate::values::{bytes, check_memory, check_types};

const GRID: &str = "wide_grid.cu";
const TYPES: &str = "types.cu";
const VALUES: &str = "values.cu";

scenarios! {
    both: a_write_reaches_one_thread, registers_and_predicates_can_be_set, members_and_shared_memory_can_be_set;
    gpu: optimised_code_has_the_hosts_types_for_its_parameters, every_type_and_memory_space_reads_correctly, every_memory_space_can_be_written, optimised_code_has_raw_parameters;
    long: a_value_is_read_across_a_full_gpu, optimised_code_has_raw_parameters,
        a_full_gpu_can_be_searched_and_the_search_cancelled;
}

fn set_variable(client: &mut Client, parent: &Value, name: &str, value: &str) -> Value {
    client.request(
        "setVariable",
        json!({"variablesReference": parent["variablesReference"], "name": name, "value": value}),
    )["value"]
        .take()
}

fn set_expression(client: &mut Client, expression: &str, value: &str) -> Value {
    let frame = client.frames()[0]["id"].clone();
    client.request("setExpression", json!({"expression": expression, "value": value, "frameId": frame}))["value"].take()
}

fn scope(client: &mut Client, index: usize) -> Value {
    let frame = client.frames()[0]["id"].clone();
    client.request("scopes", json!({"frameId": frame}))["scopes"][index].take()
}

fn a_write_reaches_one_thread(platform: Platform) {
    let mut client = platform.run_to("wide_grid", GRID, "call");
    client.console("cuda lane 9");
    let (i, locals) = (client.locals().number("i"), scope(&mut client, 0));
    assert_eq!(set_variable(&mut client, &locals, "value", "value + 0.5"), (i + 0.5).to_string());
    client.event("invalidated");
    let thread = i as u32 % 256;
    assert!(client.console("@warp value - i % 1000").starts_with(&format!("0, except thread ({thread},0,0) = 0.5;")));
    assert!(
        client
            .request_error(
                "setVariable",
                json!({"variablesReference": locals["variablesReference"], "name": "sum", "value": "1"})
            )
            .contains("not yet assigned")
    );
    if platform == Platform::Gpu {
        client.break_at(GRID, &[]);
        while client.step("next").1 <= cudap_test_support::paths::line(GRID, "store") {}
        let expected = 60 * (1 + (thread & 3));
        assert!(client.console("@warp out[blockIdx.x * 256 + threadIdx.x] - 120 * in[blockIdx.x * 256 + threadIdx.x] * (1 + (threadIdx.x & 3))").starts_with(&format!("0, except thread ({thread},0,0) = {expected};")));
        client.go("continue");
        assert_eq!(client.ended(), (1, "cudaSuccess, 1 wrong\n".into()));
    }
}

fn registers_and_predicates_can_be_set(platform: Platform) {
    let mut client = platform.run_to("wide_grid", GRID, "call");
    let (registers, before) = (scope(&mut client, 3), client.scope(0, "Registers"));
    assert_eq!(set_variable(&mut client, &registers, "R6", "0xfeedf00d"), "0xfeedf00d");
    let flipped = if before.value("P3") == "true" { "false" } else { "true" };
    assert_eq!(set_expression(&mut client, "$P3", "!$P3"), flipped);
    assert_eq!(client.console("$UR9 = 77"), "77");
    client.await_output("changed for the whole warp");
    let after = client.scope(0, "Registers");
    assert_eq!(
        before.0.keys().filter(|name| before.value(name) != after.value(name)).collect::<Vec<_>>(),
        ["P3", "R6", "UR9"]
    );
    assert!(client.console("@warp $R6 == 0xfeedf00d && $UR9 == 77").starts_with("false, except thread"));
    client.assert_console_error("$pc = 0", "not changed");
    client.assert_console_error("threadIdx.x = 1", "not changed");
    for name in ["P3", "R6", "UR9"] {
        set_variable(&mut client, &registers, name, before.value(name));
    }
    finish(&mut client, GRID, "cudaSuccess, 0 wrong\n");
}

fn members_and_shared_memory_can_be_set(platform: Platform) {
    let mut client = platform.run_to("values", VALUES, "diverge");
    let mine = client.watch(0, "mine");
    assert_eq!(set_variable(&mut client, &mine, "charge", "2"), "2");
    assert_eq!(set_variable(&mut client, &mine, "phase", "Phase::Liquid"), "Phase::Liquid");
    assert_eq!([client.value(0, "mine.alive"), client.value(0, "mine.charge")], ["1", "2"]);
    assert_eq!(set_expression(&mut client, "half", "1.0 / 3"), "0.33325195");
    let row = client.watch(0, "tile[1]");
    assert_eq!(set_variable(&mut client, &row, "[2]", "97 'a'"), "97");
    let threads = client.watch(0, "@warp ring.items[1]");
    assert_eq!(set_variable(&mut client, &threads, "thread (3,1,0)", "-5"), "-5");
    assert!(client.console("@warp ring.items[1]").contains("except thread (3,1,0) = -5;"));
    client.console("set var ring = @at(blockIdx.x, blockIdx.y; 3,1) ring");
    assert_eq!(client.console("ring.items[1] *= 2"), "-10");

    let written = json!({"memoryReference": row["memoryReference"], "offset": 12, "data": BASE64_STANDARD.encode(42i32.to_le_bytes())});
    assert_eq!(client.request("writeMemory", written)["bytesWritten"], 4);
    assert_eq!(client.value(0, "tile[1][2]@2"), "{97, 42}");
    // A write that would run off the end changes nothing.
    let too_long = json!({"memoryReference": row["memoryReference"], "data": BASE64_STANDARD.encode([0; 1 << 16])});
    assert!(client.request_error("writeMemory", too_long).contains("cannot write memory at shared"));
    assert_eq!(client.value(0, "tile[1][3]"), "42");
}

fn stopped_at_ready(platform: Platform) -> Client {
    let mut client = platform.run_to("types", TYPES, "ready");
    client.break_at(TYPES, &[]);
    client.console("cuda thread 37");
    // Its warp may not have left the barrier yet.
    while client.stack()[0].1 != cudap_test_support::paths::line(TYPES, "ready") {
        client.step("next");
    }
    client
}

fn every_type_and_memory_space_reads_correctly(platform: Platform) {
    let mut client = stopped_at_ready(platform);
    check_types(&mut client, 0);
    check_memory(&mut client, 0);
    assert!(client.console("@block odd").starts_with("0.25*threadIdx.x; NaN in thread (21,0,0)"));
    assert!(client.console("@block *in_local + extra[t] + *in_constant + *unified").starts_with("26.5;"));
    client.assert_console_error("*wild", "cannot read memory at 0xdead");
    client.assert_console_error("wild->key = 1", "cannot write memory at 0xdead");
    assert_eq!(bytes(&mut client, &json!("0xdead0000"), 0, 8 << 20), (vec![], 8 << 20));
    let large = client.watch(0, "large")["memoryReference"].take();
    assert_eq!(bytes(&mut client, &large, 0, 4 << 20).0.len(), 4 << 20);
    client.break_at(TYPES, &["method"]);
    client.go("continue");
    client.stopped("breakpoint");
    assert_eq!(client.console("edge - threadIdx.x + sides"), "4");
    finish(&mut client, TYPES, "cudaSuccess, tally 11, pinned 5, unified 6\n");
}

fn every_memory_space_can_be_written(platform: Platform) {
    let mut client = stopped_at_ready(platform);
    for (target, value) in [
        ("tally", "12"),
        ("*pinned", "50"),
        ("*unified", "60"),
        ("kSteps[1]", "21"),
        ("large[5]", "0.25"),
        ("extra[1]", "-1"),
        ("*in_shared", "7"),
        ("*in_local", "8"),
        ("e4", "448"),
        ("tagged.low", "-16"),
        ("colour", "Blue"),
        ("alias", "1"),
        ("trap", "false"),
    ] {
        assert_eq!(set_expression(&mut client, target, value), value, "{target}");
    }
    for (other_name, text) in
        [("*in_constant", "21"), ("board[1][0][0]", "7"), ("quad.y", "8"), ("tagged.wide", "70000"), ("four[2]", "1")]
    {
        assert_eq!(client.value(0, other_name), text, "{other_name}");
    }
    let up0 = client.console("$UP0");
    assert_ne!(client.console("$UP0 = !$UP0"), up0);
    assert_eq!(client.console("$UP0 = !$UP0"), up0);
    finish(&mut client, TYPES, "cudaSuccess, tally 12, pinned 50, unified 60\n");
}

fn a_full_gpu_can_be_searched_and_the_search_cancelled(platform: Platform) {
    let mut client = platform.run_to("wide_grid 80000", GRID, "call");
    assert!(client.threads().len() < 40);
    assert!(client.table("kernels")[0].contains(" of 20,480,000 scale"));
    assert!(client.table("threads").len() < 210);
    client.assert_console_error("cuda block 79999", "not resident");
    client.assert_console_error("cuda block 80000", "outside the grid");

    let search = client.send("evaluate", json!({"expression": "cuda find value < 0", "context": "repl"}));
    assert_eq!(client.event("progressStart")["requestId"], search);
    let cancel = client.send("cancel", json!({"requestId": search}));
    assert_eq!(client.response(search)["message"], "cancelled");
    client.response(cancel);

    let (block, thread) = client.coordinates();
    let found = client.console(&format!("cuda find blockIdx.x < {block} + 100 && i == {}", block * 256 + thread + 5));
    assert!(found.starts_with("1 thread matches") && found.contains(" of 20,480,000 threads"), "{found}");
    assert_eq!(client.coordinates(), (block, thread + 5));
    finish(&mut client, GRID, "cudaSuccess, 0 wrong\n");
}

fn a_value_is_read_across_a_full_gpu(platform: Platform) {
    let mut client = platform.run_to("wide_grid 80000", GRID, "call");
    let summary = client.watch(0, "@grid blockIdx.x * 256 + threadIdx.x");
    assert!(summary["result"].as_str().unwrap().ends_with(" of 20,480,000 threads"), "{summary}");
    let ranges = client.open(&summary);
    assert_eq!(client.open(ranges.0.values().next().unwrap()).0.len(), 1000);
    finish(&mut client, GRID, "cudaSuccess, 0 wrong\n");
}

fn optimised_code_has_raw_parameters(platform: Platform) {
    for program in platform.cases(1, ["wide_grid_lineinfo", "wide_grid_host_debug"]) {
        let mut client = platform.launch(program);
        client.break_in(&["scale"]);
        client.configured();
        client.stopped("function breakpoint");
        let count = if program.ends_with("lineinfo") { "n" } else { "param2" };
        assert_eq!((client.locals().value(count), &*client.value(0, "param0[999]")), ("1024", "999"));
        assert_eq!(crate::disassembly::disassemble(&mut client, 0, 0, 1)[0]["symbol"], "scale");
    }
}

fn optimised_code_has_the_hosts_types_for_its_parameters(platform: Platform) {
    let condition = json!({"condition": "threadIdx.x == 0 && span.count == 64"});
    let mut client = crate::live_conditions::start(platform, "callbacks_lineinfo", "callbacks.cu", "store", condition);
    client.stopped("breakpoint");
    let locals = client.locals();
    assert!(locals.value("span").ends_with("count = 64, scale = 0.25}"), "{locals:?}");
    assert!(locals.value("out").ends_with(" at the launch") && locals.value("skipped") == "64", "{locals:?}");
    assert_eq!(client.value(0, "span.first[3] + param0.count"), "70");
}
