//! Times cudap beside cuda-gdb on the same work, in one run, and prints the ratios. docs/performance.md has the method.
//!
//! Usage: benchmark CUDA_GDB [ROUNDS [PART...]]
//!
//! The part `scale` needs neither cuda-gdb nor a GPU, and runs alone: benchmark - ROUNDS scale [WORD]

mod checks;
mod profiler;
mod scale;
mod torch;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use cudap_test_support::{Client, paths};
use serde_json::json;

const STEPS: usize = 15;
/// The threads in a block of wide_grid.
const BLOCK: usize = 256;

/// What one tool took for one run, in milliseconds, and the memory that it held at its first stop, in MB.
struct Live {
    first_stop: f64,
    steps: Vec<f64>,
    lines: Vec<u64>,
    memory: f64,
    /// Listing the threads.
    threads: f64,
    /// One variable in each thread of a block. cuda-gdb is asked only on the small grid.
    block: f64,
    /// The same with each value listed, as cuda-gdb always has them.
    listed_block: f64,
}

fn milliseconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64() * 1000.0)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn peak_memory(process: &Child) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    kilobytes.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// cuda-gdb, through the machine interface that editors drive it by.
struct Gdb(Child, BufReader<ChildStdout>);

impl Gdb {
    fn start(gdb: &str, program: &[&str]) -> Self {
        let mut command = Command::new(gdb);
        command.args(["-q", "-nx", "--interpreter=mi2"]).args(program.first().map(|_| "--args")).args(program);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    /// Sends a command, and gives the first line that starts with `until`.
    fn ask(&mut self, command: &str, until: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        self.answer(command, until)
    }

    /// `i` in each thread of the focused block. All commands are sent at once, so that none waits for an answer.
    fn across_block(&mut self) {
        let each =
            |thread| format!("-interpreter-exec console \"cuda thread {thread}\"\n-data-evaluate-expression i\n");
        self.0.stdin.as_mut().unwrap().write_all((0..BLOCK).map(each).collect::<String>().as_bytes()).unwrap();
        (0..BLOCK).for_each(|_| _ = self.answer("a thread's value", "^done,value="));
    }

    fn answer(&mut self, command: &str, until: &str) -> String {
        let mut lines = (&mut self.1).lines().map(Result::unwrap);
        let line =
            lines.find(|line| line.starts_with(until) || line.starts_with("^error")).expect("cuda-gdb ended early");
        assert!(line.starts_with(until), "{command}: {line}");
        line
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        let _ = writeln!(self.0.stdin.as_mut().unwrap(), "-gdb-exit");
        let _ = self.0.wait();
    }
}

fn line_in(record: &str) -> u64 {
    record.split("line=\"").nth(1).and_then(|rest| rest.split('"').next()?.parse().ok()).expect(record)
}

fn gdb_at_call(gdb: &str, blocks: &str, condition: Option<&str>) -> Gdb {
    let (program, line) = (paths::program("wide_grid"), paths::line("wide_grid.cu", "call"));
    let mut gdb = Gdb::start(gdb, &[program.to_str().unwrap(), blocks]);
    let condition = condition.map(|condition| format!("-c \"{condition}\"")).unwrap_or_default();
    gdb.ask(&format!("-break-insert -f {condition} wide_grid.cu:{line}"), "^done");
    assert_eq!(line_in(&gdb.ask("-exec-run", "*stopped")), line);
    gdb
}

fn gdb_live(gdb: &str, blocks: &str) -> Live {
    settle();
    let (mut gdb, first_stop) = milliseconds(|| gdb_at_call(gdb, blocks, None));
    let threads = milliseconds(|| gdb.ask("-interpreter-exec console \"info cuda threads\"", "^done")).1;
    gdb.ask("-stack-list-variables --all-values", "^done");
    let memory = peak_memory(&gdb.0);
    gdb.ask("-break-delete", "^done");
    let (lines, steps) = (0..STEPS).map(|_| milliseconds(|| line_in(&gdb.ask("-exec-next", "*stopped")))).unzip();
    let block = if blocks == "4" { milliseconds(|| gdb.across_block()).1 } else { f64::NAN };
    Live { first_stop, steps, lines, memory, threads, block, listed_block: block }
}

/// The driver takes a while to clean up after a program, and the next start is quicker or slower for it.
fn settle() {
    std::thread::sleep(std::time::Duration::from_millis(700));
}

/// It has no cache, so that each start compiles its probes, as after a rebuild.
fn cudap() -> Client {
    let mut command = Client::command();
    command.env("XDG_CACHE_HOME", "/dev/null");
    let mut client = Client::spawn(command);
    client.validate = false;
    client.initialize()
}

fn cudap_at_call(blocks: &str, condition: Option<&str>) -> Client {
    cudap_at_call_with(blocks, condition, true)
}

fn cudap_at_call_with(blocks: &str, condition: Option<&str>, on_gpu: bool) -> Client {
    let (mut client, line) = (cudap(), paths::line("wide_grid.cu", "call"));
    client.request(
        "launch",
        json!({"program": paths::program("wide_grid"), "args": [blocks], "deviceConditions": on_gpu}),
    );
    let breakpoint = json!({"line": line, "condition": condition});
    client.request(
        "setBreakpoints",
        json!({"source": {"path": paths::source("wide_grid.cu")}, "breakpoints": [breakpoint]}),
    );
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.stack()[0].1, line);
    client
}

