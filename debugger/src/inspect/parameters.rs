//! Shows a kernel's parameters without debug information. Every cubin has their sizes, and a mangled name has their
//! types.

use std::sync::Arc;

use crate::backend::{Gpu, GpuThread};
use crate::expr::{builtin_type, parse_type};
use crate::ids::{Address, Space};
use crate::symbols::{Scalar, Slot, Type, TypeKind, names};
use crate::value::Value;

const TEXT: Scalar = Scalar::Integer { signed: true, character: true };

fn guess(spelt: Option<&String>, size: u64) -> Arc<Type> {
    let known = spelt.and_then(|spelt| match parse_type(spelt, &builtin_type) {
        None => spelt.strip_suffix('*').map(|target| Type::pointer(Type::opaque(target), Space::Generic)),
        // A kernel's `char *` is nearly always a buffer of some other type, and not text.
        Some(ty) if ty.target().is_some_and(|it| matches!(it.kind, TypeKind::Scalar(TEXT))) => Some(Type::pointer(
            Type::scalar("char", 1, Scalar::Integer { signed: true, character: false }),
            Space::Generic,
        )),
        found => found,
    });
    let word = |name| builtin_type(name).expect("it is one of C++'s own");
    known.filter(|ty| ty.size == size).unwrap_or_else(|| match size {
        4 => word("unsigned int"),
        8 => word("unsigned long"),
        _ if size.is_multiple_of(4) => Type::array(word("unsigned int"), Some(size / 4)),
        _ => Type::array(word("unsigned char"), Some(size)),
    })
}

/// The parameters of a thread's kernel, named `param0` and up. One of an unknown type is shown as unsigned words.
pub fn raw_parameters(gpu: &dyn Gpu, thread: &GpuThread) -> Vec<(String, Value)> {
    let Some(kernel) = gpu.kernel(thread.lane.warp.device, thread.grid) else { return Vec::new() };
    let parameters = kernel.symbols.cubin().parameters(kernel.at.section());
    let types = kernel.function().map(|function| names::parameter_types(&function.name));
    let types = types.filter(|types| types.len() == parameters.len()).unwrap_or_default();
    let named = parameters.iter().enumerate().map(|(index, parameter)| {
        let at = Slot::Memory(Address { space: Space::Parameter, offset: parameter.offset });
        (format!("param{index}"), Value::new(guess(types.get(index), parameter.size), at))
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_to_char_is_one_to_bytes() {
        for spelt in ["char*", "char const*"] {
            let ty = guess(Some(&spelt.into()), 8);
            let target = ty.target().unwrap();
            assert!(matches!(target.kind, TypeKind::Scalar(Scalar::Integer { character: false, .. })), "{spelt}");
            assert_eq!((&*target.name, target.size), ("char", 1));
        }
    }
}
