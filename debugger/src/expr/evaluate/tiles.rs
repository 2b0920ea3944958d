//! Expressions over Triton's tiles, which are evaluated element by element.
//!
//! An expression is first tried as it is. Where that needs a tile as a number, it is evaluated again for each element
//! of the shape that all such tiles broadcast to.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::{EvalResult, Evaluator, Operand};
use crate::expr::syntax::{Node, Query};
use crate::expr::{Error, ErrorKind, Scope, Span};
use crate::symbols::{Slot, Type};
use crate::text::grouped;
use crate::value::Value;

/// The most elements that Triton allows a tile.
const MAX_ELEMENTS: u64 = 1 << 20;

/// One pass over the elements of a shape.
pub(super) struct Elements<S> {
    shape: Vec<u64>,
    position: Cell<u64>,
    /// How often an element has been taken from a tile.
    taken: Cell<u64>,
    /// The values of the nodes that have taken none.
    invariant: RefCell<HashMap<*const Node, Operand<S>>>,
}

fn indices(shape: &[u64], mut position: u64) -> Vec<u64> {
    let take = |length: &u64| {
        let index = position % length;
        position /= length;
        index
    };
    let mut indices: Vec<_> = shape.iter().rev().map(take).collect();
    indices.reverse();
    indices
}

/// The shape that two broadcast to, by NumPy's rule.
fn broadcast(one: &[u64], other: &[u64]) -> Option<Vec<u64>> {
    let (mut shape, shorter) = if one.len() < other.len() { (other.to_vec(), one) } else { (one.to_vec(), other) };
    for (own, length) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        (*own == *length || *own == 1 || *length == 1).then(|| *own = *length.max(own))?;
    }
    Some(shape).filter(|shape| shape.iter().product::<u64>() <= MAX_ELEMENTS)
}

impl<S: Scope> Elements<S> {
    /// The value of `node`, which is evaluated only once if it is the same for all elements.
    pub fn remember(&self, node: &Node, evaluate: impl FnOnce() -> EvalResult<Operand<S>>) -> EvalResult<Operand<S>> {
        if let Some(known) = self.invariant.borrow().get(&std::ptr::from_ref(node)) {
            return Ok(known.clone());
        }
        let (before, operand) = (self.taken.get(), evaluate()?);
        if before == self.taken.get() {
            self.invariant.borrow_mut().insert(node, operand.clone());
        }
        Ok(operand)
    }
}

impl<S: Scope> Evaluator<'_, S> {
    /// The present element of a tile. Any other operand is unchanged.
    pub(super) fn present(&self, operand: Operand<S>, span: &Span) -> EvalResult<Operand<S>> {
        let Some(shape) = operand.value.tile_shape() else { return Ok(operand) };
        let fits = |elements: &&Elements<S>| broadcast(&elements.shape, &shape).as_ref() == Some(&elements.shape);
        let all = match self.elements.filter(fits) {
            Some(elements) => {
                elements.taken.set(elements.taken.get() + 1);
                indices(&elements.shape, elements.position.get())
            }
            None if !self.reads => vec![0; shape.len()],
            None => return Err(Error::new(span, ErrorKind::Tile(shape))),
        };
        let own = all[all.len() - shape.len()..].iter().zip(&shape);
        let value =
            own.fold(operand.value, |outer, (index, length)| outer.element(index % length).expect("it is an array"));
        Ok(Operand { value, ..operand })
    }

    /// What `each` gives for every element, and their shape. That starts as `shape`, and grows as tiles need it to.
    fn for_elements<T>(
        &self,
        mut shape: Vec<u64>,
        each: impl Fn(&Evaluator<S>) -> EvalResult<T>,
    ) -> EvalResult<(Vec<u64>, Vec<T>)> {
        loop {
            let (position, taken, invariant) = Default::default();
            let elements = Elements { shape, position, taken, invariant };
            let evaluator = Evaluator { elements: Some(&elements), ..*self };
            let results = (0..elements.shape.iter().product()).map(|position| {
                elements.position.set(position);
                each(&evaluator)
            });
            shape = match results.collect() {
                Err(Error { kind: ErrorKind::Tile(own), span }) => broadcast(&elements.shape, &own)
                    .filter(|grown| *grown != elements.shape)
                    .ok_or_else(|| Error::new(&span, ErrorKind::TileShapes(elements.shape, own)))?,
                results => return Ok((elements.shape, results?)),
            };
        }
    }

    /// Evaluates a node. If it computes with tiles, so is the result one.
    pub(super) fn whole(&self, node: &Node) -> EvalResult<Operand<S>> {
        let shape = match (Evaluator { elements: None, ..*self }).operand(node) {
            Err(Error { kind: ErrorKind::Tile(shape), .. }) => shape,
            other => return other,
        };
        let (shape, numbers) = self.for_elements(shape, |evaluator| evaluator.number(node))?;
        let (element, mut bytes) = (numbers[0].ty.clone(), Vec::new());
        for typed in numbers {
            let raw = Value::number(element.clone(), typed.number).raw(self.scope).map_or(0, |(bits, _)| bits);
            bytes.extend(&raw.to_le_bytes()[..element.width() as usize / 8]);
        }
        let ty = shape.iter().rev().fold(element, |inner, length| Type::array(inner, Some(*length)));
        Ok(self.in_scope(Value::new(ty, Slot::Gathered(bytes.into()))))
    }
}

/// The elements for which a condition holds.
pub(crate) struct Matches {
    shape: Vec<u64>,
    holds: Vec<bool>,
}

impl Matches {
    pub fn any(&self) -> bool {
        self.holds.contains(&true)
    }

    /// Such as `for 2 of 256 elements, the first at [5]`, if the condition is over a tile.
    pub fn describe(&self) -> Option<String> {
        let first = self.holds.iter().position(|holds| *holds).filter(|_| !self.shape.is_empty())?;
        let at: String = indices(&self.shape, first as u64).iter().map(|index| format!("[{index}]")).collect();
        let [count, all] = [self.holds.iter().filter(|holds| **holds).count(), self.holds.len()].map(|it| it as u64);
        Some(format!("for {} of {} elements, the first at {at}", grouped(count), grouped(all)))
    }
}

impl Query {
    /// Evaluates the expression as a condition in a Triton program.
    pub(crate) fn matches<S: Scope>(&self, scope: &S) -> EvalResult<Matches> {
        let each = |evaluator: &Evaluator<S>| evaluator.is_true(&self.node);
        Evaluator::new(scope).for_elements(Vec::new(), each).map(|(shape, holds)| Matches { shape, holds })
    }
}
