//! What the console remembers from one command to the next.

use std::collections::HashSet;
use std::path::PathBuf;

use cudap_debugger::control::Catches;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::inspect::{Disassembler, MemoryRef};
use cudap_debugger::value::Value;

use crate::frame::{CallDepth, ThreadRef};

#[derive(Default)]
pub(crate) struct ConsoleState {
    /// Whether lines are read as gdb reads them. In an editor, the program's names outrank the commands.
    pub(crate) is_terminal: bool,
    /// The folder that the user's relative paths start at. It is empty for that of this process.
    pub(crate) folder: PathBuf,
    /// The value of `$1` and so on. There is none for what could not be copied.
    pub(crate) history: Vec<Option<Value>>,
    pub(crate) displays: Vec<AutoDisplay>,
    pub(crate) last_display: u32,
    pub(crate) catches: Catches,
    pub(crate) listed: Option<Listed>,
    pub(crate) examined: Option<Examination>,
    /// The host threads that have been given a number, which is the position here plus one.
    pub(crate) threads: Vec<HostThreadId>,
    pub(crate) last_stop: Option<FrameValues>,
    /// Whether the next stop ends a step by instruction.
    pub(crate) shows_instruction: bool,
    /// What has been said of source files, which is said once.
    pub(crate) notices: HashSet<String>,
    pub(crate) disassembler: Disassembler,
}

/// An expression to show at each stop.
#[derive(Clone)]
pub(crate) struct AutoDisplay {
    pub(crate) number: u32,
    /// It may start with `/FORMAT`.
    pub(crate) expression: String,
}

/// The lines that `list` has shown last.
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    pub(crate) first: u32,
    pub(crate) last: u32,
    /// The address of the frame that was selected. In another, `list` starts afresh.
    pub(crate) pc: Option<u64>,
}

/// Where and how `x` goes on.
#[derive(Clone, Copy)]
pub(crate) struct Examination {
    pub(crate) next: MemoryRef,
    pub(crate) count: usize,
    pub(crate) format: char,
    pub(crate) size: usize,
}

/// The variables of a frame as text, to compare those of the next stop with.
pub(crate) struct FrameValues {
    pub(crate) thread: ThreadRef,
    pub(crate) function: String,
    /// Where each frame further out has made its call: the line, and the address unless it shares this frame's.
    pub(crate) callers: Vec<(Option<u32>, Option<u64>)>,
    /// It tells the calls of a recursion apart where the stack is truncated.
    pub(crate) depth: CallDepth,
    pub(crate) values: Vec<(String, String)>,
}
