//! The code that finds the shadow of an address.
//!
//! A shadow has a byte for each byte. That is 0 once the byte is written, and [`UNWRITTEN`] before. In shared and local memory
//! it may also be the token of a value that has been stored there. The agent keeps the shadow of global memory, a block takes
//! [granules](super::blocks) for its shared memory, and each [frame](super::frames) has its own.
//!
//! [`UNWRITTEN`]: cudap_agent::shadow_header::init_area::UNWRITTEN

use cudap_agent::shadow_header::INIT_AREA_AT;
use cudap_agent::shadow_header::init_area::*;

use crate::address::{RESERVED_SHARED, SHARED_MASK};
use crate::control::{SHADOW_AT, VARIABLE};

/// The registers that the check's code works in.
pub const SCRATCH: &str = ".reg .pred %cdip; .reg .b32 %cdiw, %cdiv; .reg .b64 %cdia, %cdis, %cdix, %cdiy;";
/// The register with the address of the agent's area, or 0.
pub const AREA: &str = "%cdiarea";
/// Those with the address and the size of the shadow of the block's shared memory. The size is 0 if there is no area.
pub const BASE: &str = "%cdibase";
pub const LIMIT: &str = "%cdilimit";

/// Sets [`AREA`], and leaves the address of the header in `%cdix`.
pub fn find_area() -> String {
    format!(
        "ld.global.u64 %cdix, [{VARIABLE}+{SHADOW_AT}]; mov.u64 {AREA}, 0; setp.ne.u64 %cdip, %cdix, 0;
        @%cdip ld.global.u64 {AREA}, [%cdix+{INIT_AREA_AT}];"
    )
}

/// Puts in `%cdiy` a number that no other block of a recent launch has. Those of one launch count up.
pub fn block_number() -> &'static str {
    "{ .reg .b32 %cdib<3>; .reg .b64 %cdic; mov.u32 %cdib0, %ctaid.z; mov.u32 %cdib1, %nctaid.y; mov.u32 %cdib2, %ctaid.y;
    mad.lo.u32 %cdib0, %cdib0, %cdib1, %cdib2; mov.u32 %cdib1, %nctaid.x; mov.u32 %cdib2, %ctaid.x; cvt.u64.u32 %cdiy, %cdib2;
    mad.wide.u32 %cdiy, %cdib0, %cdib1, %cdiy; mov.u64 %cdic, %gridid; mad.lo.u64 %cdiy, %cdic, 0x9e3779b97f, %cdiy; }"
}

/// Puts the thread's number within its block in `%cdiw`.
pub fn thread_number() -> &'static str {
    "{ .reg .b32 %cdib<2>; mov.u32 %cdiw, %tid.z; mov.u32 %cdib0, %ntid.y; mov.u32 %cdib1, %tid.y;
    mad.lo.u32 %cdiw, %cdiw, %cdib0, %cdib1; mov.u32 %cdib0, %ntid.x; mov.u32 %cdib1, %tid.x;
    mad.lo.u32 %cdiw, %cdiw, %cdib0, %cdib1; }"
}

/// Sets [`BASE`] and [`LIMIT`]. A block's granules follow those of the block before it.
pub fn find_block() -> String {
    let (number, extra) = (block_number(), RESERVED_SHARED + (1 << GRANULE_BITS) - 1);
    format!(
        "mov.u32 %cdiv, %total_smem_size; add.u32 %cdiv, %cdiv, {extra}; shr.u32 %cdiv, %cdiv, {GRANULE_BITS};
        min.u32 %cdiv, %cdiv, {BLOCK_GRANULES}; shl.b32 {LIMIT}, %cdiv, {GRANULE_BITS};
        setp.eq.u64 %cdip, {AREA}, 0; @%cdip mov.u32 {LIMIT}, 0;
        {number} cvt.u32.u64 %cdiw, %cdiy; mul.lo.u32 %cdiw, %cdiw, %cdiv; and.b32 %cdiw, %cdiw, {};
        mad.wide.u32 {BASE}, %cdiw, {}, {AREA}; add.u64 {BASE}, {BASE}, {GRANULES_AT};",
        GRANULES - 1,
        1 << GRANULE_BITS
    )
}

/// Puts in `%cdis` the shadow of the global address in `%cdia`, or goes to `none`. That is aligned to `size` even if the
/// address is not, so that only the program's own access faults.
pub fn of_global(size: u64, none: &str) -> String {
    format!(
        "setp.eq.u64 %cdip, {AREA}, 0; @%cdip bra {none};
        shr.u64 %cdiy, %cdia, {PAGE_BITS}; cvt.u32.u64 %cdiw, %cdiy; and.b32 %cdiw, %cdiw, {};
        mad.wide.u32 %cdis, %cdiw, {SLOT_SIZE}, {AREA}; ld.global.nc.v2.u64 {{%cdix, %cdis}}, [%cdis+{TABLE_AT}];
        setp.ne.u64 %cdip, %cdix, %cdiy; setp.eq.or.u64 %cdip, %cdis, 0, %cdip; @%cdip bra {none};
        and.b64 %cdiy, %cdia, {}; add.u64 %cdis, %cdis, %cdiy;",
        SLOTS - 1,
        (1 << PAGE_BITS) - size
    )
}

/// The same for the shared address in `%cdiw`, which is left as its offset in the block's memory.
pub fn of_shared(size: u64, none: &str) -> String {
    format!(
        "and.b32 %cdiw, %cdiw, {}; setp.ge.u32 %cdip, %cdiw, {LIMIT}; @%cdip bra {none};
        cvt.u64.u32 %cdis, %cdiw; add.u64 %cdis, %cdis, {BASE};",
        u64::from(SHARED_MASK) + 1 - size
    )
}

/// The code before a write to global memory that leaves no mark. Other threads learn of it no later than of that write.
pub fn spoil() -> String {
    format!(
        "{{ .reg .pred %cdip; .reg .b32 %cdiw; setp.ne.u64 %cdip, {AREA}, 0; mov.u32 %cdiw, 1;
        @%cdip ld.global.u32 %cdiw, [{AREA}+{SPOILED_AT}]; setp.eq.u32 %cdip, %cdiw, 0;
        @%cdip st.global.u32 [{AREA}+{SPOILED_AT}], 1; @%cdip membar.gl; }}"
    )
}
