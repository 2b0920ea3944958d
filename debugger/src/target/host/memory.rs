//! A process's memory, through `/proc`. That works while it runs, and on read-only code.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::HostError;
use crate::ids::{HostAddr, HostThreadId};

/// The memory of a traced process, until it executes another program.
#[derive(Clone)]
pub struct Memory(Arc<File>);

impl Memory {
    pub(super) fn open(pid: HostThreadId) -> Result<Self, HostError> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        file.map(|file| Self(file.into())).map_err(|error| HostError::Memory(HostAddr(0), error))
    }

    /// Fills `buffer` from `address`.
    pub fn read(&self, address: HostAddr, buffer: &mut [u8]) -> Result<(), HostError> {
        self.0.read_exact_at(buffer, address.0).map_err(|error| HostError::Memory(address, error))
    }

    /// Writes `bytes` at `address`.
    pub fn write(&self, address: HostAddr, bytes: &[u8]) -> Result<(), HostError> {
        self.0.write_all_at(bytes, address.0).map_err(|error| HostError::Memory(address, error))
    }
}
