//! Searching C++ source for what the debug information lacks.

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The offsets at which `word` stands alone in `text`.
pub(super) fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> {
    let alone = |at: &usize| !text[..*at].ends_with(is_word) && !text[at + word.len()..].starts_with(is_word);
    text.match_indices(word).map(|(at, _)| at).filter(alone)
}

/// The code, with a space for each byte of a comment, a literal or a preprocessor line. Line breaks stay.
pub(super) fn blanked(source: &[u8]) -> String {
    let (mut code, mut at) = (source.to_vec(), 0);
    while at < source.len() {
        let rest = &source[at..];
        let until = |end: u8| {
            (1..rest.len())
                .find(|at| rest[*at] == end && rest[..*at].iter().rev().take_while(|it| **it == b'\\').count() % 2 == 0)
        };
        let length = match rest {
            [b'/', b'/', ..] | [b'#', ..] => until(b'\n'),
            [b'/', b'*', ..] => memchr::memmem::find(&rest[2..], b"*/").map(|end| end + 4),
            [b'"', ..] => until(b'"').map(|end| end + 1),
            // A quote after a digit separates digits.
            [b'\'', ..] if !source[..at].last().is_some_and(u8::is_ascii_digit) => until(b'\'').map(|end| end + 1),
            [byte, ..] if byte.is_ascii() => {
                at += 1;
                continue;
            }
            _ => Some(1),
        };
        let end = at + length.unwrap_or(rest.len());
        code[at..end].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        at = end;
    }
    String::from_utf8(code).expect("only ASCII is left")
}

/// The length of the bracketed text that `text` starts with.
pub(super) fn bracketed(text: &str, [open, close]: [char; 2]) -> Option<usize> {
    let (mut depth, mut parentheses) = (0, 0);
    let end = text.starts_with(open).then_some(text)?.find(|c| {
        // A comparison in a template argument is in parentheses.
        parentheses += if open == '<' { i32::from(c == '(') - i32::from(c == ')') } else { 0 };
        depth += if parentheses == 0 { i32::from(c == open) - i32::from(c == close) } else { 0 };
        depth == 0
    });
    end.map(|end| end + 1)
}

/// Where a line starts, which is counted from 1.
pub(super) fn line_start(code: &str, line: u32) -> usize {
    code.split_inclusive('\n').take(line.saturating_sub(1) as usize).map(str::len).sum()
}
