//! A machine whose memory is in this process.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::declaration::Variable;
use super::instruction::LANES;
use super::machine::{Address, Inaccessible, Machine};
use super::program::Program;
use crate::token::StateSpace;

/// Where generic addresses point into each space but the global one.
const WINDOWS: [(StateSpace, u64); 4] = [
    (StateSpace::Shared, 0x7e01 << 32),
    (StateSpace::Local, 0x7e02 << 32),
    (StateSpace::Const, 0x7e03 << 32),
    (StateSpace::Param, 0x7e04 << 32),
];
/// Where the variables in global memory start.
const VARIABLES: u64 = 0x7d00 << 32;
/// Where a block's shared memory starts, as from sm_90 on.
const SHARED_START: usize = 1024;
/// The size of a block's shared memory, of the constant bank, and of what is mapped past the last global variable.
const BANK_SIZE: usize = 64 << 10;
/// The address of the first function. Each further one is 1 higher.
const FUNCTIONS: u64 = 0x7c00 << 32;

/// The memory of a GPU that has loaded a program, and the launch of the block that is to run.
///
/// It is for tests: loading panics for variables that do not fit, and an initializer that cannot be worked out.
pub struct Device {
    /// The size of the grid, in blocks.
    pub grid_size: [u32; 3],
    /// The size of a block, in threads.
    pub block_size: [u32; 3],
    /// The coordinates of the block.
    pub block: [u32; 3],
    /// The number of the launch.
    pub launch: u64,
    /// How many bytes of shared memory the launch has asked for.
    pub dynamic_shared_size: u64,
    /// The bytes of the kernel's parameters.
    pub parameters: Vec<u8>,
    /// Global memory, by the start of each mapping.
    global: BTreeMap<u64, Vec<u8>>,
    shared: Vec<u8>,
    constant: Vec<u8>,
    static_shared_size: u64,
    variables: HashMap<String, (Address, u64)>,
    functions: Vec<String>,
    /// The time in nanoseconds. Each look at it takes a microsecond.
    clock: Cell<u32>,
}

impl Device {
    /// Loads `program`, for a launch of one thread.
    pub fn new(program: &Program) -> Self {
        let modules = program.modules().iter();
        let declared: Vec<_> = modules.clone().flat_map(Variable::all_of).collect();
        let (mut ends, mut variables) = ([0, SHARED_START, 0], HashMap::new());
        for variable in &declared {
            let (space, end, base) = match variable.space {
                Some(space @ StateSpace::Global) => (space, &mut ends[0], VARIABLES),
                Some(space @ StateSpace::Shared) => (space, &mut ends[1], 0),
                Some(space @ StateSpace::Const) => (space, &mut ends[2], 0),
                _ => continue,
            };
            let start = end.next_multiple_of(variable.alignment);
            *end = start + variable.size;
            variables
                .insert(variable.name.into(), (Address { space, offset: base + start as u64 }, variable.size as u64));
        }
        let mut device = Self {
            grid_size: [1; 3],
            block_size: [1; 3],
            block: [0; 3],
            launch: 1,
            dynamic_shared_size: 0,
            parameters: Vec::new(),
            global: [(VARIABLES, vec![0; ends[0] + BANK_SIZE])].into(),
            shared: vec![0; BANK_SIZE],
            constant: vec![0; BANK_SIZE],
            static_shared_size: (ends[1] - SHARED_START) as u64,
            variables,
            clock: Cell::new(0),
            functions: modules.flat_map(|module| module.functions()).map(|it| it.name().into()).collect(),
        };
        for variable in &declared {
            device.initialize(variable).unwrap_or_else(|| panic!("{} cannot be initialized", variable.name));
        }
        device
    }

    fn initialize(&mut self, variable: &Variable) -> Option<()> {
        let bytes = variable.initial_bytes(|name, is_generic| match is_generic {
            true => self.to_generic(self.variables.get(name)?.0),
            false => self.symbol(name),
        })?;
        if bytes.is_empty() { Some(()) } else { self.write(0, self.variables.get(variable.name)?.0, &bytes).ok() }
    }

