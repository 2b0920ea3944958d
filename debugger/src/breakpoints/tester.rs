//! Applying each breakpoint's rule to the threads that have trapped at it.

use std::collections::HashMap;
use std::sync::Arc;

use super::launch_lines::RunningLaunches;
use super::recorded::RecordFormat;
use super::rule::{Piece, RuleError, parse_in, pieces};
use super::{Breakpoint, Breakpoints, Request, later_sites};
use crate::backend::live::LaunchKey;
use crate::backend::{Gpu, GpuThread, Grid, Snapshot, Warp, WarpKey};
use crate::expr::Query;
use crate::expr::filter::HitTest;
use crate::ids::{BreakpointId, CodeAddr, DeviceId, Dim3, GridId, LANES, LaneId, LaneMask};
use crate::inspect::{GpuScope, WarpHit};
use crate::text::{counted, grouped};
use crate::threads::{shown_pc, stack};
use crate::value::display;

/// How many lines one log point prints between two stops.
pub(super) const MAX_LOGGED: u64 = 1000;

type Launch = (DeviceId, GridId);

/// What has happened at one breakpoint under its present rule.
#[derive(Default)]
pub(super) struct HitCounts {
    /// The hits of each lane of each resident warp.
    threads: HashMap<WarpKey, [u32; LANES]>,
    /// The most hits that one of those lanes has had, now or before it ended.
    most_by_lane: u32,
    /// How many launches have been counted.
    launches: u64,
    /// Those of them that are running.
    counted: Vec<Launch>,
    /// The running launches whose first warp has hit.
    begun: Vec<Launch>,
    /// How many lines it has had to print since the last stop.
    pub logged: u64,
    /// How many hits host threads have made.
    pub on_host: u64,
    /// How many threads the debugger has looked at, and how many of them were due to stop or to log.
    pub seen: (u64, u64),
    /// What its probes' records have.
    pub formats: Vec<RecordFormat>,
    /// How many hits they have recorded.
    pub recorded: u64,
    /// The hits that they have counted for the lanes of each warp that is about to stop. A warp is known by its block
    /// and the index of its first thread.
    pub told: HashMap<(LaunchKey, Dim3, u32), [Option<u32>; LANES]>,
    /// Whether its message is for launches, once a record has needed to know.
    pub is_for_launch: Option<bool>,
    pub launches_running: RunningLaunches,
}

/// Lanes that are to stop at a breakpoint.
pub struct StopRequest {
    /// The breakpoint.
    pub id: BreakpointId,
    /// The lanes.
    pub lanes: LaneMask,
    /// How many inlined calls deep the breakpoint is.
    pub depth: usize,
    /// Whether it is the launch that stops, and any thread would do.
    pub is_for_launch: bool,
    /// Why its rule could not be applied to them, if that is why they stop.
    pub problem: Option<RuleError>,
    /// For which elements the condition holds, if it is over a Triton tile.
    pub elements: Option<String>,
}

/// A rule, made ready for one instruction of one launch.
struct Compiled<'a> {
    scope: GpuScope<'a>,
    condition: Option<Query>,
    hits: Option<HitTest>,
    log: Option<Vec<Logged<'a>>>,
    is_for_launch: bool,
}

/// Lanes that are to stop, why their rule could not be applied, and the elements for which their condition holds.
type Found = (LaneMask, Option<RuleError>, Option<String>);

enum Logged<'a> {
    Text(&'a str),
    Value(Box<Query>),
}

/// Tests warps while the GPU stands still.
pub struct Tester<'a> {
    gpu: &'a dyn Gpu,
    breakpoints: &'a Breakpoints,
    /// The symbol of each launch's kernel.
    launches: HashMap<Launch, Option<Arc<str>>>,
    /// Whether breakpoints are for each of those.
    wanted: HashMap<Arc<str>, bool>,
    compiled: HashMap<(BreakpointId, Launch, CodeAddr), Result<Compiled<'a>, RuleError>>,
}