fn cudap_live(blocks: &str) -> Live {
    settle();
    let (mut client, first_stop) = milliseconds(|| cudap_at_call(blocks, None));
    let threads = milliseconds(|| client.threads()).1;
    client.locals();
    let memory = peak_memory(&client.server);
    client.break_at("wide_grid.cu", &[]);
    let (lines, steps) = (0..STEPS).map(|_| milliseconds(|| client.step("next").1)).unzip();
    let watch = json!({"expression": "@block i", "frameId": client.frames()[0]["id"], "context": "watch"});
    let (summary, block) = milliseconds(|| client.request("evaluate", watch));
    let (values, opening) = milliseconds(|| client.open(&summary));
    assert_eq!(values.0.len(), BLOCK);
    Live { first_stop, steps, lines, memory, threads, block, listed_block: block + opening }
}

/// Microseconds for each value of `@grid i` on a full GPU. A thread that has yet to set `i` is not counted.
fn cudap_grid() -> f64 {
    settle();
    let mut client = cudap_at_call("80000", None);
    let (summary, time) = milliseconds(|| client.value(0, "@grid i"));
    eprintln!("@grid i took {time:.0} ms, with a peak of {:.0} MB: {summary}", peak_memory(&client.server));
    eprintln!("The same again took {:.0} ms", milliseconds(|| client.value(0, "@grid i")).1);
    let count = |text: &str| text.split(' ').next().unwrap().replace(',', "").parse::<f64>().unwrap();
    let without: f64 = summary.split("> in ").skip(1).map(count).sum();
    time * 1000.0 / (count(summary.rsplit("; ").next().unwrap()) - without)
}

/// Microseconds for each call of the driver that reads one thread's register, at the same stop.
fn bare_reads() -> f64 {
    settle();
    let mut command = Command::new(paths::built("bare_reads"));
    command.arg(paths::source("wide_grid.cu")).arg(paths::line("wide_grid.cu", "call").to_string());
    let output = command.arg(paths::program("wide_grid")).arg("80000").stderr(Stdio::inherit()).output().unwrap();
    let numbers: Vec<f64> =
        String::from_utf8(output.stdout).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    eprintln!("{} bare reads took {:.0} ms", numbers[0], numbers[1]);
    numbers[1] * 1000.0 / numbers[0]
}

/// What a condition that only the last thread of 64 blocks meets adds to the time to the first stop.
fn added_by_condition<T>(reach: impl Fn(Option<&str>) -> T, read_i: impl Fn(&mut T) -> String) -> f64 {
    let [plain, conditional] = [None, Some("i == 16383")].map(|condition| {
        settle();
        let (mut tool, time) = milliseconds(|| reach(condition));
        assert!(condition.is_none() || read_i(&mut tool).contains("16383"));
        time
    });
    conditional - plain
}

const LAST: &str = "i == 20479999";

/// The time to the last thread of 80,000 blocks: from the start, and from the first stop if the condition is added there.
fn last_thread() -> (f64, f64) {
    settle();
    let (mut client, from_start) = milliseconds(|| cudap_at_call("80000", Some(LAST)));
    assert_eq!(client.value(0, "i"), "20479999");
    drop(client);
    settle();
    let mut client = cudap_at_call("80000", None);
    let ((), added) = milliseconds(|| {
        let breakpoint = json!({"line": paths::line("wide_grid.cu", "call"), "condition": LAST});
        client.request(
            "setBreakpoints",
            json!({"source": {"path": paths::source("wide_grid.cu")}, "breakpoints": [breakpoint]}),
        );
        client.go("continue");
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "i"), "20479999");
    (from_start, added)
}

const LAUNCHES: &str = "200000";

