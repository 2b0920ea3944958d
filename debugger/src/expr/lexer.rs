//! From text to tokens.

use super::builtin::{self, integer};
use super::{Error, Span};
use crate::value::{Number, Value};

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 1 << 16;

/// Longest first.
const MARKS: &[&str] = &[
    "<<=", ">>=", "->", "::", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++", "--", "+=", "-=", "*=", "/=", "%=",
    "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?", ":", "(", ")", "[", "]",
    ".", ",", ";", "@", "{", "}",
];

#[derive(Debug, Clone)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Literal(Value),
    Mark(&'static str),
    End,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The tokens of `text`, of which the last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Span)>, Error> {
    if text.len() > MAX_LENGTH {
        return Err(Error::new(&(0..0), format!("The expression is longer than the limit of {MAX_LENGTH} bytes.")));
    }
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let wrong = |length: usize, message: String| Error::new(&(start..start + length), message);
        let (token, length) = if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
            let literal = &rest[..number_length(rest)];
            let problem = || wrong(literal.len(), "This is not a number that C++ can read.".into());
            (Token::Literal(number(literal).ok_or_else(problem)?), literal.len())
        } else if is_word(first) {
            let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
            let mark = [("and", "&&"), ("or", "||"), ("not", "!")].into_iter().find(|(spelt, _)| *spelt == word);
            (mark.map_or(Token::Word(word), |(_, mark)| Token::Mark(mark)), word.len())
        } else if first == '\'' {
            let (code, length) =
                character(rest).ok_or_else(|| wrong(1, "Write a character as 'a' or '\\n'.".into()))?;
            (Token::Literal(Value::number(builtin::CHAR.clone(), Number::Unsigned(code.into()))), length)
        } else if let Some(mark) = MARKS.iter().find(|mark| rest.starts_with(**mark)) {
            (Token::Mark(mark), mark.len())
        } else if first == '"' {
            return Err(wrong(1, "An expression cannot hold a string. Compare its characters one by one.".into()));
        } else {
            return Err(wrong(first.len_utf8(), format!("{first:?} has no meaning in an expression.")));
        };
        tokens.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn number_length(text: &str) -> usize {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let ends = |(at, c): &(usize, char)| match c {
        '+' | '-' => is_hex || !text[..*at].ends_with(['e', 'E']),
        _ => !(c.is_ascii_alphanumeric() || matches!(c, '.' | '\'' | '_')),
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

fn number(literal: &str) -> Option<Value> {
    let text = literal.replace('\'', "").to_ascii_lowercase();
    let prefixed =
        [("0x", 16), ("0b", 2)].into_iter().find_map(|(mark, radix)| Some((text.strip_prefix(mark)?, radix)));
    if prefixed.is_none() && text.contains(['.', 'e']) {
        return Some(match text.strip_suffix('f') {
            Some(digits) => Value::number(builtin::FLOAT.clone(), Number::Float(digits.parse::<f32>().ok()?.into())),
            None => Value::number(
                builtin::DOUBLE.clone(),
                Number::Float(text.strip_suffix('l').unwrap_or(&text).parse().ok()?),
            ),
        });
    }
    let (body, radix) = prefixed.unwrap_or((&text, if text.starts_with('0') { 8 } else { 10 }));
    let (digits, suffix) = body.split_at(body.find(['u', 'l']).unwrap_or(body.len()));
    let suffix = ["", "u", "l", "ll", "ul", "lu", "ull", "llu"].contains(&suffix).then_some(suffix)?;
    let number = u128::from_str_radix(digits, radix).ok()?;
    // The first type that the suffix allows and that holds it. Only a decimal number never turns unsigned.
    let allowed = |(size, signed): &(u64, bool)| {
        (*size > 4 || !suffix.contains('l'))
            && if *signed { !suffix.contains('u') } else { radix != 10 || suffix.contains('u') }
    };
    let holds = |(size, signed): &(u64, bool)| 128 - number.leading_zeros() <= *size as u32 * 8 - u32::from(*signed);
    let types = [4, 8, 16].into_iter().flat_map(|size| [(size, true), (size, false)]);
    let (size, signed) = types.filter(allowed).find(holds)?;
    Some(Value::number(integer(size, signed), Number::Unsigned(number)))
}

/// The code of the character literal that `text` starts with, and the literal's length.
fn character(text: &str) -> Option<(u8, usize)> {
    let end = text.get(if text.starts_with("'\\") { 3 } else { 2 }..)?.find('\'')?
        + if text.starts_with("'\\") { 3 } else { 2 };
    let code = match &text.as_bytes()[1..end] {
        [plain] => *plain,
        [b'\\', b'x', ..] => u8::from_str_radix(&text[3..end], 16).ok()?,
        [b'\\', b'0'..=b'7', ..] => u8::from_str_radix(&text[2..end], 8).ok()?,
        [b'\\', letter] => {
            b"\x07\x08\t\n\x0b\x0c\r\\'\"?"[b"abtnvfr\\'\"?".iter().position(|known| known == letter)?]
        }
        _ => return None,
    };
    Some((code, end + 1))
}
