//! Lowers breakpoint conditions to straight-line code that runs on the GPU.
//!
//! A filter may give false positives, never false negatives: it must pass every thread in which the debugger would find
//! the condition true or fail to evaluate it. The debugger evaluates the condition again for each thread that passes.
//! So rare or difficult cases, such as a division by zero or a bad pointer, are deferred: the thread passes, and the
//! debugger decides.

mod calls;
mod inlining;
mod numbers;
mod objects;
mod record;
mod views;

use std::sync::Arc;

use cudap_ptx::Module;
pub(crate) use record::ParsedRule;
pub use record::{Action, HitTest, Recording};

use super::syntax::{Node, NodeKind, Query};
use crate::symbols::{Symbols, Type};
use crate::value::Value;

/// The 64-bit result of the step with this index. Integers are extended, and floating-point values are `double`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reg(pub usize);

/// An operation on two operands. Unary ones use only the first. Booleans are 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Op {
    Add,
    Subtract,
    Multiply,
    Divide {
        signed: bool,
    },
    Remainder {
        signed: bool,
    },
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    /// Sign- or zero-extends the first operand from the width that the second gives.
    Extend {
        signed: bool,
    },
    Equal,
    Less {
        signed: bool,
    },
    FloatAdd,
    FloatSubtract,
    FloatMultiply,
    FloatDivide,
    FloatRoot,
    FloatEqual,
    FloatLess,
    /// Converts an integer to a `double`, or to the bits of a `float`.
    FromInteger {
        signed: bool,
        single: bool,
    },
    Truncate,
    ToSingleBits,
    FromSingleBits,
    FromHalfBits,
    /// Loads `size` bytes from the first operand if the second is true. The address is checked unless it is `trusted`.
    Load {
        size: u8,
        trusted: bool,
    },
    /// Defers the decision to the debugger, by passing the thread, if both operands are true.
    Defer,
}

/// One instruction of a filter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FilterStep {
    /// A constant that depends only on the condition's structure.
    Fixed(u64),
    /// A constant that the user typed, as an index into [`Filter::literals`].
    Literal(usize),
    /// The result of this PTX snippet, which the [`NameResolver`] supplied.
    Input(Arc<str>),
    /// One axis of a [`NameBinding::Coordinates`], or the lane for `None`.
    Coordinate(Option<(BuiltinDim3, u8)>),
    /// An operation.
    Apply(Op, Reg, Reg),
    /// The number that this hit has among the thread's own, if it counts.
    HitNumber,
    /// Counts and records the hit.
    Record(Box<Recording>),
}

/// The built-in variables that have three axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum BuiltinDim3 {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
}

/// What a name in a condition resolves to.
pub enum NameBinding {
    /// A compile-time constant.
    Constant(Value),
    /// A variable whose value an input yields.
    Held(Arc<Type>, Arc<str>),
    /// A tile of Triton's, with the type of its elements. An input yields one of those.
    Tile(Arc<Type>, Arc<str>),
    /// A variable whose generic address an input yields.
    At(Arc<Type>, Arc<str>),
    /// A member of the object that this variable, such as `this`, points at.
    MemberOf(String),
    /// `threadIdx`, `blockIdx`, `blockDim` or `gridDim`.
    Coordinates(BuiltinDim3),
    /// `$lane`.
    Lane,
}

/// The functions that a condition can call.
pub struct CallableCode<'a> {
    /// Their descriptions.
    pub symbols: &'a Symbols,
    /// Their code.
    pub ptx: &'a Module,
    /// The qualified name of the function that the condition is in.
    pub function: String,
}

/// Resolves names at the site where a condition is tested.
pub trait NameResolver {
    /// What `name` refers to, or why the GPU cannot read it.
    fn resolve(&self, name: &str) -> Result<NameBinding, LowerError>;

    /// The module's variable that its PTX knows by this symbol.
    fn variable_with_symbol(&self, symbol: &str) -> Option<NameBinding>;

    /// What can be called, if anything can.
    fn code(&self) -> Option<CallableCode<'_>>;
}

/// Code whose last step yields a Boolean. An empty filter passes no thread.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// The code. Conditions that differ only in their constants have the same code.
    pub steps: Vec<FilterStep>,
    /// The constants that the user typed.
    pub literals: Vec<u64>,
}

struct Lowering<'a> {
    filter: &'a mut Filter,
    surroundings: &'a dyn NameResolver,
    /// Whether the thread evaluates the current subexpression, which `&&`, `||` and `?:` may skip.
    active: Reg,
    /// The whole condition, if the result may be true where that is not.
    approximated: Option<&'a Node>,
    /// The names in an expression of a view's description, while that is lowered.
    bound: Vec<(String, objects::Object)>,
}

/// Why a condition, or a part of one, cannot be tested on the GPU. The message is a clause, to follow "since".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum LowerError {
    #[error("the GPU's test does not cover {0}")]
    Unsupported(String),
    #[error("the GPU's test cannot read `{0:.80}` at this place")]
    UnreadableName(String),
    #[error("the GPU's test cannot read `{0:.80}` at this place")]
    UnknownName(String),
    #[error("the GPU's test cannot call `{function:.120}`, which {why}")]
    NotInlined { function: String, why: String },
    #[error("`{ty}` has no member `{name}`")]
    NoMember { ty: String, name: String },
}

type Lowered<T> = Result<T, LowerError>;

