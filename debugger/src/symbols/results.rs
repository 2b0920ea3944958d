//! Where a function leaves the value that it returns. Debug information does not say, so this follows the calling
//! conventions, and gives up wherever the compiler was free to choose another.

use std::sync::Arc;

use super::dwarf::Die;
use super::host::register_location;
use super::passing::{Passing, convention, definition};
use super::{Location, Piece, Slot, Symbols, ThreadContext, Type, TypeKind};
use crate::arch::dwarf::{RESULTS, VECTORS};
use crate::ids::{ImageAddr, Register};

/// The registers that have the bytes of a device function's result. A larger one is somewhere on its caller's stack.
const GPU_RESULT: std::ops::Range<u32> = 4..16;

/// Why a returned value cannot be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum UnknownResult {
    #[error("the function has no debug information")]
    Undescribed,
    #[error("the function is inlined")]
    Inlined,
    #[error("the optimiser may have changed how the function returns")]
    Optimised,
    #[error("the debug information does not tell where a value of its type is left")]
    Type,
    #[error("the thread has run on since the return")]
    Overwritten,
    #[error("the function never returned: an exception has left it")]
    Thrown,
}

/// What a function returns.
#[derive(Debug, Clone)]
pub struct FunctionResult {
    /// Its type.
    pub ty: Arc<Type>,
    registers: Location,
    /// Whether those have its address, and not the value itself. The caller has then passed that address.
    pub(crate) is_indirect: bool,
}

impl FunctionResult {
    /// Where it is in a thread that has run no instruction since the return.
    pub fn locate(&self, thread: &dyn ThreadContext) -> Location {
        match self.is_indirect.then(|| self.registers.integer(8, thread)) {
            None => self.registers.clone(),
            Some(Ok(pointer)) => Location::memory(pointer),
            Some(Err(why)) => Slot::Missing(why).into(),
        }
    }

    /// That of a host function, by the System V ABI. There is none for `void`.
    pub(super) fn on_host(function: &Die) -> Result<Option<Self>, UnknownResult> {
        let Some((entry, ty)) = result_type(function) else { return Ok(None) };
        if convention(function).is_some_and(|it| it != gimli::DW_CC_normal) {
            return Err(UnknownResult::Optimised);
        }
        let (registers, is_indirect) = match Passing::of(&entry).ok_or(UnknownResult::Type)? {
            Passing::Registers(words) => (result_registers(&words), false),
            Passing::Memory | Passing::Address => (register_location(RESULTS[0]), true),
        };
        Ok(Some(Self { ty, registers, is_indirect }))
    }
}

impl Symbols {
    /// What the device function at `at` returns. There is nothing for `void`.
    pub fn result_of(&self, at: ImageAddr) -> Result<Option<FunctionResult>, UnknownResult> {
        let start = self.cubin.function_at(at).map(|function| function.range.start);
        let function = start.and_then(|start| self.scopes().definitions.get(&start)).filter(|_| !self.is_python());
        let Some((_, ty)) = result_type(function.ok_or(UnknownResult::Undescribed)?) else { return Ok(None) };
        // ptxas picks the registers of a function that it has copied into its caller's section.
        if self.cubin.functions_in_section(at).next().map(|first| first.range.start) != start {
            return Err(UnknownResult::Optimised);
        }
        if ty.size > 4 * GPU_RESULT.len() as u64 || matches!(ty.kind, TypeKind::Opaque) {
            return Err(UnknownResult::Type);
        }
        let word = |number| Piece { slot: Slot::Register(Register::General(number), 0), size: 4 };
        Ok(Some(FunctionResult { ty, registers: Location(GPU_RESULT.map(word).collect()), is_indirect: false }))
    }
}

fn result_registers(words: &[Option<bool>]) -> Location {
    let (mut integers, mut vectors, mut pieces) = (RESULTS.into_iter(), VECTORS, Vec::new());
    for word in words {
        match word.and_then(|is_integer| if is_integer { integers.next() } else { vectors.next() }) {
            Some(register) => pieces.extend(register_location(register).0.into_iter().take(2)),
            None => pieces.push(Piece { slot: Slot::Known([0; 8].into()), size: 8 }),
        }
    }
    Location(pieces)
}

fn result_type(function: &Die) -> Option<(Die, Arc<Type>)> {
    let entry = function.type_entry()?;
    let ty = Type::read(Some(&entry));
    let is_void = definition(&entry).is_none_or(|own| own.name().is_some_and(|name| name == "void"));
    (!is_void).then_some((entry, ty))
}
