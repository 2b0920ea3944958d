//! What reaches a batch run from outside the debugger: signals, timers, workers, and a worker's parent.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cudap_debugger::ids::HostThreadId;
use cudap_debugger::task::{Cancelled, Task};
use cudap_supervisor::{Notice, Received, Supervisor};
use nix::libc::{SIGINT, SIGTERM};

use super::query::Question;
use crate::Waker;
use crate::report::ObservationRecord;
use crate::session::DUMP_LIMIT;

/// Why a running program is paused and checked for a hang.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HangCheck {
    /// Its time is up.
    Timeout,
    /// It is about to get this signal.
    Signal(i32),
    /// Ctrl-C found it hung a while ago, and it has not exited.
    AfterInterrupt,
    /// It has queued no work for the time of `--stall`, or has waited so long for other ranks.
    Stall,
}

impl HangCheck {
    /// How long saving a dump may take. A scheduler leaves a job little time after its signal.
    pub(super) fn dump_limit(self) -> Duration {
        if let Self::Signal(_) = self { Duration::from_secs(3) } else { DUMP_LIMIT }
    }

    /// The byte that asks a worker for the same check.
    pub(super) fn encode(self) -> u8 {
        if let Self::Signal(number) = self { number as u8 } else { 0 }
    }

    fn decode(byte: u8) -> Self {
        if byte == 0 { Self::Timeout } else { Self::Signal(byte.into()) }
    }
}

pub(super) enum Input {
    /// cudap has received a signal.
    Signal(Received),
    /// The timer for a hang check has expired.
    Timer(HangCheck),
    /// A worker's parent asks for a hang check, and waits for the result.
    ParentRequest(HangCheck),
    /// The program is still running a while after its failure.
    StillRunning,
    /// Whoever waited for the report is gone, or wants it at once. The program is to run on.
    Detach,
    /// Another cudap has a question about this process.
    Query(HostThreadId, Question, UnixStream),
    /// The visitor may have a request, or have gone.
    Visitor,
    /// It is time to read whether the program has got on.
    Tick,
    /// The program's wait is overdue, and this is where the other ranks of this machine are.
    Stalled(Box<ObservationRecord>, Vec<ObservationRecord>),
    /// A worker has sent an update.
    WorkerUpdate,
}

/// Queues inputs from any thread.
#[derive(Clone)]
pub(super) struct InputSender {
    queue: Sender<Input>,
    waker: Waker,
    /// Whether an input is queued that cannot wait for long work.
    is_urgent: Arc<AtomicBool>,
}

impl InputSender {
    pub(super) fn send(&self, input: Input) {
        let is_urgent = match &input {
            Input::Signal(signal) => [SIGINT, SIGTERM].contains(&signal.number),
            other => matches!(other, Input::Timer(_) | Input::ParentRequest(_) | Input::Detach),
        };
        self.is_urgent.fetch_or(is_urgent, Relaxed);
        if self.queue.send(input).is_ok() {
            self.waker.wake();
        }
    }

    pub(super) fn send_after(&self, delay: Duration, input: Input) -> io::Result<()> {
        let sender = self.clone();
        let timer = move || {
            std::thread::sleep(delay);
            sender.send(input)
        };
        std::thread::Builder::new().spawn(timer).map(drop)
    }
}

pub(super) struct InputQueue {
    queue: Receiver<Input>,
    pub(super) sender: InputSender,
}

impl InputQueue {
    pub(super) fn new() -> io::Result<Self> {
        let (sender, queue) = mpsc::channel();
        Ok(Self { queue, sender: InputSender { queue: sender, waker: Waker::new()?, is_urgent: Arc::default() } })
    }

    /// Starts to take signals, once there is a program. A worker has no supervisor, and reads its parent's requests from
    /// standard input.
    pub(super) fn listen(&self) -> io::Result<()> {
        let sender = self.sender.clone();
        match Supervisor::get() {
            Some(supervisor) => supervisor.listen(move |notice| match notice {
                Notice::Signal(signal) => sender.send(Input::Signal(signal)),
                Notice::Gone => sender.send(Input::Detach),
            }),
            None => {
                let read_requests = move || {
                    for byte in io::stdin().lock().bytes().map_while(Result::ok) {
                        sender.send(Input::ParentRequest(HangCheck::decode(byte)));
                    }
                    sender.send(Input::Detach)
                };
                std::thread::Builder::new().spawn(read_requests).map(drop)
            }
        }
    }

    pub(super) fn waker(&self) -> &Waker {
        &self.sender.waker
    }

    /// All that is queued.
    pub(super) fn take(&self) -> Vec<Input> {
        self.sender.is_urgent.store(false, Relaxed);
        self.queue.try_iter().collect()
    }
}

/// A scheduler leaves a job little time after its signal, so that cancels a compilation.
impl Task for InputQueue {
    fn progress(&self, _: &str, _: u64, _: u64) -> Result<(), Cancelled> {
        if self.sender.is_urgent.load(Relaxed) { Err(Cancelled) } else { Ok(()) }
    }
}
