//! How the System V ABI passes a value to or from a host function.

use super::dwarf::{Die, is_record};
use super::{Type, TypeKind};

/// The most entries that are looked at for one type.
const BUDGET: u32 = 1000;

/// Where a value goes.
#[derive(Debug, Clone)]
pub(crate) enum Passing {
    /// Each 8 bytes are in an integer register if true, in a vector register if false, or else are padding.
    Registers(Vec<Option<bool>>),
    /// An argument is on the stack, and a result is at an address that the caller passes.
    Memory,
    /// It is an object that only a constructor can copy, so its address is passed.
    Address,
}

impl Passing {
    /// That of the type `entry`, if the debug information tells.
    pub(super) fn of(entry: &Die) -> Option<Self> {
        let (mut classes, size) =
            (Classes { is_integer: [None; 2], filled: 0, budget: BUDGET }, Type::read(Some(entry)).size);
        let own = definition(entry)?;
        let is_large = is_record(own.tag()) && size > 16 && !classes.may_be_vector(&own);
        match classes.is_trivial(entry) {
            Some(true) if is_large => Some(Self::Memory),
            Some(true) => {
                classes.add(entry, 0)?;
                let words = classes.is_integer.get(..size.div_ceil(8) as usize)?;
                classes.is_certain(size).then(|| Self::Registers(words.into()))
            }
            // gcc does not say how a class is passed, and a constructor may only look like a copy constructor.
            _ => (is_large || convention(&own) == Some(gimli::DW_CC_pass_by_reference)).then_some(Self::Address),
        }
    }
}

pub(super) fn convention(entry: &Die) -> Option<gimli::DwCc> {
    let gimli::AttributeValue::CallingConvention(it) = entry.attribute(gimli::DW_AT_calling_convention)?.value() else {
        return None;
    };
    Some(it)
}

/// A type without its typedefs and qualifiers. There is none for `void`.
pub(super) fn definition(entry: &Die) -> Option<Die> {
    use gimli::{DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type};
    let aliases = [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type];
    let own =
        std::iter::successors(Some(entry.clone()), Die::type_entry).take(64).find(|it| !aliases.contains(&it.tag()))?;
    let is_declaration = is_record(own.tag()) && own.number(gimli::DW_AT_byte_size).is_none();
    Some(is_declaration.then(|| own.definition()).flatten().unwrap_or(own))
}

/// Whether a record has nothing of its own that may keep it out of registers: a virtual member, or a destructor, copy
/// constructor or move constructor that the programmer has written.
fn is_plain(record: &Die) -> bool {
    let name = record.name().unwrap_or_default();
    let is_copy = |function: &Die| {
        let parameters = function.children().into_iter().filter_map(|it| definition(&it.type_entry()?));
        let references = parameters.filter(|it| it.tag() != gimli::DW_TAG_pointer_type);
        references.filter_map(|it| definition(&it.type_entry()?)?.name()).any(|target| target == name)
    };
    let is_special = |member: &Die| {
        let own = member.name().unwrap_or_default();
        let is_written =
            member.attribute(gimli::DW_AT_artificial).is_none() && member.number(gimli::DW_AT_defaulted) != Some(1);
        member.attribute(gimli::DW_AT_virtuality).is_some()
            || member.tag() == gimli::DW_TAG_subprogram
                && is_written
                && (own.starts_with('~') || name.split('<').next() == Some(&own) && is_copy(member))
    };
    match convention(record) {
        Some(convention) => convention == gimli::DW_CC_pass_by_value,
        None => !record.children().iter().any(is_special),
    }
}

/// The ABI's class of each 8 bytes of a value of up to 16.
struct Classes {
    /// It is false for floating-point numbers alone, and none for padding.
    is_integer: [Option<bool>; 2],
    /// A bit for each byte that a member is known to have.
    filled: u32,
    budget: u32,
}

impl Classes {
    fn visit(&mut self, entry: &Die) -> Option<Die> {
        self.budget = self.budget.checked_sub(1)?;
        definition(entry)
    }

