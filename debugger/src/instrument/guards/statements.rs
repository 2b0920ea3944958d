//! A function's PTX as statements. Inline assembly puts several on a line, and a call takes several lines.

use super::super::text::{Function, Text};

/// A line of the text, and a byte of that line.
pub type Position = (usize, usize);

/// One instruction.
pub struct Statement {
    pub at: Position,
    /// Just after its `;`.
    pub end: Position,
    /// Where its last `)` is.
    pub closing: Option<Position>,
    /// Its predicate, perhaps after a `!`.
    pub guard: Option<String>,
    pub opcode: String,
    pub operands: Vec<String>,
    /// The braces that it is in. Scope 0 is the function's.
    pub scope: usize,
    /// The line of the `.loc` that holds for it.
    pub location: Option<usize>,
}

pub struct Scope {
    parent: Option<usize>,
    /// Just after its `{`.
    pub start: Position,
    /// Each register and parameter, or family such as `%r<9>`, and whether it is a predicate.
    names: Vec<(String, bool)>,
}

pub struct Body {
    pub statements: Vec<Statement>,
    pub scopes: Vec<Scope>,
    /// The declarations of its own variables.
    pub variables: Vec<String>,
}

pub fn is_word(c: char) -> bool {
    c.is_alphanumeric() || "_$%".contains(c)
}

/// The names and numbers in `text`.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word(c)).filter(|word| !word.is_empty())
}

pub fn number(text: &str) -> Option<i64> {
    let text = text.trim().trim_end_matches('U');
    let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |digits| (digits.trim(), -1));
    let value = crate::text::parse_number::<u64>(digits)?;
    Some((value as i64).wrapping_mul(sign))
}

/// The register or variable and the offset of an operand such as `[%rd1+-4]`.
pub fn address(operand: &str) -> Option<(&str, i64)> {
    let inner = operand.strip_prefix('[')?.split_once(']')?.0.trim();
    let (base, rest) = inner.split_at(inner.find(|c| !is_word(c)).unwrap_or(inner.len()));
    let mut terms = rest.split('+').filter(|term| !term.trim().is_empty());
    Some((base, terms.try_fold(0i64, |sum, term| Some(sum.wrapping_add(number(term)?)))?)).filter(|_| !base.is_empty())
}

/// The parts of `text` between commas that are in no brackets.
pub fn split(text: &str) -> Vec<String> {
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from("[{(".contains(c)) - i32::from("]})".contains(c));
        c == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(String::from).collect()
}

impl Body {
    pub fn read(text: &Text, function: &Function) -> Self {
        let mut body = Self { statements: Vec::new(), scopes: Vec::new(), variables: Vec::new() };
        let (mut scope, mut location) = (None, None);
        let (mut pending, mut at, mut closing) = (String::new(), (0, 0), None);
        for index in function.body.start..=function.body.end {
            let line = &text.lines[index];
            if pending.is_empty() && super::super::text::location(line).is_some() {
                location = Some(index);
                continue;
            }
            for (column, c) in line.char_indices().chain([(line.len(), ' ')]) {
                match (c, scope) {
                    ('{', _) if pending.is_empty() => {
                        body.scopes.push(Scope { parent: scope, start: (index, column + 1), names: Vec::new() });
                        scope = Some(body.scopes.len() - 1);
                    }
                    (_, None) => {}
                    ('}', Some(own)) if pending.is_empty() => scope = body.scopes[own].parent,
                    (':', _) if pending.trim_end().chars().all(is_word) => pending.clear(),
                    (';', Some(own)) => body.take(
                        &std::mem::take(&mut pending),
                        [at, (index, column + 1)],
                        closing.take(),
                        own,
                        location,
                    ),
                    _ if pending.is_empty() && c.is_whitespace() => {}
                    _ => {
                        at = if pending.is_empty() { (index, column) } else { at };
                        closing = if c == ')' { Some((index, column)) } else { closing };
                        pending.push(c);
                    }
                }
            }
        }
        body
    }

    fn take(
        &mut self,
        text: &str,
        [at, end]: [Position; 2],
        closing: Option<Position>,
        scope: usize,
        location: Option<usize>,
    ) {
        if text.starts_with(".reg") || text.starts_with(".param") {
            let is_predicate = text.contains(".pred");
            let names = text.split(',').filter_map(|part| part.split('[').next()?.split_whitespace().next_back());
            return self.scopes[scope].names.extend(names.map(|name| (name.into(), is_predicate)));
        }
        if text.starts_with('.') && !text.starts_with(".calltargets") {
            return self.variables.extend((scope == 0).then(|| text.into()));
        }
        let guarded = text.strip_prefix('@').and_then(|rest| rest.trim_start().split_once(char::is_whitespace));
        let (guard, rest) = guarded.map_or((None, text), |(guard, rest)| (Some(guard.into()), rest.trim_start()));
        let (opcode, operands) =
            rest.split_at(rest.find(|c: char| c.is_whitespace() || "[({%".contains(c)).unwrap_or(rest.len()));
        let (opcode, operands) = (opcode.into(), split(operands));
        self.statements.push(Statement { at, end, closing, guard, opcode, operands, scope, location });
    }

