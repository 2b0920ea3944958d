//! Why a request to a session fails. Each message names the cause, and the cure where there is one.

use std::path::PathBuf;

use cudap_debugger::backend::GpuError;
use cudap_debugger::backend::core::{DumpError, Problem};
use cudap_debugger::breakpoints::DataError;
use cudap_debugger::image::UnpackError;
use cudap_debugger::inspect::SelectorError;
use cudap_debugger::symbols::{SearchError, Unavailable};
use cudap_debugger::task::Cancelled;
use cudap_debugger::text::{did_you_mean, file_name, printable};
use cudap_debugger::value::{PlotError, SaveError};
use cudap_debugger::{control, expr};

/// Why a request to a [`Session`](crate::Session) has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The debugger is in the wrong state for it, or has failed.
    #[error(transparent)]
    Debugger(control::Error),
    /// The front end has called it off.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// An expression has no value, or is of the wrong form.
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    /// A line of the console is not a valid command.
    #[error(transparent)]
    Command(#[from] CommandError),
    /// It does not apply to what it names.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A restart was asked for a process.
    #[error("cudap has not started this program, and cannot start it again. Disconnect, and attach anew.")]
    NotRestartable,
    /// A step was asked for a GPU thread that has exited.
    #[error("The GPU has no thread left to step. Pick one of the host's, or continue.")]
    NothingToStep,
    /// A command needs a frame, and was given none.
    #[error("No frame is selected. Stop the program first.")]
    NoFrame,
}

impl From<control::Error> for Error {
    fn from(error: control::Error) -> Self {
        match error {
            control::Error::Open(DumpError { problem: Problem::Unpack(UnpackError::Cancelled(why)), .. }) => why.into(),
            other => Self::Debugger(other),
        }
    }
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        Self::Debugger(error.into())
    }
}

/// Why an expression cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum ExpressionError {
    #[error("{}", locate(.error, .text, *.is_underlined))]
    Located { error: Box<expr::Error>, text: String, is_underlined: bool },
    #[error(transparent)]
    Evaluation(Box<expr::ErrorKind>),
    #[error(transparent)]
    Plot(PlotError),
    #[error("Nothing is saved in {}. {}", .0.display(), .1)]
    NotSaved(PathBuf, SaveError),
    #[error("Only the console assigns. To compare, write `==`.")]
    AssignmentOutsideConsole,
    #[error("An assignment changes one thread: pick it with `@at`. To compare, write `==`.")]
    AssignmentToGroup,
    #[error("`cuda find` takes a condition. To compare, write `==`.")]
    AssignmentAsCondition,
    #[error("`@warp`, `@block` and `@grid` are for GPU threads, and this is host code. Pick a frame of a kernel.")]
    GroupOnHost,
    #[error("The new value must be a plain expression, such as `5` or `x + 1`.")]
    CompoundNewValue,
    #[error("A summary cannot be changed. Open it, and change one thread's value.")]
    SummaryAssigned,
    #[error("A data breakpoint is on a plain expression, such as `out[5]`.")]
    SummaryWatched,
    #[error("A plot is of one thread's array. Leave out `@warp`, `@block` or `@grid`.")]
    SummaryPlotted,
    #[error("That takes one thread's value. Leave out `@warp`, `@block` or `@grid`.")]
    SummaryAsOperand,
}

/// The error with its column, and if `is_underlined` the part of `text` that it is about on two more lines.
fn locate(error: &expr::Error, text: &str, is_underlined: bool) -> String {
    let whole = printable(&error.pointing_into(text));
    if is_underlined { whole } else { whole.lines().next().unwrap_or_default().into() }
}

