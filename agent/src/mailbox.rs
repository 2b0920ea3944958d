//! The mailbox: memory that cudap shares with the program's kernels, so that they can call it with no debugger attached.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use crate::directory::CUDAP_DIRECTORY;
use crate::driver;

/// Its size.
pub const SIZE: u64 = 8192;
/// A robust mutex, which cudap holds for as long as it would answer. The system releases it if cudap dies.
pub const OWNER_AT: u64 = 0;
/// The bits of that mutex's first word that have its owner.
pub const OWNER_MASK: u32 = 0x3fff_ffff;
/// A word that a warp keeps setting while it waits for the Debugger API to attach.
pub const REQUEST_AT: u64 = 128;
/// For each damaged [canary](crate::canaries), a [`BadLaunch`](crate::shared::BadLaunch).
pub const DAMAGE_SLOTS: Slots = Slots { at: 256, count: 29, size: 128 };
/// For each NaN that an operation has made, a [`BadOutput`](crate::shared::BadOutput).
pub const NAN_SLOTS: Slots = Slots { at: 4096, count: 100, size: 40 };

/// Slots for reports. Each has a 32-bit word that is set once it is filled, one that is set once it is claimed, and then the report.
#[derive(Clone, Copy)]
pub struct Slots {
    /// Where they start.
    pub at: u64,
    /// How many there are.
    pub count: u64,
    /// The size of one.
    pub size: u64,
}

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
