//! Lowers calls of the program's functions. Each goes to the function that the debugger itself would call.

use std::convert::Infallible;
use std::sync::Arc;

use super::inlining::{Argument, Returned};
use super::numbers::TypedReg;
use super::objects::{Object, ObjectLocation};
use super::{LowerError, Lowered, Lowering, unsupported};
use crate::expr::calls::overloads::{self, CALL_OPERATOR, CallSite, Candidate, find_base, is_same_type};
use crate::expr::functions::{self, Function};
use crate::expr::groups;
use crate::expr::syntax::{Node, NodeKind};
use crate::ids::{Address, Space};
use crate::symbols::{Member, NullThread, Signature, Slot, Symbols, Type, TypeKind};
use crate::value::{Contents, Value, View};

/// An object of type `ty` that is all zeros, for what follows from its type alone.
fn blank(ty: &Arc<Type>) -> Value {
    Value::known(ty.clone(), 0)
}

/// Whether only its own methods give a type a meaning, and neither a library nor the description of a view.
pub(super) fn is_plain_class(ty: &Arc<Type>) -> bool {
    matches!(ty.kind, TypeKind::Record(_)) && blank(ty).contents(&NullThread).is_none()
}

pub(super) fn as_view(ty: &Arc<Type>) -> Option<View> {
    matches!(ty.kind, TypeKind::Record(_)).then(|| blank(ty).as_view(&NullThread))?
}

/// What overload resolution has to know of an argument.
fn stand_in(object: &Object, node: &Node) -> Value {
    let mut value = match (&node.kind, object.place) {
        (NodeKind::Literal(value), _) => return value.clone(),
        (_, ObjectLocation::Number(_)) => Value::known(object.ty.clone(), 1),
        _ => Value::new(object.ty.clone(), Slot::Memory(Address::generic(0))),
    };
    (value.bits, value.is_within_const) = (object.bits, object.is_within_const);
    value
}

impl<'a> Lowering<'a> {
    /// The module's functions, and the name of the one that the condition is in.
    fn calling_code(&self) -> Lowered<(&'a Symbols, String)> {
        let code = self.surroundings.code().map(|code| (code.symbols, code.function));
        code.map_or_else(|| unsupported("calls"), Ok)
    }

    fn methods(&self, class: &Arc<Type>, name: &str) -> Lowered<Vec<Candidate>> {
        let mut no_overriders = |_: &Arc<Type>, _| Ok::<_, Infallible>(Vec::new());
        let Ok(found) = overloads::methods(self.calling_code()?.0, (class, 0), name, &mut no_overriders);
        Ok(found)
    }

    /// Whether a view of the user's has code for a method, which knows better than its description does.
    fn has_own_method(&self, view: &Arc<Type>, name: &str) -> Lowered<bool> {
        let compiled = self.calling_code()?.0.cubin().functions();
        let has_code = |method: &Candidate| compiled.iter().any(|it| *it.name == method.function.symbol);
        Ok(view.class.as_ref().is_some_and(|class| !class.is_librarys())
            && self.methods(view, name)?.iter().any(has_code))
    }

    /// Whether `written(...)` means a function that the expression language has built in.
    pub(super) fn is_built_in(&self, written: &str) -> bool {
        let name = functions::bare(written);
        let is_users = |(symbols, _): (&Symbols, _)| symbols.functions_named(written).iter().any(Signature::is_users);
        let is_hidden = || self.calling_code().is_ok_and(is_users) || self.surroundings.resolve(written).is_ok();
        let exists = Function::named(name).is_some() || functions::reduction(name).is_some() || written == "len";
        functions::is_basic(name) || exists && !is_hidden()
    }

    /// `name(arguments)`: a variable that can be called, or else a method of `this`, or else any other function.
    pub(super) fn call_named(&mut self, name: &str, arguments: &[Node]) -> Lowered<Object> {
        let unless_unknown = |found| match found {
            Err(LowerError::UnknownName(_)) => Ok(None),
            found => found.map(Some),
        };
        if let Some(variable) = unless_unknown(self.named(name))? {
            return self.call_object(variable, arguments);
        }
        let checkpoint = self.checkpoint();
        if let Some(this) = unless_unknown(self.named("this"))? {
            let this = self.record(this)?;
            if !self.methods(&this.ty, name)?.is_empty() {
                return self.call_on(this, name, arguments);
            }
        }
        self.roll_back(checkpoint);
        let candidates = overloads::free_functions(self.calling_code()?.0, name);
        self.invoke(name, &candidates, None, arguments)
    }

    /// `callee(arguments)`.
    pub(super) fn call_object(&mut self, callee: Object, arguments: &[Node]) -> Lowered<Object> {
        let callee = self.referent(callee)?;
        match callee.ty.kind {
            _ if as_view(&callee.ty).is_some_and(|it| it.is_indexed_by_call) => self.view_element(&callee, arguments),
            TypeKind::Record(_) => self.call_on(callee, CALL_OPERATOR, arguments),
            _ => unsupported(&format!("a call of a `{}`", callee.ty.name)),
        }
    }