/// Why a line of the console is not a valid command.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The first word is no command.
    #[error("There is no command `{word:.80}`.{} Type `help` to see them all.", did_you_mean(.word, .known))]
    Unknown {
        /// The word.
        word: String,
        /// The commands.
        known: Vec<&'static str>,
    },
    /// The first word is the start of several commands.
    #[error("`{word}` may be {}. Type more of it.", .candidates.join(" or "))]
    Ambiguous {
        /// The word.
        word: String,
        /// Those commands.
        candidates: Vec<&'static str>,
    },
    /// A word is none of those that may stand in its place.
    #[error("After `{after}` comes one of {}.{}", .known.join(", "), did_you_mean(.word, .known))]
    UnknownWord {
        /// The word.
        word: String,
        /// The words before it.
        after: &'static str,
        /// Those that may follow them.
        known: Vec<&'static str>,
    },
    /// The first word needs a second, and has none that is known.
    #[error("After `{prefix}` comes one of {}.{} Type `help` to see them all.", .known.join(", "), did_you_mean(.word, .known))]
    UnknownSubcommand {
        /// The first word.
        prefix: &'static str,
        /// The second.
        word: String,
        /// Those that may follow it.
        known: Vec<&'static str>,
    },
    /// The arguments do not fit the command, which this sentence says how to use.
    #[error("{0}")]
    Usage(&'static str),
    /// The coordinates cannot be read.
    #[error(transparent)]
    Selector(#[from] SelectorError),
}

/// Why a request does not apply to the thread, frame, value or file that it names.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum Refusal {
    #[error("That is more than the limit of {0} breakpoints. Set fewer.")]
    TooManyBreakpoints(usize),
    #[error("No such values have been kept. Set `cuda trace LOCATION VALUE`, and let a launch run to its end.")]
    NoTrace,
    #[error("The program has not started CUDA yet. Stop in a kernel first.")]
    CudaNotStarted,
    #[error(transparent)]
    NoSuchThread(SelectorError),
    #[error("That is for GPU threads, and this is host code. Pick a frame of a kernel.")]
    HostFrame,
    #[error("cudap steps only native code, and this is a Python frame. Select a native frame, or use `continue`.")]
    PythonFrame,
    #[error("Cannot do that: {0}.")]
    Unwritable(Unavailable),
    #[error("`{label:.80}` cannot be watched: {why}. Step further, and try again.")]
    WatchUnavailable { label: String, why: Unavailable },
    #[error(
        "`{label:.80}` is not in memory.{}{}",
        if *.on_gpu { " Only global and shared memory can be watched." } else { "" },
        if *.is_pointer { format!(" For its target, write `*{label:.80}`.") } else { String::new() }
    )]
    WatchOutsideMemory { label: String, on_gpu: bool, is_pointer: bool },
    #[error(transparent)]
    Unwatchable(DataError),
    #[error("There is no {what} {number}. `{listed_by}` lists them.")]
    NoSuchNumber { what: &'static str, number: u32, listed_by: &'static str },
    #[error("Breakpoint {0} belongs to the editor or to the launch settings. Change it there.")]
    ForeignBreakpoint(u32),
    #[error("That breakpoint cannot work, so nothing is changed. {0}")]
    BreakpointFailed(String),
    #[error("The program cannot run to there. {0}")]
    NoTarget(String),
    #[error("That is the {0} frame.")]
    EndOfStack(&'static str),
    #[error("The stack is deeper than the {} frames that cudap reads. The outer ones are omitted.", cudap_debugger::text::grouped(*.0 as u64))]
    TruncatedStack(usize),
    #[error("`{0:.80}` is neither a pointer, an array nor a number, and so is no address. Put `&` before it.")]
    NotAnAddress(String),
    #[error("The memory at {0:#x} cannot be read.")]
    Unreadable(u64),
    #[error("No function that is loaded has the address {0:#x}.")]
    NoCode(u64),
    #[error("No function that is loaded is called `{0:.80}`.")]
    NoFunction(String),
    #[error("{} is not on this machine. Say where it is with `--source-map`, or in an editor `sourceMap`.", .0.display())]
    SourceMissing(PathBuf),
    #[error("{} has only {} lines.", file_name(.0), .1)]
    PastEndOfFile(PathBuf, u32),
    #[error(transparent)]
    Disassembler(cudap_debugger::image::nvdisasm::Error),
    #[error("That frame has no line, and so no source file. Pick another frame.")]
    NoSourceLine,
    #[error("{} was looked for in {}, but {why}. Pick the folder that has it.", file_name(.built), .folder.display())]
    SourceNotFound { built: PathBuf, folder: PathBuf, why: SearchError },
}
