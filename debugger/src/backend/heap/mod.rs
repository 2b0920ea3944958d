//! The program's allocations, as its agent has recorded them. They can be read at any time, with no call.

mod launch_log;
mod outputs;
mod tensors;

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::offset_of;
use std::rc::Rc;

use cudap_agent::shared::{self, BadLaunch, Directory, Kind, PythonRecord, Record, Stack, State};
pub use outputs::TensorElement;
use tensors::TensorCache;
pub use tensors::TensorType;

use super::host::{
    CallSite, HostError, HostFrame, HostSymbols, Memory, PythonFrame, PythonItem, first_own_frame, interleave_by_name,
    own_call, own_line,
};
use super::{Gpu, GpuThread};
use crate::ids::HostAddr;
use crate::symbols::{Buffer, names};
use crate::text::{counted, file_name};

/// The limit on the name of a Python function or file, since the program may have damaged the records.
const MAX_NAME: u64 = 1 << 16;

/// The allocations at one moment.
#[derive(Default)]
pub struct Records {
    /// Goes up with each change.
    pub generation: u64,
    /// The records that own addresses, sorted by address. No two overlap.
    pub by_address: Vec<Record>,
    /// The allocations that were still live when their context was destroyed.
    pub leaked: Vec<Record>,
}

impl Records {
    /// Those that start at or before `address`, and those that start after it.
    pub fn around(&self, address: u64) -> (&[Record], &[Record]) {
        self.by_address.split_at(self.by_address.partition_point(|record| record.start <= address))
    }

    /// The one that has `address`, in itself or in its redzone.
    pub fn owner(&self, address: u64) -> Option<&Record> {
        self.around(address).0.last().filter(|record| record.owns(address))
    }
}

/// What the agent has in one of the program's contexts, by the addresses at which kernels find it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ContextAddresses {
    gpu: Option<u64>,
    pub table: Option<u64>,
    pub mailbox: Option<u64>,
    captures: Option<u64>,
    /// The [shadow header](cudap_agent::shadow_header).
    pub shadow: Option<u64>,
}

/// For a Python stack that has no native frames around it.
fn python_frames(items: Vec<PythonItem>) -> impl Iterator<Item = HostFrame> {
    items
        .into_iter()
        .filter_map(|item| if let PythonItem::Frame(frame) = item { Some(frame.at(HostAddr(0))) } else { None })
}

/// Reads the agent's records from the program's memory.
pub struct Heap {
    memory: Memory,
    directory: HostAddr,
    symbols: HostSymbols,
    records: RefCell<Rc<Records>>,
    tensors: RefCell<TensorCache>,
    stacks: RefCell<HashMap<u32, Rc<[HostFrame]>>>,
}

impl Heap {
    pub(super) fn new(memory: Memory, directory: HostAddr, symbols: HostSymbols) -> Self {
        Self {
            memory,
            directory,
            symbols,
            records: RefCell::default(),
            tensors: RefCell::default(),
            stacks: RefCell::default(),
        }
    }

    pub(super) fn field(&self, offset: usize) -> u64 {
        self.memory.word(HostAddr(self.directory.0 + offset as u64)).unwrap_or(0)
    }

    /// The bytes of an item of the array whose address is in the field at `offset`. Item 0 stands for none.
    fn interned<const SIZE: usize>(&self, offset: usize, index: u32) -> Option<[u8; SIZE]> {
        let (mut bytes, at) = ([0; SIZE], HostAddr(self.field(offset).wrapping_add(u64::from(index) * SIZE as u64)));
        (index != 0 && self.memory.read(at, &mut bytes).is_ok()).then_some(bytes)
    }

