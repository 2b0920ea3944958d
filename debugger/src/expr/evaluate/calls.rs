//! Calls of the program's functions: finding the candidates, and converting the arguments.

use std::sync::Arc;

use super::{EvalResult, Evaluator, Operand, is_narrow, unreadable};
use crate::expr::calls::overloads::{self, CALL_OPERATOR, CallSite, Candidate, find_base, is_same_type};
use crate::expr::calls::{CallArgument, CallError, Caller};
use crate::expr::syntax::Node;
use crate::expr::{Error, ErrorKind, LookupError, Scope, Span};
use crate::ids::{Address, Space};
use crate::symbols::{Type, TypeKind};
use crate::value::{Number, Value};

/// The largest object that is passed by value, in bytes.
const MAX_ARGUMENT: u64 = 64 << 10;

/// What a call is made on.
struct Callee<'a, S> {
    name: &'a str,
    candidates: Vec<Candidate>,
    object: Option<Operand<S>>,
    /// Whether the object may be another thread's, in which the call is then made.
    is_in_other_thread: bool,
}

impl<S: Scope> Evaluator<'_, S> {
    fn caller<'s>(scope: &'s S, span: &Span) -> EvalResult<&'s dyn Caller> {
        let caller = scope.caller().ok_or_else(|| Error::new(span, CallError::NotHere))?;
        caller.calling_function().map(|_| caller).map_err(|why| Error::new(span, why))
    }

    /// The methods called `name` of an object's class, and those of its bases.
    fn methods(&self, Operand { value, scope }: &Operand<S>, name: &str, span: &Span) -> EvalResult<Vec<Candidate>> {
        let caller = Self::caller(scope, span)?;
        let mut overriders = |class: &Arc<Type>, offset| {
            caller.overriders(&Value::new(class.clone(), value.location.plus(offset)), name, self.reads)
        };
        overloads::methods(caller, (&value.ty, 0), name, &mut overriders).map_err(|why| Error::new(span, why))
    }

    /// `object.name(arguments)`, where `node` is the expression of the object.
    pub(super) fn call_method(
        &self,
        (object, node): (Operand<S>, &Node),
        name: &str,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        if let Some(member) = object.value.ty.member(name).filter(|member| !member.is_base) {
            let member = Operand { value: object.value.member(&member), scope: object.scope };
            return self.call_value(member, node.has_at(), arguments, span);
        }
        self.call_on(object, node.has_at(), name, arguments, span)
    }

    fn call_on(
        &self,
        object: Operand<S>,
        is_in_other_thread: bool,
        name: &str,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        if let Some(why) =
            object.value.location.missing().filter(|_| matches!(object.value.ty.kind, TypeKind::Reference(_)))
        {
            return Err(unreadable(span, why.clone()));
        }
        let Operand { value, scope } = object;
        // Like a data member, a method may be in a virtual base or in the dynamic type.
        let others = std::iter::once_with(|| value.virtual_bases(&scope).into_iter().chain(value.most_derived(&scope)));
        for value in [value.clone()].into_iter().chain(others.flatten()) {
            let object = Operand { value, scope: scope.clone() };
            let candidates = self.methods(&object, name, span)?;
            if !candidates.is_empty() {
                let callee = Callee { name, candidates, object: Some(object), is_in_other_thread };
                return self.invoke(callee, arguments, span);
            }
        }
        let class = value.ty.name.trim_start_matches("const ");
        Err(Error::new(span, CallError::NeverCompiled(format!("{class}::{name}"))))
    }

    /// Calls a function object, or the function that a pointer points at.
    pub(super) fn call_value(
        &self,
        callee: Operand<S>,
        is_in_other_thread: bool,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        let is_reference = matches!(callee.value.ty.kind, TypeKind::Reference(_));
        let callee = if is_reference { self.follow(callee, span)? } else { callee };
        if matches!(callee.value.ty.kind, TypeKind::Record(_)) {
            // The description of a view needs no code, but a view's own operator may take other arguments too.
            let call = || self.call_on(callee.clone(), is_in_other_thread, CALL_OPERATOR, arguments, span);
            return match self.view_element(&callee, arguments, span) {
                Some(Err(why)) if matches!(why.kind, ErrorKind::IndexCount(_) | ErrorKind::NotNumber { .. }) => {
                    call().or(Err(why))
                }
                Some(element) => element,
                None => call(),
            };
        }
        let (ty, caller) = (&callee.value.ty, Self::caller(&callee.scope, span)?);
        let address = match callee.value.location.address() {
            Some(address) if ty.is_function() => address.offset,
            _ if ty.target().is_some_and(|target| target.is_function()) => {
                callee.value.raw(&callee.scope).map_err(|why| unreadable(span, why))?.0 as u64
            }
            _ => return Err(Error::new(span, CallError::NotCallable(ty.name.clone()))),
        };
        let function = caller.function_at(address).filter(|it| it.class.is_none());
        let function = function.ok_or_else(|| Error::new(span, CallError::BadPointer(address)))?;
        let (name, candidates) = (&function.name.clone(), vec![function.into()]);
        self.invoke(Callee { name, candidates, object: None, is_in_other_thread: false }, arguments, span)
    }

    /// `name(arguments)`: a variable that can be called, or else a method of `this`, or else any other function.
    pub(super) fn call_named(&self, name: &str, arguments: &[Node], span: &Span) -> EvalResult<Operand<S>> {
        let is_callable = |ty: &Type| matches!(ty.kind, TypeKind::Record(_)) || ty.is_function();
        let variable = match self.scope.lookup(name) {
            Ok(value) if is_callable(&value.ty) || value.ty.target().is_some_and(|target| is_callable(target)) => {
                return self.call_value(self.in_scope(value), false, arguments, span);
            }
            other => other,
        };
        let caller = Self::caller(self.scope, span)?;
        if let Ok(this) = self.scope.lookup("this") {
            // An object that cannot be read is an error only if the function is one of its methods.
            let class = this.ty.target().cloned().unwrap_or(this.ty.clone());
            let blank = self.in_scope(Value::known(class, 0));
            if !self.unevaluated().methods(&blank, name, span)?.is_empty() {
                return self.call_on(self.follow(self.in_scope(this), span)?, false, name, arguments, span);
            }
        }
        let candidates = overloads::free_functions(caller, name);
        let refusal: ErrorKind = match variable {
            _ if !candidates.is_empty() => {
                return self.invoke(
                    Callee { name, candidates, object: None, is_in_other_thread: false },
                    arguments,
                    span,
                );
            }
            Ok(value) => CallError::NotCallable(value.ty.name.clone()).into(),
            Err(_) if caller.has_code_for(name) => CallError::Undescribed(name.into()).into(),
            Err(LookupError::UnknownName { .. }) => CallError::NeverCompiled(name.into()).into(),
            Err(why) => why.into(),
        };
        Err(Error::new(span, refusal))
    }

    fn invoke(&self, callee: Callee<S>, nodes: &[Node], span: &Span) -> EvalResult<Operand<S>> {
        let scope = callee.object.as_ref().map_or(self.scope, |object| &object.scope);
        let caller = Self::caller(scope, span)?;
        let refused = |why: CallError| Error::new(span, why);
        let mut operands = Vec::new();
        for node in nodes {
            let operand = self.operand(node)?;
            // The call reads through one thread, which cannot see another's registers and stack.
            operands.push(match operand.value.ty.kind {
                _ if !callee.is_in_other_thread && !node.has_at() => operand,
                TypeKind::Scalar(_) | TypeKind::Enum(..) => {
                    self.in_scope(self.read(&operand, &node.span)?.into_value())
                }
                _ => return Err(Error::new(&node.span, CallError::ArgumentOfOtherThread)),
            });
        }
        let site = CallSite {
            name: callee.name,
            from: &caller.calling_function().map_err(refused)?,
            is_object_const: callee.object.as_ref().is_some_and(|object| object.value.is_const()),
            arguments: &operands.iter().map(|operand| &operand.value).collect::<Vec<_>>(),
        };
        let Candidate { function, object_offset, .. } =
            overloads::best(caller, &site, &callee.candidates).map_err(refused)?;
        if !self.reads {
            return Ok(self.in_scope(Value::known(function.result.clone(), 1)));
        }
        let object = callee.object.as_ref().filter(|_| function.class.is_some()).map(|it| &it.value);
        let object = object.map(|it| {
            let rest = Type { size: it.ty.size.saturating_sub(*object_offset), ..Type::clone(&it.ty) };
            CallArgument::Reference(Value::new(rest.into(), it.location.plus(*object_offset)))
        });
        let mut arguments = Vec::from_iter(object);
        for (index, (operand, ty)) in operands.into_iter().zip(&function.parameters).enumerate() {
            let span = &nodes[index].span;
            arguments.push(match function.copied.contains(&index) {
                // The constructors of these only copy the bits.
                true if matches!(ty.name.trim_start_matches("const "), "__half2" | "__nv_bfloat162") => {
                    CallArgument::Reference(operand.value)
                }
                true => return Err(Error::new(span, CallError::NeedsCopy(ty.name.clone()))),
                false => self.argument(caller, operand, ty, span)?,
            });
        }
        Ok(Operand { value: caller.call(function, arguments).map_err(refused)?, scope: scope.clone() })
    }

    /// Converts an operand that overload resolution has accepted for a parameter of type `to`.
    fn argument(
        &self,
        caller: &dyn Caller,
        operand: Operand<S>,
        to: &Arc<Type>,
        span: &Span,
    ) -> EvalResult<CallArgument> {
        let value = &operand.value;
        let base = |to: &Arc<Type>| {
            find_base(caller, &value.ty, to).map(|(offset, _)| Value::new(to.clone(), value.location.plus(offset)))
        };
        Ok(match &to.kind {
            TypeKind::Reference(target) => CallArgument::Reference(match base(target.ty()) {
                Some(base) => base,
                None if value.bits.is_none() && is_same_type(caller, &value.ty, target.ty()) => value.clone(),
                None => self.cast(target.ty(), operand, span)?.value,
            }),
            // A string literal.
            TypeKind::Pointer(_)
                if matches!(value.ty.kind, TypeKind::Array(..)) && value.location.address().is_none() =>
            {
                CallArgument::Reference(operand.value)
            }
            TypeKind::Pointer(target) => {
                let pointer = self.read(&operand, span)?;
                let (space, shift) = match &pointer.ty.kind {
                    TypeKind::Pointer(from) if pointer.is_true() => {
                        (from.space, find_base(caller, from.ty(), target.ty()))
                    }
                    _ => (Space::Generic, None),
                };
                let address = Address { space, offset: pointer.number.integer() as u64 };
                CallArgument::Pointer(address.plus(shift.map_or(0, |(offset, _)| offset)))
            }
            _ if to.size > MAX_ARGUMENT => return Err(Error::new(span, CallError::TooLarge(to.size))),
            TypeKind::Record(_) | TypeKind::Array(..) => {
                let (mut bytes, object) = (vec![0; to.size as usize], base(to).unwrap_or(value.clone()));
                if is_narrow(to) || !to.member_names().is_empty() {
                    object.location.read(&operand.scope, &mut bytes).map_err(|why| unreadable(span, why))?;
                }
                CallArgument::Bytes(bytes)
            }
            _ => {
                let converted = self.cast(to, operand, span)?;
                // A narrow integer is extended to the 32 bits of its parameter.
                let bits = match self.read(&converted, span)?.number {
                    Number::Float(_) => converted.value.raw(&converted.scope).map_err(|why| unreadable(span, why))?.0,
                    integer => integer.integer() as u128,
                };
                CallArgument::Bytes(bits.to_le_bytes().into())
            }
        })
    }
}
