//! What an instruction does to memory.

use std::collections::HashSet;

use super::objects::Object;
use crate::body::{Body, Statement};
use crate::module::Module;
use crate::token::{StateSpace, address, integer, type_size, vector_length, words};

/// How many bytes an `mbarrier` has.
const BARRIER: Size = Size::Fixed(8);
/// Instructions that name an address or a texture, and leave its memory alone.
const HINTS: [&str; 7] = ["prefetch", "prefetchu", "applypriority", "createpolicy", "fence", "txq", "suq"];

/// What an access does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

/// How many bytes an access has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size<'a> {
    /// So many.
    Fixed(u64),
    /// What this register says, which may be 0.
    In(&'a str),
}

/// One access to memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access<'a> {
    /// What it does.
    pub kind: AccessKind,
    /// The space that the instruction names.
    pub space: StateSpace,
    /// The register, variable or number that its address starts from.
    pub base: &'a str,
    /// What is added to that.
    pub offset: i64,
    /// How many bytes.
    pub size: Size<'a>,
    /// A predicate with which it does not take place.
    pub unless: Option<&'a str>,
    /// Only lanes below this give an address.
    pub lanes: Option<u32>,
}

/// An instruction whose operands do not tell which bytes it touches. The text names it for a user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unsupported {
    #[error("a texture fetch")]
    Texture,
    #[error("a surface access")]
    Surface,
    #[error("a load or store of a matrix fragment")]
    MatrixFragment,
    #[error("a matrix operand in shared memory")]
    MatrixOperand,
    #[error("a multicast access")]
    Multicast,
    #[error("a bulk fill")]
    BulkFill,
    #[error("a tensor copy")]
    TensorCopy,
    #[error("a change of a tensor map")]
    TensorMap,
    #[error("an operation on tensor memory")]
    TensorMemory,
    #[error("a request to cancel a cluster")]
    ClusterCancel,
    #[error("a discard of cached memory")]
    Discard,
    #[error("an access that cudap cannot read")]
    Unknown,
}

/// The names that a function has anywhere but as the results of a load.
#[derive(Default)]
pub struct UsedNames<'a>(HashSet<&'a str>);

impl<'a> UsedNames<'a> {
    /// Those of `body`.
    pub fn of(body: &Body<'a>) -> Self {
        let operands =
            body.statements.iter().flat_map(|it| it.operands.iter().skip(usize::from(it.operation() == "ld")));
        Self(operands.flat_map(|operand| words(operand)).collect())
    }
}

impl<'a> Access<'a> {
    /// The most that one instruction has: a copy's two, and that of the barrier which it signals.
    pub const MAX_PER_STATEMENT: usize = 3;

