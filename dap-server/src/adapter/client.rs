//! The client: how it counts lines and spells paths, and the way to it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cudap_debugger::text::{file_name, printable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tokio::sync::mpsc;

use crate::protocol::events::Category;
use crate::protocol::{Event, Outgoing, arguments, types};

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Clone)]
pub struct Client {
    outgoing: mpsc::Sender<Outgoing>,
    /// What to take off a line number that counts from 1.
    line_shift: u32,
    pub first_column: u32,
    uses_uris: bool,
    pub shows_progress: bool,
    /// Whether it can be told to fetch again what it shows.
    pub refreshes: bool,
}

impl Client {
    pub fn new(outgoing: mpsc::Sender<Outgoing>) -> Self {
        Self { outgoing, line_shift: 0, first_column: 1, uses_uris: false, shows_progress: false, refreshes: false }
    }

    pub fn introduce(&mut self, arguments: &arguments::Initialize) {
        self.line_shift = (arguments.lines_start_at1 == Some(false)).into();
        self.first_column = (arguments.columns_start_at1 != Some(false)).into();
        self.uses_uris = arguments.path_format.as_deref() == Some("uri");
        self.shows_progress = arguments.supports_progress_reporting == Some(true);
        self.refreshes = arguments.supports_invalidated_event == Some(true);
    }

    /// Waits while the client is slow to read. If it has gone, the server is shutting down anyway.
    pub fn send(&self, message: Outgoing) {
        let _ = self.outgoing.blocking_send(message);
    }

    pub fn event(&self, event: Event) {
        self.send(Outgoing::Event(event));
    }

    /// Prints one line of cudap's own in the client's console.
    pub fn say(&self, category: Category, text: &str) {
        self.event(Event::Output { category, output: printable(text) + "\n" });
    }

    pub fn line_out(&self, line: u32) -> u32 {
        line.saturating_sub(self.line_shift)
    }

    pub fn line_in(&self, line: u32) -> u32 {
        line.saturating_add(self.line_shift)
    }

    pub fn path_in(&self, text: &str) -> PathBuf {
        text.strip_prefix("file://")
            .map_or(text.into(), |uri| OsString::from_vec(percent_decode_str(uri).collect()).into())
    }

    pub fn source(&self, path: &Path) -> types::Source {
        let text = match self.uses_uris {
            true => format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_URI)),
            false => path.to_string_lossy().into(),
        };
        types::Source { name: file_name(path).into(), path: text }
    }
}
