//! What the console shows at a stop.

use cudap_debugger::breakpoints::Request;
use cudap_debugger::control::Stop;
use cudap_debugger::task::Task;
use cudap_debugger::value::{Radix, display};
use serde::{Deserialize, Serialize};

use super::command::split_format;
use super::disassembly::instruction_line;
use super::reply::{FrameSummary, SourceLines};
use crate::session::{AutoDisplay, ConsoleBreakpoint, FrameValues};
use crate::values::Item;
use crate::{Error, FrameRef, Refusal, Session, StopKind};

/// A stop, for a front end that has no views.
#[derive(Serialize, Deserialize)]
pub struct StopReport {
    /// Why the program has stopped.
    pub kind: StopKind,
    /// The same in words, with the breakpoint's number.
    pub headline: String,
    /// The numbers of the breakpoints that it is at.
    pub breakpoints: Vec<u32>,
    /// The innermost frame, and after it the first that has a source file, if that is another.
    pub frames: Vec<FrameSummary>,
    /// The lines around that of the last of those frames.
    pub source: SourceLines,
    /// After a step by instruction: the next one.
    pub instruction: Option<String>,
    /// Whether the last stop was in another thread.
    pub is_in_other_thread: bool,
    /// Whether the last stop was in another function, call or thread.
    pub has_moved: bool,
    /// The variables that were different at the last stop.
    pub changed: Vec<ChangedValue>,
    /// What the user should know of the source files.
    pub notices: Vec<String>,
    /// The lines of [`Session::values_at_stop`].
    pub values: Vec<String>,
}

/// A variable that has changed from one stop to the next.
#[derive(Serialize, Deserialize)]
pub struct ChangedValue {
    /// Its name.
    pub name: String,
    /// What it was, if it had a value.
    pub old: Option<String>,
    /// What it is.
    pub new: String,
}

impl Session {
    /// Describes the stop that the program has just made. The next one is compared with it.
    pub(super) fn report_stop(&mut self, stop: &Stop, task: &dyn Task) -> StopReport {
        let summary = self.summarize(stop);
        let text = summary.message.unwrap_or_else(|| stop.description.clone());
        let titles: Vec<_> = self.breakpoints_hit().iter().map(|it| it.title()).collect();
        let mut report = StopReport {
            kind: summary.kind,
            headline: match text.strip_prefix("Breakpoint") {
                _ if titles.is_empty() => text,
                Some(rest) => format!("{}{rest}", titles.join(", ")),
                None => format!("{}: {text}", titles.join(", ")),
            },
            breakpoints: self.breakpoints_hit().iter().map(|it| it.number).collect(),
            frames: Vec::new(),
            source: SourceLines::default(),
            instruction: None,
            is_in_other_thread: true,
            has_moved: true,
            changed: Vec::new(),
            notices: Vec::new(),
            values: self.values_at_stop(task),
        };
        let before = self.console.last_stop.take();
        let Ok(top) = self.selected_frame() else { return report };
        let sources = self.sources_of(&top);
        let shown = sources.iter().position(|it| it.as_ref().is_some_and(|it| it.path.is_file())).unwrap_or(0);
        let (frame, source) = self.frame_with_source(&top.at(shown));
        report.frames = (shown > 0).then(|| self.summarize_frame(&top, &sources)).into_iter().chain([frame]).collect();
        report.source = source;
        let notices = self.source_notices(&sources).into_iter().map(|notice| notice.to_string());
        report.notices = notices.filter(|notice| self.console.notices.insert(notice.clone())).collect();
        let pc = top.pc_of(0).filter(|_| std::mem::take(&mut self.console.shows_instruction));
        report.instruction = pc.map(|pc| self.instruction_at(pc, &top, task).unwrap_or(format!("=> {pc:#x}")));
        report.is_in_other_thread = before.as_ref().is_none_or(|before| before.thread != top.thread);
        let now = self.values_in(&top.at(shown));
        let is_same = |it: &FrameValues| {
            (it.thread, &it.function, &it.callers) == (now.thread, &now.function, &now.callers) && it.depth == now.depth
        };
        // A function breakpoint is at the start of a call, even if the last was made from the same place.
        let is_new_call = self.breakpoints_hit().iter().any(|it| matches!(it.request, Request::Function(_)));
        if let Some(before) = before.filter(is_same).filter(|_| !is_new_call) {
            let change = |(name, new): &(String, String)| {
                let old = before.values.iter().find(|(own, _)| own == name).map(|(_, old)| old.clone());
                (old.as_ref() != Some(new)).then(|| ChangedValue { name: name.clone(), old, new: new.clone() })
            };
            (report.has_moved, report.changed) = (false, now.values.iter().filter_map(change).collect());
        }
        self.console.last_stop = Some(now);
        report
    }

