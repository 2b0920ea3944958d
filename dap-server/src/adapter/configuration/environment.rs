//! The program's environment as Nsight's and cppdbg's keys give it: a list, and a file.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

/// Variables to set, or with no value to remove. A later one outranks an earlier.
pub type Changes = Vec<(OsString, Option<OsString>)>;

/// The largest file, and the longest value that expansion may make.
const LIMIT: usize = 1 << 20;

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Puts in the value that each `$NAME` and `${NAME}` has after `earlier`. `\$` is a plain `$`.
pub fn expand(mut text: &str, earlier: &Changes) -> Result<OsString, String> {
    let mut whole = OsString::new();
    while let Some((before, after)) = text.split_once('$') {
        let braced =
            after.strip_prefix('{').and_then(|rest| rest.split_once('}')).filter(|(name, _)| name.chars().all(is_name));
        let (name, rest) = braced.unwrap_or_else(|| after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())));
        if before.ends_with('\\') || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            whole.extend([before.strip_suffix('\\').unwrap_or(before), "$"].map(OsString::from));
            text = after;
            continue;
        }
        let changed = earlier.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        whole.extend([before.into(), changed.unwrap_or_else(|| std::env::var_os(name)).unwrap_or_default()]);
        if whole.len() > LIMIT {
            return Err("a value grows past the limit of 1 MiB".into());
        }
        text = rest;
    }
    whole.push(text);
    Ok(whole)
}

/// The value at the start of `text`, whether variables count in it, and what follows it.
fn value(text: &str) -> Result<(String, bool, &str), &'static str> {
    let line = &text[..text.find('\n').unwrap_or(text.len())];
    let start = &text[line.len() - line.trim_start().len()..];
    let Some(quote) = start.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
        return Ok((line[..comment.unwrap_or(line.len())].trim().into(), true, &text[line.len()..]));
    };
    let (mut found, mut rest) = (String::new(), start[1..].chars());
    loop {
        match rest.next().ok_or("its quote is never closed")? {
            c if c == quote => return Ok((found, quote == '"', rest.as_str())),
            '\\' if quote == '"' && rest.as_str().starts_with(['"', '\\']) => found.extend(rest.next()),
            '\\' if quote == '"' && rest.as_str().starts_with('n') => found.extend(rest.next().map(|_| '\n')),
            c => found.push(c),
        }
    }
}

fn parse(whole: &str) -> Result<Changes, String> {
    let (mut changes, mut text) = (Changes::new(), whole.trim_start());
    while !text.is_empty() {
        let (line, after) = text.split_once('\n').unwrap_or((text, ""));
        if line.starts_with('#') {
            text = after.trim_start();
            continue;
        }
        let before = &whole[..whole.len() - text.len()];
        let wrong = |why: &str| format!("on line {}, {why}", before.matches('\n').count() + 1);
        let left = line.split_once('=').map_or("", |(left, _)| left);
        let name = match left.split_whitespace().collect::<Vec<_>>()[..] {
            [name] | ["export", name] => name,
            _ => return Err(wrong("there is no NAME=value")),
        };
        let (found, expands, rest) = value(&text[left.len() + 1..]).map_err(wrong)?;
        let (tail, after) = rest.split_once('\n').unwrap_or((rest, ""));
        if tail.trim_start_matches([' ', '\t', ';']).starts_with(|c| c != '#') {
            return Err(wrong("text follows the closing quote"));
        }
        let found = if expands { expand(&found, &changes).map_err(|why| wrong(&why))? } else { found.into() };
        changes.push((name.into(), Some(found)));
        if changes.iter().rev().take(1024).filter_map(|(_, value)| value.as_ref()).map(|it| it.len()).sum::<usize>()
            > 2 * LIMIT
        {
            return Err(wrong("the values grow past the limit of 2 MiB"));
        }
        text = after.trim_start();
    }
    Ok(changes)
}

/// Reads a file of `NAME=value` lines. The error is a clause.
pub fn read_file(path: &Path) -> Result<Changes, String> {
    let mut bytes = Vec::new();
    let file = cudap_debugger::image::open(path).and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    if file.map_err(|error| format!("it cannot be read ({error})"))? > LIMIT {
        return Err("it is over the limit of 1 MiB".into());
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not saved as UTF-8")?;
    parse(&text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
