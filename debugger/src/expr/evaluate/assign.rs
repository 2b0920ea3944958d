//! Assignment.

use super::{EvalResult, Evaluator, Operand, unreadable};
use crate::expr::syntax::Node;
use crate::expr::{Error, ErrorKind, Query, Scope, Span};
use crate::ids::{Address, Space};
use crate::symbols::TypeKind;
use crate::task::Task;
use crate::value::{Number, scalar_of};

/// The largest record or array that one assignment copies, in bytes.
const MAX_COPY: u64 = 1 << 20;

impl Query {
    /// Performs an assignment and returns its left side. Any other expression is only evaluated.
    pub fn run<S: Scope>(&self, scope: &S, task: &dyn Task) -> EvalResult<Operand<S>> {
        let evaluator = Evaluator { task, ..Evaluator::new(scope) };
        let target = evaluator.whole(&self.node)?;
        if let Some((operator, source)) = &self.assigned {
            evaluator.assign((&target, &self.node.span), operator, source)?;
        }
        Ok(target)
    }

    /// Evaluates this expression in `scope`, and assigns the result to `target`.
    pub fn assign_to<S: Scope>(&self, target: &Operand<S>, scope: &S) -> EvalResult<()> {
        let evaluator = Evaluator::new(scope);
        match target.value.ty.kind {
            TypeKind::Reference(_) => self.assign_to(&evaluator.follow(target.clone(), &self.span)?, scope),
            _ => evaluator.assign((target, &self.span), "", &self.node),
        }
    }
}

impl<S: Scope> Evaluator<'_, S> {
    fn assign(&self, (target, span): (&Operand<S>, &Span), operator: &str, node: &Node) -> EvalResult<()> {
        let (mut source, ty) = (self.operand(node)?, &target.value.ty);
        if !operator.is_empty() {
            source = self.binary(operator, (target.clone(), span), (source, &node.span))?;
        }
        let stored = if scalar_of(ty).is_some() {
            let typed = self.read(&source, &node.span)?;
            let number = match (&ty.kind, &typed.ty.kind) {
                (TypeKind::Pointer(to), TypeKind::Pointer(from))
                    if to.space != from.space && !(to.space.is_flat() && from.space.is_flat()) =>
                {
                    let address = Address { space: from.space, offset: typed.number.integer() as u64 };
                    let converted = match source.scope.resolve(address) {
                        _ if to.space == Space::Generic => source.scope.generic_pointer(address),
                        resolved => (resolved.space == to.space).then_some(resolved.offset),
                    };
                    let refusal = || {
                        let space = source.scope.resolve(address).space;
                        Error::new(&node.span, ErrorKind::AssignedSpace(space))
                    };
                    Number::Unsigned(converted.ok_or_else(refusal)?.into())
                }
                _ => typed.number,
            };
            target.value.store_number(&target.scope, number)
        } else {
            let source = self.cast(ty, source, &node.span)?;
            if ty.size > MAX_COPY {
                return Err(Error::new(span, ErrorKind::AssignmentTooLarge));
            }
            let mut bytes = vec![0; ty.size as usize];
            source.value.location.read(&source.scope, &mut bytes).map_err(|why| unreadable(&node.span, why))?;
            target.value.store(&target.scope, &bytes)
        };
        stored.map_err(|why| Error::new(span, ErrorKind::NotStored(why)))
    }
}
