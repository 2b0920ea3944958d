//! Which global memory of one context nothing has written. This module calls no driver.
//!
//! [`Unwritten`] follows what the host does. Just before a launch with checks, its [`Changes`] go to the [`Pages`] on the GPU.
//! So memory that is written before any such launch never gets a shadow. Kernels only ever mark bytes as written, and a mark
//! that comes too early can only hide a finding. But bytes may be marked as unwritten only while no kernel uses the shadow.

mod pages;
mod ranges;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use pages::{Gpu, Pages};
pub(crate) use ranges::Ranges;

/// Every address.
pub const EVERYTHING: Range<u64> = 0..u64::MAX;
/// How many copies can wait for a launch. The target of a further one counts as written.
const MAX_COPIES: usize = 256;

/// What has to be done to the shadow, in this order.
#[derive(Debug, Default)]
pub struct Changes {
    /// Where a state comes from, and where it goes.
    copies: Vec<(u64, Range<u64>)>,
    written: Ranges,
    unwritten: Ranges,
}

impl Changes {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.written.is_empty() && self.unwritten.is_empty()
    }
}

/// The host's part of the state. What it has not been told of counts as written.
#[derive(Debug, Default)]
pub struct Unwritten {
    /// The live buffers to which every write is seen.
    followed: Ranges,
    /// The addresses whose state only the shadow has.
    shadowed: Ranges,
    changes: Changes,
}

impl Unwritten {
    /// For a new buffer in the context's own memory.
    pub fn allocate(&mut self, range: Range<u64>) {
        self.write(&range);
        self.changes.unwritten.add(range.clone());
        self.followed.add(range);
    }

    /// For memory that is freed, or that others may write to from now on.
    pub fn release(&mut self, range: &Range<u64>) {
        self.write(range);
        self.followed.take(range);
    }

    /// For memory that is about to be written, or may be.
    pub fn write(&mut self, range: &Range<u64>) {
        self.changes.unwritten.take(range);
        self.changes.written.extend(self.shadowed.take(range));
    }

    /// For a copy from `source`, which carries the state along.
    pub fn copy(&mut self, source: u64, target: &Range<u64>) {
        let shifted = |part: &Range<u64>, from: u64, to: u64| {
            (part.start - from).saturating_add(to)..(part.end - from).saturating_add(to)
        };
        let is_apart = source.abs_diff(target.start) >= target.end - target.start;
        let sources = self.followed.within(target).into_iter().map(|part| shifted(&part, target.start, source));
        let sources: Vec<_> = sources.filter(|_| is_apart).collect();
        self.write(target);
        for range in sources {
            let unwritten = self.changes.unwritten.within(&range);
            self.changes.unwritten.extend(unwritten.iter().map(|part| shifted(part, source, target.start)));
            for part in self.shadowed.within(&range).iter().take(MAX_COPIES - self.changes.copies.len()) {
                let to = shifted(part, source, target.start);
                self.changes.written.take(&to);
                self.shadowed.add(to.clone());
                self.changes.copies.push((part.start, to));
            }
        }
    }

    /// Whether the shadow is behind.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// All changes, for a moment at which no kernel uses the shadow.
    pub fn take_changes(&mut self) -> Changes {
        self.shadowed.extend(self.changes.unwritten.iter());
        std::mem::take(&mut self.changes)
    }

    /// Those that can be made while kernels use it. The targets of copies then count as written.
    pub fn take_writes(&mut self) -> Changes {
        for (_, target) in std::mem::take(&mut self.changes.copies) {
            self.changes.written.extend(self.shadowed.take(&target));
        }
        Changes { written: std::mem::take(&mut self.changes.written), ..Changes::default() }
    }

    /// For a launch whose shadow cannot be brought up to date. Says whether any unwritten memory now counts as written.
    pub fn drop_pending(&mut self) -> bool {
        !std::mem::take(&mut self.changes.unwritten).is_empty() || !self.changes.copies.is_empty()
    }

    /// For a shadow that is wrong or gone. What it had counts as written.
    pub fn drop_shadowed(&mut self) {
        self.changes.written.extend(self.shadowed.take(&EVERYTHING));
    }
}
