//! Runs a program of fixtures/checks in the emulator.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use cudap_emulator::{log, settings};

/// The builds of each program: with `-G`, and with `-O2 -lineinfo`.
pub const BUILDS: [&str; 2] = ["debug", "optimised"];

fn root() -> PathBuf {
    let here = std::env::current_dir().unwrap();
    here.ancestors()
        .find(|folder| folder.join("fixtures/checks").is_dir())
        .expect("run this inside the checkout")
        .into()
}

/// The line of fixtures/checks/`program`.cu that ends in the comment `@mark`.
pub fn line(program: &str, mark: &str) -> u32 {
    let text = std::fs::read_to_string(root().join(format!("fixtures/checks/{program}.cu"))).unwrap();
    let index = text.lines().position(|line| line.ends_with(&format!(" @{mark}")));
    index.unwrap_or_else(|| panic!("{program} has no @{mark}")) as u32 + 1
}

/// What a thread has reported.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// The kernel's symbol.
    pub kernel: String,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// The path and the line of the user's that the thread is at.
    pub file: String,
    pub line: u32,
    /// The `Debug` text of the violation.
    pub violation: String,
}

/// What a run has come to.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The exit status, unless a signal has ended the program.
    pub status: Option<i32>,
    /// The standard output, and then the standard error.
    pub output: String,
    pub reports: Vec<Report>,
    /// The symbol of a kernel, and the `Debug` text of something that is left out of it.
    pub unchecked: Vec<(String, String)>,
    /// The bits of the shadow header.
    pub shortfalls: u32,
    /// Why a launch has failed.
    pub failure: Option<String>,
}

impl Outcome {
    fn add(&mut self, line: &str) {
        let triple = |text: &str| text.split(',').map(|it| it.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap();
        match line.split('\t').collect::<Vec<_>>()[..] {
            [log::REPORT, kernel, block, thread, place, violation] => {
                let (file, line) = place.rsplit_once(':').unwrap();
                let [kernel, file, violation] = [kernel, file, violation].map(String::from);
                let (block, thread, line) = (triple(block), triple(thread), line.parse().unwrap());
                self.reports.push(Report { kernel, block, thread, file, line, violation });
            }
            [log::UNCHECKED, kernel, what] => self.unchecked.push((kernel.into(), what.into())),
            [log::SHORTFALLS, bits] => self.shortfalls = bits.parse().unwrap(),
            [log::FAILURE, _, why] => self.failure = Some(why.into()),
            _ => panic!("the log has {line:?}"),
        }
    }

    /// The same outcome, once it is known that the program and all its launches have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status == Some(0) && self.failure.is_none(), "{self:#?}");
        self
    }
}

/// A run that is being set up.
pub struct Run(Command);

impl Run {
    /// One of the [`BUILDS`] of fixtures/checks/`program`.cu, with no checks and the seed 0.
    pub fn new(program: &str, build: &str) -> Self {
        let path = root().join(format!("target/fixtures/checks_{program}_{build}"));
        assert!(path.exists(), "{} is missing: scripts/test builds it", path.display());
        Self::of(Command::new(path))
    }

    /// fixtures/checks/tiles.py, with Triton's cache in the folder of the build.
    pub fn triton() -> Self {
        let tools = std::env::var_os("CUDAP_TOOLS").map_or_else(|| root().join("target/tools"), PathBuf::from);
        let mut command = Command::new(tools.join("python-3.12/bin/python"));
        command.arg(root().join("fixtures/checks/tiles.py")).env("PYTHONPATH", tools.join("triton-3.6"));
        command.env("TRITON_CACHE_DIR", root().join("target/cache/triton"));
        Self::of(command)
    }

    fn of(mut command: Command) -> Self {
        command.env("LD_PRELOAD", std::env::current_exe().unwrap().with_file_name("libcudap_emulator.so"));
        Self(command)
    }

    pub fn argument(mut self, argument: &str) -> Self {
        self.0.arg(argument);
        self
    }

    /// Sets one of the [`settings`].
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.0.env(name, value.to_string());
        self
    }

    /// Such as `race,sync`.
    pub fn checks(self, checks: &str) -> Self {
        self.set(settings::CHECKS, checks)
    }

    pub fn seed(self, seed: u64) -> Self {
        self.set(settings::SEED, seed)
    }

    pub fn finish(mut self) -> Outcome {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let name = format!("cudap-emulator-{}-{}", std::process::id(), RUNS.fetch_add(1, Ordering::Relaxed));
        let path = std::env::temp_dir().join(name);
        std::fs::write(&path, "").unwrap();
        let ended = self.0.env(settings::LOG, &path).output().unwrap();
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into();
        let mut outcome = Outcome { status: ended.status.code(), output, ..Outcome::default() };
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        text.lines().for_each(|line| outcome.add(line));
        outcome
    }
}
