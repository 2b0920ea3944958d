//! A finding as a report stores it.

use std::collections::BTreeMap;

use cudap_debugger::diagnose::FindingKind;
use cudap_debugger::launcher::ProcessSet;
use serde::{Deserialize, Serialize};

/// Variables by name, each with its value as text.
pub type LocalsRecord = BTreeMap<String, String>;

/// One thing that is wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FindingRecord {
    /// What the bad access did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<AccessKind>,
    /// Its address, in hexadecimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The allocation that the access or the free was meant for, or the first of a leak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<AllocationRecord>,
    /// The condition of a failed assert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assertion: Option<String>,
    /// The block of the thread at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<[u32; 3]>,
    /// The CUDA call that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// How sure it is that the thread is at fault.
    pub certainty: CertaintyLevel,
    /// For a hang of ranks that wait for each other: their collective.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective: Option<super::CollectiveRecord>,
    /// For a kernel of `torch.compile`: the lines of the model that it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compiled_from: Vec<FrameRecord>,
    /// The GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// The dumps that have this cause, earliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dumps: Vec<DumpRecord>,
    /// The name of the failed call's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The source file, by its path in the build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// For a launch of PyTorch's backward pass: the Python stack of the forward operation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forward: Vec<FrameRecord>,
    /// In a merged report: the processes that have this cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_in: Option<ProcessSet>,
    /// In a merged report: the machine of the first of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// At a crash or a hang: the other host threads that run Python code.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_threads: Vec<ThreadRecord>,
    /// The function and the offset of the instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// The kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// What it is about.
    #[serde(with = "kind_name")]
    pub kind: FindingKind,
    /// The lanes at fault in the thread's warp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Vec<u32>>,
    /// The host's stack when it launched the kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launch: Vec<FrameRecord>,
    /// How much has leaked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked: Option<LeakRecord>,
    /// The line in the source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The variables of the first frame.
    pub locals: LocalsRecord,
    /// What the address is near.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub near: Option<String>,
    /// More sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Where the thread is, if it has run past the instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<PositionRecord>,
    /// The operands that a NaN was made from, as far as they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<String>,
    /// The operation that has made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The access that this one races with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<OtherAccessRecord>,
    /// The address of the instruction, in hexadecimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pc: Option<String>,
    /// The process id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<i32>,
    /// The rank of the descendant that it was found in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Why the certainty is not exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The size of the access in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// The text of the source line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Whether the source file has been edited since the build.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub source_changed: bool,
    /// The address space of the access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    /// The frames, innermost first.
    pub stack: Vec<FrameRecord>,
    /// One sentence.
    pub summary: String,
    /// For a NaN that one of PyTorch's operations has made: the first element that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor: Option<ElementRecord>,
    /// The thread at fault, within its block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<[u32; 3]>,
    /// When it was made, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    /// The variable that the access was meant for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<VariableRecord>,
}

/// An element of a tensor that an operation has written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementRecord {
    /// PyTorch's name for its type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// Its index, unless the tensor's elements overlap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<Vec<u64>>,
    /// What the tensor is to the operation.
    pub name: String,
    /// The tensor's sizes.
    pub shape: Vec<u64>,
}

/// What an access did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessKind {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An atomic operation.
    Atomic,
}

/// The earlier of two accesses that race.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherAccessRecord {
    /// What it did.
    pub access: AccessKind,
    /// The block of its thread.
    pub block: [u32; 3],
    /// The source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Its thread, within that block.
    pub thread: [u32; 3],
}

/// How sure it is that the named thread is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CertaintyLevel {
    /// It is.
    Exact,
    /// It seems to be.
    Likely,
    /// Only the warp is known.
    Warp,
}

/// One frame of a stack.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FrameRecord {
    /// The source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The function.
    pub function: String,
    /// The library that it is in, unless it is the user's own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
    /// The line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The variables, for the nearest callers in the user's own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locals: Option<LocalsRecord>,
}

/// A host thread and its stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadRecord {
    /// Its thread id.
    pub id: i32,
    /// Its name.
    pub name: String,
    /// Its frames, innermost first.
    pub stack: Vec<FrameRecord>,
}

/// An instruction and its line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PositionRecord {
    /// The source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The function and the offset.
    pub instruction: String,
    /// The line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The address, in hexadecimal.
    pub pc: String,
}

/// An allocation of the program's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationRecord {
    /// Its first address, in hexadecimal.
    pub address: String,
    /// For a tensor: the type of its elements.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// The host's stack when it was freed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub freed: Vec<FrameRecord>,
    /// How it was allocated.
    pub kind: String,
    /// For a tensor: the sizes that it was made with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<u64>>,
    /// Its size in bytes.
    pub size: u64,
    /// The host's stack when it was allocated.
    pub stack: Vec<FrameRecord>,
}

/// A variable in the GPU's memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariableRecord {
    /// Its name.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
}

/// The allocations of one call site that were never freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeakRecord {
    /// How many they are.
    pub allocations: u64,
    /// Their total size.
    pub bytes: u64,
}

/// A dump that has a finding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpRecord {
    /// Its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump: Option<String>,
    /// The process that wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<i32>,
    /// The summary of its own finding.
    pub summary: String,
    /// When it was written, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<u64>,
}

/// A kind is stored as its name.
mod kind_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::FindingKind;

    pub(super) fn serialize<S: Serializer>(kind: &FindingKind, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(kind.name())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FindingKind, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
