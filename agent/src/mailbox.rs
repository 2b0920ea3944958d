//! The mailbox: a page that cudap shares with the program's kernels, so that they can call it with no debugger attached.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use crate::directory::CUDAP_DIRECTORY;
use crate::driver;

/// Its size.
pub const SIZE: u64 = 4096;
/// A robust mutex, which cudap holds for as long as it would answer. The system releases it if cudap dies.
pub const OWNER_AT: u64 = 0;
/// The bits of that mutex's first word that have its owner.
pub const OWNER_MASK: u32 = 0x3fff_ffff;
/// A word that a warp keeps setting while it waits for the Debugger API to attach.
pub const REQUEST_AT: u64 = 128;
/// Where the slots for damaged [canaries](crate::canaries) start. Each has a 32-bit word that is set once it is filled, one
/// that is set once it is claimed, and then a [`BadLaunch`](crate::shared::BadLaunch).
pub const DAMAGE_AT: u64 = 256;
/// How many slots there are.
pub const DAMAGE_SLOTS: u64 = 29;
/// The size of one.
pub const DAMAGE_SIZE: u64 = 128;

/// Maps it for the calling thread's context, and gives its address on the GPU. Each context needs a mapping of its own,
/// since a registration ends with the context that has made it.
pub(crate) fn map() -> Option<u64> {
    map_file(CUDAP_DIRECTORY.mailbox.each_ref().map(|word| word.load(Relaxed)), SIZE)
}

/// The same for any file that a process has open.
pub(crate) fn map_file([process, file]: [u64; 2], size: u64) -> Option<u64> {
    unsafe extern "C" {
        fn mmap(at: *mut c_void, size: usize, access: c_int, kind: c_int, file: c_int, offset: i64) -> isize;
    }
    const READ_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    let file = std::fs::File::options().read(true).write(true).open(format!("/proc/{process}/fd/{file}")).ok()?;
    // SAFETY: it makes a new mapping, which is never removed.
    unsafe {
        let at = mmap(std::ptr::null_mut(), size as usize, READ_WRITE, SHARED, file.as_raw_fd(), 0);
        driver::register(u64::try_from(at).ok()?, size).ok()
    }
}
