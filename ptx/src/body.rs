//! A function's body as statements. Inline assembly puts several on a line, and a call takes several lines.

use std::collections::HashSet;
use std::ops::Range;

use crate::directive::Loc;
use crate::module::{Function, Module, Position};
use crate::token::{declared_name, is_word, split_list, type_size, words};

/// One instruction.
#[derive(Debug)]
pub struct Statement<'a> {
    /// Where it starts, after any label.
    pub start: Position,
    /// Just after its `;`.
    pub end: Position,
    /// The line that it starts on.
    pub line: usize,
    /// Its predicate, perhaps after a `!`.
    pub predicate: Option<&'a str>,
    /// Its operation with all modifiers, such as `ld.global.f32`.
    pub opcode: &'a str,
    /// Its operands. A vector, an address and a call's list of arguments are one each.
    pub operands: Vec<&'a str>,
    /// The braces that it is in, as an index of [`Body::scopes`].
    pub scope: usize,
    /// The `.loc` that holds for it.
    pub loc: Option<Loc<'a>>,
    text: &'a str,
}

/// The operands of a `call`.
#[derive(Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// The parameter that takes its result.
    pub result: Option<&'a str>,
    /// A function's symbol, or the register that has its address.
    pub callee: &'a str,
    /// The parameters that it is passed.
    pub arguments: Vec<&'a str>,
}

/// A pair of braces.
#[derive(Debug)]
pub struct Scope<'a> {
    /// Just after its `{`.
    pub start: Position,
    pub(crate) parent: Option<usize>,
    /// Each register and parameter, or family such as `%r<9>`, and its declaration.
    names: Vec<(&'a str, Declaration)>,
    /// All its directives, with its declarations among them.
    pub(crate) directives: Vec<&'a str>,
    pub(crate) labels: Vec<Label<'a>>,
}

/// A label, with the index of the next statement of the body and that of the next directive of its scope.
#[derive(Debug)]
pub(crate) struct Label<'a> {
    pub name: &'a str,
    pub statement: usize,
    pub directive: usize,
}

/// What is known of a register or a parameter from its declaration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Declaration {
    /// The scope that declares it.
    pub scope: usize,
    /// Whether its type is `.pred`.
    pub is_predicate: bool,
    /// The size of its type in bytes. That of a predicate is 0.
    pub size: u64,
}

/// The body of one function.
#[derive(Debug, Default)]
pub struct Body<'a> {
    /// Its instructions, in the order of the text.
    pub statements: Vec<Statement<'a>>,
    /// Its pairs of braces. The first is the function's own.
    pub scopes: Vec<Scope<'a>>,
    /// The directives of its outermost scope that declare no register or parameter, such as those of its variables.
    pub directives: Vec<&'a str>,
}

impl Scope<'_> {
    /// Whether it declares a parameter or a variable called `name`.
    pub fn declares(&self, name: &str) -> bool {
        self.directives.iter().any(|it| !it.starts_with(".reg") && declared_name(it) == Some(name))
    }
}

impl<'a> Body<'a> {
    /// Parses one of the functions of `module`.
    pub fn parse(module: &'a Module, function: &Function) -> Self {
        let (mut body, code) = (Self::default(), module.code.as_str());
        // `pending` is the offset and the line of the statement whose `;` is still to come.
        let (mut scope, mut loc, mut pending) = (None, None, None::<(usize, usize)>);
        for index in function.body.start..=function.body.end {
            let line = module.line(index);
            if pending.is_none()
                && let Some(new) = Loc::parse(line)
            {
                loc = Some(new);
                continue;
            }
            for (at, byte) in (module.position(index, 0).0..).zip(line.bytes()) {
                match (byte, scope, pending) {
                    (b'{', _, None) => {
                        let (names, directives, labels) = Default::default();
                        body.scopes.push(Scope { parent: scope, start: Position(at + 1), names, directives, labels });
                        scope = Some(body.scopes.len() - 1);
                    }
                    (_, None, _) | (b':' | b' ' | b'\t', _, None) => {}
                    (b'}', Some(own), None) => scope = body.scopes[own].parent,
                    (b':', Some(own), Some((start, _))) if code[start..at].trim_end().chars().all(is_word) => {
                        let (statement, directive) = (body.statements.len(), body.scopes[own].directives.len());
                        body.scopes[own].labels.push(Label { name: code[start..at].trim_end(), statement, directive });
                        pending = None;
                    }
                    (b';', Some(own), _) => {
                        let (start, line) = pending.take().unwrap_or((at, index));
                        body.push(code, start..at, line, own, loc);
                    }
                    (_, _, None) => pending = Some((at, index)),
                    (_, _, Some(_)) => {}
                }
            }
        }
        body
    }

