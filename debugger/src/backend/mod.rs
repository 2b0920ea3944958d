//! The back ends: the program's process, the live GPU, and core dumps.
//!
//! The last two implement one trait, [`Gpu`], so that everything above is written once.

mod affinity;
pub(crate) mod captures;
pub mod core;
mod error;
mod heap;
pub mod host;
mod host_view;
pub mod live;
mod locks;
mod modules;
mod originals;
mod snapshot;
mod thread_view;

use bytes::Bytes;

pub use affinity::CoreAffinity;
pub use captures::Captures;
pub use error::GpuError;
pub(crate) use heap::ContextAddresses;
pub use heap::{Heap, Records, TensorElement, TensorType};
pub use host_view::{HostView, LoadedModules};
pub(crate) use locks::Locks;
pub use modules::{Code, Module, Modules, SymbolsError};
pub use snapshot::{DeviceInfo, GpuThread, Grid, SmFault, Snapshot, Warp, WarpKey};
pub use thread_view::ThreadView;

use crate::ids::{Address, CodeAddr, DeviceId, Dim3, GridId, LaneId, ModuleId, Register, Space, WarpId};
use crate::symbols::host::HostLayout;

/// How far the windows on shared and local memory reach into the generic address space. They are aligned to it.
pub(crate) const WINDOW: u64 = 16 << 20;

/// The GPU's own memory is mapped in pages of this size, and the first is never used.
pub(crate) const PAGE: u64 = 2 << 20;

/// The four banks of registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Bank {
    General,
    Predicate,
    Uniform,
    UniformPredicate,
}

impl Bank {
    /// All four.
    pub const ALL: [Self; 4] = [Self::General, Self::Predicate, Self::Uniform, Self::UniformPredicate];

    /// The bank of a register, and its number there.
    pub fn of(register: Register) -> (Self, u32) {
        match register {
            Register::General(n) => (Self::General, n),
            Register::Predicate(n) => (Self::Predicate, n),
            Register::Uniform(n) => (Self::Uniform, n),
            Register::UniformPredicate(n) => (Self::UniformPredicate, n),
        }
    }

    /// One of its registers.
    pub fn register(self, number: u32) -> Register {
        match self {
            Self::General => Register::General(number),
            Self::Predicate => Register::Predicate(number),
            Self::Uniform => Register::Uniform(number),
            Self::UniformPredicate => Register::UniformPredicate(number),
        }
    }
}

/// What lies at a global address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mapping {
    /// Memory that the GPU can access.
    Mapped,
    /// Pageable host memory, which few systems let a GPU access.
    Host,
    /// Nothing.
    Unmapped,
    /// Nothing that is in the dump. That leaves out memory of the host.
    NotDumped,
    /// It is unknown.
    Unknown,
}

/// What the driver puts into constant bank 0, before the parameters.
#[derive(Clone, Copy)]
enum LaunchConstant {
    SharedWindow,
    LocalWindow,
    DynamicSharedSize,
    GridDim,
}

/// The GPUs of one program, while they are suspended or as a dump has them.
pub trait Gpu {
    /// Each GPU.
    fn devices(&self) -> &[DeviceInfo];
    /// Every resident warp and running kernel.
    fn snapshot(&self) -> &Snapshot;
    /// The loaded code.
    fn modules(&self) -> &Modules;
    /// A module's cubin, as the driver has relocated it.
    fn image(&self, module: ModuleId) -> Result<Bytes, GpuError>;
    /// Every register that a thread has in one bank.
    fn registers(&self, thread: LaneId, bank: Bank) -> Result<Vec<u32>, GpuError>;
    /// Where each of a thread's calls returns to, innermost first.
    fn return_addresses(&self, thread: LaneId) -> Result<Vec<CodeAddr>, GpuError>;
    /// Fills `buffer` from memory, as a thread sees it.
    fn read(&self, thread: LaneId, address: Address, buffer: &mut [u8]) -> Result<(), GpuError>;
    /// Writes `bytes` to memory, as a thread sees it.
    fn write(&self, thread: LaneId, address: Address, bytes: &[u8]) -> Result<(), GpuError>;
    /// Changes one register.
    fn set_register(&self, thread: LaneId, register: Register, value: u32) -> Result<(), GpuError>;
    /// The address in shared or local memory that a generic address stands for, if it does.
    fn through_window(&self, thread: LaneId, generic: u64) -> Option<Address>;
    /// The generic address at which the window on shared or on local memory starts, where that is known.
    fn window(&self, thread: LaneId, space: Space) -> Option<u64>;
    /// Whether a global address is in managed memory.
    fn is_managed(&self, address: u64) -> bool;
    /// How many bytes of shared memory a warp's block was given: rounded up, and with reserved ones at the start.
    fn shared_size(&self, warp: WarpId) -> Option<u64>;
    /// The global address of a constant bank of a launch.
    fn constant_bank(&self, device: DeviceId, grid: GridId, bank: u32) -> Option<u64>;

