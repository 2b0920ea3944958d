//! Typed values and their formatting.
//!
//! A [`Value`] is a type and a location. Nothing is read until it is shown, so an array of any length costs nothing to
//! form.

mod display;
mod elements;
mod extended;
mod fingerprint;
mod library;
mod npy;
mod number;
mod objects;
mod parts;
mod plot;
mod reduce;
mod views;
mod write;

use std::sync::{Arc, LazyLock};

pub use display::{Format, Radix, display, display_as_element, try_display};
pub use elements::{ArrayError, NumericArray};
pub(crate) use library::{Collection, Contents, Entry, MAX_ENTRIES, word};
pub use npy::SaveError;
pub(crate) use npy::npy_header;
pub use number::{Number, scalar_of};
pub use objects::is_table_pointer;
pub use parts::Parts;
pub use plot::{Numbers, PlotError};
pub(crate) use reduce::Reduction;
pub(crate) use views::{DescribedViews, View, described_views, set_views};
pub use write::Writer;

use crate::ids::{Address, Dim3};
use crate::symbols::{
    Activation, Buffer, Location, Member, Pointee, Scalar, Slot, ThreadContext, Type, TypeKind, Unavailable, Variable,
};

static UNSIGNED: LazyLock<Arc<Type>> =
    LazyLock::new(|| Type::scalar("unsigned int", 4, Scalar::Integer { signed: false, character: false }));

/// A value of the program, as one thread sees it.
#[derive(Debug, Clone)]
pub struct Value {
    /// Its type.
    pub ty: Arc<Type>,
    /// Where it is.
    pub location: Location,
    /// For a bit field: its lowest bit and its width.
    pub bits: Option<(u32, u32)>,
    /// Whether it is a member or an element, which may share a register with its neighbours.
    is_part: bool,
    /// Whether it is a base of another object, and is shown as that base alone.
    pub is_base: bool,
    /// Whether it is a part of a `const` object, or a string literal. Its type does not say so.
    pub(crate) is_within_const: bool,
    /// For a strided array: the distance in bytes between elements, in each dimension.
    strides: Vec<u64>,
    /// What is shown after it, such as the index at which it was found.
    remark: Option<Arc<str>>,
}

impl Value {
    /// The value of type `ty` at `location`.
    pub fn new(ty: Arc<Type>, location: impl Into<Location>) -> Self {
        Self {
            ty,
            location: location.into(),
            bits: None,
            is_part: false,
            is_base: false,
            is_within_const: false,
            strides: Vec::new(),
            remark: None,
        }
    }

    /// A value with these bits and no location in the program.
    pub fn known(ty: Arc<Type>, bits: u128) -> Self {
        Self::new(ty, Slot::Known(bits.to_le_bytes().into()))
    }

    /// A number, converted to `ty`.
    pub fn number(ty: Arc<Type>, number: Number) -> Self {
        let bits = scalar_of(&ty).map_or(0, |scalar| number.encode(scalar, ty.width()));
        Self::known(ty, bits)
    }

    /// The same value, shown with `remark` after it.
    pub(crate) fn with_remark(self, remark: &str) -> Self {
        Self { remark: Some(remark.into()), ..self }
    }

    /// An `unsigned int`.
    pub fn unsigned(number: u32) -> Self {
        Self::known(UNSIGNED.clone(), number.into())
    }

    /// A `dim3`.
    pub fn dim3(dim: Dim3) -> Self {
        static DIM3: LazyLock<Arc<Type>> = LazyLock::new(|| {
            let member = |(name, offset)| Member::new(name, UNSIGNED.clone(), offset);
            Type::new("dim3", 12, TypeKind::Record([("x", 0), ("y", 4), ("z", 8)].map(member).into()))
        });
        let bits = u128::from(dim.x) | u128::from(dim.y) << 32 | u128::from(dim.z) << 64;
        Self::known(DIM3.clone(), bits)
    }

