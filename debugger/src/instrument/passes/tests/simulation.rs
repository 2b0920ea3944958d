//! An instrumented module on an interpreted GPU, and a debugger that notes each stop and resumes.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cudap_agent::shadow_header::{RACE_ARENA_AT, RACE_PAGES_AT, race_arena};
use cudap_agent::table::{self, HostTable};
use cudap_checks::{Check, control};
use cudap_ptx::interpreter::{Address, Block, Device, Error, Event, EventKind, Machine, Program};
use cudap_ptx::{Module, StateSpace};

use crate::backend::GpuError;
use crate::expr::filter::Filter;
use crate::expr::{Query, builtin_type};
use crate::ids::{DeviceId, ImageAddr};
use crate::image::fatbin;
use crate::instrument::build::Rewritten;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};
use crate::instrument::pass::{PassConfig, ProbeRequests, Unit};
use crate::instrument::passes::access_checks::{AccessRecord, CheckBlock, CheckPlan, layout};
use crate::instrument::passes::conditions::{ProbeBlock, ProbePlan, ProbeScope};
use crate::instrument::passes::memcheck::MemcheckConfig;
use crate::instrument::{Instrumenter, Ptxas, Source};
use crate::symbols::{INJECTED_ROUTINE, MARKER_LINES};
use crate::task::NoProgress;

pub const DEBUG: &str = "instrumented.fatbin";
pub const OPTIMISED: &str = "instrumented_optimised.fatbin";
pub const THREADS: u32 = 128;
const BLOCK_SIZE: u32 = 64;

/// The program's allocations. The first has a page to itself, and the others are in the list of the next page.
pub(crate) const IN: Range<u64> = 0x10_0000_0000..0x10_0000_0200;
pub const OUT: Range<u64> = 0x10_0020_0000..0x10_0020_0200;
pub const TOTAL: Range<u64> = 0x10_0020_0400..0x10_0020_0404;
/// What is mapped for them.
const HEAP: Range<u64> = IN.start..TOTAL.end + 0x1000;
const TABLE: u64 = 0x20_0000_0000;
const SHADOW: u64 = 0x30_0000_0000;
const ARENA: u64 = SHADOW + 0x1000;

/// The line of the fixture that has this mark.
pub fn marked(mark: &str) -> u32 {
    let text = include_str!("../../../../../fixtures/programs/instrumented.cu");
    text.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1
}

/// The threads of the grid that `picks` accepts.
pub(crate) fn threads_where(picks: impl Fn(u32) -> bool) -> Vec<u32> {
    (0..THREADS).filter(|thread| picks(*thread)).collect()
}

fn global(offset: u64) -> Address {
    Address { space: StateSpace::Global, offset }
}

impl DeviceMemory for RefCell<Device> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), GpuError> {
        self.borrow_mut().read(0, global(address), buffer).map_err(|_| GpuError::Malformed)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.borrow_mut().write(0, global(address), bytes).map_err(|_| GpuError::Malformed)
    }

    fn readable_around(&self, _: DeviceId, address: u64) -> Option<Range<u64>> {
        self.borrow().mapping(address)
    }
}

/// What a module is instrumented for.
#[derive(Default, Clone, Copy)]
pub struct Setup<'a> {
    /// The mark of a breakpoint's line, and the condition that it has when the module loads.
    pub breakpoint: Option<(&'a str, &'a str)>,
    pub memcheck: MemcheckConfig,
    pub data_breakpoints: bool,
    pub checks: &'a [Check],
}

/// The kernel's parameters after its three buffers.
#[derive(Default, Clone, Copy)]
pub struct Arguments {
    pub unused: u64,
    pub faulty: u32,
    pub past_global: i32,
    pub past_variable: i32,
    pub past_shared: i32,
    pub past_local: i32,
}

