//! What runs or ran: the program's process, the live GPU, and core dumps.
//!
//! The last two stand behind one interface, [`Gpu`], so that everything above is written once.

pub mod core;
pub mod host;
pub mod live;
mod modules;
mod snapshot;

use bytes::Bytes;
use cuda_debugapi_sys::Status;

pub use modules::{Code, Module, Modules};
pub use snapshot::{DeviceInfo, GpuThread, Grid, SmFault, Snapshot, Warp};

use crate::ids::{Address, CodeAddr, LaneId, ModuleId, Register, WarpId};
use crate::symbols::{Thread, Unavailable};

/// Why the GPU, or a dump of it, did not answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    /// There is no memory at this address.
    #[error("cannot read memory at {0}")]
    BadAddress(Address),
    /// The dump was made without this.
    #[error("{0} is not in this dump")]
    NotInDump(String),
    /// The thread has no such register.
    #[error("this thread has no register {0}")]
    NoRegister(Register),
    /// The thread has exited, or never was.
    #[error("that GPU thread is no longer running")]
    NoThread,
    /// The driver refused a call.
    #[error("the driver answered {status} to {call}")]
    Driver {
        /// The call.
        call: &'static str,
        /// The answer.
        status: Status,
    },
    /// The driver's answer makes no sense.
    #[error("the driver's description of the GPU is not understood. Please report this, with the driver's version")]
    Garbled,
}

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

/// The GPUs of one program, standing still.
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

    /// How many bytes of shared memory a warp's block has, the reserved ones at its start included.
    fn shared_size(&self, warp: WarpId) -> Option<u64>;

    /// One register.
    fn register(&self, thread: LaneId, register: Register) -> Result<u32, GpuError> {
        let (bank, number) = Bank::of(register);
        self.registers(thread, bank)?.get(number as usize).copied().ok_or(GpuError::NoRegister(register))
    }
}

/// One thread of a [`Gpu`], for those who read its variables.
#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    /// The GPU.
    pub gpu: &'a dyn Gpu,
    /// The thread.
    pub lane: LaneId,
}

impl From<GpuError> for Unavailable {
    fn from(error: GpuError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl Thread for ThreadView<'_> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        Ok(self.gpu.register(self.lane, register)?)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        Ok(self.gpu.read(self.lane, address, buffer)?)
    }
}
