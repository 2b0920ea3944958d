//! The launch keys `kernels` and `breakOnLaunch`.

use cudap_test_support::Client;
use serde_json::json;

use crate::harness::{Platform, at, launch_with_keys, replaying, run_to, scenarios};

const GRID: &str = "wide_grid.cu";

scenarios! {
    both: a_launch_stops_once_at_its_first_line;
    gpu: only_the_listed_one_of_two_kernels_stops, a_kernel_that_another_waits_for_stops;
    replay: breakpoints_apply_only_to_the_listed_kernels;
    long: breakpoints_apply_only_to_the_listed_kernels;
}

fn a_launch_stops_once_at_its_first_line(platform: Platform) {
    let mut client = platform.launch_with_keys("wide_grid", json!({"breakOnLaunch": true}));
    client.configured();
    assert!(client.stopped("entry")["hitBreakpointIds"].is_null());
    assert_eq!((client.stack(), client.locals().value("n")), (vec![at(GRID, "scale", "first")], "1024"));
    client.go("continue");
    assert_eq!((client.ended(), client.console_output()), ((0, "cudaSuccess, 0 wrong\n".into()), "".into()));
    assert!(!client.log.iter().any(|message| message["event"] == "breakpoint"));
}

#[test]
fn every_launch_stops() {
    let mut command = replaying("wide_grid");
    command.env("STAND_IN_LAUNCHES", "3");
    let mut client = launch_with_keys(command, "wide_grid", json!({"breakOnLaunch": true, "kernels": "sc*"}));
    client.configured();
    for grid in ["1", "2", "3"] {
        client.stopped("entry");
        assert_eq!(client.scope(0, "GPU").value("grid"), grid);
        client.go("continue");
    }
    assert_eq!(client.ended().0, 0);
}

fn breakpoints_apply_only_to_the_listed_kernels(platform: Platform) {
    let lists = [
        json!(["scale"]),
        json!([" s?al* ", "other"]),
        json!(["!other"]),
        json!("scale(const float *, float *, int)"),
        json!([]),
    ];
    for kernels in lists {
        run_to(platform.launch_with_keys("wide_grid", json!({"kernels": kernels})), GRID, "weigh");
    }
    for kernels in [json!(["scal"]), json!(["*", "!scale"])] {
        let mut client = platform.launch_with_keys("wide_grid", json!({"kernels": kernels, "breakOnLaunch": true}));
        let set = client.break_at(GRID, &["call", "weigh"]);
        assert!(
            set[0]["verified"] == false && set[0]["message"].as_str().unwrap().contains("`kernels` setting leaves out")
        );
        client.configured();
        assert_eq!(client.ended().0, 0);
        assert!(kernels[0] == "*" || client.console_output().contains("No kernel that was loaded is among"));
    }
}

fn only_the_listed_one_of_two_kernels_stops(platform: Platform) {
    let mut client =
        platform.launch_with_keys("launches streams", json!({"breakOnLaunch": true, "kernels": ["right"]}));
    client.configured();
    client.stopped("entry");
    assert_eq!(client.stack()[0].0, "right");
    client.go("continue");
    assert_eq!(client.ended().0, 0);
}

fn a_kernel_that_another_waits_for_stops(platform: Platform) {
    let mut client = platform.run_to("launches streams", "launches.cu", "right");
    client.break_at("launches.cu", &[]);
    client.go("continue");
    assert_eq!(client.ended(), (0, "cudaSuccess, total 0\n".into()));
}

#[test]
fn an_invalid_kernel_list_is_rejected() {
    let launch = json!({"program": "/bin/true", "kernels": [1]});
    assert!(Client::start().request_error("launch", launch).contains("`kernels` must be a list of names or globs"));
}
