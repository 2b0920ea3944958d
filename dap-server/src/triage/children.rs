//! The descendants that use CUDA. Each gets a cudap of its own with the same options, whose report joins this one's.

use std::fs::File;
use std::io::{self, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cudap_debugger::control::Child;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a child's cudap prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub json: Value,
    pub text: String,
    /// When the child first failed, in seconds since 1970.
    pub failed_at: Option<f64>,
}

/// A cudap that watches one child.
pub struct Deputy {
    child: Child,
    process: std::process::Child,
    account: File,
}

impl Deputy {
    pub fn start(child: Child) -> io::Result<Self> {
        let (mut given, account) = (std::env::args_os().skip(1), tempfile::tempfile()?);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(given.next()).arg(format!("--child={}", child.pid));
        command.args(
            given
                .enumerate()
                .filter(|(index, it)| *index > 0 || !it.as_encoded_bytes().starts_with(b"--child="))
                .map(|(_, it)| it),
        );
        Ok(Self { child, process: command.stdin(Stdio::null()).stdout(account.try_clone()?).spawn()?, account })
    }
}

/// Gives the deputies `grace` to end, has the rest look for hangs, and gives each account. The first failure is first.
pub fn recall(mut deputies: Vec<Deputy>, grace: Duration) -> Vec<(Child, Account)> {
    let (began, is_busy) = (Instant::now(), |deputy: &mut Deputy| matches!(deputy.process.try_wait(), Ok(None)));
    while began.elapsed() < grace && deputies.iter_mut().any(is_busy) {
        std::thread::sleep(Duration::from_millis(5));
    }
    for deputy in &mut deputies {
        let _ = is_busy(deputy).then(|| kill(Pid::from_raw(deputy.process.id() as i32), Signal::SIGINT));
    }
    let hear = |Deputy { child, mut process, mut account }| {
        let read = process
            .wait()
            .and_then(|_| account.rewind())
            .and_then(|()| Ok(serde_json::from_reader(io::BufReader::new(account))?));
        let lost = || serde_json::json!({"problems": [{"message": "Its cudap has ended with no report."}]});
        (child, read.unwrap_or_else(|_| Account { json: lost(), ..Account::default() }))
    };
    let mut accounts: Vec<(Child, Account)> = deputies.into_iter().map(hear).collect();
    accounts
        .sort_by(|one, other| one.1.failed_at.unwrap_or(f64::MAX).total_cmp(&other.1.failed_at.unwrap_or(f64::MAX)));
    accounts
}

impl Account {
    /// One of the lists of its JSON.
    pub fn list(&self, name: &str) -> &[Value] {
        self.json[name].as_array().map_or(&[], |list| list)
    }
}
