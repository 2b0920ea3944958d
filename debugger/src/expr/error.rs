//! Errors of parsing and evaluation.

use std::ops::Range;

use super::calls::CallError;
use crate::arch::dwarf;
use crate::ids::{Dim3, Register, Space};
use crate::symbols::Unavailable;
use crate::symbols::names::AmbiguousName;
use crate::text::{counted, grouped};
use crate::value::ArrayError;

/// A byte range in an expression's text.
pub type Span = Range<usize>;

/// What is wrong with an expression, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{kind}")]
pub struct Error {
    /// What is wrong.
    pub kind: ErrorKind,
    /// The offending part of the text.
    pub span: Span,
}

impl Error {
    pub(crate) fn new(span: &Span, kind: impl Into<ErrorKind>) -> Self {
        Self { kind: kind.into(), span: span.clone() }
    }

    /// The message formatted to be shown in place of a value: `<Division by zero>`.
    pub fn as_value(&self) -> String {
        format!("<{}>", self.to_string().trim_end_matches('.'))
    }

    /// The message as a clause, for a summary of the threads that have no value.
    pub(crate) fn reason(&self) -> String {
        let message = match &self.kind {
            ErrorKind::Unavailable(why) => why.to_string(),
            kind => kind.to_string(),
        };
        message.trim_end_matches('.').into()
    }

    /// The message with its column, followed by `text` with the offending part underlined.
    pub fn pointing_into(&self, text: &str) -> String {
        const CONTEXT: usize = 30;
        let count = |end: usize| text.get(..end).unwrap_or(text).chars().count();
        let (start, end) = (count(self.span.start), count(self.span.end));
        let (first, width) = (start.saturating_sub(CONTEXT), (end - start).clamp(1, CONTEXT));
        let shown = text.chars().skip(first).take(start - first + width + CONTEXT);
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("{} (column {})\n{shown}\n{}{}", self.kind, start + 1, " ".repeat(start - first), "^".repeat(width))
    }
}

/// Why an expression cannot be parsed or evaluated.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum ErrorKind {
    #[error("The expression is longer than the limit of {0} bytes.")]
    TooLong(usize),
    #[error("The expression nests deeper than the limit of {0}. Split it up.")]
    TooDeep(u32),
    #[error("The macros here expand to more than the limit of 65,536 tokens, or nest more than 64 deep.")]
    MacroTooLarge,
    #[error("The macro `{0:.80}` uses `#`, `##` or something else that an expression cannot have.")]
    UnusableMacro(String),
    #[error("This is not a number that C++ can read.")]
    BadNumber,
    #[error("Write a character as 'a' or '\\n'.")]
    BadCharacter,
    #[error("This string has no end, or an escape that is not known.")]
    BadString,
    #[error("{0:?} has no meaning in an expression.")]
    StrayCharacter(char),
    #[error("After a comma comes `x`, `b`, `d` or a number. For a computed length, write `*p@n`.")]
    BadSuffix,
    #[error("The expression ends where {wanted} should be.")]
    UnexpectedEnd { wanted: String },
    #[error("Expected {wanted}, and found `{found:.40}`.")]
    UnexpectedToken { wanted: String, found: String },
    #[error("`++` and `--` are not supported. In the console, write `x += 1`.")]
    Increment,
    #[error("An assignment cannot be part of an expression. To compare, write `==`.")]
    NestedAssignment,
    #[error("`@warp`, `@block` or `@grid` can start an expression, and `@at(block; thread)` any part of one.")]
    MisplacedAt,
    #[error("A block or a thread has at most three coordinates.")]
    TooManyCoordinates,
    #[error("No block or thread has this coordinate.")]
    CoordinateOutOfRange,
    #[error("`{0}` is not a type that this code uses.")]
    UnknownType(String),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("`{}` takes {}.", .0, counted(*.1 as u64, "argument"))]
    ArgumentCount(String, usize),
    #[error(transparent)]
    Array(#[from] ArrayError),
    #[error("This view has {}, and so takes as many indices.", counted(*.0 as u64, "dimension"))]
    IndexCount(usize),
    #[error("Only the element that this points at can be read. Write `*` before it.")]
    NoArithmetic,
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("This value is not available: {0}.")]
    Unavailable(Unavailable),
    #[error("`{ty}` has no member `{name}`.{hint}")]
    NoMember { ty: String, name: String, hint: String },
    #[error("`{ty}` is not a number.{}", if *.is_record { " Pick one of its members." } else { "" })]
    NotNumber { ty: String, is_record: bool },
    #[error("An integer is needed here, and this is a `{0}`.")]
    NotInteger(String),
    #[error("`{0}` is not a string.")]
    NotString(String),
    #[error("`{0}` is neither a pointer nor an array.")]
    NotPointer(String),
    #[error("`~` needs an integer.")]
    FloatComplement,
    #[error("`{0}` needs integers.")]
    FloatOperand(String),
    #[error("C++ leaves a shift of `{ty}` by {bits} bits undefined.")]
    UndefinedShift { ty: String, bits: i128 },
    #[error("Division by zero.")]
    DivisionByZero,
    #[error("This is in register {0}, and has no address.")]
    AddressOfRegister(Register),
    #[error("This is not in memory, and has no address.")]
    NoAddress,
    #[error("This is a tile, and one number is needed here. Index it.")]
    Tile(Vec<u64>),
    #[error("Tiles of the shapes {0:?} and {1:?} cannot be broadcast together.")]
    TileShapes(Vec<u64>, Vec<u64>),
    #[error("This array has gaps, and so is no pointer. Index it.")]
    StridedArray,
    #[error("Only a value in memory can start an array. For a pointer, write `*p@n`.")]
    RepeatOutsideMemory,
    #[error("An array cannot have {0} elements: it needs at least one, and the limit is 1 TiB.")]
    BadArrayLength(i128),
    #[error("Index {index} is outside this array of {length} elements.")]
    IndexOutOfBounds { index: i128, length: u64 },
    #[error("The length of its rows is not known. Cast it to a pointer to its elements.")]
    UnknownRowLength,
    #[error("One of these points into {} memory, and the other into {} memory.", .0.name(), .1.name())]
    DifferentSpaces(Space, Space),
    #[error("A pointer and a fraction do not go together.")]
    PointerWithFloat,
    #[error("`{0}` does not take these pointers. Cast to `size_t` to compute with an address.")]
    PointerOperands(String),
    #[error("A `{0}` cannot be read. Cast the pointer to another type.")]
    OpaqueTarget(String),
    #[error("This optional is empty.")]
    EmptyOptional,
    #[error("This `weak_ptr` has expired.")]
    ExpiredWeakPointer,
    #[error("`{from}` cannot be converted to `{to}`. Cast a pointer to it instead.")]
    BadConversion { from: String, to: String },
    #[error("A fraction cannot be a pointer.")]
    FloatToPointer,
    #[error("Only a map takes a string as its index.")]
    StringIndex,
    #[error("This container takes a position as its index, below {}.", grouped(*.count))]
    BadPosition { count: u64 },
    #[error("There is no such key among its {}.", grouped(*.count))]
    NoSuchKey { count: u64 },
    #[error("It may be there: only {} of the {} entries are searched.", grouped(*.searched), grouped(*.count))]
    SearchLimit { searched: u64, count: u64 },
    #[error("This pointer cannot be given that address in {} memory.", .0.name())]
    AssignedSpace(Space),
    #[error("That is more than the limit of 1 MiB for one assignment.")]
    AssignmentTooLarge,
    #[error("The value was not changed: {0}.")]
    NotStored(Unavailable),
}