    pub(super) fn set_field(&self, offset: usize, words: &[u64]) -> Result<(), HostError> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.memory.write(HostAddr(self.directory.0 + offset as u64), &bytes)
    }

    /// Whether kernels can use the host's pageable memory.
    pub(crate) fn reaches_host(&self) -> bool {
        self.field(offset_of!(Directory, reaches_host)) != 0
    }

    /// How many allocations have no record, since there were too many.
    pub fn missed(&self) -> u64 {
        self.field(offset_of!(Directory, missed))
    }

    /// Whether all of these bits of [`Directory::options`] are set.
    pub(crate) fn has_option(&self, option: u64) -> bool {
        self.field(offset_of!(Directory, options)) & option == option
    }

    /// Whether the agent has set this bit of [`Directory::gaps`].
    pub(crate) fn has_gap(&self, gap: u64) -> bool {
        self.field(offset_of!(Directory, gaps)) & gap != 0
    }

    /// The one that the agent has at `address`.
    pub(crate) fn bad_launch(&self, address: u64) -> Option<BadLaunch> {
        let mut bytes = [0; size_of::<BadLaunch>()];
        self.memory.read(HostAddr(address), &mut bytes).ok().and_then(|()| BadLaunch::read(&bytes))
    }

    fn contexts(&self) -> impl Iterator<Item = (u64, ContextAddresses)> {
        let entry =
            |index| [0, 8, 16, 24, 32, 40].map(|at| self.field(offset_of!(Directory, contexts) + 48 * index + at));
        (0..shared::CONTEXTS).map(entry).take_while(|[context, ..]| *context != 0).map(|[context, own @ ..]| {
            let [gpu, table, mailbox, captures, shadow] = own.map(|address| (address != 0).then_some(address));
            (context, ContextAddresses { gpu, table, mailbox, captures, shadow })
        })
    }

    /// Whether the program has a context in which it has allocated or launched.
    pub(crate) fn has_contexts(&self) -> bool {
        self.contexts().next().is_some()
    }

    /// The GPUs of those contexts, each by a number that is the same in all processes.
    pub(crate) fn gpus(&self) -> std::collections::BTreeSet<u64> {
        self.contexts().filter_map(|(_, context)| context.gpu).collect()
    }

    /// What the agent has in the context with this handle.
    pub(crate) fn context(&self, handle: u64) -> Option<ContextAddresses> {
        self.contexts().find(|(own, _)| *own == handle).map(|(_, addresses)| addresses)
    }

    /// Whether `address` is in one of the agent's tables or capture buffers.
    pub(crate) fn is_agents(&self, address: u64) -> bool {
        let is_in = |start: Option<u64>, size| start.is_some_and(|start| address.wrapping_sub(start) < size);
        self.contexts()
            .any(|(_, it)| is_in(it.table, cudap_agent::table::SIZE) || is_in(it.captures, cudap_agent::captures::SIZE))
    }

    /// The records as they are now. After the program has ended, the last ones that could be read.
    pub(crate) fn records(&self) -> Rc<Records> {
        let (generation, mut known) = (self.field(offset_of!(Directory, generation)), self.records.borrow_mut());
        if generation > known.generation {
            let count = (self.field(offset_of!(Directory, count)) as usize).min(shared::MAX_RECORDS);
            let mut bytes = vec![0; count * size_of::<Record>()];
            if self.memory.read(HostAddr(self.field(offset_of!(Directory, records))), &mut bytes).is_ok() {
                let all =
                    bytes.as_chunks().0.iter().filter_map(Record::read).filter(|record| record.state != State::Unused);
                let (leaked, mut by_address): (_, Vec<_>) = all.partition(|record| record.state == State::Leaked);
                by_address.sort_unstable_by_key(|record| record.start);
                *known = Rc::new(Records { generation, by_address, leaked });
            }
        }
        known.clone()
    }

    /// A string of the agent's, by its address and its length.
    pub(crate) fn text(&self, [address, length]: [u64; 2]) -> Option<String> {
        let mut bytes = vec![0; length.min(MAX_NAME) as usize];
        self.memory.read(HostAddr(address), &mut bytes).ok().map(|()| String::from_utf8_lossy(&bytes).into())
    }

    fn python_stack(&self, number: u64) -> Option<Vec<PythonItem>> {
        (1..shared::PYTHON_STACKS as u64).contains(&number).then_some(())?;
        let entry = self.field(offset_of!(Directory, python_stacks)).wrapping_add(16 * number);
        let [start, count] = [0, 8].map(|at| self.memory.word(HostAddr(entry.wrapping_add(at))).ok());
        let mut bytes = vec![0; (count? as usize).min(shared::PYTHON_FRAMES) * size_of::<PythonRecord>()];
        self.memory.read(HostAddr(start?), &mut bytes).ok()?;
        let item = |PythonRecord { function, file, line }| {
            if function[0] == 0 {
                return Some(PythonItem::Evaluator(None));
            }
            let source = Some((self.text(file)?.into(), line as u32)).filter(|_| line != 0);
            Some(PythonItem::Frame(PythonFrame { function: self.text(function)?, source }))
        };
        bytes.as_chunks().0.iter().map(PythonRecord::read).map(item).collect()
    }

    fn stack_words(&self, number: u32) -> impl Fn(usize) -> u64 + Copy {
        let bytes = self.interned(offset_of!(Directory, stacks), number).unwrap_or([0; size_of::<Stack>()]);
        move |index| u64::from_ne_bytes(bytes.as_chunks().0[index])
    }

    /// For a stack in PyTorch's backward pass: the Python frames of the forward operation.
    pub(crate) fn forward(&self, number: u32) -> Vec<CallSite> {
        let items = self.python_stack(self.stack_words(number)(offset_of!(Stack, forward) / 8));
        python_frames(items.unwrap_or_default()).map(|frame| CallSite::from(&frame)).collect()
    }

    /// The stack with this number, from inside the agent outward.
    pub fn stack(&self, number: u32) -> Rc<[HostFrame]> {
        let read = || {
            let word = self.stack_words(number);
            let returns: Vec<_> = (0..shared::FRAMES).map(word).take_while(|at| *at != 0).map(HostAddr).collect();
            let python = self.python_stack(word(offset_of!(Stack, python) / 8)).unwrap_or_default();
            if returns.is_empty() {
                return python_frames(python).collect();
            }
            interleave_by_name(self.symbols.frames_in(&self.memory, &returns), python).into()
        };
        self.stacks.borrow_mut().entry(number).or_insert_with(read).clone()
    }

    /// The Python stack that the agent has tagged a launch with, given the return addresses that the driver has recorded.
    pub(crate) fn launch_python_stack(&self, returns: &[HostAddr]) -> Vec<PythonItem> {
        let tags = Some(self.field(offset_of!(Directory, tags))).filter(|tags| *tags != 0);
        let tagged = |at: &HostAddr| self.python_stack(at.0.checked_sub(tags?)? / shared::TAG_SIZE);
        returns.iter().find_map(tagged).unwrap_or_default()
    }

    /// ` at faults.cu:54` or ` in main` for the program's own call in a stack. Empty if nothing is known.
    pub fn site(&self, stack: u32) -> String {
        let frames = self.stack(stack);
        let own = &frames[first_own_frame(&frames)..];
        let (calls, forward) = (Vec::from_iter(own.iter().map(CallSite::from)), self.forward(stack));
        if let Some(source) = own_line(&forward)
            && !calls.iter().any(CallSite::is_users)
        {
            return format!(" in the backward pass of {}", CallSite::place(&source));
        }
        match own.get(own_call(&calls)) {
            Some(HostFrame { source: Some((path, line)), .. }) => format!(" at {}:{line}", file_name(path)),
            Some(HostFrame { function: Some(name), .. }) => format!(" in {:.100}", names::qualified(name)),
            Some(HostFrame { library: Some(library), .. }) => format!(" in {}", file_name(&library.path)),
            _ => String::new(),
        }
    }

    /// The allocation that `address` is in, or in the redzone of. In a caching allocator's segment that is the tensor, as the
    /// kernel of `thread` has it.
    pub(crate) fn owner(&self, address: u64, thread: Option<(&dyn Gpu, &GpuThread)>) -> Option<Record> {
        let record = self.records().owner(address).copied()?;
        if record.has(Record::SEGMENT) { self.tensors_for(thread).owner(address).copied() } else { Some(record) }
    }

    /// The same, for a pointer that is shown.
    pub(crate) fn buffer_at(&self, address: u64, thread: Option<(&dyn Gpu, &GpuThread)>) -> Option<Buffer> {
        let record = self.owner(address, thread).filter(|record| record.state != State::Released)?;
        Some(Buffer { range: record.start..record.end(), description: self.describe(&record) })
    }

    /// `4,000 bytes allocated at faults.cu:54`, and where they were freed.
    pub fn describe(&self, record: &Record) -> String {
        let tensor =
            self.type_of(record).map_or("of a tensor allocated".into(), |it| format!("of a tensor {it} allocated"));
        let (got, lost) = match record.kind {
            Kind::Tensor => (&*tensor, "freed"),
            Kind::Device | Kind::Pooled => ("allocated", "freed"),
            Kind::Managed => ("of managed memory allocated", "freed"),
            Kind::Pinned => ("of pinned memory allocated", "freed"),
            Kind::Registered => ("of host memory registered", "unregistered"),
            Kind::Mapped => ("mapped", "unmapped"),
        };
        let end = if record.free_stack != 0 && !record.is_usable() {
            format!(" and {lost}{}", self.site(record.free_stack))
        } else {
            String::new()
        };
        format!("{} {got}{}{end}", counted(record.size, "byte"), self.site(record.allocation_stack))
    }
}
