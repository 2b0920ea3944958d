//! Loading the agent into the program, and redirecting functions to it.

use std::ops::Range;

use nix::libc;

use super::maps::mappings;
use super::memory::PAGE;
use super::{HostError, Library, Process, agent_file};
use crate::arch::{Registers, Trampoline};
use crate::ids::{HostAddr, HostThreadId};

/// Free places for `size` bytes between the mappings in `taken`, within a jump's reach of `near`. The nearest is first.
fn gaps_near(taken: &[Range<u64>], near: u64, size: u64) -> Vec<u64> {
    let gaps = taken.windows(2).filter(|pair| pair[1].start.saturating_sub(pair[0].end) >= size);
    let places = gaps.map(|pair| near.clamp(pair[0].end, pair[1].start - size));
    let mut places: Vec<_> = places.filter(|at| at.abs_diff(near) <= Trampoline::MAX_DISTANCE).collect();
    places.sort_by_key(|at| at.abs_diff(near));
    places
}

impl Process {
    /// Loads the shared library `image`, by calls in `thread`. It has to be the same one in each call.
    pub(crate) fn load_agent(&mut self, thread: HostThreadId, image: &[u8]) -> Result<Library, HostError> {
        agent_file::create(image)?;
        let path = agent_file::path().ok_or(HostError::CallFailed)?;
        let open = ["libc.so", "libdl.so"].into_iter().find_map(|name| self.library_named(name)?.symbol("dlopen"));
        let name = self.allocate_bytes(thread, path.as_os_str().as_encoded_bytes())?;
        self.call(thread, open.ok_or(HostError::NotLoaded)?, [name.0, libc::RTLD_NOW as u64, 0, 0, 0, 0])?;
        self.libraries().into_iter().find(Library::is_agent).ok_or(HostError::NotLoaded)
    }

    /// Maps memory for `count` trampolines within a jump's reach of `library`, by calls in `thread`.
    fn allocate_near(&mut self, thread: HostThreadId, library: &Library, count: usize) -> Result<HostAddr, HostError> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let size = (count as u64 * Trampoline::SIZE).next_multiple_of(PAGE);
        let taken: Vec<_> = mappings(self.pid).map(|it| it.range.start.0..it.range.end.0).collect();
        // Another thread may take a gap first.
        for hint in gaps_near(&taken, library.start().0, size) {
            let at = self.call_libc(thread, "mmap", [hint, size, access as u64, kind as u64, u64::MAX, 0])?;
            if at.abs_diff(library.start().0) <= Trampoline::MAX_DISTANCE {
                return Ok(HostAddr(at));
            }
            self.call_libc(thread, "munmap", [at, size, 0, 0, 0, 0])?;
        }
        Err(nix::Error::ENOMEM.into())
    }

    /// For each function of `library`, builds a trampoline that calls it without running its first instruction in
    /// place, or any trap there. One with a replacement is redirected to that once [`Process::install_detours`] is
    /// called. None of them may have a trap but at its very start.
    pub(crate) fn build_trampolines(
        &mut self,
        thread: HostThreadId,
        library: &Library,
        functions: &[(HostAddr, Option<HostAddr>)],
    ) -> Result<Vec<Trampoline>, HostError> {
        let room = self.allocate_near(thread, library, functions.len().max(1))?;
        let trampolines = (0..).zip(functions).map(|(index, (function, replacement))| {
            let (mut start, at) = ([0; 32], HostAddr(room.0 + index * Trampoline::SIZE));
            self.read_code(*function, &mut start)?;
            let (trampoline, code) =
                Trampoline::new(*function, &start, at, *replacement).ok_or(HostError::CannotDetour(*function))?;
            self.memory.write(at, &code).map(|()| trampoline)
        });
        trampolines.collect()
    }

    /// For a short function of `library` with no jumps: gives a place in it that only those calls reach whose second
    /// argument is not one of `values`. A trap there costs the others nothing.
    pub(crate) fn filter_calls(
        &mut self,
        thread: HostThreadId,
        library: &Library,
        function: HostAddr,
        values: &[u32],
    ) -> Result<HostAddr, HostError> {
        let (room, mut start) = (self.allocate_near(thread, library, 1)?, [0; 32]);
        self.read_code(function, &mut start)?;
        let trampolines = self.build_trampolines(thread, library, &[(function, Some(room))])?;
        self.memory.write(room, &trampolines[0].filter(&start, values).ok_or(HostError::CannotDetour(function))?)?;
        self.install_detours(&trampolines).map(|()| trampolines[0].rest)
    }

    /// Patches the functions that have replacements. It fails, and patches none, if a thread is in the first bytes of one.
    pub(crate) fn install_detours(&mut self, trampolines: &[Trampoline]) -> Result<(), HostError> {
        self.stop_all()?;
        let patches = || trampolines.iter().filter_map(|trampoline| trampoline.patch);
        let pcs: Vec<_> = self.threads.keys().filter_map(|thread| Some(Registers::of(*thread).ok()?.pc())).collect();
        let is_inside = |function: HostAddr, size: usize| {
            pcs.iter().any(|pc| (1..size as u64).contains(&pc.0.wrapping_sub(function.0)))
        };
        let patched = match patches().find(|(function, jump)| is_inside(*function, jump.len())) {
            Some((function, _)) => Err(HostError::CannotDetour(function)),
            None => patches().try_for_each(|(function, jump)| self.write_code(function, &jump)),
        };
        self.resume_released().and(patched)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn room_is_found_between_large_mappings() {
        let taken =
            &[0x1000..0x2000, 0x1_0000_0000..0x1_7fff_e000, 0x1_8000_0000..0x1_8600_0000, 0x1_8600_1000..0x2_0000_0000];
        assert_eq!(super::gaps_near(taken, 0x1_8000_0000, 0x1000), [0x1_7fff_f000, 0x1_8600_0000]);
        assert_eq!(super::gaps_near(taken, 0x1_8000_0000, 0x2000), [0x1_7fff_e000]);
    }
}
