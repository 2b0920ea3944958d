//! The variables that a frame can see, and where each one is.

use std::sync::Arc;

use super::dwarf::{Die, Reader};
use super::expression::Subject;
use super::scopes::Scope;
use super::{Activation, Kind, Location, Slot, Symbols, Thread, Type, Unavailable, names};
use crate::ids::{ImageAddr, Space};

/// How long a variable lives, and who shares it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A function's parameter.
    Parameter,
    /// A function's own variable.
    Local,
    /// `__shared__`.
    Shared,
    /// `__device__`, `__managed__`, `__constant__` or `static`.
    Static,
}

/// A variable, apart from any thread.
#[derive(Debug, Clone)]
pub struct Variable {
    /// Its name in the source.
    pub name: String,
    /// Its type.
    pub ty: Arc<Type>,
    /// How long it lives.
    pub storage: Storage,
    /// The line that declares it.
    pub line: u32,
    /// Whether the frame has yet to run its declaration.
    pub undeclared: bool,
    /// Whether its location is that of the object it points at, rather than its own.
    aliases_target: bool,
    die: Die,
}

impl Variable {
    fn read(die: &Die, in_function: bool) -> Option<Self> {
        let name = die.name().filter(|name| !name.is_empty())?;
        let storage = match die.space() {
            _ if die.tag() == gimli::DW_TAG_formal_parameter => Storage::Parameter,
            Some(Space::Shared) => Storage::Shared,
            Some(Space::Global | Space::Constant) => Storage::Static,
            _ if in_function => Storage::Local,
            _ => Storage::Static,
        };
        Some(Self {
            name: if in_function || name.starts_with("_ZZ") {
                names::unqualified(&name)
            } else {
                names::qualified(&name)
            },
            ty: Type::read(die.type_entry().as_ref()),
            storage,
            line: die.number(gimli::DW_AT_decl_line).unwrap_or(0) as u32,
            undeclared: false,
            aliases_target: false,
            die: die.clone(),
        })
    }

    /// The expression that says where it is when the thread is at `at`.
    fn expression(&self, at: ImageAddr) -> Result<Reader, Unavailable> {
        let attribute = self.die.attribute(gimli::DW_AT_location).ok_or(Unavailable::OptimisedOut)?;
        if let Some(expression) = attribute.exprloc_value() {
            return Ok(expression.0);
        }
        // DWARF 2 has no form for a section offset, so the offset of a list comes as a plain number.
        let offset = attribute.offset_value().or(attribute.udata_value().map(|offset| offset as usize));
        let mut list =
            self.die.unit().locations(gimli::LocationListsOffset(offset.ok_or(Unavailable::OptimisedOut)?))?;
        let mut why = Unavailable::NotAssigned;
        while let Some(entry) = list.next()? {
            if (entry.range.begin..entry.range.end).contains(&at.0) {
                return Ok(entry.data.0);
            }
            if entry.range.begin <= at.0 {
                why = Unavailable::OptimisedOut;
            }
        }
        Err(why)
    }

    /// Where it is in `call`, a frame of `thread`.
    pub fn locate(&self, call: &Activation, thread: &dyn Thread) -> Location {
        let located = || {
            if self.undeclared {
                return Err(Unavailable::NotAssigned);
            }
            if let Some(bytes) = self.die.constant() {
                return Ok(Slot::Known(bytes.into()).into());
            }
            let expression = self.expression(call.reached).or_else(|_| self.expression(call.at))?;
            let encoding = self.die.unit().encoding();
            Subject { call, thread, encoding, space: self.die.space(), size: self.ty.size }.evaluate(expression)
        };
        located().unwrap_or_else(|why| Slot::Missing(why).into())
    }

    /// For a pointer or reference that the compiler has replaced by the object it points at: that object's type.
    /// [`Variable::locate`] then gives the object's location.
    pub fn aliased_target(&self) -> Option<&Arc<Type>> {
        match &self.ty.kind {
            Kind::Pointer(target) | Kind::Reference(target) if self.aliases_target => Some(target.ty()),
            _ => None,
        }
    }
}

impl Symbols {
    /// The variables of one frame at `at`, innermost block last. `depth` counts inlined calls: 0 is the real function.
    pub fn frame_variables(&self, at: ImageAddr, depth: usize) -> Vec<Variable> {
        let scopes: Vec<&Scope> = self.scopes().around(at).map(|(_, scope)| scope).collect();
        let mut frames = scopes.chunk_by(|_, inner| inner.inlined.is_none());
        let Some(frame) = frames.nth(depth) else { return Vec::new() };
        let line = self.places(at).get(depth).and_then(|place| Some(place.source.as_ref()?.line));
        let mut variables = Vec::new();
        for scope in frame {
            for mut variable in scope.variables.iter().filter_map(|die| Variable::read(die, true)) {
                let ahead = |line| line < variable.line || line == variable.line && self.starts_line(scope, at, depth);
                variable.undeclared = variable.storage == Storage::Local && line.is_some_and(ahead);
                variable.aliases_target = depth > 0 && aliases_target(&variable, at, &scopes);
                variables.push(variable);
            }
        }
        // A function's own `__shared__` or `static` variable may stand outside it, tied to it only by its name.
        if let Some(place) = self.places(at).get(depth) {
            let prefix = format!("_ZZ{}E", place.function.strip_prefix("_Z").unwrap_or(&place.function));
            let own = self
                .scopes()
                .globals
                .iter()
                .filter(|die| die.linkage_name().is_some_and(|name| name.starts_with(&prefix)));
            variables.extend(own.filter_map(|die| Variable::read(die, true)));
        }
        variables
    }

    /// Whether `at` is the first instruction that its line has in `scope`.
    fn starts_line(&self, scope: &Scope, at: ImageAddr, depth: usize) -> bool {
        let line = |at| self.places(at).get(depth).and_then(|place| place.source.clone());
        let (start, here) = (scope.ranges[0].start, line(at));
        let row_before =
            |at: &ImageAddr| self.lines().row_at(at.previous()).map(|row| row.start).filter(|_| *at > start);
        std::iter::successors(row_before(&at), row_before).all(|earlier| line(earlier) != here)
    }

    /// The variables outside any function.
    pub fn global_variables(&self) -> Vec<Variable> {
        let globals =
            self.scopes().globals.iter().filter(|die| !die.linkage_name().is_some_and(|name| name.starts_with("_ZZ")));
        globals.filter_map(|die| Variable::read(die, false)).collect()
    }
}

/// When a call is inlined and given the address of a caller's variable, nvcc gives the parameter that variable's
/// location. Read as a pointer, it would be the first bytes of the object.
fn aliases_target(variable: &Variable, at: ImageAddr, scopes: &[&Scope]) -> bool {
    let is_pointer = matches!(variable.ty.kind, Kind::Pointer(_) | Kind::Reference(_));
    if !is_pointer || variable.storage != Storage::Parameter || variable.die.space().is_none() {
        return false;
    }
    let Ok(own) = variable.expression(at) else { return false };
    let others = scopes.iter().flat_map(|scope| &scope.variables).filter(|die| die.offset != variable.die.offset);
    others.filter_map(|die| Variable::read(die, true)).any(|other| {
        other.die.space() == variable.die.space()
            && other.expression(at).is_ok_and(|theirs| theirs.bytes() == own.bytes())
    })
}
