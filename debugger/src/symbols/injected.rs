//! Recognising the code that cudap has injected into an image, which so describes itself, also in a core dump.
//!
//! The instructions of a marked site have the line that it stands at, in a made-up file just below the real one. The
//! routine that may trap is known by its name. What a site is for is known only to the pass that has made it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::Symbols;
use crate::ids::{ImageAddr, Register, SiteId, Space};
use crate::image::{Direction, Flow, RegisterSet};

/// The name of a site's made-up file, before its number. With no number it is that of the injected routines.
pub(crate) const MARKER_FILE: &str = "cudap-probe-";

/// This is added to a site's line, since ptxas starts a new row only where the number changes.
pub(crate) const MARKER_LINES: u32 = 1 << 24;

/// The name of the routine. In optimised code each kernel has a copy.
pub(crate) const INJECTED_ROUTINE: &str = cudap_checks::REPORT_ROUTINE;

pub(super) enum Mark<'a> {
    Site(&'a Path, SiteId),
    Routine,
}

pub(super) fn mark_of(path: &Path) -> Option<Mark<'_>> {
    match path.file_name()?.to_str()?.strip_prefix(MARKER_FILE)? {
        "" => Some(Mark::Routine),
        number => Some(Mark::Site(path.parent()?, SiteId(number.parse().ok()?))),
    }
}

impl Symbols {
    fn site_code(&self, at: ImageAddr) -> Option<&(Range<ImageAddr>, SiteId)> {
        let sites = &self.lines().sites;
        sites[..sites.partition_point(|(code, _)| code.start <= at)].last().filter(|(code, _)| at < code.end)
    }

    /// The marked site that the instruction at `at` is part of.
    pub fn injected_site_at(&self, at: ImageAddr) -> Option<SiteId> {
        self.site_code(at).map(|(_, id)| *id)
    }

    /// Whether `at` is the stop of a marked site: the instruction that a warp comes to only if the site lets it.
    pub fn is_site_stop(&self, at: ImageAddr) -> bool {
        self.injected_site_at(at).is_some() && self.cubin.is_event(at)
    }

    /// The stops of one marked site. An unrolled loop has several.
    pub fn site_stops(&self, site: SiteId) -> impl Iterator<Item = ImageAddr> {
        let code = self.lines().sites.iter().filter(move |(_, id)| *id == site);
        code.flat_map(|(code, _)| self.cubin.instructions(code.clone()))
            .map(|(at, _)| at)
            .filter(|at| self.cubin.is_event(*at))
    }

    /// The program's own instructions that a thread at `at` can come to first, and with `or_stop`, a site's stop.
    pub fn past_injected(&self, at: ImageAddr, or_stop: bool) -> BTreeSet<ImageAddr> {
        let (mut found, mut seen, mut work) = (BTreeSet::new(), BTreeSet::new(), vec![at]);
        while let Some(at) = work.pop() {
            if self.injected_site_at(at).is_none() || or_stop && self.cubin.is_event(at) {
                found.insert(at);
            } else if seen.insert(at) {
                work.extend(self.cubin.instruction(at).into_iter().flat_map(|next| next.successors(at)));
            }
        }
        found
    }

    /// Where `at` would be with no injected code: at the start of the site that it is in or just after.
    pub(super) fn before_injected(&self, at: ImageAddr) -> ImageAddr {
        self.site_code(at).or(self.site_code(at.previous())).map_or(at, |(code, _)| code.start)
    }

    /// The stops of all marked sites.
    pub(crate) fn all_site_stops(&self) -> impl Iterator<Item = (ImageAddr, SiteId)> {
        let code = self.lines().sites.iter();
        let all = code.flat_map(|(code, id)| self.cubin.instructions(code.clone()).map(|(at, _)| (at, *id)));
        all.filter(|(at, _)| self.cubin.is_event(*at))
    }

    /// Whether `at` is in the routine, or in one of a check's own.
    pub(crate) fn is_in_injected_routine(&self, at: ImageAddr) -> bool {
        let name = self.cubin.function_at(at).map(|function| &*function.name);
        name.is_some_and(|name| name == INJECTED_ROUTINE || name.starts_with(cudap_checks::ROUTINE_PREFIX))
    }

    /// The instructions of every copy of the routine.
    pub fn injected_routine_code(&self) -> impl Iterator<Item = ImageAddr> {
        let copies = self.cubin.functions().iter().filter(|function| &*function.name == INJECTED_ROUTINE);
        copies.flat_map(|copy| self.cubin.instructions(copy.range.clone())).map(|(at, _)| at)
    }

    /// Whether `at` is the trap at which the routine asks the debugger. With `-G` it has one more, for a
    /// stack that overflows.
    pub fn is_injected_trap(&self, at: ImageAddr) -> bool {
        let is_trap = || self.cubin.instruction(at).is_some_and(|instruction| instruction.flow == Flow::Trap);
        self.is_in_injected_routine(at) && is_trap() && self.trap_record_register(at).is_some()
    }

    /// The general register that has the address of the routine's record at its `trap`: the next store is of that.
    pub(crate) fn trap_record_register(&self, trap: ImageAddr) -> Option<u32> {
        let mut written = RegisterSet::default();
        for at in std::iter::successors(Some(trap.next()), |at| Some(at.next())).take(16) {
            let operation = self.cubin.operation(at)?;
            match operation.access() {
                Some(access) if access.direction == Direction::Write && access.space != Space::Local => {
                    return self.cubin.stored_register(at).filter(|number| !written.has(Register::General(*number)));
                }
                _ => written = written.with(operation.writes()),
            }
        }
        None
    }
}
