//! What is known of a module's checks once they have been added.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Check, Violation};

/// The function that a thread reports to. It takes three words of 64 bits, 0, and the site's number, which is shifted by
/// [`SITE_SHIFT`] and has [`REPORT_BIT`]. It returns once the site has been silenced.
pub const REPORT_ROUTINE: &str = "__cudap_guard";
/// See [`REPORT_ROUTINE`].
pub const SITE_SHIFT: u32 = 4;
/// See [`REPORT_ROUTINE`].
pub const REPORT_BIT: u32 = 8;

/// How the names of the checks' own routines start.
pub const ROUTINE_PREFIX: &str = "__cudap_check_";

/// A line of the source.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The file, as the compiler has recorded it.
    pub path: String,
    /// The line, counted from 1.
    pub line: u32,
}

/// Turns the three words of a report into what they mean.
pub(crate) type Decoder = Box<dyn Fn([u64; 3], &Plan) -> Violation + Send + Sync>;

/// Code that may report.
pub struct Site {
    /// Whose it is.
    pub check: Check,
    /// Whether it stands for one line of the user's, and is not in a function that others call too.
    pub is_one_place: bool,
    pub(crate) decoder: Decoder,
}

/// Something in a kernel that a check cannot model.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unchecked {
    /// The check.
    pub check: Check,
    /// The symbol of the function that has it.
    pub function: String,
    /// Its line, if the build has lines.
    pub place: Option<Place>,
    /// What it is, as a phrase to follow "Not checked:".
    pub what: String,
}

/// The checks of one module.
#[derive(Default)]
pub struct Plan {
    /// The sites, by their numbers.
    pub sites: Vec<Site>,
    /// What is left out, by the symbol of each kernel that can run it.
    pub unchecked: BTreeMap<String, BTreeSet<Unchecked>>,
    /// How many more registers a kernel should be given. Fewer of its blocks may then fit at once, so this is 0 if they may wait for each other.
    pub spare_registers: u32,
    pub(crate) places: Vec<Place>,
}

impl Plan {
    /// What a report means. None if there is no such site.
    pub fn violation(&self, site: u32, words: [u64; 3]) -> Option<Violation> {
        Some((self.sites.get(site as usize)?.decoder)(words, self))
    }

    /// The place that code has stored as `number`. 0 is for none.
    pub(crate) fn place(&self, number: u64) -> Option<Place> {
        self.places.get(usize::try_from(number).ok()?.checked_sub(1)?).cloned()
    }
}