/// What one launch has done. Threads are counted through the grid.
#[derive(Default)]
pub struct Outcome {
    /// The threads that have stopped at the probe.
    pub stopped: Vec<u32>,
    /// Those of them that its filter has passed.
    pub passed: Vec<u32>,
    /// How often a warp was sent through the probe again.
    pub retries: usize,
    /// Each thread that an access check has trapped, with the line of the access and its record.
    pub traps: Vec<(u32, u32, AccessRecord)>,
    /// Each thread that has stopped for a data breakpoint, with the line, the watch's number and whether it writes.
    pub watched: Vec<(u32, u32, u32, bool)>,
    /// The bytes of the two buffers that the kernel writes.
    pub results: Vec<u8>,
}

type ProbeRequest = ((ImageAddr, usize), Option<Filter>);

pub struct Simulation {
    pub device: RefCell<Device>,
    pub probes: Option<ProbeBlock>,
    pub checks: Option<CheckBlock>,
    source: Source,
    program: Arc<Program>,
    breakpoint: Option<(ImageAddr, Arc<ProbePlan>)>,
    compiled: Option<Filter>,
}

/// A fatbin of the fixtures.
pub fn source_of(build: &str) -> Source {
    let code = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures").join(build)).unwrap();
    Source::read(&fatbin::forms(&code.into()), 90, &[], &Ptxas::new(None, None), &NoProgress).unwrap()
}

pub fn filter(source: &Source, at: ImageAddr, condition: &str) -> Filter {
    let (mut filter, query) = (Filter::default(), Query::parse(condition, &builtin_type).unwrap());
    assert_eq!(filter.admit(&query, &ProbeScope { source, at, depth: 0 }), Ok(None), "{condition}");
    filter
}

impl Simulation {
    /// Instruments and loads one build of the fixture. The probe is not set, and nothing is written before a launch.
    pub fn load(build: &str, setup: Setup) -> Self {
        Self::load_with(build, setup, |source| {
            let (mark, condition) = setup.breakpoint?;
            let rows = source.symbols.lines().rows_in(|file| file.path.ends_with("instrumented.cu"));
            let at = rows.filter(|(_, line)| *line == marked(mark)).map(|(at, _)| at).min().unwrap();
            Some(((at, 0), Some(filter(source, at, condition))))
        })
    }

    /// The same with the probe that `request` asks for.
    pub fn load_with(build: &str, setup: Setup, request: impl FnOnce(&Source) -> Option<ProbeRequest>) -> Self {
        let (source, ptxas, task) = (source_of(build), &Ptxas::new(None, None), &NoProgress);
        let request = request(&source);
        let mut instrumenter = Instrumenter::new(Ptxas::new(None, None));
        instrumenter.set_memory_checks(setup.memcheck, setup.data_breakpoints);
        instrumenter.set_kernel_checks(setup.checks.into());
        let passes: Vec<_> = instrumenter.passes.iter().map(|pass| &**pass).collect();
        let config =
            PassConfig { kernels: &|_| true, probes: &|_| ProbeRequests::from_iter(request.clone()), only: None };
        let rewritten = Rewritten::new(&Unit { source: &source, config: &config, ptxas, task }, &passes)
            .unwrap()
            .map(Rewritten::uncompiled);
        let (text, plans) = rewritten.unwrap_or_else(|| (source.ptx.code().into(), Default::default()));

        let program = Arc::new(Program::new(vec![Module::parse(text)]));
        let mut device = Device::new(&program);
        (device.grid_size[0], device.block_size[0]) = (THREADS / BLOCK_SIZE, BLOCK_SIZE);
        device.map(HEAP);
        let block = |start: &str| {
            let (_, range) = device.global_variables().find(|(name, _)| name.starts_with(start))?;
            Some(ControlBlock { address: range.start })
        };
        let probes = block("__cudap_control_").map(ProbeBlock::new);
        let checks = block(layout::VARIABLE).zip(plans.get::<Arc<CheckPlan>>()).map(|(block, plan)| {
            let own = device.global_variables().filter(|(name, _)| !name.starts_with("__cudap"));
            CheckBlock::new(block, plan.clone(), own.map(|(_, range)| range))
        });
        let compiled = request.clone().and_then(|(_, filter)| filter);
        let breakpoint = request.map(|((at, _), _)| (at, plans.get::<Arc<ProbePlan>>().unwrap().clone()));
        let simulation = Self { device: device.into(), probes, checks, source, program, breakpoint, compiled };
        let input: Vec<_> = (0..THREADS).flat_map(|index| (index as f32 / 4.0).to_le_bytes()).collect();
        simulation.device.write(IN.start, &input).unwrap();
        simulation
    }

