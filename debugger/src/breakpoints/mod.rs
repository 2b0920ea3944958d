//! What the user asked to stop at, and where that is in the code.
//!
//! A breakpoint is a source location. It is resolved afresh in each module that loads, and lands wherever that
//! module's functions do.

mod catalog;
mod data;
mod data_location;
mod evaluation_mode;
mod generated;
mod host;
mod launch_lines;
mod line_visits;
mod placement;
mod probes;
#[cfg(test)]
mod record_tests;
mod recorded;
mod records;
mod reporting;
mod request;
mod resolve;
mod rule;
mod sources;
mod status;
mod tester;
mod tracked_image;
mod triton;
#[cfg(test)]
mod triton_tests;
mod variants;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};

pub use data::DataError;
pub use data_location::{Data, DataLocation};
pub use generated::is_kept;
pub(crate) use generated::{MAX_GENERATED, keep_generated};
pub(crate) use host::HostHit;
pub use line_visits::later_sites;
pub use request::{Group, Request};
pub use rule::Rule;
pub use status::{BindState, Status};
pub(crate) use tester::{StopRequest, Tester};
pub use tracked_image::TrackedImage;
pub use triton::NoTritonValues;
pub use variants::NotInstrumented;
pub(crate) use variants::{DebuggerNeed, Launch, LaunchPlan};

use crate::backend::{Gpu, Modules};
use crate::ids::{BreakpointId, CodeAddr, DeviceId, HostAddr, HostThreadId, ModuleId};
use crate::inspect::Trace;
use crate::symbols::host::HostLayout;
use crate::symbols::{KernelFilter, SourceMap, Symbols};
use crate::task::{NoProgress, Task};
use catalog::{Catalog, StaticResolution};
use evaluation_mode::EvaluationMode;
use probes::Probes;
use resolve::{Binding, Resolution};
use tester::HitCounts;

struct Breakpoint {
    id: BreakpointId,
    group: Group,
    request: Request,
    rule: Rule,
    counts: RefCell<HitCounts>,
    visits: RefCell<line_visits::LineVisits>,
    in_program: Option<StaticResolution>,
    resolutions: BTreeMap<ModuleId, Resolution>,
    probes: BTreeMap<ModuleId, Probes>,
    /// How its condition is tested in the launches that were running when it was set.
    mode: Option<EvaluationMode>,
    /// The same for each kernel that has been launched since.
    kernel_modes: BTreeMap<String, EvaluationMode>,
    /// What it last bound to, so that it does not look broken between two loads of a module.
    last_binding: Option<Binding>,
    /// Why the driver would not set it.
    refusal: Option<String>,
    /// Whether its code has ever been on the GPU.
    was_placed: bool,
    reported: Option<Status>,
    /// The number that it has among the watches, if it is on data.
    watch: Option<usize>,
    /// What each of the host's files has for it, if anything.
    host: Vec<host::HostResolution>,
    /// Whether it is at the stubs through which they call a function that has a version for each processor. None until
    /// they have been asked.
    is_by_stub: Option<bool>,
    /// Why it could not be set there.
    host_refusal: Option<String>,
    /// Whether a library that it was in has been unloaded.
    was_unloaded: bool,
    /// Whether it is on a variable of a call that has returned.
    has_ended: bool,
}

impl Breakpoint {
    fn new(id: BreakpointId, group: Group, request: Request, rule: Rule) -> Self {
        let (counts, in_program, resolutions, probes, mode, last_binding, refusal, was_placed, reported) =
            Default::default();
        Self {
            id,
            group,
            request,
            rule,
            counts,
            visits: RefCell::default(),
            in_program,
            resolutions,
            probes,
            mode,
            kernel_modes: BTreeMap::new(),
            last_binding,
            refusal,
            was_placed,
            reported,
            watch: None,
            host: Vec::new(),
            is_by_stub: None,
            host_refusal: None,
            was_unloaded: false,
            has_ended: false,
        }
    }

    fn is_on_data(&self) -> bool {
        matches!(self.request, Request::Data(_))
    }

    /// A step's own stops the first warp, and is gone then.
    fn can_have_probe(&self) -> bool {
        matches!(self.request, Request::Line { .. } | Request::Function(_)) && self.group != Group::Step
    }

    /// Whether it is on a kernel by name, where a hit is a launch.
    fn counts_launches(&self) -> bool {
        matches!(self.request, Request::Function(_) | Request::Launch) && self.gpu_bindings().any(Binding::is_kernel)
    }

    /// Where it lands. A module that has no code for the line does not get to move it past one that has.
    fn bindings(&self) -> impl Iterator<Item = (ModuleId, &Binding)> {
        let all = || self.resolutions.iter().filter_map(|(module, resolution)| Some((*module, resolution.binding()?)));
        // A Triton kernel that has been lowered again has other lines than its original, and is what runs.
        [true, false].into_iter().flat_map(move |has_points| {
            let own = move || all().filter(move |(_, binding)| binding.has_points() == has_points);
            let nearest =
                own().map(|(_, binding)| binding.line()).min().filter(|_| matches!(self.request, Request::Line { .. }));
            own().filter(move |(_, binding)| nearest.is_none_or(|line| binding.line() == line))
        })
    }
}

