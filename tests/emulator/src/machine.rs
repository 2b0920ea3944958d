//! What the threads of a launch see: their memory, symbols and special registers.

use std::cell::Cell;
use std::collections::HashSet;

use cudap_ptx::StateSpace;
use cudap_ptx::interpreter::{Address, Inaccessible, Machine};

use crate::error::{Error, Result};
use crate::loading::{Loaded, SHARED_START, SharedLayout};
use crate::memory::{FRESH, Memory};

pub const MULTIPROCESSORS: u64 = 4;
pub const BLOCKS_PER_MULTIPROCESSOR: u64 = 2;
/// How many blocks run at once.
pub const RESIDENT_BLOCKS: u64 = MULTIPROCESSORS * BLOCKS_PER_MULTIPROCESSOR;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_SHARED_SIZE: u64 = 227 << 10;
/// Where generic addresses point into each space but the global one.
const WINDOWS: [(StateSpace, u64); 4] = [
    (StateSpace::Shared, 0x3001 << 32),
    (StateSpace::Local, 0x3002 << 32),
    (StateSpace::Const, 0x3003 << 32),
    (StateSpace::Param, 0x3004 << 32),
];

pub fn to_generic(address: Address) -> u64 {
    let window = WINDOWS.iter().find(|(space, _)| *space == address.space);
    address.offset.wrapping_add(window.map_or(0, |(_, start)| *start))
}

/// The sizes of a grid or a block, or coordinates in one. It is passed as a `dim3` is.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dimensions(pub [u32; 3]);

impl Dimensions {
    pub fn count(self) -> u64 {
        self.0.into_iter().map(u64::from).product()
    }

    /// The coordinates of the element with this number.
    pub fn coordinates(self, index: u64) -> Self {
        let [width, height, _] = self.0.map(u64::from);
        Self([index % width, index / width % height, index / width / height].map(|it| it as u32))
    }
}

impl std::fmt::Display for Dimensions {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [x, y, z] = self.0;
        write!(out, "{x},{y},{z}")
    }
}

/// The configuration of a launch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: Dimensions,
    pub block: Dimensions,
    pub dynamic_shared_size: u64,
    pub is_cooperative: bool,
}

impl Shape {
    pub fn check(self) -> Result {
        match (self.grid.count(), self.block.count()) {
            (0, _) | (_, 0) => Err(Error::InvalidConfiguration),
            (_, threads) if threads > MAX_THREADS => Err(Error::InvalidConfiguration),
            _ if self.dynamic_shared_size > MAX_SHARED_SIZE => Err(Error::InvalidValue),
            (blocks, _) if self.is_cooperative && blocks > RESIDENT_BLOCKS => Err(Error::CooperativeLaunchTooLarge),
            _ => Ok(()),
        }
    }
}

/// One launch, as the machine of the block that is running.
pub struct Launch<'a> {
    pub module: &'a Loaded,
    pub kernel: &'a str,
    pub shape: Shape,
    pub memory: &'a mut Memory,
    /// The sites that have reported.
    pub silenced: HashSet<u32>,
    /// Which of the resident blocks is running.
    pub slot: usize,
    /// The coordinates and the shared memory of each of those.
    resident: Vec<(Dimensions, Vec<u8>)>,
    layout: &'a SharedLayout,
    id: u64,
    /// The address of the words that a cooperative launch's barrier uses, or 0.
    workspace: u64,
    parameters: Vec<u8>,
    /// The time in nanoseconds. Each look at it takes a microsecond.
    clock: Cell<u64>,
}

impl<'a> Launch<'a> {
    pub fn new(
        module: &'a Loaded,
        kernel: &'a str,
        shape: Shape,
        id: u64,
        workspace: u64,
        parameters: Vec<u8>,
        memory: &'a mut Memory,
    ) -> Self {
        let resident = vec![(Dimensions([0; 3]), Vec::new()); RESIDENT_BLOCKS as usize];
        let (layout, silenced, clock) = (&module.shared[kernel], HashSet::new(), Cell::new(id << 32));
        Self { module, kernel, shape, memory, silenced, slot: 0, resident, layout, id, workspace, parameters, clock }
    }

