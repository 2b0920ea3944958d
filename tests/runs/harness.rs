//! Runs a test's CUDA program on a `Platform`: the GPU, or the stand-in driver with a recording.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cudap_test_support::{Client, Frame, paths};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    Gpu,
    Replay,
}

thread_local! {
    /// Whether this test is in a module named `long`.
    pub static IS_LONG: Cell<bool> = const { Cell::new(false) };
}

/// Generates tests from scenario functions. Those under `both` run on both platforms, those under `gpu` only on the GPU
/// (no recording can play them), and those under `replay` only on the stand-in. Those under `long` run on the GPU with
/// `scripts/gpu-test --long`. If one of them is also under `both` or `gpu`, `Platform::size` gives it a short form
/// there.
macro_rules! scenarios {
    (both: $($both:ident),*; gpu: $($gpu:ident),*; $(replay: $($replay:ident),*;)? $(long: $($long:ident),*;)?) => {
        $(mod long {
            $(#[test] #[ignore = "needs a GPU"] fn $long() {
                $crate::harness::IS_LONG.set(true);
                super::$long($crate::harness::Platform::Gpu)
            })*
        })?
        mod replay {
            $(#[test] fn $both() { super::$both($crate::harness::Platform::Replay) })*
            $($(#[test] fn $replay() { super::$replay($crate::harness::Platform::Replay) })*)?
        }
        mod gpu {
            $(#[test] #[ignore = "needs a GPU"] fn $both() { super::$both($crate::harness::Platform::Gpu) })*
            $(#[test] #[ignore = "needs a GPU"] fn $gpu() { super::$gpu($crate::harness::Platform::Gpu) })*
        }
    };
}
pub(crate) use scenarios;

/// A folder with the stand-in under the driver's two library names, without support for late attach.
pub fn stand_in() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| install("stand-in", b"cudbgApiAbsent"))
}

/// The same, with support for late attach.
pub fn late_stand_in() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| install("stand-in-late", ATTACH))
}

const ATTACH: &[u8; 14] = b"cudbgApiAttach";

fn install(folder: &str, attach_as: &[u8; 14]) -> PathBuf {
    let (mut library, folder) =
        (std::fs::read(paths::built("libcudap_stand_in.so")).unwrap(), paths::root().join("target").join(folder));
    for at in
        (0..library.len()).filter(|at| library[*at] == b'c' && library[*at..].starts_with(ATTACH)).collect::<Vec<_>>()
    {
        library[at..][..ATTACH.len()].copy_from_slice(attach_as);
    }
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["libcuda.so.1", "libcudadebugger.so.1"] {
        let fresh = folder.join(format!("{name}.{}", std::process::id()));
        std::fs::write(&fresh, &library).unwrap();
        std::fs::rename(fresh, folder.join(name)).unwrap();
    }
    folder
}

/// `cudap` with no arguments, set up to use the stand-in driver with this recording.
pub fn replaying(recording: &str) -> Command {
    let mut command = Command::new(paths::built("cudap"));
    command.env("LD_LIBRARY_PATH", stand_in());
    command.env("STAND_IN_RECORDING", paths::root().join(format!("fixtures/recordings/{recording}.json.xz")));
    command
}

/// Launches a fixture's command line, such as `faults hang`, under the server that `command` starts.
pub fn launch_with(command: Command, line: &str) -> Client {
    launch_with_keys(command, line, json!({}))
}

/// The same with more launch keys.
pub fn launch_with_keys(command: Command, line: &str, mut keys: Value) -> Client {
    let (mut client, words): (_, Vec<_>) = (Client::spawn(command).initialize(), line.split(' ').collect());
    keys["sourceMap"] = json!({"/src": paths::source("")});
    (keys["program"], keys["args"]) = (json!(paths::program(words[0])), json!(words[1..]));
    client.request("launch", keys);
    client
}