/// The user's breakpoints at one instruction.
#[derive(Debug, Clone)]
pub(crate) struct Hit {
    /// The module that the instruction is in.
    pub module: ModuleId,
    /// The breakpoints.
    pub ids: Vec<BreakpointId>,
    /// How many inlined calls deep the user's line is, for each of them.
    pub depths: Vec<usize>,
}

/// All of the user's breakpoints.
#[derive(Default)]
pub struct Breakpoints {
    all: Vec<Breakpoint>,
    /// Where each one is in that list.
    positions: HashMap<BreakpointId, usize>,
    last_id: u32,
    last_watch: usize,
    /// Whether kernels get access checks in this run, which data breakpoints need.
    pub(crate) has_checks: bool,
    /// Whether those are access checks, which data breakpoints need.
    pub(crate) can_watch: bool,
    /// The program's process.
    pub(crate) process: Option<HostThreadId>,
    sources: SourceMap,
    kernels: KernelFilter,
    /// Whether a module has been seen that has one of those kernels.
    has_met_kernel: bool,
    catalog: Option<Catalog>,
    gpus: Vec<u32>,
    obstacle: Option<String>,
    loaded_without_lines: bool,
    /// The modules that the breakpoints have been resolved in.
    modules: Modules,
    /// The same on the host.
    host_layout: HostLayout,
    placed: BTreeMap<(DeviceId, CodeAddr), Hit>,
    on_host: BTreeMap<HostAddr, Vec<HostHit>>,
    log: RefCell<Vec<String>>,
    rings: RefCell<records::Rings>,
    /// The last tag that has been given to a rule's records.
    last_tag: Cell<u32>,
    traces: RefCell<Vec<Trace>>,
}

impl Breakpoints {
    /// How the build's paths map to this machine's.
    pub fn sources(&self) -> &SourceMap {
        &self.sources
    }

    /// Looks for the text of each generated file of an image: in the files that have breakpoints, then in `scripts`.
    pub(crate) fn find_generated(&self, symbols: &Symbols, scripts: &dyn Fn() -> Vec<PathBuf>) {
        let opened = || {
            self.all.iter().filter_map(|it| match (&it.group, &it.request) {
                (Group::File(path), _) | (Group::Console(_), Request::Line { path, .. }) => Some(path.clone()),
                _ => None,
            })
        };
        for file in generated::Generated::in_cubin(symbols) {
            let mut homes = opened().chain(scripts()).chain(file.copies());
            self.sources
                .set_origin(&file.built, homes.find_map(|home| file.shift_in(&home).map(|shift| (home, shift))));
        }
    }

    /// Sets that map. It must come before any program.
    pub(crate) fn replace_sources(&mut self, sources: SourceMap) -> SourceMap {
        std::mem::replace(&mut self.sources, sources)
    }

    /// Has breakpoints stop in these kernels only, and if `on_launch`, at the start of each launch of one.
    /// It must come before any program.
    pub(crate) fn set_kernels(&mut self, kernels: KernelFilter, on_launch: bool) {
        let each_launch = (Request::Launch, Rule::new(None, Some(">=1".into()), None));
        self.kernels = kernels;
        self.replace(&Group::Launches, on_launch.then_some(each_launch).into_iter().collect(), &NoProgress);
    }

    /// Whether the kernel whose symbol is `name` is one of those that breakpoints and checks are for.
    pub(crate) fn is_for_kernel(&self, name: &str) -> bool {
        self.kernels.has(name)
    }

    /// The group that a breakpoint is in.
    pub fn group(&self, id: BreakpointId) -> Option<&Group> {
        self.get(id).map(|breakpoint| &breakpoint.group)
    }

    /// Gives the files of the client's breakpoints other paths. It must come before any program.
    pub(crate) fn move_files(&mut self, moved: &dyn Fn(&Path) -> PathBuf) {
        for breakpoint in &mut self.all {
            if let (Group::File(file), Request::Line { path, .. }) = (&mut breakpoint.group, &mut breakpoint.request) {
                (*file, *path) = (moved(file), moved(path));
            }
        }
    }

    /// Whether there were breakpoints or checks, and the list of kernels has left out every kernel that was loaded.
    pub fn has_only_other_kernels(&self) -> bool {
        !self.kernels.is_all() && (!self.all.is_empty() || self.has_checks) && !self.has_met_kernel
    }

