//! Calls of the program's own functions: what a scope provides for them, and which overload a call means.

mod error;
pub(crate) mod host_calls;
pub(super) mod overloads;

use std::borrow::Cow;

pub use error::CallError;

use crate::ids::Address;
use crate::symbols::{Signature, Symbols, Type, names};
use crate::value::Value;

/// An argument that has been converted to its parameter's type.
pub enum CallArgument {
    /// A number or an object.
    Bytes(Vec<u8>),
    /// A pointer to this address.
    Pointer(Address),
    /// The address of this value, or of a temporary if it has none.
    Reference(Value),
}

/// The functions that some code can name.
pub trait Functions {
    /// The functions of all scopes that have this unqualified name, such as `at` or `operator()`.
    fn functions_named(&self, name: &str) -> Cow<'_, [Signature]>;

    /// Those of them that may be methods of `class`.
    fn possible_methods(&self, _class: &Type, name: &str) -> Cow<'_, [Signature]> {
        self.functions_named(name)
    }

    /// Those of them that are methods of `class` itself, and not of its bases.
    fn methods_of(&self, class: &Type, name: &str) -> Vec<Signature> {
        let is_own = |function: &&Signature| match &function.class {
            Some(own) => self.is_same_class(own, class),
            None => self.is_static_method(function, class),
        };
        self.possible_methods(class, name).iter().filter(is_own).cloned().collect()
    }

    /// Whether two records are the same class.
    fn is_same_class(&self, one: &Type, other: &Type) -> bool;

    /// Whether a function that has no `this` is a static method of `class`.
    fn is_static_method(&self, function: &Signature, class: &Type) -> bool;
}

/// Runs the functions that a thread can call, with no effect on the program.
pub trait Caller: Functions {
    /// The qualified name of the function that names are looked up from. It fails if nothing can be called.
    fn calling_function(&self) -> Result<String, CallError>;

    /// Whether a probe may evaluate the same expression. It knows `min` and the like only as built-in functions.
    fn has_probes(&self) -> bool {
        true
    }

    /// Whether there is code for a function of this name, be it described or not.
    fn has_code_for(&self, name: &str) -> bool;

    /// The function that a pointer points at.
    fn function_at(&self, address: u64) -> Option<Signature>;

    /// The methods called `name` that take the place of those with the same parameters in the class of `object`, such
    /// as those in its virtual table. With `reads` false, the object is not read.
    fn overriders(&self, object: &Value, name: &str, reads: bool) -> Result<Vec<Signature>, CallError>;

    /// Calls `function`. A method's first argument is its object.
    fn call(&self, function: &Signature, arguments: Vec<CallArgument>) -> Result<Value, CallError>;
}

impl Functions for Symbols {
    fn functions_named(&self, name: &str) -> Cow<'_, [Signature]> {
        Self::functions_named(self, name).into()
    }

    /// nvcc describes a class anew for each file, and a typedef has a name of its own.
    fn is_same_class(&self, one: &Type, other: &Type) -> bool {
        let names = self.class_names(one);
        self.class_names(other).iter().any(|name| names.contains(name)) && one.member_names() == other.member_names()
    }

    fn is_static_method(&self, function: &Signature, class: &Type) -> bool {
        let (scope, _) = names::split_scope(function.template_name());
        self.class_names(class).iter().any(|class| names::ends_with(scope, class))
    }
}
