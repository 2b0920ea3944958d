//! Returning quarantined memory to the driver, and waiting for stream-ordered frees. Both may block, without the lock.

use std::time::{Duration, Instant};

use crate::allocations::Block;
use crate::driver::{self, Context, Stream, with_relaxed_capture};
use crate::shared::{Kind, QUARANTINE_BYTES};
use crate::state::agent;

/// How long a launch waits for the frees before it in its stream. The kernel before those may be waiting for this one.
const LAUNCH_TIMEOUT: Duration = Duration::from_millis(250);
/// How long an allocation that is out of memory waits for the GPU.
pub const OUT_OF_MEMORY_TIMEOUT: Duration = Duration::from_secs(30);

fn release(kinds: &[Kind], budget: u64) {
    with_relaxed_capture(|| {
        agent().poll_pending_frees(&[]);
        for kind in kinds {
            let evicted = agent().evict(*kind, budget);
            for Block { record, context, .. } in evicted {
                // SAFETY: the program has freed the block, and a block is evicted only once.
                let free = || unsafe { driver::free(*kind, record.start) };
                if *kind == Kind::Pooled {
                    free()
                } else {
                    context.enter(free)
                };
            }
        }
    });
}

/// Shrinks the quarantine to its budget. That may wait for the GPU, so only calls that handle this kind of memory do
/// it.
pub fn trim(kind: Kind) {
    release(&[kind], QUARANTINE_BYTES);
}

/// Empties the quarantine. Pending frees are waited for first, since the driver would have reused their memory by now.
pub fn release_all() {
    let began = Instant::now();
    let has_pending = || {
        let mut agent = agent();
        with_relaxed_capture(|| agent.poll_pending_frees(&[]));
        !agent.quarantine.pending.is_empty()
    };
    while has_pending() && began.elapsed() < OUT_OF_MEMORY_TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
    }
    release(Kind::ALL, 0);
}

/// Waits until `stream` has reached its frees, so that the kernel which is launched next cannot use them undetected.
pub fn await_pending_frees(context: Context, stream: Stream) {
    let began = Instant::now();
    loop {
        let mut agent = agent();
        agent.poll_pending_frees(&[]);
        let Some(queue) = agent.quarantine.pending.get_mut(&(context, stream)) else { return };
        if !queue[0].is_awaited || began.elapsed() > LAUNCH_TIMEOUT {
            return queue.iter_mut().for_each(|pending| pending.is_awaited = false);
        }
        drop(agent);
        std::thread::sleep(Duration::from_micros(20));
    }
}
