//! How a block's shared memory is laid out.

pub(crate) use cudap_checks::address::{RESERVED_SHARED, SHARED_MASK};

/// Where in its block's shared memory a generic address is.
pub(crate) fn shared_offset(address: u64) -> u64 {
    address & u64::from(SHARED_MASK)
}

/// Where a block's own shared memory starts. From sm_90 on, that is after the driver's part.
pub(crate) fn reserved_shared(arch: u32) -> u64 {
    if arch >= 90 { RESERVED_SHARED } else { 0 }
}
