//! cudap's side of the [mailbox](cudap_agent::mailbox).

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use cudap_agent::mailbox::{OWNER_AT, REQUEST_AT, SIZE, Slots};
use memmap2::MmapRaw;
use nix::errno::Errno;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

/// Warps wait for cudap only for as long as this exists. It belongs to the thread that has made it.
pub(super) struct Mailbox {
    file: File,
    page: MmapRaw,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("cudap-mailbox", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(SIZE)?;
        let mailbox = Self { page: MmapRaw::map_raw(&file)?, file };
        let mut attributes = std::mem::MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and the mutex lies in the mapping, which outlives its lock.
        let code = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mailbox.at(OWNER_AT), attributes.as_ptr());
            libc::pthread_mutex_lock(mailbox.at(OWNER_AT))
        };
        if code == 0 { Ok(mailbox) } else { Err(Errno::from_raw(code).into()) }
    }

    fn at<T>(&self, offset: u64) -> *mut T {
        self.page.as_mut_ptr().wrapping_add(offset as usize).cast()
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Whether a warp has asked for the debugger since the last call.
    pub fn take_request(&self) -> bool {
        // SAFETY: the word is aligned, lies in the mapping, and is only ever stored whole.
        unsafe { AtomicU32::from_ptr(self.at(REQUEST_AT)) }.swap(0, Relaxed) != 0
    }

    /// Empties the slots that have been filled, and gives their reports.
    pub fn take<const LENGTH: usize>(&self, Slots { at, count, size }: Slots) -> impl Iterator<Item = [u8; LENGTH]> {
        assert!(8 + LENGTH <= size as usize);
        (0..count).map(move |slot| at + slot * size).filter_map(|at| {
            // SAFETY: the slot is aligned and lies in the mapping. No kernel writes to it while it is filled.
            let (state, read) =
                unsafe { (AtomicU64::from_ptr(self.at(at)), || self.at::<[u8; LENGTH]>(at + 8).read_volatile()) };
            (state.load(Acquire) as u32 != 0).then(read).inspect(|_| state.store(0, Release))
        })
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: it has been initialised, and is still mapped.
        unsafe { libc::pthread_mutex_unlock(self.at(OWNER_AT)) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use cudap_agent::mailbox::OWNER_MASK;

    use super::*;

    fn is_owned(file: &File) -> bool {
        let mut word = [0; 4];
        file.read_exact_at(&mut word, OWNER_AT).unwrap();
        u32::from_ne_bytes(word) & OWNER_MASK != 0
    }

    #[test]
    fn it_has_an_owner_until_that_drops_it_or_dies() {
        for dies in [false, true] {
            let work = move || {
                let mailbox = Mailbox::new().unwrap();
                let file = mailbox.file.try_clone().unwrap();
                file.write_all_at(&[1], REQUEST_AT).unwrap();
                assert_eq!([is_owned(&file), mailbox.take_request(), mailbox.take_request()], [true, true, false]);
                if dies {
                    std::mem::forget(mailbox)
                } else {
                    drop(mailbox)
                }
                file
            };
            assert!(!is_owned(&std::thread::spawn(work).join().unwrap()));
        }
    }
}