    /// Gives the GPU the agent's table of these allocations.
    pub(crate) fn record_allocations(&mut self, allocations: &[Range<u64>]) {
        let mut host = HostTable::default();
        allocations.iter().for_each(|range| host.add(range.clone()));
        self.device.get_mut().map(TABLE..TABLE + table::SIZE);
        for start in host.flush().into_iter().map(|chunk| chunk * table::CHUNK) {
            let bytes: Vec<_> =
                host.words()[start..][..table::CHUNK].iter().flat_map(|word| word.to_le_bytes()).collect();
            self.device.write(TABLE + 8 * start as u64, &bytes).unwrap();
        }
        self.checks.as_mut().unwrap().table = Some(TABLE);
    }

    /// Gives the checks a shadow header, and the race check its arena.
    pub(crate) fn add_shadow(&mut self) {
        let (device, pages) = (self.device.get_mut(), race_arena::MIN_PAGES);
        device.map(SHADOW..ARENA + race_arena::size(pages));
        let (_, block) = device.global_variables().find(|(name, _)| name.starts_with(control::VARIABLE)).unwrap();
        let words = [
            (block.start + control::SHADOW_AT, SHADOW),
            (block.start + control::TABLE_AT, TABLE),
            (SHADOW + RACE_ARENA_AT, ARENA),
            (SHADOW + RACE_PAGES_AT, pages),
        ];
        words.into_iter().for_each(|(at, word)| self.device.write(at, &word.to_le_bytes()).unwrap());
    }

    /// Sets the probe to `condition`, and says whether it is compiled for that.
    pub(crate) fn set_condition(&mut self, condition: &str) -> bool {
        self.set_filter(&filter(&self.source, self.breakpoint.as_ref().unwrap().0, condition))
    }

    /// Sets it to what it has been compiled for.
    pub(crate) fn set_compiled(&mut self) {
        assert!(self.set_filter(&self.compiled.clone().unwrap()));
    }

    fn set_filter(&mut self, filter: &Filter) -> bool {
        let ((at, plan), wanted) = (self.breakpoint.as_ref().unwrap(), &mut self.probes.as_mut().unwrap().wanted);
        let probes = plan.probes_for(*at, 0).unwrap().iter();
        *wanted = probes.map(|probe| (*probe, plan.setting(*probe, filter).unwrap())).collect();
        wanted.values().all(|setting| setting.is_compiled())
    }

    /// Writes the control blocks, and runs the grid.
    pub fn launch(&mut self, arguments: Arguments) -> Outcome {
        self.probes.iter_mut().for_each(|block| block.flush(&self.device).unwrap());
        self.checks.iter_mut().for_each(|block| block.flush(&self.device).unwrap());
        self.run(arguments).unwrap()
    }

