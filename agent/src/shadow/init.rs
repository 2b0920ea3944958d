//! The shadow of the check for uninitialised reads, which follows the context's [`Unwritten`].

use super::link::Link;
use super::memory::Memory;
use crate::directory::note_gap;
use crate::shadow_header::INIT_AREA_AT;
use crate::shadow_header::init_area::SPOILED_AT;
use crate::shared::{NO_SHADOW_MEMORY, SHADOW_BUSY};
use crate::state::agent;
use crate::unwritten::{Changes, Pages, Unwritten};

pub struct InitShadow {
    pub memory: Memory,
    pages: Option<Pages>,
    /// Whether kernels can find those.
    is_published: bool,
}

fn with_state<T>(link: Link, work: impl FnOnce(&mut Unwritten) -> T) -> T {
    work(agent().allocations.unwritten.entry(link.context).or_default())
}

impl InitShadow {
    pub fn new(memory: Memory) -> Self {
        Self { memory, pages: None, is_published: false }
    }

    /// Says whether they have been made. If not, kernels report nothing in global memory until the next that are.
    fn apply(&mut self, link: Link, changes: &Changes) -> bool {
        let Some(pages) = &mut self.pages else { return false };
        (!pages.apply(changes, &mut self.memory)).then(|| note_gap(NO_SHADOW_MEMORY));
        let is_done = link.await_fills(self.memory.stream);
        if !is_done {
            note_gap(SHADOW_BUSY);
            // SAFETY: the word is in the area.
            unsafe { link.write(pages.area() + SPOILED_AT, 1u32) };
        }
        is_done
    }

    /// Marks what has been written, which may be done while kernels run.
    pub fn mark_writes(&mut self, link: Link) {
        let changes = with_state(link, Unwritten::take_writes);
        (!changes.is_empty()).then(|| self.apply(link, &changes));
    }

    /// Brings it up to date for a launch.
    pub fn prepare(&mut self, link: Link) {
        if self.is_published && !with_state(link, |state| state.has_changes()) {
            return;
        }
        self.pages = self.pages.take().or_else(|| Pages::new(&mut self.memory));
        let Some(area) = self.pages.as_ref().map(Pages::area) else {
            with_state(link, |state| (state.drop_pending(), state.take_writes()));
            return note_gap(NO_SHADOW_MEMORY);
        };
        if !link.await_users() {
            (with_state(link, Unwritten::drop_pending) || !self.is_published).then(|| note_gap(SHADOW_BUSY));
            return self.mark_writes(link);
        }
        let is_spoiled = !self.is_published || link.stream.download(area + SPOILED_AT) != 0;
        is_spoiled.then(|| with_state(link, Unwritten::drop_shadowed));
        if self.apply(link, &with_state(link, Unwritten::take_changes)) && is_spoiled {
            // SAFETY: the word is in the area.
            unsafe { link.write(area + SPOILED_AT, 0u32) };
            link.publish(INIT_AREA_AT, area);
            self.is_published = true;
        }
    }

    /// Gives its memory up. No kernel may be using it.
    pub fn surrender(&mut self, link: Link) {
        if self.pages.take().is_some() {
            link.publish(INIT_AREA_AT, 0u64);
            // SAFETY: no kernel uses it, and none can find it.
            unsafe { self.memory.surrender() };
            self.is_published = false;
            with_state(link, Unwritten::drop_shadowed);
            note_gap(NO_SHADOW_MEMORY);
        }
    }
}
