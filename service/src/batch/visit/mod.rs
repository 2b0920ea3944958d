//! A prompt on a program that another cudap monitors. This is the side of the prompt, the *visitor*.
//!
//! The terminal stays with the visitor, and the session with the monitor, which goes on serving its job's signals. So
//! however the visitor ends, the monitor only sees the connection close, and takes the user's breakpoints out.

pub(super) mod messages;

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use cudap_debugger::ids::HostThreadId;
use cudap_debugger::task::Task;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::query::{self, Question};
use crate::Waker;
use crate::console::{Answer, News, PromptError, PromptTarget};
use crate::processes::tracing_cudap;
pub use messages::VisitSettings;
use messages::{Message, Request};

/// How often a wait for the monitor reports its progress, and so can be cancelled.
const INTERVAL: Duration = Duration::from_millis(20);
/// How long the monitor may take to hand a child over to a worker, or to take the user's breakpoints out.
const PATIENCE: Duration = Duration::from_secs(30);
const WAITING: &str = "Waiting for the cudap that runs the process";

/// Why a visit cannot begin, or has ended.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum VisitError {
    /// The monitor cannot be reached.
    #[error("{0}")]
    Unreachable(String),
    /// It has a visitor, or gives its own prompt.
    #[error("The process runs under another cudap, which has a prompt on it already. Quit that first.")]
    Taken,
    /// It has started a worker, which is to be visited instead.
    #[error("The process runs under another cudap, which could not hand it over.")]
    HandedOver,
    /// It, or the program, has received this signal.
    #[error(
        "The job has received {0}, so the prompt has ended. Your breakpoints are gone, and the process gets the signal."
    )]
    Signal(String),
    /// Its `--timeout` has expired.
    #[error("The time of the cudap that runs the process is up, so the prompt has ended.")]
    Timeout,
    /// It has detached, or is gone.
    #[error("The cudap that ran the process has left it. Run `cudap debug` again to attach.")]
    Left,
    /// The user has given up waiting.
    #[error("Cancelled.")]
    Cancelled,
}

/// A connection to the monitor. Dropping it ends the visit.
pub struct Visit {
    stream: UnixStream,
    messages: Receiver<Message>,
    news: VecDeque<News>,
    activity: Option<String>,
    progress: Option<(String, u64, u64)>,
    result: Option<serde_json::Value>,
    has_exited: bool,
    end: Option<VisitError>,
}

impl Visit {
    /// Has the cudap that traces `program` pause it. None if no cudap does. `waker` is woken when there is news.
    pub fn open(
        program: HostThreadId,
        settings: impl Fn() -> VisitSettings,
        waker: &Waker,
        task: &dyn Task,
    ) -> Option<Result<Self, VisitError>> {
        let engine = tracing_cudap(program)?;
        let opened = Self::open_at(engine, program, settings(), waker, task);
        let began = Instant::now();
        while matches!(opened, Err(VisitError::HandedOver)) && began.elapsed() < PATIENCE {
            match tracing_cudap(program).filter(|worker| *worker != engine) {
                Some(worker) => return Some(Self::open_at(worker, program, settings(), waker, task)),
                None if task.progress(WAITING, 0, 0).is_err() => return Some(Err(VisitError::Cancelled)),
                None => std::thread::sleep(INTERVAL),
            }
        }
        Some(opened)
    }

    fn open_at(
        engine: HostThreadId,
        program: HostThreadId,
        settings: VisitSettings,
        waker: &Waker,
        task: &dyn Task,
    ) -> Result<Self, VisitError> {
        let unreachable = |error: &dyn std::error::Error| VisitError::Unreachable(error.to_string());
        let stream = query::connect(engine, program, Question::Prompt).map_err(|error| unreachable(&error))?;
        let (incoming, waker) = (stream.try_clone().map_err(|error| unreachable(&error))?, waker.clone());
        let (sender, messages) = mpsc::channel();
        // It takes all that comes, so that a user who does not read cannot hold the monitor up.
        let forward = move || {
            let _ =
                messages::receive(incoming).try_for_each(|message| sender.send(message).map(|()| waker.wake()).ok());
            drop(sender);
            waker.wake();
        };
        std::thread::Builder::new().spawn(forward).map_err(|error| unreachable(&error))?;
        let (news, activity, progress, result, has_exited, end) = Default::default();
        let mut visit = Self { stream, messages, news, activity, progress, result, has_exited, end };
        visit.send(&Request::Open(settings));
        while visit.result.take().is_none() && !visit.has_exited {
            visit.end.clone().map_or(Ok(()), Err)?;
            task.progress(WAITING, 0, 0).map_err(|_| VisitError::Cancelled)?;
            visit.receive(INTERVAL);
        }
        Ok(visit)
    }

