//! PyTorch's flight recorder: its record of a process's last collectives, read from memory while the process runs.
//!
//! The offsets are those of `c10d::FlightRecorder` in PyTorch 2.11 to 2.16. A recorder that does not fit them is ignored.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cudap_cpython::{Call, Memory as Bytes};

use super::Memory;
use crate::ids::HostAddr;
use crate::image::integer_at;

/// The library and the symbol of the pointer to each recorder, and whether its collectives end at a CUDA event.
const RECORDERS: [(&str, &str, bool); 2] = [
    ("libtorch_cuda.so", "_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance", true),
    ("libtorch_cpu.so", "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance", false),
];
/// The same for the rank in the default group, which is negative if there is none.
const RANK: (&str, &str) = ("libc10.so", "_ZN3c10L11GLOBAL_RANKE");

/// In a recorder: the vector of entries, and the root of the map from a group's name to its ranks.
const ENTRIES: u64 = 48;
const MEMBERS_ROOT: u64 = 224;
/// In a node of that map.
const NODE_CHILDREN: [u64; 2] = [16, 24];
const NODE_GROUP: u64 = 64;
const NODE_RANKS: u64 = 96;
/// In an entry.
const ID: usize = 0;
const GROUP_ID: usize = 16;
const GROUP: usize = 56;
const SEQUENCE: usize = 88;
const NAME: usize = 112;
const TRACEBACK: usize = 144;
const END_EVENT: usize = 168;
const CREATED: usize = 176;
const IS_POINT_TO_POINT: usize = 192;
const IS_RETIRED: usize = 504;
const ENTRY_SIZE: usize = 512;
/// In a traceback: the vector of Python frames, each a code object and an offset.
const PYTHON_FRAMES: u64 = 8;
const FRAME_SIZE: usize = 16;

/// The limits on a vector's bytes, on a string and on the number of groups, since memory may be changing or damaged.
const MAX_VECTOR: u64 = 64 << 20;
const MAX_STRING: u64 = 256;
const MAX_GROUPS: usize = 4096;

/// The oldest operation that a process has begun and not ended.
#[derive(Debug, Clone)]
pub(crate) struct Pending {
    /// Such as `all_reduce`, or `recv 0<-1`.
    pub operation: String,
    /// Its backend and the name of its process group, as in `nccl:0`.
    pub group: String,
    /// Its number among the collectives of that group. None for a send or a receive.
    pub sequence: Option<u64>,
    /// The ranks that take part, if they are known.
    pub members: Vec<u32>,
    /// When it began, or else the last later one that has ended.
    pub since: SystemTime,
    /// The longest time from the start of one earlier operation to that of the next.
    pub longest_gap: Duration,
    /// Whether it runs as a kernel.
    pub is_on_gpu: bool,
    /// The Python stack that began it.
    pub calls: Vec<Call>,
}

/// What the recorders of a process say.
#[derive(Debug, Clone, Default)]
pub struct Collectives {
    /// Its rank, once it has joined a job.
    pub(crate) rank: Option<u32>,
    /// The number of the last collective that it has begun in each group.
    pub(crate) reached: BTreeMap<String, u64>,
    pub(crate) pending: Option<Pending>,
}

struct Entry<'a> {
    address: u64,
    bytes: &'a [u8],
}

impl Entry<'_> {
    fn word(&self, offset: usize) -> u64 {
        integer_at(self.bytes, offset, 8).unwrap_or(0)
    }

    fn flag(&self, offset: usize) -> bool {
        self.bytes[offset] == 1
    }

    fn created(&self) -> Duration {
        Duration::from_nanos(self.word(CREATED))
    }
}

struct Reader<'a, M>(&'a M);

