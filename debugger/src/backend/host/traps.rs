//! Breakpoints in host code that lose no hit, however many threads run through them.
//!
//! One instruction can have an internal trap, a user breakpoint, or both. The breakpoint is then reported first.

use std::collections::BTreeSet;
use std::ops::Range;

use nix::libc;

use super::proc::is_zombie;
use super::ptrace::{WaitStatus, hold_signals, restart, set_signal_mask, wait};
use super::threads::State;
use super::{HostError, HostEvent, Process, trap_registry};
use crate::arch::{self, DisplacedStep, Flow, Registers, TRAP};
use crate::ids::{HostAddr, HostThreadId};

#[derive(Clone, Copy)]
pub(super) struct Trap {
    /// The code that it replaced.
    pub original: trap_registry::Original,
    pub is_internal: bool,
    pub is_breakpoint: bool,
}

/// Where a trap that covers the byte at `address` would start, and which of its bytes that is.
fn trap_slot(address: u64) -> (HostAddr, usize) {
    let index = address % TRAP.len() as u64;
    (HostAddr(address - index), index as usize)
}

impl Process {
    fn change_trap(&mut self, at: HostAddr, change: impl FnOnce(&mut Trap)) -> Result<(), HostError> {
        let known = self.traps.get(&at).copied();
        let mut trap = known.unwrap_or(Trap { original: Default::default(), is_internal: false, is_breakpoint: false });
        change(&mut trap);
        match (known, trap.is_internal || trap.is_breakpoint) {
            (None, true) => {
                self.memory.read(at, &mut trap.original)?;
                trap_registry::record(&self.memory, at, Some(trap.original));
                self.memory.write(at, &TRAP)?;
            }
            (Some(_), true) => {}
            (Some(_), false) => {
                self.traps.remove(&at);
                self.cleared.insert(at);
                trap_registry::record(&self.memory, at, None);
                return self.memory.write(at, &trap.original);
            }
            (None, false) => return Ok(()),
        }
        self.traps.insert(at, trap);
        Ok(())
    }

    /// Makes each thread that reaches `at` stop and report it.
    pub fn set_trap(&mut self, at: HostAddr) -> Result<(), HostError> {
        self.change_trap(at, |trap| trap.is_internal = true)
    }

    /// Puts the instruction at `at` back.
    pub(crate) fn clear_trap(&mut self, at: HostAddr) -> Result<(), HostError> {
        self.change_trap(at, |trap| trap.is_internal = false)
    }

    /// Makes `wanted` the user breakpoints. Returns those that could not be set.
    pub fn set_breakpoints(&mut self, wanted: &BTreeSet<HostAddr>) -> Vec<(HostAddr, HostError)> {
        let old = self.traps.iter().filter(|(at, trap)| trap.is_breakpoint && !wanted.contains(at)).map(|(at, _)| *at);
        for at in old.collect::<Vec<_>>() {
            // It fails only if the code has gone.
            let _ = self.change_trap(at, |trap| trap.is_breakpoint = false);
        }
        wanted
            .iter()
            .filter_map(|at| Some((*at, self.change_trap(*at, |trap| trap.is_breakpoint = true).err()?)))
            .collect()
    }

    /// Whether the code at `at` has a trap in it, which it does not once it has been unmapped.
    pub(crate) fn has_trap_at(&self, at: HostAddr) -> bool {
        let mut code = trap_registry::Original::default();
        self.memory.read(at, &mut code).is_ok() && code == TRAP
    }

    /// Drops a trap whose code has been unmapped.
    pub(crate) fn forget_trap(&mut self, at: HostAddr) {
        self.traps.remove(&at);
    }

    /// Drops the traps in `range`, whose code has been unmapped.
    pub(crate) fn forget_traps(&mut self, range: &Range<HostAddr>) {
        self.traps.retain(|at, _| !range.contains(at));
    }

    /// Puts the bytes that traps have replaced into `bytes`, which were read at `address`.
    pub(super) fn hide_traps(&self, address: HostAddr, bytes: &mut [u8]) {
        let bytes = (address.0..).map(trap_slot).zip(bytes);
        for ((at, index), byte) in bytes.filter(|((_, index), byte)| **byte == TRAP[*index]) {
            *byte = self.traps.get(&at).map_or(*byte, |trap| trap.original[index]);
        }
    }

