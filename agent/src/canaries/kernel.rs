//! The agent's kernel, which writes and reads canaries.

use std::mem::offset_of;

use crate::driver::Stream;
use crate::mailbox::{DAMAGE_SLOTS, Slots};
use crate::own_kernels::{OwnKernel, Source};
use crate::shared::{BadLaunch, Record};

/// The most bytes of a redzone that are a canary.
const MAX_SIZE: u64 = 4096;
pub const SOURCE: Source = Source(c"__cudap_canaries", ptx);
/// How many threads it has for each buffer, which is one block.
const THREADS: u64 = 1024;
/// How many buffers one launch of it takes.
const BATCH: usize = 12;

/// One buffer of a [`Batch`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub buffer: Record,
    /// Whether its canary has been written just before the culprit's launch.
    pub is_fresh: u32,
    /// Whether that is to be written now, and not read.
    pub writes: u32,
}

impl Entry {
    /// The addresses of its canary.
    pub fn canary(&self) -> std::ops::Range<u64> {
        self.buffer.end()..(self.buffer.start + self.buffer.extent).min(self.buffer.end() + MAX_SIZE)
    }
}

/// A launch, as a [`BadLaunch`] has it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Culprit {
    pub kernel: [u64; 2],
    pub stack: u64,
}

/// The kernel's parameter.
#[repr(C)]
struct Batch {
    mailbox: u64,
    culprit: Culprit,
    entries: [Entry; BATCH],
}

/// The kernel's text. A canary's byte is a hash of its address, so that one canary which is copied over another damages that.
/// It is never 0 or 255.
fn ptx() -> String {
    let (size, entries, entry) = (size_of::<Batch>(), offset_of!(Batch, entries), size_of::<Entry>());
    let copy = |from: &str, at: usize, to: usize| {
        format!("ld.param.u64 %t, [{from}+{at}]; st.volatile.global.u64 [%slot+{}], %t;\n", 8 + to)
    };
    let buffer = (0..size_of::<Record>()).step_by(8).map(|at| copy("%entry", at, offset_of!(BadLaunch, buffer) + at));
    let report: String = buffer
        .chain(
            [0, 8].map(|at| copy("batch", offset_of!(Batch, culprit.kernel) + at, offset_of!(BadLaunch, kernel) + at)),
        )
        .chain([copy("batch", offset_of!(Batch, culprit.stack), offset_of!(BadLaunch, stack))])
        .chain([copy("%entry", offset_of!(Entry, is_fresh), offset_of!(BadLaunch, is_fresh))])
        .collect();
    let (name, offset_at) = (SOURCE.0.to_string_lossy(), 8 + offset_of!(BadLaunch, offset));
    let [start_at, size_at, extent_at] =
        [offset_of!(Record, start), offset_of!(Record, size), offset_of!(Record, extent)];
    let (writes_at, Slots { at: slots_at, count: slots, size: slot_size }) = (offset_of!(Entry, writes), DAMAGE_SLOTS);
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
ld.param.u64 %mailbox, [batch]; ld.param.u32 %byte, [%entry+{writes_at}]; setp.ne.u32 %writes, %byte, 0;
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
shr.u64 %slot, %canary, 8; rem.u64 %slot, %slot, {slots}; mad.lo.u64 %slot, %slot, {slot_size}, %mailbox; add.u64 %slot, %slot, {slots_at};
atom.global.cas.b32 %found, [%slot+4], 0, 1; setp.ne.u32 %p, %found, 0; @%p ret;
{report}cvt.u64.u32 %t, %offset; st.volatile.global.u64 [%slot+{offset_at}], %t;
membar.sys; st.volatile.global.u32 [%slot], 1;
ret;
}}
"
    )
}

/// Launches the kernel for `entries`, and gives the number of launches. Damage is put down to `culprit`.
///
/// # Safety
/// `kernel` must be this one, and the redzone of each buffer must be that buffer's at this point of `stream`.
pub unsafe fn run(kernel: OwnKernel, stream: Stream, culprit: Culprit, entries: &[Entry]) -> u64 {
    for part in entries.chunks(BATCH) {
        let mut batch = Batch { mailbox: kernel.mailbox, culprit, entries: [part[0]; BATCH] };
        batch.entries[..part.len()].copy_from_slice(part);
        // SAFETY: it uses only the mailbox and those redzones.
        unsafe { kernel.function.launch([part.len() as u64, THREADS], stream, &mut batch) };
    }
    entries.len().div_ceil(BATCH) as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn ptxas_accepts_it_for_old_and_new_gpus() {
        super::SOURCE.assert_valid();
    }
}
