//! The file from which the program loads the agent. It is in memory, so no folder has to be writable or executable.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::error::HostError;
use crate::ids::HostAddr;

/// A program that has been attached to before has the agent of another cudap too.
fn name() -> String {
    format!("cudap-agent-{}.so", std::process::id())
}

static FILE: OnceLock<File> = OnceLock::new();

/// Creates the file, unless it exists. `image` has to be the same in each call.
pub(super) fn create(image: &[u8]) -> Result<(), HostError> {
    if FILE.get().is_none() {
        let mut file = File::from(memfd_create(&*name(), MFdFlags::MFD_CLOEXEC)?);
        file.write_all(image).map_err(|error| HostError::Memory(HostAddr(0), error))?;
        FILE.get_or_init(|| file);
    }
    Ok(())
}

/// The path by which it can be opened, here and in the program.
pub(super) fn path() -> Option<PathBuf> {
    Some(format!("/proc/{}/fd/{}", std::process::id(), FILE.get()?.as_raw_fd()).into())
}

/// Whether `path` is what the program's list of mappings has for it.
pub(super) fn is_mapping(path: &Path) -> bool {
    path.to_str().and_then(|path| path.strip_prefix("/memfd:")).is_some_and(|own| own.starts_with(&name()))
}