fn cudap_finish() -> f64 {
    settle();
    let reach = || {
        let mut client = cudap();
        client.request("launch", json!({"program": paths::program("pipeline"), "args": [LAUNCHES]}));
        client.break_at("pipeline.cu", &["finish"]);
        client.configured();
        client.stopped("breakpoint");
        assert_eq!(client.stack()[0].1, paths::line("pipeline.cu", "finish"));
        client
    };
    let (mut client, time) = milliseconds(reach);
    assert_eq!(client.value(0, "seen"), LAUNCHES);
    time
}

fn gdb_finish(gdb: &str) -> f64 {
    settle();
    let reach = || {
        let (program, line) = (paths::program("pipeline"), paths::line("pipeline.cu", "finish"));
        let mut gdb = Gdb::start(gdb, &[program.to_str().unwrap(), LAUNCHES]);
        gdb.ask(&format!("-break-insert -f pipeline.cu:{line}"), "^done");
        assert_eq!(line_in(&gdb.ask("-exec-run", "*stopped")), line);
        gdb
    };
    milliseconds(reach).1
}

/// From `cuda continue launch` to the stop in the kernel's next launch.
fn past_launch(mode: &str) -> f64 {
    settle();
    let mut client = cudap();
    client.request("launch", json!({"program": paths::program("launches"), "args": [mode, "20000"]}));
    client.break_at("launches.cu", &["round"]);
    client.configured();
    client.stopped("breakpoint");
    let ((), time) = milliseconds(|| {
        client.console("cuda continue launch");
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "round"), "2");
    time
}

/// The time and the peak memory of `cudap triage` on the dump of `wrecks full`.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and tells its memory")]
fn triage(dump: &Path) -> (f64, f64) {
    let run = || {
        let mut child =
            Command::new(paths::built("cudap")).arg("triage").arg(dump).stdout(Stdio::piped()).spawn().unwrap();
        assert!(std::io::read_to_string(child.stdout.take().unwrap()).unwrap().contains("by thread 777 of block 100:"));
        // SAFETY: all zeros is a valid `rusage`, and the call writes only to that.
        unsafe {
            let mut usage = std::mem::zeroed();
            nix::libc::wait4(child.id() as i32, std::ptr::null_mut(), 0, &mut usage);
            usage.ru_maxrss as f64 * 1024.0 / 1e6
        }
    };
    let (memory, time) = milliseconds(run);
    (time, memory)
}

/// The time to the first stack, which has `file` in it, and the peak memory.
fn gdb_dump(gdb: &str, dump: &Path, file: &str) -> (f64, f64) {
    let open = || {
        let mut gdb = Gdb::start(gdb, &[]);
        gdb.ask(&format!("-target-select cudacore {}", dump.display()), "^connected");
        assert!(gdb.ask("-stack-list-frames", "^done").contains(file));
        gdb
    };
    let (gdb, time) = milliseconds(open);
    (time, peak_memory(&gdb.0))
}

fn cudap_dump(dump: &Path) -> f64 {
    let open = || {
        let mut client = cudap();
        client.request("launch", json!({"core": dump}));
        client.configured();
        client.stopped("exception");
        assert_eq!(client.stack()[0].1, paths::line("values.cu", "trap"));
        client
    };
    milliseconds(open).1
}

fn row(work: &str, unit: &str, pairs: impl Iterator<Item = (f64, f64)>) {
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.unzip();
    let (ours, theirs) = (median(ours), median(theirs));
    println!("| {work} | {ours:.1} {unit} | {theirs:.1} {unit} | {:.2}x |", theirs / ours);
}

fn stops(gdb: &str, rounds: usize) {
    let mut first_stop = 0.0;
    for (blocks, name) in [("4", "4 blocks"), ("80000", "80,000 blocks")] {
        let runs: Vec<_> = (0..rounds).map(|_| (cudap_live(blocks), gdb_live(gdb, blocks))).collect();
        runs.iter().for_each(|(ours, theirs)| {
            assert_eq!(ours.lines, theirs.lines, "the tools stepped through different lines")
        });
        let each = |measure: fn(&Live) -> f64| runs.iter().map(move |(ours, theirs)| (measure(ours), measure(theirs)));
        first_stop = median(runs.iter().map(|(ours, _)| ours.first_stop));
        row(&format!("Start to first stop, {name}"), "ms", each(|run| run.first_stop));
        row(&format!("`next`, median of {STEPS}, {name}"), "ms", each(|run| median(run.steps.clone())));
        row(
            &format!("`next`, slowest of {STEPS}, {name}"),
            "ms",
            each(|run| run.steps.iter().copied().fold(0.0, f64::max)),
        );
        row(&format!("Peak memory at the first stop, {name}"), "MB", each(|run| run.memory));
        match blocks {
            "4" => {
                row(&format!("One variable in {BLOCK} threads, as a summary"), "ms", each(|run| run.block));
                row(&format!("One variable in {BLOCK} threads, each listed"), "ms", each(|run| run.listed_block));
            }
            _ => row(&format!("`threads` and `info cuda threads`, {name}"), "ms", each(|run| run.threads)),
        }
    }
    let (from_start, added): (Vec<_>, Vec<_>) = (0..rounds).map(|_| last_thread()).unzip();
    let (from_start, added) = (median(from_start), median(added));
    println!(
        "Start to `{LAST}` at 80,000 blocks: {from_start:.0} ms, {:.2}x the time to a plain stop.",
        from_start / first_stop
    );
    println!("The same from the first stop, with the condition added there: {added:.0} ms.");
}

