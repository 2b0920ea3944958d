//! Other people's programs, which scripts/real-code builds into the folder that `CUDAP_REAL_CODE` names.
//!
//! cuda-gdb stops in each and takes its steps. cudap finds the same thread by a condition, and must come to each of
//! those lines. Values that differ are printed, to be judged by the source. Then it steps into all that it can, and runs
//! the program under its memory checker.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use cudap_test_support::gdb::{self, Gdb, Thread};
use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::against_cuda_gdb::views::{self, Scalars, is_shown, same};

const STEPS: usize = 30;
/// For each of cuda-gdb's steps. Some of them never end.
const ITS_TIME: Duration = Duration::from_secs(8);
/// How many lines in a row cuda-gdb may pass over. It has no stop on one that starts with an inlined call.
const PASSED: usize = 3;

/// Makes a test of each program: its name, the function to stop in, and its arguments.
macro_rules! programs {
    ($($name:ident $function:literal $arguments:literal;)*) => {$(
        #[test]
        #[ignore = "needs a GPU, and scripts/real-code"]
        #[allow(non_snake_case)]
        fn $name() {
            Program::new(stringify!($name), $function, $arguments).try_all();
        }
    )*};
}

programs! {
    reduction "reduce6" "--kernel=6 --n=65536 --maxblocks=4";
    matrixMul "MatrixMulCUDA" "-wA=64 -hA=64 -wB=64 -hB=64";
    matrixMul_clang "MatrixMulCUDA" "-wA=64 -hA=64 -wB=64 -hB=64";
    simpleCooperativeGroups "cgkernel" "";
    reductionMultiBlockCG "reduceSinglePassMultiBlockCG" "--n=65536 --maxblocks=4";
    cudaTensorCoreGemm "compute_gemm" "";
    simpleCudaGraphs "reduceFinal" "";
    graphMemoryNodes "squareArray" "";
    cdpSimpleQuicksort "cdp_simple_quicksort" "";
    cdpQuadtree "build_quadtree_kernel" "";
    newdelete "placementNew" "";
    simpleSeparateCompilation "transformVector" "";
    globalToShmemAsyncCopy "MatrixMulAsyncCopyMultiStageLargeChunk" "-wA=128 -hA=128 -wB=128 -hB=128";
    simpleAWBarrier "normVecByDotProductAWBarrier" "";
    fp16ScalarProduct "scalarProductKernel_intrinsics" "";
    radixSortThrust "DeviceRadixSortSingleTileKernel" "-n=2000";
    block_radix_sort "BlockSortKernel" "--i=1 --grid-size=1";
    basic_gemm "kernel::Gemm::operator()" "128 128 16";
    babelstream "dot_kernel" "--arraysize 65536 --numtimes 2";
}

/// A stop in cuda-gdb: the lines of its stack, and the scalars of its innermost frame.
struct Stop {
    lines: Vec<u64>,
    scalars: BTreeMap<String, String>,
}

struct Program {
    path: PathBuf,
    function: &'static str,
    arguments: Vec<&'static str>,
    /// What should not have happened.
    faults: Vec<String>,
}

/// Every scalar of a frame. Those that cannot be read must say why in one of the known ways.
fn read_all(client: &mut Client, frame: &Value, faults: &mut Vec<String>) -> Scalars {
    let scalars = views::ours(client, &frame["id"], &["Shared", "Locals"]);
    let reasons = ["optimised out", "not yet assigned", "cannot read memory", "its register is in use"];
    for (path, pair) in scalars.iter().filter(|(_, pair)| !is_shown(&pair.ours)) {
        if !reasons.iter().any(|reason| pair.ours.contains(reason)) {
            faults.push(format!(
                "{:.60} at line {}: {path} is {}",
                frame["name"].to_string(),
                frame["line"],
                pair.ours
            ));
        }
    }
    scalars
}

/// Takes a step, and gives the stack unless the thread has ended.
fn step(client: &mut Client, command: &str) -> Option<Vec<Value>> {
    client.go(command);
    let ends = |event: &Value| event["event"] == "stopped" || event["event"] == "exited";
    let Ok(event) = catch_unwind(AssertUnwindSafe(|| client.event_where(ends))) else {
        client.go("pause");
        client.thread = client.event_where(ends)["threadId"].take();
        panic!("{command} did not end, at {:?}\n{}", client.stack(), client.console("info cuda warps"));
    };
    event["exitCode"].is_null().then(|| {
        assert_eq!(event["reason"], "step", "{event}");
        client.thread = event["threadId"].clone();
        client.frames()
    })
}

