//! Lowers names, members, elements and dereferences.

use std::sync::Arc;

use super::calls::{as_view, is_plain_class};
use super::numbers::{TypedReg, encoded};
use super::{BuiltinDim3, FilterStep, LowerError, Lowered, Lowering, NameBinding, Op, Reg, unsupported};
use crate::expr::builtin::{self, integer};
use crate::expr::syntax::{Node, NodeKind};
use crate::ids::Space;
use crate::symbols::{Member, NullThread, Type, TypeKind};
use crate::value::{Number, Value, scalar_of};

#[derive(Clone, Copy)]
pub(super) enum ObjectLocation {
    /// A computed value.
    Number(Reg),
    /// In the low bits of a register, encoded as it would be in memory.
    Bits(Reg),
    /// At a generic address. The flag says that the address is known to be readable.
    Memory(Reg, bool),
    Coordinates(BuiltinDim3),
}

#[derive(Clone)]
pub(super) struct Object {
    pub ty: Arc<Type>,
    pub place: ObjectLocation,
    /// For a bit field: its lowest bit and its width.
    pub bits: Option<(u32, u32)>,
    /// Whether it is a part of a `const` object. Its type does not say so.
    pub is_within_const: bool,
}

impl Object {
    pub fn new(ty: Arc<Type>, place: ObjectLocation) -> Self {
        Self { ty, place, bits: None, is_within_const: false }
    }

    pub fn is_const(&self) -> bool {
        self.is_within_const || self.ty.is_const()
    }

    pub fn is_bit_field(&self) -> bool {
        self.bits.is_some()
    }
}

impl From<TypedReg> for Object {
    fn from(number: TypedReg) -> Self {
        Self::new(number.ty, ObjectLocation::Number(number.reg))
    }
}

