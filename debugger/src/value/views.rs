//! View types: classes that stand for an array of any rank, with a shape and strides of their own.
//!
//! Which classes those are is a setting, and their descriptions are expressions. Expressions are evaluated above this
//! module, so the setting is handed down to it, once for the engine's thread.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use super::Value;
use crate::symbols::{Piece, Slot, ThreadContext, Type, TypeKind, Unavailable};

/// What a description makes of one object.
pub(crate) struct View {
    pub elements: Result<Value, Unavailable>,
    /// Whether `object(i, j)` is the element `[i][j]`.
    pub is_indexed_by_call: bool,
}

/// The descriptions of view types.
pub(crate) trait DescribedViews: Any {
    /// The view that `object` is, if its type is described.
    fn view(&self, object: &Value, thread: &dyn ThreadContext) -> Option<View>;
}

thread_local! {
    static VIEWS: RefCell<Option<Rc<dyn DescribedViews>>> = const { RefCell::new(None) };
}

/// Sets the descriptions for all values of this thread.
pub(crate) fn set_views(views: Rc<dyn DescribedViews>) {
    VIEWS.set(Some(views));
}

pub(crate) fn described_views() -> Option<Rc<dyn DescribedViews>> {
    VIEWS.with_borrow(Clone::clone)
}

impl Value {
    /// What its description makes of it, if it has one.
    pub(crate) fn as_view(&self, thread: &dyn ThreadContext) -> Option<View> {
        described_views()?.view(self, thread)
    }

    /// Whether it is the array of a view, or a row of one.
    pub(crate) fn is_strided(&self) -> bool {
        !self.strides.is_empty()
    }

    /// Its shape, if it is a tile of Triton's, or a row of one.
    pub(crate) fn tile_shape(&self) -> Option<Vec<u64>> {
        matches!(*self.location.0, [Piece { slot: Slot::Gathered(_), .. }]).then_some(())?;
        let (mut ty, mut shape) = (&self.ty, Vec::new());
        while let TypeKind::Array(inner, Some(length)) = &ty.kind {
            shape.push(*length);
            ty = inner;
        }
        Some(shape).filter(|shape| !shape.is_empty())
    }

    /// How many indices lead to one of an array's own elements. Only a view takes more than one.
    pub(crate) fn rank(&self) -> usize {
        self.strides.len().max(1)
    }

    /// For the array of a view: how many elements apart the neighbours in one dimension are.
    pub(crate) fn stride(&self, dimension: usize) -> Option<u64> {
        let element = std::iter::successors(Some(self.clone()), |outer| outer.element(0)).nth(self.rank())?;
        self.strides.get(dimension)?.cast_signed().checked_div(element.ty.size.cast_signed()).map(i64::cast_unsigned)
    }

    /// The array that starts with this element. Each dimension has its length, and its stride in bytes.
    pub(crate) fn strided(self, dimensions: &[(u64, u64)]) -> Self {
        let ty = dimensions.iter().rev().fold(self.ty, |inner, (length, _)| Type::array(inner, Some(*length)));
        Self { strides: dimensions.iter().map(|(_, stride)| *stride).collect(), ..Self::new(ty, self.location) }
    }

    /// Whether its elements, if it has any, are contiguous in memory.
    pub(crate) fn is_contiguous(&self) -> bool {
        let inner = std::iter::successors(self.element(0), |outer| outer.element(0));
        self.strides.iter().zip(inner).all(|(stride, element)| *stride == element.ty.size)
    }
}