    /// The address of bank 0, which has its parameters.
    fn launch_constants(&self, device: DeviceId, grid: GridId) -> Option<u64> {
        self.constant_bank(device, grid, 0)
    }

    /// What lies at a global address.
    fn mapping(&self, _device: DeviceId, _address: u64) -> Mapping {
        Mapping::Unknown
    }

    /// The program's allocations, if they are recorded.
    fn heap(&self) -> Option<&Heap> {
        None
    }

    /// The program's host code, if that is known.
    fn host_layout(&self) -> Option<HostLayout> {
        None
    }

    /// The variables that probes have copied to device memory, where those are cheaper to read than registers.
    fn captures(&self) -> Option<&Captures> {
        None
    }

    /// Whether no thread is missing, as some may be from a truncated dump.
    fn is_complete(&self) -> bool {
        true
    }

    /// Makes small reads cheaper for as long as the result is held, where that can be done.
    fn expect_many_reads(&self) -> Option<CoreAffinity> {
        None
    }

    /// One register.
    fn register(&self, thread: LaneId, register: Register) -> Result<u32, GpuError> {
        let (bank, number) = Bank::of(register);
        self.registers(thread, bank)?.get(number as usize).copied().ok_or(GpuError::NoRegister(register))
    }
}

impl dyn Gpu + '_ {
    /// What `address` stands for in shared or local memory, if it is a generic one that does.
    pub(crate) fn behind_window(&self, thread: LaneId, address: Address) -> Option<Address> {
        (address.space == Space::Generic).then(|| self.through_window(thread, address.offset))?
    }

    /// The registers that a thread has, bank by bank.
    pub fn registers_of(&self, thread: LaneId) -> impl Iterator<Item = Register> {
        Bank::ALL.into_iter().flat_map(move |bank| {
            let count = self.registers(thread, bank).map_or(0, |values| values.len() as u32);
            (0..count).map(move |number| bank.register(number))
        })
    }

    /// Reads one of the constants that the driver gives a thread's launch, if the GPU has a fixed place for it.
    fn launch_constant(&self, thread: LaneId, constant: LaunchConstant, buffer: &mut [u8]) -> Option<()> {
        let offset = match (constant, self.devices().iter().find(|info| info.id == thread.warp.device)?.arch) {
            (LaunchConstant::SharedWindow, ..=90) => 0x18,
            (LaunchConstant::LocalWindow, ..=90) => 0x20,
            (LaunchConstant::LocalWindow, 100..=121) => 0x2f8,
            (LaunchConstant::DynamicSharedSize, ..=90) => 0x2c,
            (LaunchConstant::GridDim, ..=90) => 0xc,
            (LaunchConstant::GridDim, 100..=121) => 0x370,
            _ => return None,
        };
        let bank = self.launch_constants(thread.warp.device, self.snapshot().warps.get(&thread.warp)?.grid)?;
        self.read(thread, Address { space: Space::Constant, offset: bank }.plus(offset), buffer).ok()
    }

    /// The size of a grid as its own threads see it. The driver reports that of a cooperative launch as one block.
    fn true_grid_dim(&self, key: (DeviceId, GridId)) -> Option<Dim3> {
        let warp = self.snapshot().warps.values().find(|warp| (warp.id.device, warp.grid) == key)?;
        self.snapshot().grid(warp).filter(|grid| grid.grid_dim.volume() == 1)?;
        let mut words = [[0; 4]; 3];
        let thread = LaneId { warp: warp.id, lane: warp.valid.iter().next()? };
        self.launch_constant(thread, LaunchConstant::GridDim, words.as_flattened_mut())?;
        let [x, y, z] = words.map(u32::from_le_bytes);
        Some(Dim3 { x, y, z }).filter(|size| warp.block.is_within(*size))
    }

    /// How many bytes long the `extern __shared__` array at `offset` is.
    pub(crate) fn dynamic_shared_size(&self, thread: LaneId, offset: u64) -> Option<u64> {
        let (room, mut bytes) = (self.shared_size(thread.warp)?.checked_sub(offset)?, [0; 4]);
        let asked = self.launch_constant(thread, LaunchConstant::DynamicSharedSize, &mut bytes);
        Some(asked.map_or(room, |()| room.min(u32::from_le_bytes(bytes).into())))
    }
}
