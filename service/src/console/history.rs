//! The values that `print` has shown, as `$1` and so on, the last one as `$`, and the one before as `$$`.

use std::sync::Arc;

use cudap_debugger::expr::{self, LookupError, Query};
use cudap_debugger::ids::{Address, Dim3, Register};
use cudap_debugger::symbols::{Buffer, Macro, Slot, ThreadContext, Type, Unavailable};
use cudap_debugger::task::Task;
use cudap_debugger::value::{Radix, Value, Writer, try_display};

use super::command::usage;
use crate::values::{Assignment, Evaluation, Expression, Item, ThreadValue};
use crate::{Error, FrameRef, Session};

/// The largest value that is copied.
const MAX_BYTES: u64 = 64 << 10;

/// The position of `name` in a history of `length` values, if it has that form.
fn position(name: &str, length: usize) -> Option<usize> {
    let number = match name.strip_prefix('$')? {
        "" => length,
        "$" => length.saturating_sub(1),
        digits => digits.parse().ok()?,
    };
    Some(number.wrapping_sub(1))
}

/// A frame in which the history's names are known too.
#[derive(Clone)]
struct WithHistory<'a, S>(S, &'a [Option<Value>]);

impl<S: expr::Scope> ThreadContext for WithHistory<'_, S> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        self.0.register(register)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        self.0.read(address, buffer)
    }

    fn resolve(&self, address: Address) -> Address {
        self.0.resolve(address)
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        self.0.generic_pointer(address)
    }

    fn buffer_at(&self, address: Address) -> Option<Buffer> {
        self.0.buffer_at(address)
    }

    fn class_of_virtual_table(&self, address: u64) -> Option<Arc<Type>> {
        self.0.class_of_virtual_table(address)
    }
}

impl<S: expr::Scope> Writer for WithHistory<'_, S> {
    fn set_register(&self, register: Register, value: u32) -> Result<(), Unavailable> {
        self.0.set_register(register, value)
    }

    fn write(&self, address: Address, bytes: &[u8]) -> Result<(), Unavailable> {
        self.0.write(address, bytes)
    }
}

impl<S: expr::Scope> expr::Scope for WithHistory<'_, S> {
    fn lookup(&self, name: &str) -> Result<Value, LookupError> {
        position(name, self.1.len()).and_then(|at| self.1.get(at)?.clone()).map_or_else(|| self.0.lookup(name), Ok)
    }

    fn type_named(&self, name: &str) -> Option<Arc<Type>> {
        self.0.type_named(name)
    }

    fn function_named(&self, name: &str) -> Option<Result<Value, LookupError>> {
        self.0.function_named(name)
    }

    fn macro_named(&self, name: &str) -> Option<Macro> {
        self.0.macro_named(name)
    }

    fn caller(&self) -> Option<&dyn expr::Caller> {
        self.0.caller()
    }

    fn in_thread(&self, block: Dim3, thread: Dim3) -> Result<Self, LookupError> {
        Ok(Self(self.0.in_thread(block, thread)?, self.1))
    }
}

/// The scope of an expression while no program is stopped.
#[derive(Clone)]
pub(super) struct NoProgram;

fn no_program() -> Unavailable {
    Unavailable::Unreadable("the program is not running".into())
}

impl ThreadContext for NoProgram {
    fn register(&self, _: Register) -> Result<u32, Unavailable> {
        Err(no_program())
    }

    fn read(&self, _: Address, _: &mut [u8]) -> Result<(), Unavailable> {
        Err(no_program())
    }

    fn resolve(&self, address: Address) -> Address {
        address
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        Some(address.offset)
    }
}

impl Writer for NoProgram {
    fn set_register(&self, _: Register, _: u32) -> Result<(), Unavailable> {
        Err(no_program())
    }

    fn write(&self, _: Address, _: &[u8]) -> Result<(), Unavailable> {
        Err(no_program())
    }
}

impl expr::Scope for NoProgram {
    fn lookup(&self, name: &str) -> Result<Value, LookupError> {
        Err(LookupError::OutOfScope(name.into()))
    }

