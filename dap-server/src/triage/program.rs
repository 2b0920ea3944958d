//! Triage of a program: run it until it ends, faults or is out of time.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cudap_debugger::breakpoints::SourceMap;
use cudap_debugger::console::DUMP_LIMIT;
use cudap_debugger::control::{Debugger, Event, Reason, Stop, Techniques};
use cudap_debugger::diagnose::Finding;
use cudap_debugger::target::host::{Command, Exit, Stream, signal_name};
use cudap_debugger::task::Unattended;
use nix::sys::signal::Signal;

use super::Arguments;
use super::dumps::places;
use super::report::{Origin, Problem, Report};

/// How long a program gets to deal with its error after a fault.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// A socket that has something to read after Ctrl-C and its like, and when a time is up.
struct Alarm {
    bell: UnixStream,
    ringer: UnixStream,
}

impl Alarm {
    fn new() -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            signal_hook::low_level::pipe::register(signal as i32, ringer.try_clone()?)?;
        }
        Ok(Self { bell, ringer })
    }

    fn set(&self, time: Duration) -> io::Result<()> {
        let mut ringer = self.ringer.try_clone()?;
        std::thread::Builder::new().spawn(move || (std::thread::sleep(time), ringer.write(&[0]))).map(drop)
    }

    fn has_rung(&self) -> bool {
        (&self.bell).read(&mut [0; 64]).is_ok()
    }
}

struct Run<'a> {
    arguments: &'a Arguments,
    debugger: Debugger,
    report: Report,
    alarm: Alarm,
    began: Instant,
    /// Whether the verdict is in, so that the program's end is no news.
    is_judged: bool,
    warnings: Vec<String>,
}

impl Run<'_> {
    fn add(&mut self, finding: Finding) {
        self.report.add(finding, Origin { process: self.debugger.pid(), ..Origin::default() });
    }

    fn problem(&mut self, message: String) {
        self.report.problems.push(Problem { dump: None, message });
    }

    fn stopped(&mut self, stop: Stop) -> io::Result<()> {
        self.is_judged = true;
        if stop.findings.is_empty() {
            let (time, places) = (self.began.elapsed().as_secs_f64(), places(&self.debugger));
            let state = if stop.focus.is_some() {
                "Its kernels were not stuck, only slow"
            } else {
                "It was busy or waiting on the host"
            };
            self.problem(format!(
                "The program was ended after {time:.1} s. {state}: {places}. Give it more time with `--timeout`."
            ));
        }
        stop.findings.into_iter().for_each(|finding| self.add(finding));
        if let Some(path) = &self.arguments.save {
            match self.debugger.save_dump(path, !self.arguments.no_memory, DUMP_LIMIT) {
                Ok(_) => self.report.remarks.push(format!("The dump is in {}.", path.display())),
                Err(error) => self.problem(error.to_string()),
            }
        }
        if matches!(stop.reason, Reason::Fault(_)) && self.debugger.resume_with_error().is_ok() {
            return self.alarm.set(LAST_WORDS);
        }
        self.debugger.kill();
        Ok(())
    }

    fn ended(&mut self, code: i32) {
        let exit = self.debugger.own_exit();
        self.report.exit_code = exit.map(|_| code);
        match (exit, self.debugger.why_unwatched().map(String::from)) {
            _ if self.is_judged => {}
            (None, _) => self.problem(self.warnings.join(" ")),
            (Some(Exit::Signal(number)), _) => {
                let name = signal_name(number);
                let summary = format!("The program was ended by {name}, with no fault on the GPU");
                self.add(Finding { kind: "host-signal", summary, ..Finding::default() });
            }
            (_, Some(why)) => self.problem(format!("Nothing was checked. {why}")),
            _ if !self.report.causes.is_empty() => {}
            (Some(Exit::Code(0)), _) => {
                self.report.remarks.push("No fault, hang or failed CUDA call. The program exited with status 0.".into())
            }
            _ => self.problem(format!(
                "The program exited with status {code}, with no fault, hang or failed CUDA call to explain it."
            )),
        }
    }

    fn follow(&mut self, output: &mut dyn Write) -> io::Result<()> {
        loop {
            self.debugger.advance(&Unattended);
            if self.alarm.has_rung() && (self.is_judged || self.debugger.pause().is_err()) {
                self.debugger.kill();
            }
            while let Some(event) = self.debugger.next_event() {
                match event {
                    // A reader that has gone must not cost the verdict.
                    Event::Output(Stream::Stdout, text) => drop(output.write_all(text.as_bytes())),
                    Event::Output(Stream::Stderr, text) => drop(io::stderr().write_all(text.as_bytes())),
                    Event::Found(finding) => self.add(*finding),
                    Event::Stopped(stop) => self.stopped(stop)?,
                    Event::Warning(text) => self.warnings.push(text),
                    Event::Exited(code) => {
                        self.ended(code);
                        return Ok(());
                    }
                    Event::Note(_) | Event::Breakpoint(_) => {}
                }
            }
            self.debugger.wait(self.alarm.bell.as_fd());
        }
    }
}

/// What the program prints on its standard output goes to `output`.
pub fn examine(arguments: &Arguments, output: &mut dyn Write) -> io::Result<Report> {
    let (debugger, report) = Default::default();
    let mut run = Run {
        arguments,
        debugger,
        report,
        alarm: Alarm::new()?,
        began: Instant::now(),
        is_judged: false,
        warnings: Vec::new(),
    };
    let command =
        Command { program: (&arguments.program[0]).into(), args: arguments.program[1..].into(), ..Command::default() };
    run.debugger.set_techniques(Techniques { device_conditions: false, late_attach: arguments.late_attach });
    match run
        .debugger
        .launch(&command, true, SourceMap::default(), &Unattended)
        .and_then(|()| run.debugger.start(false))
    {
        Ok(()) => {
            arguments.timeout.map(|time| run.alarm.set(time)).transpose()?;
            run.follow(output)?;
        }
        Err(error) => run.problem(error.to_string()),
    }
    Ok(run.report)
}
