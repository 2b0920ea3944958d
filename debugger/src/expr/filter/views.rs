//! Lowers the elements and the sizes of views that have a description.

use super::numbers::TypedReg;
use super::objects::{Object, ObjectLocation};
use super::{Lowered, Lowering, Op, Reg, unsupported};
use crate::expr::builtin::integer;
use crate::expr::syntax::{Node, NodeKind};
use crate::expr::views::{self, Formula, Formulas, MAX_EXTENT};
use crate::symbols::{Member, NullThread};

impl Lowering<'_> {
    fn formula(&mut self, view: &Object, all: &Formulas, formula: &Formula) -> Lowered<Object> {
        let long = |reg| TypedReg { ty: integer(8, true), reg }.into();
        match formula {
            Formula::Known(number) => Ok(long(self.fixed(*number as u64))),
            Formula::Member(part) => match part.location.address() {
                Some(at) => self.part(view, &Member { bits: part.bits, ..Member::new("", part.ty.clone(), at.offset) }),
                None => unsupported("this view"),
            },
            Formula::Product(both) => {
                let (one, other) = (self.size(view, all, &both[0])?, self.size(view, all, &both[1])?);
                Ok(long(self.apply(Op::Multiply, one, other)))
            }
            Formula::Query(query) => {
                let mut bound = Vec::new();
                for (name, _) in query.names() {
                    let object = match all.captures.iter().find(|(own, _)| *own == name) {
                        Some((_, capture)) => long(self.size(view, all, capture)?),
                        None => self.member(view.clone(), name)?,
                    };
                    bound.push((name.into(), object));
                }
                self.bound = bound;
                let object = self.object(&query.node);
                self.bound.clear();
                object
            }
        }
    }

    fn size(&mut self, view: &Object, all: &Formulas, formula: &Formula) -> Lowered<Reg> {
        let number = self.formula(view, all, formula).and_then(|object| self.read(&object))?;
        if number.is_integer() { Ok(number.reg) } else { unsupported("this view") }
    }

    /// The length of each dimension. A view with an impossible one is left to the debugger.
    fn shape(&mut self, view: &Object, all: &Formulas) -> Lowered<Vec<Reg>> {
        let extent = |formula| self.size(view, all, formula).map(|extent| self.bounded(extent, MAX_EXTENT as u64));
        all.shape.iter().map(extent).collect()
    }

    fn with_formulas(view: &Object, lower: impl FnOnce(&Formulas) -> Lowered<Object>) -> Lowered<Object> {
        views::with_formulas(&view.ty, lower).unwrap_or_else(|| unsupported("this view"))
    }

    /// The element that has one index for each dimension.
    pub(super) fn view_element(&mut self, view: &Object, indices: &[Node]) -> Lowered<Object> {
        let indices = indices.iter().map(|node| self.number(node)).collect::<Lowered<Vec<_>>>()?;
        Self::with_formulas(view, |all| {
            let first = self.formula(view, all, &all.data).and_then(|data| self.element(data, None))?;
            let fits = indices.len() == all.shape.len() && indices.iter().all(TypedReg::is_integer);
            let (ObjectLocation::Memory(mut address, _), true) = (first.place, fits) else {
                return unsupported("these indices of a view");
            };
            for ((index, extent), stride) in indices.iter().zip(self.shape(view, all)?).zip(&all.strides) {
                let is_inside = self.apply(Op::Less { signed: false }, index.reg, extent);
                self.defer_unless(is_inside);
                let stride = self.size(view, all, stride)?;
                let offset = self.apply(Op::Multiply, index.reg, stride);
                let bytes =
                    self.apply_fixed(Op::Multiply, offset, if all.strides_in_bytes { 1 } else { first.ty.size });
                address = self.apply(Op::Add, address, bytes);
            }
            Ok(Object::new(first.ty, ObjectLocation::Memory(address, false)))
        })
    }

    /// `view.size()` or `view.extent(1)`.
    pub(super) fn view_method(&mut self, view: &Object, name: &str, arguments: &[Node]) -> Lowered<Object> {
        Self::with_formulas(view, |all| {
            let (shape, one) = (self.shape(view, all)?, self.fixed(1));
            let size = match (name, arguments) {
                ("size", []) if !shape.is_empty() => {
                    Some(shape.iter().fold(one, |product, extent| self.apply(Op::Multiply, product, *extent)))
                }
                ("extent", [Node { kind: NodeKind::Literal(which), .. }]) => {
                    which.raw(&NullThread).ok().and_then(|(index, _)| shape.get(usize::try_from(index).ok()?).copied())
                }
                _ => None,
            };
            let size = size.map(|reg| TypedReg { ty: integer(8, false), reg }.into());
            size.map_or_else(|| unsupported(&format!("`{name}` of a view")), Ok)
        })
    }
}
