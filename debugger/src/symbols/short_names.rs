//! Shortening a function's name so that what tells it from others stays.
//!
//! A kernel of a template library is told apart by the functor or the lambda among its arguments, which may be anywhere
//! in a name of a thousand characters.

use super::names::{scopes, split_list, split_template, without_parameters};
use crate::text::shortened;

/// The most characters of a name that are shown.
const MAX_LENGTH: usize = 100;
/// A longer name is only cut, and deeper arguments are left out.
const MAX_INPUT: usize = 16 << 10;
const MAX_DEPTH: usize = 16;
/// What the names of functors have in them.
const CALLABLE: [&str; 6] = ["unctor", "lambda", "Op<", "Ops<", "_op<", "_tag<"];
/// The same for PyTorch's templates that only say how a kernel reaches its tensors.
const PLUMBING: [&str; 4] = ["array<", "OffsetCalculator<", "WithCast<", "Metadata<"];

/// What is left out. Each leaves out all that those before it do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Omitted {
    Namespaces,
    /// The parameters of enclosing functions, and the lambdas that enclose another.
    Enclosures,
    /// Numbers, plain types and the templates of [`PLUMBING`], beside an argument that is callable.
    PlainArguments,
    /// All other arguments beside such a one, and the templates that only pass it on.
    Wrappers,
    /// The arguments of enclosing functions.
    Types,
}

fn is_callable(name: &str) -> bool {
    // CUTLASS has that name for tensor cores.
    let name = name.replace("TensorOp", "");
    CALLABLE.iter().any(|word| name.contains(word)) || name.ends_with("Op")
}

fn is_namespace(scope: &str) -> bool {
    let is_plain = scope.chars().all(|c| c.is_alphanumeric() || c == '_');
    scope == "(anonymous namespace)" || is_plain && (!scope.starts_with(char::is_uppercase) || scope.contains("_NS"))
}

fn arguments(all: &[&str], omitted: Omitted, depth: usize) -> String {
    let keeps_all = omitted < Omitted::PlainArguments || !all.iter().any(|it| is_callable(it));
    let is_plain =
        |it: &str| omitted >= Omitted::Wrappers || !it.contains('<') || PLUMBING.iter().any(|word| it.contains(word));
    let shown = |it: &&str| {
        if keeps_all || is_callable(it) || !is_plain(it) { abridge(it, omitted, depth + 1) } else { "…".into() }
    };
    let mut shown: Vec<String> = all.iter().map(shown).collect();
    shown.dedup_by(|one, other| one == other && one == "…");
    shown.join(", ")
}

fn abridge(name: &str, omitted: Omitted, depth: usize) -> String {
    if depth > MAX_DEPTH {
        return "…".into();
    }
    let (all, mut kept) = (scopes(name), Vec::new());
    for (index, scope) in all.iter().enumerate() {
        let is_inner = index + 1 < all.len();
        let only_encloses = scope.starts_with("operator()") || scope.starts_with("{lambda");
        if is_inner && (is_namespace(scope) || omitted >= Omitted::Enclosures && only_encloses) {
            continue;
        }
        let bare = if is_inner && omitted >= Omitted::Enclosures { without_parameters(scope) } else { scope };
        kept.push(match split_template(bare) {
            Some((_, list)) if omitted >= Omitted::Wrappers && depth > 0 && list.iter().any(|it| is_callable(it)) => {
                return list
                    .iter()
                    .rfind(|it| is_callable(it))
                    .map_or_else(String::new, |it| abridge(it, omitted, depth + 1));
            }
            Some((template, _)) if omitted == Omitted::Types && is_inner => format!("{template}<…>"),
            Some((template, list)) => format!("{template}<{}>", arguments(&list, omitted, depth)),
            None if let Some((list, number)) = bare.strip_prefix("{lambda(").and_then(|it| it.rsplit_once(')')) => {
                let first = split_list(list, ',').first().map(|it| abridge(it, omitted, depth + 1));
                let more = if list.contains(',') { ", …" } else { "" };
                format!("{{lambda({}{more}){number}", first.unwrap_or_default())
            }
            None => bare.into(),
        });
    }
    kept.join("::")
}

/// `name`, shortened if it is long. It may end in an offset.
pub fn short_name(name: &str) -> String {
    if name.len() <= MAX_LENGTH || name.len() > MAX_INPUT {
        return shortened(name, MAX_LENGTH);
    }
    let (function, offset) = name.split_at(name.rfind("+0x").unwrap_or(name.len()));
    let levels = [Omitted::Namespaces, Omitted::Enclosures, Omitted::PlainArguments, Omitted::Wrappers, Omitted::Types];
    let mut shorter = levels.into_iter().map(|omitted| abridge(function, omitted, 0));
    let fitting = shorter.find(|name| name.chars().count() <= MAX_LENGTH);
    fitting.unwrap_or_else(|| shortened(&abridge(function, Omitted::Types, 0), MAX_LENGTH)) + offset
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::names::qualified;

    #[test]
    fn pytorchs_kernels_keep_their_operation() {
        for (symbol, name) in [
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
                "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3>>",
            ),
            (
                "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastINS0_13BinaryFunctorIfffNS0_15binary_internal10MulFunctorIfEEEEEEvRNS_18TensorIteratorBaseERKT_EUliE_EEviT1_",
                "elementwise_kernel<…, gpu_kernel_impl_nocast<BinaryFunctor<…, MulFunctor<float>>>::{lambda(int)#1}>",
            ),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_18GeluCUDAKernelImplERNS_18TensorIteratorBaseENS0_8GeluTypeEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_",
                "vectorized_elementwise_kernel<4, GeluCUDAKernelImpl::{lambda(float)#1}, array<char*, 2>>",
            ),
            (
                "_ZN2at6native50_GLOBAL__N__b6ca21f8_17_ForeachUnaryOp_cu_77fe623d25multi_tensor_apply_kernelINS1_18TensorListMetadataILi1EEENS1_14UnaryOpFunctorIN3c107complexIdEELi1ELi1ELi0EEEJNS0_4AsinIS8_EEEEEvT_T0_DpT1_",
                "multi_tensor_apply_kernel<…, UnaryOpFunctor<complex<double>, 1, 1, 0>, Asin<complex<double>>>",
            ),
        ] {
            assert_eq!(short_name(&(qualified(symbol) + "+0x40")), format!("{name}+0x40"));
        }
        assert_eq!(short_name("physics::Ring<int, 3>::at"), "physics::Ring<int, 3>::at");
    }

    #[test]
    fn any_text_is_a_name() {
        for piece in ["a<", ">", "é::{lambda(", "f<Op, ", ")::", "operator<"] {
            for count in [60, 3000, 30_000] {
                let name = piece.repeat(count) + &">".repeat(count);
                assert!(short_name(&name).chars().count() <= MAX_LENGTH, "{piece}");
            }
        }
    }
}
