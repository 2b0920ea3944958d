//! Canaries: known bytes in the redzone of a buffer, by which an overrunning write is found in a kernel with no access checks.
//!
//! Around each such launch the agent launches a kernel of its own in the same stream. Before, that writes the canaries of
//! the buffers that the parameters point into, if they have none yet. After, it reads them, and leaves any damage in the
//! mailbox. Nothing waits for it.

use std::mem::offset_of;
use std::sync::LazyLock;

use crate::call::{SUCCESS, Status};
use crate::directory::{expecting_failure, note_gap};
use crate::driver::module::{Function, Module};
use crate::driver::{Context, Stream, with_relaxed_capture};
use crate::kernels::{Signature, Word};
use crate::mailbox::{DAMAGE_AT, DAMAGE_SIZE, DAMAGE_SLOTS};
use crate::shared::{BadLaunch, Kind, NO_CANARIES, Record};
use crate::state::{Agent, agent};
use crate::{backlog, contexts};

/// The most bytes of a redzone that are a canary.
pub const MAX_SIZE: u64 = 4096;
/// The name of the kernel.
pub const KERNEL: &std::ffi::CStr = c"__cudap_canaries";
/// How many threads it has for each buffer, which is one block.
pub const THREADS: u64 = 256;
/// How many buffers one launch of it takes.
const BATCH: usize = 12;

/// One buffer of a [`Batch`].
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    buffer: Record,
    /// Whether its canary is written for this launch.
    is_fresh: u64,
}

/// The kernel's parameter.
#[repr(C)]
struct Batch {
    /// Where damage is reported. It is 0 to write the canaries.
    mailbox: u64,
    kernel: [u64; 2],
    stack: u64,
    entries: [Entry; BATCH],
}

/// The kernel's text. A canary's byte is a hash of its address, so that one canary which is copied over another damages that.
/// It is never 0 or 255.
pub fn ptx() -> String {
    let (size, entries, entry) = (size_of::<Batch>(), offset_of!(Batch, entries), size_of::<Entry>());
    let copy = |from: &str, at: usize, to: usize| {
        format!("ld.param.u64 %t, [{from}+{at}]; st.volatile.global.u64 [%slot+{}], %t;\n", 8 + to)
    };
    let buffer = (0..size_of::<Record>()).step_by(8).map(|at| copy("%entry", at, offset_of!(BadLaunch, buffer) + at));
    let report: String = buffer
        .chain([0, 8].map(|at| copy("batch", offset_of!(Batch, kernel) + at, offset_of!(BadLaunch, kernel) + at)))
        .chain([copy("batch", offset_of!(Batch, stack), offset_of!(BadLaunch, stack))])
        .chain([copy("%entry", offset_of!(Entry, is_fresh), offset_of!(BadLaunch, is_fresh))])
        .collect();
    let (name, offset_at) = (KERNEL.to_string_lossy(), 8 + offset_of!(BadLaunch, offset));
    let [start_at, size_at, extent_at] =
        [offset_of!(Record, start), offset_of!(Record, size), offset_of!(Record, extent)];
    format!(
        ".version 7.0
.target sm_50
.address_size 64
.visible .entry {name}(.param .align 8 .b8 batch[{size}])
{{
.reg .pred %p, %writes; .reg .b32 %thread, %offset, %length, %byte, %found;
.reg .b64 %entry, %mailbox, %canary, %at, %t, %u, %slot;
.shared .align 4 .b32 first;
mov.u64 %entry, batch; mov.u32 %offset, %ctaid.x; mad.wide.u32 %entry, %offset, {entry}, %entry; add.u64 %entry, %entry, {entries};
ld.param.u64 %mailbox, [batch]; setp.eq.u64 %writes, %mailbox, 0;
ld.param.u64 %canary, [%entry+{start_at}]; ld.param.u64 %t, [%entry+{size_at}]; ld.param.u64 %u, [%entry+{extent_at}];
add.u64 %canary, %canary, %t; sub.u64 %u, %u, %t; min.u64 %u, %u, {MAX_SIZE}; cvt.u32.u64 %length, %u;
mov.u32 %thread, %tid.x; mov.u32 %offset, %thread;
setp.eq.u32 %p, %thread, 0; @%p st.shared.u32 [first], %length;
bar.sync 0;
NEXT:
setp.ge.u32 %p, %offset, %length; @%p bra DONE;
cvt.u64.u32 %at, %offset; add.u64 %at, %at, %canary;
mul.lo.u64 %t, %at, 0x9e3779b97f4a7c15; shr.u64 %t, %t, 56; cvt.u32.u64 %byte, %t; max.u32 %byte, %byte, 1; min.u32 %byte, %byte, 254;
mov.u32 %found, %byte; @%writes st.global.u8 [%at], %byte; @!%writes ld.global.u8 %found, [%at];
setp.ne.u32 %p, %found, %byte; @%p atom.shared.min.u32 %found, [first], %offset;
add.u32 %offset, %offset, {THREADS}; bra NEXT;
DONE:
bar.sync 0;
ld.shared.u32 %offset, [first]; setp.eq.u32 %p, %offset, %length; setp.ne.or.u32 %p, %thread, 0, %p; @%p ret;
shr.u64 %slot, %canary, 8; rem.u64 %slot, %slot, {DAMAGE_SLOTS}; mad.lo.u64 %slot, %slot, {DAMAGE_SIZE}, %mailbox; add.u64 %slot, %slot, {DAMAGE_AT};
atom.global.cas.b32 %found, [%slot+4], 0, 1; setp.ne.u32 %p, %found, 0; @%p ret;
{report}cvt.u64.u32 %t, %offset; st.volatile.global.u64 [%slot+{offset_at}], %t;
membar.sys; st.volatile.global.u32 [%slot], 1;
ret;
}}
"
    )
}