    /// Whether no padding could decide a class. What looks like padding may be an unnamed bit field, which gcc does not
    /// describe, yet passes as an integer unless the record has nothing else.
    fn is_certain(&self, size: u64) -> bool {
        let is_decided = |byte: u64| self.filled >> byte & 1 == 1 || self.is_integer[byte as usize / 8] == Some(true);
        self.filled == 0 || (0..size).all(is_decided)
    }

    /// Whether a type and all of its parts can be copied bit by bit.
    fn is_trivial(&mut self, entry: &Die) -> Option<bool> {
        let own = self.visit(entry)?;
        let parts = match own.tag() {
            tag if is_record(tag) && !is_plain(&own) => return Some(false),
            tag if is_record(tag) && convention(&own).is_none() => own.fields().collect(),
            gimli::DW_TAG_array_type => vec![own],
            _ => Vec::new(),
        };
        parts.iter().try_fold(true, |all, part| Some(all && self.is_trivial(&part.type_entry()?)?))
    }

    /// A record around one wide vector is returned in a register.
    fn may_be_vector(&mut self, entry: &Die) -> bool {
        let Some(own) = self.visit(entry) else { return true };
        let size = Type::read(Some(&own)).size;
        let is_whole = |inner: &Die| [32, 64].contains(&size) && Type::read(Some(inner)).size == size;
        let inner = own.fields().chain((own.tag() == gimli::DW_TAG_array_type).then(|| own.clone()));
        own.attribute(gimli::DW_AT_GNU_vector).is_some()
            || inner.filter_map(|it| it.type_entry()).filter(is_whole).any(|inner| self.may_be_vector(&inner))
    }

    /// Takes in a part of type `entry` at `offset`, or fails if that is not certain to be in registers.
    fn add(&mut self, entry: &Die, offset: u64) -> Option<()> {
        let own = self.visit(entry)?;
        let ty = Some(Type::read(Some(&own))).filter(|ty| (1..=16).contains(&ty.size) && offset <= 16 - ty.size)?;
        match (own.tag(), &ty.kind) {
            (tag, _) if is_record(tag) => {
                own.fields().try_for_each(|field| match field.number(gimli::DW_AT_data_bit_offset) {
                    Some(bit) => self.mark(offset.checked_add(bit / 8)?, 1, true),
                    None if field.attribute(gimli::DW_AT_bit_size).is_some() => None,
                    None => {
                        let own =
                            field.attribute(gimli::DW_AT_data_member_location).map_or(Some(0), |it| it.udata_value());
                        self.add(&field.type_entry()?, offset.checked_add(own?)?)
                    }
                })
            }
            (_, TypeKind::Array(..)) if own.attribute(gimli::DW_AT_GNU_vector).is_none() => {
                let element = own.type_entry()?;
                let step = Type::read(Some(&element)).size.max(1) as usize;
                (offset..offset + ty.size).step_by(step).try_for_each(|at| self.add(&element, at))
            }
            (_, TypeKind::Scalar(super::Scalar::Float)) => self.mark(offset, ty.size, false),
            // `_Complex`.
            (_, TypeKind::Record(_)) => {
                [0, ty.size / 2].iter().try_for_each(|at| self.mark(offset + at, ty.size / 2, false))
            }
            (_, TypeKind::Scalar(super::Scalar::Bool | super::Scalar::Integer { .. }))
            | (_, TypeKind::Enum(..) | TypeKind::Pointer(_) | TypeKind::Reference(_)) => {
                self.mark(offset, ty.size, true)
            }
            _ => None,
        }
    }

    fn mark(&mut self, offset: u64, size: u64, is_integer: bool) -> Option<()> {
        let words = self.is_integer.get_mut(offset as usize / 8..offset.checked_add(size)?.div_ceil(8) as usize)?;
        words.iter_mut().for_each(|word| *word = Some(is_integer || *word == Some(true)));
        self.filled |= ((1 << size) - 1) << offset;
        // A record with a member that is not aligned is returned in memory.
        offset.is_multiple_of(size).then_some(())
    }
}
