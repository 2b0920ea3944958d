//! Shows a kernel's parameters without debug information. Every cubin has their sizes, and a mangled name has their
//! types.

use std::sync::Arc;

use crate::backend::{Gpu, GpuThread};
use crate::expr::{builtin_type, parse_type};
use crate::ids::{Address, Space};
use crate::symbols::{Scalar, Slot, Type, TypeKind, names};
use crate::value::Value;

/// The limit on all the parameters of a kernel, in bytes.
const MAX_SIZE: u64 = 32 << 10;
const TEXT: Scalar = Scalar::Integer { signed: true, character: true };

/// Whether a word is in the part of the address space that has Linux's mappings, and so the GPU's memory.
pub(crate) fn is_address(word: u64) -> bool {
    (0x5000_0000_0000..1 << 47).contains(&word)
}

/// The type of a parameter with these bytes, whose name in the kernel's symbol is `spelt`.
fn guess(spelt: Option<&String>, bytes: &[u8]) -> Arc<Type> {
    let (size, mut words) = (bytes.len() as u64, bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let pointer = || Type::pointer(Type::opaque("void"), Space::Generic);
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
        // It may be a wild pointer, and a count is seldom so large.
        8 if words.any(|word| word > u32::MAX.into()) => pointer(),
        8 => word("unsigned long"),
        _ if size.is_multiple_of(8) && words.any(is_address) => Type::array(pointer(), Some(size / 8)),
        _ if size.is_multiple_of(4) => Type::array(word("unsigned int"), Some(size / 4)),
        _ => Type::array(word("unsigned char"), Some(size)),
    })
}

/// The parameters of a thread's kernel, named `param0` and up. One of an unknown type is shown as unsigned words, or
/// as pointers if it holds an address.
pub fn raw_parameters(gpu: &dyn Gpu, thread: &GpuThread) -> Vec<(String, Value)> {
    let Some(kernel) = gpu.kernel(thread.lane.warp.device, thread.grid) else { return Vec::new() };
    let parameters = kernel.symbols.cubin().parameters(kernel.at.section());
    let types = kernel.function().map(|function| names::parameter_types(&function.name));
    let types = types.filter(|types| types.len() == parameters.len()).unwrap_or_default();
    let named = parameters.iter().enumerate().map(|(index, parameter)| {
        let at = Address { space: Space::Parameter, offset: parameter.offset };
        let mut bytes = vec![0; parameter.size.min(MAX_SIZE) as usize];
        // One that cannot be read says so when it is shown.
        let _ = gpu.read(thread.lane, at, &mut bytes);
        (format!("param{index}"), Value::new(guess(types.get(index), &bytes), Slot::Memory(at)))
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_type_that_holds_an_address_is_shown_as_pointers() {
        let name =
            |words: &[u64]| guess(None, &Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()))).name.clone();
        assert_eq!([name(&[1000]), name(&[0x7f12_3400_0000])], ["unsigned long", "void *"]);
        assert_eq!([name(&[5 << 32, 1]), name(&[1, 0x7f12_3400_0000])], ["unsigned int[4]", "void *[2]"]);
    }

    #[test]
    fn a_pointer_to_char_is_one_to_bytes() {
        for spelt in ["char*", "char const*"] {
            let ty = guess(Some(&spelt.into()), &[0; 8]);
            let target = ty.target().unwrap();
            assert!(matches!(target.kind, TypeKind::Scalar(Scalar::Integer { character: false, .. })), "{spelt}");
            assert_eq!((&*target.name, target.size), ("char", 1));
        }
    }
}
