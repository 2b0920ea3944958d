//! What the `.file` and `.loc` directives say of the source.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::directive::Loc;
use crate::module::{Function, Module};

/// The source lines of one function.
#[derive(Debug, Default)]
pub struct OutlinedFunction {
    /// Its symbol.
    pub name: String,
    /// Each source line that has code in it, as a key of [`Outline::files`] and a line number.
    pub lines: Vec<(u32, u32)>,
}

/// The functions and source files of a module, which is all that has to be kept to tell where a breakpoint will bind.
#[derive(Debug, Default)]
pub struct Outline {
    /// The source files by number.
    pub files: HashMap<u32, PathBuf>,
    /// The functions. A prototype has an entry with no lines, unless it is of another module's function.
    pub functions: Vec<OutlinedFunction>,
}

impl Outline {
    /// That of `module`.
    pub fn of(module: &Module) -> Self {
        let files = module.files().map(|(_, file)| (file.number, file.path.split('"').next().unwrap_or("").into()));
        let own = module.headers().iter().filter(|header| !module.line(header.line).starts_with(".extern"));
        let functions = own.map(|header| {
            let body = module.function_at(header.line).map_or(0..0, |function| function.body.clone());
            let lines = module.lines(body).filter_map(Loc::parse).map(|loc| (loc.file, loc.line));
            OutlinedFunction { name: header.name.clone(), lines: lines.collect() }
        });
        Self { files: files.collect(), functions: functions.collect() }
    }
}

/// For each line of a function, the inlined calls that it is in.
pub struct InlineStacks {
    /// Each stack, with the line from which it holds.
    stacks: Vec<(usize, Vec<(u32, u32)>)>,
}

impl InlineStacks {
    /// Those of one of the functions of `module`.
    pub fn of(module: &Module, function: &Function) -> Self {
        // `inlined_at` names only the innermost call, by the file, line and column of the last `.loc` that had them.
        let (mut by_place, mut stacks) = (HashMap::<Vec<&str>, usize>::new(), Vec::<(usize, Vec<_>)>::new());
        for (line, loc) in function.body.clone().filter_map(|line| Some((line, Loc::parse(module.line(line))?))) {
            let call: Vec<_> = loc.inlined_at().unwrap_or_default().split_whitespace().collect();
            let mut stack = by_place.get(&call).map(|index| stacks[*index].1.clone()).unwrap_or_default();
            stack.push((loc.file, loc.line));
            let words = loc.text.split([',', ' ', '\t']).filter(|word| !word.is_empty());
            by_place.insert(words.skip(1).take(3).collect(), stacks.len());
            stacks.push((line, stack));
        }
        Self { stacks }
    }

    /// The file and the source line of each inlined call that a line is in, outermost first, and then its own.
    pub fn at(&self, line: usize) -> &[(u32, u32)] {
        self.up_to(line).next_back().unwrap_or_default()
    }

    /// That stack for each `.loc` from the start of the function to a line.
    pub fn up_to(&self, line: usize) -> impl DoubleEndedIterator<Item = &[(u32, u32)]> + Clone {
        self.stacks[..self.stacks.partition_point(|(first, _)| *first <= line)].iter().map(|(_, stack)| &stack[..])
    }
}