impl<M: Bytes> Reader<'_, M> {
    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        integer_at(&self.0.bytes(object.checked_add(offset)?, 8)?, 0, 8)
    }

    /// The address and the contents of a `std::vector` whose elements have this size.
    fn vector(&self, object: u64, offset: u64, size: usize) -> Option<(u64, Vec<u8>)> {
        let (start, end) = (self.word(object, offset)?, self.word(object, offset + 8)?);
        let length = end.checked_sub(start).filter(|it| *it <= MAX_VECTOR && it.is_multiple_of(size as u64))?;
        Some((start, self.0.bytes(start, length as usize)?.into()))
    }

    fn string(&self, object: u64, offset: u64) -> Option<String> {
        let length = self.word(object, offset + 8).filter(|length| *length <= MAX_STRING)?;
        String::from_utf8(self.0.bytes(self.word(object, offset)?, length as usize)?.into()).ok()
    }

    /// An entry's backend, group and operation.
    fn names(&self, entry: &Entry) -> Option<[String; 3]> {
        let name = self.string(entry.address, NAME as u64)?;
        let (backend, operation) = name.split_once(':')?;
        Some([backend.into(), self.string(entry.address, GROUP as u64)?, operation.into()])
    }

    fn members(&self, recorder: u64, group: &str) -> Option<Vec<u32>> {
        let mut nodes = vec![self.word(recorder, MEMBERS_ROOT)?];
        for _ in 0..MAX_GROUPS {
            let node = nodes.pop()?;
            if self.string(node, NODE_GROUP)? == group {
                let (_, ranks) = self.vector(node, NODE_RANKS, 8)?;
                return ranks.as_chunks().0.iter().map(|rank| u64::from_ne_bytes(*rank).try_into().ok()).collect();
            }
            nodes.extend(NODE_CHILDREN.iter().filter_map(|at| self.word(node, *at)).filter(|child| *child != 0));
        }
        None
    }

    fn calls(&self, entry: &Entry) -> Option<Vec<Call>> {
        let (_, frames) = self.vector(entry.word(TRACEBACK), PYTHON_FRAMES, FRAME_SIZE)?;
        let call = |frame| Some(Call { code: integer_at(frame, 0, 8)?, offset: integer_at(frame, 8, 4)? as u32 });
        frames.chunks(FRAME_SIZE).map(call).collect()
    }

    /// `entries` are in the order in which they began.
    fn pending(&self, recorder: u64, entries: &[Entry], is_on_gpu: bool) -> Option<Pending> {
        // The parts of a batch have no event, and only the batch's own entry is ever retired.
        let is_open = |it: &Entry| !it.flag(IS_RETIRED) && (!is_on_gpu || it.word(END_EVENT) != 0);
        // A send or a receive that later operations have overtaken holds none up. One that was captured in a graph never ends.
        let last_retired = entries.iter().rposition(|it| it.flag(IS_RETIRED));
        let blocks =
            |(index, it): (usize, &Entry)| is_open(it) && (!it.flag(IS_POINT_TO_POINT) || Some(index) > last_retired);
        let index = entries.iter().enumerate().position(blocks).or_else(|| entries.iter().position(is_open))?;
        let (entry, [backend, group, operation]) = (&entries[index], self.names(&entries[index])?);
        let last_ended = entries[index..].iter().rfind(|it| it.flag(IS_RETIRED)).unwrap_or(entry);
        let gaps = entries[..=index].windows(2).map(|pair| pair[1].created().saturating_sub(pair[0].created()));
        let mut members = self.members(recorder, &group).unwrap_or_default();
        // A send or a receive ends in the other side's place in the group.
        if let Some(peer) = operation.rsplit_once(['>', '-']).and_then(|(_, peer)| peer.parse::<usize>().ok()) {
            members = members.get(peer).copied().into_iter().collect();
        }
        Some(Pending {
            operation,
            group: format!("{backend}:{group}"),
            sequence: (!entry.flag(IS_POINT_TO_POINT)).then(|| entry.word(SEQUENCE)),
            members,
            since: UNIX_EPOCH + last_ended.created(),
            longest_gap: gaps.max().unwrap_or_default(),
            is_on_gpu,
            calls: self.calls(entry).unwrap_or_default(),
        })
    }
}

impl Collectives {
    /// Adds what the recorder at this address has.
    pub fn add(&mut self, memory: &impl Bytes, recorder: u64, is_on_gpu: bool) {
        let reader = Reader(memory);
        let Some((start, bytes)) = reader.vector(recorder, ENTRIES, ENTRY_SIZE) else { return };
        let entry = |(index, bytes)| Entry { address: start + (index * ENTRY_SIZE) as u64, bytes };
        let mut entries: Vec<_> = bytes.chunks(ENTRY_SIZE).enumerate().map(entry).collect();
        entries.sort_by_key(|entry| (entry.created(), entry.word(ID)));
        let latest: HashMap<_, _> = entries.iter().map(|entry| (entry.word(GROUP_ID), entry)).collect();
        for entry in latest.into_values() {
            let Some([backend, group, _]) = reader.names(entry) else { return };
            self.reached.insert(format!("{backend}:{group}"), entry.word(SEQUENCE));
        }
        let all = self.pending.take().into_iter().chain(reader.pending(recorder, &entries, is_on_gpu));
        self.pending = all.min_by_key(|pending| (pending.sequence.is_none(), pending.since));
    }
}

/// Finds the recorders of one process.
#[derive(Default)]
pub(crate) struct FlightRecorder {
    /// Where each symbol is, once its library has been loaded. Searching one of those takes long.
    symbols: HashMap<&'static str, Option<HostAddr>>,
}

impl FlightRecorder {
    fn variable(&mut self, memory: &Memory, (library, symbol): (&str, &'static str)) -> Option<u64> {
        if !self.symbols.contains_key(symbol) {
            self.symbols.insert(symbol, memory.libraries().iter().find(|it| it.is_named(library))?.symbol(symbol));
        }
        memory.word(self.symbols[symbol]?).ok()
    }

    /// What they say now. It is empty for a process that is not a rank of a PyTorch job.
    pub fn read(&mut self, memory: &Memory) -> Collectives {
        let rank = self.variable(memory, RANK).and_then(|rank| rank.try_into().ok());
        let mut collectives = Collectives { rank, ..Collectives::default() };
        for (library, symbol, is_on_gpu) in RECORDERS.into_iter().filter(|_| rank.is_some()) {
            if let Some(recorder) = self.variable(memory, (library, symbol)) {
                collectives.add(memory, recorder, is_on_gpu);
            }
        }
        collectives
    }
}