fn compile<'a>(
    gpu: &'a dyn Gpu,
    breakpoint: &'a Breakpoint,
    warp: &Warp,
    depth: usize,
) -> Result<Compiled<'a>, RuleError> {
    let (rule, lane) = (&breakpoint.rule, warp.leader());
    let frames = stack(gpu, LaneId { warp: warp.id, lane }, Some(depth)).map_err(RuleError::GpuStack)?;
    let scope = GpuScope::at_same_pc(gpu, gpu.snapshot().thread(warp, lane), frames.into());
    let query = |text: &str| {
        let query = parse_in(text, &scope)?;
        scope.visit(scope.thread(), true).check_names(&query, &[]).map(|()| query).map_err(RuleError::from)
    };
    let logged = |piece| match piece {
        Piece::Text(text) => Ok(Logged::Text(text)),
        Piece::Expression(text) | Piece::Summary(text) => query(text).map(|query| Logged::Value(query.into())),
    };
    Ok(Compiled {
        condition: rule.condition.as_deref().map(query).transpose()?,
        hits: rule.hits.as_deref().map(HitTest::parse).transpose()?,
        log: rule.log.as_deref().map(|text| pieces(text)?.into_iter().map(logged).collect()).transpose()?,
        is_for_launch: rule.is_for_launch(),
        scope,
    })
}

impl Compiled<'_> {
    fn line(&self, pieces: &[Logged], thread: GpuThread) -> String {
        let scope = self.scope.visit(thread, true);
        let texts = pieces.iter().map(|piece| match piece {
            Logged::Text(text) => text.to_string(),
            Logged::Value(query) => match query.evaluate(&scope) {
                Ok(found) => display(&found.value, &found.scope, query.radix.unwrap_or_default()),
                Err(error) => error.as_value(),
            },
        });
        format!("{thread}: {}", texts.collect::<String>())
    }

    /// Adds the values that `lanes` have to those of their launch.
    fn collect(&self, pieces: &[Logged], warp: &Warp, lanes: LaneMask, running: &mut RunningLaunches) {
        let snapshot = self.scope.gpu().snapshot();
        let Some((grid, launch, first)) = place_in_launch(snapshot, warp).filter(|_| lanes.count() > 0) else { return };
        let queries: Vec<_> =
            pieces.iter().filter_map(|it| if let Logged::Value(it) = it { Some(it) } else { None }).collect();
        let radices = queries.iter().map(|query| query.radix.unwrap_or_default());
        let collector = running.collector(launch, [grid.grid_dim, grid.block_dim], radices);
        collector.add(WarpHit { block: warp.block, first, lanes }, |index, series| {
            for lane in lanes.iter() {
                match queries[index].evaluate(&self.scope.visit(snapshot.thread(warp, lane), true)) {
                    Ok(found) => series.push(&found.value, &found.scope),
                    Err(error) => series.push_missing(&error.reason()),
                }
            }
        });
    }
}

/// A warp's launch, and the index of its first thread in its block, as a probe's records have them.
fn place_in_launch<'a>(snapshot: &'a Snapshot, warp: &Warp) -> Option<(&'a Grid, LaunchKey, u32)> {
    let grid = snapshot.grids.get(&(warp.id.device, warp.grid))?;
    let thread = snapshot.thread(warp, warp.leader()).thread.linear(grid.block_dim) as u32;
    Some((grid, (grid.module, warp.grid), thread - thread % LANES as u32))
}

impl HitCounts {
    /// Takes over the counts that a probe has kept for the lanes of `warp`.
    fn adopt_counts(&mut self, snapshot: &Snapshot, warp: &Warp) {
        let key = place_in_launch(snapshot, warp).map(|(_, launch, first)| (launch, warp.block, first));
        if let Some(told) = key.and_then(|key| self.told.get_mut(&key)) {
            let hits = self.threads.entry(warp.order()).or_default();
            for lane in warp.active.iter().map(|lane| lane.0 as usize) {
                hits[lane] = told[lane].take().unwrap_or(hits[lane]);
            }
        }
    }

    /// Counts a hit by each of `lanes`, and gives those whose number passes `test`.
    fn count_threads(&mut self, warp: &Warp, lanes: LaneMask, test: HitTest) -> LaneMask {
        let hits = self.threads.entry(warp.order()).or_default();
        let passing = lanes.iter().filter(|lane| {
            let own = &mut hits[lane.0 as usize];
            *own = own.saturating_add(1);
            self.most_by_lane = self.most_by_lane.max(*own);
            test.passes((*own).into())
        });
        passing.collect()
    }

    /// A kernel's first warp starts it once, so a second time is a replay of a graph, and a launch of its own.
    fn note_start(&mut self, warp: &Warp) {
        let launch = (warp.id.device, warp.grid);
        match self.begun.contains(&launch) {
            true => self.counted.retain(|running| *running != launch),
            false => self.begun.push(launch),
        }
    }

    /// Counts the warp's launch if this is its first hit, and says whether it was and its number passes `test`.
    fn count_launch(&mut self, warp: &Warp, test: HitTest) -> bool {
        let launch = (warp.id.device, warp.grid);
        let is_new = !self.counted.contains(&launch);
        if is_new {
            self.counted.push(launch);
            self.launches += 1;
        }
        is_new && test.passes(self.launches)
    }
}