impl Platform {
    /// `short` in the default GPU suite, where each run takes over half a second, and otherwise `whole`.
    pub fn size<T>(self, short: T, whole: T) -> T {
        if self == Self::Gpu && !IS_LONG.get() { short } else { whole }
    }

    /// All the cases, or only the first `count` in the default GPU suite.
    pub fn cases<T>(self, count: usize, cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        cases.into_iter().take(self.size(count, usize::MAX))
    }

    pub fn launch(self, line: &str) -> Client {
        self.launch_with_keys(line, json!({}))
    }

    pub fn launch_with_keys(self, line: &str, keys: Value) -> Client {
        launch_with_keys(
            if self == Self::Gpu { Client::command() } else { replaying(&line.replace(' ', "-")) },
            line,
            keys,
        )
    }

    /// Runs a fixture to a breakpoint on a marked line.
    #[track_caller]
    pub fn run_to(self, line: &str, file: &str, mark: &str) -> Client {
        run_to(self.launch(line), file, mark)
    }
}

#[track_caller]
pub fn run_to(mut client: Client, file: &str, mark: &str) -> Client {
    let set = client.break_at(file, &[mark]).remove(0);
    assert_eq!(set["verified"], true, "{set}");
    client.configured();
    assert_eq!(client.stopped("breakpoint")["hitBreakpointIds"], json!([set["id"]]));
    assert_eq!(client.stack()[0].1, paths::line(file, mark));
    client
}

/// The frame of `function` at a marked line of `file`.
pub fn at(file: &str, function: &str, mark: &str) -> Frame {
    (function.into(), paths::line(file, mark))
}

/// Takes steps, each of which must end at its mark.
#[track_caller]
pub fn walk(client: &mut Client, file: &str, steps: &[(&str, &str)]) {
    for (command, mark) in steps {
        assert_eq!(client.step(command).1, paths::line(file, mark), "{command} to @{mark}");
    }
}

/// Takes a `next` to each of the marks in turn.
#[track_caller]
pub fn next_to_each(client: &mut Client, file: &str, marks: &[&str]) {
    walk(client, file, &marks.iter().map(|mark| ("next", *mark)).collect::<Vec<_>>());
}

/// Removes a file's breakpoints and continues. The program must exit with status 0 and this output.
#[track_caller]
pub fn finish(client: &mut Client, file: &str, output: &str) {
    client.break_at(file, &[]);
    client.go("continue");
    assert_eq!(client.ended(), (0, output.into()));
}

/// Tries all cases at once, for those that mostly wait or compile.
pub fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    std::thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| check(case))));
}

/// Waits until a condition holds. Returns false after the timeout.
pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > cudap_test_support::timeout() {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// What a child prints until it has ended. One that outlasts the tests' timeout is killed.
#[track_caller]
pub fn output_in_time(child: std::process::Child) -> std::process::Output {
    let (pid, (sender, ended)) = (child.id(), std::sync::mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let Ok(output) = ended.recv_timeout(cudap_test_support::timeout()) else {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), nix::sys::signal::SIGKILL);
        panic!("process {pid} has not ended, or has left its output open");
    };
    output
}

/// The lines of `output`. The wait for one fails after the tests' timeout.
pub fn lines_in_time(output: impl std::io::Read + Send + 'static) -> impl Iterator<Item = String> + Send {
    let (sender, lines) = std::sync::mpsc::channel();
    let read = || std::io::BufRead::lines(std::io::BufReader::new(output)).map_while(Result::ok);
    std::thread::spawn(move || read().for_each(|line| _ = sender.send(line)));
    std::iter::from_fn(move || match lines.recv_timeout(cudap_test_support::timeout()) {
        Err(std::sync::mpsc::RecvTimeoutError::Timeout) => panic!("no line has come"),
        line => line.ok(),
    })
}

/// Waits until a process has exited or is a zombie.
#[track_caller]
pub fn assert_gone(pid: u64) {
    let alive = || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    assert!(eventually(|| !alive()), "process {pid} is still there");
}
