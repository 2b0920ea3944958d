//! Which probes a module gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::capture::Capture;
use super::placement::insertion_points;
use super::scope::ProbeScope;
use super::setting::Setting;
use crate::expr::filter::{Filter, FilterStep, Recording};
use crate::ids::{ImageAddr, SiteId};
use crate::instrument::pass::ProbeRequests;
use crate::instrument::source::Source;
use crate::symbols::Points;

/// The most probes in one module.
pub(super) const MAX_PROBES: usize = 256;
/// The most steps that are compiled into one.
const MAX_COMPILED: usize = 1024;

/// One probe.
#[derive(Default)]
pub(super) struct Probe {
    /// The line of the PTX that it stands before.
    pub line: usize,
    /// The line of the instruction that it is for, which may be further into a block that cannot be entered.
    pub instruction: usize,
    /// The steps of the filter that is compiled into it.
    pub compiled: Option<Vec<FilterStep>>,
    /// What it can pass to the interpreter. None if it does not call that.
    pub inputs: Option<Vec<Arc<str>>>,
    pub capture: Capture,
    /// In a Triton kernel: how many elements each thread has of the tiles that its filter reads.
    pub elements: u32,
}

impl Probe {
    /// What it does with a hit, if it has been compiled for a whole rule.
    pub fn recording(&self) -> Option<&Recording> {
        if let FilterStep::Record(recording) = self.compiled.as_ref()?.last()? { Some(recording) } else { None }
    }
}

/// The probes of one variant. Each one's [`SiteId`] is its index.
pub struct ProbePlan {
    pub(super) probes: Vec<Probe>,
    /// The probes of each request that has got any.
    pub(super) by_request: BTreeMap<(ImageAddr, usize), Vec<SiteId>>,
    is_optimised: bool,
    /// Whether it is for a variant of one kernel. Only the agent can give a variant a ring.
    pub(crate) can_record: bool,
}

impl ProbePlan {
    /// Requests that have a filter are served first.
    pub(super) fn new(source: &Source, requests: &ProbeRequests, can_record: bool) -> Self {
        if let Some(points) = source.symbols.points() {
            return Self::at_points(source, points, requests, can_record);
        }
        let (mut probes, mut by_request) = (Vec::<Probe>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut requests: Vec<_> = requests.iter().collect();
        requests.sort_by_key(|(_, filter)| filter.is_none());
        for (&(at, depth), filter) in requests {
            let points = insertion_points(source, at, depth).unwrap_or_default();
            let compiled =
                filter.as_ref().filter(|filter| Self::can_compile(filter)).map(|filter| filter.steps.clone());
            // The interpreter needs more stack than a recursion may have left.
            let inputs =
                (!source.symbols.may_run_deep(at)).then(|| ProbeScope::inputs(source, at, compiled.as_deref()));
            if probes.len() + points.len() > MAX_PROBES || compiled.is_none() && inputs.is_none() {
                continue;
            }
            let capture = inputs.as_ref().map(|_| Capture::at(source, at)).unwrap_or_default();
            for (line, instruction) in points {
                let index = probes.iter().position(|probe| probe.line == line).unwrap_or(probes.len());
                if index == probes.len() {
                    let (compiled, inputs, capture) = (compiled.clone(), inputs.clone(), capture.clone());
                    probes.push(Probe { line, instruction, compiled, inputs, capture, elements: 0 });
                }
                by_request.entry((at, depth)).or_default().push(SiteId(index as u32));
            }
        }
        Self { probes, by_request, is_optimised: source.is_optimised(), can_record }
    }

    /// A Triton kernel has been lowered with a point for each probe.
    fn at_points(source: &Source, points: &Points, requests: &ProbeRequests, can_record: bool) -> Self {
        let line = source.hooks.first().map_or(0, |hook| hook.line);
        let probed = points.all.iter().filter(|point| point.has_probe);
        let mut probes: Vec<_> = probed.map(|_| Probe { line, ..Probe::default() }).collect();
        let mut by_request = BTreeMap::new();
        for (&(at, depth), filter) in requests {
            let Some(id) = source.symbols.injected_site_at(at).filter(|id| (id.0 as usize) < probes.len()) else {
                continue;
            };
            let probe = &mut probes[id.0 as usize];
            probe.compiled = filter.as_ref().filter(|it| Self::can_compile(it)).map(|filter| filter.steps.clone());
            probe.elements = ProbeScope { source, at, depth }.tested_tile().map_or(0, |registers| registers.count);
            by_request.insert((at, depth), vec![id]);
        }
        Self { probes, by_request, is_optimised: true, can_record }
    }

    pub(super) fn recordings(&self) -> impl Iterator<Item = &Recording> {
        self.probes.iter().filter_map(Probe::recording)
    }

    /// Whether its probes need a ring.
    pub(crate) fn records(&self) -> bool {
        self.recordings().next().is_some()
    }

    /// Whether a request would get several probes, so that a thread may pass more than one in a visit to its line.
    pub(crate) fn is_split(source: &Source, at: ImageAddr, depth: usize) -> bool {
        source.is_optimised()
            && source.hooks.is_empty()
            && insertion_points(source, at, depth).is_some_and(|points| points.len() > 1)
    }

    /// Whether its probes would be in the PTX of a kernel, where they can keep a count for each thread.
    pub(crate) fn can_count(source: &Source, at: ImageAddr) -> bool {
        source.ptx_line_of(at).is_some_and(|(function, _)| function.is_kernel)
    }

    /// Whether `filter` is small enough to be compiled into a probe.
    pub(crate) fn can_compile(filter: &Filter) -> bool {
        filter.steps.len() <= MAX_COMPILED && Setting::compiled(filter).is_some()
    }

    /// Whether it has as many probes as a module can.
    pub(crate) fn is_full(&self) -> bool {
        self.probes.len() == MAX_PROBES
    }

    /// The probes that stand for an instruction of the original, `depth` inlined calls deep. With `-G` the depth makes
    /// no difference to where they are.
    pub fn probes_for(&self, at: ImageAddr, depth: usize) -> Option<&[SiteId]> {
        let mut here = self.by_request.range((at, 0)..=(at, usize::MAX));
        here.find(|((_, own), _)| *own == depth || !self.is_optimised).map(|(_, probes)| &probes[..])
    }

    /// An instruction of the original that a probe stands for.
    pub fn instruction_of(&self, probe: SiteId) -> Option<ImageAddr> {
        self.by_request.iter().find(|(_, probes)| probes.contains(&probe)).map(|((at, _), _)| *at)
    }

    /// How to have a probe apply `filter`. None if only a probe that is compiled for it can.
    pub fn setting(&self, probe: SiteId, filter: &Filter) -> Option<Setting> {
        let probe = self.probes.get(probe.0 as usize)?;
        match probe.compiled.as_ref() == Some(&filter.steps) {
            true => Setting::compiled(filter),
            false => Setting::interpreted(filter, probe.inputs.as_ref()?),
        }
    }
}
