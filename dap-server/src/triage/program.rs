//! Running a program until it ends, faults or is out of time, for triage or for the memory checker.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use cudap_debugger::breakpoints::{Kernels, SourceMap};
use cudap_debugger::console::DUMP_LIMIT;
use cudap_debugger::control::{
    COMPANY_WARNING, Checks, Debugger, Event, MemorySettings, Reason, Stop, Techniques, UNCLEAN_WARNING,
};
use cudap_debugger::diagnose::Finding;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::target::host::{self, Command, Exit, Stream, signal_name};
use cudap_debugger::task::Unattended;
use cudap_debugger::text::file_name;
use nix::sys::signal::{Signal, kill};

use super::children::{Deputy, recall};
use super::dumps::places;
use super::report::{Origin, Report};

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
        for signal in crate::signals::fatal() {
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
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

/// What to run, and how.
#[derive(Default)]
pub struct Job<'a> {
    /// The program and its arguments.
    pub program: &'a [OsString],
    /// Or else the process that is running it.
    pub process: Option<(HostThreadId, host::Origin)>,
    pub timeout: Option<Duration>,
    /// Where to save a fault or a hang, and whether with global memory.
    pub save: Option<(&'a Path, bool)>,
    pub late_attach: bool,
    pub checks: Checks,
    pub kernels: Kernels,
}

struct Run<'a> {
    job: Job<'a>,
    is_suppressed: &'a mut dyn FnMut(&Finding) -> bool,
    debugger: Debugger,
    report: Report,
    alarm: Alarm,
    began: Instant,
    /// Whether the verdict is in, so that the program's end is no news.
    is_judged: bool,
    /// Whether the signal that will end it has been seen.
    has_crashed: bool,
    warnings: Vec<String>,
    deputies: Vec<Deputy>,
}

impl Run<'_> {
    fn add(&mut self, finding: Finding) {
        let origin = Origin { process: self.debugger.pid(), ..Origin::default() };
        match (self.is_suppressed)(&finding) {
            true => self.report.suppressed += 1,
            // An access that the checker has stopped may go on to fault.
            false if self.is_judged && self.job.checks.any() => self.report.add_unless_placed(finding, origin),
            false => self.report.add(finding, origin),
        }
        if !self.report.causes.is_empty() {
            self.report.note_failure();
        }
    }

    fn problem(&mut self, message: String) {
        self.report.problem(message);
    }

    fn stopped(&mut self, stop: Stop) -> io::Result<()> {
        if matches!(stop.reason, Reason::Stray | Reason::FailedCall(_) | Reason::Signal(_)) {
            // A program may well abort over the error of a fault.
            let is_news = !self.is_judged || !matches!(stop.reason, Reason::Signal(_));
            self.has_crashed |= matches!(stop.reason, Reason::Signal(_));
            stop.findings.into_iter().filter(|_| is_news).for_each(|finding| self.add(finding));
            // It fails only if the program has been ended meanwhile, which the next event says.
            let _ = self.debugger.resume();
            return Ok(());
        }
        self.is_judged = true;
        if stop.findings.is_empty() && self.debugger.is_guest() {
            self.describe_guest();
        } else if stop.findings.is_empty() && self.report.children.is_empty() {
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
        if let Some((path, with_memory)) = self.job.save {
            match self.debugger.save_dump(path, with_memory, DUMP_LIMIT) {
                Ok(_) => self.report.remarks.push(format!("The dump is in {}.", path.display())),
                Err(error) => self.problem(error.to_string()),
            }
        }
        if matches!(stop.reason, Reason::Fault(_)) && self.debugger.resume_with_error().is_ok() {
            return self.alarm.set(LAST_WORDS);
        }
        self.debugger.leave();
        Ok(())
    }

    /// Says what a program that was attached to is doing, when nothing is wrong with it.
    fn describe_guest(&mut self) {
        let stack = self.debugger.pid().and_then(|pid| self.debugger.host_stack(pid).ok()).unwrap_or_default();
        let frame = stack.iter().find(|frame| frame.is_users()).or(stack.first());
        let line =
            frame.and_then(|it| it.source.as_ref()).map(|it| format!(" at {}:{}", file_name(&it.file.path), it.line));
        let host = frame
            .map(|frame| format!(" Its first thread is in {}{}.", frame.name(), line.unwrap_or_default()))
            .unwrap_or_default();
        match self.debugger.code().map(|_| places(&self.debugger)) {
            Some(places) => self.report.remarks.push(format!("No fault or hang: {places}.{host} It runs on.")),
            None => {
                let why = self.warnings.first().cloned().unwrap_or("The process has not started CUDA.".into());
                self.problem(format!("Nothing was checked. {why}{host}"))
            }
        }
    }

    /// Takes in the reports on the children, who get `grace` to end.
    fn hear_children(&mut self, grace: Duration) {
        for (child, account) in recall(std::mem::take(&mut self.deputies), grace) {
            let messages = account.list("problems").iter().filter_map(|problem| problem["message"].as_str());
            messages.for_each(|message| self.problem(format!("In {child}: {message}")));
            self.report.suppressed += account.json["suppressed"].as_u64().unwrap_or(0);
            self.report.children.push((child, account));
        }
    }

    fn ended(&mut self, code: i32) {
        let exit = self.debugger.own_exit();
        if exit.is_some() && code != 0 {
            self.report.note_failure();
        }
        self.hear_children(LAST_WORDS);
        self.report.exit_code = exit.map(|_| code);
        let has_checked = self.job.checks.any() && self.debugger.why_unwatched().is_none();
        self.report.reach = has_checked.then(|| self.debugger.reach().clone());
        let sought = if has_checked { "finding" } else { "fault, hang or failed CUDA call" };
        match (exit, self.debugger.why_unwatched().map(String::from)) {
            _ if self.is_judged && (self.report.status() != 0 || code == 0) || self.has_crashed => {}
            (_, Some(_)) if self.report.first_failure().is_some() || code == 0 && !self.report.children.is_empty() => {}
            (None, _) if self.is_judged => self.problem("The program could not go on after a suppressed fault.".into()),
            (None, _) => self.problem(self.warnings.join(" ")),
            (Some(Exit::Signal(number)), _) => {
                let name = signal_name(number);
                let summary = format!("The program was ended by {name}, with no fault on the GPU");
                self.add(Finding { kind: "host-signal", summary, ..Finding::default() });
            }
            (_, Some(why)) if self.report.children.is_empty() => self.problem(format!("Nothing was checked. {why}")),
            _ if !self.report.causes.is_empty() => {}
            _ if self.debugger.breakpoints().has_only_other_kernels() => {
                self.problem("No kernel that was loaded is among those of `--kernels`. Check its spelling.".into())
            }
            (Some(Exit::Code(0)), _) => {
                self.report.remarks.push(format!("No {sought}. The program exited with status 0."))
            }
            _ => self.problem(format!("The program exited with status {code}, with no {sought} to explain it.")),
        }
    }

    fn follow(&mut self, output: &mut dyn Write) -> io::Result<()> {
        loop {
            self.debugger.advance(&Unattended);
            if self.alarm.has_rung() {
                self.hear_children(Duration::ZERO);
                if self.is_judged || self.debugger.pause().is_err() {
                    self.debugger.leave();
                }
            }
            while let Some(event) = self.debugger.next_event() {
                match event {
                    // A reader that has gone must not cost the verdict.
                    Event::Output(Stream::Stdout, text) => drop(output.write_all(text.as_bytes())),
                    Event::Output(Stream::Stderr, text) => drop(io::stderr().write_all(text.as_bytes())),
                    Event::Found(finding) => self.add(*finding),
                    Event::Stopped(stop) => self.stopped(stop)?,
                    Event::Warning(text) if text == COMPANY_WARNING => self.report.remarks.push(text),
                    Event::Warning(text) => self.warnings.push(text),
                    Event::Exited(code) => {
                        self.ended(code);
                        return Ok(());
                    }
                    Event::Detached => {
                        let trouble =
                            self.warnings.iter().filter(|it| it.starts_with(UNCLEAN_WARNING) || !self.is_judged);
                        trouble.for_each(|text| self.report.problem(text.clone()));
                        return Ok(());
                    }
                    Event::Child(child) => match Deputy::start(child.clone()) {
                        Ok(deputy) => self.deputies.push(deputy),
                        Err(error) => {
                            self.debugger.decline_child(child.pid);
                            self.problem(format!("No cudap could be started for {child}: {error}."));
                        }
                    },
                    Event::Note(_) | Event::Breakpoint(_) => {}
                }
            }
            self.debugger.wait(self.alarm.bell.as_fd());
        }
    }
}

