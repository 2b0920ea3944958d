//! What is known of the access checks of one variant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cudap_ptx::analysis::Object;

use crate::symbols::names;

/// An instruction whose accesses cannot be checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct UncheckedInstruction {
    /// Its file and line, or else its function.
    pub place: String,
    /// What it is.
    pub what: String,
}

impl UncheckedInstruction {
    /// One in the function with this symbol, and at this line if the build has lines.
    pub(super) fn new(function: &str, line: Option<(&str, u32)>, what: String) -> Self {
        let line = line.map(|(path, line)| format!("{}:{line}", path.rsplit('/').next().unwrap_or(path)));
        Self { place: line.unwrap_or_else(|| names::qualified(function)), what }
    }
}

/// The access checks of one variant.
#[derive(Default)]
pub struct CheckPlan {
    /// The objects that they know the bounds of.
    pub objects: Vec<Object>,
    /// The kernels that have them.
    pub kernels: BTreeSet<String>,
    /// Those of them that the device may launch.
    pub children: Vec<String>,
    /// The instructions that have none, by each kernel that can run them.
    pub unchecked: BTreeMap<String, BTreeSet<UncheckedInstruction>>,
    /// The other checks that report through their routine.
    pub reports: Option<Arc<cudap_checks::Plan>>,
    /// For each site, whether it is in a kernel's own code. The accesses of one line and direction are one site.
    pub(super) sites: Vec<bool>,
    /// How many ranges the control block has room for.
    pub(super) ranges: usize,
}

/// What the source calls an object. None for a whole stack frame.
pub fn source_name(object: &Object) -> Option<String> {
    object.slot_name.clone().or_else(|| (!object.is_frame()).then(|| names::unqualified(&object.symbol)))
}
