//! Calls host functions in a sandbox, which sees a copy of the program's memory.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::arch::CallArguments;
use crate::backend::host::{PrivateMemory, Sandbox};
use crate::expr::host_calls::NoReturn;
use crate::expr::{CallArgument, CallError, Caller, Functions};
use crate::ids::HostAddr;
use crate::inspect::HostScope;
use crate::symbols::names::{self, NamePattern};
use crate::symbols::{Passing, Signature, Slot, ThreadContext, Type, TypeKind, UnknownResult};
use crate::value::{Contents, Value, word};

/// The largest temporary or result that is copied, in bytes.
const MAX_COPY: u64 = 1 << 20;

/// How many pointers are followed from a result. If there are more, it counts as changed.
const MAX_POINTERS: u32 = 10_000;

fn has_pointers(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Pointer(_) | TypeKind::Reference(_) => true,
        TypeKind::Array(element, _) => has_pointers(element),
        TypeKind::Record(members) => members.iter().any(|member| has_pointers(&member.ty)),
        TypeKind::Opaque | TypeKind::Scalar(_) | TypeKind::Enum(..) => false,
    }
}

/// One call.
struct Call<'a> {
    function: &'a Signature,
    scope: &'a HostScope<'a>,
    sandbox: Sandbox<'a>,
}

fn unfinished(function: &Signature) -> impl Fn(NoReturn) -> CallError {
    |why| CallError::Unfinished { function: function.name.clone(), why }
}

impl Call<'_> {
    fn bytes_of(&self, value: &Value, thread: &dyn ThreadContext) -> Result<Vec<u8>, CallError> {
        let size = Some(value.ty.size).filter(|size| *size <= MAX_COPY).ok_or(CallError::TooLarge(value.ty.size))?;
        let mut bytes = vec![0; size as usize];
        let failure = |why| CallError::Read { function: self.function.name.clone(), why };
        value.location.read(thread, &mut bytes).map(|()| bytes).map_err(failure)
    }

    fn address_of(&mut self, value: &Value) -> Result<u64, CallError> {
        match value.location.address() {
            Some(address) => Ok(address.offset),
            None => {
                let bytes = self.bytes_of(value, self.scope)?;
                self.sandbox.store(&bytes).map_err(unfinished(self.function))
            }
        }
    }

    /// The code to run. That of a virtual method is in the virtual table of `object`.
    fn entry(&self, object: Option<u64>) -> Result<HostAddr, CallError> {
        let layout = &self.scope.layout;
        let entry = match self.function.virtual_slot().zip(object) {
            Some((slot, object)) => word(&self.sandbox, object, 0)
                .and_then(|table| word(&self.sandbox, table, slot))
                .ok()
                .map(HostAddr)
                .filter(|entry| layout.find(*entry).is_some())
                .ok_or(CallError::BadVirtualTable)?,
            None => self.function.entry.ok_or_else(|| CallError::NoCode(self.function.name.clone()))?,
        };
        // A function whose address is in a table has callers that the optimiser does not know.
        let is_direct = self.function.virtual_slot().is_none();
        match is_direct && layout.find(entry).is_some_and(|(module, at)| module.file.may_be_specialised(at)) {
            true => Err(CallError::Specialised(self.function.name.clone())),
            false => Ok(entry),
        }
    }

    /// Whether the pointers in `value` lead, at any depth, to memory that is not as in the program.
    fn reaches_private(&self, value: &Value, private: &PrivateMemory) -> bool {
        let (mut work, mut seen) = (vec![value.clone()], HashSet::new());
        while let Some(value) = work.pop() {
            let target = match &value.ty.kind {
                _ if !has_pointers(&value.ty) => None,
                TypeKind::Array(_, length) => {
                    work.extend((0..length.unwrap_or(0).min(MAX_POINTERS.into())).filter_map(|it| value.element(it)));
                    None
                }
                TypeKind::Record(members) => match value.contents(&self.sandbox) {
                    Some(Contents::Sequence(array)) => array.ok(),
                    _ => {
                        work.extend(members.iter().map(|member| value.member(member)));
                        None
                    }
                },
                _ => value.target(&self.sandbox).and_then(Result::ok),
            };
            let Some((address, target)) = target.and_then(|it| Some((it.location.address()?.offset, it))) else {
                continue;
            };
            if private.overlaps(address, target.ty.size) || seen.len() > MAX_POINTERS as usize {
                return true;
            }
            // Memory that the call has not changed cannot point at what it has made.
            if private.has_changes() && seen.insert((address, target.ty.size)) {
                work.push(target);
            }
        }
        false
    }

    /// A result as it can be shown once the sandbox is gone.
    fn keep(&self, result: Value, private: &PrivateMemory) -> Result<Value, CallError> {
        let is_reference = matches!(result.ty.kind, TypeKind::Reference(_));
        if let Some(target) = is_reference.then(|| result.target(&self.sandbox)).flatten() {
            let target = target.map_err(|why| CallError::Read { function: self.function.name.clone(), why })?;
            let is_same = || {
                self.bytes_of(&target, self.scope)
                    .ok()
                    .is_some_and(|it| self.bytes_of(&target, &self.sandbox) == Ok(it))
            };
            let is_changed =
                target.location.address().is_some_and(|it| private.overlaps(it.offset, target.ty.size)) && !is_same();
            return match is_changed || private.has_changes() && self.reaches_private(&target, private) {
                true => self.keep(target, private),
                false => Ok(target),
            };
        }
        match self.reaches_private(&result, private) {
            false => Ok(Value::new(result.ty.clone(), Slot::Known(self.bytes_of(&result, &self.sandbox)?.into()))),
            // A string or a vector that the call has made is kept as an array.
            true if let Some(Contents::Sequence(Ok(array))) = result.contents(&self.sandbox)
                && array.is_contiguous() =>
            {
                self.keep(array, private)
            }
            true => Err(CallError::Discarded),
        }
    }

    fn run(mut self, arguments: Vec<CallArgument>) -> Result<Value, CallError> {
        let function = self.function;
        let convention = function.convention().map_err(|why| match why {
            UnknownResult::Type => CallError::UnknownPassing(function.result.name.clone()),
            UnknownResult::Optimised => CallError::Specialised(function.name.clone()),
            _ => CallError::Undescribed(function.name.clone()),
        })?;
        let (mut passed, mut arguments) = (CallArguments::default(), arguments.into_iter());
        if let Some(result) = convention.result.as_ref().filter(|result| result.is_indirect) {
            passed.push_address(self.sandbox.allocate(result.ty.size).ok_or(CallError::TooLarge(result.ty.size))?);
        }
        let object = match function.class.as_ref().and_then(|_| arguments.next()) {
            Some(CallArgument::Reference(object)) => Some(self.address_of(&object)?),
            _ => None,
        };
        object.into_iter().for_each(|address| passed.push_address(address));
        for ((argument, ty), (passing, alignment)) in arguments.zip(&function.parameters).zip(convention.parameters) {
            let alignment = alignment.min(64) as usize;
            match (argument, passing) {
                (CallArgument::Pointer(address), _) => passed.push_address(address.offset),
                (CallArgument::Reference(value), _) => passed.push_address(self.address_of(&value)?),
                (CallArgument::Bytes(bytes), Some(Passing::Registers(words))) => {
                    passed.push(&bytes[..bytes.len().min(8 * words.len())], Some(&words), alignment)
                }
                (CallArgument::Bytes(bytes), Some(Passing::Memory)) => passed.push(&bytes, None, alignment),
                (CallArgument::Bytes(_), Some(Passing::Address)) => return Err(CallError::NeedsCopy(ty.name.clone())),
                (CallArgument::Bytes(_), None) => return Err(CallError::UnknownPassing(ty.name.clone())),
            }
        }
        let entry = self.entry(object)?;
        self.sandbox.run(entry, &passed, self.scope.view.thread).map_err(unfinished(function))?;
        let result = convention.result.ok_or_else(|| CallError::OnlyWrites(function.name.clone()))?;
        let location = result.locate(&self.sandbox);
        self.keep(Value::new(result.ty, location), &self.sandbox.private_memory().map_err(unfinished(function))?)
    }
}

