//! A kernel's arguments and their types, as Triton's IR spells them.

use std::sync::Arc;

use crate::ids::Space;
use crate::symbols::{Narrow, Pointee, Scalar, Type, TypeKind};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Argument {
    pub name: String,
    pub ty: String,
}

/// The arguments of the kernel in `ir`. Each is like `%x: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc("x"(#loc))`.
pub(super) fn read(ir: &str) -> Option<Vec<Argument>> {
    let header = ir.lines().find(|line| line.trim_start().starts_with("tt.func public"))?;
    let argument = |text: &str| {
        let (value, rest) = text.split_once(": ")?;
        let (ty, loc) = rest.split_once(" loc(")?;
        let name = loc.strip_prefix('"').and_then(|name| name.split_once("\"(")).map_or(value, |(name, _)| name);
        Some(Argument { name: name.escape_debug().collect(), ty: ty.split(" {").next()?.into() })
    };
    header.split('%').skip(1).map(argument).collect()
}

/// The type of a scalar or a tile, under the name that `triton.language` has for its elements.
pub(super) fn type_of(element: &str, shape: &[u64], is_unsigned: bool) -> Arc<Type> {
    let narrow = |name, size, format| Type::scalar(name, size, Scalar::Narrow(format));
    let element = match element {
        "i1" => Type::scalar("int1", 1, Scalar::Bool),
        "i8" | "i16" | "i32" | "i64" => {
            let (bits, sign) = (element[1..].parse::<u64>().unwrap_or(8), if is_unsigned { "u" } else { "" });
            let scalar = Scalar::Integer { signed: !is_unsigned, character: false };
            Type::scalar(&format!("{sign}int{bits}"), bits / 8, scalar)
        }
        "f32" => Type::scalar("float32", 4, Scalar::Float),
        "f64" => Type::scalar("float64", 8, Scalar::Float),
        "f16" => narrow("float16", 2, Narrow::Half),
        "bf16" => narrow("bfloat16", 2, Narrow::BFloat16),
        "f8E4M3FN" => narrow("float8e4nv", 1, Narrow::E4M3),
        "f8E5M2" => narrow("float8e5", 1, Narrow::E5M2),
        _ => match element.strip_prefix("!tt.ptr<").and_then(|rest| rest.strip_suffix('>')) {
            Some(target) if !target.contains('<') => {
                let target = type_of(target, &[], is_unsigned);
                Type::new(format!("{} *", target.name), 8, TypeKind::Pointer(Pointee::new(target, Space::Generic)))
            }
            _ if element.starts_with("!tt.tensordesc") => Type::new("tensor descriptor", 8, TypeKind::Opaque),
            _ => Type::new(element.escape_debug().to_string(), 8, TypeKind::Opaque),
        },
    };
    shape.iter().rev().fold(element, |inner, length| Type::array(inner, Some(*length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_have_their_names_and_types() {
        let header = r#"  tt.func public @k(%x_0: !tt.ptr<bf16> {tt.divisibility = 16 : i32} loc("x"(#loc)), %arg1: i64 loc("k.py":3:0)) attributes {noinline = false} {"#;
        let shown = |it: &Argument| type_of(&it.ty, &[], false).declaration(&it.name);
        assert_eq!(Vec::from_iter(read(header).unwrap().iter().map(shown)), ["bfloat16 *x", "int64 arg1"]);
        // Any part of it is read without a panic.
        (0..header.len())
            .for_each(|cut| [&header[..cut], &header[cut..]].into_iter().for_each(|part| drop(read(part))));
        assert_eq!(type_of("i8", &[4, 16], true).name, "uint8[4][16]");
    }
}
