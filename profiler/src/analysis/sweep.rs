//! Goes through a profile in the order of time, to find what ran beside what, and what the GPU waited for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::names::NameId;
use super::spans::{Kind, Span};
use crate::summary::{Activity, Gpu, IdleKind};
use crate::units::{Nanos, Percent};

/// The most parts of the chart of activity. When they are full, each two become one.
const PARTS: usize = 400;
/// A longer gap is a phase of the program's own work, or its start.
const LONGEST_GAP: u64 = 1_000_000;
/// Nor is a longer one than this the cost of a launch or a copy, even from Python.
const LONGEST_CALL: u64 = 100_000;
/// A kernel that a launch takes about as long as.
pub const SHORT_KERNEL: Nanos = Nanos(20_000);
/// In thousandths of the SMs.
const NARROW: u64 = 750;

/// How often something happened, and what it cost.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub count: u64,
    pub time: Nanos,
}

impl Cost {
    pub fn add(&mut self, time: u64) {
        self.count = self.count.saturating_add(1);
        self.time += time;
    }
}

#[derive(Default)]
pub struct Swept {
    pub busy: Nanos,
    /// The busy time, and the gaps in it up to [`LONGEST_GAP`] each.
    pub working: Nanos,
    /// The time in which any process was held up by `--metrics`.
    pub measuring: Nanos,
    pub idle: BTreeMap<(IdleKind, NameId), Nanos>,
    pub kernels_alone: Nanos,
    pub transfers_alone: Nanos,
    pub overlapped: Nanos,
    /// By kernel, the time in which all that ran left many SMs without a block.
    pub narrow: BTreeMap<NameId, Nanos>,
    /// The gaps before short kernels, in which the CPU waited for nothing.
    pub launch_gaps: Cost,
    /// By call, the gaps between two kernels of one stream in which a wait ended.
    pub wait_gaps: BTreeMap<NameId, Cost>,
    /// The gaps before tiny copies.
    pub tiny_gaps: Nanos,
}

/// The spans of one sort that are under way, by the order of their starts.
type Open = BTreeMap<u64, Span>;

pub struct Sweep {
    swept: Swept,
    chart: Chart,
    /// From the GPU's first work to its last.
    within: Range<u64>,
    time: u64,
    count: u64,
    ends: BinaryHeap<Reverse<(u64, u64, Kind)>>,
    kernels: Open,
    transfers: Open,
    others: Open,
    calls: Open,
    ranges: Open,
    measuring: Open,
    /// The sum of the widths of `kernels`.
    width: u64,
    /// The work after which the GPU was last idle.
    last: Option<Span>,
    /// The last wait that has ended since, and its name if its thread has gone on to launch.
    waited: Option<Span>,
    wait: Option<NameId>,
    is_disturbed: bool,
}

/// Nanoseconds of kernels, of other work and of neither, in parts of one length.
struct Chart {
    parts: Vec<[u64; 3]>,
    each: u64,
    length: u64,
}

impl Chart {
    fn extend(&mut self, sort: usize, mut time: u64) {
        while time > 0 {
            if self.length / self.each == PARTS as u64 {
                self.parts =
                    self.parts.chunks(2).map(|two| [0, 1, 2].map(|sort| two[0][sort] + two[1][sort])).collect();
                self.each *= 2;
            }
            let (part, taken) = ((self.length / self.each) as usize, time.min(self.each - self.length % self.each));
            self.parts.resize(part + 1, [0; 3]);
            self.parts[part][sort] += taken;
            (self.length, time) = (self.length + taken, time - taken);
        }
    }
}

impl Sweep {
    pub fn new(within: Range<u64>) -> Self {
        let [kernels, transfers, others, calls, ranges, measuring] = Default::default();
        Self {
            swept: Swept::default(),
            chart: Chart { parts: Vec::new(), each: 1, length: 0 },
            within,
            time: 0,
            count: 0,
            ends: BinaryHeap::new(),
            kernels,
            transfers,
            others,
            calls,
            ranges,
            measuring,
            width: 0,
            last: None,
            waited: None,
            wait: None,
            is_disturbed: false,
        }
    }

    fn open(&mut self, kind: Kind) -> &mut Open {
        match kind {
            Kind::Kernel | Kind::Node => &mut self.kernels,
            Kind::Transfer => &mut self.transfers,
            Kind::Memset | Kind::Tiny | Kind::OtherCopy => &mut self.others,
            Kind::Call | Kind::Launch | Kind::Wait => &mut self.calls,
            Kind::Range => &mut self.ranges,
            Kind::Measuring => &mut self.measuring,
        }
    }

