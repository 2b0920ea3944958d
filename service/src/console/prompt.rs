//! What a terminal's prompt needs of a session, in a form that can be sent to another process.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cudap_debugger::backend::host::Exit;
use cudap_debugger::control::{self, Event};
use cudap_debugger::task::Task;
use cudap_debugger::text::counted;
use serde::{Deserialize, Serialize};

use super::{Lifecycle, Listing, Reply, StopReport};
use crate::{Error, Session, Waker};

/// The session that a prompt gives its commands to: its own, or [another cudap's](crate::batch::Visit).
pub trait PromptTarget {
    /// Runs a line.
    fn command(&mut self, line: &str, task: &dyn Task) -> Result<Answer, PromptError>;

    /// Where in `typed` the word starts that may be completed, and what may replace it.
    fn completions(&mut self, typed: &str, task: &dyn Task) -> (usize, Vec<String>);

    /// The line that an empty one stands for after `line`.
    fn repeated(&mut self, line: &str, task: &dyn Task) -> Option<String>;

    /// The id of the process, which has to be stopped. A dump has none.
    fn stopped_process(&mut self, task: &dyn Task) -> Result<Option<i32>, PromptError>;

    /// Stops the program. The stop comes as news.
    fn interrupt(&mut self);

    /// Ends the program at once.
    fn end_program(&mut self, task: &dyn Task);

    /// News that is queued already.
    fn queued_news(&mut self, task: &dyn Task) -> Option<News>;

    /// The same, or else it serves the program or sleeps, as [`Session::poll`] does.
    fn poll_news(&mut self, waker: &Waker, task: &dyn Task) -> Option<News>;

    /// What keeps the debugger busy while the program runs, if anything does.
    fn activity(&self) -> Option<String>;
}

/// What a command answers.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// Text to print, and a listing to show after it.
    Shown(String, Option<Listing>),
    /// Text to print, from a command that has let the program run.
    Resumed(String),
    /// What only the front end can do.
    Lifecycle(Lifecycle),
}

/// Something that has happened in the run, ready to be shown.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// The program has stopped.
    Stopped(Box<StopReport>),
    /// A remark, or the program's output.
    Text(String),
    /// A problem.
    Warning(String),
    /// The program has ended with this status, and in this way unless cudap has ended it.
    Exited(i32, Option<Exit>),
    /// The program runs on without this prompt.
    Detached,
}

/// Why a command has failed.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum PromptError {
    /// The program has not started, or has ended.
    #[error("The program is not running. Start it with `run`.")]
    NotRunning,
    /// The user has called it off.
    #[error("Cancelled.")]
    Cancelled,
    /// It has panicked.
    #[error("This is a bug in cudap. Please report it.")]
    Bug,
    /// Any other [`Error`].
    #[error("{0}")]
    Other(String),
}

impl From<Error> for PromptError {
    fn from(error: Error) -> Self {
        match error {
            Error::Debugger(control::Error::NotStarted | control::Error::Ended) => Self::NotRunning,
            Error::Cancelled(_) => Self::Cancelled,
            other => Self::Other(other.to_string()),
        }
    }
}

/// Does `work` for a prompt. A bug in one command should not cost the user the run.
pub fn guarded<T, E: From<PromptError>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(PromptError::Bug.into()))
}

impl Session {
    /// What the user is to be told of `event`.
    pub(crate) fn news_of(&mut self, event: &Event, task: &dyn Task) -> Option<News> {
        Some(match event {
            Event::Stopped(stop) => News::Stopped(self.report_stop(stop, task).into()),
            Event::Output(_, text) | Event::Note(text) => News::Text(text.clone()),
            Event::Warning(warning) => News::Warning(warning.to_string()),
            Event::Found(finding) => News::Text(self.describe_found(finding)),
            Event::Breakpoint(status) => News::Text(self.breakpoint_news(status)?),
            Event::Exited(code) => News::Exited(*code, self.inspect().exit_status()),
            Event::Detached => News::Detached,
            Event::Interrupted(_) | Event::Child(_) => return None,
        })
    }

    /// The same for a session that is the prompt's own, in which nothing else serves signals and children.
    fn serve_for_prompt(&mut self, event: Event, task: &dyn Task) -> Option<News> {
        match &event {
            Event::Interrupted(_) => self.deliver_signals(),
            Event::Child(child) => self.decline_child(child.pid),
            _ => {}
        }
        self.news_of(&event, task)
    }
}

impl PromptTarget for Session {
    fn command(&mut self, line: &str, task: &dyn Task) -> Result<Answer, PromptError> {
        Ok(match self.console(line, task)? {
            Reply::Text(text) => Answer::Shown(text, None),
            Reply::Listing(listing) => Answer::Shown(String::new(), Some(listing)),
            Reply::Value(..) => unreachable!("only an editor gets a value to expand"),
            Reply::FocusMoved(text, _) => Answer::Shown(text, self.describe_frame().ok()),
            Reply::Resumed(text) => Answer::Resumed(text),
            Reply::Lifecycle(action) => Answer::Lifecycle(action),
        })
    }

    fn completions(&mut self, typed: &str, _: &dyn Task) -> (usize, Vec<String>) {
        let (begun, found) = self.complete(typed, self.selected_frame().ok().as_ref());
        (typed.len() - begun.len(), found.into_iter().map(|completion| completion.text).collect())
    }

    fn repeated(&mut self, line: &str, _: &dyn Task) -> Option<String> {
        self.repetition(line)
    }

    fn stopped_process(&mut self, _: &dyn Task) -> Result<Option<i32>, PromptError> {
        self.inspect().stop().map_err(Error::from)?;
        Ok(self.inspect().pid().map(|pid| pid.0))
    }

    fn interrupt(&mut self) {
        // It fails only if the program has ended, which the next event says.
        let _ = self.pause();
    }

    fn end_program(&mut self, _: &dyn Task) {
        self.kill();
    }

    fn queued_news(&mut self, task: &dyn Task) -> Option<News> {
        loop {
            let event = self.next_event()?;
            if let Some(news) = self.serve_for_prompt(event, task) {
                return Some(news);
            }
        }
    }

    fn poll_news(&mut self, waker: &Waker, task: &dyn Task) -> Option<News> {
        let event = self.poll(waker, task)?;
        self.serve_for_prompt(event, task)
    }

    fn activity(&self) -> Option<String> {
        match (self.inspect().step_in_progress(), self.inspect().threads_tested()) {
            (Some((thread, lasted)), _) => Some(format!("Stepping {thread}: {} s", lasted.as_secs())),
            (_, tested) => Some(format!("Testing breakpoints in the debugger: {}", counted(tested?, "hit"))),
        }
    }
}
