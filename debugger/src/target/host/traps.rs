//! Breakpoints in host code that lose no hit, however many threads run through them.

use nix::libc;

use super::ptrace::{Change, restart, set_signal_mask, signal_mask, wait};
use super::threads::{State, is_zombie};
use super::x86_64::{Registers, TRAP};
use super::{HostError, HostEvent, Memory, Process};
use crate::ids::{HostAddr, HostThreadId};

impl Process {
    /// Makes each thread that reaches `at` stop and report it.
    pub fn set_trap(&mut self, at: HostAddr) -> Result<(), HostError> {
        if !self.traps.contains_key(&at) {
            let mut original = [0];
            self.memory.read(at, &mut original)?;
            self.memory.write(at, &[TRAP])?;
            self.traps.insert(at, original[0]);
        }
        Ok(())
    }

    /// Puts the instruction at `at` back.
    pub fn clear_trap(&mut self, at: HostAddr) -> Result<(), HostError> {
        let Some(original) = self.traps.remove(&at) else { return Ok(()) };
        self.cleared.insert(at);
        self.memory.write(at, &[original])
    }

    /// Drops a trap whose code has been unmapped.
    pub fn forget_trap(&mut self, at: HostAddr) {
        self.traps.remove(&at);
    }

    /// Sorts out a thread's SIGTRAP: one of ours, one that was ours a moment ago, or the program's own.
    pub(super) fn take_trap(&mut self, thread: HostThreadId) -> State {
        let from_instruction =
            nix::sys::ptrace::getsiginfo(thread.into()).is_ok_and(|info| info.si_code == libc::SI_KERNEL);
        let ours = |before: &Registers| self.traps.contains_key(&before.pc()) || self.cleared.contains(&before.pc());
        let before =
            Registers::of(thread).ok().map(Registers::before_trap).filter(|before| from_instruction && ours(before));
        let Some(before) = before.filter(|before| before.store(thread).is_ok()) else {
            return State::Stopped { signal: libc::SIGTRAP, trap: None, reported: false };
        };
        let trap = Some(before.pc()).filter(|at| self.traps.contains_key(at));
        self.events.extend(trap.map(|at| HostEvent::Trapped(thread, at)));
        State::Stopped { signal: 0, trap, reported: trap.is_some() }
    }

    /// Runs the replaced instruction in each released thread that stands on a trap. All other threads stand still
    /// meanwhile, or they could pass the place while the trap is out.
    pub(super) fn step_past_traps(&mut self) -> Result<(), HostError> {
        let on_trap = |(thread, state): (&HostThreadId, &State)| match state {
            State::Stopped { trap: Some(at), reported: false, .. } => Some((*thread, *at, *self.traps.get(at)?)),
            _ => None,
        };
        for (thread, at, original) in self.threads.iter().filter_map(on_trap).collect::<Vec<_>>() {
            self.stop_all()?;
            // The writes fail only if the process has been killed meanwhile, which the next wait reports.
            if self.traps.contains_key(&at) && self.memory.write(at, &[original]).is_ok() {
                self.step(thread)?;
                let _ = self.memory.write(at, &[TRAP]);
            }
        }
        Ok(())
    }

    /// Runs one instruction. Signals from outside wait meanwhile: a handler would come back to the trap, and the
    /// one arrival would be reported twice.
    fn step(&mut self, thread: HostThreadId) -> Result<(), HostError> {
        let Ok(mask) = signal_mask(thread) else { return Ok(()) };
        let own = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
        let _ = set_signal_mask(thread, own.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1))));
        let change = loop {
            restart(libc::PTRACE_SINGLESTEP, thread, 0)?;
            // A killed first thread is not reported until the others have been, so this must not block.
            let mut changes = std::iter::repeat_with(|| (wait(thread, false), std::thread::yield_now()).0);
            match changes.find(|change| change.is_some() || thread == self.pid && is_zombie(thread)).flatten() {
                Some(Change::Stopped { event: libc::PTRACE_EVENT_STOP, .. }) => {}
                Some(change) => break change,
                None => return Ok(()),
            }
        };
        let _ = set_signal_mask(thread, mask);
        match change {
            Change::Stopped { signal: libc::SIGTRAP, event: 0 } => drop(self.threads.insert(thread, State::QUIET)),
            other => drop(self.take_change(thread, other)?),
        }
        Ok(())
    }

    /// Detaches from a forked child, after taking the traps out of its copy of the code.
    pub(super) fn let_child_go(&mut self, child: HostThreadId) {
        if let Some(Change::Stopped { .. }) = wait(child, true) {
            if let Ok(memory) = Memory::open(child) {
                self.traps.iter().for_each(|(at, original)| drop(memory.write(*at, &[*original])));
            }
            let _ = restart(libc::PTRACE_DETACH, child, 0);
        }
        self.events.push_back(HostEvent::Forked);
    }
}
