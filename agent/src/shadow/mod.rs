//! The shadow memory of the checks for races and for uninitialised reads.
//!
//! A context gets its shadows before its first launch with checks. Most changes to one have to wait until those launches have
//! ended. They may be waiting for the program, so each wait has a limit, after which less is checked.

mod init;
mod link;
mod memory;
mod race;
pub mod writes;

use std::sync::{Arc, Mutex, Once, PoisonError};

use init::InitShadow;
use link::Link;
use memory::Memory;
use race::RaceArena;

use crate::call::Status;
use crate::directory::{is_enabled, note_gap};
use crate::driver::{self, Context, Stream, with_relaxed_capture};
use crate::in_flight::{self, InFlight};
use crate::reclaim::OUT_OF_MEMORY_TIMEOUT;
use crate::shadow_header::SIZE;
use crate::shared::{CHECK_INIT, CHECK_RACES, NO_SHADOW_MEMORY, SHADOW_OPTIONS};
use crate::state::{Agent, agent, at_exit, current_context, is_forked_child};

const WARP: u64 = 32;

static FIRST_LAUNCH: Once = Once::new();

struct Parts {
    race: RaceArena,
    init: InitShadow,
}

/// The shadows of one context.
pub struct Shadow {
    link: Link,
    /// No launch with checks is submitted while this is locked. It is taken before the agent's lock.
    parts: Mutex<Parts>,
}

impl Shadow {
    /// Gives the calling thread's context a header, if a check needs that. `stream` is the agent's own there.
    pub fn create(context: Context, stream: Stream) -> Option<Arc<Self>> {
        let fills = is_enabled(SHADOW_OPTIONS).then(Stream::create)?.ok()?;
        let link = Link { context, header: driver::allocate(SIZE).ok()?, stream };
        link.publish(0, [0u8; SIZE as usize]);
        let parts = Parts { race: RaceArena::new(Memory::new(fills)), init: InitShadow::new(Memory::new(fills)) };
        Some(Arc::new(Self { link, parts: Mutex::new(parts) }))
    }

    /// The address of the header.
    pub fn header(&self) -> u64 {
        self.link.header
    }

    fn enter<T>(&self, work: impl FnOnce(&mut Parts) -> T) -> T {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        self.link.context.enter(|| with_relaxed_capture(|| work(&mut parts)))
    }
}

fn shadows() -> Vec<Arc<Shadow>> {
    agent().contexts.all.iter().filter_map(|context| context.shadow.clone()).collect()
}

/// Selects the launches that use the shadows of `context`.
fn users_of(context: Context) -> impl Fn(&mut Agent) -> Option<&mut InFlight> {
    move |agent| agent.contexts.get_mut(context).map(|context| &mut context.shadow_users)
}

/// How many serial numbers a launch with this grid and block takes.
pub fn serials(shape: [u32; 6]) -> u64 {
    let count = |sizes: &[u32]| sizes.iter().fold(1u64, |count, size| count.saturating_mul((*size).into()));
    count(&shape[..3]).saturating_mul(count(&shape[3..]).div_ceil(WARP)).saturating_mul(WARP)
}

/// What the race check has to know of a launch.
#[derive(Clone, Copy, Default)]
pub struct Workload {
    /// How many serial numbers its kernels take.
    pub serials: u64,
    pub is_graph: bool,
}

/// Makes a launch of kernels with checks by `submit`.
pub fn around(context: Context, stream: Stream, workload: Workload, submit: impl FnOnce() -> Status) -> Status {
    if !is_enabled(SHADOW_OPTIONS) {
        return submit();
    }
    let owner = context.enter(current_context).owner;
    writes::in_peers(owner);
    let Some(shadow) = agent().contexts.get_mut(owner).and_then(|context| context.shadow.clone()) else {
        note_gap(NO_SHADOW_MEMORY);
        return submit();
    };
    FIRST_LAUNCH.call_once(|| at_exit(collect_at_exit));
    let users = users_of(owner);
    shadow.enter(|Parts { race, init }| {
        is_enabled(CHECK_INIT).then(|| init.prepare(shadow.link));
        is_enabled(CHECK_RACES).then(|| race.prepare(shadow.link, workload));
        users(&mut agent()).into_iter().for_each(|users| users.submitting += 1);
    });
    let status = submit();
    in_flight::note(context, stream, &users);
    users(&mut agent()).into_iter().for_each(|users| users.submitting = users.submitting.saturating_sub(1));
    status
}

/// Passes on to cudap what kernels have had to leave out, if any with checks have been launched.
pub fn collect_shortfalls() {
    for shadow in FIRST_LAUNCH.is_completed().then(shadows).into_iter().flatten() {
        shadow.link.context.enter(|| with_relaxed_capture(|| shadow.link.collect_shortfalls()));
    }
}

extern "C" fn collect_at_exit() {
    (!is_forked_child()).then(collect_shortfalls);
}

/// Frees the shadows for a program that is out of memory, and says whether there were any.
pub fn surrender() -> bool {
    let surrender = |shadow: &Arc<Shadow>| {
        shadow.enter(|Parts { race, init }| {
            let has_memory = !race.memory.is_empty() || !init.memory.is_empty();
            let can_free = has_memory && shadow.link.await_users_for(OUT_OF_MEMORY_TIMEOUT);
            can_free.then(|| (race.surrender(shadow.link), init.surrender(shadow.link))).is_some()
        })
    };
    is_enabled(SHADOW_OPTIONS) && shadows().iter().filter(|shadow| surrender(shadow)).count() > 0
}
