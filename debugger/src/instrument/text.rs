//! The structure of a module's PTX, as far as putting code into it needs.

use std::collections::HashMap;
use std::ops::Range;

use crate::image::ptx::function_name;

/// A function that the text defines.
pub(super) struct Function {
    pub name: String,
    /// The line that names it.
    pub header: usize,
    /// From the line of its `{` to that of its `}`.
    pub body: Range<usize>,
}

/// PTX, with no comments. Lines are counted from 0.
pub(super) struct Text {
    pub lines: Vec<String>,
    /// How many braces are open at the start of each line.
    depths: Vec<u32>,
    pub functions: Vec<Function>,
    /// The module's variables, each with its state space.
    pub variables: HashMap<String, &'static str>,
}

fn without_comment(line: &str) -> &str {
    // A path may have two slashes in a row.
    let quoted = if line.trim_start().starts_with(".file") { line.rfind('"').unwrap_or(0) } else { 0 };
    line[quoted..].find("//").map_or(line, |at| &line[..quoted + at]).trim()
}

/// The name that a declaration declares.
pub(super) fn declared(line: &str) -> Option<&str> {
    line.split(['[', '=', ';', ',']).next()?.trim_end_matches([')', ' ']).split_whitespace().next_back()
}

/// The file and the line of a `.loc` directive, and all that follows them.
pub(super) fn location(line: &str) -> Option<(u32, u32, &str)> {
    let rest = line.strip_prefix(".loc").filter(|rest| rest.starts_with(char::is_whitespace))?.trim_start();
    let (file, rest) = rest.split_once(char::is_whitespace)?;
    let (line, rest) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((file.parse().ok()?, line.parse().ok()?, rest))
}

/// The number of a `.file` directive, and its path as it is written there.
pub(super) fn file(line: &str) -> Option<(u32, &str)> {
    let (number, rest) = line.strip_prefix(".file")?.split_once('"')?;
    Some((number.trim().parse().ok()?, rest.rsplit_once('"')?.0))
}

impl Text {
    pub fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let lines: Vec<String> = text.trim_end_matches('\0').lines().map(|line| without_comment(line).into()).collect();
        let (mut depths, mut functions, mut variables) = (Vec::new(), Vec::new(), HashMap::new());
        let (mut depth, mut open) = (0u32, None::<Function>);
        for (index, line) in lines.iter().enumerate() {
            depths.push(depth);
            if line.starts_with(".file") || line.starts_with(".b8") {
                continue;
            }
            let space = ["global", "shared", "const"].into_iter().find(|space| {
                line.starts_with('.')
                    && line.split_whitespace().take(3).any(|word| word.strip_prefix('.') == Some(space))
            });
            if depth == 0
                && let Some(name) = function_name(line)
            {
                open = Some(Function { name, header: index, body: 0..0 });
            } else if !line.starts_with(".param") {
                variables.extend(space.and_then(|space| Some((declared(line)?.into(), space))));
            }
            let before = depth;
            depth = (depth + line.matches('{').count() as u32).saturating_sub(line.matches('}').count() as u32);
            match (&mut open, before, depth) {
                (Some(function), 0, 1..) => function.body.start = index,
                (Some(function), 1.., 0) => {
                    function.body.end = index;
                    functions.extend(open.take());
                }
                (Some(_), 0, 0) if line.ends_with(';') => open = None,
                _ => {}
            }
        }
        Self { lines, depths, functions, variables }
    }

    /// The lines that are in no braces, with their numbers.
    pub fn outermost(&self) -> impl Iterator<Item = (usize, &str)> {
        let lines = self.lines.iter().map(String::as_str).enumerate();
        lines.filter(|(index, line)| self.depths[*index] == 0 && !line.is_empty())
    }

    /// The last part of the path of the file with this number.
    pub fn file_name(&self, number: u32) -> Option<&str> {
        self.outermost().filter_map(|(_, line)| file(line)).find(|(own, _)| *own == number)?.1.rsplit('/').next()
    }

    /// The function whose definition has this line.
    pub fn function_at(&self, line: usize) -> Option<&Function> {
        self.functions
            .get(self.functions.partition_point(|function| function.body.end < line))
            .filter(|function| function.header <= line)
    }

    /// The `.loc` that holds at a line of `function`.
    pub fn location_at(&self, function: &Function, line: usize) -> Option<&str> {
        self.lines
            .get(function.body.start..line)?
            .iter()
            .rev()
            .find(|line| location(line).is_some())
            .map(String::as_str)
    }

    fn is_code(&self, line: usize) -> bool {
        let text = &self.lines[line];
        !text.is_empty() && !text.starts_with('.') && !text.ends_with(':')
    }

    /// The first line of `function` from `line` on that has an instruction.
    pub fn code_from(&self, function: &Function, line: usize) -> Option<usize> {
        (line.max(function.body.start + 1)..function.body.end).find(|line| self.is_code(*line))
    }

    /// Whether a line of a function is in braces of its own.
    pub fn is_nested(&self, line: usize) -> bool {
        self.depths[line] > 1
    }

    /// The line before which code can be put so that it runs just before the instruction at `line`. Nothing may come
    /// between the parts of a call, which are in braces of their own.
    pub fn gap_before(&self, function: &Function, line: usize) -> Option<usize> {
        let gap = (function.body.start + 1..=line).rev().find(|at| self.depths[*at] == 1)?;
        let before = self.lines[..gap].iter().rev().find(|line| !line.is_empty())?;
        let is_labelled = self.lines[gap].split_whitespace().next().is_some_and(|word| word.ends_with(':'));
        (!is_labelled && (before.starts_with('.') || before.ends_with([';', ':', '{', '}']))).then_some(gap)
    }

    /// The declarations in `function` itself that start with `directive`.
    pub fn declarations<'a>(&'a self, function: &Function, directive: &'a str) -> impl Iterator<Item = &'a str> {
        let own = function.body.clone().filter(|line| self.depths[*line] == 1);
        own.map(|line| &*self.lines[line]).filter(move |line| line.starts_with(directive))
    }

    /// The type that a register of `function` is declared with, such as `b32`.
    pub fn register_type(&self, function: &Function, name: &str) -> Option<&str> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let declares = |line: &&str| {
            declared(line).is_some_and(|all| all == name || all.split_once('<').is_some_and(|all| all.0 == family))
        };
        self.declarations(function, ".reg").find(declares)?.split_whitespace().nth(1)?.strip_prefix('.')
    }

    /// Whether the code of `function` has the word `name`.
    pub fn mentions(&self, function: &Function, name: &str) -> bool {
        let is_apart = |c: char| !c.is_alphanumeric() && c != '_' && c != '$';
        self.lines[function.body.clone()]
            .iter()
            .any(|line| line.contains(name) && line.split(is_apart).any(|word| word == name))
    }
}