    /// `record.name(arguments)`, or the same with `->`.
    pub(super) fn call_method(
        &mut self,
        (record, is_arrow): (&Node, bool),
        name: &str,
        arguments: &[Node],
    ) -> Lowered<Object> {
        let object = self.object(record)?;
        if is_arrow && object.ty.target().is_none() {
            return unsupported("`->` on an object");
        }
        let object = self.record(object)?;
        let is_group = || matches!(blank(&object.ty).contents(&NullThread), Some(Contents::Group(_)));
        match object.ty.member(name).filter(|member| !member.is_base) {
            _ if let Some(query) = groups::method(&object.ty, name).filter(|_| arguments.is_empty() && is_group()) => {
                self.object(&query.node)
            }
            None if as_view(&object.ty).is_some() => match self.has_own_method(&object.ty, name)? {
                true => self.call_on(object, name, arguments),
                false => self.view_method(&object, name, arguments),
            },
            _ if !is_plain_class(&object.ty) => unsupported(&format!("the methods of `{:.80}`", object.ty.name)),
            Some(member) => self.part(&object, &member).and_then(|member| self.call_object(member, arguments)),
            None => self.call_on(object, name, arguments),
        }
    }

    pub(super) fn call_on(&mut self, object: Object, name: &str, arguments: &[Node]) -> Lowered<Object> {
        if object.ty.member("__vptr").is_some() {
            return unsupported("the methods of a class that has virtual ones");
        }
        self.invoke(name, &self.methods(&object.ty, name)?, Some(object), arguments)
    }

    fn invoke(
        &mut self,
        name: &str,
        candidates: &[Candidate],
        object: Option<Object>,
        nodes: &[Node],
    ) -> Lowered<Object> {
        let ((symbols, from), refused) = (self.calling_code()?, || unsupported(&format!("this call of `{name}`")));
        let operands = nodes.iter().map(|node| self.object(node)).collect::<Lowered<Vec<_>>>()?;
        let values: Vec<_> = operands.iter().zip(nodes).map(|(operand, node)| stand_in(operand, node)).collect();
        let is_object_const = object.as_ref().is_some_and(Object::is_const);
        let site = CallSite { name, from: &from, is_object_const, arguments: &Vec::from_iter(&values) };
        let Ok(Candidate { function, object_offset, .. }) = overloads::best(symbols, &site, candidates) else {
            return refused();
        };
        if function.result_argument.is_some() || !function.copied.is_empty() {
            return refused();
        }
        let mut arguments = Vec::new();
        if let Some((object, class)) = object.zip(function.class.as_ref()) {
            arguments.push(Argument::Reference(self.base(&object, class, *object_offset)?));
        }
        for (operand, ty) in operands.into_iter().zip(&function.parameters) {
            arguments.push(self.argument(symbols, operand, ty)?);
        }
        let ty = function.result.clone();
        Ok(match self.inline(function, arguments)? {
            Returned::Number(reg) => Object::new(ty, ObjectLocation::Number(reg)),
            Returned::Bits(reg) => Object::new(ty, ObjectLocation::Bits(reg)),
        })
    }

    fn base(&mut self, object: &Object, class: &Arc<Type>, offset: u64) -> Lowered<Object> {
        self.part(object, &Member::new("", class.clone(), offset))
    }

    /// Converts an operand that overload resolution has accepted for a parameter of type `to`.
    fn argument(&mut self, symbols: &Symbols, operand: Object, to: &Arc<Type>) -> Lowered<Argument> {
        let class = to.target().filter(|_| matches!(to.kind, TypeKind::Reference(_))).unwrap_or(to);
        let object = match (find_base(symbols, &operand.ty, class), &to.kind) {
            (Some((offset, _)), _) => self.base(&operand, class, offset)?,
            (None, TypeKind::Reference(_)) if !operand.is_bit_field() && is_same_type(symbols, &operand.ty, class) => {
                operand
            }
            (None, TypeKind::Pointer(target)) => {
                let TypedReg { ty, reg } = self.read(&operand)?;
                let shift = ty.target().and_then(|from| find_base(symbols, from, target.ty()));
                if shift.is_some_and(|(offset, _)| offset != 0) || target.space != Space::Generic {
                    return unsupported("a cast between a class and its base");
                }
                TypedReg { ty: to.clone(), reg }.into()
            }
            (None, _) => self.read(&operand).and_then(|number| self.convert(&number, class))?.into(),
        };
        Ok(if Arc::ptr_eq(class, to) { Argument::Value(object) } else { Argument::Reference(object) })
    }
}