    fn type_named(&self, name: &str) -> Option<Arc<Type>> {
        expr::builtin_type(name)
    }

    fn in_thread(&self, _: Dim3, _: Dim3) -> Result<Self, LookupError> {
        Err(LookupError::ThreadExited)
    }
}

impl Session {
    /// The value of `text` and the radix that it asks for, if it is made of literals and earlier values alone.
    pub(super) fn constant(&self, text: &str) -> Option<(Value, Option<Radix>)> {
        let query = Query::parse(text, &expr::builtin_type).ok().filter(|query| query.extent.is_none())?;
        Some((query.evaluate(&WithHistory(NoProgram, &self.console.history)).ok()?.value, query.radix))
    }

    /// Adds a copy of `item` to the history, and gives its name there.
    pub(super) fn record(&mut self, item: &Item) -> String {
        let copy = if let Item::Value(value) = item { self.copy(value) } else { None };
        self.console.history.push(copy);
        format!("${}", self.console.history.len())
    }

    /// A value that stays as `original` is now.
    fn copy(&self, original: &ThreadValue) -> Option<Value> {
        let (view, mut copy) = (original.thread.view(self.inspect()).ok()?, original.value.clone());
        let size = copy.bits.map_or(copy.ty.size, |(lowest, width)| (lowest + width).div_ceil(8).into());
        let mut bytes = vec![0; Some(size).filter(|size| *size <= MAX_BYTES)? as usize];
        copy.location.read(&*view, &mut bytes).ok()?;
        copy.location = Slot::Known(bytes.into()).into();
        // The elements of a strided array do not lie in those bytes.
        let text = |value| try_display(value, &*view, Radix::Decimal);
        (text(&copy) == text(&original.value)).then_some(copy)
    }

    /// Evaluates `text` if it names a value of the history.
    pub(super) fn evaluate_with_history(
        &self,
        text: &str,
        frame: &FrameRef,
        task: &dyn Task,
    ) -> Result<Option<Evaluation>, Error> {
        if !self.console.is_terminal || !text.contains('$') {
            return Ok(None);
        }
        let found = match frame.host_scope(self.inspect())? {
            Some(scope) => {
                self.run_with_history(scope, text, task)?.map(|(value, _, query)| (value, frame.thread, query))
            }
            None => self
                .run_with_history(frame.gpu_scope(self.inspect().gpu()?)?, text, task)?
                .map(|(value, scope, query)| (value, scope.thread().into(), query)),
        };
        Ok(found.map(|(value, thread, query)| {
            let value = ThreadValue { value, thread, expression: None, radix: query.radix };
            let assignment = query.is_assignment().then(|| Assignment::of(self.inspect(), frame, &value));
            Evaluation { item: Item::Value(value), assignment }
        }))
    }

    fn run_with_history<S: expr::Scope>(
        &self,
        scope: S,
        text: &str,
        task: &dyn Task,
    ) -> Result<Option<(Value, S, Query)>, Error> {
        let (history, locate) = (&self.console.history, |error: expr::Error| Expression::console(text).locate(error));
        let query = Query::parse(text, &|name| scope.type_named(name)).map_err(locate)?;
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$');
        let named: Vec<_> = words.filter_map(|word| position(word, history.len())).map(|at| history.get(at)).collect();
        match () {
            _ if named.is_empty() || text.contains("'$'") => Ok(None),
            _ if named.iter().any(Option::is_none) => Err(usage("`print` has shown no value of that number.")),
            _ if named.iter().flatten().any(|kept| kept.is_none()) => {
                Err(usage("That value was not kept: it is a summary, is too large, or could not be read whole."))
            }
            _ if query.extent.is_some() => Err(usage("`@warp`, `@block` and `@grid` take no earlier value.")),
            _ => {
                let operand = query.run(&WithHistory(scope, history), task).map_err(locate)?;
                Ok(Some((operand.value, operand.scope.0, query)))
            }
        }
    }
}