    fn push(&mut self, code: &'a str, range: Range<usize>, line: usize, scope: usize, loc: Option<Loc<'a>>) {
        let (start, end, text) = (Position(range.start), Position(range.end + 1), &code[range]);
        self.scopes[scope].directives.extend(text.starts_with('.').then_some(text));
        if text.starts_with(".reg") || text.starts_with(".param") {
            let size = text.split(['.', ' ', '\t', '%']).find_map(type_size).filter(|_| !text.contains(".pred"));
            let declaration = Declaration { scope, is_predicate: text.contains(".pred"), size: size.unwrap_or(0) };
            let names = text.split(',').filter_map(|part| part.split('[').next()?.split_whitespace().next_back());
            return self.scopes[scope].names.extend(names.map(|name| (name, declaration)));
        }
        // A list of call targets takes the addresses of functions, as an instruction does.
        if text.starts_with('.') && !text.starts_with(".calltargets") {
            return self.directives.extend((scope == 0).then_some(text));
        }
        let predicated = text.strip_prefix('@').and_then(|rest| rest.trim_start().split_once(char::is_whitespace));
        let (predicate, rest) = predicated.map_or((None, text), |(name, rest)| (Some(name), rest.trim_start()));
        let is_past_opcode = |c: char| c.is_whitespace() || matches!(c, '[' | '(' | '{' | '%');
        let (opcode, operands) = rest.split_at(rest.find(is_past_opcode).unwrap_or(rest.len()));
        let operands = split_list(operands);
        self.statements.push(Statement { start, end, line, predicate, opcode, operands, scope, loc, text });
    }

    /// Where code goes that is to run once, before the function's own. None if it has no body.
    pub fn entry(&self) -> Option<Position> {
        let outermost = self.scopes.first()?;
        let is_target = |label: &Label| self.statements.iter().any(|it| it.operands.first() == Some(&label.name));
        let is_in_loop = outermost.labels.iter().take_while(|label| label.statement == 0).any(is_target);
        let first = self.statements.first().filter(|first| first.scope == 0 && !is_in_loop);
        Some(first.map_or(outermost.start, |first| first.start))
    }

    /// The declaration of the register or parameter `name` that is visible in `scope`.
    pub fn declaration(&self, scope: usize, name: &str) -> Option<Declaration> {
        let declares = |own: &str| {
            let member = own.split_once('<').and_then(|(family, _)| name.strip_prefix(family));
            own == name || member.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        self.enclosing(scope).find_map(|scope| Some(scope.names.iter().find(|(own, _)| declares(own))?.1))
    }

    /// A scope and those around it, innermost first.
    fn enclosing(&self, scope: usize) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(&self.scopes[scope]), |scope| Some(&self.scopes[scope.parent?]))
    }

    /// The index of the statement that a `bra` goes to. After a label at the end, that is the number of statements.
    pub fn jump_target(&self, branch: &Statement) -> Option<usize> {
        let name = branch.operands.first().filter(|_| branch.operation() == "bra")?;
        let mut labels = self.enclosing(branch.scope).flat_map(|scope| &scope.labels);
        labels.find(|label| label.name == *name).map(|label| label.statement)
    }

    /// The indices of the statements that any branch may go to.
    pub fn jump_targets(&self) -> HashSet<usize> {
        let branches = self.statements.iter().filter(|it| it.operation() == "bra").flat_map(|it| &it.operands);
        let tables = self.scopes.iter().flat_map(|it| &it.directives).filter(|it| it.starts_with(".branchtargets"));
        let names: HashSet<_> = branches.chain(tables).flat_map(|text| words(text)).collect();
        let labels = self.scopes.iter().flat_map(|scope| &scope.labels);
        labels.filter(|label| names.contains(label.name)).map(|label| label.statement).collect()
    }
}

impl<'a> Statement<'a> {
    /// The first word of its opcode.
    pub fn operation(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// The words after that, each without what follows a `::`.
    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        let rest = self.opcode.split_once('.').map_or("", |(_, rest)| rest);
        rest.split('.').map(|word| word.split_once(':').map_or(word, |(word, _)| word))
    }

    /// Whether it has this modifier.
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// Its operands, if it is a `call`.
    pub fn call(&self) -> Option<Call<'a>> {
        let operands = if self.operation() == "call" { &self.operands } else { return None };
        let callee = operands.iter().position(|operand| !operand.starts_with('('))?;
        let arguments = operands.get(callee + 1).filter(|list| list.starts_with('('));
        Some(Call {
            result: operands[..callee].first().and_then(|list| words(list).next()),
            callee: operands[callee],
            arguments: arguments.into_iter().flat_map(|list| words(list)).collect(),
        })
    }

    /// Where its last `)` is, before which a direct call can be given more arguments.
    pub fn closing_parenthesis(&self) -> Option<Position> {
        self.text.rfind(')').map(|at| Position(self.start.0 + at))
    }
}
