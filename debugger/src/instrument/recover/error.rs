//! Why the PTX in a cubin cannot stand for its code.

use crate::symbols::names;

/// One reason. Its text is a clause, to follow "since".
#[derive(Debug, Clone, thiserror::Error)]
pub enum RecoverError {
    /// The cubin's tables do not fit its listing, or each other.
    #[error("the PTX in its cubin does not match the cubin's {0}")]
    Mismatch(&'static str),
    /// The DWARF cannot be read.
    #[error("the debug information of its cubin is damaged ({0})")]
    Dwarf(#[from] gimli::Error),
    /// The DWARF has an attribute that cannot be written as PTX.
    #[error("the debug information of its cubin has a {0} that cudap cannot restore. Build with PTX, and without -rdc")]
    Attribute(gimli::DwAt),
    /// A linked unit has a directive that would change the other units too.
    #[error("a file of its module has the directive `{0:.60}`, which cudap cannot link. Build without -rdc")]
    Directive(String),
    /// The function or variable with this symbol comes from a unit that has no listing.
    #[error(
        "its module is linked with {}, which was built without -G or -lineinfo. Build every file with one of them",
        names::qualified(.0)
    )]
    PartWithoutLines(String),
    /// As one module, some units would be compiled differently than they were.
    #[error(
        "the files of its module were built with different options. Build them all alike, with -G or with -lineinfo"
    )]
    MixedOptions,
    /// The cubin does not record its options, and no guess has ptxas fuse the same products with sums.
    #[error("this ptxas would make its optimised code round differently. Put the one that built it first on PATH")]
    Rounding,
    /// It cannot be told which definition of this symbol is meant.
    #[error("the files of its module define {} in different ways. Give each a name of its own", names::qualified(.0))]
    Ambiguous(String),
    /// The cubin has the device runtime, and no copy of that library was found that is the same.
    #[error(
        "its module is linked with a libcudadevrt.a that was not found. Put the bin folder of the CUDA toolkit that built it on PATH"
    )]
    NoDeviceRuntime,
}
