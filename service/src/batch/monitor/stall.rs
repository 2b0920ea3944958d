//! Watching for work that does not end: `--stall`, and the second look at a process that waits for other ranks.
//!
//! The watch only reads memory. The program is stopped once a collective is overdue or it has queued nothing for as long.

use std::io;
use std::time::{Duration, Instant};

use cudap_debugger::control::Stop;
use cudap_debugger::diagnose::{FindingKind, Observation};

use super::Monitor;
use crate::batch::dumps::thread_positions;
use crate::batch::inputs::{HangCheck, Input};
use crate::batch::query::{self, Depth};
use crate::batch::workers::Stage;
use crate::batch::{Results, local_ranks, observation};
use crate::report::{ObservationRecord, Stall, WaitRecord, duration};

/// How often the watch reads: this many times within its limit, and within these bounds.
const TICKS: u32 = 8;
const TICK: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// How many observations a report keeps.
const MAX_OBSERVATIONS: usize = 64;

/// Tells when a value has stayed the same for a time.
struct Unchanged<T> {
    value: T,
    since: Instant,
    /// How long it is to have stayed so when it is next due. None if it is not to be due again.
    due: Option<Duration>,
}

impl<T: PartialEq + Default> Unchanged<T> {
    fn new(limit: Duration) -> Self {
        Self { value: T::default(), since: Instant::now(), due: Some(limit) }
    }

    /// Takes the present value, and says whether it has changed.
    fn update(&mut self, value: T, limit: Duration) -> bool {
        let has_changed = value != self.value;
        if has_changed {
            *self = Self { value, ..Self::new(limit) };
        }
        has_changed
    }

    fn postpone(&mut self, time: Duration) {
        self.due = Some(self.since.elapsed() + time);
    }

    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| self.since.elapsed() >= due)
    }
}

pub(super) struct StallWatch {
    limit: Duration,
    /// The work that the program gives its GPU. When that pauses, its kernels are checked.
    activity: Unchanged<u64>,
    /// Its collectives, or with none recorded that same work. When those pause, its place is noted for ranks that wait.
    collectives: Unchanged<u64>,
    /// The time of the observation that has been kept in this pause.
    noted_ms: Option<u64>,
    /// When the overdue wait began that has been looked at.
    examined_ms: Option<u64>,
    /// The wait that has been reported and has not ended.
    reported: Option<ObservationRecord>,
    /// How many hangs the user has been told of.
    hangs: usize,
    /// Until when it does nothing.
    rests_until: Option<Instant>,
}

/// Why the watch has the program stopped.
enum Look {
    /// A wait is overdue, or it has queued nothing for as long.
    Check,
    /// Other ranks may be waiting for it, and would want to know where it is.
    Place,
}

impl StallWatch {
    pub(super) fn new(limit: Duration) -> Self {
        let (activity, collectives) = (Unchanged::new(limit), Unchanged::new(limit));
        Self {
            limit,
            activity,
            collectives,
            noted_ms: None,
            examined_ms: None,
            reported: None,
            hangs: 0,
            rests_until: None,
        }
    }

    /// For a program that a user has kept stopped: gives it the whole limit to get on.
    pub(super) fn rest(&mut self) {
        (self.rests_until, self.examined_ms) = (Instant::now().checked_add(self.limit), None);
    }

    /// Takes a reading. Gives the wait that has been reported, if that has just ended.
    fn update(&mut self, seen: &Observation, now: &ObservationRecord) -> Option<WaitRecord> {
        self.activity.update(seen.activity, self.limit);
        let begun = seen.reached.values().copied().reduce(u64::wrapping_add);
        if self.collectives.update(begun.unwrap_or(seen.activity), self.limit) {
            self.noted_ms = None;
        }
        let began_ms = |it: &ObservationRecord| it.wait.as_ref().map(|wait| wait.since_ms);
        self.reported.take_if(|reported| began_ms(reported) != began_ms(now))?.wait
    }

