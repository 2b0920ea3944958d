//! Captures: a probe runs in the interpreter, and the debugger finds its variables by what ptxas has made of it.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use cudap_agent::captures;
use cudap_ptx::interpreter::{Block, Device, ErrorKind, Program};

use super::fake_gpu::{CODE, FakeGpu};
use super::simulation::{IN, OUT, TOTAL, marked};
use crate::backend::Warp;
use crate::backend::captures::layout;
use crate::expr::filter::Filter;
use crate::expr::{Extent, Query, builtin_type};
use crate::ids::*;
use crate::image::fatbin;
use crate::inspect::pick;
use crate::instrument::build::Rewritten;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};
use crate::instrument::pass::{Pass, PassConfig, Unit};
use crate::instrument::passes::conditions::layout::{HOLD_AT, probe_at};
use crate::instrument::passes::conditions::{Conditions, ProbeBlock, ProbePlan, ProbeScope, Setting};
use crate::instrument::{Ptxas, Source};
use crate::symbols::{Activation, NullThread, PtxLocation, Symbols};
use crate::task::NoProgress;
use crate::value::Radix;

const BUFFER: u64 = 0x30_0000_0000;
const PROBE: SiteId = SiteId(0);
const LAUNCH: u64 = 7;
/// The sizes of the grid and of a block, and the block that runs.
const SIZES: [[u32; 3]; 2] = [[3, 2, 2], [8, 4, 2]];
const BLOCK: [u32; 3] = [1, 1, 1];

/// `blend` with one probe, in the interpreter and as a cubin.
struct Probed {
    program: Program,
    device: RefCell<Device>,
    control: ControlBlock,
    symbols: Arc<Symbols>,
    /// What the probe is set to for a condition that never holds.
    never: Setting,
}

impl Probed {
    fn at(mark: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures/instrumented.fatbin");
        let (ptxas, task, code) = (&Ptxas::new(None, None), &NoProgress, std::fs::read(path).unwrap().into());
        let source = Arc::new(Source::read(&fatbin::forms(&code), 90, &[], ptxas, task).unwrap());
        let rows = source.symbols.lines().rows_in(|file| file.path.ends_with("instrumented.cu"));
        let at = rows.filter(|(_, line)| *line == marked(mark)).map(|(at, _)| at).min().unwrap();
        let (mut filter, query) = (Filter::default(), Query::parse("$lane == 40", &builtin_type).unwrap());
        filter.admit(&query, &ProbeScope { source: &source, at, depth: 0 }).unwrap();
        let config = PassConfig { kernels: &|_| true, probes: &|_| [((at, 0), None)].into(), only: None };
        let (unit, passes) = (Unit { source: &source, config: &config, ptxas, task }, [&Conditions as &dyn Pass]);
        let rewritten = || Rewritten::new(&unit, &passes).unwrap().unwrap();
        let variant = rewritten().compile(source.clone()).unwrap();

        let program = Program::new(vec![cudap_ptx::Module::parse(rewritten().uncompiled().0)]);
        let mut device = Device::new(&program);
        (device.grid_size, device.block_size, device.block, device.launch) = (SIZES[0], SIZES[1], BLOCK, LAUNCH);
        [IN.start..TOTAL.end, BUFFER..BUFFER + captures::SIZE].into_iter().for_each(|range| device.map(range));
        let pointers = [IN.start, OUT.start, TOTAL.start, 0].map(u64::to_le_bytes);
        device.parameters = [pointers.as_flattened(), [-1, 0, 0, 0, 0].map(i32::to_le_bytes).as_flattened()].concat();
        let address = device.global_variables().find(|(name, _)| name.starts_with("__cudap_control_")).unwrap().1.start;
        let probed = Self {
            never: variant.plan::<ProbePlan>().unwrap().setting(PROBE, &filter).unwrap(),
            symbols: Symbols::parse(variant.cubin).unwrap().into(),
            control: ControlBlock { address },
            device: device.into(),
            program,
        };
        let input: Vec<_> = (0..128u8).flat_map(|index| (f32::from(index) / 4.0).to_le_bytes()).collect();
        probed.device.write(IN.start, &input).unwrap();
        probed.device.write(probed.variable(), &BUFFER.to_le_bytes()).unwrap();
        probed.set(Setting::unfiltered());
        probed
    }

    fn variable(&self) -> u64 {
        self.device.borrow().global_variables().find(|(name, _)| *name == layout::VARIABLE).unwrap().1.start
    }

    fn set(&self, setting: Setting) {
        let mut block = ProbeBlock::new(self.control);
        block.wanted.insert(PROBE, setting);
        block.flush(&self.device).unwrap();
    }