    /// The instruction at `address`, marked if `frame` is at it.
    fn instruction_at(&mut self, address: u64, frame: &FrameRef, task: &dyn Task) -> Result<String, Error> {
        let (pc, line) = self.instructions(address..u64::MAX, 1, task)?.pop().ok_or(Refusal::NoCode(address))?;
        let start = self.function_around(pc).map(|function| function.start);
        Ok(instruction_line(pc, &line, start, frame.pc_of(frame.index)))
    }

    fn values_in(&self, frame: &FrameRef) -> FrameValues {
        let has_value = |item: &Item| matches!(item, Item::Value(it) if it.value.location.missing().is_none());
        let variables = self.variables_of(frame).unwrap_or_default().into_iter().filter(|it| has_value(&it.item));
        let values = variables.map(|it| self.in_brief(it.name, it.item)).map(|it| (it.name, it.value)).collect();
        let call = |index| {
            let pc = frame.pc_of(index).filter(|pc| Some(*pc) != frame.pc_of(frame.index));
            (frame.line_of(index).map(|source| source.line), pc)
        };
        FrameValues {
            thread: frame.thread,
            function: frame.function(),
            callers: (frame.index + 1..frame.stack_depth()).map(call).collect(),
            depth: frame.call_depth(),
            values,
        }
    }

    /// The lines that commands have asked for at this stop: the result of a `finish`, what a watchpoint has seen, and
    /// each `display` that has a value here.
    pub fn values_at_stop(&mut self, task: &dyn Task) -> Vec<String> {
        let watched: Vec<_> = self.breakpoints_hit().iter().filter_map(|it| self.watched_values(it)).collect();
        let is_wanted = self.returned().is_some() || !watched.is_empty() || !self.console.displays.is_empty();
        let Some(Ok(frame)) = is_wanted.then(|| self.selected_frame()) else { return Vec::new() };
        let mut lines = Vec::new();
        match self.returned() {
            Some(Ok(value)) => {
                let item = Item::Value(value);
                let name = if self.console.is_terminal { format!("{} = ", self.record(&item)) } else { String::new() };
                lines.push(format!("Value returned is {name}{}", self.in_full(String::new(), item, &frame).value));
            }
            Some(Err(why)) => lines.push(format!("No returned value can be shown, since {why}.")),
            None => {}
        }
        lines.extend(watched);
        lines.extend(self.console.displays.clone().iter().filter_map(|it| self.display_line(it, &frame, task).ok()));
        lines
    }

    /// What the access that has stopped a host thread has done to the value that `watchpoint` is on.
    fn watched_values(&self, watchpoint: &ConsoleBreakpoint) -> Option<String> {
        let (stop, value) = (self.inspect().stop().ok()?, watchpoint.watched.as_ref()?);
        let access = stop.accesses.iter().find(|access| Some(access.id) == watchpoint.id)?;
        let view = self.inspect().host_view(stop.host.as_ref()?.thread).ok()?;
        let [old, new] = [&access.old, &access.new].map(|bytes| display(value, &bytes.over(&view), Radix::Decimal));
        Some(if new == old { format!("Value = {new}") } else { format!("Old value = {old}\nNew value = {new}") })
    }

    pub(super) fn display_line(
        &mut self,
        display: &AutoDisplay,
        frame: &FrameRef,
        task: &dyn Task,
    ) -> Result<String, Error> {
        let (format, text) = split_format(&display.expression);
        if format == "i" {
            let address = self.address_of(text, Some(frame), task)?.address.offset;
            return Ok(format!("{}: {}", display.number, self.instruction_at(address, frame, task)?));
        }
        let item = self.evaluate_as(text, format, frame, Radix::Decimal, task)?.item;
        Ok(format!("{}: {}", display.number, self.in_full(display.expression.clone(), item, frame)))
    }
}
