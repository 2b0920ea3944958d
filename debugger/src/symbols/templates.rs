//! The template parameters of GPU functions.
//!
//! nvcc describes none. The mangled name has their arguments, and only the source has their names.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::names::{self, identifier, scopes, split_list, split_template};
use super::source_code::{blanked, bracketed, is_word, line_start, occurrences};
use super::sources::is_resized;
use super::{SourceLine, Symbols};
use crate::ids::ImageAddr;

/// The largest source file that is searched, in bytes.
const MAX_SOURCE: u64 = 16 << 20;
/// The longest list of parameters, and the longest declaration after it.
const MAX_HEADING: usize = 1 << 14;

/// A template parameter with its argument, both as text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TemplateParameter {
    pub name: String,
    /// The type of a parameter that is a value.
    pub ty: Option<String>,
    pub argument: String,
}

#[derive(Default)]
pub(super) struct Templates {
    /// Where each source file of the build is on this machine, if that is elsewhere.
    copies: Mutex<HashMap<PathBuf, PathBuf>>,
    /// By the function's symbol.
    parameters: Mutex<HashMap<Arc<str>, Arc<[TemplateParameter]>>>,
}

/// `template <PARAMETERS> DECLARATION {`.
struct Heading<'a> {
    parameters: Vec<&'a str>,
    declaration: &'a str,
}

/// The headings of the templates that contain the bytes of `line`, outermost first.
fn enclosing(code: &str, line: Range<usize>) -> Vec<Heading<'_>> {
    let heading = |start: usize| {
        let rest = code[start + "template".len()..].trim_start();
        let near = &rest[..rest.len().min(MAX_HEADING)];
        let list = bracketed(near, ['<', '>'])?;
        let body = list + near[list..].find(['{', ';'])?;
        // The braces of a member's initialiser are followed by more.
        let mut end = body + bracketed(&rest[body..], ['{', '}'])?;
        while rest[end..].trim_start().starts_with([',', '{']) {
            end += rest[end..].find('{')?;
            end += bracketed(&rest[end..], ['{', '}'])?;
        }
        let parameters = split_list(near[1..list - 1].trim(), ',');
        // A parameter can be a template itself.
        let is_definition = !code[..start].trim_end().ends_with([',', '<']);
        (is_definition && code.len() - rest.len() + end > line.start)
            .then_some(Heading { parameters, declaration: &near[list..body] })
    };
    occurrences(&code[..line.end], "template").filter_map(heading).collect()
}

impl Heading<'_> {
    /// Its parameters with their arguments in `scope`, such as `Ring<int, 3>`. `None` if it is another template's.
    fn bind(&self, scope: &str) -> Option<Vec<TemplateParameter>> {
        let (name, arguments) = split_template(scope)?;
        let is_class = |at: usize| {
            ["struct", "class", "union"].iter().any(|word| occurrences(&self.declaration[..at], word).next().is_some())
        };
        let mut mentions = occurrences(self.declaration, identifier(name)).peekable();
        mentions.peek()?;
        // A partial specialisation and a member that is defined outside its class list the arguments again.
        let listed = mentions.find_map(|at| {
            let rest = self.declaration[at + identifier(name).len()..].trim_start();
            let end = bracketed(rest, ['<', '>'])?;
            (is_class(at) || rest[end..].trim_start().starts_with("::"))
                .then(|| split_list(rest[1..end - 1].trim(), ','))
        });
        let declared = self.parameters.iter().map(|it| it.split('=').next().unwrap_or(it).trim());
        let parameters =
            declared.take_while(|it| !it.contains("...")).enumerate().filter_map(|(position, declared)| {
                let kind = declared.trim_end_matches(is_word);
                let (name, kind) = (&declared[kind.len()..], kind.trim());
                let position = listed.as_ref().map_or(Some(position), |listed| {
                    listed.iter().take_while(|it| !it.ends_with("...")).position(|it| *it == name)
                })?;
                let ty = (!matches!(kind, "class" | "typename")).then(|| kind.into());
                (!kind.is_empty()).then_some(TemplateParameter {
                    name: name.into(),
                    ty,
                    argument: arguments.get(position)?.to_string(),
                })
            });
        Some(parameters.collect())
    }
}