impl<'a> Tester<'a> {
    /// One for this moment. What it has parsed and read does not outlast the next resume.
    pub fn new(gpu: &'a dyn Gpu, breakpoints: &'a Breakpoints) -> Self {
        breakpoints.read_records(true);
        Self { gpu, breakpoints, launches: HashMap::new(), wanted: HashMap::new(), compiled: HashMap::new() }
    }

    /// Who is to stop, of the `lanes` of a warp that have just trapped, at those of its breakpoints that `wanted` picks.
    /// It counts hits and logs, so each trap must be tested once.
    pub fn test(&mut self, warp: &Warp, lanes: LaneMask, wanted: &dyn Fn(BreakpointId) -> bool) -> Vec<StopRequest> {
        let (breakpoints, mut verdicts) = (self.breakpoints, Vec::new());
        let hit = breakpoints.at(warp.id.device, warp.active_pc());
        let Some(hit) = hit.filter(|_| lanes.count() > 0 && self.is_of_interest(warp)) else { return verdicts };
        let trapped = Warp { active: lanes, ..warp.clone() };
        for (&id, &depth) in hit.ids.iter().zip(&hit.depths) {
            let Some(breakpoint @ Breakpoint { rule, .. }) = breakpoints.get(id) else { continue };
            let entering = match self.gpu.is_at_point(warp) {
                // The first thread stands for a Triton program.
                true => LaneMask(lanes.0 & u32::from(warp.first_thread == Dim3::default())),
                false => breakpoint.visits.borrow_mut().enter(&trapped, || self.later_sites(breakpoint, warp, depth)),
            };
            let warp = &Warp { active: entering, ..trapped.clone() };
            if !wanted(id) || entering.count() == 0 {
                continue;
            }
            if breakpoint.own_kernel().is_some_and(|own| self.kernel_of(warp).is_none_or(|kernel| *kernel != *own)) {
                continue;
            }
            let found =
                if rule.is_plain() { vec![(warp.active, None, None)] } else { self.apply(breakpoint, warp, depth) };
            let is_for_launch = rule.hits.is_some() && rule.condition.is_none() && breakpoint.counts_launches();
            let found = found.into_iter().filter(|(lanes, ..)| lanes.count() > 0);
            verdicts.extend(found.map(|(lanes, problem, elements)| StopRequest {
                id,
                lanes,
                depth,
                is_for_launch,
                problem,
                elements,
            }));
        }
        verdicts
    }

    /// The sites of `breakpoint` that belong to the same visit to the line as the one that `warp` stands at.
    fn later_sites(&self, breakpoint: &Breakpoint, warp: &Warp, depth: usize) -> Vec<CodeAddr> {
        let is_on_line = matches!(breakpoint.request, Request::Line { .. });
        let may_be_split = is_on_line || matches!(breakpoint.request, Request::Function(_)) && depth > 0;
        let Some(code) = self.gpu.code_at(warp.id.device, warp.active_pc()).filter(|_| may_be_split) else {
            return Vec::new();
        };
        let is_site = |at| {
            let hit = code.module.address(at).and_then(|pc| self.breakpoints.at(warp.id.device, pc));
            hit.is_some_and(|hit| hit.ids.contains(&breakpoint.id))
        };
        let later = later_sites(&code.symbols, (code.at, depth), is_on_line, &is_site);
        later.into_iter().filter_map(|at| code.module.address(at)).collect()
    }

    fn kernel_of(&mut self, warp: &Warp) -> Option<Arc<str>> {
        let kernel = || Some(self.gpu.kernel(warp.id.device, warp.grid)?.function()?.name.clone());
        self.launches.entry((warp.id.device, warp.grid)).or_insert_with(kernel).clone()
    }

    fn is_of_interest(&mut self, warp: &Warp) -> bool {
        let kernels = &self.breakpoints.kernels;
        let kernel = (!kernels.is_all()).then(|| self.kernel_of(warp)).flatten();
        kernel.is_none_or(|kernel| *self.wanted.entry(kernel).or_insert_with_key(|kernel| kernels.has(kernel)))
    }

