//! Formatting and parsing that many messages share.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// An absolute path as a `file:` URI.
pub fn file_uri(path: &std::path::Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
    format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

/// `270336` as `270,336`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 thread`, `1,024 threads`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// The first `most` of `items` with commas, and `…` for the rest.
pub fn abridged(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = (items.len() > most).then(|| "…".into());
    items.take(most).chain(more).collect::<Vec<_>>().join(", ")
}

/// A time in milliseconds since 1970, as `2027-01-31 23:59:59 UTC`.
pub fn utc(milliseconds: u64) -> String {
    let seconds = (milliseconds / 1000) as nix::libc::time_t;
    // SAFETY: zeros are a valid `tm`, and both pointers are to locals.
    let time = unsafe {
        let mut time: nix::libc::tm = std::mem::zeroed();
        nix::libc::gmtime_r(&seconds, &mut time);
        time
    };
    let date = format!("{}-{:02}-{:02}", 1900 + time.tm_year, 1 + time.tm_mon, time.tm_mday);
    format!("{date} {:02}:{:02}:{:02} UTC", time.tm_hour, time.tm_min, time.tm_sec)
}

/// The last part of a path.
pub fn file_name(path: &std::path::Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
}

/// Escapes the control characters in `text`, so that a terminal does not interpret them.
pub fn printable(text: &str) -> String {
    let spelt =
        |c: char| if c.is_control() && c != '\n' && c != '\t' { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(spelt).collect()
}

/// The same for JSON, which need not escape the control characters above ASCII. Some terminals interpret those.
pub fn printable_json(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut all, c| {
        if c.is_control() && c != '\n' {
            all += &format!("\\u{:04x}", c as u32)
        } else {
            all.push(c)
        }
        all
    })
}

/// Parses a number in decimal, or in hexadecimal after `0x`.
pub fn parse_number<T: TryFrom<u64>>(word: &str) -> Option<T> {
    word.strip_prefix("0x").map_or(word.parse(), |digits| u64::from_str_radix(digits, 16)).ok()?.try_into().ok()
}

/// Parses a positive duration of up to a year: a number of seconds, or a number followed by `s`, `m` or `h`.
pub fn parse_seconds(word: &str) -> Option<std::time::Duration> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds =
        units.into_iter().find_map(|(unit, size)| Some(word.trim().strip_suffix(unit)?.parse::<f64>().ok()? * size))?;
    (seconds > 0.0 && seconds < 3.2e7).then(|| std::time::Duration::from_secs_f64(seconds))
}

/// A suggestion to append to an error, if `typed` looks like a typo of one of `known`. Otherwise it is empty.
pub fn did_you_mean(typed: &str, known: &[impl AsRef<str>]) -> String {
    nearest(typed, known.iter().map(AsRef::as_ref)).map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default()
}

fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = Some(typed.to_lowercase()).filter(|typed| typed.len() < 100)?;
    let distances = known.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= (typed.len() / 3).min(2)).min().map(|(_, name)| name)
}

/// Whether `path` has the extension `.py`.
pub fn is_python(path: &std::path::Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py")
}

/// Whether the file at `path` is called `name`, optionally with a version at its end or before `.so`.
pub fn is_library_named(path: &std::path::Path, name: &str) -> bool {
    let file = file_name(path);
    let version = || file.strip_prefix(name.strip_suffix(".so")?)?.strip_prefix('-')?.strip_suffix(".so");
    file.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || version().is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// Elides the middle of `text` if it has more than `most` characters.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    let all: Vec<_> = text.chars().collect();
    if all.len() <= most {
        return text.into();
    }
    all[..most * 3 / 4].iter().chain(&['…']).chain(&all[all.len() - most / 4 + 1..]).collect()
}
