//! Other people's programs, which scripts/real-code builds into the folder that `CUDAP_REAL_CODE` names.
//!
//! cuda-gdb stops in each and takes its steps. cudap finds the same thread by a condition, and must come to the same
//! lines and show the same values. Then it steps into all that it can, and runs the program under its memory checker.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use cudap_test_support::gdb::{self, Gdb, Thread};
use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::against_cuda_gdb::views::{self, Scalars, is_shown, same};

const STEPS: usize = 30;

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
    let event = client.event_where(|event| event["event"] == "stopped" || event["event"] == "exited");
    event["exitCode"].is_null().then(|| {
        assert_eq!(event["reason"], "step", "{event}");
        client.thread = event["threadId"].clone();
        client.frames()
    })
}

fn lines(frames: &[Value]) -> Vec<u64> {
    frames.iter().filter(|frame| frame["presentationHint"] != "label").map(|it| it["line"].as_u64().unwrap()).collect()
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
        while stops.len() <= STEPS && gdb::triples(&gdb.ask("cuda block thread")) == thread {
            let (stack, variables) = (gdb.stack(), gdb.variables(0));
            let scalars =
                variables.iter().flat_map(|(name, value)| gdb::leaves(name, &value.replace("...", ""))).collect();
            stops.push(Stop { lines: stack.iter().map(|frame| frame.1).collect(), scalars });
            // It would take the end of a kernel for a reason to run the whole program.
            if stack.len() == 1 && gdb.ask("frame").ends_with("\t}") {
                break;
            }
            println!("{:.200}", gdb.ask("next").replace('\n', " "));
        }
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
        let is_wrong = ["mismatch", "fail", "error"]
            .iter()
            .any(|word| output.to_lowercase().replace("total errors = 0", "").contains(word));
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
        let (mut frames, mut alike, mut differences) = (Some(client.frames()), 0, BTreeMap::new());
        for (index, stop) in theirs.iter().enumerate() {
            frames = if index == 0 { frames } else { step(&mut client, "next") };
            let Some(frames) = &frames else { break };
            let (ours, scalars) = (lines(frames), read_all(&mut client, &frames[0], &mut self.faults));
            println!("{ours:?} and {:?}, {} and {} scalars", stop.lines, scalars.len(), stop.scalars.len());
            if ours != stop.lines {
                self.faults.push(format!("stop {index} is at {ours:?}, and cuda-gdb's at {:?}", stop.lines));
                continue;
            }
            // Addresses differ from run to run.
            for (path, value) in stop.scalars.iter().filter(|(_, value)| is_shown(value) && !value.contains("0x")) {
                let path = views::without_bases(path);
                let whole = path.match_indices(['.', '[']).find_map(|(end, _)| scalars.get(&path[..end]));
                match scalars.get(&path).or(whole) {
                    Some(pair) if same(&pair.ty, &pair.ours, value) => alike += 1,
                    Some(pair) if pair.ours == "<not yet assigned>" => {}
                    other => {
                        let (variable, shown) = (
                            path.split(['.', '[']).next().unwrap().to_string(),
                            other.map_or("missing", |it| &it.ours),
                        );
                        differences.entry(variable).or_insert(format!("{path} at {ours:?} is {shown}, and {value}"));
                    }
                }
            }
        }
        println!("{} stops, {alike} scalars alike", theirs.len());
        differences.values().for_each(|difference| println!("differs: {difference}"));
        self.faults.extend(frames.is_none().then(|| "the thread ended sooner than in cuda-gdb".into()));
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
        let (thread, stops) = std::panic::catch_unwind(|| self.in_cuda_gdb()).unwrap_or_default();
        println!("-- cuda-gdb took {:.1?}", began.elapsed());
        self.faults.extend(stops.is_empty().then(|| "cuda-gdb did not stop".into()));
        let parts: [&dyn Fn(&mut Self); 3] = [&|it| it.follow(thread, &stops), &|it| it.descend(thread), &Self::check];
        for (part, name) in parts.into_iter().zip(["next", "stepIn", "check"]) {
            let began = std::time::Instant::now();
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| part(&mut self)));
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