/// What the program prints on its standard output goes to `output`.
pub fn examine<'a>(
    mut job: Job<'a>,
    is_suppressed: &'a mut dyn FnMut(&Finding) -> bool,
    output: &mut dyn Write,
) -> io::Result<Report> {
    let (mut debugger, report) = (Debugger::default(), Report::default());
    let (program, args) =
        job.program.split_first().map(|(program, args)| (program.into(), args.into())).unwrap_or_default();
    let (command, process) = (Command { program, args, ..Command::default() }, job.process);
    debugger.follow_children(true);
    debugger.set_techniques(Techniques { device_conditions: false, late_attach: job.late_attach });
    debugger.expect_no_user();
    debugger.set_memory(MemorySettings { checks: job.checks, ..MemorySettings::default() });
    let (kernels, timeout) = (std::mem::take(&mut job.kernels), job.timeout);
    let (alarm, began) = (Alarm::new()?, Instant::now());
    let mut run = Run {
        job,
        is_suppressed,
        debugger,
        report,
        alarm,
        began,
        is_judged: false,
        has_crashed: false,
        warnings: Vec::new(),
        deputies: Vec::new(),
    };
    let is_stopped = |(pid, origin): &(_, _)| {
        *origin == host::Origin::Attached && host::status_field(*pid, "State").is_some_and(|it| it.starts_with('T'))
    };
    let stopped = process.filter(is_stopped);
    let started = run.debugger.set_kernels(kernels, false);
    match started
        .and_then(|()| match process {
            Some((pid, origin)) => run.debugger.attach_to(pid, origin, SourceMap::default(), &Unattended),
            None => run.debugger.launch(&command, true, SourceMap::default(), &Unattended),
        })
        .and_then(|()| run.debugger.start(false))
    {
        Ok(()) => {
            timeout
                .or(run.debugger.is_guest().then_some(Duration::ZERO))
                .map(|time| run.alarm.set(time))
                .transpose()?;
            run.follow(output)?;
            if stopped.is_some_and(|(pid, _)| kill(pid.into(), Signal::SIGSTOP).is_ok()) {
                run.report.remarks.push(
                    "A signal had stopped the process. It ran while it was looked at, and is stopped again.".into(),
                );
            }
        }
        Err(error) => run.problem(error.to_string()),
    }
    Ok(run.report)
}
