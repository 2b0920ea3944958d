//! Names, numbers, types and operands.

/// One of the kinds of memory that PTX names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum StateSpace {
    /// That of an instruction which names none.
    Generic,
    Global,
    Shared,
    Local,
    Const,
    Param,
}

impl StateSpace {
    /// The space that a word such as `shared` names.
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "global" => Self::Global,
            "shared" => Self::Shared,
            "local" => Self::Local,
            "const" => Self::Const,
            "param" => Self::Param,
            _ => return None,
        })
    }

    /// The word for it in a `cvta`. A generic address is converted as a global one, which leaves it as it is.
    pub fn name(self) -> &'static str {
        match self {
            Self::Generic | Self::Global => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Const => "const",
            Self::Param => "param",
        }
    }
}

/// Whether `c` can be part of a name or a number.
pub(crate) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$' | '%')
}

/// The names and numbers in `text`.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word(c)).filter(|word| !word.is_empty())
}

/// The words in `text` that may be symbols or labels: not numbers, directives, or the components of a vector.
pub fn symbols(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c| !is_word(c) && c != '.').filter_map(|word| word.split('.').next());
    words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()))
}

/// An integer in decimal or hexadecimal.
pub fn integer(text: &str) -> Option<i64> {
    let text = text.trim().trim_end_matches('U');
    let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |digits| (digits.trim(), -1));
    let value = digits.strip_prefix("0x").map_or(digits.parse(), |digits| u64::from_str_radix(digits, 16)).ok()?;
    Some((value as i64).wrapping_mul(sign))
}

/// The register or variable and the offset of an operand such as `[%rd1+-4]`.
pub fn address(operand: &str) -> Option<(&str, i64)> {
    let inner = operand.strip_prefix('[')?.split_once(']')?.0.trim();
    let (base, rest) = inner.split_at(inner.find(|c| !is_word(c)).unwrap_or(inner.len()));
    let mut terms = rest.split('+').filter(|term| !term.trim().is_empty());
    let offset = terms.try_fold(0i64, |sum, term| Some(sum.wrapping_add(integer(term)?)))?;
    (!base.is_empty()).then_some((base, offset))
}

/// The parts of `text` between commas that are in no brackets.
pub fn split_list(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from(matches!(c, '[' | '{' | '(')) - i32::from(matches!(c, ']' | '}' | ')'));
        c == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// The parts of a vector, or else the operand alone.
pub fn elements(operand: &str) -> Vec<&str> {
    operand.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map_or_else(|| vec![operand], split_list)
}

/// The first name that a declaration declares.
pub fn declared_name(declaration: &str) -> Option<&str> {
    declaration.split(['[', '=', ';', ',']).next()?.trim_end_matches([')', ' ']).split_whitespace().next_back()
}

/// The size in bytes of a type such as `f32` or `f16x2`.
pub fn type_size(word: &str) -> Option<u64> {
    let (word, count) = word.strip_suffix("x2").map_or((word, 1), |word| (word, 2));
    let bits = ["bf", "b", "u", "s", "f"].iter().find_map(|kind| word.strip_prefix(kind)?.parse::<u16>().ok())?;
    Some(u64::from(bits) / 8 * count)
}

/// How many elements a modifier such as `v4` stands for.
pub fn vector_length(word: &str) -> Option<u64> {
    word.strip_prefix('v')?.parse::<u16>().ok().map(u64::from)
}