fn unsupported<T>(what: &str) -> Lowered<T> {
    Err(LowerError::Unsupported(what.into()))
}

fn conjuncts<'a>(node: &'a Node, all: &mut Vec<&'a Node>) {
    match &node.kind {
        NodeKind::Binary("&&", both) => both.iter().for_each(|part| conjuncts(part, all)),
        _ => all.push(node),
    }
}

impl Filter {
    fn push(&mut self, step: FilterStep) -> Reg {
        let is_same =
            |other: &FilterStep| *other == step && !matches!(step, FilterStep::Apply(..) | FilterStep::Fixed(_));
        Reg(self.steps.iter().position(is_same).unwrap_or_else(|| {
            self.steps.push(step.clone());
            self.steps.len() - 1
        }))
    }

    /// Also passes the threads for which the code that `add` emits yields true.
    fn or(&mut self, add: impl FnOnce(&mut Self) -> Lowered<Reg>) -> Lowered<()> {
        let before = self.steps.len().checked_sub(1).map(Reg);
        let new = add(self)?;
        self.push(FilterStep::Apply(Op::Or, before.unwrap_or(new), new));
        Ok(())
    }

    /// Also passes the threads in which `condition` may hold. Operands of its outermost `&&` that the GPU cannot test
    /// are left out, and the reason for one of them is returned. It is an error if no operand is left.
    pub fn admit(&mut self, condition: &Query, surroundings: &dyn NameResolver) -> Lowered<Option<LowerError>> {
        let (mut parts, mut left_out) = (Vec::new(), None);
        conjuncts(&condition.node, &mut parts);
        // The debugger tests the coordinates first, so it never sees errors that the rest would raise in other threads.
        let is_coordinate =
            |name| matches!(surroundings.resolve(name), Ok(NameBinding::Coordinates(_) | NameBinding::Lane));
        parts.sort_by_key(|part| part.names().is_empty() || !part.names().iter().all(|(name, _)| is_coordinate(name)));
        self.or(|filter| {
            let always = filter.push(FilterStep::Fixed(1));
            let mut lowering = Lowering {
                filter,
                surroundings,
                active: always,
                approximated: Some(&condition.node),
                bound: Vec::new(),
            };
            for part in parts {
                match lowering.attempt(|lowering| lowering.condition(part)) {
                    Ok(holds) => lowering.active = lowering.apply(Op::And, lowering.active, holds),
                    Err(why) => _ = left_out.get_or_insert(why),
                }
            }
            left_out.take_if(|_| lowering.active == always).map_or(Ok(lowering.active), Err)
        })?;
        Ok(left_out)
    }

    /// Also passes thread 0 of block 0, which marks the start of a launch.
    pub(crate) fn admit_first_thread(&mut self) {
        let _ = self.or(|filter| {
            let axes = [BuiltinDim3::ThreadIdx, BuiltinDim3::BlockIdx]
                .into_iter()
                .flat_map(|triple| (0..3).map(move |axis| (triple, axis)));
            let zero = filter.push(FilterStep::Fixed(0));
            let any = axes.fold(zero, |any, axis| {
                let index = filter.push(FilterStep::Coordinate(Some(axis)));
                filter.push(FilterStep::Apply(Op::Or, any, index))
            });
            Ok(filter.push(FilterStep::Apply(Op::Equal, any, zero)))
        });
    }
}

impl Lowering<'_> {
    fn apply(&mut self, op: Op, one: Reg, other: Reg) -> Reg {
        self.filter.push(FilterStep::Apply(op, one, other))
    }

    fn fixed(&mut self, bits: u64) -> Reg {
        self.filter.push(FilterStep::Fixed(bits))
    }

    fn apply_fixed(&mut self, op: Op, one: Reg, bits: u64) -> Reg {
        let other = self.fixed(bits);
        self.apply(op, one, other)
    }

    fn not(&mut self, truth: Reg) -> Reg {
        self.apply_fixed(Op::Xor, truth, 1)
    }

    fn choose(&mut self, truth: Reg, then: Reg, otherwise: Reg) -> Reg {
        let difference = self.apply(Op::Xor, then, otherwise);
        let change = self.apply(Op::Multiply, difference, truth);
        self.apply(Op::Xor, otherwise, change)
    }

    fn defer_unless(&mut self, truth: Reg) {
        let fails = self.not(truth);
        self.apply(Op::Defer, fails, self.active);
    }

    /// Lowers a subexpression that is evaluated only if `truth` holds.
    fn under_condition<T>(&mut self, truth: Reg, part: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        let before = self.active;
        self.active = self.apply(Op::And, before, truth);
        let result = part(self);
        self.active = before;
        result
    }

    /// Lowers a subexpression, and removes its code again if that fails.
    fn attempt<T>(&mut self, part: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        let checkpoint = self.checkpoint();
        part(self).inspect_err(|_| self.roll_back(checkpoint))
    }

    fn checkpoint(&self) -> (usize, usize) {
        (self.filter.steps.len(), self.filter.literals.len())
    }

    fn roll_back(&mut self, (steps, literals): (usize, usize)) {
        self.filter.steps.truncate(steps);
        self.filter.literals.truncate(literals);
    }

    fn condition(&mut self, node: &Node) -> Lowered<Reg> {
        let number = self.number(node)?;
        Ok(self.truth(&number))
    }
}
