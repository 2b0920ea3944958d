//! What cuda-gdb shows as it steps through a program: recording it on a GPU, and reading it back.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;

use cudap_test_support::gdb::{self, Gdb, Thread};
use cudap_test_support::paths;
use serde::{Deserialize, Serialize};

use super::{Program, STEPS, read_json, write_json};

/// The answers for one program.
#[derive(Serialize, Deserialize)]
pub struct Answers {
    /// The thread that cuda-gdb stopped in.
    pub thread: Thread,
    pub stops: Vec<Stop>,
}

#[derive(Serialize, Deserialize)]
pub struct Stop {
    /// The lines of the stack.
    pub lines: Vec<u64>,
    /// The innermost frame's variables, as cuda-gdb printed them.
    variables: String,
}

impl Stop {
    pub fn scalars(&self) -> BTreeMap<String, String> {
        let variables = gdb::variables(&self.variables).into_iter();
        variables.flat_map(|(name, value)| gdb::leaves(&name, &value.replace("...", ""))).collect()
    }
}

pub fn stored(program: &Program) -> Answers {
    read_json(&paths::root().join(format!("fixtures/answers/{}.json.xz", program.name)))
}

/// Stores cuda-gdb's answers in the folder that `CUDAP_ANSWERS` names.
pub fn record(program: &Program) {
    let folder = PathBuf::from(std::env::var_os("CUDAP_ANSWERS").expect("fixtures/remake runs this"));
    // A breakpoint by function name would make cuda-gdb stop inside a call that is inlined in the first line.
    let first = program.launch().break_in(&[program.function]).remove(0);
    let place = format!("{}:{}", first["source"]["path"].as_str().unwrap(), first["line"]);
    let mut gdb = Gdb::launch(&program.path(), program.arguments, &place);
    let mut answers = Answers { thread: gdb.focus(), stops: Vec::new() };
    gdb.ask("delete");
    // Some of cuda-gdb's steps never end.
    let seconds = std::env::var("CUDAP_RECORD_SECONDS").map_or(5, |seconds| seconds.parse().unwrap());
    let _limit = gdb.end_after(Duration::from_secs(seconds));
    _ = catch_unwind(AssertUnwindSafe(|| take_steps(&mut gdb, &mut answers)));
    assert!(!answers.stops.is_empty(), "cuda-gdb showed no stop in {seconds} s");
    write_json(&folder.join(format!("{}.json.xz", program.name)), &answers);
}

/// Omits the stops that cuda-gdb makes inside a call: at a barrier in a callee, or in an inlined function, whose line
/// it shows as the caller's.
fn take_steps(gdb: &mut Gdb, Answers { thread, stops }: &mut Answers) {
    let mut files = BTreeMap::new();
    for _ in 0..=STEPS {
        if gdb::triples(&gdb.ask("cuda block thread")) != *thread {
            return;
        }
        let (lines, frame): (Vec<_>, _) = (gdb.stack().iter().map(|frame| frame.1).collect(), gdb.ask("frame"));
        let file = frame.split(" at ").nth(1).and_then(|place| place.split(':').next()).unwrap_or_default().to_string();
        let is_in_call = *files.entry(lines.len()).or_insert(file.clone()) != file
            || stops.first().is_some_and(|first| lines.len() > first.lines.len());
        if !is_in_call && stops.last().is_none_or(|last| last.lines != lines) {
            stops.push(Stop { lines: lines.clone(), variables: gdb.printed_variables(0) });
        }
        // A step off the end of a kernel would make cuda-gdb resume the whole program.
        if lines.len() == 1 && frame.ends_with("\t}") {
            return;
        }
        println!("{:.200}", gdb.ask("next").replace('\n', " "));
    }
}
