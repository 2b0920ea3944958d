//! Library frames in the stacks, findings and steps of C++ code.

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::harness::{Platform, finish, launch_with_keys, run_to, scenarios, walk};
use crate::memcheck_host::report;

const FILE: &str = "algorithms.cu";
const CALLBACKS: &str = "callbacks.cu";

scenarios! {
    both: ;
    gpu: a_step_on_the_gpu_ends_in_the_users_code, a_step_into_thrust_ends_in_the_device_lambda,
        a_step_on_the_gpu_enters_library_code_if_just_my_code_is_off;
}

fn stopped_at(program: &str, mark: &str, keys: Value) -> Client {
    run_to(launch_with_keys(Client::command(), program, keys), FILE, mark)
}

#[test]
fn a_step_into_a_library_ends_in_the_users_lambda() {
    let mut client = stopped_at("algorithms", "sort", json!({}));
    for (lambda, call, next) in
        [("is_less", "sort", "for_each"), ("add", "for_each", "call_erased"), ("erased", "call_erased", "reverse")]
    {
        walk(&mut client, FILE, &[("stepIn", lambda)]);
        let frames = client.frames();
        let [own, libraries @ .., main] = &frames[..] else { panic!("{frames:?}") };
        assert!(libraries.len() > 1 && libraries.iter().all(|it| it["presentationHint"] == "subtle"), "{frames:#?}");
        assert!(own["presentationHint"].is_null() && main["presentationHint"].is_null());
        assert_eq!(main["line"], paths::line(FILE, call));
        if client.step("stepOut").1 != paths::line(FILE, next) {
            walk(&mut client, FILE, &[("next", next)]);
        }
    }
    walk(&mut client, FILE, &[("stepIn", "print")]);
    finish(&mut client, FILE, "1234 4\n");
}

#[test]
fn a_step_finds_a_lambda_that_is_inlined_into_library_code() {
    for (call, lambda) in [("for_each", "add"), ("call_erased", "erased")] {
        let mut client = stopped_at("algorithms_optimised", call, json!({}));
        client.break_at(FILE, &[]);
        // Optimised code may first stop at the lambda's head.
        let line = paths::line(FILE, lambda);
        assert!((line - 1..=line).contains(&client.step("stepIn").1), "{:?}", client.stack());
        finish(&mut client, FILE, "1234 4\n");
    }
}

#[test]
fn a_step_enters_library_code_if_just_my_code_is_off() {
    let mut client = stopped_at("algorithms", "call_erased", json!({"justMyCode": false}));
    assert!(client.step("stepIn").0.starts_with("std::function<"));
    assert!(client.frames().iter().all(|frame| frame["presentationHint"].is_null()));
}

#[test]
fn a_finding_folds_thrusts_frames_and_its_json_keeps_them() {
    let (_, report, _) = report(Platform::Replay, &["--checks", "leak"], "algorithms leak");
    let stack = report["findings"][0]["stack"].as_array().unwrap();
    let count = stack.iter().filter(|frame| frame["library"].is_string()).count();
    assert!(stack.iter().any(|frame| frame["library"] == "Thrust" && frame["line"].is_u64()), "{report:#}");
    let text = crate::memcheck_host::check(Platform::Replay, &["--checks", "leak"], "algorithms leak").2;
    let row = format!("leak at {FILE}:{}, through {count} frames in Thrust\n", paths::line(FILE, "leak"));
    assert!(text.contains(&row) && !text.contains("thrust::detail"), "{text}");
}

fn a_step_on_the_gpu_ends_in_the_users_code(platform: Platform) {
    let mut client = platform.run_to("callbacks", CALLBACKS, "sum");
    client.break_at(CALLBACKS, &[]);
    walk(&mut client, CALLBACKS, &[("stepIn", "invoke"), ("stepIn", "add")]);
    let frames = client.frames();
    assert!(frames[0]["presentationHint"].is_null() && frames[1]["presentationHint"] == "subtle", "{frames:#?}");
    assert_eq!(client.value(0, "n"), "5");
    let (function, line) = client.step("stepOut");
    assert_eq!((&*function, client.value(0, "sum")), ("reduce", "5".into()));
    if line == paths::line(CALLBACKS, "invoke") {
        walk(&mut client, CALLBACKS, &[("next", "barrier")]);
    }
    walk(&mut client, CALLBACKS, &[("next", "reduce"), ("stepIn", "larger")]);
    assert_eq!(client.value(0, "a + b"), "12");
    walk(&mut client, CALLBACKS, &[("next", "widen"), ("stepIn", "widened")]);
    assert_eq!(client.step("stepOut").0, "reduce");
    let returned = client.scope(0, "Return value").value("value").to_string();
    assert!(returned.ends_with("count = 65, scale = 0.5}"), "{returned}");
    // The kernel has no further use for this pointer.
    assert_eq!(client.value(0, "*own"), "6");
    finish(&mut client, CALLBACKS, "460\n");
}

fn a_step_into_thrust_ends_in_the_device_lambda(platform: Platform) {
    let mut client = platform.run_to("callbacks", CALLBACKS, "fill");
    client.break_at(CALLBACKS, &[]);
    // That kernel calls no code of the user's. The lambda's head may or may not have code.
    let (for_each, (function, _)) = (paths::line(CALLBACKS, "for_each"), client.step("stepIn"));
    assert_eq!(function, "main");
    while client.stack()[0].1 != for_each {
        client.step("next");
    }
    walk(&mut client, CALLBACKS, &[("stepIn", "triple")]);
    assert_eq!(client.value(0, "item"), "2");
    finish(&mut client, CALLBACKS, "460\n");
}

fn a_step_on_the_gpu_enters_library_code_if_just_my_code_is_off(platform: Platform) {
    let mut client = run_to(platform.launch_with_keys("callbacks", json!({"justMyCode": false})), CALLBACKS, "sum");
    assert!(client.step("stepIn").0.contains("BlockReduce"));
}
