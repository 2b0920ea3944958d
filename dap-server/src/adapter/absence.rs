//! Under `cudap serve`: keeping a run while its client is away, and giving it to the one that comes back.

use std::collections::VecDeque;

use cudap_debugger::breakpoints::Group;
use cudap_debugger::control;
use serde::Deserialize;
use serde_json::Value;

use super::{Adapter, Error};
use crate::protocol::arguments::Ignored;
use crate::protocol::events::Category;
use crate::protocol::{Event, Inbound, Request};

/// What the new client has said and heard before its `launch`, which another cudap has answered.
#[derive(Deserialize)]
pub struct Rejoin {
    /// How many messages it has had.
    heard: i64,
    said: Vec<Value>,
}

/// How many pieces of output are kept.
const MAX_HISTORY: usize = 1000;

/// What the run has printed, and how it has ended. Nobody knows how much of that a client got before it dropped out.
#[derive(Default)]
pub struct History {
    events: VecDeque<Event>,
    is_cut: bool,
}

impl History {
    pub fn note(&mut self, event: &Event) {
        self.events.push_back(match *event {
            Event::Output { category, ref output } => Event::Output { category, output: output.clone() },
            Event::Exited { exit_code } => Event::Exited { exit_code },
            Event::Terminated {} => Event::Terminated {},
            _ => return,
        });
        self.is_cut |= self.events.len() > MAX_HISTORY && self.events.pop_front().is_some();
    }
}

impl Adapter {
    /// It is refused if there is nothing worth keeping.
    pub(super) fn away(&mut self, _: Ignored) -> Result<(), Error> {
        self.debugger.pid().ok_or(control::Error::NotStarted)?;
        self.setup.is_left = true;
        Ok(())
    }

    /// It has no answer.
    pub(super) fn rejoin(&mut self, request: Request) {
        let Ok(Rejoin { heard, said }) = serde_json::from_value(request.arguments) else { return };
        self.setup.start_over();
        self.view = Default::default();
        for message in said {
            if let Ok(Inbound::Request(request)) = Inbound::parse(message.to_string().as_bytes()) {
                self.serve(request);
            }
        }
        self.client.come_back(heard);
    }

    /// For a new client that is ready. `stale` has the breakpoints of the last one that it has not set again.
    pub(super) fn welcome_back(&mut self, stale: Vec<Group>) {
        stale.iter().for_each(|group| drop(self.debugger.set_breakpoints(group, Vec::new(), &self.job)));
        let History { events, is_cut } = self.client.history.take();
        let cut = if is_cut { " The start of its output is left out." } else { "" };
        self.client.say(Category::Console, &format!("This is the run that was kept when the connection dropped.{cut}"));
        // What is said again is noted again.
        self.client.history.replace(History { is_cut, ..History::default() });
        self.announce_process();
        self.after_response.extend(events);
        self.setup.repeats_stop = true;
    }
}
