//! The parts of `--job` that cross to a Slurm job's nodes.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use cudap_debugger::backend::host::{mapped_files, run_shell_in, status_field};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::text::is_library_named;
use cudap_service::batch::triage_node;
use cudap_service::slurm::{RankAddress, SlurmError, SlurmJob, are_of_one_step, ranks_on_this_node, send_to_head};
use cudap_supervisor::{Deputy, Group};
use nix::libc::{SIGCHLD, SIGINT, SIGTERM, SIGTSTP, SIGWINCH};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::iterator::Signals;

#[derive(clap::Args)]
pub(crate) struct NodeArguments {
    job: u64,
    /// Only say where the ranks are
    #[arg(long)]
    list: bool,
    #[arg(long, value_parser = crate::output::seconds)]
    stall: Option<std::time::Duration>,
    /// Those of each rank's `cudap triage --pid`
    #[arg(last = true)]
    options: Vec<OsString>,
}

impl NodeArguments {
    /// A rank that can start the engine, if that is to stop any. The engine is killed when that rank's step ends, which
    /// would leave its traps in the ranks of another step. So there is none if the node has several.
    pub(crate) fn starting_rank(&self) -> Option<HostThreadId> {
        let ranks = (!self.list).then(|| ranks_on_this_node(self.job)).filter(|ranks| are_of_one_step(ranks))?;
        ranks.iter().map(|rank| rank.pid).find(|rank| is_free(*rank))
    }
}

pub(crate) fn serve_node(NodeArguments { job, list, stall, options }: NodeArguments) -> io::Result<ExitCode> {
    match list {
        true => send_to_head(ranks_on_this_node(job).into_iter().map(RankAddress::from))?,
        false => triage_node(job, stall, &options)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Has srun run this `cudap debug` command on the node of a rank, with that rank's process.
pub(crate) fn debug_rank(job: &str, rank: u32) -> io::Result<ExitCode> {
    let job = SlurmJob::find(job).map_err(io::Error::other)?;
    let address = job.locate(rank).map_err(io::Error::other)?;
    let mut srun = job.cudap_on(&address.node, io::stdin().is_terminal() && io::stdout().is_terminal())?;
    let mut arguments = cudap_supervisor::arguments();
    srun.args(arguments.next()).arg(format!("--rank-pid={}", address.pid)).args(arguments);
    run_step(srun).map_err(|error| io::Error::other(SlurmError::Unavailable("srun", error)))
}

fn is_free(rank: HostThreadId) -> bool {
    status_field(rank, "TracerPid").is_some_and(|tracer| tracer == "0")
}

/// Has `rank` run a command of the shell's.
fn run_in_rank(rank: HostThreadId, command: &str) -> io::Result<()> {
    let namespace = |process: &str, kind| std::fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    if ["pid", "net", "mnt", "user"].iter().any(|kind| namespace(&rank.to_string(), kind) != namespace("self", kind)) {
        return Err(io::Error::other("it is in a container"));
    }
    if !mapped_files(rank).iter().any(|path| is_library_named(path, "libc.so")) {
        return Err(io::Error::other("it does not use libc.so"));
    }
    run_shell_in(rank, command).map_err(io::Error::other)
}

/// On a rank's node: has the rank start the engine. That is then in the rank's step, and outlives a `scancel` of cudap's.
pub(crate) fn supervise_from(rank: HostThreadId, group: Group) -> io::Result<ExitCode> {
    // The engine says why it cannot attach, or goes through the cudap that has.
    match is_free(rank).then(|| Deputy::start(group, |command| run_in_rank(rank, command))) {
        Some(Ok(deputy)) => {
            return deputy
                .supervise()?
                .ok_or(io::Error::other("The debugger has been killed, as it is when the rank's step ends."));
        }
        Some(Err(why)) => eprintln!(
            "cudap: Do not `scancel` this step, or the rank may crash. It could not start the debugger itself: {why}"
        ),
        None => {}
    }
    cudap_supervisor::supervise(group)
}

/// Runs `srun`, and exits as it does. At SIGHUP or SIGTERM, srun would kill its step, and the engine may be in that.
/// So however this process ends, srun gets SIGUSR1, which it passes on, and at which the debugger detaches.
fn run_step(mut srun: Command) -> io::Result<ExitCode> {
    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGTSTP, SIGWINCH])?;
    // SAFETY: `prctl` is safe to call between fork and exec.
    let mut srun = unsafe { srun.pre_exec(|| Ok(set_pdeathsig(Signal::SIGUSR1)?)) }.spawn()?;
    loop {
        if let Some(status) = srun.try_wait()? {
            return Ok((status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(2) as u8).into());
        }
        let relayed = signals.wait().filter_map(|number| match number {
            SIGINT | SIGTSTP => Some(Signal::SIGINT),
            SIGTERM => Some(Signal::SIGUSR1),
            SIGWINCH => Some(Signal::SIGWINCH),
            _ => None,
        });
        relayed.for_each(|signal| _ = kill(Pid::from_raw(srun.id() as i32), signal));
    }
}
