//! The settings for checking and recording the program's memory.

use cudap_agent::shared::{
    CHECK_INFINITIES, CHECK_INIT, CHECK_MEMORY, CHECK_NANS, CHECK_RACES, REPORT_BOUNDS, REPORT_FREES,
};
use cudap_checks::Check;

use crate::instrument::passes::memcheck::MemcheckConfig;
use crate::text::did_you_mean;

/// A set of checks, with a bit for each name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checks(u16);

/// A name that is no check's.
#[derive(Debug, thiserror::Error)]
#[error("There is no check called `{:.40}`. The checks are {}.{}", .0, Checks::names().join(", "), did_you_mean(.0, &Checks::names()))]
pub struct UnknownCheck(String);

impl Checks {
    /// The bounds of allocations and of `__device__` and `__constant__` variables, in kernels and in copies.
    pub const GLOBAL: Self = Self(1);
    const SHARED: Self = Self(2);
    const LOCAL: Self = Self(4);
    /// Use after free, and bad frees.
    pub const FREE: Self = Self(8);
    /// Leaks.
    pub const LEAK: Self = Self(16);
    /// The memory checker's.
    const MEMORY: Self = Self(31);
    /// Those that are on unless the user names some.
    pub const DEFAULT: Self =
        Self(Self::MEMORY.0 | Self::of(Check::Race).0 | Self::of(Check::Init).0 | Self::of(Check::Sync).0);
    /// NaNs or infinities.
    pub const NUMBERS: Self = Self(Self::of(Check::Nan).0 | Self::of(Check::Infinity).0);
    const NAMED: [(&str, Self); 14] = [
        ("global", Self::GLOBAL),
        ("shared", Self::SHARED),
        ("local", Self::LOCAL),
        ("free", Self::FREE),
        ("leak", Self::LEAK),
        ("race", Self::of(Check::Race)),
        ("init", Self::of(Check::Init)),
        ("sync", Self::of(Check::Sync)),
        ("provenance", Self::GLOBAL),
        ("nan", Self::of(Check::Nan)),
        ("inf", Self::of(Check::Infinity)),
        ("memory", Self::MEMORY),
        ("default", Self::DEFAULT),
        // Programs make infinities on purpose, so those are asked for by name.
        ("all", Self(Self::of(Check::Infinity).0 - 1)),
    ];

    const fn of(check: Check) -> Self {
        Self((Self::MEMORY.0 + 1) << check as u16)
    }

    fn names() -> [&'static str; Self::NAMED.len()] {
        Self::NAMED.map(|(name, _)| name)
    }

    /// Those that `names` has, each of which may be a list with commas.
    pub fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self, UnknownCheck> {
        let mut names =
            names.into_iter().flat_map(|list| list.split([',', ' '])).map(str::trim).filter(|it| !it.is_empty());
        names.try_fold(Self::default(), |chosen, name| {
            let known = Self::NAMED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            Ok(Self(chosen.0 | known.ok_or_else(|| UnknownCheck(name.into()))?.1.0))
        })
    }

    /// Whether any of `others` is among them.
    pub fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// What the enabled checks look for, as a list in words.
    pub fn sought(self) -> String {
        let spaces = Vec::from_iter(Self::NAMED[..3].iter().filter(|(_, it)| self.has(*it)).map(|(name, _)| *name));
        let bounds = (!spaces.is_empty()).then(|| format!("bounds ({})", spaces.join(", ")));
        let on_host = [(Self::FREE, "use after free, bad frees"), (Self::LEAK, "leaks")];
        let on_host = on_host.into_iter().filter_map(|(check, name)| self.has(check).then_some(name));
        let others = on_host.chain(self.others().into_iter().map(Check::sought));
        Vec::from_iter(bounds.as_deref().into_iter().chain(others.map(|it| it as &str))).join(", ")
    }

    /// Whether any check is enabled.
    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// Whether any needs kernels to be instrumented.
    pub fn has_kernels(self) -> bool {
        self.has(Self(!Self::LEAK.0))
    }

    /// Those that look at the bounds of kernels' accesses.
    pub(super) fn in_kernels(self) -> MemcheckConfig {
        let [global, shared, local, free] =
            [Self::GLOBAL, Self::SHARED, Self::LOCAL, Self::FREE].map(|it| self.has(it));
        MemcheckConfig { global, shared, local, free }
    }

    /// The other checks of kernels.
    pub(super) fn others(self) -> Vec<Check> {
        Check::ALL.into_iter().filter(|check| self.has(Self::of(*check))).collect()
    }
}

/// The settings.
#[derive(Debug, Clone, Copy)]
pub struct MemorySettings {
    /// What to check.
    pub checks: Checks,
    /// Whether kernels get the access checks that data breakpoints need, even with nothing to check.
    pub data_breakpoints: bool,
    /// Whether allocations are recorded, even with nothing to check.
    pub track_allocations: bool,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self { checks: Checks::default(), data_breakpoints: false, track_allocations: true }
    }
}

impl MemorySettings {
    /// Whether kernels get access checks.
    pub(super) fn instruments_kernels(self) -> bool {
        self.data_breakpoints || self.checks.has_kernels()
    }

    /// What the agent is to do, if there is to be one.
    pub(super) fn options(self) -> Option<u64> {
        let bits = [
            (Checks::GLOBAL, CHECK_MEMORY | REPORT_BOUNDS),
            (Checks::FREE, CHECK_MEMORY | REPORT_FREES),
            (Checks::LEAK, CHECK_MEMORY),
            (Checks::of(Check::Race), CHECK_MEMORY | CHECK_RACES),
            (Checks::of(Check::Init), CHECK_MEMORY | CHECK_INIT),
            (Checks::NUMBERS, CHECK_NANS),
            (Checks::of(Check::Infinity), CHECK_INFINITIES),
        ];
        let options =
            bits.into_iter().filter(|(check, _)| self.checks.has(*check)).fold(0, |all, (_, bits)| all | bits);
        (self.track_allocations || options != 0).then_some(options)
    }
}