    /// Why the monitor has ended the visit, if it has while the program is still there.
    pub fn dismissal(&self) -> Option<&VisitError> {
        self.end.as_ref().filter(|_| !self.has_exited)
    }

    /// Ends the visit, and waits until the program runs as it did before.
    pub fn close(mut self) {
        let (_, began) = (self.stream.shutdown(Shutdown::Write), Instant::now());
        while self.end.is_none() && began.elapsed() < PATIENCE {
            self.receive(INTERVAL);
        }
    }

    /// A failure means that the monitor has closed the connection, after its last message.
    fn send(&self, request: &Request) {
        let _ = messages::send(&self.stream, request);
    }

    fn receive(&mut self, limit: Duration) {
        match self.messages.recv_timeout(limit) {
            Ok(message) => self.note(message),
            Err(RecvTimeoutError::Disconnected) => self.note(Message::End(VisitError::Left)),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Result(value) => self.result = Some(value),
            Message::Progress(what, done, total) => self.progress = Some((what, done, total)),
            Message::Activity(text) => self.activity = text,
            Message::News(news) => {
                self.has_exited |= matches!(news, News::Exited(..));
                self.news.push_back(news)
            }
            Message::End(_) if self.end.is_some() => {}
            Message::End(why) => {
                self.end = Some(why);
                self.news.extend((!self.has_exited).then_some(News::Detached))
            }
        }
    }

    fn call<T: DeserializeOwned>(&mut self, request: Request, task: &dyn Task) -> Result<T, PromptError> {
        self.send(&request);
        let mut is_cancelled = false;
        self.progress = None;
        loop {
            if let Some(value) = self.result.take() {
                return serde_json::from_value(value).unwrap_or(Err(PromptError::Bug));
            }
            if self.end.is_some() {
                return Err(if self.has_exited { PromptError::NotRunning } else { PromptError::Cancelled });
            }
            let (what, done, total) = self.progress.as_ref().map_or((WAITING, 0, 0), |it| (&it.0, it.1, it.2));
            if task.progress(what, done, total).is_err() && !std::mem::replace(&mut is_cancelled, true) {
                self.send(&Request::Cancel);
            }
            self.receive(INTERVAL);
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        // The thread that reads has the socket open too.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl PromptTarget for Visit {
    fn command(&mut self, line: &str, task: &dyn Task) -> Result<Answer, PromptError> {
        self.call(Request::Command(line.into()), task)
    }

    fn completions(&mut self, typed: &str, task: &dyn Task) -> (usize, Vec<String>) {
        self.call(Request::Completions(typed.into()), task).unwrap_or_default()
    }

    fn repeated(&mut self, line: &str, task: &dyn Task) -> Option<String> {
        self.call(Request::Repeated(line.into()), task).ok()?
    }

    fn stopped_process(&mut self, task: &dyn Task) -> Result<Option<i32>, PromptError> {
        self.call(Request::StoppedProcess, task)
    }

    fn interrupt(&mut self) {
        self.send(&Request::Interrupt);
    }

    fn end_program(&mut self, task: &dyn Task) {
        let _: Result<(), _> = self.call(Request::EndProgram, task);
        while !self.has_exited && self.end.is_none() && task.progress(WAITING, 0, 0).is_ok() {
            self.receive(INTERVAL);
        }
    }

    fn queued_news(&mut self, _: &dyn Task) -> Option<News> {
        while self.news.is_empty() && self.end.is_none() {
            match self.messages.try_recv() {
                Ok(message) => self.note(message),
                Err(TryRecvError::Disconnected) => self.note(Message::End(VisitError::Left)),
                Err(TryRecvError::Empty) => break,
            }
        }
        self.news.pop_front()
    }

    fn poll_news(&mut self, waker: &Waker, task: &dyn Task) -> Option<News> {
        self.queued_news(task).or_else(|| {
            waker.wait();
            self.queued_news(task)
        })
    }

    fn activity(&self) -> Option<String> {
        self.activity.clone()
    }
}
