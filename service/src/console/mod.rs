//! The console, in a terminal or an editor: each line is a command or an expression. A command is one entry of the
//! table in one of the files of `commands`.

mod command;
mod commands;
mod completions;
mod disassembly;
mod frames;
mod history;
mod location;
mod printing;
mod prompt;
mod reply;
mod stop;
mod syntax;

use std::path::PathBuf;

use cudap_debugger::task::Task;
use cudap_debugger::value::Radix;

use command::{Arguments, Invocation, Repeat};
pub use completions::{Completion, CompletionKind};
pub use location::split_condition;
pub use prompt::{Answer, News, PromptError, PromptTarget, guarded};
pub use reply::{FrameSummary, Lifecycle, Listing, NamedValue, Reply, SourceLines, SourceText};
pub use stop::{ChangedValue, StopReport};
use syntax::Line;

use crate::{Error, FrameRef, Session, expand_home};

impl Session {
    /// Has the console read lines as gdb does. Otherwise the program's names outrank the commands, and `print` answers
    /// with a value that can be expanded.
    pub fn use_terminal_syntax(&mut self) {
        self.console.is_terminal = true;
    }

    /// Runs a line of the console in the [selected frame](Self::selected_frame).
    pub fn console(&mut self, line: &str, task: &dyn Task) -> Result<Reply, Error> {
        self.run_line(self.selected_frame(), line, Radix::Decimal, task)
    }

    /// The same in a frame that the front end has chosen, unless a command has selected another since it chose that.
    pub fn console_in<E: From<Error>>(
        &mut self,
        frame: Result<FrameRef, E>,
        line: &str,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<Reply, E> {
        let chosen = frame.as_ref().ok().cloned();
        let frame = frame.map(|frame| self.frame_overriding(&frame).unwrap_or(frame));
        let reply = self.run_line(frame, line, radix, task)?;
        if let Reply::Listing(Listing::Frame(..)) = reply {
            self.override_frame(chosen.as_ref());
        }
        Ok(reply)
    }

    /// The line that an empty one stands for after `line`, in a terminal.
    pub fn repetition(&self, line: &str) -> Option<String> {
        let Line::Command(command, _) = self.classify(line, self.selected_frame().ok().as_ref()).ok()? else {
            return None;
        };
        match command.repeat {
            Repeat::Nothing => None,
            _ if line.trim().contains('\n') => None,
            Repeat::Line => Some(line.into()),
            Repeat::Name => Some(command.name().into()),
        }
    }

    /// The file that a command is to write, as its user has typed it.
    fn output_path(&self, typed: &str) -> PathBuf {
        let path = self.console.folder.join(expand_home(typed));
        std::path::absolute(&path).unwrap_or(path)
    }

    /// Whether `line` is a command that names a place in the code, and so needs the program to be loaded.
    pub fn names_code(&self, line: &str) -> bool {
        matches!(self.classify(line, None), Ok(Line::Command(command, _)) if matches!(command.arguments, Arguments::Location))
    }

    /// Some commands need no frame, and work while the program runs. So the reason why there is none is returned only
    /// if the line needs one.
    fn run_line<E: From<Error>>(
        &mut self,
        frame: Result<FrameRef, E>,
        line: &str,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<Reply, E> {
        let reply = self.classify(line, frame.as_ref().ok()).and_then(|line| {
            let (Line::Command(_, arguments) | Line::Expression(arguments)) = line;
            let it = Invocation { session: self, arguments, frame: frame.as_ref().ok(), radix, task };
            match line {
                Line::Command(command, _) => (command.run)(it),
                Line::Expression("") => Ok(Reply::Text(String::new())),
                Line::Expression(_) => printing::print(it, ""),
            }
        });
        match (reply, frame) {
            (Err(Error::NoFrame), Err(why)) => Err(why),
            (reply, _) => Ok(reply?),
        }
    }
}
