//! The agent's questions about a kernel that is about to run, and the answers to them.

use std::mem::offset_of;
use std::ops::Range;

use cudap_agent::shared::{KernelRequest, Protection, Report};

use crate::backend::host::{HostError, Process};
use crate::ids::{HostAddr, HostThreadId, LibraryHandle, ModuleId};

/// The limit on a kernel's symbol and on its variables, since the program may have damaged the request.
const MAX_LENGTH: u64 = 1 << 20;

/// How far the agent has come with a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KernelStage {
    /// It asks whether there is a variant.
    Choose,
    /// It has looked up the variant's imports, and asks for the cubin.
    Bind,
    /// It has loaded the variant, and asks what to write to its control blocks.
    Loaded,
    /// It has written that.
    Written,
    /// It runs the kernel itself, after this error of the driver's.
    Refused(u32),
}

impl KernelStage {
    pub(super) fn of(report: Report, detail: u64) -> Option<Self> {
        Some(match report {
            Report::Kernel => Self::Choose,
            Report::Bind => Self::Bind,
            Report::Loaded => Self::Loaded,
            Report::Written => Self::Written,
            Report::Refused => Self::Refused(detail as u32),
            _ => return None,
        })
    }
}

/// One question, by a thread that waits for the answer.
pub(crate) struct KernelQuery {
    pub stage: KernelStage,
    /// The kernel's symbol.
    pub name: String,
    pub module: ModuleId,
    /// The handle that its code was loaded under.
    pub owner: LibraryHandle,
    pub context: u64,
    pub is_replaceable: bool,
    pub is_concurrent: bool,
    pub is_in_operation: bool,
    /// The addresses of the variables that the last answer has named. One that was not found is at 0.
    pub ranges: Vec<Range<u64>>,
    /// Once the variant has been loaded: its module, and the [ring](KernelRequest::ring) if it records.
    pub loaded: (ModuleId, [u64; 3]),
    thread: HostThreadId,
    at: HostAddr,
}

impl KernelQuery {
    pub(super) fn read(
        process: &Process,
        thread: HostThreadId,
        stage: KernelStage,
        at: HostAddr,
    ) -> Result<Self, HostError> {
        let (memory, mut bytes) = (process.memory(), [0; size_of::<KernelRequest>()]);
        memory.read(at, &mut bytes)?;
        let request = KernelRequest::read(&bytes);
        let items = |[address, length]: [u64; 2], size: u64| {
            let mut bytes = vec![0; (length.min(MAX_LENGTH) * size) as usize];
            memory.read(HostAddr(address), &mut bytes).map(|()| bytes)
        };
        let has_ranges = matches!(stage, KernelStage::Bind | KernelStage::Loaded);
        let ranges = if has_ranges { items(request.ranges, 16)? } else { Vec::new() };
        let words: Vec<_> = ranges.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        Ok(Self {
            stage,
            name: String::from_utf8_lossy(&items(request.name, 1)?).into(),
            module: ModuleId(request.module),
            owner: LibraryHandle(request.owner),
            context: request.context,
            is_replaceable: request.is_replaceable != 0,
            is_concurrent: request.is_concurrent != 0,
            is_in_operation: request.is_in_operation != 0,
            ranges: words.as_chunks().0.iter().map(|[start, size]| *start..start.saturating_add(*size)).collect(),
            loaded: (ModuleId(request.loaded), request.ring),
            thread,
            at,
        })
    }

    fn set(&self, process: &Process, offset: usize, words: &[u64]) -> Result<(), HostError> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        process.memory().write(HostAddr(self.at.0 + offset as u64), &bytes)
    }

    /// Stores `bytes` in the program, and their address and `count` in the request.
    fn give(&self, process: &mut Process, offset: usize, bytes: &[u8], count: usize) -> Result<(), HostError> {
        let address = if count == 0 { HostAddr(0) } else { process.allocate_bytes(self.thread, bytes)? };
        self.set(process, offset, &[address.0, count as u64])
    }

    /// Has the agent look up these variables before its next question.
    pub fn ask_for(&self, process: &mut Process, symbols: &[String]) -> Result<(), HostError> {
        let text: String = symbols.iter().flat_map(|symbol| [symbol, "\0"]).collect();
        self.give(process, offset_of!(KernelRequest, symbols), text.as_bytes(), text.len())
    }

    /// Has it launch the variant with this number, which is not 0.
    pub fn choose(&self, process: &Process, number: u64) -> Result<(), HostError> {
        self.set(process, offset_of!(KernelRequest, variant), &[number])
    }

    /// Tells it how the kernel is checked.
    pub fn protect(&self, process: &Process, protection: Protection) -> Result<(), HostError> {
        self.set(process, offset_of!(KernelRequest, protection), &[protection as u64])
    }

    pub fn give_cubin(&self, process: &mut Process, cubin: &[u8]) -> Result<(), HostError> {
        let address = process.allocate_bytes(self.thread, cubin)?;
        self.set(process, offset_of!(KernelRequest, cubin), &[address.0])
    }

    /// Has it give the kernel's context the ring with this file descriptor, unless that has one.
    pub fn offer_ring(&self, process: &Process, descriptor: u64) -> Result<(), HostError> {
        self.set(process, offset_of!(KernelRequest, spare_ring), &[descriptor])
    }

    /// Has it write each of these to its address on the GPU.
    pub fn give_writes(&self, process: &mut Process, writes: &[(u64, Vec<u8>)]) -> Result<(), HostError> {
        let mut all = Vec::new();
        for (address, bytes) in writes {
            all.extend([*address, bytes.len() as u64].map(u64::to_ne_bytes).as_flattened().iter().chain(bytes));
            all.resize(all.len().next_multiple_of(8), 0);
        }
        self.give(process, offset_of!(KernelRequest, writes), &all, all.len() / 8)
    }
}
