//! The control block that the checks of a module share. It starts as zeros.

/// Its name in the checks' code.
pub const VARIABLE: &str = "__cudap_checks_";
/// The address of the context's [shadow header](cudap_agent::shadow_header). While it is 0, nothing that needs shadow memory is checked.
pub const SHADOW_AT: u64 = 0;
/// The race check's words, one pair for each launch that is starting its blocks.
pub(crate) const LAUNCHES_AT: u64 = 64;
pub(crate) const LAUNCHES: u64 = 1024;
pub(crate) const LAUNCH_SIZE: u64 = 16;
/// How many bytes it has.
pub const SIZE: u64 = LAUNCHES_AT + LAUNCHES * LAUNCH_SIZE;
