//! The code that is loaded on the GPU, and where.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::{Gpu, GpuError, Warp};
use crate::ids::{CodeAddr, DeviceId, GridId, ImageAddr, Lane, ModuleId};
use crate::image::{Flow, FunctionSymbol, ImageError, Instruction};
use crate::symbols::Symbols;

/// Why a module has no symbols.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SymbolsError {
    /// Its image could not be fetched.
    #[error(transparent)]
    Fetch(#[from] GpuError),
    /// Its image could not be parsed.
    #[error(transparent)]
    Parse(#[from] Arc<ImageError>),
}

/// One loaded cubin. Its image is fetched and parsed when something first needs it.
pub struct Module {
    /// The driver's handle for it.
    pub id: ModuleId,
    /// The GPU that it is on.
    pub device: DeviceId,
    /// Whether it is known to be the driver's own.
    pub is_driver: bool,
    symbols: OnceCell<Result<Arc<Symbols>, SymbolsError>>,
    /// Sections load one by one, when a kernel that needs them is first launched.
    starts: RefCell<HashMap<u32, CodeAddr>>,
    sections: RefCell<BTreeMap<CodeAddr, u32>>,
}

/// The loaded modules.
pub type Modules = BTreeMap<ModuleId, Rc<Module>>;

impl Module {
    /// A module with no code loaded yet.
    pub(crate) fn new(id: ModuleId, device: DeviceId, is_driver: bool) -> Rc<Self> {
        let (symbols, starts, sections) = Default::default();
        Rc::new(Self { id, device, is_driver, symbols, starts, sections })
    }

    pub(crate) fn place(&self, section: u32, start: CodeAddr) {
        self.starts.borrow_mut().insert(section, start);
        self.sections.borrow_mut().insert(start, section);
    }

    /// Its symbols, which the first call fetches and parses.
    pub fn symbols(&self, gpu: &dyn Gpu) -> Result<&Arc<Symbols>, &SymbolsError> {
        let load = || {
            let symbols = Symbols::parse(gpu.image(self.id)?).map_err(Arc::new)?;
            symbols.cubin().loaded_sections().for_each(|(section, start)| self.place(section, start));
            Ok(Arc::new(symbols))
        };
        self.symbols.get_or_init(load).as_ref()
    }

    /// Where an instruction of its image is on the GPU, if it has been loaded.
    pub fn address(&self, at: ImageAddr) -> Option<CodeAddr> {
        self.starts.borrow().get(&at.section()).map(|start| CodeAddr(start.0.wrapping_add(at.offset())))
    }

    /// Where each loaded section starts.
    pub fn section_starts(&self) -> HashMap<u32, CodeAddr> {
        self.starts.borrow().clone()
    }

    /// The instruction at `pc`, if it is one of this module's.
    pub fn find(self: &Rc<Self>, gpu: &dyn Gpu, pc: CodeAddr) -> Option<Code> {
        let symbols = self.symbols(gpu).ok()?;
        let (start, section) =
            self.sections.borrow().range(..=pc).next_back().map(|(start, section)| (*start, *section))?;
        let (offset, size) = (pc.0 - start.0, symbols.cubin().code(section).len() as u64);
        (offset < size).then(|| Code {
            module: self.clone(),
            symbols: symbols.clone(),
            at: ImageAddr::new(section, offset),
        })
    }
}

/// An instruction on the GPU, found in its image.
#[derive(Clone)]
pub struct Code {
    /// Its module.
    pub module: Rc<Module>,
    /// That module's symbols.
    pub symbols: Arc<Symbols>,
    /// Where it is in the image.
    pub at: ImageAddr,
}

impl Code {
    /// The function that it is in.
    pub fn function(&self) -> Option<&FunctionSymbol> {
        self.symbols.cubin().function_at(self.at)
    }

    /// What the instruction does to the flow of control.
    pub fn instruction(&self) -> Option<Instruction> {
        self.symbols.cubin().instruction(self.at)
    }
}

impl dyn Gpu + '_ {
    /// The instruction at `pc`. Running kernels' modules are tried first, so that no other image has to be fetched.
    pub fn code_at(&self, device: DeviceId, pc: CodeAddr) -> Option<Code> {
        let running = self.snapshot().grids.values().filter_map(|grid| self.modules().get(&grid.module));
        let of_kind = |is_driver| self.modules().values().filter(move |module| module.is_driver == is_driver);
        let mut candidates =
            running.chain(of_kind(true)).chain(of_kind(false)).filter(|module| module.device == device);
        candidates.find_map(|module| module.find(self, pc))
    }

    /// Whether a warp is at a point of a Triton kernel, where it stands for its whole program.
    pub(crate) fn is_at_point(&self, warp: &Warp) -> bool {
        self.code_at(warp.id.device, warp.active_pc()).is_some_and(|code| code.symbols.is_at_point(code.at))
    }

    /// The first instruction of a launch's kernel.
    pub fn kernel(&self, device: DeviceId, grid: GridId) -> Option<Code> {
        self.code_at(device, self.snapshot().grids.get(&(device, grid))?.entry)
    }

    /// What the instruction at `pc` does to the flow of control.
    pub fn flow_at(&self, device: DeviceId, pc: CodeAddr) -> Option<Flow> {
        Some(self.code_at(device, pc)?.instruction()?.flow)
    }

    /// The barrier that a lane waits at. The hardware reports the lane on a cluster's, and somewhat past a block's.
    pub(crate) fn awaited_barrier(&self, warp: &Warp, lane: Lane) -> Option<CodeAddr> {
        if !warp.active.contains(lane) || warp.exception.is_some() || warp.broken || warp.released {
            return None;
        }
        let code = self.code_at(warp.id.device, warp.pc(lane))?;
        let own = || (code.instruction()?.flow == Flow::ClusterBarrier).then_some(code.at);
        code.module.address(code.symbols.cubin().barrier_before(code.at).or_else(own)?)
    }
}