impl Functions for HostScope<'_> {
    fn functions_named(&self, name: &str) -> Cow<'_, [Signature]> {
        self.layout.functions_named(name, None, self.frame.call.at()).into()
    }

    fn possible_methods(&self, class: &Type, name: &str) -> Cow<'_, [Signature]> {
        // A lambda's class has no name.
        let is_named = |class: &&str| !class.is_empty() && class.chars().all(|c| c.is_alphanumeric() || c == '_');
        self.layout.functions_named(name, Some(class.identifier()).filter(is_named), self.frame.call.at()).into()
    }

    fn is_same_class(&self, one: &Type, other: &Type) -> bool {
        match one.class.as_ref().zip(other.class.as_ref()) {
            Some((one, other)) => one.is(other),
            // One of them is a built-in vector type.
            None => {
                let [first, second] = [one, other].map(|ty| ty.name.trim_start_matches("const "));
                first == second && one.member_names() == other.member_names()
            }
        }
    }

    fn is_static_method(&self, function: &Signature, class: &Type) -> bool {
        let (scope, _) = names::split_scope(function.template_name());
        class.class.as_ref().is_some_and(|class| names::ends_with(scope, class.name()))
    }
}

impl Caller for HostScope<'_> {
    fn calling_function(&self) -> Result<String, CallError> {
        Ok(self.function())
    }

    fn has_probes(&self) -> bool {
        false
    }

    fn has_code_for(&self, name: &str) -> bool {
        let pattern = NamePattern::new(name);
        self.layout.0.iter().any(|module| module.file.function_matching(&pattern).is_some())
    }

    fn function_at(&self, address: u64) -> Option<Signature> {
        self.layout.find(HostAddr(address)).and_then(|(module, at)| module.signature_at(at))
    }

    fn overriders(&self, object: &Value, name: &str, _: bool) -> Result<Vec<Signature>, CallError> {
        let Some(class) = &object.ty.class else { return Ok(Vec::new()) };
        let declared = class.methods_named(name);
        let has_code =
            |it: &Signature| it.virtual_slot().map(|_| it.clone()).or_else(|| self.layout.linked(it.clone()));
        let found: Vec<_> = declared.iter().filter_map(has_code).collect();
        // A method hides those of the bases, even if it has no code.
        match declared.is_empty() || !found.is_empty() || !self.methods_of(&object.ty, name).is_empty() {
            true => Ok(found),
            false => Err(CallError::NeverCompiled(format!("{}::{name}", class.name()))),
        }
    }

    fn call(&self, function: &Signature, arguments: Vec<CallArgument>) -> Result<Value, CallError> {
        Call { function, scope: self, sandbox: Sandbox::new(self).map_err(unfinished(function))? }.run(arguments)
    }
}