    pub(in crate::backend) fn has_trap_in(&self, address: HostAddr, length: usize) -> bool {
        self.traps.keys().any(|at| at.0.wrapping_sub(address.0) < length as u64)
    }

    /// Reads memory as it would be with no traps.
    pub(crate) fn read_code(&self, address: HostAddr, buffer: &mut [u8]) -> Result<(), HostError> {
        self.memory.read(address, buffer).map(|()| self.hide_traps(address, buffer))
    }

    /// Writes memory under its traps.
    pub(super) fn write_code(&mut self, address: HostAddr, bytes: &[u8]) -> Result<(), HostError> {
        let under = |(at, byte): (u64, &u8)| {
            let (at, index) = trap_slot(at);
            let Some(trap) = self.traps.get_mut(&at) else { return *byte };
            trap.original[index] = *byte;
            trap_registry::record(&self.memory, at, Some(trap.original));
            TRAP[index]
        };
        let bytes: Vec<_> = (address.0..).zip(bytes).map(under).collect();
        self.memory.write(address, &bytes)
    }

    /// Enough of the code at `at` for one instruction.
    fn code_at(&self, at: HostAddr) -> Vec<u8> {
        let mut code = [0; arch::MAX_INSTRUCTION_SIZE];
        // The next page need not be there.
        let length = (1..=code.len()).rev().find(|length| self.read_code(at, &mut code[..*length]).is_ok());
        code[..length.unwrap_or(0)].into()
    }

    /// The instruction at `at`.
    pub(crate) fn instruction(&self, at: HostAddr) -> Option<arch::Instruction> {
        arch::decode(&self.code_at(at), at.0).next()
    }

    /// Classifies a thread's SIGTRAP: from a trap, from one that has just been removed, or the program's own.
    pub(super) fn handle_sigtrap(&mut self, thread: HostThreadId) -> State {
        let code = nix::sys::ptrace::getsiginfo(thread.into()).map_or(0, |info| info.si_code);
        if code == libc::TRAP_HWBKPT {
            return self.take_watchpoint_hit(thread).unwrap_or(State::RESUMABLE);
        }
        let ours = |before: &Registers| self.traps.contains_key(&before.pc()) || self.cleared.contains(&before.pc());
        let before =
            Registers::of(thread).ok().map(Registers::before_trap).filter(|it| code == libc::SI_KERNEL && ours(it));
        let Some(at) = before.filter(|before| before.store(thread).is_ok()).map(Registers::pc) else {
            return self.handle_signal(thread, libc::SIGTRAP);
        };
        if self.loader.hook == Some(at) {
            self.loader.update(&self.memory);
        }
        match self.traps.get(&at) {
            Some(trap) if trap.is_breakpoint => return self.report_breakpoint(thread, at),
            Some(_) => self.events.push_back(HostEvent::Trapped(thread, at)),
            None => return State::RESUMABLE,
        }
        State::Stopped { signal: 0, trap: Some(at), reported: true }
    }

    fn report_breakpoint(&mut self, thread: HostThreadId, at: HostAddr) -> State {
        self.at_breakpoint.insert(thread);
        self.events.push_back(HostEvent::Breakpoint(thread, at));
        State::Stopped { signal: 0, trap: Some(at), reported: true }
    }

    /// Releases a thread from a user breakpoint. An internal trap at the same address is reported first.
    pub(crate) fn release_from_breakpoint(&mut self, thread: HostThreadId) -> Result<(), HostError> {
        match (self.at_breakpoint.remove(&thread), self.threads.get(&thread)) {
            (true, Some(&State::Stopped { trap: Some(at), .. }))
                if self.traps.get(&at).is_some_and(|it| it.is_internal) =>
            {
                self.events.push_back(HostEvent::Trapped(thread, at));
                Ok(())
            }
            _ => self.release(thread),
        }
    }

