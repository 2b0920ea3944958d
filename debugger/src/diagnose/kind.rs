//! The kinds of finding.

use std::fmt;
use std::str::FromStr;

use strum::IntoEnumIterator;

use crate::threads::FaultKind;

/// What a finding is about. Reports, suppression files and DAP clients know it by its [name](Self::name).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingKind {
    /// An access to an allocation that has been freed.
    UseAfterFree,
    /// A double free, or a free of something that is not an allocation.
    InvalidFree,
    /// Allocations that were never freed.
    Leak,
    /// Two accesses to the same bytes that nothing orders.
    Race,
    /// A read of memory that nothing has written.
    UninitializedRead,
    /// A barrier that only some threads reach, or a wrong mask in a warp operation.
    BarrierDivergence,
    /// A NaN that was made from numbers, or on request an infinity.
    Nan,
    /// A CUDA call that failed.
    ApiError,
    /// A kernel that makes no progress.
    Hang,
    /// A fatal signal on the host.
    HostSignal,
    /// A C++ exception on the host.
    HostException,
    /// An error that compute-sanitizer reported without a dump.
    Sanitizer,
    /// A GPU fault, or an access that the memory checker caught before it could fault.
    Fault(FaultKind),
}

/// A name that no kind of finding has.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("no finding has the kind `{0:.40}`")]
pub struct UnknownFindingKind(pub String);

impl FindingKind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        use FindingKind::*;
        let checked = [UseAfterFree, InvalidFree, Leak, Race, UninitializedRead, BarrierDivergence, Nan];
        let others = [ApiError, Hang, HostSignal, HostException, Sanitizer];
        checked.into_iter().chain(others).chain(FaultKind::iter().map(Fault))
    }

    /// Its stable name, such as `illegal-address`.
    pub fn name(self) -> &'static str {
        match self {
            Self::UseAfterFree => "use-after-free",
            Self::InvalidFree => "invalid-free",
            Self::Leak => "leak",
            Self::Race => "race",
            Self::UninitializedRead => "uninitialized-read",
            Self::BarrierDivergence => "barrier-divergence",
            Self::Nan => "nan",
            Self::ApiError => "api-error",
            Self::Hang => "hang",
            Self::HostSignal => "host-signal",
            Self::HostException => "exception",
            Self::Sanitizer => "sanitizer",
            Self::Fault(kind) => kind.name(),
        }
    }
}

impl Default for FindingKind {
    fn default() -> Self {
        Self::Fault(FaultKind::UnknownException)
    }
}

impl From<FaultKind> for FindingKind {
    fn from(kind: FaultKind) -> Self {
        Self::Fault(kind)
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FindingKind {
    type Err = UnknownFindingKind;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::all().find(|kind| kind.name() == name).ok_or_else(|| UnknownFindingKind(name.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_stable_and_parse_back() {
        let expected = "use-after-free invalid-free leak race uninitialized-read barrier-divergence nan \
            api-error hang host-signal exception sanitizer \
            illegal-instruction out-of-bounds misaligned-address invalid-address-space invalid-pc stack-overflow \
            illegal-address assert cluster-out-of-range-address cluster-block-not-present stack-canary \
            tensor-memory-access tensor-memory-leak call-requires-newer-driver misaligned-pc pc-overflow \
            misaligned-register illegal-instruction-encoding illegal-instruction-parameter out-of-range-register \
            invalid-constant-address invalid-arrive cluster-poison api-stack-error block-not-present \
            driver-routine-error invalid-atomic trap unknown-exception";
        assert_eq!(FindingKind::all().map(FindingKind::name).collect::<Vec<_>>().join(" "), expected);
        FindingKind::all().for_each(|kind| assert_eq!(kind.to_string().parse(), Ok(kind)));
        assert_eq!("lek".parse::<FindingKind>(), Err(UnknownFindingKind("lek".into())));
    }
}
