//! Serving a [`Visit`](crate::batch::Visit). The visitor decides when the program runs, and the monitor still records what
//! goes wrong. A signal or the end of the time ends the visit, so that the job is served as if nobody had been there.

use std::cell::Cell;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use cudap_debugger::backend::host::{has_signal, is_crash, signal_name};
use cudap_debugger::control::{Event, Reason, Stop};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::{SourceMap, Workspace};
use cudap_debugger::task::{Cancelled, Task};
use nix::libc::{SIGINT, SIGTERM};
use nix::sys::signal::{Signal, kill};
use serde::Serialize;

use super::Monitor;
use crate::batch::inputs::{Input, InputQueue, InputSender};
use crate::batch::visit::messages::{self, Message, Request};
use crate::batch::visit::{VisitError, VisitSettings};
use crate::console::{PromptError, PromptTarget, guarded};

/// How long a visitor may take to read a message.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often progress is sent, and a stopped program is looked at for signals that it cannot take.
const INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Visitor {
    stream: UnixStream,
    requests: Receiver<Request>,
    /// Whether it has given up the request that is being served, or has gone.
    has_cancelled: Arc<AtomicBool>,
    /// When progress was last sent.
    reported_at: Cell<Instant>,
    activity: Option<String>,
    /// The monitor's own sources, once the session has been lent.
    sources: Option<SourceMap>,
    /// Those of SIGINT and SIGTERM that were not pending when it came. A program may keep one blocked for ever.
    watched_signals: Vec<i32>,
    /// Whether a signal had stopped the program.
    was_suspended: bool,
}

fn is_pending(pid: HostThreadId, number: i32) -> bool {
    has_signal(pid, "ShdPnd", number)
}

impl Visitor {
    fn accept(pid: HostThreadId, stream: UnixStream, inputs: &InputSender) -> io::Result<Self> {
        stream.set_read_timeout(None).and(stream.set_write_timeout(Some(WRITE_TIMEOUT)))?;
        let ((sender, requests), has_cancelled) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let (incoming, cancel, own) = (stream.try_clone()?, has_cancelled.clone(), inputs.clone());
        std::thread::Builder::new().spawn(move || {
            for request in messages::receive(incoming) {
                cancel.store(matches!(request, Request::Cancel), SeqCst);
                let _ = sender.send(request).map(|()| own.send(Input::Visitor));
            }
            cancel.store(true, SeqCst);
            drop(sender);
            own.send(Input::Visitor);
        })?;
        let (alive, own) = (Arc::downgrade(&has_cancelled), inputs.clone());
        std::thread::Builder::new().spawn(move || {
            while alive.strong_count() > 0 {
                own.send(Input::Visitor);
                std::thread::sleep(INTERVAL);
            }
        })?;
        Ok(Self {
            stream,
            requests,
            has_cancelled,
            reported_at: Instant::now().into(),
            activity: None,
            sources: None,
            watched_signals: [SIGINT, SIGTERM].into_iter().filter(|number| !is_pending(pid, *number)).collect(),
            was_suspended: false,
        })
    }

