//! The control block that the checks of a module share. It starts as zeros.

use cudap_agent::shadow_header::SHORTFALLS_AT;

/// Its name in the checks' code.
pub const VARIABLE: &str = "__cudap_checks_";
/// The address of the context's [shadow header](cudap_agent::shadow_header). While it is 0, nothing that needs shadow memory is checked.
pub const SHADOW_AT: u64 = 0;
/// The address of the context's [table](cudap_agent::table) of allocations, or 0.
pub const TABLE_AT: u64 = 8;
/// The race check's records, one for each launch that is starting its blocks.
pub(crate) const LAUNCHES_AT: u64 = 64;
pub(crate) const LAUNCHES: u64 = 256;
pub(crate) const LAUNCH_SIZE: u64 = 64;
/// A word for each of those that counts its blocks. They are apart, since an atomic takes its line out of the cache.
pub(crate) const STARTED_AT: u64 = LAUNCHES_AT + LAUNCHES * LAUNCH_SIZE;
/// How many bytes it has.
pub const SIZE: u64 = STARTED_AT + LAUNCHES * 8;

/// Code that sets one of the header's bits for having checked less, if there is a header.
pub(crate) fn note_shortfall(bit: u32) -> String {
    format!(
        "{{ .reg .pred %cdfp; .reg .b32 %cdfw; .reg .b64 %cdfh; ld.global.u64 %cdfh, [{VARIABLE}+{SHADOW_AT}]; setp.ne.u64 %cdfp, %cdfh, 0; \
         mov.u32 %cdfw, {bit}; @%cdfp ld.global.u32 %cdfw, [%cdfh+{SHORTFALLS_AT}]; and.b32 %cdfw, %cdfw, {bit}; setp.eq.u32 %cdfp, %cdfw, 0; \
         @%cdfp red.global.or.b32 [%cdfh+{SHORTFALLS_AT}], {bit}; }}"
    )
}
