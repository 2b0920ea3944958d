//! Where the answers go: text as it comes, or one JSON object when a command has ended.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use cudap_debugger::backend::host::Streams;
use cudap_debugger::text::printable_json;
use cudap_service::console::{Listing, StopReport};
use nix::errno::Errno;
use nix::libc::{PIPE_BUF, SIGPIPE};
use nix::poll::{PollFd, PollFlags, poll};
use serde_json::{Map, Value, json};

use super::progress::Progress;
use super::script::Line;
use super::signals::Signals;
use super::text::{Colour, Style};

/// How long a write waits for its reader before it looks whether cudap is to end, in milliseconds.
const WRITE_PATIENCE: u8 = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Text,
    Json,
}

/// The object of the command that is under way.
#[derive(Default)]
struct Answer {
    lines: Vec<String>,
    warnings: Vec<String>,
    fields: Map<String, Value>,
}

pub(super) struct Output {
    stdout: File,
    format: Format,
    answer: Option<Answer>,
    signals: Arc<Signals>,
    pub(super) progress: Progress,
    /// Why standard output takes no more.
    pub(super) failure: Option<io::Error>,
}

impl Output {
    pub(super) fn new(stdout: File, format: Format, signals: Arc<Signals>, progress: Progress) -> Self {
        Self { stdout, format, answer: None, signals, progress, failure: None }
    }

    pub(super) fn program_streams(&self) -> io::Result<Streams> {
        match self.format {
            Format::Text => Streams::sharing_terminal(self.stdout.as_fd()),
            Format::Json => Streams::sharing_terminal(io::stderr().as_fd()),
        }
    }

    /// A reader that has stalled must not keep cudap from detaching when it is told to end.
    fn write(&self, file: BorrowedFd, lines: &[String]) -> io::Result<()> {
        self.progress.clear();
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let written = match poll(&mut [PollFd::new(file, PollFlags::POLLOUT)], WRITE_PATIENCE) {
                Ok(1..) => nix::unistd::write(file, &rest[..rest.len().min(PIPE_BUF)]),
                _ if self.signals.ending().is_some() => break,
                _ => continue,
            };
            match written {
                Ok(count) => rest = &rest[count..],
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn write_stdout(&mut self, lines: &[String]) {
        if let Err(error) = self.write(self.stdout.as_fd(), lines) {
            self.signals.end(SIGPIPE);
            self.failure.get_or_insert(error);
        }
    }

    fn write_stderr(&self, render: impl FnOnce(Style) -> Vec<String>) {
        let _ = self.write(io::stderr().as_fd(), &render(Style::of(io::stderr())));
    }

    fn show(&mut self, render: impl FnOnce(Style) -> Vec<String>) {
        match (&mut self.answer, self.format) {
            (Some(answer), _) => answer.lines.extend(render(Style::default())),
            (None, Format::Json) => self.write_stderr(render),
            (None, Format::Text) => self.write_stdout(&render(Style::of(&self.stdout))),
        }
    }

    /// Adds a field to the command's object.
    pub(super) fn field(&mut self, name: &str, value: impl FnOnce() -> Value) {
        if let Some(answer) = &mut self.answer {
            answer.fields.insert(name.into(), value());
        }
    }

    pub(super) fn text(&mut self, text: &str) {
        self.show(|style| Vec::from_iter((!text.is_empty()).then(|| style.paint(None, text))));
    }

    /// Ends the line on which the terminal has echoed Ctrl-C.
    pub(super) fn after_interrupt(&mut self) {
        let _ = super::terminal::is_capable(io::stderr()).then(|| io::stderr().write_all(b"\n"));
    }

    pub(super) fn warning(&mut self, text: &str) {
        match &mut self.answer {
            Some(answer) => answer.warnings.push(text.into()),
            None => self.write_stderr(|style| vec![style.paint(Colour::Yellow, text)]),
        }
    }

    pub(super) fn listing(&mut self, listing: &Listing) {
        self.show(|style| style.listing(listing));
        match listing {
            Listing::Frames(frames, notice) => {
                self.field("frames", || json!(frames));
                if notice.is_some() {
                    self.field("truncated", || json!(true));
                }
            }
            Listing::Frame(frame, _) => self.field("frame", || json!(frame)),
            Listing::Variables(variables) => self.field("variables", || json!(variables)),
            Listing::Value(value, _) => self.field("value", || json!(value)),
            Listing::Source(_) => {}
        }
    }

    pub(super) fn stop(&mut self, stop: &StopReport) {
        self.show(|style| style.stop(stop));
        stop.notices.iter().for_each(|notice| self.warning(notice));
        let StopReport { kind, headline, breakpoints, frames, changed, .. } = stop;
        self.field("stop", || {
            json!({"reason": kind, "description": headline, "breakpoints": breakpoints, "frames": frames, "changed": changed})
        });
    }

    pub(super) fn begin_command(&mut self) {
        self.answer = (self.format == Format::Json).then(Answer::default);
    }

    pub(super) fn end_command(&mut self, line: &Line, error: Option<&str>) {
        self.progress.clear();
        let Some(Answer { lines, warnings, mut fields }) = self.answer.take() else {
            let origin = line.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
            let text = error.map(|error| format!("{origin}{error}"));
            return self.write_stderr(|style| text.iter().map(|text| style.paint(Colour::Red, text)).collect());
        };
        let all = [("command", json!(line.text)), ("ok", json!(error.is_none())), ("output", json!(lines.join("\n")))];
        fields.extend(all.map(|(name, value)| (name.into(), value)));
        fields.extend(error.map(|error| ("error".into(), json!(error))));
        fields.extend((!warnings.is_empty()).then(|| ("warnings".into(), json!(warnings))));
        self.write_stdout(&[printable_json(&Value::Object(fields).to_string())]);
    }
}
