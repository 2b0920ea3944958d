//! What breakpoints need to know about the user's source files.

use std::path::Path;

/// The first line from `line` on that is more than a comment, a directive or a `template` heading.
pub(super) fn next_declaration(local: &Path, line: u32) -> Option<u32> {
    let text = crate::image::map(&crate::image::open(local).ok()?).ok()?;
    let is_filler = |text: &[u8]| {
        let text = text.trim_ascii();
        let heading = text.starts_with(b"template") && text.ends_with(b">");
        text.is_empty() || heading || [&b"//"[..], b"/*", b"*", b"#"].iter().any(|start| text.starts_with(start))
    };
    (1..)
        .zip(text.split(|byte| *byte == b'\n'))
        .find(|(number, text)| *number >= line && !is_filler(text))
        .map(|found| found.0)
}

/// Whether a Python function starts after `line` and by `later`, and `line` is not one of its decorators.
pub(super) fn leaves_definition(local: &Path, line: u32, later: u32) -> bool {
    let text = crate::image::open(local).and_then(|file| crate::image::map(&file)).unwrap_or_default();
    let lines = (1..=later).zip(text.split(|byte| *byte == b'\n')).filter(|(number, _)| *number >= line);
    let mut lines = lines.map(|(_, text)| text.trim_ascii()).skip_while(|text| text.starts_with(b"@")).skip(1);
    crate::text::is_python(local) && lines.any(|text| text.starts_with(b"def "))
}

/// Whether a line starts with `}`.
pub(super) fn is_closing_brace(local: &Path, line: u32) -> bool {
    let text = crate::image::open(local).and_then(|file| crate::image::map(&file)).unwrap_or_default();
    let found = line.checked_sub(1).and_then(|index| text.split(|byte| *byte == b'\n').nth(index as usize));
    found.is_some_and(|text| text.trim_ascii().starts_with(b"}"))
}

/// How many lines a file has, if it can be read.
pub(super) fn line_count(local: &Path) -> Option<u32> {
    let text = crate::image::map(&crate::image::open(local).ok()?).ok()?;
    text.split_inclusive(|byte| *byte == b'\n').count().try_into().ok()
}
