//! Looking at a program through the cudap that monitors it, since a process can have only one tracer.
//!
//! That cudap listens on an abstract socket. Anyone on the machine can connect to one, so each side checks the other.
//! It is sent a process id and a [`Question`].

use std::io::{self, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cudap_debugger::ids::HostThreadId;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use super::inputs::{Input, InputSender};
use super::visit::VisitError;
use super::visit::messages::{self, Message};
use super::workers::WorkerUpdate;
use crate::processes::tracing_cudap;
use crate::report::ObservationRecord;

/// How long the monitor may take to answer, and the other side to ask and to read that.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// How closely a program is to be looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// It is paused, and its GPU is checked.
    Gpu,
    /// Its host threads are stopped for a moment.
    Host,
    /// It is only read.
    Memory,
}

/// What is wanted of a program's cudap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    /// Where the program is. The answer is a [`WorkerUpdate`].
    Look(Depth),
    /// A prompt on it. A [visit](super::visit) follows.
    Prompt,
}

/// Each is sent as its index here.
const QUESTIONS: [Question; 4] =
    [Question::Look(Depth::Gpu), Question::Look(Depth::Host), Question::Look(Depth::Memory), Question::Prompt];

/// Why a program's cudap has not said where that is.
#[derive(Debug, thiserror::Error)]
pub(super) enum QueryError {
    #[error("Process {0} runs under the cudap of another user, which answers only that user.")]
    OtherUser(HostThreadId),
    #[error(
        "Process {0} runs under another cudap, which has not answered. It may be busy, or the process has ended or been stopped by a signal."
    )]
    Silent(HostThreadId),
    #[error(
        "Process {0} is being traced by process {1}, another cudap, which answers no other. Only `cudap triage` and `cudap check` do. Detach that first, or go back to its run."
    )]
    NotServed(HostThreadId, HostThreadId),
}

fn address(engine: HostThreadId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cudap-monitor-{engine}"))
}

/// Whether the monitor has given way to a prompt of this process's own.
static HAS_PROMPT: AtomicBool = AtomicBool::new(false);

/// Has each later question told that.
pub(super) fn give_way_to_prompt() {
    HAS_PROMPT.store(true, Relaxed);
}

fn refuse(question: Question, stream: &UnixStream) -> io::Result<()> {
    let why = "It was not checked, since the cudap that runs it has a prompt on it. Look there.";
    match question {
        Question::Prompt => messages::send(stream, &Message::End(VisitError::Taken)),
        Question::Look(_) => Ok(serde_json::to_writer(
            stream,
            &WorkerUpdate { verdict: Some(Err(why.into())), ..WorkerUpdate::default() },
        )?),
    }
}

/// Has a thread pass on the user's own connections.
pub(super) fn listen(inputs: InputSender) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(HostThreadId(std::process::id() as i32))?)?;
    let is_users =
        |stream: &UnixStream| getsockopt(stream, PeerCredentials).is_ok_and(|it| it.uid() == geteuid().as_raw());
    let accept = move || {
        for mut stream in listener.incoming().map_while(Result::ok).filter(is_users) {
            let limited = stream.set_read_timeout(Some(READ_TIMEOUT)).and(stream.set_write_timeout(Some(READ_TIMEOUT)));
            let mut bytes = [0; 5];
            let is_read = limited.and_then(|()| stream.read_exact(&mut bytes)).is_ok();
            let [pid @ .., index] = bytes;
            match QUESTIONS.get(usize::from(index)).filter(|_| is_read) {
                // The other side may have left.
                Some(question) if HAS_PROMPT.load(Relaxed) => _ = refuse(*question, &stream),
                Some(question) => inputs.send(Input::Query(HostThreadId(i32::from_le_bytes(pid)), *question, stream)),
                None => {}
            }
        }
    };
    std::thread::Builder::new().name("queries".into()).spawn(accept).map(drop)
}

/// What the cudap that traces `program` sees of it now. None if no cudap does.
pub(super) fn ask(program: HostThreadId, depth: Depth) -> Option<Result<WorkerUpdate, QueryError>> {
    tracing_cudap(program).map(|engine| ask_engine(engine, program, depth))
}

/// The same for only its observation.
pub(super) fn observe(program: HostThreadId, depth: Depth) -> Option<Option<ObservationRecord>> {
    ask(program, depth).map(|answer| answer.ok()?.report.observations.pop())
}

fn ask_engine(engine: HostThreadId, program: HostThreadId, depth: Depth) -> Result<WorkerUpdate, QueryError> {
    let stream = connect(engine, program, Question::Look(depth))?;
    let answer = stream.set_read_timeout(Some(ANSWER_TIMEOUT)).ok().map(|()| BufReader::new(stream));
    answer.and_then(|answer| serde_json::from_reader(answer).ok()).ok_or(QueryError::Silent(program))
}

/// Puts `question` to `engine`, if that is the user's own.
pub(super) fn connect(
    engine: HostThreadId,
    program: HostThreadId,
    question: Question,
) -> Result<UnixStream, QueryError> {
    let connect = || {
        let stream = UnixStream::connect_addr(&address(engine).ok()?).ok()?;
        getsockopt(&stream, PeerCredentials).ok().filter(|peer| peer.pid() == engine.0).zip(Some(stream))
    };
    let (peer, mut stream) = connect().ok_or(QueryError::NotServed(program, engine))?;
    if peer.uid() != geteuid().as_raw() {
        return Err(QueryError::OtherUser(program));
    }
    let index = QUESTIONS.iter().position(|it| *it == question).map(|index| index as u8);
    let bytes: Vec<_> = program.0.to_le_bytes().into_iter().chain(index).collect();
    stream.write_all(&bytes).map(|()| stream).map_err(|_| QueryError::Silent(program))
}
