//! Public third-party programs, which scripts/real-code builds into the folder that `CUDAP_REAL_CODE` names.
//!
//! cuda-gdb's stops and values for each program are stored. cudap selects the same thread with a condition, and must
//! stop at each of those lines and show the same values. The default tests take the first few steps. The long tests
//! take all of them, step into every call that they can, and run the program under the memory checker.

mod answers;
mod compare;
mod expressions;
mod known_differences;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use cudap_test_support::gdb::Thread;
use cudap_test_support::{Client, paths};
use liblzma::read::XzDecoder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::against_cuda_gdb::scalars::{self, Scalars, is_shown};
use answers::Answers;
use compare::{Shown, differences};

const STEPS: usize = 30;
const FEW_STEPS: usize = 8;

/// Generates the tests of each program from its name, the function to stop in, and its arguments.
macro_rules! programs {
    (@in $module:ident, $run:expr, $($name:ident $function:literal $arguments:literal;)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                #[ignore = "needs a GPU, and scripts/real-code"]
                #[allow(non_snake_case)]
                fn $name() {
                    $run(&Program { name: stringify!($name), function: $function, arguments: $arguments });
                }
            )*
        }
    };
    (usual { $($usual:tt)* } slow { $($slow:tt)* }) => {
        programs!(@in record, answers::record, $($usual)* $($slow)*);
        programs!(@in gpu, Program::compare_first_steps, $($usual)*);
        programs!(@in long, Program::compare_step_in_and_check, $($usual)* $($slow)*);
    };
}

programs! {
    usual {
        reduction "reduce6" "--kernel=6 --n=65536 --maxblocks=4";
        matrixMul "MatrixMulCUDA" "-wA=64 -hA=64 -wB=64 -hB=64";
        matrixMul_clang "MatrixMulCUDA" "-wA=64 -hA=64 -wB=64 -hB=64";
        simpleCooperativeGroups "cgkernel" "";
        reductionMultiBlockCG "reduceSinglePassMultiBlockCG" "--n=65536 --maxblocks=4";
        simpleCudaGraphs "reduceFinal" "";
        graphMemoryNodes "squareArray" "";
        cdpSimpleQuicksort "cdp_simple_quicksort" "";
        cdpQuadtree "build_quadtree_kernel" "";
        newdelete "placementNew" "";
        simpleSeparateCompilation "transformVector" "";
        simpleAWBarrier "normVecByDotProductAWBarrier" "";
        fp16ScalarProduct "scalarProductKernel_intrinsics" "";
        radixSortThrust "DeviceRadixSortSingleTileKernel" "-n=2000";
        block_radix_sort "BlockSortKernel" "--i=1 --grid-size=1";
        basic_gemm "kernel::Gemm::operator()" "128 128 16";
        babelstream "dot_kernel" "--arraysize 65536 --numtimes 2";
    }
    slow {
        cudaTensorCoreGemm "compute_gemm" "";
        globalToShmemAsyncCopy "MatrixMulAsyncCopyMultiStageLargeChunk" "-wA=128 -hA=128 -wB=128 -hB=128";
    }
}

/// Reads every scalar of a frame. An unreadable one must give one of the known reasons.
fn read_all(client: &mut Client, frame: &Value, faults: &mut Vec<String>) -> Scalars {
    let scalars = scalars::ours(client, &frame["id"], &["Shared", "Locals"]);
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

/// Takes a step, and returns the stack unless the thread has exited.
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

fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_str(&std::io::read_to_string(XzDecoder::new(file)).unwrap()).unwrap()
}

fn write_json(path: &Path, value: &impl Serialize) {
    std::fs::write(path, liblzma::encode_all(&serde_json::to_vec(value).unwrap()[..], 1).unwrap()).unwrap();
}

#[track_caller]
fn assert_right_result(status: i64, output: &str) {
    let said = output.to_lowercase().replace("total errors = 0", "").replace("error summary: 0 errors", "");
    let is_wrong = ["mismatch", "fail", "error"].iter().any(|word| said.contains(word));
    assert!(status == 0 && !is_wrong, "status {status}: {output:.3000}");
}

