//! What a visitor and a monitor send each other, as lines of JSON.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::VisitError;
use crate::console::News;

/// The visitor's options. Its paths are absolute.
#[derive(Default, Serialize, Deserialize)]
pub struct VisitSettings {
    /// Its working folder.
    pub folder: OsString,
    /// Each folder of the build, and where that is now.
    pub source_map: Vec<(OsString, OsString)>,
    /// More folders to search for sources.
    pub source_folders: Vec<OsString>,
    /// Whether conditions are evaluated on the GPU where they can be.
    pub device_conditions: bool,
}

/// From the visitor. Each but the last two gets a [`Message::Result`].
#[derive(Serialize, Deserialize)]
pub(in crate::batch) enum Request {
    /// The first one.
    Open(VisitSettings),
    Command(String),
    Completions(String),
    Repeated(String),
    StoppedProcess,
    EndProgram,
    Interrupt,
    /// Gives up the request that is being served.
    Cancel,
}

/// From the monitor.
#[derive(Serialize, Deserialize)]
pub(in crate::batch) enum Message {
    /// What the [`PromptTarget`](crate::console::PromptTarget) method of the last request has returned.
    Result(serde_json::Value),
    /// What that request is doing, and how much of how much is done.
    Progress(String, u64, u64),
    Activity(Option<String>),
    News(News),
    /// The last one, unless the visitor has left.
    End(VisitError),
}

pub(in crate::batch) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())
}

/// What comes from `stream`, until it ends or has something else.
pub(in crate::batch) fn receive<T: DeserializeOwned>(stream: UnixStream) -> impl Iterator<Item = T> {
    BufReader::new(stream).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}
