//! Separate compilation, a launch from the GPU, and the types of cooperative groups.

use cudap_debugger::image::{HostImage, fatbin};
use cudap_debugger::symbols::{Symbols, TypeKind};
use cudap_test_support::paths;
use serde_json::json;

use crate::harness::{Platform, at, finish, scenarios};
use crate::kernel_variants::assert_tested_on_gpu;
use crate::live_conditions::start;

const LINKED: &str = "linked.cu";

scenarios! {
    both: ;
    gpu: stack_variables_and_statics_are_read_in_a_kernel_that_the_gpu_launched, the_users_kernels_are_checked_and_not_the_device_runtimes;
    long: a_name_of_several_units_is_that_of_the_stops_own;
}

#[test]
fn a_static_kernel_is_found_by_its_name() {
    let mut client = cudap_test_support::Client::start();
    client.request("launch", json!({"program": paths::program("linked")}));
    let set = client.break_in(&["child"]).remove(0);
    assert_eq!((&set["verified"], &set["line"]), (&json!(true), &json!(paths::line(LINKED, "child") - 1)), "{set}");
}

#[test]
fn an_unnamed_bit_field_is_not_a_member() {
    let section = HostImage::open(&paths::program("linked")).unwrap().section(".nv_fatbin");
    let mut cubins =
        fatbin::containers(&section).into_iter().flatten().filter_map(|it| Symbols::parse(it.unpack().ok()?).ok());
    let group = cubins.find_map(|symbols| symbols.type_named("group_data")).unwrap();
    assert!(
        matches!(&group.kind, TypeKind::Record(members) if members.iter().map(|it| &it.name).eq(["_unused", "type"]))
    );
}

fn stack_variables_and_statics_are_read_in_a_kernel_that_the_gpu_launched(platform: Platform) {
    let mut client = platform.run_to("linked", LINKED, "parent");
    assert_eq!(client.value(0, "from[1]"), "2");
    client.break_at(LINKED, &["pick"]);
    client.go("continue");
    client.stopped("breakpoint");
    assert_eq!(client.stack(), [at(LINKED, "pick", "pick"), at(LINKED, "child", "child")]);
    assert_eq!([client.value(0, "table[index]"), client.value(0, "bonus"), client.value(1, "from")], ["20", "7", "1"]);
    finish(&mut client, LINKED, "27 37 47 17\n");
}

fn the_users_kernels_are_checked_and_not_the_device_runtimes(platform: Platform) {
    let (status, found, printed) =
        crate::memcheck_host::report(platform, &["--checks", "global,shared,local"], "linked");
    assert!(
        status == 0 && printed.contains("27 37 47 17\n") && !printed.contains("is not checked"),
        "{found:#}{printed}"
    );
    assert_eq!(found["coverage"]["checked"].as_array().unwrap().len(), 2, "{found:#}");
}

fn a_name_of_several_units_is_that_of_the_stops_own(platform: Platform) {
    let mut client = start(platform, "units", "units_other.cu", "wave", json!({"condition": "x == count + own"}));
    client.stopped("breakpoint");
    assert_tested_on_gpu(&mut client);
    client.console("own = 4");
    assert_eq!(
        [(0, "x"), (0, "count"), (0, "own"), (1, "own")].map(|(at, name)| client.value(at, name)),
        ["8", "5", "4", "3"]
    );
}
