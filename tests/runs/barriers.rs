//! The check for barriers and masks through the real binary. tests/emulator has its cases with no GPU.

use cudap_test_support::paths;
use serde_json::json;

use crate::all_checks::one_for_each;
use crate::harness::{Platform, scenarios};
use crate::memcheck_kernels::assert_clean;

const FILE: &str = "../checks/sync.cu";
const PROGRAMS: [&str; 2] = ["checks_sync_debug", "checks_sync_optimised"];
const SYNC: [&str; 2] = ["--checks", "sync"];

scenarios! {
    both: ;
    gpu: each_divergent_barrier_is_one_finding, sound_programs_have_no_bad_barrier;
 long: a_wrong_mask_stops_on_its_thread;
}

fn each_divergent_barrier_is_one_finding(platform: Platform) {
    for program in PROGRAMS {
        let cases = ["one_warp_short", "uneven_loop", "group_sync", "partial_reduction"];
        for (finding, case) in one_for_each(platform, &SYNC, "barrier-divergence", program, &cases).iter().zip(cases) {
            let [own, other] = [case, &format!("{case}_other")].map(|mark| paths::line(FILE, mark));
            let lines = format!("at sync.cu:{own}, while other threads of the block are at the one at sync.cu:{other}");
            let summary = finding["summary"].as_str().unwrap();
            assert!(summary.contains(&lines) && finding["block"] == json!([1, 0, 0]), "{program}: {finding:#}");
        }
    }
}

fn sound_programs_have_no_bad_barrier(platform: Platform) {
    let others = ["sound graphs streams grid cluster heap", "sound_lineinfo grid", "libraries_lineinfo cub thrust"];
    let own = PROGRAMS.map(|program| format!("{program} sound"));
    assert_clean(platform, &SYNC, own.into_iter().chain(others.map(String::from)));
}

/// These may hang if they go on.
fn a_wrong_mask_stops_on_its_thread(platform: Platform) {
    for program in PROGRAMS {
        for (case, why) in [
            ("one_lane", "Divergent barrier"),
            ("lacks_own_lane", "leaves out lane 16"),
            ("disagreeing_masks", "lane 2 gives another"),
            ("lanes_at_barrier", "lanes 16-31 wait at a barrier"),
        ] {
            let mut client = platform.launch_with_keys(&format!("{program} {case}"), json!({"memcheck": ["sync"]}));
            client.configured();
            client.stopped("exception");
            let text = client.console("cuda why");
            assert!(text.contains(why) && text.contains(&format!("sync.cu:{}", paths::line(FILE, case))), "{text}");
        }
    }
}