impl Lowering<'_> {
    fn literal(&mut self, value: &Value) -> Lowered<Object> {
        let Some((scalar, raw)) = scalar_of(&value.ty).zip(value.raw(&NullThread).ok()).filter(|_| value.ty.size <= 8)
        else {
            return unsupported(&format!("a constant of the type `{}`", value.ty.name));
        };
        self.filter.literals.push(encoded(Number::decode(scalar, raw)));
        let reg = self.filter.push(FilterStep::Literal(self.filter.literals.len() - 1));
        Ok(Object::new(value.ty.clone(), ObjectLocation::Number(reg)))
    }

    pub(super) fn named(&mut self, name: &str) -> Lowered<Object> {
        if let Some((_, object)) = self.bound.iter().find(|(own, _)| own == name) {
            return Ok(object.clone());
        }
        match self
            .surroundings
            .resolve(name)
            .or_else(|why| builtin::constant(name).map(NameBinding::Constant).ok_or(why))?
        {
            NameBinding::Constant(value) => self.literal(&value),
            NameBinding::Held(ty, input) | NameBinding::Tile(ty, input) => {
                Ok(Object::new(ty, ObjectLocation::Bits(self.filter.push(FilterStep::Input(input)))))
            }
            NameBinding::At(ty, input) => {
                Ok(Object::new(ty, ObjectLocation::Memory(self.filter.push(FilterStep::Input(input)), true)))
            }
            NameBinding::MemberOf(object) => {
                let object = self.named(&object)?;
                self.member(object, name)
            }
            NameBinding::Coordinates(triple) => {
                Ok(Object::new(Value::dim3(Default::default()).ty, ObjectLocation::Coordinates(triple)))
            }
            NameBinding::Lane => Ok(Object::new(
                integer(4, false),
                ObjectLocation::Number(self.filter.push(FilterStep::Coordinate(None))),
            )),
        }
    }

    /// How often a node names a tile.
    fn tiles_in(&self, node: &Node) -> usize {
        let is_tile = |name| matches!(self.surroundings.resolve(name), Ok(NameBinding::Tile(..)));
        node.names().iter().filter(|(name, _)| is_tile(name)).count()
    }

    /// Whether a node has tiles, and the rest of the condition none.
    pub(super) fn has_all_tiles(&self, node: &Node) -> bool {
        self.approximated.is_some_and(|whole| self.tiles_in(node) == self.tiles_in(whole).max(1))
    }

    /// Lowers a node. A reference is replaced by the object that it refers to.
    pub(super) fn object(&mut self, node: &Node) -> Lowered<Object> {
        let object = match &node.kind {
            NodeKind::Literal(value) => self.literal(value)?,
            NodeKind::Name(name) => self.named(name)?,
            NodeKind::Member(record, name) => {
                let record = self.object(record)?;
                self.member(record, name)?
            }
            NodeKind::Unary("*", pointer) => {
                let pointer = self.object(pointer)?;
                self.element(pointer, None)?
            }
            NodeKind::Index(both) if self.tiles_in(&both[0]) > 0 => return unsupported("indexing a tile"),
            NodeKind::SizeOf(operand) if self.tiles_in(operand) > 0 => return unsupported("the size of a tile"),
            NodeKind::Index(both) => match self.object(&both[0])? {
                object if is_plain_class(&object.ty) => self.call_on(object, "operator[]", &both[1..])?,
                view if as_view(&view.ty).is_some() => self.view_element(&view, &both[1..])?,
                array => self.number(&both[1]).and_then(|index| self.element(array, Some(index)))?,
            },
            NodeKind::Call(name, arguments) if !self.is_built_in(name) => self.call_named(name, arguments)?,
            NodeKind::Method(record, is_arrow, name, arguments) => {
                self.call_method((record, *is_arrow), name, arguments)?
            }
            NodeKind::Apply(callee, arguments) => self.object(callee).and_then(|it| self.call_object(it, arguments))?,
            NodeKind::Unary("&", object) => {
                let object = self.object(object)?;
                address_of(&if object.is_within_const { object.ty.to_const() } else { object.ty.clone() }, &object)?
                    .into()
            }
            NodeKind::SizeOf(operand) => {
                let checkpoint = self.checkpoint();
                let size = self.object(operand)?.ty.size;
                self.roll_back(checkpoint);
                if size == 0 {
                    return unsupported("the size of an array of unknown length");
                }
                Object::new(integer(8, false), ObjectLocation::Number(self.fixed(size)))
            }
            _ => self.compute(node)?.into(),
        };
        self.referent(object)
    }

    /// What a reference refers to. Any other object is returned as it is.
    pub(super) fn referent(&mut self, object: Object) -> Lowered<Object> {
        if matches!(object.ty.kind, TypeKind::Reference(_)) { self.follow(&object) } else { Ok(object) }
    }

    /// The record that an object is, or points at.
    pub(super) fn record(&mut self, object: Object) -> Lowered<Object> {
        if matches!(object.ty.kind, TypeKind::Record(_)) { Ok(object) } else { self.element(object, None) }
    }

    pub(super) fn number(&mut self, node: &Node) -> Lowered<TypedReg> {
        let object = self.object(node)?;
        self.read(&object)
    }

    /// Lowers a branch of `?:` to a number. A bit field is refused, since its type depends on the other branch.
    pub(super) fn branch(&mut self, node: &Node) -> Lowered<TypedReg> {
        let object = self.object(node)?;
        if object.bits.is_some() { unsupported("a bit field in `?:`") } else { self.read(&object) }
    }

    /// Reads a number, an enumerator or a pointer. An array decays to its address.
    pub(super) fn read(&mut self, object: &Object) -> Lowered<TypedReg> {
        let ty = match &object.ty.kind {
            TypeKind::Array(element, _) => return address_of(element, object),
            TypeKind::Pointer(target) | TypeKind::Reference(target) if target.space != Space::Generic => {
                return unsupported("a pointer that is bound to one kind of memory");
            }
            TypeKind::Reference(target) => Type::pointer(target.ty().clone(), Space::Generic),
            _ if scalar_of(&object.ty).is_some() && matches!(object.ty.size, 1 | 2 | 4 | 8) => object.ty.clone(),
            _ => return unsupported(&format!("a value of the type `{}`", object.ty.name)),
        };
        let (lowest, width) = object.bits.unwrap_or((0, ty.width()));
        let raw = match (object.place, object.bits) {
            (ObjectLocation::Number(reg), _) => return Ok(TypedReg { ty, reg }),
            (ObjectLocation::Bits(reg), _) => reg,
            (ObjectLocation::Memory(address, trusted), None) => self.load(address, ty.size as u8, trusted),
            // A bit field may be unaligned, so it is loaded byte by byte.
            (ObjectLocation::Memory(address, trusted), Some(_)) if lowest + width <= 64 => {
                let zero = self.fixed(0);
                (0..u64::from(lowest + width).div_ceil(8)).fold(zero, |all, byte| {
                    let address = self.apply_fixed(Op::Add, address, byte);
                    let part = self.load(address, 1, trusted);
                    let part = self.apply_fixed(Op::ShiftLeft, part, 8 * byte);
                    self.apply(Op::Or, all, part)
                })
            }
            _ => return unsupported("this bit field"),
        };
        let raw = if lowest > 0 { self.apply_fixed(Op::ShiftRight { signed: false }, raw, lowest.into()) } else { raw };
        let reg = self.decode(raw, &ty, width)?;
        // Integer promotion: a bit field that fits an `int` becomes one.
        Ok(TypedReg { ty: if object.bits.is_some() && width < 32 { integer(4, true) } else { ty }, reg })
    }

    pub(super) fn load(&mut self, address: Reg, size: u8, trusted: bool) -> Reg {
        self.apply(Op::Load { size, trusted }, address, self.active)
    }

    fn follow(&mut self, pointer: &Object) -> Lowered<Object> {
        let TypedReg { ty, reg } = self.read(pointer)?;
        match &ty.kind {
            TypeKind::Pointer(target) => Ok(Object::new(target.ty().clone(), ObjectLocation::Memory(reg, false))),
            _ => unsupported(&format!("an element of `{}`", ty.name)),
        }
    }

    pub(super) fn part(&mut self, whole: &Object, member: &Member) -> Lowered<Object> {
        let place = match whole.place {
            ObjectLocation::Memory(address, trusted) => {
                ObjectLocation::Memory(self.apply_fixed(Op::Add, address, member.offset), trusted)
            }
            ObjectLocation::Bits(reg) if whole.ty.size <= 8 => {
                ObjectLocation::Bits(self.apply_fixed(Op::ShiftRight { signed: false }, reg, 8 * member.offset))
            }
            ObjectLocation::Coordinates(triple) => ObjectLocation::Number(
                self.filter.push(FilterStep::Coordinate(Some((triple, (member.offset / 4) as u8)))),
            ),
            _ => return unsupported(&format!("a part of this `{}`", whole.ty.name)),
        };
        Ok(Object { ty: member.ty.clone(), place, bits: member.bits, is_within_const: whole.is_const() })
    }

    pub(super) fn member(&mut self, record: Object, name: &str) -> Lowered<Object> {
        let record = self.record(record)?;
        let member = record
            .ty
            .member(name)
            .ok_or_else(|| LowerError::NoMember { ty: record.ty.name.clone(), name: name.into() })?;
        if member.is_virtual {
            return unsupported("a member of a virtual base");
        }
        self.part(&record, &member)
    }

    /// `index` where it is below `length`. Any other thread is deferred, and gets 0.
    pub(super) fn bounded(&mut self, index: Reg, length: u64) -> Reg {
        let is_inside = self.apply_fixed(Op::Less { signed: false }, index, length);
        self.defer_unless(is_inside);
        self.apply(Op::Multiply, index, is_inside)
    }

    pub(super) fn element(&mut self, mut array: Object, index: Option<TypedReg>) -> Lowered<Object> {
        // This is `cuda::std::array` or `std::array`.
        if let Some(inner) = array.ty.member("__elems_").or_else(|| array.ty.member("_M_elems")) {
            array = self.part(&array, &inner)?;
        }
        let (first, length) = match (&array.ty.kind, array.place) {
            (TypeKind::Array(element, Some(length @ 2..)), ObjectLocation::Memory(..)) => (
                Object { is_within_const: array.is_const(), ..Object::new(element.clone(), array.place) },
                Some(*length),
            ),
            _ => (self.follow(&array)?, None),
        };
        let (Some(index), ObjectLocation::Memory(start, trusted)) = (index, first.place) else { return Ok(first) };
        if !index.is_integer() {
            return unsupported("an index that is no integer");
        }
        let index = length.map_or(index.reg, |length| self.bounded(index.reg, length));
        let offset = self.apply_fixed(Op::Multiply, index, first.ty.size);
        Ok(Object { place: ObjectLocation::Memory(self.apply(Op::Add, start, offset), trusted), ..first })
    }
}

fn address_of(ty: &Arc<Type>, object: &Object) -> Lowered<TypedReg> {
    match object.place {
        ObjectLocation::Memory(reg, _) if object.bits.is_none() => {
            Ok(TypedReg { ty: Type::pointer(ty.clone(), Space::Generic), reg })
        }
        _ => unsupported("the address of what is not in memory"),
    }
}
