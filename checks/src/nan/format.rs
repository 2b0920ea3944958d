//! The floating-point formats.

use std::fmt;

/// A floating-point format. Its number is what tags and steps have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Format {
    F32,
    F64,
    F16,
    Bf16,
}

impl Format {
    /// The format of a type such as `f16x2`, and how many numbers that holds.
    pub(super) fn of_type(word: &str) -> Option<(Self, u32)> {
        let (word, count) = word.strip_suffix("x2").map_or((word, 1), |word| (word, 2));
        let format = match word {
            "f32" | "tf32" => Self::F32,
            "f64" => Self::F64,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            _ => return None,
        };
        Some((format, count))
    }

    pub(super) fn size(self) -> u32 {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The number that is in the highest bits of `bits`.
    pub(super) fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 | Self::Bf16 => f32::from_bits((bits >> 32) as u32).into(),
            Self::F16 => half::f16::from_bits((bits >> 48) as u16).into(),
        }
    }
}

impl fmt::Display for Format {
    /// Its type in CUDA C++.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::F32 => "float",
            Self::F64 => "double",
            Self::F16 => "half",
            Self::Bf16 => "bfloat16",
        })
    }
}
