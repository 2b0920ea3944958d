//! What PTX text says about its source, for programs that carry no machine code.

use std::collections::HashMap;
use std::path::PathBuf;

/// A function defined in PTX.
#[derive(Debug, Default)]
pub struct Function {
    /// Its mangled name.
    pub name: String,
    /// Each source line that has code in it, as a key of [`Outline::files`] and a line number.
    pub lines: Vec<(u32, u32)>,
}

/// The functions and source files of one PTX module.
#[derive(Debug, Default)]
pub struct Outline {
    /// The source files by number.
    pub files: HashMap<u32, PathBuf>,
    /// The functions.
    pub functions: Vec<Function>,
}

/// What the `.target` directive says.
pub struct Target {
    /// The architecture: 90 for sm_90.
    pub arch: u32,
    /// The letter after that, if any.
    pub suffix: String,
    /// Whether it was built with `-G`.
    pub is_debug: bool,
}

impl Target {
    /// That of a module's text.
    pub fn of(text: &[u8]) -> Option<Self> {
        let rest =
            text.split(|byte| *byte == b'\n').find_map(|line| line.trim_ascii_start().strip_prefix(b".target"))?;
        let words: Vec<_> = std::str::from_utf8(rest).ok()?.split([',', ' ', '\t', '\r']).collect();
        let name = words.iter().find_map(|word| word.strip_prefix("sm_"))?;
        let (number, suffix) = name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
        Some(Self { arch: number.parse().ok()?, suffix: suffix.into(), is_debug: words.contains(&"debug") })
    }
}

/// Reads the `.file`, `.entry`, `.func` and `.loc` directives, and passes over all else.
pub fn outline(text: &[u8]) -> Outline {
    let mut outline = Outline::default();
    for line in String::from_utf8_lossy(text).lines().map(str::trim_start).filter(|line| line.starts_with('.')) {
        let mut words = line.split_whitespace();
        let directive = words.next();
        let mut number = || words.next()?.parse::<u32>().ok();
        match directive {
            Some(".file") => outline.files.extend(number().zip(line.split('"').nth(1).map(PathBuf::from))),
            Some(".loc") => {
                if let (Some(function), Some(file), Some(line)) = (outline.functions.last_mut(), number(), number()) {
                    function.lines.push((file, line));
                }
            }
            Some(".extern") => {}
            _ => outline.functions.extend(function_name(line).map(|name| Function { name, lines: Vec::new() })),
        }
    }
    outline
}

/// The name of the function that a line declares or starts, if it does.
pub fn function_name(line: &str) -> Option<String> {
    let rest = line.split_once(".entry ").or_else(|| line.split_once(".func "))?.1.trim_start();
    // A result is declared in parentheses before the name.
    let rest = if rest.starts_with('(') { rest.split_once(')')?.1.trim_start() } else { rest };
    rest.split(['(', ' ', ';']).next().map(String::from)
}