    /// Has a thread run just one instruction when it is next resumed, or with `false` cancels that.
    pub(crate) fn set_stepping(&mut self, thread: HostThreadId, is_stepping: bool) {
        if is_stepping {
            self.stepping.insert(thread)
        } else {
            self.stepping.remove(&thread)
        };
    }

    /// Runs one instruction in each released thread that `pick` takes, if it is at a trap or is stepping.
    pub(super) fn step_past_traps(&mut self, pick: &impl Fn(HostThreadId, bool) -> bool) -> Result<(), HostError> {
        let due = |(thread, state): (&HostThreadId, &State)| {
            let State::Stopped { trap, reported: false, signal: 0 } = state else { return None };
            let trap = trap.filter(|at| self.traps.contains_key(at));
            (pick(*thread, self.paused) && (trap.is_some() || self.stepping.contains(thread)))
                .then_some((*thread, trap))
        };
        for (thread, at) in self.threads.iter().filter_map(due).collect::<Vec<_>>() {
            self.step(thread, at)?;
        }
        Ok(())
    }

    /// Runs one instruction, which is under the `trap` if one is given.
    fn step(&mut self, thread: HostThreadId, trap: Option<HostAddr>) -> Result<(), HostError> {
        let Ok(pc) = self.pc(thread) else { return Ok(()) };
        let (code, trap) = (self.code_at(pc), trap.filter(|at| *at == pc));
        let is_system = arch::decode(&code, pc.0).next().is_some_and(|instruction| instruction.flow() == Flow::System);
        // The code at the entry point has run once and for all. Its first instruction is where cudap's calls return to.
        let room = self.memory.entry().filter(|_| trap.is_some() && !is_system);
        let displaced = room
            .and_then(|entry| DisplacedStep::begin(thread, &self.memory, &code, HostAddr(entry.0 + TRAP.len() as u64)));
        // While a trap is lifted all other threads must be stopped, or they could miss it.
        let lifted = trap.filter(|_| displaced.is_none());
        lifted.map(|_| self.stop_all()).transpose()?;
        // The writes fail only if the process has been killed meanwhile, which the next wait reports.
        let _ = lifted.and_then(|at| Some(self.memory.write(at, &self.traps.get(&at)?.original)));
        let change = self.run_instruction(thread, is_system);
        let _ = lifted.filter(|at| self.traps.contains_key(at)).map(|at| self.memory.write(at, &TRAP));
        let _ = displaced.map(|displaced| displaced.finish(thread, &self.memory));
        let Some(change) = change? else { return Ok(()) };
        let was_stepping = self.stepping.remove(&thread);
        let state = match change {
            WaitStatus::Stopped { signal: libc::SIGTRAP, event: 0 } => {
                match (self.take_watchpoint_hit(thread), self.pc(thread)) {
                    (Some(hits), _) => hits,
                    (None, Ok(at)) if was_stepping => self.report_breakpoint(thread, at),
                    _ => State::RESUMABLE,
                }
            }
            other => return self.handle_change(thread, other).map(drop),
        };
        self.threads.insert(thread, state);
        Ok(())
    }

    /// Signals from outside wait meanwhile: a handler would come back to the trap, and the one hit would be reported
    /// twice. A system call may never end, and so is only begun. None if the thread has been killed.
    fn run_instruction(&self, thread: HostThreadId, is_system: bool) -> Result<Option<WaitStatus>, HostError> {
        let Ok(mask) = hold_signals(thread) else { return Ok(None) };
        loop {
            restart(if is_system { libc::PTRACE_SYSCALL } else { libc::PTRACE_SINGLESTEP }, thread, 0)?;
            // A killed first thread is not reported until the others have been, so this must not block.
            let mut changes = std::iter::repeat_with(|| (wait(thread, false), std::thread::yield_now()).0);
            let change = changes.find(|change| change.is_some() || thread == self.pid && is_zombie(thread)).flatten();
            if !matches!(change, Some(WaitStatus::Stopped { event: libc::PTRACE_EVENT_STOP, .. })) {
                let _ = set_signal_mask(thread, mask);
                return Ok(change);
            }
        }
    }
}
