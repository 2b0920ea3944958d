//! The agent's global state, behind one lock.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::allocations::{Allocations, Block};
use crate::backlog::Backlog;
use crate::contexts::Contexts;
use crate::directory::{is_enabled, report};
use crate::driver::{Context, with_relaxed_capture};
use crate::frameworks::ForwardStacks;
use crate::graphs::Graphs;
use crate::in_flight::InFlight;
use crate::kernels::Kernels;
use crate::launch_log::LaunchLogs;
use crate::operations::Operations;
use crate::python::PythonStacks;
use crate::quarantine::Quarantine;
use crate::shared::{CHECK_MEMORY, Kind, Report};
use crate::stacks::Stacks;
use crate::tensors::Tensors;

/// All that the agent knows.
#[derive(Default)]
pub struct Agent {
    pub allocations: Allocations,
    pub quarantine: Quarantine,
    pub stacks: Stacks,
    pub tensors: Tensors,
    /// The launches that may still be reading the table.
    pub table_users: InFlight,
    pub forward_stacks: ForwardStacks,
    pub operations: Operations,
    pub contexts: Contexts,
    pub kernels: Kernels,
    pub graphs: Graphs,
    pub launch_logs: LaunchLogs,
    pub backlog: Backlog,
    /// Only a Python program has these.
    pub python: Option<PythonStacks>,
}

impl Agent {
    pub fn quarantine(&mut self, block: &Block, free_stack: u32) {
        self.quarantine.add(&mut self.allocations, block, free_stack);
    }

    pub fn poll_pending_frees(&mut self, destroyed: &[Context]) {
        self.quarantine.poll_pending(&mut self.allocations, destroyed);
    }

    pub fn evict(&mut self, kind: Kind, budget: u64) -> Vec<Block> {
        self.quarantine.evict(&mut self.allocations, kind, budget)
    }

    pub fn upload_tables(&mut self) {
        self.contexts.upload(&mut self.allocations.table);
    }

    fn add_context(&mut self, handle: Context, id: u64) {
        self.contexts.add(handle, id, &mut self.allocations.table);
    }

    /// Notes that a context has been destroyed.
    pub fn remove_context(&mut self, handle: Context) {
        let destroyed = self.contexts.remove(handle);
        self.forget_contexts(&destroyed);
        self.allocations.context_destroyed(handle);
    }

    /// Drops all that was in contexts which have been destroyed.
    pub fn forget_contexts(&mut self, destroyed: &[Context]) {
        self.kernels.forget_contexts(destroyed);
        self.backlog.forget_contexts(destroyed);
        self.table_users.forget_contexts(destroyed);
        self.contexts.all.iter_mut().for_each(|context| context.shadow_users.forget_contexts(destroyed));
        with_relaxed_capture(|| self.poll_pending_frees(destroyed));
    }
}

static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);

/// Whether this is a child of `fork`. It has no GPU, and a thread that it lacks may hold the lock.
pub fn is_forked_child() -> bool {
    IS_FORKED_CHILD.load(Relaxed)
}

/// Has `handler` run as the program exits, before the handlers that it has registered so far.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    atexit(handler);
}

/// Takes the lock. It is never held across a call that waits for a kernel, which may itself wait for another thread.
pub fn agent() -> MutexGuard<'static, Agent> {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        safe fn pthread_atfork(before: Handler, parent: Handler, child: Handler) -> c_int;
    }
    extern "C" fn in_child() {
        IS_FORKED_CHILD.store(true, Relaxed);
    }
    static AGENT: LazyLock<Mutex<Agent>> = LazyLock::new(|| {
        pthread_atfork(None, None, Some(in_child));
        Mutex::default()
    });
    AGENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread's context. Both are null if it has none.
#[derive(Clone, Copy, Default)]
pub struct CurrentContext {
    /// The context whose streams it uses.
    pub handle: Context,
    /// The context that owns its memory, which for a green context is the primary one.
    pub owner: Context,
}

/// The calling thread's context. One that is new gets its table.
pub fn current_context() -> CurrentContext {
    let Some(handle) = Context::current().ok().filter(|handle| handle.raw() != 0) else { return Default::default() };
    let mut agent = agent();
    let owner = agent.contexts.greens.iter().find(|green| green.handle == handle).map_or(handle, |green| green.primary);
    let current = CurrentContext { handle, owner };
    let Ok(id) = owner.id() else { return current };
    match agent.contexts.all.iter().find(|context| context.handle == owner) {
        Some(known) if known.id == id => return current,
        Some(_) => agent.remove_context(owner),
        None => {}
    }
    with_relaxed_capture(|| owner.enter(|| agent.add_context(owner, id)));
    drop(agent);
    if is_enabled(CHECK_MEMORY) {
        report(Report::Table, 0, 0);
    }
    current
}
