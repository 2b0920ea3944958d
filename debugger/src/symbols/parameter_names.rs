//! The names of a kernel's parameters in a `-lineinfo` build, which only its source has.

use super::Symbols;
use super::names::{self, identifier, split_list};
use super::source_code::{blanked, bracketed, is_word, line_start, occurrences};
use crate::ids::ImageAddr;

/// The words that are neither a parameter's name nor enough for its type.
const QUALIFIERS: [&str; 8] =
    ["const", "volatile", "struct", "enum", "typename", "__restrict__", "__restrict", "__grid_constant__"];
/// The last words of the built-in types that have several.
const TYPE_WORDS: [&str; 6] = ["int", "char", "short", "long", "double", "unsigned"];

/// A parameter as the source declares it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct DeclaredParameter {
    pub name: Option<String>,
    /// Whether the kernel seems to assign to it, and so to no longer have the value that it was launched with.
    pub is_assigned: bool,
}

fn name_in(declaration: &str) -> Option<&str> {
    let declaration = declaration.split(['=', '[']).next()?.trim_end();
    let ty = declaration.trim_end_matches(is_word);
    let (name, mut words) = (&declaration[ty.len()..], ty.split(|c| !is_word(c)));
    let has_type = words.any(|word| !word.is_empty() && !QUALIFIERS.contains(&word)) && !ty.trim_end().ends_with(':');
    Some(name).filter(|name| has_type && !name.is_empty() && !QUALIFIERS.contains(name) && !TYPE_WORDS.contains(name))
}

fn is_assigned(body: &str, name: &str) -> bool {
    occurrences(body, name).any(|at| {
        let (before, after) = (body[..at].trim_end(), body[at + name.len()..].trim_start());
        let rest = after.trim_start_matches(['+', '-', '*', '/', '%', '&', '|', '^']);
        let rest = rest.strip_prefix("<<").or(rest.strip_prefix(">>")).unwrap_or(rest);
        ["++", "--"].iter().any(|step| before.ends_with(step) || after.starts_with(step))
            || rest.starts_with('=') && !rest.starts_with("==") && !before.ends_with(['*', '.'])
    })
}

/// The parameters of the function `kernel`, whose name is on this line of `source`.
fn declared_at(source: &[u8], line: u32, kernel: &str) -> Option<Vec<DeclaredParameter>> {
    let code = blanked(source);
    let code = &code[line_start(&code, line)..];
    let mut after_names = occurrences(code.lines().next()?, kernel).map(|at| code[at + kernel.len()..].trim_start());
    let (list, rest) = after_names.find_map(|rest| Some(rest.split_at(bracketed(rest, ['(', ')'])?)))?;
    let body = rest.trim_start().get(..bracketed(rest.trim_start(), ['{', '}'])?)?;
    let declared = split_list(list[1..list.len() - 1].trim(), ',').into_iter().map(|declaration| {
        let name = name_in(declaration);
        DeclaredParameter { name: name.map(String::from), is_assigned: name.is_some_and(|it| is_assigned(body, it)) }
    });
    (!list.contains("...")).then(|| declared.collect())
}

impl Symbols {
    /// The parameters of the kernel at `entry`. There are none if its source is missing or has been edited, or if a
    /// macro or a pack hides them.
    pub(crate) fn declared_parameters(&self, entry: ImageAddr) -> Option<Vec<DeclaredParameter>> {
        let kernel = self.inline_frames(entry).into_iter().next()?;
        let (name, line) = (names::qualified(&kernel.function), kernel.source?);
        let declared = declared_at(&self.source_text(&line)?, line.line, identifier(&name))?;
        (declared.len() == self.cubin.parameters(entry.section()).len()).then_some(declared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each name, and a `!` after one that is assigned.
    fn declared(source: &str) -> Option<String> {
        let shown = |it: DeclaredParameter| it.name.unwrap_or("_".into()) + if it.is_assigned { "!" } else { "" };
        declared_at(source.as_bytes(), 2, "run").map(|all| Vec::from_iter(all.into_iter().map(shown)).join(" "))
    }

    #[test]
    fn the_names_are_told_from_the_types() {
        for (list, names) in [
            ("const float *__restrict__ in2, Pair<int, Box<2>> pair, // note\n unsigned n = 3", "in2 pair n"),
            ("unsigned int, const Box, ns::Box, Box<2>, float *const, typename T::Size, long long", "_ _ _ _ _ _ _"),
            ("float rows[][4], const __grid_constant__ Map map, float (*op)(float x), int[N]", "rows map _ _"),
        ] {
            let source = format!("void run(int wrong);\n__global__ void __launch_bounds__(8) run({list}) {{}}");
            assert_eq!(declared(&source).as_deref(), Some(names));
        }
        assert_eq!(
            [declared("\nvoid run(T... all) {}"), declared("\nKERNEL(run) {}"), declared("")],
            [const { None }; 3]
        );
    }

    #[test]
    fn an_assignment_is_noticed() {
        let source =
            "\nvoid run(int *a, int *b, int c, int d, int e) { *a = c <= 1; b += c == 1; d >>= 1; --e; x.c = 1; }";
        assert_eq!(declared(source).as_deref(), Some("a b! c d! e!"));
    }
}
