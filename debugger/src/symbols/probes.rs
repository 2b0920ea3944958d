//! Recognising the probes that cudap has compiled into an image.
//!
//! A probe's instructions have the line that it stands at, in a made-up file just below the real one. So the image
//! describes itself, also in a core dump.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::Symbols;
use crate::ids::{ImageAddr, ProbeId, Register};
use crate::image::{Flow, Registers};

/// The name of a probe's made-up file, before its number. With no number it is that of the routines which probes call.
pub const PROBE_FILE: &str = "cudap-probe-";

/// This is added to a probe's line, since ptxas starts a new row only where the number changes.
pub const PROBE_LINES: u32 = 1 << 24;

pub(super) enum Mark<'a> {
    Probe(&'a Path, ProbeId),
    Routine,
}

pub(super) fn mark_of(path: &Path) -> Option<Mark<'_>> {
    match path.file_name()?.to_str()?.strip_prefix(PROBE_FILE)? {
        "" => Some(Mark::Routine),
        number => Some(Mark::Probe(path.parent()?, ProbeId(number.parse().ok()?))),
    }
}

impl Symbols {
    fn probe_code(&self, at: ImageAddr) -> Option<&(Range<ImageAddr>, ProbeId)> {
        let probes = &self.lines().probes;
        probes[..probes.partition_point(|(code, _)| code.start <= at)].last().filter(|(code, _)| at < code.end)
    }

    /// The probe that the instruction at `at` is part of.
    pub fn probe_at(&self, at: ImageAddr) -> Option<ProbeId> {
        self.probe_code(at).map(|(_, id)| *id)
    }

    /// Whether `at` is a probe's stop: the instruction that a warp comes to only if the probe lets it.
    pub fn is_probe_stop(&self, at: ImageAddr) -> bool {
        self.probe_at(at).is_some() && self.cubin.is_event(at)
    }

    /// The register that a probe looks at after its `stop`, through which the debugger can speak to it. Where a warp may
    /// have diverged, ptxas puts other instructions between the two.
    pub fn probe_register(&self, stop: ImageAddr) -> Option<u32> {
        let probe = self.probe_at(stop).filter(|_| self.cubin.is_event(stop))?;
        let mut written = Registers::default();
        for at in std::iter::successors(Some(stop.next()), |at| Some(at.next())) {
            if let Some(register) = self.cubin.tested_register(at).filter(|_| self.probe_at(at) == Some(probe)) {
                return (!written.has(Register::General(register))).then_some(register);
            }
            self.cubin.instruction(at).filter(|instruction| instruction.flow == Flow::Next)?;
            written = written.with(self.cubin.operation(at)?.writes());
        }
        None
    }

    /// The stops of one probe. An unrolled loop has several.
    pub fn probe_stops(&self, probe: ProbeId) -> impl Iterator<Item = ImageAddr> {
        let code = self.lines().probes.iter().filter(move |(_, id)| *id == probe);
        code.flat_map(|(code, _)| self.cubin.instructions(code.clone()))
            .map(|(at, _)| at)
            .filter(|at| self.cubin.is_event(*at))
    }

    /// The program's own instructions that a thread at `at` can come to first, and with `or_stop`, a probe's stop.
    pub fn past_probe(&self, at: ImageAddr, or_stop: bool) -> BTreeSet<ImageAddr> {
        let (mut found, mut seen, mut work) = (BTreeSet::new(), BTreeSet::new(), vec![at]);
        while let Some(at) = work.pop() {
            if self.probe_at(at).is_none() || or_stop && self.cubin.is_event(at) {
                found.insert(at);
            } else if seen.insert(at) {
                work.extend(self.cubin.instruction(at).into_iter().flat_map(|next| next.successors(at)));
            }
        }
        found
    }

    /// Where `at` would be if there were no probe: at the start of the one that it is in or just after.
    pub(super) fn before_probe(&self, at: ImageAddr) -> ImageAddr {
        self.probe_code(at).or(self.probe_code(at.previous())).map_or(at, |(code, _)| code.start)
    }
}