    fn apply(&mut self, breakpoint: &'a Breakpoint, warp: &Warp, depth: usize) -> Vec<Found> {
        let (is_program, mut elements) = (self.gpu.is_at_point(warp), None);
        let (gpu, key) =
            (self.gpu, (breakpoint.id, (warp.id.device, warp.grid), shown_pc(self.gpu, warp, warp.leader())));
        let compiled = match self.compiled.entry(key).or_insert_with(|| compile(gpu, breakpoint, warp, depth)) {
            Ok(compiled) => &*compiled,
            Err(why) => return vec![(warp.active, Some(why.clone()), None)],
        };
        let (mut met, mut failed, mut problem) = (Vec::new(), Vec::new(), None);
        let prefilter =
            compiled.condition.as_ref().map(|condition| (condition, condition.prefilter(&GpuScope::is_coordinate)));
        for lane in warp.active.iter() {
            let scope = compiled.scope.visit(gpu.snapshot().thread(warp, lane), true);
            match prefilter.as_ref().map_or(Ok(true), |(condition, prefilter)| match prefilter.may_hold(&scope) {
                true if is_program => {
                    condition.matches(&scope).inspect(|it| elements = it.describe()).map(|it| it.any())
                }
                true => condition.holds(&scope),
                false => Ok(false),
            }) {
                Ok(holds) => met.extend(holds.then_some(lane)),
                Err(error) => {
                    failed.push(lane);
                    problem.get_or_insert(error.into());
                }
            }
        }

        let (mut counts, met): (_, LaneMask) = (breakpoint.counts.borrow_mut(), met.into_iter().collect());
        if warp.is_first() {
            counts.note_start(warp);
        }
        counts.adopt_counts(gpu.snapshot(), warp);
        let due = match compiled.hits.filter(|_| met.count() > 0) {
            Some(test) if breakpoint.counts_launches() => {
                // A launch is one hit, and so one line in the log.
                let is_due = counts.count_launch(warp, test);
                met.iter().take(if is_due { 1 } else { 0 }).collect()
            }
            Some(test) => counts.count_threads(warp, met, test),
            None => met,
        };
        counts.seen = (counts.seen.0 + warp.active.count(), counts.seen.1 + due.count());
        let mut found = vec![(failed.into_iter().collect(), problem, None)];
        match &compiled.log {
            None => found.push((due, None, elements)),
            Some(pieces) if compiled.is_for_launch => compiled.collect(pieces, warp, due, &mut counts.launches_running),
            Some(pieces) => {
                let shown = due.iter().take(MAX_LOGGED.saturating_sub(counts.logged) as usize);
                self.breakpoints
                    .log
                    .borrow_mut()
                    .extend(shown.map(|lane| compiled.line(pieces, gpu.snapshot().thread(warp, lane))));
                counts.logged += due.count();
            }
        }
        found
    }
}

impl Breakpoints {
    /// How far a breakpoint's hit count has got under its present rule. Of GPU threads, the furthest counts.
    pub fn hits_counted(&self, id: BreakpointId) -> u64 {
        let counts = self.get(id).map(|breakpoint| breakpoint.counts.borrow());
        counts.map_or(0, |counts| counts.on_host.max(counts.launches).max(counts.most_by_lane.into()))
    }

    /// What log points have printed since this was last asked.
    pub(crate) fn take_log(&mut self) -> Vec<String> {
        self.log.take()
    }

    /// Says how much each log point has left out, and lets it print again.
    pub(crate) fn close_log(&mut self) {
        self.read_records(true);
        for Breakpoint { counts, request, .. } in &mut self.all {
            let left_out = std::mem::take(&mut counts.get_mut().logged).saturating_sub(MAX_LOGGED);
            if left_out > 0 {
                let (lines, limit) = (counted(left_out, "more line"), grouped(MAX_LOGGED));
                self.log.get_mut().push(format!(
                    "The log point at {request} left out {lines}, past its limit of {limit}. Give it a condition."
                ));
            }
        }
    }

    /// Drops the counts of threads and launches that have ended.
    pub(crate) fn forget_ended(&mut self, snapshot: &Snapshot) {
        let is_running = |launch: LaunchKey| snapshot.grids.iter().any(|((_, id), grid)| (grid.module, *id) == launch);
        self.read_records(true);
        self.close_launches(&|launch| !is_running(launch), true);
        for Breakpoint { counts, visits, .. } in &mut self.all {
            visits.get_mut().forget_ended(snapshot);
            let counts = counts.get_mut();
            counts.counted.retain(|launch| snapshot.grids.contains_key(launch));
            counts.told.retain(|(launch, ..), told| is_running(*launch) && told.iter().any(Option::is_some));
            counts.begun.retain(|launch| snapshot.grids.contains_key(launch));
            if !counts.threads.is_empty() {
                let resident = snapshot.warps.values().map(Warp::order);
                counts.threads = resident.filter_map(|key| counts.threads.remove_entry(&key)).collect();
            }
        }
    }
}