    /// The value of `variable` in `call`, a frame of `thread`.
    pub fn of(variable: &Variable, call: &Activation, thread: &dyn ThreadContext) -> Self {
        if let Some((closure, member)) = variable.capture.as_deref() {
            let object = Self::of(closure, call, thread).target(thread).unwrap_or(Err(Unavailable::OptimisedOut));
            return match object.map(|object| object.member(member)) {
                Err(why) => Self::new(variable.ty.clone(), Slot::Missing(why)),
                Ok(copy) if let (TypeKind::Record(_), Some(at)) = (&copy.ty.kind, copy.location.address()) => {
                    Self::known(Type::pointer(copy.ty.clone(), at.space), at.offset.into())
                }
                Ok(pointer) => pointer,
            };
        }
        let location = variable.locate(call, thread);
        let (Some(target), Some(address)) = (variable.aliased_target(), location.address()) else {
            return Self::new(variable.ty.clone(), location);
        };
        let target = Pointee::new(target.clone(), address.space);
        let kind = if matches!(variable.ty.kind, TypeKind::Reference(_)) {
            TypeKind::Reference(target)
        } else {
            TypeKind::Pointer(target)
        };
        Self::known(Arc::new(Type { kind, ..Type::clone(&variable.ty) }), address.offset.into())
    }

    /// The bits of a scalar, an enumeration or a pointer, and their width.
    pub fn raw(&self, thread: &dyn ThreadContext) -> Result<(u128, u32), Unavailable> {
        let (lowest, width) = self.bits.unwrap_or((0, self.ty.width()));
        let mut bytes = [0; 16];
        self.location.read(thread, &mut bytes[..(lowest + width).div_ceil(8) as usize])?;
        Ok((u128::from_le_bytes(bytes) >> lowest & u128::MAX >> (128 - width), width))
    }

    /// Dereferences a pointer or a reference. `None` for any other type.
    pub fn target(&self, thread: &dyn ThreadContext) -> Option<Result<Self, Unavailable>> {
        let (TypeKind::Pointer(target) | TypeKind::Reference(target)) = &self.ty.kind else { return None };
        let at = |(bits, _)| Slot::Memory(Address { space: target.space, offset: bits as u64 });
        Some(self.raw(thread).map(|raw| Self::new(target.ty().clone(), at(raw))))
    }

    /// For a pointer into a known buffer: its offset in the buffer, and the buffer.
    fn buffer(&self, thread: &dyn ThreadContext) -> Option<(u64, Buffer)> {
        let address =
            matches!(self.ty.kind, TypeKind::Pointer(_)).then(|| self.target(thread))??.ok()?.location.address()?;
        thread.buffer_at(address).map(|buffer| (address.offset - buffer.range.start, buffer))
    }

    /// For a pointer into a known buffer: the elements from there to the buffer's end, if there is more than one.
    pub fn elements_in_buffer(&self, thread: &dyn ThreadContext) -> Option<(Self, u64)> {
        let ((offset, Buffer { range, .. }), first) = (self.buffer(thread)?, self.target(thread)?.ok()?);
        let count = (range.end - range.start).checked_sub(offset)?.checked_div(first.ty.size)?;
        (count > 1 && !matches!(first.ty.kind, TypeKind::Opaque))
            .then(|| (Self::new(Type::array(first.ty, Some(count)), first.location), count))
    }

    /// One of a record's members.
    pub fn member(&self, member: &Member) -> Self {
        let value = Self::new(member.ty.clone(), self.location.plus(member.offset));
        Self { bits: member.bits, is_part: true, is_base: member.is_base, is_within_const: self.is_const(), ..value }
    }

    /// One of an array's elements. The index is not checked.
    pub fn element(&self, index: u64) -> Option<Self> {
        let TypeKind::Array(element, _) = &self.ty.kind else { return None };
        let (stride, inner) = self.strides.split_first().unwrap_or((&element.size, &[]));
        let location = self.location.plus(index.wrapping_mul(*stride));
        let element = Self::new(element.clone(), location);
        Some(Self { is_part: true, is_within_const: self.is_const(), strides: inner.into(), ..element })
    }

    /// Whether C++ would take it as `const`.
    pub(crate) fn is_const(&self) -> bool {
        self.is_within_const || self.ty.is_const()
    }

    fn is_null(&self) -> bool {
        self.location.address() == Some(Address { space: crate::ids::Space::Generic, offset: 0 })
    }
}