    fn start(&self, steps: u64) -> Block<'_> {
        Block::new(&self.program, "blend", 64, steps).unwrap()
    }

    /// Runs to the next stop, and gives the threads that are at it.
    fn stop(&self, block: &mut Block) -> Option<Vec<u32>> {
        block.run(&mut *self.device.borrow_mut()).unwrap().map(|event| event.threads)
    }

    fn claimed_slots(&self) -> usize {
        let mut tags = vec![0; layout::column_at(0) as usize];
        self.device.read(BUFFER, &mut tags).unwrap();
        tags.chunks(layout::TAG_SIZE as usize).filter(|tag| tag[..8] != [0; 8]).count()
    }

    /// The GPU as the debugger finds it if these threads of one warp stand at the stop.
    fn suspend(&self, block: &Block, threads: &[u32]) -> FakeGpu<'_> {
        let (stop, cubin) = (self.symbols.site_stops(PROBE).next().unwrap(), self.symbols.cubin());
        let (lanes, first_thread) =
            (threads.iter().map(|thread| Lane(thread % 32)).collect(), [0, 0, threads[0] / 32].into());
        let warp = Warp {
            grid: GridId(LAUNCH),
            block: BLOCK.into(),
            first_thread,
            valid: lanes,
            active: lanes,
            ..Warp::default()
        };
        let mut gpu = FakeGpu::new(vec![cubin.bytes().clone()], stop, warp, SIZES.map(Dim3::from));
        // The cubin has not been relocated, and so has its variable at a small offset.
        let shift = self.variable() - cubin.variable(layout::VARIABLE).unwrap().1;
        gpu.memory =
            Box::new(move |at, buffer| self.device.read(if at < 1 << 20 { at + shift } else { at }, buffer).ok());
        // The stack pointer at which the cubin has `own` where the interpreter has it.
        gpu.stack_pointer = pick(&self.symbols.frame_variables(stop, 0), "own").map_or(0, |own| {
            let Some(PtxLocation::Stack(offset)) = own.ptx_location(&self.symbols, stop) else { panic!() };
            let above = own.locate(&Activation::new(self.symbols.clone(), stop, None), &NullThread).address().unwrap();
            (block.register(threads[0], "%SPL").unwrap() + offset - above.offset) as u32
        });
        gpu
    }
}

impl FakeGpu<'_> {
    fn across_warp(&self, text: &str) -> String {
        let scope = self.scope();
        let summary = scope.summarize(&scope.parse(text).unwrap(), Extent::Warp, Radix::Decimal, &NoProgress);
        summary.map_or_else(|error| error.to_string(), |summary| summary.text)
    }

    fn has_values(&self) -> bool {
        self.across_warp("i").starts_with("threadIdx.x + 8;")
    }
}

#[test]
fn variables_in_registers_and_on_the_stack_are_read_from_the_buffer() {
    let probed = Probed::at("atomic");
    let (mut block, mut stops) = (probed.start(100_000), 0);
    while let Some(threads) = probed.stop(&mut block) {
        let gpu = probed.suspend(&block, &threads);
        assert_eq!(gpu.across_warp("i"), "threadIdx.x + 8; min 8, max 15; 32 of 32 threads");
        assert_eq!(gpu.across_warp("own[3]"), "3*threadIdx.x + 24; min 24, max 45; 32 of 32 threads");
        let all = "t == threadIdx.x && picked == i * t && own[t] == picked && *(long *)&own[1] == i + (2L * i << 32)";
        assert_eq!(gpu.across_warp(all), "true; 32 of 32 threads");
        assert_eq!(gpu.across_warp("value >= i / 4.0f && weight % 2"), "true; 32 of 32 threads");
        assert_eq!((gpu.register_reads.get(), probed.claimed_slots()), (1, 1));
        stops += 1;
    }
    assert_eq!((stops, probed.claimed_slots()), (2, 0));
}

#[test]
fn a_pointer_is_captured_in_a_called_function() {
    let probed = Probed::at("fetch");
    let mut block = probed.start(100_000);
    let threads = probed.stop(&mut block).unwrap();
    let summary = probed.suspend(&block, &threads).across_warp("from[at]");
    assert_eq!(summary, "0.25*threadIdx.x + 2; min 2, max 3.75; 32 of 32 threads");
}