/// A launch that gets canaries.
pub(crate) struct Guarded {
    pub signature: &'static Signature,
    pub stack: u32,
    pub stream: Stream,
    pub context: Context,
    pub is_captured: bool,
}

impl Guarded {
    /// The buffer that `word` points into, if its canary can be used around this launch. A word that is not set may name a
    /// tensor of another stream, whose memory could belong to an earlier or a later tensor when the launch runs.
    fn entry(&self, agent: &mut Agent, word: &Word) -> Option<Entry> {
        let (pool_changes, stream) = (agent.tensors.pool_changes, Some(self.stream));
        let Some((buffer, live)) = agent.tensors.owner_mut(word.value) else {
            let block = agent
                .allocations
                .owner(word.value)
                .filter(|block| block.context == self.context && !self.is_captured)?;
            let buffer = block.record;
            (buffer.kind == Kind::Device && buffer.is_usable() && !buffer.has(Record::SEGMENT)).then_some(())?;
            agent.allocations.set_canary(buffer.start, self.stream);
            return Some(Entry { buffer, is_fresh: (block.canary != stream || self.stream.is_per_thread()).into() });
        };
        (live.context == self.context && (word.is_set || live.stream == stream)).then_some(())?;
        match buffer.has(Record::PRIVATE) {
            // Once its pool has been closed, graphs reuse its memory unseen.
            true if live.pool_changes != pool_changes || live.stream.is_none() => None,
            // The graph may outlive it, so it must not write there.
            false if self.is_captured => {
                (word.is_set && live.canary.is_some()).then_some(Entry { buffer, is_fresh: 0 })
            }
            _ => {
                let is_fresh = std::mem::replace(&mut live.canary, stream) != stream || self.stream.is_per_thread();
                Some(Entry { buffer, is_fresh: is_fresh.into() })
            }
        }
    }

    fn entries(&self, words: impl Iterator<Item = Word>) -> Vec<Entry> {
        let (agent, mut entries) = (&mut *agent(), Vec::<Entry>::new());
        let span = agent.allocations.span();
        for word in words.filter(|word| span.contains(&word.value)) {
            if !entries.iter().any(|known| known.buffer.owns(word.value)) {
                entries.extend(self.entry(agent, &word).filter(|entry| entry.buffer.extent > entry.buffer.size));
            }
        }
        entries
    }

    /// Launches the kernel for `entries`, and gives the number of launches.
    fn run(&self, kernel: Function, mailbox: u64, entries: &[Entry]) -> u64 {
        for part in entries.chunks(BATCH) {
            let mut batch =
                Batch { mailbox, kernel: self.signature.symbol(), stack: self.stack.into(), entries: [part[0]; BATCH] };
            batch.entries[..part.len()].copy_from_slice(part);
            // SAFETY: it uses the mailbox, and the redzones of buffers that are live for the program's launch in this stream.
            unsafe { kernel.launch([part.len() as u64, THREADS], self.stream, &mut batch) };
        }
        entries.len().div_ceil(BATCH) as u64
    }
}

/// Whether `function` is the kernel, in any context.
pub(crate) fn is_own_kernel(function: u64) -> bool {
    agent().contexts.all.iter().any(|it| it.canary_kernel.flatten().is_some_and(|own| own.raw() == function))
}

/// Loads the kernel, unless other kernels keep it from that for now.
fn load(context: Context) {
    static TEXT: LazyLock<String> = LazyLock::new(|| ptx() + "\0");
    if backlog::await_idle(context) {
        contexts::map_mailbox(context);
        // SAFETY: the text ends in a zero, and stays.
        let module = expecting_failure(|| unsafe { Module::load(TEXT.as_ptr().expose_provenance() as u64) });
        let kernel = module.and_then(|module| module.function(KERNEL)).ok();
        agent().contexts.get_mut(context).into_iter().for_each(|state| state.canary_kernel = Some(kernel));
    }
}

/// The kernel and the mailbox in the launch's context.
fn kernel(launch: &Guarded) -> Option<(Function, u64)> {
    let known = || agent().contexts.get_mut(launch.context).map(|state| (state.canary_kernel, state.mailbox));
    let (mut kernel, mut mailbox) = known()?;
    if kernel.is_none() && !launch.is_captured {
        launch.context.enter(|| with_relaxed_capture(|| load(launch.context)));
        (kernel, mailbox) = known()?;
    }
    kernel.flatten().zip(mailbox)
}

/// Makes a launch with these `words` in its parameters, by `submit`.
pub(crate) fn around(launch: &Guarded, words: impl Iterator<Item = Word>, submit: impl FnOnce() -> Status) -> Status {
    // PyTorch never updates a graph. Other programs do, and that fails for one with nodes that they do not know of.
    if launch.is_captured && agent().tensors.open_pools == 0 {
        return submit();
    }
    let mut words = words.peekable();
    let Some((kernel, mailbox)) = words.peek().and_then(|_| kernel(launch)) else {
        words.peek().into_iter().for_each(|_| note_gap(NO_CANARIES));
        return submit();
    };
    let mut entries = launch.entries(words);
    entries.sort_unstable_by_key(|entry| entry.is_fresh);
    let mut count = launch.run(kernel, 0, &entries[entries.partition_point(|entry| entry.is_fresh == 0)..]);
    let status = submit();
    count += if status == SUCCESS { launch.run(kernel, mailbox, &entries) } else { 0 };
    if !launch.is_captured {
        backlog::note_work(launch.stream, count);
    }
    status
}