    fn is_busy(&self) -> bool {
        !(self.kernels.is_empty() && self.transfers.is_empty() && self.others.is_empty())
    }

    /// Books the time up to `until`, in which nothing starts or ends.
    fn book(&mut self, until: u64) {
        if !self.measuring.is_empty() {
            self.swept.measuring += until - self.time;
        }
        let (from, to) = (std::mem::replace(&mut self.time, until).max(self.within.start), until.min(self.within.end));
        let Some(length) = to.checked_sub(from).filter(|length| *length > 0) else { return };
        let latest = |open: &Open| open.last_key_value().map(|(_, span)| span.name);
        if !self.is_busy() {
            if self.measuring.is_empty() {
                let causes = [(IdleKind::Call, &self.calls), (IdleKind::Range, &self.ranges)];
                let cause = causes.into_iter().find_map(|(kind, open)| Some((kind, latest(open)?)));
                *self.swept.idle.entry(cause.unwrap_or((IdleKind::Own, NameId::default()))).or_default() += length;
                self.chart.extend(2, length);
            }
            return;
        }
        self.swept.busy += length;
        self.swept.working += length;
        match (self.kernels.is_empty(), self.transfers.is_empty()) {
            (false, false) => self.swept.overlapped += length,
            (false, true) => self.swept.kernels_alone += length,
            (true, false) => self.swept.transfers_alone += length,
            (true, true) => {}
        }
        if let Some(kernel) = latest(&self.kernels).filter(|_| self.width < NARROW) {
            *self.swept.narrow.entry(kernel).or_default() += length;
        }
        self.chart.extend(usize::from(self.kernels.is_empty()), length);
    }

    fn advance(&mut self, until: u64) {
        while let Some(&Reverse((end, order, kind))) = self.ends.peek().filter(|Reverse((end, ..))| *end <= until) {
            self.ends.pop();
            self.book(end);
            let Some(span) = self.open(kind).remove(&order) else { continue };
            self.width -= u64::from(span.width);
            match kind {
                Kind::Wait => self.waited = Some(span),
                Kind::Measuring => self.is_disturbed = true,
                Kind::Call | Kind::Launch | Kind::Range => {}
                _ => (self.last, self.waited, self.wait, self.is_disturbed) = (Some(span), None, None, false),
            }
        }
        self.book(until);
    }

    /// `next` ends a time in which the GPU was idle.
    fn judge_gap(&mut self, last: Span, next: Span) {
        let gap = next.start - last.end.0;
        self.swept.working += gap.min(LONGEST_GAP);
        if gap < LONGEST_CALL && next.kind == Kind::Tiny {
            self.swept.tiny_gaps += gap;
        }
        if gap >= LONGEST_GAP
            || next.kind != Kind::Kernel
            || !matches!(last.kind, Kind::Kernel | Kind::Node | Kind::Memset)
        {
            return;
        }
        match self.wait {
            Some(wait) if last.queue == next.queue => self.swept.wait_gaps.entry(wait).or_default().add(gap),
            None if gap < LONGEST_CALL && next.end.0 - next.start < SHORT_KERNEL.0 => self.swept.launch_gaps.add(gap),
            _ => {}
        }
    }

    pub fn add(&mut self, span: Span) {
        self.advance(span.start);
        if let Some(last) = self.last.filter(|_| span.kind.is_work() && !self.is_busy() && !self.is_disturbed) {
            self.judge_gap(last, span);
        }
        if span.kind == Kind::Launch {
            self.wait = self.wait.or(self.waited.filter(|wait| wait.queue == span.queue).map(|wait| wait.name));
        }
        self.count += 1;
        self.width += u64::from(span.width);
        self.ends.push(Reverse((span.end.0, self.count, span.kind)));
        let order = self.count;
        self.open(span.kind).insert(order, span);
    }

    /// `start` is that of the program.
    pub fn finish(mut self, start: u64) -> (Swept, Gpu) {
        self.advance(u64::MAX);
        let part = |&[kernels, copies, idle]: &[u64; 3]| {
            let length = kernels + copies + idle;
            Activity { kernels: Percent::of(kernels, length), copies: Percent::of(copies, length) }
        };
        let gpu = Gpu {
            start: Nanos(self.within.start.saturating_sub(start)),
            span: Nanos(self.chart.length),
            busy: self.swept.busy,
            idle: Nanos(self.chart.length - self.swept.busy.0),
            overlapped: self.swept.overlapped,
            activity: self.chart.parts.iter().map(part).collect(),
        };
        (self.swept, gpu)
    }
}
