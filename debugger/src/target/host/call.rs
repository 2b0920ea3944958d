//! Calling the program's own functions, and taking memory in it.

use nix::libc;

use super::threads::State;
use super::x86_64::{Registers, Saved};
use super::{HostError, HostEvent, Process};
use crate::ids::{HostAddr, HostThreadId};

impl Process {
    /// Calls `function` in a thread that an event has named, and puts the thread back as it was. Other threads go
    /// on as before, so the function may wait for them. Arguments that it does not take are ignored.
    pub fn call(&mut self, thread: HostThreadId, function: HostAddr, arguments: [u64; 6]) -> Result<u64, HostError> {
        let state = *self.threads.get(&thread).ok_or(HostError::CallFailed)?;
        // The program's entry point runs once, so nothing else will reach a trap there.
        let back = self.auxiliary(libc::AT_ENTRY).ok_or(HostError::CallFailed)?;
        let saved = Saved::take(thread)?;
        self.set_trap(back)?;
        saved.general.calling(function, arguments, back, &self.memory)?.store(thread)?;
        self.threads.insert(thread, State::QUIET);

        let returned = loop {
            let Some(state) = self.threads.get_mut(&thread) else { break false };
            match state {
                State::Stopped { trap: Some(at), .. } if *at == back => break true,
                State::Stopped { signal: libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGABRT, .. } => {
                    break false;
                }
                // A trap inside the function is not the user's doing.
                State::Stopped { reported, .. } => *reported = false,
                _ => {}
            }
            self.resume_where(|id, held| id == thread || !held)?;
            self.await_change()?;
        };
        self.events.retain(|event| !matches!(event, HostEvent::Trapped(trapped, _) if *trapped == thread));
        self.clear_trap(back)?;
        let result = Registers::of(thread)?.result();
        self.threads.insert(thread, state);
        if returned { Ok(result) } else { Err(HostError::CallFailed) }
    }

    /// Maps `size` bytes of zeroed memory in the program, by a call in `thread`.
    pub fn allocate(&mut self, thread: HostThreadId, size: u64) -> Result<HostAddr, HostError> {
        let libraries = self.libraries();
        let mmap =
            libraries.iter().filter(|library| library.is_named("libc.so")).find_map(|library| library.symbol("mmap"));
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        match self.call(
            thread,
            mmap.ok_or(HostError::CallFailed)?,
            [0, size, access as u64, kind as u64, u64::MAX, 0],
        )? {
            u64::MAX => Err(nix::Error::ENOMEM.into()),
            address => Ok(HostAddr(address)),
        }
    }
}
