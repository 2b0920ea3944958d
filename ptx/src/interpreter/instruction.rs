//! Functions and instructions as they are once decoded.

use std::collections::HashMap;
use std::ops::Range;

use super::error::ErrorKind;
use super::types::Type;
use crate::token::StateSpace;

pub const LANES: usize = 32;
/// An address in the shared memory of a cluster has the rank of its block from this bit on.
pub const RANK_SHIFT: u32 = 24;

/// An index among the registers of a frame.
pub type Register = usize;
/// The register `_`, which holds no bits.
pub const SINK: Register = 0;
/// The carry flag.
pub const CARRY: Register = 1;

/// The operands or the results of an instruction. An operand may have stray bits above its type, and a result is cut
/// to the width of its register.
pub type Values = [u64; 4];

/// Gives the results of an instruction, or none if the ISA does not define them.
pub type Evaluate = Box<dyn Fn(Values) -> Option<Values> + Send + Sync>;

/// The same for one lane of a warp, from the operands of all lanes that take part.
pub type EvaluateLane = Box<dyn Fn(usize, &[Option<Values>; LANES]) -> Option<Values> + Send + Sync>;

/// What an opcode computes from registers alone.
pub struct Semantics {
    /// How many operands it reads.
    pub arity: usize,
    /// The type that a floating-point literal among them is converted to.
    pub ty: Type,
    pub evaluate: Evaluate,
}

impl Semantics {
    /// For one result that is always defined.
    pub fn new(arity: usize, ty: Type, result: impl Fn(Values) -> u64 + Send + Sync + 'static) -> Self {
        Self::general(arity, ty, move |operands| Some([result(operands), 0, 0, 0]))
    }

    pub fn general(arity: usize, ty: Type, all: impl Fn(Values) -> Option<Values> + Send + Sync + 'static) -> Self {
        Self { arity, ty, evaluate: Box::new(all) }
    }
}

/// An operand that is read.
pub enum Source {
    Constant(u64),
    Register(Register),
    /// The opposite of a predicate.
    Not(Register),
    Special(String),
    /// The address of a variable or a function.
    Symbol(String),
    /// The local address at this offset in the frame.
    Frame(usize),
}

/// An operand in brackets.
pub struct Place {
    pub space: StateSpace,
    pub base: Source,
    pub offset: i64,
}

/// An argument of a call, or where its result goes.
pub enum Argument {
    /// A `.param` variable, as bytes of the frame.
    Frame(Range<usize>),
    Value(Source),
}

/// An instruction that is reported to whoever runs a [`Block`](super::Block).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// `pmevent`, with its number.
    Monitor(u32),
    /// `brkpt`.
    Breakpoint,
    /// `trap`, which ends all threads.
    Trap,
}

/// What a thread does at a barrier of its block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarrierKind {
    /// It goes on once its warp has arrived.
    Arrive,
    /// It waits, and is given how many predicates hold.
    Count,
    /// It waits, and is given whether all hold.
    All,
    /// It waits, and is given whether any holds.
    Any,
}

pub struct Barrier {
    pub kind: BarrierKind,
    pub result: Register,
    /// Its number, how many threads it is for or 0, and a predicate.
    pub sources: [Source; 3],
}

/// An `ldmatrix` or an `stmatrix`. The first operand of each lane is the base of one row's address.
pub struct Matrices {
    pub is_store: bool,
    pub is_transposed: bool,
    /// Each has two elements of one matrix.
    pub registers: Vec<Register>,
    pub space: StateSpace,
    pub offset: i64,
}

/// What a lane does once the lanes of its mask have met.
pub enum Collective {
    Compute(Vec<Register>, EvaluateLane),
    Matrices(Matrices),
}

/// An operation that involves more than the thread which runs it.
pub enum Shared {
    ActiveMask(Register),
    /// It waits for the lanes of the mask that is its last operand.
    Collective {
        sources: Vec<Source>,
        kind: Collective,
    },
    /// Operations of one thread that are right only if all threads are the interpreter's.
    Modelled(Vec<Operation>),
    ClusterArrive,
    ClusterWait,
    Barrier(Barrier),
    Event(EventKind),
    Exit,
}

pub enum Operation {
    Nothing,
    Compute {
        results: Vec<Register>,
        sources: Vec<Source>,
        evaluate: Evaluate,
    },
    Load {
        results: Vec<Register>,
        ty: Type,
        place: Place,
    },
    Store {
        sources: Vec<Source>,
        ty: Type,
        place: Place,
    },
    /// `evaluate` gets the old value, the sources, and last whether the memory is global. It gives the new value and the
    /// result.
    Atomic {
        result: Register,
        sources: Vec<Source>,
        ty: Type,
        place: Place,
        evaluate: Evaluate,
    },
    /// `sizes` are how many bytes are written, and how many of those are not zeros. With `is_ignoring`, the second is a
    /// predicate that makes all zeros.
    Copy {
        to: Place,
        from: Place,
        sizes: Vec<Source>,
        is_ignoring: bool,
    },
    ToGeneric(Register, StateSpace, Source),
    FromGeneric(Register, StateSpace, Source),
    IsInSpace(Register, StateSpace, Source),
    /// Goes to the target with this index.
    Branch(Source, Vec<usize>),
    Call {
        callee: Source,
        arguments: Vec<Argument>,
        result: Option<Argument>,
    },
    Return,
    Shared(Shared),
    /// It could not be decoded.
    Invalid(ErrorKind),
}

pub struct Instruction {
    pub predicate: Option<Source>,
    pub operation: Operation,
    pub opcode: String,
    /// Whether a loop may use it to wait for another thread.
    pub may_poll: bool,
    pub line: usize,
    pub scope: usize,
}

impl Instruction {
    pub fn shared(&self) -> Option<&Shared> {
        if let Operation::Shared(shared) = &self.operation { Some(shared) } else { None }
    }
}

/// The registers and the local memory of one call. Parameters are in that memory, other than a kernel's.
#[derive(Default)]
pub struct FrameLayout {
    /// The bits that each register holds.
    pub masks: Vec<u64>,
    /// Each register that the code uses, by the scope that declares it and its name.
    pub registers: HashMap<(usize, String), Register>,
    /// The scope around each scope.
    pub parents: Vec<Option<usize>>,
    pub size: usize,
    pub alignment: usize,
    pub parameters: Vec<Range<usize>>,
    pub result: Range<usize>,
    /// The bytes of each of a kernel's parameters, in the `.param` space.
    pub kernel_parameters: Vec<Range<usize>>,
}

/// A decoded function. Its last instruction is a return.
pub struct Routine {
    pub name: String,
    /// The index of its module in the program.
    pub module: usize,
    pub instructions: Vec<Instruction>,
    pub layout: FrameLayout,
}
