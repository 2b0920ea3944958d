//! Calls by name: of a built-in function, or else of the program's own.

use super::{EvalResult, Evaluator, Operand};
use crate::expr::functions::{self, Function};
use crate::expr::syntax::Node;
use crate::expr::{CallError, Error, ErrorKind, Scope, Span};
use crate::symbols::{Signature, TypeKind};
use crate::value::{NumericArray, Reduction, Value, scalar_of};

impl<S: Scope> Evaluator<'_, S> {
    /// Whether the user's own code gives `name` a meaning, which then hides a built-in function.
    fn is_users_name(&self, name: &str) -> bool {
        let caller = self.scope.caller().filter(|caller| caller.calling_function().is_ok());
        caller.is_some_and(|it| {
            it.functions_named(name).iter().any(Signature::is_users) || self.scope.lookup(name).is_ok()
        })
    }

    /// `written(arguments)`.
    pub(super) fn call(&self, written: &str, arguments: &[Node], span: &Span) -> EvalResult<Operand<S>> {
        let name = functions::bare(written);
        let (function, reduction) = (Function::named(name), functions::reduction(name));
        let is_built_in = function.is_some() || reduction.is_some() || written == "len";
        let is_fixed = functions::is_basic(name) && self.scope.caller().is_none_or(|it| it.has_probes());
        // A variable called `sum` is common, and cannot be called.
        let own = (!is_built_in || !is_fixed && self.is_users_name(written))
            .then(|| self.call_named(written, arguments, span));
        let own = match own {
            Some(Err(why)) if is_built_in && why.kind.is_no_such_function() => Some(why),
            Some(result) => return result,
            None => None,
        };
        if let ("len", [array]) = (written, arguments) {
            return match own {
                Some(why) if matches!(why.kind, ErrorKind::Call(CallError::NoOverload { .. })) => Err(why),
                _ => self.method((array, false), "size", &[], span),
            };
        }
        // Within a pass over tiles, `isnan` and the like are for the present element.
        let is_elementwise = self.elements.is_some() && reduction.is_some_and(Reduction::is_test);
        let takes_whole = reduction.is_some() && arguments.len() == 1 && !is_elementwise;
        let operand = |node| if takes_whole { self.whole(node) } else { self.operand(node) };
        let operands = arguments.iter().map(operand).collect::<EvalResult<Vec<_>>>()?;
        let is_number = |operand: &Operand<S>| {
            scalar_of(&operand.value.ty).is_some() && !matches!(operand.value.ty.kind, TypeKind::Pointer(_))
                || is_elementwise && operand.value.tile_shape().is_some()
        };
        match (function, reduction, &operands[..]) {
            (function, Some(reduction), [array]) if function.is_none() || !is_number(array) => {
                self.reduce(reduction, array.clone(), &arguments[0].span)
            }
            (Some(function), ..) => {
                let numbers = operands.iter().zip(arguments).map(|(operand, node)| self.read(operand, &node.span));
                let value = function.call(name, &numbers.collect::<EvalResult<Vec<_>>>()?);
                Ok(self.in_scope(value.map_err(|why| Error::new(span, why))?))
            }
            (None, ..) => Err(own.unwrap_or_else(|| Error::new(span, ErrorKind::ArgumentCount(name.into(), 1)))),
        }
    }

    fn reduce(
        &self,
        reduction: Reduction,
        Operand { value, scope }: Operand<S>,
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        let reduced = match self.reads {
            true => NumericArray::of(&value, &scope).and_then(|array| array.reduce(reduction, &scope, self.task)),
            false => NumericArray::of(&value, &scope).map(|array| Value::known(array.result_type(reduction), 0)),
        };
        Ok(Operand { value: reduced.map_err(|why| Error::new(span, why))?, scope })
    }
}