fn slow_way(gdb: &str, rounds: usize) {
    let ours =
        || added_by_condition(|condition| cudap_at_call_with("64", condition, false), |client| client.value(0, "i"));
    let theirs = || {
        added_by_condition(
            |condition| gdb_at_call(gdb, "64", condition),
            |gdb| gdb.ask("-data-evaluate-expression i", "^done"),
        )
    };
    row("What a condition adds the slow way, 64 blocks", "ms", (0..rounds).map(|_| (ours(), theirs())));
}

fn launches(gdb: &str, rounds: usize) {
    let finish: Vec<_> = (0..rounds).map(|_| (cudap_finish(), gdb_finish(gdb))).collect();
    row("Start to `finish`, after 200,000 launches", "ms", finish.into_iter());
    let native = milliseconds(|| Command::new(paths::program("pipeline")).arg(LAUNCHES).output().unwrap()).1;
    println!("200,000 launches with no debugger: {native:.0} ms.");
}

fn dumps(gdb: &str, rounds: usize) {
    // cuda-gdb cannot open xz, so both get the plain file.
    let dump = paths::unpacked_dump("values");
    row(
        "Core dump to its first stack",
        "ms",
        (0..rounds).map(|_| (cudap_dump(dump.path()), gdb_dump(gdb, dump.path(), "values.cu").0)),
    );

    let folder = tempfile::tempdir().unwrap();
    let full = folder.path().join("full.nvcudmp");
    let mut wreck = Command::new(paths::program("wrecks"));
    wreck.arg("full").env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1").env("CUDA_COREDUMP_FILE", &full).output().unwrap();
    let runs: Vec<_> = (0..rounds).map(|_| (triage(&full), gdb_dump(gdb, &full, "wrecks.cu"))).collect();
    let size = full.metadata().unwrap().len() as f64 / 1e6;
    row(
        &format!("Triage of a full GPU's dump, {size:.0} MB"),
        "ms",
        runs.iter().map(|(ours, theirs)| (ours.0, theirs.0)),
    );
    row("Peak memory for that", "MB", runs.iter().map(|(ours, theirs)| (ours.1, theirs.1)));
}

fn waves(_: &str, rounds: usize) {
    let (ours, bare): (Vec<_>, Vec<_>) = (0..rounds).map(|_| (cudap_grid(), bare_reads())).unzip();
    let (ours, bare) = (median(ours), median(bare));
    println!("\n`@grid` on a full GPU: {ours:.1} µs a thread, {:.2}x the {bare:.1} µs of a bare read.", ours / bare);
    for mode in ["awaited", "queued"] {
        println!("Past a launch of 20,000 blocks, the next one {mode}: {:.0} ms.", past_launch(mode));
    }
}

fn main() {
    let gdb = std::env::args().nth(1).expect("usage: benchmark CUDA_GDB [ROUNDS [PART...]]");
    let rounds: usize = std::env::args().nth(2).map_or(3, |rounds| rounds.parse().unwrap());
    let wanted: Vec<_> = std::env::args().skip(3).collect();
    if wanted.first().is_some_and(|part| part == "scale") {
        return scale::growth(rounds, wanted.get(1).map_or("", String::as_str));
    }
    println!("| Work | cudap | cuda-gdb | Ratio |\n|---|---|---|---|");
    // The first start of CUDA on a machine is slow, and would count against whichever tool came first.
    Command::new(paths::program("wide_grid")).stdout(Stdio::null()).status().unwrap();
    let parts =
        [stops, slow_way, launches, dumps, waves, checks::cost, checks::planted, torch::watched, profiler::cost];
    for (name, part) in ["stops", "slow_way", "launches", "dumps", "waves", "checks", "planted", "torch", "profiler"]
        .into_iter()
        .zip(parts)
    {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&gdb, rounds);
        }
    }
}