#[test]
fn a_slot_serves_only_the_lanes_of_its_tag_while_they_are_in_the_probe() {
    let probed = Probed::at("branch");
    let mut block = probed.start(100_000);
    let threads = probed.stop(&mut block).unwrap();
    assert!(threads.len() == 24 && probed.suspend(&block, &threads).has_values());
    let all_lanes = probed.suspend(&block, &Vec::from_iter(0..32)).across_warp("i");
    assert!(all_lanes.starts_with("threadIdx.x + 8;") && all_lanes.contains("> in 8 threads"), "{all_lanes}");

    let stop = probed.symbols.site_stops(PROBE).next().unwrap();
    let past = CodeAddr(CODE + probed.symbols.past_injected(stop, false).first().unwrap().offset());
    let changes: [&dyn Fn(&mut FakeGpu); 3] = [
        &|gpu| gpu.warp().pcs = [past; LANES],
        // These two have the same slot.
        &|gpu| gpu.warp().block.x += (layout::SLOTS / 2) as u32,
        &|gpu| {
            let (grid, other) = (gpu.snapshot.grids.pop_first().unwrap().1, GridId(LAUNCH + layout::SLOTS));
            gpu.snapshot.grids.insert((DeviceId(0), other), grid);
            gpu.warp().grid = other;
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut gpu = probed.suspend(&block, &threads);
        change(&mut gpu);
        assert!(!gpu.has_values(), "{number}");
    }
}

#[test]
fn a_warp_that_has_been_written_to_has_no_capture_until_it_makes_a_new_one() {
    let probed = Probed::at("atomic");
    let mut block = probed.start(100_000);
    let threads = probed.stop(&mut block).unwrap();
    let gpu = probed.suspend(&block, &threads);
    assert!(gpu.has_values());
    let stale = gpu.captures.invalidate(&gpu, WarpId::default()).unwrap();
    probed.device.write(stale, &[1]).unwrap();
    assert!(!gpu.has_values() && !probed.suspend(&block, &threads).has_values());

    assert!(block.set_register(0, "%cdpg", 1));
    assert_eq!(probed.stop(&mut block).as_ref(), Some(&threads));
    assert!(probed.suspend(&block, &threads).has_values());
}

#[test]
fn a_warp_leaves_the_slot_of_another_alone() {
    let probed = Probed::at("atomic");
    let mut first = probed.start(100_000);
    let threads = probed.stop(&mut first).unwrap();
    probed.device.borrow_mut().launch += layout::SLOTS;
    let mut second = probed.start(100_000);
    assert_eq!(std::iter::from_fn(|| probed.stop(&mut second)).count(), 2);
    assert!(probed.suspend(&first, &threads).has_values());
}

#[test]
fn a_warp_whose_condition_is_false_captures_only_if_it_has_to_wait() {
    let probed = Probed::at("atomic");
    probed.set(probed.never.clone());
    // Any access to this buffer would be a fault.
    probed.device.write(probed.variable(), &(BUFFER << 1).to_le_bytes()).unwrap();
    assert_eq!(probed.stop(&mut probed.start(100_000)), None);

    probed.device.write(probed.variable(), &BUFFER.to_le_bytes()).unwrap();
    probed.control.write(&probed.device, probe_at(PROBE) + HOLD_AT, &[1]).unwrap();
    let mut block = probed.start(5_000);
    let suspended = block.run(&mut *probed.device.borrow_mut()).unwrap_err();
    assert!(matches!(suspended.kind, ErrorKind::StepLimit(_)));
    // A warp that waits may be at any instruction of the probe.
    let stop = probed.symbols.site_stops(PROBE).next().unwrap();
    let earlier = std::iter::successors(Some(stop), |at| Some(at.previous()));
    let (mut gpu, mut seen) = (probed.suspend(&block, &Vec::from_iter(0..32)), 0);
    for at in earlier.take_while(|at| probed.symbols.injected_site_at(*at).is_some()).step_by(7) {
        (gpu.warp().pcs, gpu.captures) = ([CodeAddr(CODE + at.offset()); LANES], Default::default());
        assert!(gpu.has_values(), "{at}: {}", gpu.across_warp("i"));
        seen += 1;
    }
    assert!(seen > 50);
}

#[test]
fn nothing_is_captured_with_no_buffer_or_no_breakpoint() {
    for (buffer, setting) in [(0, Setting::unfiltered()), (BUFFER, Setting::default())] {
        let probed = Probed::at("atomic");
        probed.device.write(probed.variable(), &buffer.to_le_bytes()).unwrap();
        probed.set(setting);
        let mut block = probed.start(100_000);
        let threads = probed.stop(&mut block).unwrap();
        assert!(probed.claimed_slots() == 0 && !probed.suspend(&block, &threads).has_values());
        assert_eq!(std::iter::from_fn(|| probed.stop(&mut block)).count(), 1);
    }
}

#[test]
fn a_damaged_description_gives_no_values() {
    let probed = Probed::at("atomic");
    let mut block = probed.start(100_000);
    let threads = probed.stop(&mut block).unwrap();
    for (at, byte) in [(8, 0x02), (8, 0x41), (8, 0xff), (0, 0xff)] {
        probed.device.write(probed.variable() + at, &[byte; 8 * layout::COLUMNS as usize]).unwrap();
        let gpu = probed.suspend(&block, &threads);
        assert!(!gpu.has_values() && !gpu.across_warp("own[3]").contains("threadIdx"));
    }
}
