//! What a command answers.

use std::fmt;
use std::path::{Path, PathBuf};

use cudap_debugger::text::file_name;
use serde::{Deserialize, Serialize, Serializer};

use crate::values::Evaluation;
use crate::{FocusChange, FrameRef};

/// The answer to a line of the console. Its text may have the program's own bytes, so print it through
/// [`printable`](cudap_debugger::text::printable).
pub enum Reply {
    /// Text to print.
    Text(String),
    /// The same with a structure, for a front end that colours it or gives it to a script.
    Listing(Listing),
    /// In an editor: the result of an expression, and the frame that it was evaluated in.
    Value(Box<Evaluation>, FrameRef),
    /// Text to print, from a command that has moved the focus.
    FocusMoved(String, FocusChange),
    /// Text to print, from a command that has let the program run.
    Resumed(String),
    /// A command that starts or ends the run, or names more commands, which is the front end's job.
    Lifecycle(Lifecycle),
}

/// What the user wants of the front end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifecycle {
    /// Start the program, or start it again, with these arguments in place of the last ones if there are any.
    Run(Vec<String>),
    /// Have the next run take these arguments.
    SetArguments(Vec<String>),
    /// End the program.
    Kill,
    /// Leave, and let the program run on.
    Detach,
    /// Leave, with this exit status if one is given.
    Quit(Option<u8>),
    /// Run the commands of this file.
    Source(PathBuf),
}

/// Output that has a structure.
#[derive(Serialize, Deserialize)]
pub enum Listing {
    /// A stack, or a part of one, and a notice if that reaches the place where the stack is truncated.
    Frames(Vec<FrameSummary>, Option<String>),
    /// The selected frame, and its line.
    Frame(FrameSummary, SourceLines),
    /// Variables or registers.
    Variables(Vec<NamedValue>),
    /// The result of `print`, and a remark on it.
    Value(NamedValue, Option<String>),
    /// Lines of a file.
    Source(SourceLines),
}

/// A value as text.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NamedValue {
    /// Its name, such as `sum` or `$1`.
    pub name: String,
    /// Its text, or in angle brackets why it has none.
    pub value: String,
    /// Its type.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
}

/// One line of a backtrace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FrameSummary {
    /// Its place in the stack, from 0 for the innermost.
    pub index: usize,
    /// Its function.
    pub function: String,
    /// The function's arguments.
    pub arguments: Vec<NamedValue>,
    /// Its address, in hexadecimal.
    pub pc: String,
    /// Its source file on this machine.
    #[serde(serialize_with = "lossy_if_any")]
    pub file: Option<PathBuf>,
    /// Its line.
    pub line: Option<u32>,
    /// Its local variables, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locals: Option<Vec<NamedValue>>,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(serializer)
}

fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

/// Consecutive lines of a source file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceLines {
    /// The file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// The lines. There are none if the file is missing.
    pub lines: Vec<SourceText>,
}

/// One line of a source file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceText {
    /// Its number.
    pub number: u32,
    /// Its text.
    pub text: String,
    /// Whether the selected frame is at it.
    pub is_current: bool,
}

impl fmt::Display for NamedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.name, self.value)
    }
}

impl FrameSummary {
    /// Such as `x=1, y=2`.
    pub fn argument_list(&self) -> String {
        self.arguments.iter().map(|it| format!("{}={}", it.name, it.value)).collect::<Vec<_>>().join(", ")
    }

    /// Its file's name and its line, or else its address.
    pub fn position(&self) -> String {
        self.file.as_ref().zip(self.line).map_or(self.pc.clone(), |(path, line)| format!("{}:{line}", file_name(path)))
    }

    /// Its line of a backtrace.
    pub fn heading(&self) -> String {
        format!("#{:<2} {} ({}) at {}", self.index, self.function, self.argument_list(), self.position())
    }
}

impl fmt::Display for FrameSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.heading())?;
        self.locals.iter().flatten().try_for_each(|variable| write!(f, "\n        {variable}"))
    }
}

impl fmt::Display for SourceText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}", self.number, self.text)
    }
}

/// Each of `items` on a line of its own.
pub(super) fn lines(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join("\n")
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Frames(frames, notice) => lines(frames.iter().map(ToString::to_string).chain(notice.clone())),
            Self::Frame(frame, source) => lines(
                [frame.to_string()]
                    .into_iter()
                    .chain(source.lines.iter().filter(|it| it.is_current).map(|it| it.to_string())),
            ),
            Self::Variables(variables) => lines(variables),
            Self::Value(value, remark) => lines([&value.to_string()].into_iter().chain(remark)),
            Self::Source(source) => lines(&source.lines),
        })
    }
}
