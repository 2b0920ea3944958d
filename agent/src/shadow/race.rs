//! The race check's arena. It changes only while no kernel uses it.

use super::Workload;
use super::link::Link;
use super::memory::Memory;
use crate::backlog;
use crate::directory::note_gap;
use crate::shadow_header::race_arena::{MAX_PAGES, MIN_PAGES, PAGE_BITS, RING_PAGES, SERIALS, size};
use crate::shadow_header::{HAS_REPLAYS_AT, RACE_ARENA_AT, RACE_PAGES_AT};
use crate::shared::{NO_SHADOW_MEMORY, SHADOW_BUSY};
use crate::state::agent;
use crate::unwritten::Gpu;

pub struct RaceArena {
    pub memory: Memory,
    /// Its address, and how many pages it has.
    arena: Option<(u64, u64)>,
    /// The most pages that have been sought.
    sought: u64,
    /// How many serial numbers launches have taken since it was zeros. None while kernels cannot find it.
    taken: Option<u64>,
    has_replays: bool,
}

/// How many pages cover the program's memory now. A launch can count on half of them, and bytes take more than words.
fn wanted_pages() -> u64 {
    let agent = agent();
    let live = agent.allocations.live_bytes + agent.tensors.live_bytes;
    (3 * live).div_ceil(1 << PAGE_BITS).next_power_of_two().clamp(RING_PAGES, MAX_PAGES)
}

impl RaceArena {
    pub fn new(memory: Memory) -> Self {
        Self { memory, arena: None, sought: 0, taken: None, has_replays: false }
    }

    /// Has kernels do without it. None may be using it.
    fn withdraw(&mut self, link: Link) {
        self.taken.take().into_iter().for_each(|_| link.publish(RACE_ARENA_AT, 0u64));
    }

    /// Replaces it with one that is nearer to `wanted` pages, if the bound allows.
    fn grow(&mut self, link: Link, wanted: u64) {
        let (bound, old) = (self.memory.bound(), self.arena.map_or(0, |(_, pages)| pages));
        let halves = std::iter::successors(Some(wanted), |pages| Some(pages / 2));
        let sizes: Vec<_> = halves.take_while(|pages| *pages >= MIN_PAGES).filter(|it| size(*it) <= bound).collect();
        if sizes.first().is_none_or(|pages| *pages <= old) {
            return self.sought = wanted;
        }
        // A free waits for all kernels, with checks or not. During a capture there is no way to tell that they have ended.
        let can_free = || {
            let is_capturing = agent().backlog.captures > 0;
            !is_capturing && backlog::await_idle(link.context)
        };
        if link.await_users() && (old == 0 || can_free()) {
            self.withdraw(link);
            // SAFETY: no kernel uses it, and none can find it.
            unsafe { self.memory.free() };
            self.arena = sizes.into_iter().find_map(|pages| Some((self.memory.allocate(size(pages))?, pages)));
            self.sought = wanted;
        }
    }

    fn clear(&mut self, link: Link, (arena, pages): (u64, u64)) {
        self.withdraw(link);
        self.memory.fill(arena, size(pages), 0);
        if link.await_fills(self.memory.stream) {
            link.publish(RACE_PAGES_AT, pages as u32);
            link.publish(RACE_ARENA_AT, arena);
            self.taken = Some(0);
        }
    }

    /// Makes it ready for a launch.
    pub fn prepare(&mut self, link: Link, Workload { serials, is_graph }: Workload) {
        if is_graph && !std::mem::replace(&mut self.has_replays, true) {
            link.publish(HAS_REPLAYS_AT, 1u32);
        }
        let wanted = wanted_pages();
        if wanted > self.sought || self.arena.is_none() {
            self.grow(link, wanted);
        }
        let Some(arena) = self.arena else { return note_gap(NO_SHADOW_MEMORY) };
        if self.taken.is_none_or(|taken| taken > 0 && taken.saturating_add(serials) >= SERIALS) && link.await_users() {
            self.clear(link, arena);
        }
        match &mut self.taken {
            Some(taken) => *taken = taken.saturating_add(serials),
            None => note_gap(SHADOW_BUSY),
        }
    }

    /// Gives its memory up. No kernel may be using it.
    pub fn surrender(&mut self, link: Link) {
        self.withdraw(link);
        // SAFETY: no kernel uses it, and none can find it.
        unsafe { self.memory.surrender() };
        (self.arena, self.sought) = (None, 0);
    }
}