    /// The scope that declares the register or parameter `name` as `scope` sees it, and whether that is a predicate.
    pub fn declaration(&self, scope: usize, name: &str) -> Option<(usize, bool)> {
        let declares = |own: &str| {
            let member = own.split_once('<').and_then(|(family, _)| name.strip_prefix(family));
            own == name || member.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        std::iter::successors(Some(scope), |scope| self.scopes[*scope].parent).find_map(|scope| {
            self.scopes[scope]
                .names
                .iter()
                .find(|(own, _)| declares(own))
                .map(|(_, is_predicate)| (scope, *is_predicate))
        })
    }
}

impl Statement {
    /// The first word of its opcode.
    pub fn operation(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// The words after that, each without what follows a `::`.
    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &str> {
        let rest = self.opcode.split_once('.').map_or("", |(_, rest)| rest);
        rest.split('.').map(|word| word.split("::").next().unwrap_or(word))
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// For a call: its result, what it calls, and its arguments.
    pub fn call(&self) -> Option<(Option<&str>, &str, Vec<&str>)> {
        let callee = self.operands.iter().position(|it| !it.starts_with('(')).filter(|_| self.operation() == "call")?;
        let result = self.operands[..callee].first().and_then(|list| words(list).next());
        let arguments = self.operands.get(callee + 1).filter(|list| list.starts_with('('));
        Some((result, &self.operands[callee], arguments.into_iter().flat_map(|list| words(list)).collect()))
    }
}

/// A function's parameters, at one of the places that declare it.
pub struct Signature {
    /// The name of each, and whether it is one number of 64 bits.
    pub parameters: Vec<(String, bool)>,
    /// The name of its result, if that is such a number.
    pub result: Option<String>,
    /// Where the `)` after the parameters is.
    pub closing: Option<Position>,
}

fn parameter(declaration: &str) -> Option<(String, bool)> {
    let is_wide = [".b64", ".u64", ".s64"].iter().any(|kind| declaration.contains(kind)) && !declaration.contains('[');
    Some((super::super::text::declared(declaration)?.into(), is_wide && declaration.starts_with(".param")))
}

impl Signature {
    /// That of the function `name`, which the line `header` declares.
    pub fn read(text: &Text, header: usize, name: &str) -> Self {
        let first = &text.lines[header];
        let named =
            first.rsplit_once(&format!("{name}(")).or(first.rsplit_once(name)).map_or(0, |(before, _)| before.len());
        let result = first[..named].split_once('(').and_then(|(_, rest)| parameter(rest.split_once(')')?.0.trim()));
        let lines = text.lines.iter().enumerate().skip(header);
        let characters =
            lines.flat_map(|(index, line)| line.char_indices().map(move |(column, c)| ((index, column), c)));
        let (mut list, mut closing) = (String::new(), None);
        for (at, c) in characters.skip_while(|(at, _)| *at < (header, named + name.len())) {
            if ");{".contains(c) {
                closing = Some(at).filter(|_| c == ')');
                break;
            }
            list.push(c);
        }
        let parameters = list.split_once('(').map(|(_, list)| split(list)).unwrap_or_default();
        Self {
            parameters: parameters.iter().filter_map(|it| parameter(it)).collect(),
            result: result.filter(|(_, is_wide)| *is_wide).map(|(name, _)| name),
            closing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_assembly_and_calls_are_statements_like_any_other() {
        let text = Text::parse(
            b".func (.param .b64 out) f(\n.param .b64 a,\n.param .align 8 .b8 b[16]\n)\n{\n.reg .b64 %rd<3>;\n.loc 1 2 3\n\
              top: { .reg .pred p, q; @!p ld.shared::cta.v2.f32 {%f1, %f2}, [%rd1 + -8]; }\n\
              {\ncall.uni (r), \ng, \n(\nx, \ny\n);\n}\n}",
        );
        let body = Body::read(&text, &text.functions[0]);
        let [load, call] = &body.statements[..] else { panic!("{} statements", body.statements.len()) };
        assert_eq!((load.guard.as_deref(), load.has("shared"), load.location), (Some("!p"), true, Some(6)));
        assert_eq!((load.at, address(&load.operands[1])), ((7, 24), Some(("%rd1", -8))));
        assert_eq!(
            ["q", "%rd2", "x"].map(|name| body.declaration(load.scope, name)),
            [Some((1, true)), Some((0, false)), None]
        );
        assert_eq!((call.call(), call.closing), (Some((Some("r"), "g", vec!["x", "y"])), Some((14, 0))));
        let Signature { parameters, result, closing } = Signature::read(&text, 0, "f");
        assert_eq!(parameters, [("a".into(), true), ("b".into(), false)]);
        assert_eq!((result.as_deref(), closing), (Some("out"), Some((3, 0))));
    }
}
