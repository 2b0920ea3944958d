//! Instructions on integers, bits and predicates.

use super::instruction::{Semantics, Values};
use super::types::{Modifiers, Type, mask};

/// What `operation` does to operands of type `ty`.
pub fn semantics(operation: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Semantics> {
    let (int, bits) = (move |value| ty.integer(value), ty.bits());
    let unsigned = move |value: u64| value & mask(bits);
    let amount = |value: u64| (value as u32).min(64);
    Some(match operation {
        "add" | "sub" | "addc" | "subc" => sum(operation, ty, modifiers),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => product(operation, ty, modifiers)?,
        "div" => Semantics::general(2, ty, move |[a, b, ..]| Some([int(a).checked_div(int(b))? as u64, 0, 0, 0])),
        "rem" => Semantics::general(2, ty, move |[a, b, ..]| Some([int(a).checked_rem(int(b))? as u64, 0, 0, 0])),
        "abs" => Semantics::new(1, ty, move |[a, ..]| int(a).unsigned_abs() as u64),
        "neg" => Semantics::new(1, ty, |[a, ..]| a.wrapping_neg()),
        "min" => Semantics::new(2, ty, move |[a, b, ..]| int(a).min(int(b)) as u64),
        "max" => Semantics::new(2, ty, move |[a, b, ..]| int(a).max(int(b)) as u64),
        "sad" => Semantics::new(3, ty, move |[a, b, c, _]| c.wrapping_add(int(a).abs_diff(int(b)) as u64)),
        "and" => Semantics::new(2, ty, |[a, b, ..]| a & b),
        "or" => Semantics::new(2, ty, |[a, b, ..]| a | b),
        "xor" => Semantics::new(2, ty, |[a, b, ..]| a ^ b),
        "not" => Semantics::new(1, ty, |[a, ..]| !a),
        "cnot" => Semantics::new(1, ty, move |[a, ..]| (int(a) == 0).into()),
        "shl" => Semantics::new(2, ty, move |[a, b, ..]| a.unbounded_shl(amount(b))),
        "shr" => Semantics::new(2, ty, move |[a, b, ..]| (int(a) >> amount(b)) as u64),
        "popc" => Semantics::new(1, ty, move |[a, ..]| unsigned(a).count_ones().into()),
        "clz" => Semantics::new(1, ty, move |[a, ..]| (unsigned(a).leading_zeros() - (64 - bits)).into()),
        "brev" => Semantics::new(1, ty, move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let is_shift = modifiers.take("shiftamt");
            Semantics::new(1, ty, move |[a, ..]| {
                let top = int(a).max(!int(a)).checked_ilog2();
                top.map_or(u32::MAX, |top| if is_shift { bits - 1 - top } else { top }).into()
            })
        }
        "bfe" => Semantics::new(3, ty, move |[a, start, length, _]| match amount(length & 255) {
            0 => 0,
            length => {
                let field = if ty.is_signed() { Type::Signed(length) } else { Type::Unsigned(length) };
                field.integer((int(a) >> amount(start & 255)) as u64) as u64
            }
        }),
        "bfi" => Semantics::new(4, ty, move |[a, b, start, length]| {
            let start = amount(start & 255);
            let field = mask(amount(length & 255)).unbounded_shl(start);
            b & !field | a.unbounded_shl(start) & field
        }),
        "bmsk" | "szext" if bits == 32 => {
            let (is_mask, wraps) = (operation == "bmsk", modifiers.one_of(&["wrap", "clamp"])? == "wrap");
            let field = move |value: u64| if wraps { value as u32 & 31 } else { (value as u32).min(32) };
            Semantics::new(2, ty, move |[a, b, ..]| match field(b) {
                width if is_mask => mask(width) << field(a),
                0 => 0,
                width if ty.is_signed() => Type::Signed(width).integer(a) as u64,
                width => a & mask(width),
            })
        }
        "fns" if bits == 32 => Semantics::new(3, ty, |[a, base, offset, _]| {
            let (base, offset) = (base as i32 & 31, offset as i32);
            let reach = if offset == 0 { 1 } else { 32 };
            let places = (0..reach).map(|step| base + step * offset.signum()).filter(|at| (0..32).contains(at));
            let found = places.filter(|at| a >> at & 1 == 1).nth(offset.unsigned_abs().saturating_sub(1) as usize);
            found.unwrap_or(-1) as u64
        }),
        "shf" if bits == 32 => {
            let (is_left, wraps) =
                (modifiers.one_of(&["l", "r"])? == "l", modifiers.one_of(&["wrap", "clamp"])? == "wrap");
            Semantics::new(3, ty, move |[a, b, c, _]| {
                let (both, shift) = (b << 32 | unsigned(a), if wraps { c & 31 } else { unsigned(c).min(32) });
                if is_left { both << shift >> 32 } else { both >> shift }
            })
        }
        "prmt" if bits == 32 => Semantics::new(3, ty, move |[a, b, c, _]| {
            let byte = |selector: u64| {
                let byte = ((b << 32 | unsigned(a)) >> (8 * (selector & 7))) as i8;
                u64::from(if selector & 8 == 0 { byte } else { byte >> 7 } as u8)
            };
            (0..4).map(|index| byte(c >> (4 * index)) << (8 * index)).sum()
        }),
        "lop3" => Semantics::new(4, ty, |[a, b, c, table]| {
            let term = |row: u64, bit: u64, value: u64| if row & bit == 0 { !value } else { value };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |all, row| all | term(row, 4, a) & term(row, 2, b) & term(row, 1, c))
        }),
        _ => return None,
    })
}

