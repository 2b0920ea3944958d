//! Exceptions in a program that runs.

use cudap_test_support::Client;
use serde_json::json;

use crate::stage::{Stage, at, scenarios};

const FAULTS: &str = "faults.cu";

scenarios! {
    both: a_bad_address_stops_at_its_line, a_failed_assert_can_be_passed;
    gpu: each_kind_has_its_name, a_trap_stops_in_its_caller, a_fault_ends_a_step, endless_recursion_is_a_stack_overflow;
}

fn exception(stage: Stage, command: &str, kind: &str) -> Client {
    let mut client = stage.launch(command);
    client.configured();
    client.stopped("exception");
    assert_eq!(client.request("exceptionInfo", json!({"threadId": client.thread}))["exceptionId"], kind);
    client
}

fn a_bad_address_stops_at_its_line(stage: Stage) {
    let mut client = exception(stage, "faults far", "illegal-address");
    assert_eq!((client.stack(), client.coordinates().0), (vec![at(FAULTS, "write_at", "write")], 3));
    assert!(client.refusal("next", json!({"threadId": client.thread})).contains("faulted"));
    client.go("continue");
    assert_eq!(client.ended(), (137, "".into()));
    assert!(client.remarks().contains("The program was ended"));
}

fn a_failed_assert_can_be_passed(stage: Stage) {
    let mut client = exception(stage, "faults assert", "assert");
    assert_eq!((client.stack(), client.coordinates()), (vec![at(FAULTS, "checked", "assert")], (3, 9)));
    assert_eq!(
        (client.locals().value("limit"), client.locals().value("i")),
        ("777", "<its register is in use by the driver>")
    );
    client.go("continue");
    client.await_output("now it gets none");
    if stage == Stage::Gpu {
        client.ended();
        assert!(client.output(&["stderr"]).contains("Assertion `i != limit` failed"));
    }
}

fn each_kind_has_its_name(stage: Stage) {
    for (mode, kind, function) in
        [("misaligned", "misaligned-address", "misaligned"), ("shared", "out-of-bounds", "shared_overrun")]
    {
        assert_eq!(exception(stage, &format!("faults {mode}"), kind).stack(), [at(FAULTS, function, mode)]);
    }
}

fn a_trap_stops_in_its_caller(stage: Stage) {
    let mut client = exception(stage, "values trap", "trap");
    assert_eq!(client.stack()[0], at("values.cu", "physics::Ring<int, 3>::at", "trap"));
    let kernel = client.scope(2, "Locals");
    assert_eq!((kernel.value("id"), kernel.value("ring")), ("109", "{items = {109, 1090, 10900}}"));
    assert!(kernel.value("mine").ends_with("\"argon\"}"));
    assert_eq!(client.scope(1, "Locals").value("trap"), "true");
}

fn endless_recursion_is_a_stack_overflow(stage: Stage) {
    let stack = exception(stage, "objects overflow", "stack-overflow").stack();
    assert!(stack.len() > 5 && stack[1] == at("objects.cu", "descend", "descend"), "{stack:?}");
}

fn a_fault_ends_a_step(stage: Stage) {
    let mut client = stage.run_to("faults misaligned", FAULTS, "misaligned");
    client.go("next");
    client.stopped("exception");
    assert_eq!(client.stack(), [at(FAULTS, "misaligned", "misaligned")]);
}
