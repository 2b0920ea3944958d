//! A Slurm job that is running: finding its ranks, and running cudap on its nodes as one more step.

mod processes;
mod step;

use std::io;
use std::process::{Command, Stdio};

use cudap_debugger::text::abridged;
use nix::unistd::getuid;
use serde::{Deserialize, Serialize};

pub use crate::processes::RankProcess;
pub use processes::{are_of_one_step, ranks_on_this_node};
pub use step::{NODE_COMMAND, StepFailure, send_to_head};

/// How many jobs are named in a message.
const MAX_NAMED: usize = 4;

/// Why a job cannot be looked at.
#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    /// One of Slurm's programs could not be run.
    #[error("Cannot run {0}: {1}. `--job` needs Slurm's commands on PATH, as on a login node.")]
    Unavailable(&'static str, io::Error),
    /// Slurm does not list it, or has not answered.
    #[error("Slurm does not list job {0}{1}. `squeue --me` lists yours.")]
    Unknown(String, String),
    /// Slurm starts a step only for the job's user.
    #[error("Job {0} belongs to {1}, and only that user can look at it. `squeue --me` lists yours.")]
    OtherUser(String, String),
    /// It waits or has ended.
    #[error("Job {0} is not running: its state is {1}.")]
    NotRunning(String, String),
    /// It is an array, or has several components.
    #[error("Job {0} has several parts. Name one of them: {1}")]
    Several(String, String),
    /// No node has that rank.
    #[error("No process of job {0} has rank {1}. `cudap triage --job {0}` shows those that it has.")]
    NoSuchRank(String, u32),
    /// The rank may be on a node that has not answered.
    #[error("Rank {0} has not been found. {1}")]
    NotReached(u32, StepFailure),
    /// Several steps have that rank.
    #[error("Job {0} has several processes with rank {1}: {2}. Run `cudap debug --pid N` on the node of one.")]
    SeveralRanks(String, u32, String),
}

/// A job that is running.
pub struct SlurmJob {
    /// What the user has called it.
    pub(crate) name: String,
    /// Its number, which for a task of an array is not the one that users know.
    id: u64,
    nodes: u32,
}

/// Where a rank is.
#[derive(Serialize, Deserialize)]
pub struct RankAddress {
    /// Slurm's name for its machine.
    pub node: String,
    /// Its process.
    pub pid: i32,
    rank: Option<u32>,
}

impl From<RankProcess> for RankAddress {
    fn from(RankProcess { pid, placement }: RankProcess) -> Self {
        Self { node: processes::node_name(), pid: pid.0, rank: placement.rank }
    }
}

/// Checks a job's id as users type it: `1234`, `1234_7` or `1234+1`.
pub fn parse_job_id(text: &str) -> Result<String, &'static str> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
    let is_valid = text.trim().splitn(2, ['_', '+']).all(is_number);
    is_valid.then(|| text.trim().into()).ok_or("write a job's number as `squeue` shows it, such as 1234 or 1234_7")
}

impl SlurmJob {
    /// Asks Slurm about the job that the user has named.
    pub fn find(name: &str) -> Result<Self, SlurmError> {
        let mut squeue = slurm_command("squeue");
        squeue.args(["--noheader", "--states=all", "--format=%i %A %T %D %U %u"]).arg(format!("--jobs={name}"));
        let output = squeue.stdin(Stdio::null()).output().map_err(|error| SlurmError::Unavailable("squeue", error))?;
        let [listing, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let rows: Vec<Vec<_>> = listing.lines().map(|line| line.split_whitespace().collect()).collect();
        let unknown = || {
            let why = errors.lines().last().map(|line| format!(" ({line:.200})"));
            SlurmError::Unknown(name.into(), why.unwrap_or_default())
        };
        match &rows[..] {
            [] => Err(unknown()),
            [row] => match row[..] {
                [_, _, _, _, uid, user] if uid != getuid().to_string() => {
                    Err(SlurmError::OtherUser(name.into(), user.into()))
                }
                [_, id, "RUNNING", nodes, _, _] => id
                    .parse()
                    .ok()
                    .zip(nodes.parse().ok())
                    .map(|(id, nodes)| Self { name: name.into(), id, nodes })
                    .ok_or_else(unknown),
                [_, _, state, _, _, _] => Err(SlurmError::NotRunning(name.into(), state.into())),
                _ => Err(unknown()),
            },
            _ => {
                let names = rows.iter().map(|row| row.first().copied().unwrap_or_default().into());
                Err(SlurmError::Several(name.into(), abridged(names, MAX_NAMED)))
            }
        }
    }

    /// Finds a rank that a debugger can attach to.
    pub fn locate(&self, rank: u32) -> Result<RankAddress, SlurmError> {
        let mut found = Vec::<RankAddress>::new();
        let failure = self.ask_nodes(&["--list".into()], |address| found.push(address))?;
        found.retain(|address| address.rank == Some(rank));
        match found.pop() {
            None => {
                Err(failure
                    .map_or(SlurmError::NoSuchRank(self.name.clone(), rank), |it| SlurmError::NotReached(rank, it)))
            }
            Some(last) if !found.is_empty() => {
                found.push(last);
                let names = found.iter().map(|it| format!("{} on {}", it.pid, it.node));
                Err(SlurmError::SeveralRanks(self.name.clone(), rank, abridged(names, MAX_NAMED)))
            }
            Some(only) => Ok(only),
        }
    }
}

/// One of Slurm's commands, without the variables by which another job or the user's habits would change its options.
fn slurm_command(program: &str) -> Command {
    const OPTIONS: [&str; 3] = ["SLURM_", "SRUN_", "SQUEUE_"];
    const KEPT: [&str; 3] = ["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT"];
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let starts = |starts: &[&str]| starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        if starts(&OPTIONS) && !starts(&KEPT) {
            command.env_remove(&name);
        }
    }
    command
}
