//! A process's memory, through `/proc`. That works while it runs, and on read-only code.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::HostError;
use crate::arch::TraceeMemory;
use crate::ids::{HostAddr, HostThreadId};
use crate::image::integer_at;

pub(super) const PAGE: u64 = 4096;

/// The memory of a traced process, until it executes another program.
#[derive(Clone)]
pub struct Memory(Arc<File>, HostThreadId, OnceLock<Option<HostAddr>>);

impl Memory {
    pub(crate) fn open(pid: HostThreadId) -> Result<Self, HostError> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        file.map(|file| Self(file.into(), pid, OnceLock::new())).map_err(|error| HostError::Memory(HostAddr(0), error))
    }

    pub(super) fn pid(&self) -> HostThreadId {
        self.1
    }

    /// An entry of the auxiliary vector.
    pub(super) fn auxiliary(&self, key: u64) -> Option<HostAddr> {
        let vector = std::fs::read(format!("/proc/{}/auxv", self.pid())).ok()?;
        let entry = vector.chunks_exact(16).find(|entry| integer_at(entry, 0, 8) == Some(key))?;
        integer_at(entry, 8, 8).map(HostAddr)
    }

    /// The program's entry point.
    pub(super) fn entry(&self) -> Option<HostAddr> {
        *self.2.get_or_init(|| self.auxiliary(nix::libc::AT_ENTRY))
    }

    /// Fills `buffer` from `address`.
    pub fn read(&self, address: HostAddr, buffer: &mut [u8]) -> Result<(), HostError> {
        self.0.read_exact_at(buffer, address.0).map_err(|error| HostError::Memory(address, error))
    }

    /// The eight bytes at `address`.
    pub fn word(&self, address: HostAddr) -> Result<u64, HostError> {
        TraceeMemory::word(self, address)
    }

    /// The C string at `address`, or its first `limit` bytes or so.
    pub(crate) fn c_string(&self, address: HostAddr, limit: usize) -> Result<Vec<u8>, HostError> {
        let mut text = Vec::new();
        while text.len() < limit {
            // The next page need not be there.
            let (start, at) = (text.len(), address.0.wrapping_add(text.len() as u64));
            text.resize(start + (PAGE - at % PAGE) as usize, 0);
            self.read(HostAddr(at), &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|byte| *byte == 0) {
                text.truncate(start + end);
                break;
            }
        }
        Ok(text)
    }

    /// Whether the process itself could read `address`. Through `/proc`, pages that it has only reserved read as zeros.
    pub(crate) fn is_readable(&self, address: HostAddr) -> bool {
        let there = RemoteIoVec { base: address.0 as usize, len: 1 };
        process_vm_readv(Pid::from_raw(self.1.0), &mut [IoSliceMut::new(&mut [0])], &[there]) != Err(Errno::EFAULT)
    }

    /// Fills `buffer` from memory that the process itself can read.
    pub(crate) fn read_checked(&self, address: HostAddr, buffer: &mut [u8]) -> Result<(), HostError> {
        let last = HostAddr(address.0.saturating_add(buffer.len().saturating_sub(1) as u64));
        match self.is_readable(address) && (last.0 / PAGE == address.0 / PAGE || self.is_readable(last)) {
            true => self.read(address, buffer),
            false => Err(HostError::Memory(address, Errno::EFAULT.into())),
        }
    }

    /// Writes `bytes` at `address`.
    pub fn write(&self, address: HostAddr, bytes: &[u8]) -> Result<(), HostError> {
        self.0.write_all_at(bytes, address.0).map_err(|error| HostError::Memory(address, error))
    }
}

impl TraceeMemory for Memory {
    type Error = HostError;

    fn read(&self, address: HostAddr, buffer: &mut [u8]) -> Result<(), HostError> {
        Memory::read(self, address, buffer)
    }

    fn write(&self, address: HostAddr, bytes: &[u8]) -> Result<(), HostError> {
        Memory::write(self, address, bytes)
    }
}