    /// Gives a slot to the block with this number.
    pub fn start_block(&mut self, slot: usize, block: u64) {
        let shared = vec![FRESH; (self.layout.end + self.shape.dynamic_shared_size).next_multiple_of(128) as usize];
        self.resident[slot] = (self.shape.grid.coordinates(block), shared);
    }

    /// The coordinates of the block that is running.
    pub fn block(&self) -> Dimensions {
        self.resident[self.slot].0
    }

    fn bytes(&mut self, Address { space, offset }: Address, size: usize) -> Option<&mut [u8]> {
        let memory = match space {
            StateSpace::Global => return self.memory.bytes(offset, size as u64).ok(),
            StateSpace::Const => {
                return self.memory.bytes(self.module.constants.wrapping_add(offset), size as u64).ok();
            }
            StateSpace::Shared => &mut self.resident[self.slot].1,
            StateSpace::Param => &mut self.parameters,
            StateSpace::Local | StateSpace::Generic => return None,
        };
        memory.get_mut(offset as usize..)?.get_mut(..size)
    }

    fn now(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1000)
    }
}

impl Machine for Launch<'_> {
    fn read(&mut self, _: u32, address: Address, buffer: &mut [u8]) -> std::result::Result<(), Inaccessible> {
        self.bytes(address, buffer.len()).map(|bytes| buffer.copy_from_slice(bytes)).ok_or(Inaccessible)
    }

    fn write(&mut self, _: u32, address: Address, bytes: &[u8]) -> std::result::Result<(), Inaccessible> {
        self.bytes(address, bytes.len()).map(|room| room.copy_from_slice(bytes)).ok_or(Inaccessible)
    }

    fn to_generic(&self, address: Address) -> Option<u64> {
        Some(to_generic(address))
    }

    fn resolve(&self, generic: u64) -> Address {
        let window = WINDOWS.iter().find(|(_, start)| start >> 32 == generic >> 32);
        let (space, start) = *window.unwrap_or(&(StateSpace::Global, 0));
        Address { space, offset: generic - start }
    }

    fn special_register(&self, thread: u32, name: &str) -> Option<u64> {
        let (thread, slot) = (u64::from(thread), self.slot as u64);
        let (lane, warps) = (thread % 32, MAX_THREADS / 32);
        if let Some((name, axis)) = name.split_once('.') {
            let triple = match name {
                "%tid" => self.shape.block.coordinates(thread),
                "%ntid" => self.shape.block,
                "%ctaid" | "%clusterid" => self.block(),
                "%nctaid" | "%nclusterid" => self.shape.grid,
                "%cluster_ctaid" => Dimensions([0; 3]),
                "%cluster_nctaid" => Dimensions([1; 3]),
                _ => return None,
            };
            return Some(triple.0[["x", "y", "z"].iter().position(|own| *own == axis)?].into());
        }
        Some(match name {
            "%laneid" => lane,
            "%lanemask_eq" => 1 << lane,
            "%lanemask_lt" => (1 << lane) - 1,
            "%lanemask_le" => (2 << lane) - 1,
            "%lanemask_gt" => (!1u32 << lane).into(),
            "%lanemask_ge" => (!0u32 << lane).into(),
            "%warpid" => slot / MULTIPROCESSORS * warps + thread / 32,
            "%nwarpid" => BLOCKS_PER_MULTIPROCESSOR * warps,
            "%smid" => slot % MULTIPROCESSORS,
            "%nsmid" => MULTIPROCESSORS,
            "%gridid" => self.id,
            "%cluster_ctarank" | "%is_explicit_cluster" => 0,
            "%cluster_nctarank" => 1,
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => self.now(),
            "%clock_hi" | "%globaltimer_hi" => self.now() >> 32,
            "%dynamic_smem_size" => self.shape.dynamic_shared_size,
            "%total_smem_size" => self.resident[self.slot].1.len() as u64 - SHARED_START,
            "%envreg1" => self.workspace >> 32,
            "%envreg2" => self.workspace & 0xffff_ffff,
            _ if name.starts_with("%envreg") || name.starts_with("%reserved_smem") => 0,
            _ => return None,
        })
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        self.layout.addresses.get(name).copied().or_else(|| Some(self.module.symbols.get(name)?.offset))
    }

    fn function_at(&self, address: u64) -> Option<String> {
        self.module.function_at(address).map(Into::into)
    }

    fn unspecified(&self) -> Option<u64> {
        Some(u64::MAX)
    }
}
