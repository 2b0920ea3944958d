//! Launching the agent's kernel in the stream of PyTorch's operations.

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::kernel::{Batch, SLOTS, SOURCE, THREADS};
use super::library::Library;
use super::scans;
use super::values::Tensor;
use super::view::View;
use crate::backlog;
use crate::directory::{CURRENT_FUNCTION, note_gap};
use crate::driver::{Context, Stream};
use crate::functions::index_of;
use crate::own_kernels::OwnKernel;
use crate::shared::{State, UNREAD_TENSORS};
use crate::state::{agent, at_exit, is_forked_child};

/// How long an exiting program waits for the last operations.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the launches for some tensors go.
#[derive(Clone, Copy)]
pub struct Queue {
    kernel: OwnKernel,
    context: Context,
    stream: Stream,
    is_captured: bool,
}

/// Does `work` as a part of an intercepted call, so that the driver's calls of itself are not taken for the program's.
fn as_intercepted<T>(work: impl FnOnce() -> T) -> T {
    let outer = CURRENT_FUNCTION.replace(Some(const { index_of("cuLaunchKernel") }));
    let result = work();
    CURRENT_FUNCTION.set(outer);
    result
}

/// A program may end with no wait for its last operations.
extern "C" fn await_last() {
    let contexts =
        if is_forked_child() { Vec::new() } else { agent().contexts.all.iter().map(|it| it.handle).collect() };
    if !as_intercepted(|| contexts.into_iter().all(|context| backlog::await_work(context, EXIT_TIMEOUT))) {
        note_gap(UNREAD_TENSORS);
    }
}

/// The context that has all of the views in live allocations. An interpreter frees an input before its operation has ended.
fn owner<'a>(views: impl Iterator<Item = &'a View>) -> Option<Context> {
    let agent = agent();
    let block = |address| agent.allocations.owner(address).filter(|block| block.record.state == State::Live);
    let mut contexts = views.map(|view| {
        let first = block(view.address)?;
        (first.record.owns(view.last()) || block(view.last()).is_some()).then_some(first.context)
    });
    let first = contexts.next()??;
    contexts.all(|context| context == Some(first)).then_some(first)
}

impl Queue {
    /// That for the calling thread's operations on `tensors`. None if they are on several GPUs, as in a copy, or cannot be read.
    pub fn of<'a>(library: &Library, tensors: impl Iterator<Item = &'a Tensor> + Clone) -> Option<Self> {
        let device = tensors.clone().next()?.device;
        tensors.clone().all(|tensor| tensor.device == device).then_some(())?;
        let queue =
            owner(tensors.map(|tensor| &tensor.view)).zip(library.stream(device)).and_then(|(context, stream)| {
                as_intercepted(|| {
                    // A green context has streams of its own, and not the kernel.
                    (stream.is_legacy() || stream.context() == Ok(context)).then_some(())?;
                    let is_captured = stream.is_capturing();
                    Some(Self { kernel: SOURCE.kernel(context, is_captured)?, context, stream, is_captured })
                })
            });
        queue.is_none().then(|| note_gap(UNREAD_TENSORS));
        queue
    }

    /// A slot that no queued launch has. Graphs have slots of their own, since they are launched again at any time.
    pub fn slot(&self) -> u32 {
        static NEXT: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
        NEXT[usize::from(self.is_captured)].fetch_add(2, Relaxed) % SLOTS + u32::from(self.is_captured)
    }

    /// See [`scans::scan`].
    ///
    /// # Safety
    /// The views must be those of the tensors that this queue is for, or of their operation's.
    pub unsafe fn scan(&self, batch: &mut Batch, views: &[View], inputs: &[View]) {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| at_exit(await_last));
        batch.mailbox = self.kernel.mailbox;
        let launch = |batch: &mut Batch, blocks| {
            // SAFETY: it writes only to its own variables and to the mailbox, and the caller's promise is for what it reads.
            unsafe { self.kernel.function.launch([blocks, THREADS], self.stream, batch) };
            if !self.is_captured {
                backlog::note_work(self.stream, 1);
            }
        };
        as_intercepted(|| self.context.enter(|| scans::scan(batch, views, inputs, launch)));
    }
}
