//! Does what a probe does that logs with no stop, for the first thread of each launch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use cudap_agent::ring::{STAMPS_AT, UNIT_SIZE, UNITS_AT};

/// The address of the ring, once a variant has been told it.
static RING: AtomicU64 = AtomicU64::new(0);
static HEAD: AtomicU64 = AtomicU64::new(0);

/// Looks at a copy to the GPU. That of a ring's addresses is known by its size, and by the mailbox in its third word.
pub fn note_upload(from: u64, size: u64) {
    if size == 32 && crate::modules::mailbox() != 0 {
        // SAFETY: the caller has given so many bytes to copy.
        let [ring, _, mailbox, _] = unsafe { (from as *const [u64; 4]).read_unaligned() };
        (mailbox == crate::modules::mailbox()).then(|| RING.store(ring, SeqCst));
    }
}

/// Appends a hit with the first tag and no values. Its block is the number of the launch.
pub fn append() {
    let Some(ring) = Some(RING.load(SeqCst)).filter(|ring| *ring != 0) else { return };
    let unit = HEAD.fetch_add(1, SeqCst);
    let header: [u32; 18] = [unit as u32, 0, 0, 0, 32, 1, 1, 1, 100, 1, 1, 1, 0, 0, 0, 0, 1, 0];
    // SAFETY: the agent has mapped the ring, and a test makes fewer launches than that has units.
    unsafe {
        ((ring + UNITS_AT + unit * UNIT_SIZE) as *mut [u32; 18]).write(header);
        AtomicU64::from_ptr((ring + STAMPS_AT + 8 * unit) as *mut u64).store(unit + 1, SeqCst);
    }
}
