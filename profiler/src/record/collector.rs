//! The other end of each tracer: answers it, and stores what it sends.

use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use cudap_debugger::ids::HostThreadId;
use cudap_debugger::target::host::command_line;
use cudap_records::{Batch, Catalogue, Libraries, Measurement, Note, Orders, Problem, Topic, framed, receive};

use super::choice::{Choice, Seen};
use super::lines::Modules;
use super::{libraries, now, problems};
use crate::trace::Writer;

/// How many different problems are kept.
const PROBLEMS: usize = 32;

/// What the user wants of each process.
pub struct Wishes {
    pub orders: Orders,
    /// None without `--metrics`.
    pub choice: Option<Choice>,
    /// From `--cupti`.
    pub libraries: Option<Vec<PathBuf>>,
}

/// What the tracers have said, apart from their records.
#[derive(Default)]
pub struct Heard {
    pub has_cuda: bool,
    /// Whether cudap has stopped listening to them.
    pub is_over: bool,
    pub seen: Seen,
    pub catalogue: Catalogue,
    pub problems: Vec<Problem>,
}

pub struct Collector {
    pub wishes: Wishes,
    writer: Mutex<Writer>,
    heard: Mutex<Heard>,
}

impl Collector {
    pub fn new(wishes: Wishes, writer: Writer) -> Self {
        Self { wishes, writer: Mutex::new(writer), heard: Mutex::default() }
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Stores it, unless another process has had the same.
    pub fn note(&self, problem: Problem) {
        let mut heard = self.heard();
        if heard.problems.len() < PROBLEMS && !heard.problems.contains(&problem) {
            heard.problems.push(problem.clone());
            drop(heard);
            self.writer().add(&Batch { problems: vec![problem], ..Batch::default() });
        }
    }

    /// Serves the tracer of `process` until it has gone.
    pub fn serve(&self, socket: &UnixStream, process: u32) {
        let mut owes_records = false;
        _ = self.answer(socket, process, &mut owes_records);
        self.writer().add(&Batch { process, gone: Some(now()), ..Batch::default() });
        if owes_records && !self.heard().is_over {
            self.note(problems::killed(process));
        }
    }

    fn answer(&self, mut socket: &UnixStream, process: u32, owes_records: &mut bool) -> io::Result<()> {
        let (mut from, mut measured, mut modules) = (BufReader::new(socket), 0, Modules::default());
        let store = |batch| self.writer().add(&Batch { process, ..batch });
        loop {
            match receive::<Note>(&mut from)?.topic.ok_or(io::ErrorKind::InvalidData)? {
                Topic::Hello(()) => {
                    store(Batch { command: command_line(HostThreadId(process as i32)), ..Batch::default() });
                    socket.write_all(&framed(&self.wishes.orders))?;
                }
                Topic::Starting(()) => {
                    (self.heard().has_cuda, *owes_records) = (true, true);
                    let paths = self.wishes.libraries.clone().unwrap_or_else(|| libraries::candidates(process));
                    let paths = paths.into_iter().map(|path| path.into_os_string().into_vec()).collect();
                    socket.write_all(&framed(&Libraries { paths }))?;
                }
                Topic::Batch(batch) => {
                    self.heard().seen.note_ranges(&batch);
                    store(*batch);
                }
                Topic::Launching(launching) => {
                    let judge = |choice: &Choice| choice.judge(&launching, &mut measured, &mut self.heard().seen);
                    let verdict = self.wishes.choice.as_ref().map(judge).transpose().map_err(|it| self.note(it));
                    socket.write_all(&framed(&verdict.ok().flatten().unwrap_or_default()))?;
                }
                Topic::Farewell(()) => *owes_records = false,
                Topic::Module(module) => _ = modules.add(module),
                Topic::Measured(measured) => {
                    let measurement = Measurement { stalls: modules.stalls(measured.samples), ..measured.measurement };
                    store(Batch { measurements: vec![measurement], ..Batch::default() });
                }
                Topic::Failure(failure) => {
                    let problem = problems::of(&failure, &self.heard().catalogue);
                    self.note(problem);
                }
                Topic::Catalogue(catalogue) => self.heard().catalogue = catalogue,
            }
        }
    }
}
