//! Numbers, and C++'s conversions between their types.

use std::cmp::Ordering;

use super::extended;
use crate::symbols::{Narrow, Scalar, Type, TypeKind};

/// The value of a scalar, an enumeration or a pointer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    /// A signed integer.
    Signed(i128),
    /// An unsigned integer, a `bool` or an address.
    Unsigned(u128),
    /// A value of any floating-point type.
    Float(f64),
}

/// How the bits of `ty` are interpreted, if it is a scalar, an enumeration or a pointer.
pub fn scalar_of(ty: &Type) -> Option<Scalar> {
    match ty.kind {
        TypeKind::Scalar(scalar) => Some(scalar),
        TypeKind::Enum(signed, _) => Some(Scalar::Integer { signed, character: false }),
        TypeKind::Pointer(_) => Some(Scalar::Integer { signed: false, character: false }),
        _ => None,
    }
}

fn widen(format: Narrow, bits: u16) -> f64 {
    let sign = if bits & 0x80 == 0 { 1.0 } else { -1.0 };
    match (format, i32::from(bits >> 3 & 15), f64::from(bits & 7)) {
        (Narrow::Half, ..) => half::f16::from_bits(bits).into(),
        (Narrow::BFloat16, ..) => half::bf16::from_bits(bits).into(),
        (Narrow::E5M2, ..) => half::f16::from_bits(bits << 8).into(),
        (Narrow::E8M0, ..) if bits == 0xff => f64::NAN,
        (Narrow::E8M0, ..) => 2f64.powi(i32::from(bits) - 127),
        (Narrow::E4M3, 15, 7.0) => f64::NAN,
        (Narrow::E4M3, 0, fraction) => sign * fraction / 512.0,
        (Narrow::E4M3, exponent, fraction) => sign * (8.0 + fraction) * 2f64.powi(exponent - 10),
    }
}

/// Rounds to a narrow format. fp8 values saturate to finite ones, as in CUDA's constructors.
fn narrow(format: Narrow, number: f64) -> u16 {
    match format {
        Narrow::Half => half::f16::from_f64(number).to_bits(),
        Narrow::BFloat16 => half::bf16::from_f64(number).to_bits(),
        _ if number.is_nan() => 0xff,
        _ => {
            let finite = || (0..=0xff).map(|bits| (widen(format, bits), bits)).filter(|(value, _)| value.is_finite());
            let largest = finite().map(|(value, _)| value).fold(0.0, f64::max);
            let distance = |value: f64| (value - number.clamp(-largest, largest)).abs();
            // Ties round to even, and zero keeps its sign.
            let rank = |(value, bits): (f64, u16)| (bits & 1, value.is_sign_negative() != number.is_sign_negative());
            let nearer =
                |a: &(f64, u16), b: &(f64, u16)| distance(a.0).total_cmp(&distance(b.0)).then(rank(*a).cmp(&rank(*b)));
            finite().min_by(nearer).map_or(0, |(_, bits)| bits)
        }
    }
}

impl Number {
    /// Decodes the low `width` bits of `bits`.
    pub fn decode(scalar: Scalar, (bits, width): (u128, u32)) -> Self {
        let unused = 128 - width;
        match scalar {
            Scalar::Bool => Self::Unsigned((bits << unused != 0).into()),
            Scalar::Integer { signed: true, .. } => Self::Signed((bits << unused) as i128 >> unused),
            Scalar::Integer { signed: false, .. } => Self::Unsigned(bits << unused >> unused),
            Scalar::Float if width == 64 => Self::Float(f64::from_bits(bits as u64)),
            Scalar::Float => Self::Float(f32::from_bits(bits as u32).into()),
            Scalar::Extended => Self::Float(extended::to_double(bits)),
            Scalar::Narrow(format) => Self::Float(widen(format, bits as u16)),
        }
    }

    /// Converts it to a type of `width` bits, and returns the bits. As on the GPU, a floating-point value saturates
    /// when it is converted to an integer, and NaN gives 0.
    pub fn encode(self, scalar: Scalar, width: u32) -> u128 {
        let unused = 128 - width;
        match (scalar, self) {
            (Scalar::Bool, _) => self.is_true().into(),
            (Scalar::Integer { signed: true, .. }, Self::Float(number)) => {
                (number as i128).clamp(i128::MIN >> unused, i128::MAX >> unused) as u128
            }
            (Scalar::Integer { .. }, Self::Float(number)) => (number as u128).min(u128::MAX >> unused),
            (Scalar::Integer { .. }, _) => self.integer() as u128,
            (Scalar::Float, _) if width == 64 => self.float().to_bits().into(),
            (Scalar::Float, Self::Signed(number)) => (number as f32).to_bits().into(),
            (Scalar::Float, Self::Unsigned(number)) => (number as f32).to_bits().into(),
            (Scalar::Float, Self::Float(number)) => (number as f32).to_bits().into(),
            (Scalar::Extended, _) => extended::from_double(self.float()),
            (Scalar::Narrow(format), _) => narrow(format, self.float()).into(),
        }
    }

    /// Converts it to the arithmetic type `ty`.
    pub fn converted(self, ty: &Type) -> Self {
        scalar_of(ty).map_or(self, |scalar| Self::decode(scalar, (self.encode(scalar, ty.width()), ty.width())))
    }

    /// Whether it is not zero.
    pub(crate) fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// Its integer part. A value above `i128::MAX` wraps.
    pub fn integer(self) -> i128 {
        match self {
            Self::Signed(number) => number,
            Self::Unsigned(number) => number as i128,
            Self::Float(number) => number as i128,
        }
    }

    /// The nearest `double`.
    pub fn float(self) -> f64 {
        match self {
            // The CPU converts these itself.
            Self::Signed(number) if let Ok(small) = i64::try_from(number) => small as f64,
            Self::Unsigned(number) if let Ok(small) = i64::try_from(number) => small as f64,
            Self::Signed(number) => number as f64,
            Self::Unsigned(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    /// Compares it with `other`. `None` if either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Signed(one), Self::Signed(other)) => Some(one.cmp(&other)),
            (Self::Unsigned(one), Self::Unsigned(other)) => Some(one.cmp(&other)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finite_fp8_number_converts_to_itself() {
        for format in [Narrow::E4M3, Narrow::E5M2, Narrow::E8M0] {
            for bits in (0..=0xff).filter(|bits| widen(format, *bits).is_finite()) {
                assert_eq!(narrow(format, widen(format, bits)), bits, "{format:?}");
            }
        }
        let rounded = |number| widen(Narrow::E4M3, narrow(Narrow::E4M3, number));
        assert_eq!(
            [1e9, 17.0, 19.0, -0.001, f64::NEG_INFINITY].map(rounded),
            [448.0, 16.0, 20.0, -0.001953125, -448.0]
        );
    }
}