/// A sum, and the carry out of it or the borrow.
fn with_carry(total: i128, bits: u32) -> Option<Values> {
    Some([total as u64, (total >> bits != 0).into(), 0, 0])
}

/// The carry flag follows the operands. It is 0 for an instruction that does not read it.
fn sum(operation: &str, ty: Type, modifiers: &mut Modifiers) -> Semantics {
    let (sign, plain) = (if operation.starts_with("sub") { -1 } else { 1 }, Type::Unsigned(ty.bits()));
    if modifiers.take("sat") {
        return Semantics::new(2, ty, move |[a, b, ..]| ty.saturate(ty.integer(a) + sign * ty.integer(b)) as u64);
    }
    Semantics::general(2, ty, move |[a, b, carry, _]| {
        with_carry(plain.integer(a) + sign * (plain.integer(b) + i128::from(carry)), ty.bits())
    })
}

fn product(operation: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Semantics> {
    let (part, is_short) = (modifiers.one_of(&["lo", "hi", "wide"])?, operation.ends_with("24"));
    let (factor, high) = match is_short {
        true => (if ty.is_signed() { Type::Signed(24) } else { Type::Unsigned(24) }, 16),
        false => (ty, ty.bits()),
    };
    let shift = if part == "hi" { high } else { 0 };
    let result = Type::Unsigned(Some(ty.bits() << u32::from(part == "wide")).filter(|bits| *bits <= 64)?);
    let product = move |a, b| factor.integer(a).wrapping_mul(factor.integer(b)) >> shift;
    if operation.starts_with("mad") && part == "hi" && ty == Type::Signed(32) && modifiers.take("sat") {
        return Some(Semantics::new(3, ty, move |[a, b, c, _]| ty.saturate(product(a, b) + ty.integer(c)) as u64));
    }
    Some(Semantics::general(if operation.starts_with("mad") { 3 } else { 2 }, ty, move |[a, b, c, carry]| {
        with_carry(result.integer(product(a, b) as u64) + result.integer(c) + i128::from(carry), result.bits())
    }))
}

/// The new value of an atomic operation, from the old one and the operands.
pub fn atomic(operation: &str, ty: Type) -> Option<Semantics> {
    let int = move |value| ty.integer(value);
    Some(match operation {
        "exch" => Semantics::new(2, ty, |[_, new, ..]| new),
        "cas" => {
            Semantics::new(3, ty, move |[old, expected, new, _]| if int(old) == int(expected) { new } else { old })
        }
        "inc" => Semantics::new(2, ty, move |[old, most, ..]| if int(old) >= int(most) { 0 } else { old + 1 }),
        "dec" => {
            Semantics::new(2, ty, move |[old, most, ..]| if old == 0 || int(old) > int(most) { most } else { old - 1 })
        }
        _ => semantics(operation, ty, &mut Modifiers(Vec::new()))?,
    })
}
