//! Calls device functions by interpreting their PTX against the memory of a stopped thread.
//!
//! The GPU runs nothing and nothing is written to it, so a call works in a core dump and cannot harm the program.

use std::borrow::Cow;
use std::sync::Arc;

use cudap_ptx::interpreter::{self, ErrorKind};

use super::machine::{self, StoppedThread, behind_made_up_window, from_ptx, is_transient};
use crate::backend::Code;
use crate::expr::{CallArgument, CallError, Caller, Functions};
use crate::ids::{Address, Space};
use crate::image::integer_at;
use crate::inspect::GpuScope;
use crate::symbols::{DebugLevel, Pointee, Signature, Slot, ThreadContext, Type, TypeKind, names};
use crate::value::Value;

/// How many instructions one call may run.
const MAX_STEPS: u64 = 1_000_000;

type Machine<'a, 'b> = StoppedThread<'a, GpuScope<'b>>;

fn explain(error: interpreter::Error, machine: Machine) -> CallError {
    let function = names::qualified(&error.function);
    match (error.kind, machine.failure) {
        (ErrorKind::Write(address), _) if is_transient(from_ptx(address)) => CallError::WriteToArgument(function),
        (ErrorKind::Write(address), _) => CallError::Write { function, address: from_ptx(address) },
        (ErrorKind::Read(_), Some(why)) => CallError::Read { function, why },
        (ErrorKind::UndefinedFunction(symbol), _) => CallError::NoCode(names::qualified(&symbol)),
        (why, _) => CallError::Interpreter { function, why },
    }
}

/// The value that a function has returned as `bytes`. It must not point at what the call has left behind.
fn result(ty: &Arc<Type>, bytes: Vec<u8>, machine: &Machine) -> Result<Value, CallError> {
    let made_up = |at| behind_made_up_window(integer_at(&bytes, at, 8)?);
    let retyped = |kind, address: Address| Value::known(Type { kind, ..Type::clone(ty) }.into(), address.offset.into());
    Ok(match (&ty.kind, made_up(0)) {
        (TypeKind::Reference(target), Some(address)) if is_transient(address) => {
            Value::new(target.ty().clone(), machine.temporary(address, target.ty().size).ok_or(CallError::Dangling)?)
        }
        (TypeKind::Pointer(_) | TypeKind::Record(_), _)
            if (0..bytes.len()).step_by(8).filter_map(made_up).any(is_transient) =>
        {
            return Err(CallError::Dangling);
        }
        (TypeKind::Reference(to), Some(at)) => {
            retyped(TypeKind::Reference(Pointee::new(to.ty().clone(), at.space)), at)
        }
        (TypeKind::Pointer(to), Some(at)) => retyped(TypeKind::Pointer(Pointee::new(to.ty().clone(), at.space)), at),
        _ => Value::new(ty.clone(), Slot::Known(bytes.into())),
    })
}

/// The symbol of the function that a thunk leads to. Any other symbol is returned as it is.
fn thunk_target(symbol: &str) -> String {
    let target = |prefix, offsets: usize| symbol.strip_prefix(prefix)?.splitn(offsets + 1, '_').nth(offsets);
    let target = target("_ZTh", 1).or_else(|| target("_ZTv", 2));
    target.map_or_else(|| symbol.into(), |target| format!("_Z{target}"))
}

/// The function with this symbol among `overloads`, or a thunk that leads to one.
fn described(overloads: &[Signature], symbol: String) -> Option<Signature> {
    let target = thunk_target(&symbol);
    let mut function = overloads.iter().find(|function| function.symbol == target)?.clone();
    function.symbol = symbol;
    Some(function)
}