    /// The look that this reading calls for, which is then not due again for a while.
    fn take_due_look(&mut self, seen: &Observation, now: &ObservationRecord) -> Option<Look> {
        // A receive may be begun long before its data is needed.
        let is_quiet = self.activity.since.elapsed() >= self.limit;
        let needs_check = match &now.wait {
            Some(wait) if self.examined_ms != Some(wait.since_ms) => {
                wait.overdue && (wait.sequence.is_some() || is_quiet)
            }
            _ => self.reported.is_none() && seen.may_be_on_gpu && self.activity.is_due(),
        };
        if needs_check {
            self.examined_ms = now.overdue().map(|wait| wait.since_ms);
            self.activity.postpone(self.limit);
            return Some(Look::Check);
        }
        (now.rank.is_some() && now.wait.is_none() && self.collectives.is_due()).then(|| {
            self.collectives.postpone(self.limit);
            Look::Place
        })
    }

    /// Whether `results` have a hang that they did not have at the last call.
    pub(super) fn is_news(&mut self, results: &Results) -> bool {
        let own = results.findings().filter(|finding| finding.kind == FindingKind::Hang).count();
        let count = own + results.collective_hangs().len();
        count > std::mem::replace(&mut self.hangs, count)
    }
}

impl Monitor<'_> {
    pub(super) fn record(&self, seen: &Observation) -> Option<ObservationRecord> {
        Some(observation::record(self.pid()?, seen, self.job.stall))
    }

    /// What the program waits for at the stop of a check.
    pub(super) fn observe_at(&mut self, stop: &Stop) -> Option<ObservationRecord> {
        let seen = self.session.observe()?;
        Some(ObservationRecord { hang: stop.findings.first().map(|it| it.summary.clone()), ..self.record(&seen)? })
    }

    /// Keeps an observation of a rank. It replaces the one before, if nothing has happened since.
    pub(super) fn note(&mut self, mut seen: ObservationRecord) {
        if seen.rank.is_none() && seen.wait.is_none() {
            return;
        }
        let (all, noted_ms) = (&mut self.results.observations, self.stall.as_mut().map(|it| &mut it.noted_ms));
        let noted_ms = noted_ms.and_then(|time| time.replace(seen.time_ms));
        let is_outdated = |it: &mut ObservationRecord| {
            (it.process, Some(it.time_ms)) == (seen.process, noted_ms) && it.overdue().is_none()
        };
        if let Some(last) = all.extract_if(.., is_outdated).last().filter(|it| it.stack == seen.stack) {
            (seen.kernel, seen.hang) = (seen.kernel.or(last.kernel), seen.hang.or(last.hang));
        }
        let own = seen.process;
        all.push(seen);
        while all.len() > MAX_OBSERVATIONS {
            // What was seen with a wait that has been reported goes last.
            let is_of_hang = |it: &ObservationRecord| it.overdue().is_some() || it.process != own;
            all.remove(all[..all.len() - 1].iter().position(|it| !is_of_hang(it)).unwrap_or(0));
        }
    }

    pub(super) fn schedule_tick(&self) -> io::Result<()> {
        let interval = self.stall.as_ref().map_or(TICK[0], |watch| (watch.limit / TICKS).clamp(TICK[0], TICK[1]));
        self.inputs.sender.send_after(interval, Input::Tick)
    }

    pub(super) fn on_tick(&mut self) -> io::Result<()> {
        let seen = self.session.progress().filter(|_| !self.state.has_faulted && !self.state.is_detached);
        let Some((seen, now)) = seen.and_then(|seen| self.record(&seen).map(|record| (seen, record))) else {
            return if self.is_attached() { self.check_for_hang(HangCheck::Timeout) } else { Ok(()) };
        };
        match (self.is_attached(), &now.wait) {
            (false, _) => self.watch(&seen, &now)?,
            (true, Some(wait)) if wait.overdue => return self.check_for_hang(HangCheck::Timeout),
            (true, Some(wait)) if wait.group.is_none() => {}
            (true, _) => {
                self.results.withheld.iter_mut().for_each(|it| it.wait = None);
                self.detach();
                return self.drain_events();
            }
        }
        self.schedule_tick()
    }

    fn watch(&mut self, seen: &Observation, now: &ObservationRecord) -> io::Result<()> {
        let is_suspended = self.session.inspect().is_suspended();
        let Some(watch) = self.stall.as_mut().filter(|watch| !is_suspended && watch.rests_until < Some(Instant::now()))
        else {
            return Ok(());
        };
        let ended = watch.update(seen, now);
        let look = watch.take_due_look(seen, now);
        if let Some(wait) = ended {
            let time = duration(now.time_ms.saturating_sub(wait.since_ms));
            self.results.remarks.push(format!("The wait in {} has ended after {time}.", wait.operation));
            self.publish(Stage::Running);
        }
        look.map_or(Ok(()), |look| self.look(look))
    }

    /// Stops the host for a moment, and goes on from what its stack shows.
    fn look(&mut self, look: Look) -> io::Result<()> {
        let Some((seen, now)) = self.session.observe().and_then(|seen| self.record(&seen).map(|now| (seen, now)))
        else {
            return Ok(());
        };
        match look {
            Look::Check if now.overdue().is_some() => self.ask_other_ranks(now),
            Look::Check if seen.may_be_on_gpu && !now.waits_on_host() => self.check_for_hang(HangCheck::Stall),
            _ => {
                self.report(ObservationRecord { wait: None, ..now });
                Ok(())
            }
        }
    }

    fn report(&mut self, seen: ObservationRecord) {
        self.stall.iter_mut().for_each(|watch| watch.reported = seen.overdue().map(|_| seen.clone()));
        self.note(seen);
        self.publish(Stage::Running);
    }

    /// Takes the stop of a check that the watch has asked for.
    pub(super) fn on_stall_stop(&mut self, mut stop: Stop) {
        let (seen, places) = (self.observe_at(&stop), thread_positions(self.session.inspect()));
        let Some((watch, seen)) = self.stall.as_mut().zip(seen) else { return };
        let (quiet, is_hung) = (watch.activity.since.elapsed(), !stop.findings.is_empty());
        let (is_slow, is_overdue) =
            (seen.kernel.is_some() && seen.wait.is_none() && !is_hung, seen.overdue().is_some());
        let idle = format!("The program has queued no work for {}", duration(quiet.as_millis() as u64));
        // A kernel that makes progress now may get stuck later, and so may one that is queued behind it.
        watch.activity.due = (seen.kernel.is_some() && !is_hung).then_some(2 * quiet.max(watch.limit));
        if is_slow && !std::mem::replace(&mut self.state.was_slow, true) {
            self.results.remarks.push(format!("{idle}, but its kernels make progress: {places}. It runs on."));
        }
        stop.findings.iter_mut().for_each(|finding| finding.notes.push(format!("{idle}. It is left running.")));
        stop.findings.into_iter().for_each(|finding| self.add(finding));
        self.report(seen);
        if is_hung || is_overdue {
            self.save_dump(HangCheck::Stall.dump_limit());
        }
    }

    /// Asks the cudaps of this machine's other ranks where those are. They may be asking this one, so a thread does it.
    fn ask_other_ranks(&self, own: ObservationRecord) -> io::Result<()> {
        let (pid, sender) = (self.pid(), self.inputs.sender.clone());
        let ask = move || {
            let others = pid.into_iter().flat_map(local_ranks::others).filter_map(|it| query::observe(it, Depth::Host));
            sender.send(Input::Stalled(Box::new(own), others.flatten().collect()))
        };
        std::thread::Builder::new().spawn(ask).map(drop)
    }

    /// Reports the program's wait. The Debugger API is attached only if the ranks' own records leave its cause open.
    pub(super) fn on_stalled(&mut self, own: ObservationRecord, others: Vec<ObservationRecord>) -> io::Result<()> {
        let is_explained = own.overdue().is_some_and(|wait| wait.group.is_some())
            && Stall::all(&Vec::from_iter(others.iter().chain([&own]))).iter().all(Stall::has_missing_rank);
        // Each of those reports its own wait, once it has checked that.
        let unchecked = |it: WaitRecord| WaitRecord { overdue: false, ..it };
        self.results
            .observations
            .extend(others.into_iter().map(|it| ObservationRecord { wait: it.wait.map(unchecked), ..it }));
        let wants_gpu = !is_explained && !own.waits_on_host() || self.job.save.is_some();
        if wants_gpu && self.session.observe().is_some_and(|seen| seen.may_be_on_gpu) {
            return self.check_for_hang(HangCheck::Stall);
        }
        self.report(own);
        Ok(())
    }
}