fn finish(mut client: Client, is_running: bool) {
    if !is_running {
        client.go("continue");
        client.event("exited");
    }
    client.event("terminated");
    println!("{}", client.console_output());
    let exited = client.log.iter().find(|message| message["event"] == "exited").unwrap();
    assert_right_result(exited["body"]["exitCode"].as_i64().unwrap(), &client.output(&["stdout"]));
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "{}\n{} faults", faults.join("\n"), faults.len());
}

fn built(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("CUDAP_REAL_CODE").expect("scripts/gpu-test runs this")).join(name)
}

struct Program {
    name: &'static str,
    function: &'static str,
    arguments: &'static str,
}

impl Program {
    fn path(&self) -> PathBuf {
        built(self.name)
    }

    fn launch(&self) -> Client {
        let (mut client, path) = (Client::start(), self.path());
        let args: Vec<_> = self.arguments.split_whitespace().collect();
        client.request("launch", json!({"program": path, "args": args, "cwd": path.parent()}));
        client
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

    /// Takes `steps` steps with `next`. If that is the full number, it then runs the program to its end.
    fn step_over(&self, thread: Thread, steps: usize, shown: &mut Shown) {
        let (mut client, mut faults) = (self.stop_in(thread), Vec::new());
        let mut frames = Some(client.frames());
        while let Some(stack) = &frames {
            shown.stops.push((lines(stack), read_all(&mut client, &stack[0], &mut faults)));
            if shown.stops.len() > steps {
                break;
            }
            frames = step(&mut client, "next");
        }
        shown.is_whole = frames.is_none();
        if steps == STEPS {
            finish(client, shown.is_whole);
        }
        assert_none(&faults);
    }

    /// What cudap shows is saved beside the logs. With `CUDAP_SAVED` it is read from that folder, and nothing is run.
    fn assert_agrees_with(&self, theirs: &Answers, steps: usize) {
        let file = |setting| Some(Path::new(&std::env::var_os(setting)?).join(format!("{}.json.xz", self.name)));
        if let Some(saved) = file("CUDAP_SAVED") {
            return assert_none(&differences(self.name, &read_json(&saved), theirs));
        }
        let mut ours = Shown::default();
        let run = catch_unwind(AssertUnwindSafe(|| self.step_over(theirs.thread, steps, &mut ours)));
        file("CUDAP_TEST_LOGS").inspect(|path| write_json(path, &ours));
        assert_none(&differences(self.name, &ours, theirs));
        assert!(run.is_ok(), "the run failed");
    }

    fn compare_first_steps(&self) {
        let theirs = answers::stored(self);
        self.assert_agrees_with(&theirs, FEW_STEPS.min(theirs.stops.len() - 1));
    }

    fn step_in(&self, thread: Thread) {
        let (mut client, mut faults) = (self.stop_in(thread), Vec::new());
        let has_ended = (0..STEPS).any(|_| {
            let Some(frames) = step(&mut client, "stepIn") else { return true };
            let read: usize = frames.iter().map(|frame| read_all(&mut client, frame, &mut faults).len()).sum();
            println!("{:?} {read} scalars {:.80}", lines(&frames), frames[0]["name"].to_string());
            false
        });
        finish(client, has_ended);
        assert_none(&faults);
    }

    fn check(&self) {
        let mut command = Command::new(paths::built("cudap"));
        command
            .env("XDG_CACHE_HOME", paths::root().join("target/cache"))
            .args(["check", "--checks", "global,shared,local,free", "--timeout", "60", "--"])
            .arg(self.path());
        let output = command.args(self.arguments.split_whitespace()).output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        println!("{}", printed.lines().rev().take(4).collect::<Vec<_>>().join("\n"));
        assert_right_result(output.status.code().unwrap().into(), &printed);
        assert!(!printed.contains("is not checked"), "{printed}");
    }

    fn compare_step_in_and_check(&self) {
        let theirs = answers::stored(self);
        self.assert_agrees_with(&theirs, STEPS);
        self.step_in(theirs.thread);
        self.check();
    }
}