fn lines(frames: &[Value]) -> Vec<u64> {
    frames.iter().filter(|frame| frame["presentationHint"] != "label").map(|it| it["line"].as_u64().unwrap()).collect()
}

/// It leaves out the stops that cuda-gdb makes within a call: at a barrier there, or in an inlined one, whose line it
/// shows as the caller's.
fn take_steps(gdb: &mut Gdb, thread: Thread, stops: &mut Vec<Stop>) {
    let mut files = BTreeMap::new();
    for _ in 0..=STEPS {
        let _limit = gdb.end_after(ITS_TIME);
        if gdb::triples(&gdb.ask("cuda block thread")) != thread {
            return;
        }
        let (lines, frame): (Vec<_>, _) = (gdb.stack().iter().map(|frame| frame.1).collect(), gdb.ask("frame"));
        let file = frame.split(" at ").nth(1).and_then(|place| place.split(':').next()).unwrap_or_default().to_string();
        let is_in_call = *files.entry(lines.len()).or_insert(file.clone()) != file
            || stops.first().is_some_and(|first| lines.len() > first.lines.len());
        if !is_in_call && stops.last().is_none_or(|last| last.lines != lines) {
            let variables = gdb.variables(0).into_iter();
            let scalars = variables.flat_map(|(name, value)| gdb::leaves(&name, &value.replace("...", ""))).collect();
            stops.push(Stop { lines: lines.clone(), scalars });
        }
        // It would take the end of a kernel for a reason to run the whole program.
        if lines.len() == 1 && frame.ends_with("\t}") {
            return;
        }
        println!("{:.200}", gdb.ask("next").replace('\n', " "));
    }
}

/// How many of cuda-gdb's scalars are alike. Of the others, `differences` gets one for each variable.
fn compare(ours: &Scalars, theirs: &Stop, differences: &mut BTreeMap<String, String>) -> usize {
    let mut alike = 0;
    // Addresses differ from run to run.
    for (path, value) in theirs.scalars.iter().filter(|(_, value)| is_shown(value) && !value.contains("0x")) {
        let path = views::without_bases(path);
        let whole = path.match_indices(['.', '[']).find_map(|(end, _)| ours.get(&path[..end]));
        match ours.get(&path).or(whole) {
            Some(pair) if same(&pair.ty, &pair.ours, value) => alike += 1,
            Some(pair) if pair.ours == "<not yet assigned>" => {}
            other => {
                let (variable, shown) =
                    (path.split(['.', '[']).next().unwrap(), other.map_or("missing", |it| &it.ours));
                differences
                    .entry(variable.into())
                    .or_insert(format!("{path} at {:?} is {shown}, and {value}", theirs.lines));
            }
        }
    }
    alike
}

impl Program {
    fn new(name: &str, function: &'static str, arguments: &'static str) -> Self {
        let folder = PathBuf::from(std::env::var_os("CUDAP_REAL_CODE").expect("scripts/real-code runs this"));
        Self {
            path: folder.join(name),
            function,
            arguments: arguments.split_whitespace().collect(),
            faults: Vec::new(),
        }
    }

    fn launch(&self) -> Client {
        let mut client = Client::start();
        client.request("launch", json!({"program": self.path, "args": self.arguments, "cwd": self.path.parent()}));
        client
    }

    /// It is given the function's first line. By the name it would stop within a call that is inlined there.
    fn in_cuda_gdb(&self) -> (Thread, Vec<Stop>) {
        let first = self.launch().break_in(&[self.function]).remove(0);
        let place = format!("{}:{}", first["source"]["path"].as_str().unwrap(), first["line"]);
        let mut gdb = Gdb::launch(&self.path, &self.arguments, &place);
        let (thread, mut stops) = (gdb.focus(), Vec::new());
        gdb.ask("delete");
        _ = catch_unwind(AssertUnwindSafe(|| take_steps(&mut gdb, thread, &mut stops)));
        (thread, stops)
    }

    fn stop_in(&self, [[a, b, c], [x, y, z]]: Thread) -> Client {
        let mut client = self.launch();
        let condition =
            format!("@blockIdx({a},{b},{c}) && threadIdx.x == {x} && threadIdx.y == {y} && threadIdx.z == {z}");
        client.request(
            "setFunctionBreakpoints",
            json!({"breakpoints": [{"name": self.function, "condition": condition}]}),
        );
        client.configured();
        client.stopped("function breakpoint");
        assert_eq!(client.coordinates(), (a.into(), x.into()));
        println!("{}", client.console("info breakpoints"));
        client.break_in(&[]);
        client
    }

