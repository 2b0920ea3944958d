//! Host stacks and values, beside gdb's.

use cudap_test_support::gdb::{Gdb, leaves};
use cudap_test_support::paths;

use crate::host_values::{TOUR, UNOPTIMISED, stopped_at};

/// A number as either debugger prints it. Addresses differ from run to run, and are none.
fn number(text: &str) -> Option<f32> {
    text.split(' ').next()?.parse().ok()
}

#[test]
fn stacks_and_values_agree() {
    let mut compared = 0;
    for program in UNOPTIMISED.into_iter().chain(["tour_optimised", "tour_clang_optimised"]) {
        let mut gdb = Gdb::run_to(program, "values", &format!("tour.cpp:{}", paths::line(TOUR, "compare")));
        let mut client = stopped_at(&format!("{program} values"), "compare");
        let rows = gdb.ask("backtrace");
        let theirs = rows.lines().enumerate().filter_map(|(at, row)| Some((at, row.split_once("tour.cpp:")?.1)));
        let theirs: Vec<(usize, u64)> = theirs.map(|(level, line)| (level, line.parse().unwrap())).collect();
        let frames = client.frames();
        let ours = frames.iter().enumerate().filter(|(_, frame)| frame["source"]["name"] == "tour.cpp");
        let ours: Vec<_> = ours.map(|(level, frame)| (level, frame["line"].as_u64().unwrap())).collect();
        assert!(ours.iter().map(|it| it.1).eq(theirs.iter().map(|it| it.1)), "{program}: {ours:?}\n{rows}");

        for ((our_level, _), (their_level, _)) in ours.into_iter().zip(theirs) {
            let locals = client.scope(our_level, "Locals");
            for (name, text) in gdb.variables(their_level) {
                // gdb shows the bytes of a variable whose declaration is still running.
                if ["found", "weight"].contains(&&*name) {
                    continue;
                }
                // The library's own members are no part of what either shows a user.
                let plain = leaves(&name, &text).into_iter().filter(|(path, _)| !path.contains(['_', '<', ' ']));
                for (path, wanted) in plain.filter_map(|(path, text)| Some((path, number(&text)?))) {
                    // gdb can also work out a parameter from what the caller has passed, and guesses at lost registers.
                    let is_lost = || !UNOPTIMISED.contains(&program) && locals.value(&name).starts_with('<');
                    if !text.starts_with("{<") && !is_lost() {
                        let found = client.value(our_level, &path);
                        assert_eq!(number(&found), Some(wanted), "{path} in {program} is {found}");
                        compared += 1;
                    }
                }
            }
        }
    }
    assert!(compared > 150, "{compared}");
}
