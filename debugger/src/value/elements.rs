//! Reads all the numbers of an array, in large pieces.

use std::sync::Arc;

use super::{Value, scalar_of};
use crate::symbols::{Location, Scalar, ThreadContext, Type, TypeKind, Unavailable};
use crate::task::Cancelled;

/// How much is read at once. A piece stays in the processor's cache while it is used.
const PIECE: u64 = 4 << 20;
/// The largest array that is read whole, in bytes.
const MAX_BYTES: u64 = 256 << 30;
/// A gap of up to this many bytes is cheaper to read than to skip.
const MAX_GAP: u64 = 4096;

/// Why the elements of a value cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum ArrayError {
    #[error("Its elements are not available: {0}.")]
    Unavailable(#[from] Unavailable),
    #[error("It is not known how many elements this points at. Write `*pointer@length`.")]
    UnknownLength,
    #[error("A `{0:.200}` is no array, vector or view. For a pointer, write `*pointer@length`.")]
    NotArray(String),
    #[error("It is empty.")]
    Empty,
    #[error("Its elements are of type `{0:.200}`, and are no numbers. Cast a pointer to them, as in `*(float *)p@n`.")]
    NotNumbers(String),
    #[error("It is larger than the limit of 256 GiB.")]
    TooLarge,
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

#[derive(Debug, Clone, Copy)]
struct Dimension {
    length: u64,
    /// In bytes. A negative one has wrapped.
    stride: u64,
}

/// An array of numbers with any rank and any strides.
pub struct NumericArray {
    array: Value,
    pub(super) element: Arc<Type>,
    pub(super) scalar: Scalar,
    /// Outermost first.
    dimensions: Vec<Dimension>,
    /// Whether the first index varies fastest in memory, and so in the order of reading.
    pub(super) is_column_major: bool,
}

/// How many bytes an array spans. `None` if it has a negative stride or a wide gap.
fn dense_span(dimensions: &[Dimension], element: u64) -> Option<u64> {
    dimensions.iter().rev().try_fold(element, |inner, &Dimension { length, stride }| {
        (length <= 1 || stride <= inner + MAX_GAP).then_some(())?;
        inner.checked_add(stride.checked_mul(length - 1)?)
    })
}

/// Appends the elements of `source` to `packed`, without the gaps between them.
fn pack(source: &[u8], dimensions: &[Dimension], element: usize, packed: &mut Vec<u8>) {
    match dimensions {
        [] => packed.extend_from_slice(&source[..element]),
        [only] if only.stride == element as u64 => packed.extend_from_slice(&source[..only.length as usize * element]),
        [outer, inner @ ..] => {
            (0..outer.length).for_each(|index| pack(&source[(index * outer.stride) as usize..], inner, element, packed))
        }
    }
}

/// One pass over an array.
struct Reader<'a, E> {
    thread: &'a dyn ThreadContext,
    element: u64,
    raw: Vec<u8>,
    packed: Vec<u8>,
    visit: &'a mut dyn FnMut(&[u8]) -> Result<(), E>,
}

impl<E: From<ArrayError>> Reader<'_, E> {
    fn read(&mut self, location: &Location, dimensions: &[Dimension]) -> Result<(), E> {
        let size = dimensions.iter().map(|it| it.length).product::<u64>() * self.element;
        if let Some(span) = dense_span(dimensions, self.element).filter(|span| size.max(*span) <= PIECE) {
            self.raw.resize(span as usize, 0);
            location.read(self.thread, &mut self.raw).map_err(ArrayError::from)?;
            let follows = |next: u64, it: &Dimension| (it.length == 1 || it.stride == next).then_some(next * it.length);
            if dimensions.iter().rev().try_fold(self.element, follows).is_some() {
                return (self.visit)(&self.raw);
            }
            self.packed.clear();
            pack(&self.raw, dimensions, self.element as usize, &mut self.packed);
            return (self.visit)(&self.packed);
        }
        let (outer, inner) = dimensions.split_first().expect("one element is dense");
        let at = |index: u64| location.plus(index.wrapping_mul(outer.stride));
        if outer.length == 1 || dense_span(dimensions, self.element).is_none() {
            return (0..outer.length).try_for_each(|index| self.read(&at(index), inner));
        }
        let half = outer.length / 2;
        [(0, half), (half, outer.length - half)]
            .into_iter()
            .try_for_each(|(first, length)| self.read(&at(first), &[&[Dimension { length, ..*outer }], inner].concat()))
    }
}