    fn judge_end(&mut self, status: i64, output: &str) {
        let is_wrong = ["mismatch", "fail", "error"].iter().any(|word| {
            output.to_lowercase().replace("total errors = 0", "").replace("error summary: 0 errors", "").contains(word)
        });
        self.faults.extend((status != 0 || is_wrong).then(|| format!("status {status}: {output:.3000}")));
    }

    fn finish(&mut self, mut client: Client, is_running: bool) {
        if !is_running {
            client.go("continue");
            client.event("exited");
        }
        client.event("terminated");
        let exited = client.log.iter().find(|message| message["event"] == "exited").unwrap();
        self.judge_end(exited["body"]["exitCode"].as_i64().unwrap(), &client.output(&["stdout"]));
        println!("{}", client.remarks());
    }

    fn follow(&mut self, thread: Thread, theirs: &[Stop]) {
        let mut client = self.stop_in(thread);
        let (mut frames, mut ours) = (Some(client.frames()), Vec::new());
        while let Some(stack) = &frames {
            ours.push((lines(stack), read_all(&mut client, &stack[0], &mut self.faults)));
            if ours.len() > STEPS {
                break;
            }
            frames = step(&mut client, "next");
        }
        println!("cudap:    {:?}", ours.iter().map(|stop| stop.0[0]).collect::<Vec<_>>());
        println!("cuda-gdb: {:?}", theirs.iter().map(|stop| stop.lines[0]).collect::<Vec<_>>());
        let (mut rest, mut compared, mut alike, mut differences) = (&ours[..], 0, 0, BTreeMap::new());
        for stop in theirs {
            match rest.iter().take(PASSED + 1).position(|ours| ours.0 == stop.lines) {
                Some(index) => {
                    alike += compare(&rest[index].1, stop, &mut differences);
                    (rest, compared) = (&rest[index + 1..], compared + 1);
                }
                None if frames.is_some() && rest.len() <= PASSED => break,
                None => self.faults.push(format!("cudap has no stop at {:?}", stop.lines)),
            }
        }
        println!("{} stops, {compared} compared, {alike} scalars alike", ours.len());
        differences.values().for_each(|difference| println!("differs: {difference}"));
        self.finish(client, frames.is_none());
    }

    fn descend(&mut self, thread: Thread) {
        let (mut client, mut deepest) = (self.stop_in(thread), 0);
        for _ in 0..STEPS {
            let Some(frames) = step(&mut client, "stepIn") else { return self.finish(client, true) };
            let read: usize = frames.iter().map(|frame| read_all(&mut client, frame, &mut self.faults).len()).sum();
            println!("{:?} {read} scalars {:.80}", lines(&frames), frames[0]["name"].to_string());
            deepest = deepest.max(frames.len());
        }
        println!("{deepest} frames deep");
        self.finish(client, false);
    }

    fn check(&mut self) {
        let mut command = Command::new(paths::built("cudap"));
        command
            .env("XDG_CACHE_HOME", paths::root().join("target/cache"))
            .args(["check", "--checks", "global,shared,local,free", "--timeout", "60", "--sanitizer", "--"])
            .arg(&self.path);
        let output = command.args(&self.arguments).output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        println!("{}", printed.lines().rev().take(4).collect::<Vec<_>>().join("\n"));
        self.judge_end(output.status.code().unwrap().into(), &printed);
    }

    /// One part's failure does not keep the next from being tried.
    fn try_all(mut self) {
        let began = std::time::Instant::now();
        let (thread, stops) = catch_unwind(|| self.in_cuda_gdb()).unwrap_or_default();
        println!("-- cuda-gdb took {:.1?}", began.elapsed());
        self.faults.extend(stops.is_empty().then(|| "cuda-gdb did not stop".into()));
        let parts: [&dyn Fn(&mut Self); 3] = [&|it| it.follow(thread, &stops), &|it| it.descend(thread), &Self::check];
        for (part, name) in parts.into_iter().zip(["next", "stepIn", "check"]) {
            let began = std::time::Instant::now();
            let outcome = catch_unwind(AssertUnwindSafe(|| part(&mut self)));
            println!("-- {name} took {:.1?}", began.elapsed());
            self.faults.extend(outcome.is_err().then(|| format!("{name} failed")));
        }
        self.faults.sort();
        self.faults.dedup();
        assert!(
            self.faults.is_empty(),
            "{} faults:\n{}",
            self.faults.len(),
            self.faults[..self.faults.len().min(60)].join("\n")
        );
    }
}
