//! The programs of a Triton kernel's variant in the interpreter, with a GPU to read their variables from at each stop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use cudap_ptx::Module;
use cudap_ptx::interpreter::{Block, Device, Program};

use super::fake_gpu::FakeGpu;
use crate::backend::{Gpu, Warp};
use crate::ids::{Dim3, LaneMask, ModuleId, SiteId, WarpSlot};
use crate::inspect::GpuScope;
use crate::instrument::Variant;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};
use crate::instrument::passes::conditions::{ProbeBlock, Setting};
use crate::symbols::{MARKER_FILE, Points, Symbols};
use crate::value::{Radix, display};

const THREADS: u32 = 128;
/// Where a launch's tensors are, one after another.
const TENSORS: [u64; 3] = [0x10_0000_0000, 0x10_0001_0000, 0x10_0002_0000];

pub fn symbols_of(variant: &Variant) -> Symbols {
    let symbols = Symbols::parse(variant.cubin.clone()).unwrap();
    symbols.set_original(variant.original());
    symbols
}

/// A variant on an interpreted GPU.
pub struct Run {
    variant: Rc<Variant>,
    program: Arc<Program>,
    device: RefCell<Device>,
}

/// A program at a point.
pub struct Stop<'a> {
    pub gpu: FakeGpu<'a>,
    /// Whether it has passed a probe, and is not only being stepped.
    is_hit: bool,
}

impl Stop<'_> {
    pub fn line(&self) -> u32 {
        self.gpu.frames()[0].source.as_ref().unwrap().line
    }

    pub fn value_in(scope: &GpuScope, text: &str) -> String {
        let found = scope.parse(text).unwrap().evaluate(scope);
        found.map_or_else(|why| why.as_value(), |it| display(&it.value, &it.scope, Radix::default()))
    }

    #[track_caller]
    pub fn assert(&self, expected: &[(&str, &str)]) {
        let found: Vec<_> = expected.iter().map(|(text, _)| (*text, Self::value_in(&self.gpu.scope(), text))).collect();
        assert_eq!(found, Vec::from_iter(expected.iter().map(|(text, value)| (*text, value.to_string()))));
    }
}

impl Run {
    /// `tensors` are the contents of its pointer arguments, and `rest` its other ones.
    pub fn new(
        (variant, settings): (Rc<Variant>, BTreeMap<SiteId, Setting>),
        tensors: &[Vec<u8>],
        rest: &[u32],
    ) -> Self {
        let program = Arc::new(Program::new(vec![Module::parse(variant.text.clone())]));
        let mut device = Device::new(&program);
        (device.block_size[0], device.dynamic_shared_size) = (THREADS, 4096);
        device.map(TENSORS[0]..TENSORS[2] + 0x1_0000);
        let pointers = TENSORS[..tensors.len()].iter().flat_map(|it| it.to_le_bytes());
        device.parameters = pointers.chain(rest.iter().flat_map(|it| it.to_le_bytes())).chain([0; 24]).collect();
        let control = device.global_variables().find(|(name, _)| name.starts_with("__cudap_control_")).unwrap().1;
        let (mut probes, device) = (ProbeBlock::new(ControlBlock { address: control.start }), RefCell::new(device));
        probes.wanted = settings;
        probes.flush(&device).unwrap();
        TENSORS.iter().zip(tensors).for_each(|(address, bytes)| device.write(*address, bytes).unwrap());
        Self { variant, program, device }
    }

    /// Runs one program as a launch of its own, and gives the lines of its hits.
    pub fn program(&self, id: u32, mut at_stop: impl FnMut(&Stop)) -> Vec<u32> {
        (self.device.borrow_mut().block[0], self.device.borrow_mut().launch) = (id, id.into());
        let (module, mut hits) = (&self.program.modules()[0], Vec::new());
        let mut block = Block::new(&self.program, self.variant.kernel.as_ref().unwrap(), THREADS, 1_000_000).unwrap();
        loop {
            let Some(event) = block.run(&mut *self.device.borrow_mut()).unwrap() else { return hits };
            assert_eq!(event.threads, Vec::from_iter(0..32));
            let loc = module.loc_at(module.function_at(event.lines[0]).unwrap(), event.lines[0]).unwrap();
            let site = module.file_path(loc.file).unwrap().rsplit(MARKER_FILE).next().unwrap().parse().unwrap();
            let stop = self.stop(id, SiteId(site), &mut block);
            hits.extend(stop.is_hit.then(|| stop.line()));
            at_stop(&stop);
        }
    }

    fn stop(&self, id: u32, site: SiteId, block: &mut Block) -> Stop<'_> {
        let (symbols, mut address) = (symbols_of(&self.variant), [0; 8]);
        let variable =
            self.device.borrow().global_variables().find(|(name, _)| *name == Points::FRAME_ADDRESS).unwrap().1;
        self.device.read(variable.start, &mut address).unwrap();
        let (frame, size) = (u64::from_le_bytes(address), symbols.points().unwrap().frame_size as usize);
        let all = LaneMask(u32::MAX);
        let first = Warp { valid: all, active: all, block: [id, 0, 0].into(), ..Warp::default() };
        let (at, sizes) = (symbols.site_stops(site).next().unwrap(), [[4, 1, 1], [THREADS, 1, 1]].map(Dim3::from));
        let mut gpu = FakeGpu::new(vec![self.variant.cubin.clone()], at, first, sizes);
        gpu.modules()[&ModuleId(0)].symbols(&gpu).unwrap().set_original(self.variant.original());
        for slot in 1..THREADS / 32 {
            let mut warp = Warp { first_thread: [32 * slot, 0, 0].into(), ..gpu.warp().clone() };
            warp.id.slot = WarpSlot(slot);
            gpu.snapshot.warps.insert(warp.id, warp);
        }
        gpu.stacks = (0..THREADS).map(|thread| (frame, block.stack(thread, frame, size).unwrap().into())).collect();
        // The cubin has not been relocated.
        let (_, unplaced) = symbols.cubin().variable(Points::FRAME_ADDRESS).unwrap();
        gpu.memory =
            Box::new(move |at, bytes| self.device.read(if at == unplaced { variable.start } else { at }, bytes).ok());
        Stop { gpu, is_hit: site.0 < Points::step_site(0).0 }
    }
}
