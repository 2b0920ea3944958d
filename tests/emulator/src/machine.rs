//! What the threads of a launch see: their memory, symbols and special registers.

use std::cell::Cell;
use std::collections::HashSet;

use cudap_ptx::StateSpace;
use cudap_ptx::interpreter::{Address, Inaccessible, Machine, RANK_SHIFT};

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

    fn zip(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self([0, 1, 2].map(|axis| combine(self.0[axis], other.0[axis])))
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
    /// The size of a cluster, if one has been asked for.
    pub cluster: Option<Dimensions>,
}

impl Shape {
    pub fn plain(grid: Dimensions, block: Dimensions, dynamic_shared_size: u64) -> Self {
        Self { grid, block, dynamic_shared_size, is_cooperative: false, cluster: None }
    }

    pub fn cluster(self) -> Dimensions {
        self.cluster.unwrap_or(Dimensions([1; 3]))
    }

    /// The size of the grid in clusters.
    pub fn clusters(self) -> Dimensions {
        self.grid.zip(self.cluster(), |grid, cluster| grid / cluster)
    }

    pub fn check(self) -> Result {
        match (self.grid.count(), self.block.count()) {
            (0, _) | (_, 0) => Err(Error::InvalidConfiguration),
            (_, threads) if threads > MAX_THREADS => Err(Error::InvalidConfiguration),
            _ if !(1..=RESIDENT_BLOCKS).contains(&self.cluster().count()) => Err(Error::InvalidConfiguration),
            (blocks, _) if self.clusters().count() * self.cluster().count() != blocks => {
                Err(Error::InvalidConfiguration)
            }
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
    /// Which of the resident blocks is running. Those of a cluster follow each other.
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

    /// Gives a slot to a block of the cluster with this number.
    pub fn start_block(&mut self, slot: usize, cluster: u64) {
        let mut shared = vec![0; SHARED_START as usize];
        shared.resize((self.layout.end + self.shape.dynamic_shared_size).next_multiple_of(128) as usize, FRESH);
        let size = self.shape.cluster();
        let first = self.shape.clusters().coordinates(cluster).zip(size, |index, size| index * size);
        self.resident[slot] =
            (first.zip(size.coordinates(slot as u64 % size.count()), |first, own| first + own), shared);
    }

    /// The rank of the running block in its cluster.
    fn rank(&self) -> u64 {
        self.slot as u64 % self.shape.cluster().count()
    }

    /// The coordinates of the block that is running.
    pub fn block(&self) -> Dimensions {
        self.resident[self.slot].0
    }

    fn bytes(&mut self, Address { space, offset }: Address, size: usize) -> Option<&mut [u8]> {
        let (memory, offset) = match space {
            StateSpace::Global => return self.memory.bytes(offset, size as u64).ok(),
            StateSpace::Const => {
                return self.memory.bytes(self.module.constants.wrapping_add(offset), size as u64).ok();
            }
            StateSpace::Shared => {
                let rank = Some(offset >> RANK_SHIFT).filter(|rank| *rank < self.shape.cluster().count())?;
                let slot = self.slot as u64 - self.rank() + rank;
                (&mut self.resident[slot as usize].1, offset - (rank << RANK_SHIFT))
            }
            StateSpace::Param => (&mut self.parameters, offset),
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
                "%ctaid" => self.block(),
                "%nctaid" => self.shape.grid,
                "%clusterid" => self.block().zip(self.shape.cluster(), |block, size| block / size),
                "%nclusterid" => self.shape.clusters(),
                "%cluster_ctaid" => self.shape.cluster().coordinates(self.rank()),
                "%cluster_nctaid" => self.shape.cluster(),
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
            "%cluster_ctarank" => self.rank(),
            "%cluster_nctarank" => self.shape.cluster().count(),
            "%is_explicit_cluster" => self.shape.cluster.is_some().into(),
            // Cooperative groups keep the state of large tiles there.
            "%reserved_smem_offset_cap" => SHARED_START,
            "%reserved_smem_offset_1" => self.rank() << RANK_SHIFT | 64,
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
        let shared = self.layout.addresses.get(name).map(|offset| self.rank() << RANK_SHIFT | offset);
        shared.or_else(|| Some(self.module.symbols.get(name)?.offset))
    }

    fn function_at(&self, address: u64) -> Option<String> {
        self.module.function_at(address).map(Into::into)
    }

    fn unspecified(&self) -> Option<u64> {
        Some(u64::MAX)
    }
}
