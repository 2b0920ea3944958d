//! Breakpoints and running, in host code.

use super::{answers, converse, in_tour, on_program};

#[test]
fn breakpoints_are_set_changed_and_deleted() {
    let [body, print] = ["body", "print"].map(in_tour);
    converse(
        on_program("tour"),
        &[
            ("bt", "!The program is not running. Start it with `run`."),
            ("p/x 250 + 5", "$1 = 0xff"),
            ("b square if n == 2", "Breakpoint 1 in square at tour.cpp:*"),
            ("b tour.cpp:9999", "!* tour.cpp has only * lines."),
            (&format!("dprintf {body},\"i is %d of %d\\n\",i,total"), "Dprintf 2 at *"),
            (&format!("tbreak {print}"), &format!("Temporary breakpoint 3 at {print}.")),
            ("set args steps", ""),
            ("condition 1 n ==", "!*"),
            ("condition 1 n == 3", "Breakpoint 1 *"),
            ("run", "Breakpoint 1 in host thread *\n#0  square (n=3) at *@square"),
            ("condition 1", "Breakpoint 1 *"),
            ("disable 1", ""),
            ("info breakpoints", "1. (disabled) square\n   It has made 1 stop.\n2. (dprintf) *\n3. (temporary) *"),
            ("set var n = 4", ""),
            ("finish", "Run till exit from #0  square (n=4) *\n#0  steps () *\nValue returned is $2 = 16"),
            (&format!("until {}", in_tour("long")), "i is 0 of 16\ni is 1 of 16\n*@long\n  total = 17*"),
            ("delete 3", ""),
            ("delete 3", "!There is no breakpoint 3.*"),
            ("enable 1", ""),
            ("kill", "The program was killed."),
            ("b compare", "Breakpoint 4 in compare at tour.cpp:*"),
            ("delete", ""),
            ("info b", "There are no breakpoints."),
        ],
    );
}

#[test]
fn steps_report_lines_and_changes() {
    converse(
        on_program("tour"),
        &[
            (&format!("break {}", in_tour("first")), "Breakpoint 1 *"),
            ("r steps", "*@first"),
            ("s", "#0  square (n=3) at *@square"),
            ("display/x n", "1: /x n = 0x3"),
            ("n", "*@square_return\n  product = 9\n1: /x n = 0x3"),
            ("si", "*\n=> 0x* <+*>:\t*"),
            ("up", "#1  steps () *@first"),
            ("info args", "No arguments."),
            ("down", "#0  square (n=3) *"),
            ("fin", "*Value returned is $1 = 9"),
            ("p square($1)", "$2 = 81"),
            ("n 3", "*@loop\n*"),
            ("until", "*@body\n*"),
            ("n", "*@loop\n  total = 10 (was 9)"),
            ("bt full 1", "#0  steps () at *\n        total = 10\n*"),
        ],
    );
}

#[test]
fn watchpoints_threads_and_exceptions_stop() {
    converse(
        on_program("tour"),
        &[
            ("tbreak watch", "*"),
            ("run watch", "Temporary breakpoint 1 *"),
            ("watch watched", "Watchpoint 2 on watched (4 bytes at *"),
            ("c", "Watchpoint 2: *\nOld value = 0\nNew value = 1"),
            ("c", "Watchpoint 2: *@other_wrote\nOld value = 1\nNew value = 2"),
            ("info threads", "  1   host thread *\n* 2   host thread *"),
            ("thread 1", "#0  *"),
            ("bt -1", "#* main (argc=2, *"),
            ("thread 3", "!There is no thread 3.*"),
            ("catch throw", ""),
            (
                "run throws",
                "Watchpoint 2 is deleted*\nAn exception of type `std::out_of_range` is thrown in refuse*@throw",
            ),
        ],
    );
}

#[test]
fn finish_shows_a_returned_value_or_says_that_it_cannot() {
    let unknown = "No returned value can be shown*";
    for (program, owner) in
        [("results", unknown), ("results_clang", "*= {handle = 12}"), ("results_optimised", unknown)]
    {
        let cases = [
            ("int", "*= -7"),
            ("bool", "*= true"),
            ("double", "*= 2.5"),
            ("float", "*= 0.5"),
            ("enum", "*= Side::Right"),
            ("pointer", "*= 0x* \"word\""),
            ("floats", "*= {x = 1.5, y = 2.5, z = 3.5}"),
            ("mixed", "*= {weight = 0.25, count = 9}"),
            ("packed", "*= {number = 3, ratio = 0.75}"),
            ("pair", "*first = 4, second = 5}"),
            ("large", "*= {cells = {6, 7, 8}}"),
            ("unaligned", unknown),
            ("owner", owner),
            ("long_double", unknown),
            ("nothing", "*\t*"),
        ];
        let breaks = cases.map(|(name, _)| format!("break give_{name}"));
        let rest = ["run"].into_iter().chain(["finish", "continue"].repeat(cases.len()));
        let all = answers(on_program(program), &breaks.iter().map(String::as_str).chain(rest).collect::<Vec<_>>());
        for (answer, (_, expected)) in all.iter().filter(|answer| answer["command"] == "finish").zip(cases) {
            let last = answer["output"].as_str().unwrap().lines().last().unwrap();
            assert!(super::matches(expected, last), "{program}: {answer:#}");
        }
    }
}