impl ErrorKind {
    /// Whether a call has failed because the program has no function that it could mean.
    pub(super) fn is_no_such_function(&self) -> bool {
        use CallError::{NeverCompiled, NoDebugInformation, NoOverload, NotCallable, NotHere, Undescribed};
        matches!(
            self,
            Self::Call(
                NeverCompiled(_) | NoDebugInformation | NoOverload { .. } | NotCallable(_) | NotHere | Undescribed(_)
            )
        )
    }
}

/// Why a scope cannot resolve a name or switch to another thread. A `hint` is empty, or a space and a sentence.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum LookupError {
    #[error("There is no `{name:.80}` in `{function}`.{hint}")]
    UnknownName { name: String, function: String, hint: String },
    #[error("There is no `{name:.80}` at this place in `{function}`.{hint}")]
    UnknownNameAtSite { name: String, function: String, hint: String },
    #[error("`{0}` is not in scope.")]
    OutOfScope(String),
    #[error(transparent)]
    Ambiguous(#[from] AmbiguousName),
    #[error("`{name:.80}` can be any of these functions, so it has no one value: {overloads:.600}.")]
    Overloaded { name: String, overloads: String },
    #[error("`{0:.80}` is a function with no debug information, so its type is not known.")]
    UndescribedFunction(String),
    #[error("Several files have a `{0}` of their own. Open the Globals scope.")]
    StaticInSeveralFiles(String),
    #[error("There is no `${0}`. Try $R0, $P0, $UR0, $UP0, $pc, $errorpc, $sm, $warp or $lane.")]
    UnknownRegister(String),
    #[error("There is no `{:.80}` on the host. Try {}.", .0, dwarf::EXAMPLES)]
    UnknownHostRegister(String),
    #[error("There is no `${name}`: {cause}, and the last is {last}.")]
    UnallocatedRegister { name: String, cause: Unavailable, last: Register },
    #[error("{0} cannot be read: {1}.")]
    UnreadableRegister(Register, Unavailable),
    #[error("The stack cannot be read: {0}.")]
    UnreadableStack(Unavailable),
    #[error("There is no `$errorpc`: the thread's warp has not faulted.")]
    NoFault,
    #[error("The GPU has not told which instruction has faulted.")]
    ImpreciseFault,
    #[error("The thread has since returned from this function.")]
    Returned,
    #[error("The thread is not in this call of `{0}`.")]
    NotInCall(String),
    #[error("The thread has exited.")]
    ThreadExited,
    #[error("The launch is not known.")]
    UnknownLaunch,
    #[error("`@at` names a GPU thread, and this is host code. Pick a frame of the kernel.")]
    AtInHostCode,
    #[error(transparent)]
    AbsentThread(#[from] AbsentThread),
}

/// Why a block or a thread of a launch is not resident.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum AbsentThread {
    #[error("Block {block} is outside the grid, whose size is {grid_dim}.")]
    BlockOutsideGrid { block: Dim3, grid_dim: Dim3 },
    #[error("Thread {thread} is outside the block, and so outside the grid. A block's size is {block_dim}.")]
    ThreadOutsideBlock { thread: Dim3, block_dim: Dim3 },
    #[error("Thread {thread} of block {block} has exited, so it is not resident.")]
    Exited { block: Dim3, thread: Dim3 },
    #[error("Block {0} is not resident: it has finished or has not started. `info cuda blocks` lists those that are.")]
    BlockNotResident(Dim3),
}