    /// Each variable in global memory, with its addresses.
    pub fn global_variables(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        let global = self.variables.iter().filter(|(_, (start, _))| start.space == StateSpace::Global);
        global.map(|(name, (start, size))| (&**name, start.offset..start.offset + size))
    }

    /// Adds global memory that is all zeros.
    pub fn map(&mut self, addresses: Range<u64>) {
        self.global.insert(addresses.start, vec![0; (addresses.end - addresses.start) as usize]);
    }

    /// The mapping of global memory that has `address`.
    pub fn mapping(&self, address: u64) -> Option<Range<u64>> {
        let (start, bytes) = self.global.range(..=address).next_back()?;
        Some(*start..start + bytes.len() as u64).filter(|range| range.contains(&address))
    }

    fn bytes(&mut self, Address { space, offset }: Address, size: usize) -> Option<&mut [u8]> {
        let (start, memory) = match space {
            StateSpace::Global => self.global.range_mut(..=offset).next_back()?,
            StateSpace::Shared => (&0, &mut self.shared),
            StateSpace::Const => (&0, &mut self.constant),
            StateSpace::Param => (&0, &mut self.parameters),
            StateSpace::Local | StateSpace::Generic => return None,
        };
        memory.get_mut((offset - start) as usize..)?.get_mut(..size)
    }
}

impl Machine for Device {
    fn read(&mut self, _: u32, address: Address, buffer: &mut [u8]) -> Result<(), Inaccessible> {
        buffer.copy_from_slice(self.bytes(address, buffer.len()).ok_or(Inaccessible)?);
        Ok(())
    }

    fn write(&mut self, _: u32, address: Address, bytes: &[u8]) -> Result<(), Inaccessible> {
        self.bytes(address, bytes.len()).ok_or(Inaccessible)?.copy_from_slice(bytes);
        Ok(())
    }

    fn to_generic(&self, address: Address) -> Option<u64> {
        let window = WINDOWS.iter().find(|(space, _)| *space == address.space);
        Some(address.offset.wrapping_add(window.map_or(0, |(_, start)| *start)))
    }

    fn resolve(&self, generic: u64) -> Address {
        let window = WINDOWS.into_iter().find(|(_, start)| start >> 32 == generic >> 32);
        let (space, start) = window.unwrap_or((StateSpace::Global, 0));
        Address { space, offset: generic - start }
    }

    fn special_register(&self, thread: u32, name: &str) -> Option<u64> {
        let ([width, height, _], lane) = (self.block_size, u64::from(thread) % LANES as u64);
        let Some((name, axis)) = name.split_once('.') else {
            return match name {
                "%laneid" => Some(lane),
                "%lanemask_lt" => Some((1 << lane) - 1),
                "%globaltimer_lo" => Some(self.clock.replace(self.clock.get().wrapping_add(1000)).into()),
                "%gridid" => Some(self.launch),
                "%nsmid" => Some(1),
                "%dynamic_smem_size" => Some(self.dynamic_shared_size),
                "%total_smem_size" => Some(self.static_shared_size + self.dynamic_shared_size),
                // Cooperative groups read these as they are made.
                _ if name.starts_with("%envreg") || name.starts_with("%reserved_smem") => Some(0),
                _ => None,
            };
        };
        let triple = match name {
            "%tid" => [thread % width, thread / width % height, thread / width / height],
            "%ntid" => self.block_size,
            "%ctaid" => self.block,
            "%nctaid" => self.grid_size,
            _ => return None,
        };
        Some(triple[["x", "y", "z"].iter().position(|own| *own == axis)?].into())
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        let function = || Some(FUNCTIONS + self.functions.iter().position(|own| own == name)? as u64);
        self.variables.get(name).map(|(address, _)| address.offset).or_else(function)
    }

    fn function_at(&self, address: u64) -> Option<String> {
        self.functions.get(address.checked_sub(FUNCTIONS)? as usize).cloned()
    }

    fn unspecified(&self) -> Option<u64> {
        Some(u64::MAX)
    }
}
