//! Resolving the operands of one function, and laying out its frame.

use std::collections::HashMap;
use std::ops::Range;

use super::declaration::{Variable, literal};
use super::error::ErrorKind;
use super::instruction::{Argument, FrameLayout, Place, Register, SINK, Source};
use super::types::{Type, mask};
use crate::body::{Body, Label};
use crate::module::{Function, Module};
use crate::signature::Signature;
use crate::token::{StateSpace, address, is_word, split_list};

/// Where a declared name is kept.
#[derive(Clone)]
enum Home {
    Register(Type),
    Frame(Range<usize>),
    /// At this offset among a kernel's parameters.
    Parameter(usize),
}

/// The names of one function.
pub struct Names<'a> {
    module: &'a Module,
    body: &'a Body<'a>,
    is_kernel: bool,
    /// What each scope declares.
    declared: Vec<Vec<(Variable<'a>, Home)>>,
    labels: HashMap<(usize, &'a str), &'a Label<'a>>,
    pub layout: FrameLayout,
    /// The scope of the instruction that is being decoded.
    pub scope: usize,
}

fn unsupported(operand: &str) -> ErrorKind {
    ErrorKind::UnsupportedOperand(operand.into())
}

/// Puts `variable` at the end of memory that has `size` bytes so far.
fn append(size: &mut usize, variable: &Variable) -> Range<usize> {
    let start = size.next_multiple_of(variable.alignment);
    *size = start + variable.size;
    start..*size
}

/// The parts of a vector or of `a|b`, or else the operand alone.
pub fn elements(operand: &str) -> Vec<&str> {
    match operand.strip_prefix(['{', '(']).and_then(|rest| rest.strip_suffix(['}', ')'])) {
        Some(list) => split_list(list),
        None => operand.split('|').map(str::trim).collect(),
    }
}

impl<'a> Names<'a> {
    pub fn new(module: &'a Module, function: &Function, body: &'a Body<'a>) -> Result<Self, ErrorKind> {
        let parents = body.scopes.iter().map(|scope| scope.parent).collect();
        let layout = FrameLayout { masks: vec![0, 1], parents, alignment: 16, ..FrameLayout::default() };
        let (declared, labels) = (vec![Vec::new(); body.scopes.len().max(1)], HashMap::new());
        let mut names = Self { module, body, is_kernel: function.is_kernel, declared, labels, layout, scope: 0 };
        let (signature, mut kernel_size) = (Signature::parse(module, &function.header), 0);
        for parameter in signature.parameters.iter().chain(&signature.result) {
            let variable = Variable::parse(parameter.declaration).and_then(|all| all.first().copied());
            let variable =
                variable.filter(|it| it.space.is_some()).ok_or_else(|| unsupported(parameter.declaration))?;
            let home = if function.is_kernel {
                let bytes = append(&mut kernel_size, &variable);
                names.layout.kernel_parameters.push(bytes.clone());
                Home::Parameter(bytes.start)
            } else {
                let bytes = names.allocate(&variable);
                match signature.result == Some(*parameter) {
                    true => names.layout.result = bytes.clone(),
                    false => names.layout.parameters.push(bytes.clone()),
                }
                Home::Frame(bytes)
            };
            names.declared[0].push((variable, home));
        }
        for (index, scope) in body.scopes.iter().enumerate() {
            names.labels.extend(scope.labels.iter().map(|label| ((index, label.name), label)));
            for variable in scope.directives.iter().filter_map(|directive| Variable::parse(directive)).flatten() {
                let home = match variable.space {
                    None => Home::Register(variable.ty),
                    Some(StateSpace::Local | StateSpace::Param) => Home::Frame(names.allocate(&variable)),
                    Some(_) => continue,
                };
                names.declared[index].push((variable, home));
            }
        }
        Ok(names)
    }

    fn allocate(&mut self, variable: &Variable) -> Range<usize> {
        self.layout.alignment = self.layout.alignment.max(variable.alignment);
        append(&mut self.layout.size, variable)
    }

    /// The present scope and those around it.
    fn scopes(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.scope), |scope| self.layout.parents[*scope])
    }

    fn find(&self, name: &str) -> Option<(usize, Home)> {
        let in_scope = |scope: usize| self.declared[scope].iter().find(|(variable, _)| variable.declares(name));
        self.scopes().find_map(|scope| Some((scope, in_scope(scope)?.1.clone())))
    }

    pub fn register(&mut self, name: &str) -> Result<Register, ErrorKind> {
        let Some((scope, Home::Register(ty))) = self.find(name) else {
            return if name == "_" { Ok(SINK) } else { Err(unsupported(name)) };
        };
        let FrameLayout { registers, masks, .. } = &mut self.layout;
        Ok(*registers.entry((scope, name.into())).or_insert_with(|| {
            masks.push(mask(ty.bits()));
            masks.len() - 1
        }))
    }

    pub fn registers(&mut self, operand: &str) -> Result<Vec<Register>, ErrorKind> {
        elements(operand).into_iter().map(|name| self.register(name)).collect()
    }

    pub fn source(&mut self, operand: &str, ty: Type) -> Result<Source, ErrorKind> {
        if let Some(name) = operand.strip_prefix('!') {
            return self.register(name.trim_start()).map(Source::Not);
        }
        Ok(match self.find(operand) {
            Some((_, Home::Register(_))) => Source::Register(self.register(operand)?),
            Some((_, Home::Frame(bytes))) => Source::Frame(bytes.start),
            Some((_, Home::Parameter(offset))) => Source::Constant(offset as u64),
            None if let Some(bits) = literal(operand, ty) => Source::Constant(bits),
            None if operand.starts_with('%') => Source::Special(operand.into()),
            None if operand.chars().all(is_word) => Source::Symbol(operand.into()),
            None => return Err(unsupported(operand)),
        })
    }

    pub fn sources(&mut self, operands: &[&str], ty: Type) -> Result<Vec<Source>, ErrorKind> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    /// The address of an instruction for `space`. A variable is accessed in its own space, whatever that says.
    pub fn place(&mut self, operand: &str, space: StateSpace) -> Result<Place, ErrorKind> {
        let (name, offset) = address(operand).ok_or_else(|| unsupported(operand))?;
        let base = self.source(name, Type::Bits(64))?;
        let space = match &base {
            Source::Frame(_) => StateSpace::Local,
            Source::Symbol(name) => self.module.variables().get(name).copied().unwrap_or(space),
            _ if space == StateSpace::Param && !self.is_kernel => StateSpace::Local,
            _ => space,
        };
        Ok(Place { space, base, offset })
    }

    pub fn argument(&mut self, operand: &str) -> Result<Argument, ErrorKind> {
        match self.find(operand) {
            Some((_, Home::Frame(bytes))) => Ok(Argument::Frame(bytes)),
            _ => self.source(operand, Type::Bits(64)).map(Argument::Value),
        }
    }

    fn label(&self, name: &str) -> Result<(usize, &'a Label<'a>), ErrorKind> {
        let found = self.scopes().find_map(|scope| Some((scope, *self.labels.get(&(scope, name))?)));
        found.ok_or_else(|| unsupported(name))
    }

    /// The index of the instruction at a label.
    pub fn target(&self, name: &str) -> Result<usize, ErrorKind> {
        Ok(self.label(name)?.1.statement)
    }

    /// Those of the `.branchtargets` at a label.
    pub fn targets(&self, name: &str) -> Result<Vec<usize>, ErrorKind> {
        let (scope, label) = self.label(name)?;
        let directive = self.body.scopes[scope].directives.get(label.directive);
        let list = directive.and_then(|text| text.strip_prefix(".branchtargets")).ok_or_else(|| unsupported(name))?;
        split_list(list).into_iter().map(|name| self.target(name)).collect()
    }
}