impl GpuScope<'_> {
    /// The code of the selected frame, or of its first caller that is not the driver's, and that frame's name.
    fn calling_frame(&self) -> Result<(&Code, &str), CallError> {
        let mut frames = self.frames().iter().filter(|frame| frame.source.is_some());
        let found = frames.find_map(|frame| Some((frame.code.as_ref()?, &*frame.name)));
        found.filter(|(code, _)| code.symbols.debug_level() == DebugLevel::Full).ok_or(CallError::NoDebugInformation)
    }

    /// Code in the module whose functions are called.
    fn calling_code(&self) -> Result<&Code, CallError> {
        self.calling_frame().map(|(code, _)| self.in_whole_module(code))
    }

    fn symbol_at(&self, address: u64) -> Option<String> {
        machine::function_at(self.gpu(), self.calling_code().ok()?, address)
    }

    /// The symbols of the functions in the virtual table that starts at `address`.
    fn virtual_functions(&self, address: u64) -> Result<Vec<String>, CallError> {
        let variables = self.calling_code()?.symbols.cubin().variables();
        // A class that has only virtual bases points at the end of its table.
        let is_table = |name: &str| name.contains("_ZTV") || name.contains("_ZTC");
        let table =
            variables.iter().find(|(name, range)| is_table(name) && range.start < address && address <= range.end);
        let mut functions = Vec::new();
        for offset in (address..table.ok_or(CallError::BadVirtualTable)?.1.end).step_by(8) {
            let mut bytes = [0; 8];
            self.read(Address { space: Space::Global, offset }, &mut bytes).map_err(|_| CallError::BadVirtualTable)?;
            match i64::from_le_bytes(bytes) {
                0 => {}
                // The table of the next base class starts with its offsets.
                entry if entry < i32::MAX.into() && !functions.is_empty() || entry < 0 => break,
                entry => functions.push(self.symbol_at(entry as u64).ok_or(CallError::BadVirtualTable)?),
            }
        }
        Ok(functions)
    }
}

impl Functions for GpuScope<'_> {
    fn functions_named(&self, name: &str) -> Cow<'_, [Signature]> {
        self.calling_code().map_or(&[][..], |code| code.symbols.functions_named(name)).into()
    }

    fn is_same_class(&self, one: &Type, other: &Type) -> bool {
        self.calling_code().is_ok_and(|code| code.symbols.is_same_class(one, other))
    }

    fn is_static_method(&self, function: &Signature, class: &Type) -> bool {
        self.calling_code().is_ok_and(|code| code.symbols.is_static_method(function, class))
    }
}

impl Caller for GpuScope<'_> {
    fn calling_function(&self) -> Result<String, CallError> {
        self.calling_frame().map(|(_, name)| name.into())
    }

    fn has_code_for(&self, name: &str) -> bool {
        self.calling_code().is_ok_and(|code| code.symbols.cubin().functions().iter().any(|it| &*it.name == name))
    }

    fn function_at(&self, address: u64) -> Option<Signature> {
        let symbol = self.symbol_at(address)?;
        described(&self.functions_named(&names::unqualified(&symbol)), symbol)
    }

    fn overriders(&self, object: &Value, name: &str, reads: bool) -> Result<Vec<Signature>, CallError> {
        let overloads = self.functions_named(name);
        let table = object.ty.member("__vptr").filter(|member| member.offset == 0 && reads && !overloads.is_empty());
        let Some(table) = table else { return Ok(Vec::new()) };
        let (address, _) =
            object.member(&table).raw(self).map_err(|why| CallError::Read { function: name.into(), why })?;
        Ok(self.virtual_functions(address as u64)?.into_iter().filter_map(|it| described(&overloads, it)).collect())
    }

    fn call(&self, function: &Signature, arguments: Vec<CallArgument>) -> Result<Value, CallError> {
        let code = self.calling_code()?;
        if code.symbols.cubin().kernel_named(&function.symbol).is_some() {
            return Err(CallError::Kernel(function.name.clone()));
        }
        let mut machine = StoppedThread::new(self, self.gpu(), self.thread(), code);
        let hidden = function.result_argument.map(|_| machine.reserve_result(function.result.size)).transpose()?;
        let mut passed = Vec::new();
        for argument in arguments {
            passed.push(match argument {
                CallArgument::Bytes(bytes) => bytes,
                CallArgument::Pointer(address) => machine.generic(address).to_le_bytes().into(),
                CallArgument::Reference(value) => machine.address_of(value)?.to_le_bytes().into(),
            });
        }
        if let Some((index, address)) = function.result_argument.zip(hidden) {
            passed.insert(index, address.to_le_bytes().into());
        }
        match code.symbols.ptx_program().call(&mut machine, &function.symbol, &passed, MAX_STEPS) {
            Ok(_) if hidden.is_some() => result(&function.result, machine.result.clone(), &machine),
            Ok(bytes) => result(&function.result, bytes, &machine),
            Err(error) => Err(explain(error, machine)),
        }
    }
}