impl NumericArray {
    /// The elements of an array, a vector or a view, or those from a pointer to the end of its allocation.
    pub fn of(value: &Value, thread: &dyn ThreadContext) -> Result<Self, ArrayError> {
        if let Some(why) = value.location.missing() {
            return Err(why.clone().into());
        }
        let array = match &value.ty.kind {
            TypeKind::Array(..) => value.clone(),
            TypeKind::Pointer(_) => value.elements_in_buffer(thread).ok_or(ArrayError::UnknownLength)?.0,
            _ => value.as_array(thread).ok_or_else(|| ArrayError::NotArray(value.ty.name.clone()))??,
        };
        let (mut dimensions, mut element) = (Vec::new(), array.clone());
        loop {
            // A `std::array` of them is laid out as a plain one.
            let plain = element
                .field("_M_elems")
                .or_else(|| element.field("__elems_"))
                .filter(|it| it.ty.size == element.ty.size);
            element = plain.unwrap_or(element);
            let TypeKind::Array(inner, length) = &element.ty.kind else { break };
            let stride = element.strides.first().copied().unwrap_or(inner.size);
            dimensions.push(Dimension { length: length.ok_or(ArrayError::UnknownLength)?, stride });
            element = element.element(0).expect("it is an array");
        }
        let scalar =
            scalar_of(&element.ty).filter(|_| element.ty.target().is_none() && (1..=16).contains(&element.ty.size));
        let scalar = scalar.ok_or_else(|| ArrayError::NotNumbers(element.ty.name.clone()))?;
        let size = dimensions.iter().try_fold(element.ty.size, |size, it| size.checked_mul(it.length));
        size.filter(|size| *size <= MAX_BYTES).ok_or(ArrayError::TooLarge)?;
        let mut strides = dimensions.iter().filter(|it| it.length > 1).map(|it| it.stride.cast_signed().unsigned_abs());
        let is_column_major = strides.next().zip(strides.next_back()).is_some_and(|(first, last)| first < last);
        Ok(Self { array, element: element.ty, scalar, dimensions, is_column_major })
    }

    /// The length of each dimension, outermost first.
    pub fn shape(&self) -> Vec<u64> {
        self.dimensions.iter().map(|it| it.length).collect()
    }

    /// How many numbers it has.
    pub fn count(&self) -> u64 {
        self.shape().iter().product()
    }

    fn reading_order(&self) -> Vec<Dimension> {
        let mut dimensions = self.dimensions.clone();
        if self.is_column_major {
            dimensions.reverse();
        }
        dimensions
    }

    /// Calls `visit` with the bytes of all elements, a piece at a time.
    pub(super) fn read<E: From<ArrayError>>(
        &self,
        thread: &dyn ThreadContext,
        visit: &mut dyn FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reader = Reader { thread, element: self.element.size, raw: Vec::new(), packed: Vec::new(), visit };
        if self.count() == 0 { Ok(()) } else { reader.read(&self.array.location, &self.reading_order()) }
    }

    /// The element at a position in the order of reading, and its subscript: `[3][17]`.
    pub(super) fn at(&self, mut position: u64) -> (Value, String) {
        let take = |it: &Dimension| {
            let index = position % it.length;
            position /= it.length;
            index
        };
        let mut indices: Vec<_> = self.reading_order().iter().rev().map(take).collect();
        if !self.is_column_major {
            indices.reverse();
        }
        let offsets = indices.iter().zip(&self.dimensions).map(|(index, it)| index.wrapping_mul(it.stride));
        let location = self.array.location.plus(offsets.fold(0, u64::wrapping_add));
        let value = Value { is_part: true, ..Value::new(self.element.clone(), location) };
        (value, indices.iter().map(|index| format!("[{index}]")).collect())
    }
}