    /// Resolves every breakpoint against a program that has just been executed.
    pub(crate) fn set_program(&mut self, program: &Path, task: &dyn Task) {
        self.catalog = Some(Catalog::open(program));
        self.placed.clear();
        for breakpoint in &mut self.all {
            (breakpoint.in_program, breakpoint.resolutions, breakpoint.host, breakpoint.is_by_stub) =
                Default::default();
        }
        self.resolve_statically(task);
    }

    /// Notes which GPUs the program has.
    pub(crate) fn set_gpus(&mut self, gpu: &dyn Gpu) {
        self.gpus = gpu.devices().iter().map(|device| device.arch).collect();
    }

    /// The same by their architectures alone.
    pub fn set_architectures(&mut self, gpus: Vec<u32>) {
        self.gpus = gpus;
    }

    /// Forgets all of a run, and keeps what the user has asked for.
    pub(crate) fn start_over(&mut self) {
        let fresh = |old: Breakpoint| Breakpoint {
            reported: old.reported,
            ..Breakpoint::new(old.id, old.group, old.request, old.rule)
        };
        *self = Self {
            all: self.all.drain(..).filter(|old| old.group != Group::Step).map(fresh).collect(),
            last_id: self.last_id,
            ..Self::default()
        };
        self.note_positions();
    }

    fn note_positions(&mut self) {
        self.positions = self.all.iter().map(|breakpoint| breakpoint.id).zip(0..).collect();
    }

    /// Notes that no breakpoint can hit, and why, or that they can.
    pub(crate) fn set_obstacle(&mut self, why: Option<String>) {
        self.obstacle = why;
    }

    /// Makes `requests` the breakpoints of `group`, and gives their ids. One that was there before keeps its id.
    pub fn replace(&mut self, group: &Group, requests: Vec<(Request, Rule)>, task: &dyn Task) -> Vec<BreakpointId> {
        let mut old = HashMap::<_, VecDeque<_>>::new();
        for breakpoint in self.all.extract_if(.., |breakpoint| breakpoint.group == *group) {
            old.entry(breakpoint.request.to_string()).or_default().push_back(breakpoint);
        }
        let first = self.all.len();
        for (request, rule) in requests {
            let kept = old
                .get_mut(&request.to_string())
                .and_then(|alike| alike.remove(alike.iter().position(|it| it.request == request)?));
            let mut breakpoint = kept.unwrap_or_else(|| {
                self.last_id += 1;
                Breakpoint::new(BreakpointId(self.last_id), group.clone(), request, Rule::default())
            });
            if breakpoint.rule != rule {
                (breakpoint.rule, breakpoint.counts, breakpoint.mode) = (rule, RefCell::default(), None);
                breakpoint.kernel_modes.clear();
            }
            self.all.push(breakpoint);
        }
        self.note_positions();
        self.resolve_statically(task);
        self.all[first..].iter().map(|breakpoint| breakpoint.id).collect()
    }

    /// Looks each new breakpoint up in the program's file. If that is cancelled, it is still resolved as modules load.
    fn resolve_statically(&mut self, task: &dyn Task) {
        let Some(catalog) = &self.catalog else { return };
        for breakpoint in
            self.all.iter_mut().filter(|breakpoint| breakpoint.in_program.is_none() && !breakpoint.is_on_data())
        {
            breakpoint.in_program = catalog.resolve(&breakpoint.request, &self.sources, task).ok();
        }
    }

    /// The breakpoint at which a step into a launch ends, while there is one.
    pub(crate) fn of_step(&self) -> Option<BreakpointId> {
        self.all.iter().find(|breakpoint| breakpoint.group == Group::Step).map(|breakpoint| breakpoint.id)
    }

    /// What a breakpoint asks for.
    pub fn request(&self, id: BreakpointId) -> Option<&Request> {
        self.get(id).map(|breakpoint| &breakpoint.request)
    }

    /// Each breakpoint that does more than stop every time, with its rule.
    pub fn rules(&self) -> impl Iterator<Item = (BreakpointId, &Rule)> {
        self.all.iter().map(|breakpoint| (breakpoint.id, &breakpoint.rule)).filter(|(_, rule)| !rule.is_plain())
    }

    /// Whether a breakpoint simply stops every time.
    pub(crate) fn is_plain(&self, id: BreakpointId) -> bool {
        self.get(id).is_none_or(|breakpoint| breakpoint.rule.is_plain())
    }

    fn get(&self, id: BreakpointId) -> Option<&Breakpoint> {
        self.positions.get(&id).map(|position| &self.all[*position])
    }

    /// Whether the GPU code in the program's own file has lines from the user's file `local`.
    pub(crate) fn has_gpu_code_from(&self, local: &Path) -> bool {
        let request = Request::Line { path: local.into(), line: 1 };
        let in_program = self.catalog.as_ref().and_then(|it| it.resolve(&request, &self.sources, &NoProgress).ok());
        in_program.is_some_and(|it| {
            it.resolutions.iter().any(|(it, _)| matches!(it, Resolution::Bound(_) | Resolution::NoCode(_)))
        })
    }
}