    /// Runs the grid with the control blocks as they are.
    pub fn run(&mut self, arguments: Arguments) -> Result<Outcome, Error> {
        let Arguments { unused, faulty, past_global, past_variable, past_shared, past_local } = arguments;
        let pointers = [IN.start, OUT.start, TOTAL.start, unused].map(u64::to_le_bytes);
        let numbers = [faulty as i32, past_global, past_variable, past_shared, past_local].map(i32::to_le_bytes);
        self.device.get_mut().parameters = [pointers.as_flattened(), numbers.as_flattened()].concat();
        self.device.get_mut().launch += 1;
        let results = vec![0; (TOTAL.end - OUT.start) as usize];
        self.device.write(OUT.start, &results).unwrap();

        let (program, mut outcome) = (self.program.clone(), Outcome { results, ..Outcome::default() });
        for index in 0..THREADS / BLOCK_SIZE {
            self.device.get_mut().block[0] = index;
            let mut block = Block::new(&program, "blend", BLOCK_SIZE, 100_000)?;
            while let Some(event) = block.run(self.device.get_mut())? {
                self.on_event(&event, &mut block, index * BLOCK_SIZE, &mut outcome);
            }
        }
        self.device.read(OUT.start, &mut outcome.results).unwrap();
        [&mut outcome.stopped, &mut outcome.passed].into_iter().for_each(|threads| threads.sort());
        outcome.watched.sort();
        Ok(outcome)
    }

    /// The line of the fixture that a user sees for an event.
    fn line(&self, event: &Event) -> u32 {
        let module = &self.program.modules()[0];
        let locs = event.lines.iter().filter_map(|line| module.loc_at(module.function_at(*line)?, *line));
        let mut own =
            locs.filter(|loc| module.file_path(loc.file).is_some_and(|path| path.ends_with("instrumented.cu")));
        own.find(|loc| loc.line < MARKER_LINES).map_or(0, |loc| loc.line)
    }

    fn on_event(&mut self, event: &Event, block: &mut Block, first: u32, outcome: &mut Outcome) {
        let is_in_routine = self.program.modules()[0].function_at(event.lines[0]).unwrap().name() == INJECTED_ROUTINE;
        let (line, threads) = (self.line(event), event.threads.iter().copied());
        match event.kind {
            EventKind::Monitor(number) if is_in_routine => {
                outcome.watched.extend(threads.map(|thread| (first + thread, line, number / 2, number % 2 == 1)))
            }
            EventKind::Monitor(_) => {
                let probes = self.probes.as_mut().unwrap();
                probes.on_suspend(&self.device, DeviceId(0), false).unwrap();
                if probes.has_new_ranges() {
                    outcome.retries += 1;
                    return assert!(block.set_register(event.threads[0], "%cdpg", 1));
                }
                outcome.stopped.extend(threads.clone().map(|thread| first + thread));
                let passed = threads.filter(|thread| block.register(*thread, "%cdpr").unwrap() != 0);
                outcome.passed.extend(passed.map(|thread| first + thread));
            }
            EventKind::Breakpoint => {
                let checks = self.checks.as_ref().unwrap();
                for thread in threads {
                    let address = block.register(thread, "%cdgw").unwrap();
                    let bytes = block.stack(thread, address, layout::RECORD_SIZE).unwrap();
                    let record = AccessRecord::decode(bytes, &checks.plan).unwrap();
                    checks.silence(&self.device, &record, false).unwrap();
                    outcome.traps.push((first + thread, line, record));
                }
            }
            EventKind::Trap => panic!("the kernel has trapped at line {line}"),
        }
    }
}

/// What the source says that the kernel writes, when no thread is faulty.
pub(crate) fn expected_results() -> Vec<u8> {
    let mut bytes = Vec::new();
    for i in 0..THREADS {
        let (t, weight) = (i % BLOCK_SIZE, [3, 5, 7, 11][i as usize % 4]);
        let mirrored = if t % 4 == 1 { 0 } else { (i - t + 63 - t) * weight };
        bytes.extend(((i + mirrored) as f32 / 4.0 + (i * (t % 8) + weight + t) as f32).to_le_bytes());
    }
    bytes.resize((TOTAL.start - OUT.start) as usize, 0);
    bytes.extend((0..THREADS).map(|i| i * (i % 8)).sum::<u32>().to_le_bytes());
    bytes
}
