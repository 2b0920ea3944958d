//! The code that works out where an access goes, and whether it takes place.

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::Access;

/// An address in shared memory has the number of its block in the cluster above these bits.
pub const SHARED_MASK: u32 = 0xff_ffff;
/// The driver's part of a block's shared memory, which may come before the kernel's.
pub const RESERVED_SHARED: u64 = 1024;

/// Code that jumps to `skip` for a thread that has a part in the instruction but none in `access`. It uses a predicate and a
/// register of 32 bits.
pub fn skip_if_absent(access: &Access, [predicate, word]: [&str; 2], skip: &str) -> String {
    let unless = access.unless.map(|unless| format!("@{unless} bra {skip};"));
    let lanes = access.lanes.filter(|lanes| *lanes < 32).map(|lanes| {
        format!("mov.u32 {word}, %laneid; setp.ge.u32 {predicate}, {word}, {lanes}; @{predicate} bra {skip};")
    });
    unless.into_iter().chain(lanes).collect()
}

/// Puts the address in `word`, for an instruction that takes 32 bits of it. `named` is [`Access::named_space`].
pub fn narrow(access: &Access, named: Option<StateSpace>, word: &str) -> String {
    let Access { base, offset, .. } = access;
    let copy =
        if named.is_some() || base.starts_with(|c: char| c.is_ascii_digit()) { "mov.u32" } else { "cvt.u32.u32" };
    format!("{copy} {word}, {base}; add.u32 {word}, {word}, {offset};")
}

/// Puts the generic address in `result`, by way of `word`.
pub fn generic(access: &Access, named: Option<StateSpace>, word: &str, result: &str) -> String {
    let Access { base, offset, .. } = access;
    match named.unwrap_or(access.space) {
        StateSpace::Generic | StateSpace::Global => {
            format!("mov.u64 {result}, {base}; add.s64 {result}, {result}, {offset};")
        }
        space => format!(
            "{} cvt.u64.u32 {result}, {word}; cvta.{}.u64 {result}, {result};",
            narrow(access, named, word),
            space.name()
        ),
    }
}