    /// The accesses of one statement of `body`. Those to parameters are left out.
    pub fn of(statement: &Statement<'a>, body: &Body) -> Result<Vec<Self>, Unsupported> {
        use AccessKind::{Atomic, Read, Write};
        use Unsupported::*;
        let operand = |index: usize| statement.operands.get(index).copied().ok_or(Unknown);
        let size = |text: &'a str| integer(text).map_or(Size::In(text), |size| Size::Fixed(size as u64));
        let addresses = || statement.operands.iter().copied().filter(|operand| operand.starts_with('['));
        let space =
            |index| statement.modifiers().filter_map(StateSpace::named).nth(index).unwrap_or(StateSpace::Generic);
        let access = |index: usize, kind, size| {
            let (base, offset) = addresses().nth(index).and_then(address).ok_or(Unknown)?;
            Ok(Self { kind, space: space(index), base, offset, size, unless: None, lanes: None })
        };
        // An asynchronous write may name one address more: a barrier in the memory that it writes.
        let with_barrier = |mut all: Vec<_>| {
            if addresses().count() > all.len() {
                all.push(Self { space: space(0), ..access(all.len(), Atomic, BARRIER)? });
            }
            Ok(all)
        };
        let typed = |kind| {
            let count = statement.modifiers().find_map(vector_length).unwrap_or(1);
            let size = Size::Fixed(count * statement.modifiers().rev().find_map(type_size).ok_or(Unknown)?);
            with_barrier(vec![access(0, kind, size)?])
        };
        let has = |modifier| statement.has(modifier);
        match statement.operation() {
            "tex" | "tld4" => Err(Texture),
            "suld" | "sust" | "sured" => Err(Surface),
            "wmma" if !has("mma") => Err(MatrixFragment),
            "wgmma" | "tcgen05" if has("mma_async") || has("mma") || has("cp") => Err(MatrixOperand),
            "multimem" => Err(Multicast),
            "st" if has("bulk") => Err(BulkFill),
            name if addresses().next().is_none() || HINTS.contains(&name) || has("param") || has("prefetch") => {
                Ok(Vec::new())
            }
            "ld" | "ldu" => typed(Read),
            "st" => typed(Write),
            "atom" | "red" => typed(Atomic),
            "mbarrier" => Ok(vec![access(0, Atomic, BARRIER)?]),
            "ldmatrix" | "stmatrix" if !has("m8n8") => Err(MatrixFragment),
            name @ ("ldmatrix" | "stmatrix") => {
                let count = statement.modifiers().find_map(|word| word.strip_prefix('x')?.parse::<u16>().ok());
                let lanes = Some(8 * u32::from(count.ok_or(Unknown)?));
                Ok(vec![Self { lanes, ..access(0, if name == "ldmatrix" { Read } else { Write }, Size::Fixed(16))? }])
            }
            "cp" if has("tensor") => Err(TensorCopy),
            "cp" if has("bulk") => {
                let (size, kind) = (size(operand(2)?), if has("reduce") { Atomic } else { Write });
                with_barrier(vec![access(1, Read, size)?, access(0, kind, size)?])
            }
            "cp" if has("mbarrier") => Ok(vec![access(0, Atomic, BARRIER)?]),
            "cp" if has("ca") || has("cg") => {
                // After the size comes how much of it is read, or a predicate that says to read nothing.
                let (whole, has_policy) = (size(operand(2)?), statement.opcode.contains("cache_hint"));
                let extra = operand(3).ok().filter(|_| statement.operands.len() > 3 + usize::from(has_policy));
                let declaration = |name: &str| body.declaration(statement.scope, name.trim_start_matches('!'));
                let unless = extra.filter(|name| declaration(name).is_some_and(|it| it.is_predicate));
                let read = access(1, Read, extra.filter(|_| unless.is_none()).map_or(whole, size))?;
                Ok(vec![Self { unless, ..read }, access(0, Write, whole)?])
            }
            "tensormap" => Err(TensorMap),
            "tcgen05" => Err(TensorMemory),
            "clusterlaunchcontrol" => Err(ClusterCancel),
            "discard" => Err(Discard),
            _ => Err(Unknown),
        }
    }

    /// The space of the variable that its address names, if it names one and no register.
    pub fn named_space(&self, module: &Module, body: &Body, statement: &Statement) -> Option<StateSpace> {
        if body.declaration(statement.scope, self.base).is_some() {
            return None;
        }
        match module.variables().get(self.base) {
            Some(space) => Some(*space),
            None if self.base.starts_with(Object::FRAME_PREFIX) => Some(StateSpace::Local),
            // Inline assembly can declare one in its braces.
            None => Some(self.space).filter(|space| {
                matches!(space, StateSpace::Shared | StateSpace::Local | StateSpace::Param)
                    && !self.base.starts_with(|c: char| c == '%' || c.is_ascii_digit())
            }),
        }
    }

    /// A vector load without the elements at its end that nothing uses. The optimiser loads four where three are wanted.
    pub fn narrowed(self, statement: &Statement, used: &UsedNames) -> Self {
        let ("ld", Size::Fixed(size)) = (statement.operation(), self.size) else { return self };
        let results: Vec<_> = statement.operands.first().into_iter().flat_map(|operand| words(operand)).collect();
        let is_vector = statement.modifiers().find_map(vector_length) == Some(results.len() as u64);
        match results.iter().rposition(|name| used.0.contains(name)) {
            Some(last) if is_vector => {
                Self { size: Size::Fixed(size / results.len() as u64 * (last as u64 + 1)), ..self }
            }
            _ => self,
        }
    }
}