    /// One that cannot be written to is cut off, and then seen to have gone.
    fn send(&self, message: &Message) {
        if messages::send(&self.stream, message).is_err() {
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        // The thread that reads has the socket open too.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// The work for a visitor, which it and the monitor's urgent inputs can cancel.
struct Errand<'a>(&'a Visitor, &'a InputQueue);

impl Task for Errand<'_> {
    fn progress(&self, what: &str, done: u64, total: u64) -> Result<(), Cancelled> {
        let Self(visitor, inputs) = self;
        if visitor.reported_at.get().elapsed() >= INTERVAL {
            visitor.reported_at.set(Instant::now());
            visitor.send(&Message::Progress(what.into(), done, total));
        }
        if visitor.has_cancelled.load(SeqCst) { Err(Cancelled) } else { inputs.progress(what, done, total) }
    }
}

fn result_of<T: Serialize>(work: impl FnOnce() -> Result<T, PromptError>) -> Message {
    Message::Result(serde_json::to_value(guarded(work)).unwrap_or_default())
}

/// Whether the program would have stopped here with no visitor too.
pub(super) fn is_failure(stop: &Stop) -> bool {
    match &stop.reason {
        Reason::Fault(_) | Reason::MemoryViolation | Reason::FailedCall(_) => true,
        Reason::Signal(signal) => is_crash(signal.number) && !signal.is_handled,
        Reason::Entry | Reason::Breakpoint(_) | Reason::Step | Reason::Pause | Reason::Dump | Reason::Thrown => false,
    }
}

impl Monitor<'_> {
    pub(super) fn admit_visitor(&mut self, pid: HostThreadId, stream: UnixStream) {
        let refusal = match self.pid() {
            _ if self.state.is_detached => VisitError::Left,
            own if own != Some(pid) => match self.session.hand_over_child(pid) {
                Some(child) => {
                    self.start_worker(child, true);
                    VisitError::HandedOver
                }
                None => VisitError::Left,
            },
            _ if self.visitor.is_some() || self.reporter.is_attended() => VisitError::Taken,
            _ => return self.visitor = Visitor::accept(pid, stream, &self.inputs.sender).ok(),
        };
        let _ = messages::send(&stream, &Message::End(refusal));
    }

    pub(super) fn tell_visitor(&mut self, event: &Event) {
        let Some(visitor) = self.visitor.as_ref().filter(|it| it.sources.is_some()) else { return };
        let news = guarded::<_, PromptError>(|| Ok(self.session.news_of(event, &Errand(visitor, self.inputs))));
        news.ok().flatten().into_iter().for_each(|news| visitor.send(&Message::News(news)));
    }

    pub(super) fn serve_visitor(&mut self) -> io::Result<()> {
        while let Some((visitor, pid)) = self.visitor.as_mut().zip(self.session.inspect().pid()) {
            // A launcher may signal the program and not cudap.
            if let Some(number) = visitor.watched_signals.iter().find(|number| is_pending(pid, **number)) {
                let why = VisitError::Signal(signal_name(*number));
                return self.dismiss_visitor(why);
            }
            match visitor.requests.try_recv() {
                Ok(request) => self.serve_request(request, pid)?,
                Err(TryRecvError::Disconnected) => return self.dismiss_visitor(VisitError::Left),
                Err(TryRecvError::Empty) => {
                    let activity = self.session.activity();
                    if activity != visitor.activity {
                        visitor.activity.clone_from(&activity);
                        visitor.send(&Message::Activity(activity));
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    fn serve_request(&mut self, request: Request, pid: HostThreadId) -> io::Result<()> {
        let (Some(visitor), session) = (&mut self.visitor, &mut self.session) else { return Ok(()) };
        let result = match request {
            Request::Open(VisitSettings { folder, source_map, source_folders, device_conditions }) => {
                let workspace = Workspace::here(source_folders.into_iter().chain([folder.clone()]).map(Into::into));
                let sources = SourceMap::new(source_map.into_iter().map(|(built, local)| (built.into(), local.into())));
                let own = session.lend(sources.with_workspace(workspace), folder.into(), device_conditions);
                visitor.sources.get_or_insert(own);
                visitor.was_suspended |= session.inspect().is_suspended();
                result_of(|| Ok(session.pause()?))
            }
            _ if visitor.sources.is_none() => return self.dismiss_visitor(VisitError::Left),
            Request::Command(line) => result_of(|| session.command(&line, &Errand(visitor, self.inputs))),
            Request::Completions(typed) => result_of(|| Ok(session.completions(&typed, self.inputs))),
            Request::Repeated(line) => result_of(|| Ok(session.repeated(&line, self.inputs))),
            Request::StoppedProcess => result_of(|| session.stopped_process(self.inputs)),
            // The run then ends as if anyone else had killed the program.
            Request::EndProgram => result_of(|| kill(pid.into(), Signal::SIGKILL).map_err(|_| PromptError::NotRunning)),
            Request::Interrupt => {
                session.interrupt();
                return self.drain_events();
            }
            Request::Cancel => return Ok(()),
        };
        // What a command has caused at once belongs to its answer.
        self.drain_events()?;
        self.visitor.iter().for_each(|visitor| visitor.send(&result));
        Ok(())
    }

    /// Ends the visit, if there is one, and lets the program run as it did before.
    pub(super) fn dismiss_visitor(&mut self, why: VisitError) -> io::Result<()> {
        if self.visitor.is_some() {
            self.session.abandon_step();
            self.drain_events()?;
        }
        let Some(mut visitor) = self.visitor.take() else { return Ok(()) };
        visitor.sources.take().into_iter().for_each(|sources| self.session.take_back(sources));
        self.stall.iter_mut().for_each(|watch| watch.rest());
        // It fails if the program runs already, or has ended.
        let _ = self.session.resume();
        let is_to_stop = visitor.was_suspended && matches!(why, VisitError::Left);
        let _ = self.pid().filter(|_| is_to_stop).map(|pid| kill(pid.into(), Signal::SIGSTOP));
        visitor.send(&Message::End(why));
        Ok(())
    }
}
