//! Locates a variable in the PTX that an image was compiled from, so that injected PTX can read it.

use std::ops::Range;
use std::sync::Arc;

use gimli::Reader as _;

use super::reader::Reader;
use super::variables::expressions;
use super::{Activation, Home, NullThread, Slot, Storage, Symbols, TypeKind, Variable};
use crate::ids::{Address, ImageAddr, Space};

/// A variable's location in PTX.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PtxLocation {
    /// The register of this name.
    Register(String),
    /// At this offset in the function's `.local` array.
    Stack(u64),
    /// The kernel's parameters, at this offset in constant bank 0.
    Parameter(u64),
    /// The module's variable of this name.
    Symbol(String),
    /// A constant with these bytes.
    Constant(Arc<[u8]>),
}

/// Reads the operand of a `DW_OP_regx`, which is the name of a PTX register as one number.
fn register_name(bytes: &mut Reader) -> Option<String> {
    let name = bytes.read_uleb128().ok()?.to_be_bytes();
    String::from_utf8(name.into_iter().skip_while(|byte| *byte == 0).collect()).ok()
}

impl Symbols {
    /// The PTX registers that hold variables of the function at `entry`, each with the instructions over which it does.
    pub(crate) fn variable_registers(&self, entry: ImageAddr) -> Vec<(Range<ImageAddr>, String)> {
        let mut found = Vec::new();
        for scope in self.scopes().all_of(entry) {
            for (listed, mut bytes) in scope.variables.iter().flat_map(expressions).flatten() {
                let is_register = bytes.read_u8() == Ok(gimli::DW_OP_regx.0);
                let Some(name) = is_register.then(|| register_name(&mut bytes)).flatten() else { continue };
                let ranges = scope.ranges.iter().map(|own| own.start.max(listed.start)..own.end.min(listed.end));
                found.extend(ranges.filter(|range| !range.is_empty()).map(|range| (range, name.clone())));
            }
        }
        found
    }

    /// The variables in the `.local` array of the function at `entry`, with their offsets. Parameters and pointers are
    /// left out, since their location may be that of another object.
    pub(crate) fn stack_variables(self: &Arc<Self>, entry: ImageAddr) -> Vec<(u64, Variable)> {
        let scopes = self.scopes().all_of(entry).into_iter();
        let all = scopes.flat_map(|scope| scope.variables.iter().map(|die| (scope.ranges[0].start, die)));
        let placed = all.filter_map(|(at, die)| {
            let variable = Variable::read(die, true).filter(|it| it.storage == Storage::Local && it.ty.size > 0)?;
            match (variable.ptx_location(self, at)?, &variable.ty.kind) {
                (_, TypeKind::Pointer(_) | TypeKind::Reference(_)) => None,
                (PtxLocation::Stack(offset), _) => Some((offset, variable)),
                _ => None,
            }
        });
        placed.collect()
    }

    /// The indices of the parameters of the kernel at `entry` whose types are pointers or references.
    pub(crate) fn pointer_parameters(self: &Arc<Self>, entry: ImageAddr) -> Vec<usize> {
        let own = self.scopes().all_of(entry).into_iter().take(1).flat_map(|scope| &scope.variables);
        let pointers = own
            .filter_map(|die| Variable::read(die, true))
            .filter(|variable| matches!(variable.ty.kind, TypeKind::Pointer(_) | TypeKind::Reference(_)));
        let indices = pointers.filter_map(|variable| {
            let PtxLocation::Parameter(offset) = variable.ptx_location(self, entry)? else { return None };
            self.cubin().parameters(entry.section()).iter().position(|parameter| parameter.offset == offset)
        });
        indices.collect()
    }
}

impl Variable {
    /// Its location at `at`, if that can be expressed in PTX.
    pub fn ptx_location(&self, symbols: &Arc<Symbols>, at: ImageAddr) -> Option<PtxLocation> {
        match self.in_triton() {
            Some((Home::Parameter(offset), _)) => return Some(PtxLocation::Parameter(offset)),
            Some((Home::Constant(number), _)) => return Some(PtxLocation::Constant(number.to_le_bytes().into())),
            _ => {}
        }
        if let Some(bytes) = self.die()?.constant().filter(|_| !self.undeclared) {
            return Some(PtxLocation::Constant(bytes.into()));
        }
        let call = Activation::new(symbols.clone(), at, None);
        let (location, mut bytes) =
            self.evaluate(&call, &NullThread).ok().filter(|_| !self.undeclared && self.capture.is_none())?;
        let whole = &location.0.first().filter(|_| location.missing().is_none())?.slot;
        let home = match (gimli::DwOp(bytes.read_u8().ok()?), whole) {
            (gimli::DW_OP_regx, _) => PtxLocation::Register(register_name(&mut bytes)?),
            // ptxas has replaced the array's address with this operation, padded with `DW_OP_nop`.
            (gimli::DW_OP_fbreg, _) => {
                bytes.read_sleb128().ok()?;
                bytes.skip(bytes.iter().take_while(|byte| **byte == gimli::DW_OP_nop.0).count()).ok()?;
                match bytes.read_u8().map(gimli::DwOp) {
                    Ok(gimli::DW_OP_plus_uconst) => PtxLocation::Stack(bytes.read_uleb128().ok()?),
                    Ok(_) => return None,
                    Err(_) => PtxLocation::Stack(0),
                }
            }
            (gimli::DW_OP_addr, Slot::Memory(Address { space: Space::Parameter, offset })) => {
                return Some(PtxLocation::Parameter(*offset));
            }
            (gimli::DW_OP_addr, _) => {
                bytes.skip(8).ok()?;
                PtxLocation::Symbol(self.linkage_name()?)
            }
            (gimli::DwOp(0x30..=0x4f) | gimli::DW_OP_constu | gimli::DW_OP_consts, Slot::Known(known)) => {
                return Some(PtxLocation::Constant(known.clone()));
            }
            _ => return None,
        };
        bytes.is_empty().then_some(home)
    }
}
