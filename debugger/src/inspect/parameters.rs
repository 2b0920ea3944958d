//! Shows a kernel's parameters without debug information. Every cubin has their sizes, and a mangled name has their
//! types. The source has their names, and the host's debug information has the members of their classes.

use std::sync::Arc;

use crate::backend::{Gpu, GpuThread};
use crate::expr::{builtin_type, parse_type};
use crate::ids::{Address, Space};
use crate::symbols::{DebugLevel, Scalar, Slot, Type, TypeKind, names};
use crate::value::Value;

/// The limit on all the parameters of a kernel, in bytes.
const MAX_SIZE: u64 = 32 << 10;
const TEXT: Scalar = Scalar::Integer { signed: true, character: true };

/// Whether a word is in the part of the address space that has Linux's mappings, and so the GPU's memory.
pub(crate) fn is_address(word: u64) -> bool {
    (0x5000_0000_0000..1 << 47).contains(&word)
}

fn is_text(ty: &Type) -> bool {
    ty.target().is_some_and(|it| matches!(it.kind, TypeKind::Scalar(TEXT)))
}

/// The type of a parameter with these bytes, whose name in the kernel's symbol is `spelt`.
fn guess(spelt: Option<&String>, bytes: &[u8]) -> Arc<Type> {
    let (size, mut words) = (bytes.len() as u64, bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let pointer = || Type::pointer(Type::opaque("void"), Space::Generic);
    let known = spelt.and_then(|spelt| match parse_type(spelt, &builtin_type) {
        None => spelt.strip_suffix('*').map(|target| Type::pointer(Type::opaque(target), Space::Generic)),
        // A kernel's `char *` is nearly always a buffer of some other type, and not text.
        Some(ty) if is_text(&ty) => Some(Type::pointer(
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

/// Where each parameter of a thread's kernel is, and its bytes. Those of one that cannot be read are zero.
pub(crate) fn parameter_bytes(gpu: &dyn Gpu, thread: &GpuThread) -> Vec<(Address, Vec<u8>)> {
    let Some(kernel) = gpu.kernel(thread.lane.warp.device, thread.grid) else { return Vec::new() };
    let parameters = kernel.symbols.cubin().parameters(kernel.at.section());
    let read = parameters.iter().map(|parameter| {
        let at = Address { space: Space::Parameter, offset: parameter.offset };
        let mut bytes = vec![0; parameter.size.min(MAX_SIZE) as usize];
        let _ = gpu.read(thread.lane, at, &mut bytes);
        (at, bytes)
    });
    read.collect()
}

/// The parameters of a thread's kernel, as it was launched. One whose name is not known is `param0` and up. One of an
/// unknown type is shown as unsigned words, or as pointers if it holds an address.
pub fn raw_parameters(gpu: &dyn Gpu, thread: &GpuThread) -> Vec<(String, Value)> {
    let Some(kernel) = gpu.kernel(thread.lane.warp.device, thread.grid) else { return Vec::new() };
    let (parameters, symbol) = (kernel.symbols.cubin().parameters(kernel.at.section()), kernel.function());
    let spelt = symbol.map(|function| names::parameter_types(&function.name));
    let spelt = spelt.filter(|types| types.len() == parameters.len()).unwrap_or_default();
    let is_optimised = kernel.symbols.debug_level() < DebugLevel::Full && !kernel.symbols.is_python();
    let declared = is_optimised.then(|| kernel.symbols.declared_parameters(kernel.at)).flatten().unwrap_or_default();
    // Reading the host's debug information takes time, and is of no use for a built-in type.
    let has_class = spelt.len() < parameters.len() || spelt.iter().any(|it| parse_type(it, &builtin_type).is_none());
    let on_host =
        symbol.filter(|_| is_optimised && has_class).and_then(|it| gpu.host_layout()?.kernel_parameters(&it.name));
    let fits = |types: &Vec<Arc<Type>>| types.iter().map(|ty| ty.size).eq(parameters.iter().map(|it| it.size));
    let on_host = on_host.filter(fits).unwrap_or_default();
    let named = parameter_bytes(gpu, thread).into_iter().enumerate().map(|(index, (at, bytes))| {
        let ty =
            on_host.get(index).filter(|ty| !is_text(ty)).cloned().unwrap_or_else(|| guess(spelt.get(index), &bytes));
        let (value, declared) = (Value::new(ty, Slot::Memory(at)), declared.get(index).cloned().unwrap_or_default());
        let value = if declared.is_assigned { value.with_remark("at the launch") } else { value };
        (declared.name.unwrap_or_else(|| format!("param{index}")), value)
    });
    named.collect()
}

/// The one of those that `name` means. Only the kernel's own frame has their declared names.
pub(super) fn raw_parameter(gpu: &dyn Gpu, thread: &GpuThread, name: &str, is_in_kernel: bool) -> Option<Value> {
    let number = name.strip_prefix("param").and_then(|number| number.parse().ok());
    let mut all = (is_in_kernel || number.is_some()).then(|| raw_parameters(gpu, thread))?;
    let index = all.iter().position(|(own, _)| is_in_kernel && own == name).or(number.filter(|it| *it < all.len()))?;
    Some(all.swap_remove(index).1)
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
