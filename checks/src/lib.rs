//! The code that kernels are given to find races, uninitialised reads, bad barriers and NaNs. This crate does no I/O.
//!
//! [`instrument`] adds the edits of each [`Check`] to a module's PTX. A thread that finds something wrong calls
//! [`REPORT_ROUTINE`], which the caller of this crate defines. The [`Plan`] turns that call's arguments into a [`Violation`].
//! The caller also declares and sets the [`control`] block. It takes out the `YIELD`s that ptxas adds for this code's
//! atomics, which would let a warp's lanes drift apart.

#![forbid(unsafe_code)]

pub mod address;
pub mod allocations;
pub mod control;
mod definitions;
mod editor;
pub mod init;
mod inlined_calls;
mod nan;
mod places;
mod plan;
pub mod race;
mod sync;
mod thread_state;
mod uniformity;

use cudap_ptx::analysis::CallGraph;
use cudap_ptx::{Module, Rewriter};

use editor::Editor;
pub use nan::{Format, Making, NotFinite};
pub use plan::{Place, Plan, REPORT_BIT, REPORT_ROUTINE, ROUTINE_PREFIX, SITE_SHIFT, Site, Unchecked};
pub use sync::{Divergence, MaskFault, WrongMask};

/// The functions of the driver's that a module can call. None has a barrier, writes to the program's memory, or gives back a
/// floating-point number.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// One check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Check {
    /// Races in shared and global memory.
    Race,
    /// Reads of memory that nothing has written.
    Init,
    /// Barriers that only some threads reach, and wrong masks.
    Sync,
    /// The first NaN.
    Nan,
    /// The first infinity.
    Infinity,
}

impl Check {
    /// Every one.
    pub const ALL: [Self; 5] = [Self::Race, Self::Init, Self::Sync, Self::Nan, Self::Infinity];

    /// What it looks for, in words.
    pub fn sought(self) -> &'static str {
        match self {
            Self::Race => "races",
            Self::Init => "uninitialised reads",
            Self::Sync => "bad barriers",
            Self::Nan => "NaNs",
            Self::Infinity => "infinities",
        }
    }
}

/// What a thread has found.
#[derive(Debug, Clone, PartialEq)]
pub enum Violation {
    /// See [`Check::Race`].
    Race(race::Race),
    /// See [`Check::Init`].
    UninitializedRead(init::UninitializedRead),
    /// Threads of its block are at another barrier.
    Divergence(Divergence),
    /// It has given a warp operation a wrong mask.
    WrongMask(WrongMask),
    /// It is about to store a NaN or an infinity that the kernel has made.
    NotFinite(NotFinite),
}

/// A module, and what is wanted of it.
pub struct Input<'a> {
    /// Its functions.
    pub graph: &'a CallGraph<'a>,
    /// The module that has its debug information. That is the same one, unless it has been cut out of a larger.
    pub sections: &'a Module,
    /// The kernels to check, as indices of those.
    pub kernels: &'a [usize],
    /// The checks.
    pub checks: &'a [Check],
    /// Whether a source file is a library's. Its lines are put down to the user's line that has called it.
    pub is_library: &'a dyn Fn(&str) -> bool,
    /// The `.loc` for the routines that are added, or nothing.
    pub routine_loc: &'a str,
}

/// Adds the checks of `input` to `rewriter`.
pub fn instrument(input: &Input, rewriter: &mut Rewriter) -> Plan {
    let mut editor = Editor::new(input);
    // It comes first, since it has room only for the first numbers of lines.
    if input.checks.contains(&Check::Race) {
        race::add(&mut editor);
    }
    if input.checks.contains(&Check::Init) {
        init::add(&mut editor);
    }
    if input.checks.contains(&Check::Sync) {
        sync::add(&mut editor);
    }
    if input.checks.contains(&Check::Nan) || input.checks.contains(&Check::Infinity) {
        nan::add(&mut editor);
    }
    editor.finish(rewriter)
}
