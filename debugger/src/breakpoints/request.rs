//! What a breakpoint is on.

use std::path::PathBuf;

use super::data_location::Data;
use crate::ids::CodeAddr;
use crate::symbols::names::NamePattern;
use crate::text::file_name;

/// What the user asked to stop at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// A line of a file.
    Line {
        /// The file, as the user's editor has it.
        path: PathBuf,
        /// The line, counted from 1.
        line: u32,
    },
    /// The start of each function that has this name.
    Function(NamePattern),
    /// One instruction, by where it is in this run.
    Instruction(CodeAddr),
    /// The start of every kernel.
    Launch,
    /// The start of the user's code that a library's kernel calls, such as a lambda that was given to Thrust.
    Callbacks,
    /// Each access to some bytes of memory.
    Data(Data),
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line { path, line } => write!(f, "{}:{line}", file_name(path)),
            Self::Function(pattern) => f.write_str(pattern.text()),
            Self::Instruction(pc) => pc.fmt(f),
            Self::Launch => f.write_str("each launch"),
            Self::Callbacks => f.write_str("what a library's kernel calls"),
            Self::Data(data) => f.write_str(&data.location.label),
        }
    }
}

/// The breakpoints that a client replaces together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Group {
    /// Those on lines of this file.
    File(PathBuf),
    /// Those on functions.
    Functions,
    /// Those on instructions.
    Instructions,
    /// The one on every launch.
    Launches,
    /// Those on data.
    Data,
    /// The one at which a step into a launch ends.
    Step,
    /// The one at which the program stops as it starts.
    Entry,
    /// Those that commands in the launch settings have made.
    Commands,
    /// One that a command of the console has made. Each has a group of its own.
    Console(u32),
}