/// The parameters of the templates around a line of `source`, which is in the function with this qualified name.
fn parameters_at(source: &[u8], line: u32, function: &str) -> Vec<TemplateParameter> {
    let code = blanked(source);
    let start = line_start(&code, line);
    let end = code[start..].find('\n').map_or(code.len(), |length| start + length);
    let mut headings = enclosing(&code, start..end).into_iter().peekable();
    // A function that encloses a lambda has its parameter list in the name.
    let scopes = scopes(function).into_iter().map(names::without_parameters);
    let bound = scopes.filter_map(|scope| {
        let parameters = headings.peek()?.bind(scope)?;
        headings.next().map(|_| parameters)
    });
    bound.flatten().collect()
}

impl Symbols {
    /// Says where a source file of the build is on this machine.
    pub(crate) fn note_source(&self, built: &Path, local: PathBuf) {
        if built != local {
            self.templates.copies.lock().unwrap_or_else(PoisonError::into_inner).insert(built.into(), local);
        }
    }

    pub(super) fn source_text(&self, SourceLine { file, .. }: &SourceLine) -> Option<Vec<u8>> {
        let copy = self.templates.copies.lock().unwrap_or_else(PoisonError::into_inner).get(&file.path).cloned();
        let path = copy.unwrap_or_else(|| file.path.clone());
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_SOURCE && !is_resized(file.size, it.len()))?;
        std::fs::read(path).ok()
    }

    /// The template parameters that the frame at `at` and inline depth `depth` can name, outermost first. There are none
    /// if its source is missing or has been edited.
    pub(crate) fn template_parameters(&self, at: ImageAddr, depth: usize) -> Option<Arc<[TemplateParameter]>> {
        let frame = self.inline_frames(at).into_iter().nth(depth)?;
        let mut cache = self.templates.parameters.lock().unwrap_or_else(PoisonError::into_inner);
        if !cache.contains_key(&frame.function) {
            let (name, line) = (names::qualified(&frame.function), frame.source?);
            let parameters = if name.contains('<') {
                parameters_at(&self.source_text(&line)?, line.line, &name)
            } else {
                Vec::new()
            };
            cache.insert(frame.function.clone(), parameters.into());
        }
        cache.get(&frame.function).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"
        #define OPEN { template <int Wrong>
        template <class T, int N = (3 > 2)> struct Box {  // template <int Comment> struct Box {
            template <int Other> Box<T, Other> resized() { return {"}"}; }
            template <unsigned K, class... Rest> Box() : a{1}, b{'{'} {
                inside;
            }
            template <bool B> void later();
        };
        template <class U, int M> template <bool Flag>
        void Box<U, M>::later() { outside; }
        template <int Z, class P> struct Box<P *, Z> { void get() { partial; } };
        template <template <class> class Holder, Mode Kind, typename = void>
        __global__ void __launch_bounds__(1'024) run() {
            each([=](auto i) { lambda; });
        }
    "#;

    #[test]
    fn parameters_get_the_arguments_of_the_templates_around_a_line() {
        for (mark, function, expected) in [
            ("inside", "n::Box<float, 4>::Box<7, int, char>", "T=float N=4 K=7"),
            ("resized", "Box<Box<int, 1>, 2>::resized<5>", "T=Box<int, 1> N=2 Other=5"),
            ("outside", "Box<char, -1>::later<true>", "U=char M=-1 Flag=true"),
            ("partial", "Box<int*, 9>::get", "Z=9"),
            ("lambda", "run<Vec, 1, void>(int)::{lambda(auto:1)#1}::operator()<int>", "Holder=Vec Kind=1"),
            ("lambda", "other<3>", ""),
        ] {
            let line = SOURCE.lines().position(|line| line.contains(mark)).unwrap() as u32 + 1;
            let found = parameters_at(SOURCE.as_bytes(), line, function);
            let found: Vec<_> = found.iter().map(|it| format!("{}={}", it.name, it.argument)).collect();
            assert_eq!(found.join(" "), expected, "{function}");
        }
    }

    #[test]
    fn a_source_that_is_cut_anywhere_is_read() {
        for (start, end) in (0..SOURCE.len()).flat_map(|cut| [(0, cut), (cut, SOURCE.len())]) {
            let found = parameters_at(&SOURCE.as_bytes()[start..end], 6, "Box<float, 4>::Box<7>");
            assert!(found.iter().all(|it| ["float", "4", "7"].contains(&&*it.argument)));
        }
    }
}
