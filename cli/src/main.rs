//! The `cudap` command.

mod check;
mod debug;
mod demo;
mod doctor;
mod job;
mod output;
mod report_file;
mod triage;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use cudap_dap_server::{remote, serve_stdio, terminal};
use cudap_debugger::control::Debugger;
use cudap_debugger::ids::HostThreadId;
use cudap_supervisor::{Group, Supervisor};

/// A CUDA debugger for the terminal, and for any editor that speaks the Debug Adapter Protocol.
#[derive(Parser)]
#[command(version, after_help = "With no command, cudap serves DAP unless its input is a terminal.")]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Debug a program, a process or a GPU core dump at a prompt, with gdb's commands
    Debug(Box<debug::Arguments>),
    /// Serve the Debug Adapter Protocol on standard input and output
    Dap {
        #[command(flatten)]
        remote: remote::connect::Arguments,
        /// Be one of the debug runs of a `cudap serve`
        #[arg(long, hide = true)]
        served: bool,
    },
    /// Serve the same over TCP, with TLS and a token
    Serve(remote::listen::Arguments),
    /// Write an editor's set-up, and in an empty folder a starter project
    Init(cudap_init::Arguments),
    /// Show a whole debug run: live with a GPU and nvcc, or else on a real core dump
    Demo,
    /// Say what went wrong in GPU core dumps, in a run of a program, or in one that is running
    Triage(triage::Arguments),
    /// Run a program under the memory checker
    Check(check::Arguments),
    /// Find out why a program is slow: a timeline, kernel metrics and advice
    Profile(Box<cudap_profiler::Arguments>),
    /// Check whether this machine can debug CUDA, and say what to change
    Doctor,
    /// Print the script that completes cudap's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Lend this terminal to the program that a cudap is about to launch
    #[command(hide = true)]
    Terminal { socket: std::path::PathBuf },
    /// Do one node's part of `--job`
    #[command(hide = true, name = cudap_service::slurm::NODE_COMMAND)]
    JobNode(job::NodeArguments),
    /// Start the engine of a cudap that is in another step of the job
    #[command(hide = true, name = cudap_supervisor::DEPUTY_COMMAND)]
    Deputy { supervisor: u32 },
    /// Give a program that a cudap has left running the error of a fault that its driver holds
    #[command(hide = true)]
    DeliverFault { pid: i32 },
}

/// Logs go to standard error, at the level that `CUDAP_LOG` names.
fn start_logging() {
    let level =
        std::env::var("CUDAP_LOG").ok().and_then(|level| level.trim().parse().ok()).unwrap_or(tracing::Level::WARN);
    let timer = tracing_subscriber::fmt::time::uptime();
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(timer)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}

/// The process group of the engine, for a command that has to outlive a kill of this process.
fn engine_group(command: Option<&Command>) -> Option<Group> {
    let is_terminal = std::io::stdin().is_terminal();
    match command {
        None => (!is_terminal).then_some(Group::Own),
        Some(Command::Dap { remote, .. }) if remote.connect.is_some() => None,
        Some(Command::Dap { .. }) => Some(if is_terminal { Group::Shared } else { Group::Own }),
        Some(Command::Debug(arguments)) => arguments.remote_rank().is_none().then_some(Group::Session),
        Some(Command::Triage(arguments)) => arguments.engine_group(),
        Some(Command::Check(arguments)) => Some(arguments.engine_group()),
        Some(Command::Profile(arguments)) => arguments.runs_program().then_some(Group::Shared),
        Some(Command::JobNode(_)) => Some(Group::Own),
        _ => None,
    }
}

/// In a step of cudap's within a job: the rank that is to start the engine.
fn starting_rank(command: &Command) -> Option<HostThreadId> {
    match command {
        Command::Debug(arguments) => arguments.local_rank(),
        Command::Triage(arguments) => arguments.starting_rank(),
        Command::JobNode(arguments) => arguments.starting_rank(),
        _ => None,
    }
}

fn main() -> ExitCode {
    Supervisor::get();
    let words = debug::respell_gdb_options(cudap_supervisor::arguments().collect());
    let command = Arguments::parse_from(["cudap".into()].into_iter().chain(words)).command;
    start_logging();
    let outcome = match command {
        _ if let Some(group) = engine_group(command.as_ref()).filter(|_| !cudap_supervisor::is_engine()) => {
            match command.as_ref().and_then(starting_rank) {
                Some(rank) => job::supervise_from(rank, group),
                None => cudap_supervisor::supervise(group),
            }
        }
        None if std::io::stdin().is_terminal() => Arguments::command().print_help().map(|()| ExitCode::SUCCESS),
        None => serve_stdio(false).map(|()| ExitCode::SUCCESS),
        Some(Command::Dap { remote, served }) => match &remote.connect {
            Some(address) => remote::connect::run(address, &remote),
            None => serve_stdio(served),
        }
        .map(|()| ExitCode::SUCCESS),
        Some(Command::Serve(arguments)) => remote::listen::run(arguments).map(|()| ExitCode::SUCCESS),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cudap", &mut script);
            std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Debug(arguments)) => debug::run(*arguments),
        Some(Command::Init(arguments)) => cudap_init::run(arguments),
        Some(Command::Demo) => demo::run().map(|()| ExitCode::SUCCESS),
        Some(Command::Triage(arguments)) => triage::run(arguments),
        Some(Command::Check(arguments)) => check::run(arguments),
        Some(Command::Profile(arguments)) => cudap_profiler::run(*arguments),
        Some(Command::JobNode(arguments)) => job::serve_node(arguments),
        Some(Command::Deputy { supervisor }) => {
            cudap_supervisor::serve_as_deputy(supervisor).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Doctor) => doctor::run(),
        Some(Command::Terminal { socket }) => terminal::run(&socket),
        Some(Command::DeliverFault { pid }) => {
            Debugger::deliver_held_fault(HostThreadId(pid)).map(|()| ExitCode::SUCCESS).map_err(std::io::Error::other)
        }
    };
    outcome.unwrap_or_else(|error| {
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            let _ = writeln!(std::io::stderr(), "cudap: {}", cudap_debugger::text::printable(&error.to_string()));
        }
        ExitCode::from(2)
    })
}
