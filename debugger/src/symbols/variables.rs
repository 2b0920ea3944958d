//! The variables of GPU frames, and their locations.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::dwarf::Die;
use super::location_expression::LocationContext;
use super::reader::Reader;
use super::scopes::LexicalScope;
use super::triton::{Home, Registers};
use super::{Activation, Location, Member, Slot, Symbols, ThreadContext, Type, TypeKind, Unavailable, names};
use crate::ids::{Address, ImageAddr, Space};

const EVERYWHERE: Range<ImageAddr> = ImageAddr(0)..ImageAddr(u64::MAX);

/// The name of a lambda's closure object, as in gcc, so that `this` can mean the captured one.
pub(crate) const CLOSURE: &str = "__closure";

/// How many frames' variables are cached.
const CACHE_SIZE: usize = 256;

/// The variables of recently used frames, by instruction and inline depth. Every name in an expression needs them, and
/// reading their types is slow.
pub(super) type VariableCache = Mutex<HashMap<(ImageAddr, usize), Vec<Variable>>>;

/// A variable's storage class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A function's parameter.
    Parameter,
    /// A local variable.
    Local,
    /// `__shared__`.
    Shared,
    /// `__device__`, `__managed__`, `__constant__` or `static`.
    Static,
}

/// A variable's declaration, independent of any thread.
#[derive(Debug, Clone)]
pub struct Variable {
    /// Its name in the source.
    pub name: String,
    /// Its type.
    pub ty: Arc<Type>,
    /// Its storage class.
    pub storage: Storage,
    /// The line that declares it.
    pub line: u32,
    /// Whether the frame has not reached its declaration yet.
    pub undeclared: bool,
    /// Whether the frame is at the line that declares it.
    is_being_declared: bool,
    /// Whether its location is that of the object it points at, rather than its own.
    aliases_target: bool,
    /// For a captured `this`, which has no location of its own: the closure object, and the member that holds it.
    pub capture: Option<Arc<(Variable, Member)>>,
    pub(super) origin: Origin,
}

/// What describes a variable.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    Dwarf(Die),
    Triton(Home, Option<Registers>),
}

impl Variable {
    pub(super) fn read(die: &Die, in_function: bool) -> Option<Self> {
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
            is_being_declared: false,
            aliases_target: false,
            capture: None,
            origin: Origin::Dwarf(die.clone()),
        })
    }

    pub(super) fn of_triton(
        name: &str,
        ty: Arc<Type>,
        storage: Storage,
        home: Home,
        registers: Option<Registers>,
    ) -> Self {
        let (name, origin) = (name.into(), Origin::Triton(home, registers));
        Self {
            name,
            ty,
            storage,
            line: 0,
            undeclared: false,
            is_being_declared: false,
            aliases_target: false,
            capture: None,
            origin,
        }
    }

    pub(super) fn die(&self) -> Option<&Die> {
        if let Origin::Dwarf(die) = &self.origin { Some(die) } else { None }
    }

    pub(super) fn linkage_name(&self) -> Option<String> {
        self.die()?.linkage_name()
    }

    /// For one of Triton's: where it is at a stop, and where a probe has it.
    pub(crate) fn in_triton(&self) -> Option<(Home, Option<Registers>)> {
        if let Origin::Triton(home, registers) = self.origin { Some((home, registers)) } else { None }
    }

    /// If this is the `this` of a lambda that has captured an outer `this`: renames it to [`CLOSURE`], and returns the
    /// captured one.
    fn take_captured_this(&mut self) -> Option<Self> {
        let member = Some(&*self).filter(|own| own.name == "this")?.ty.target()?.member("this")?;
        // nvcc gives a `__host__ __device__` lambda a member of that name for its own use.
        (member.ty.name != "void *").then_some(())?;
        // `[*this]` has captured a copy.
        let ty = if member.ty.target().is_some() {
            member.ty.clone()
        } else {
            Type::pointer(member.ty.clone(), Space::Generic)
        };
        let name = std::mem::replace(&mut self.name, CLOSURE.into());
        Some(Self { name, ty, aliases_target: false, capture: Some((self.clone(), member).into()), ..self.clone() })
    }

    /// Its location in `call`, a frame of `thread`.
    pub fn locate(&self, call: &Activation, thread: &dyn ThreadContext) -> Location {
        if let Origin::Triton(home, _) = self.origin {
            return Location::from(match home {
                Home::Parameter(offset) => Slot::Memory(Address { space: Space::Parameter, offset }),
                Home::Constant(number) => Slot::Known(number.to_le_bytes().into()),
                Home::Frame(_) => Slot::Missing(Unavailable::BetweenLines),
                Home::Constexpr => Slot::Missing(Unavailable::Constexpr),
                Home::Untraced => Slot::Missing(Unavailable::Untraced),
                Home::OptimisedOut => Slot::Missing(Unavailable::OptimisedOut),
                Home::TooLarge => Slot::Missing(Unavailable::TooLarge),
            });
        }
        match self.die().and_then(Die::constant) {
            _ if self.undeclared => Slot::Missing(Unavailable::NotAssigned).into(),
            Some(bytes) => Slot::Known(bytes.into()).into(),
            None => {
                match self.evaluate(call, thread).map_or_else(|why| Slot::Missing(why).into(), |(found, _)| found) {
                    // Its register is free until its initialiser has been computed.
                    found if self.is_being_declared && found.missing() == Some(&Unavailable::OptimisedOut) => {
                        Slot::Missing(Unavailable::NotAssigned).into()
                    }
                    found => found,
                }
            }
        }
    }

    /// Its location, with the expression that gave it.
    pub(super) fn evaluate(
        &self,
        call: &Activation,
        thread: &dyn ThreadContext,
    ) -> Result<(Location, Reader), Unavailable> {
        let die = self.die().ok_or(Unavailable::OptimisedOut)?;
        let context =
            LocationContext { call, thread, encoding: die.unit().encoding(), space: die.space(), size: self.ty.size };
        let entries = expressions(die)?;
        if let [(EVERYWHERE, only)] = &entries[..] {
            return Ok((context.evaluate(only.clone())?, only.clone()));
        }
        // An entry whose label the assembler dropped starts at 0, so its start is ignored.
        let starts: BTreeSet<_> = entries.iter().map(|(range, _)| range.start).filter(|at| at.section() != 0).collect();
        let listed = |at| entries.iter().find(|(range, _)| range.contains(&at)).map(|entry| (at, entry));
        let assigned = starts.first().is_some_and(|first| *first <= call.at);
        let (at, (range, by_address)) = listed(call.reached).or(listed(call.at)).ok_or(if assigned {
            Unavailable::OptimisedOut
        } else {
            Unavailable::NotAssigned
        })?;

        // A location list runs in address order from one assignment to the next, regardless of branches. So in the code
        // after an `else`, it names the value that the `else` assigned. The control flow shows which assignment really
        // came last.
        let passed = call.symbols.last_passed(&starts, at);
        let mut by_flow =
            entries.iter().filter(|(range, _)| passed.contains(&range.start)).map(|(_, expression)| expression);
        let agreed = by_flow
            .next()
            .filter(|first| range.start.section() != 0 && by_flow.all(|other| other.bytes() == first.bytes()));
        // The list's own entry is also valid if every path to here passes one of its assignments, as after a loop.
        let entry = call.symbols.cubin().function_at(at).map_or(at, |function| function.range.start);
        let same =
            entries.iter().filter(|(_, other)| other.bytes() == by_address.bytes()).map(|(range, _)| range.start);
        let unavoidable = same.clone().any(|start| start <= entry)
            || !call.symbols.last_passed(&same.chain([entry]).collect(), at).contains(&entry);
        let mut why = Unavailable::OptimisedOut;
        for expression in agreed.into_iter().chain(unavoidable.then_some(by_address)) {
            let location = context.evaluate(expression.clone())?;
            match location.missing() {
                None => return Ok((location, expression.clone())),
                Some(Unavailable::NotAssigned) if assigned => {}
                Some(other) => why = other.clone(),
            }
        }
        Err(why)
    }

    /// For a pointer or reference that the compiler has replaced by the object it points at: that object's type.
    /// [`Variable::locate`] then gives the object's location.
    pub(crate) fn aliased_target(&self) -> Option<&Arc<Type>> {
        match &self.ty.kind {
            TypeKind::Pointer(target) | TypeKind::Reference(target) if self.aliases_target => Some(target.ty()),
            _ => None,
        }
    }
}

impl Symbols {
    /// The variables of one frame at `at`, innermost block last. `depth` is the inline depth: 0 is the physical
    /// function.
    pub fn frame_variables(&self, at: ImageAddr, depth: usize) -> Vec<Variable> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.len() > CACHE_SIZE {
            recent.clear();
        }
        recent.entry((at, depth)).or_insert_with(|| self.read_variables(at, depth)).clone()
    }

    fn read_variables(&self, at: ImageAddr, depth: usize) -> Vec<Variable> {
        if let Some(variables) = self.triton_variables(at, depth) {
            return variables;
        }
        let scopes: Vec<&LexicalScope> =
            self.scopes().around(at, self.lines()).into_iter().map(|(_, scope)| scope).collect();
        let mut frames = scopes.chunk_by(|_, inner| inner.inlined.is_none());
        let Some(frame) = frames.nth(depth) else { return Vec::new() };
        let line = self.inline_frames(at).get(depth).and_then(|place| Some(place.source.as_ref()?.line));
        let mut variables = Vec::new();
        for scope in frame {
            let mut own: Vec<_> = scope.variables.iter().filter_map(|die| Variable::read(die, true)).collect();
            // nvcc lists the variables on the stack first.
            own.sort_by_key(|variable| (variable.storage != Storage::Parameter).then_some(variable.line));
            for mut variable in own {
                let ahead = |line| line < variable.line || line == variable.line && self.starts_line(scope, at, depth);
                variable.undeclared = variable.storage == Storage::Local && line.is_some_and(ahead);
                variable.is_being_declared = variable.storage == Storage::Local && line == Some(variable.line);
                variable.aliases_target = depth > 0 && aliases_target(&variable, at, &scopes);
                variables.extend(variable.take_captured_this());
                variables.push(variable);
            }
        }
        // A function's `__shared__` or `static` variable may be described at file scope, linked to it only by its
        // mangled name.
        if let Some(place) = self.inline_frames(at).get(depth) {
            let is_own = |die: &&Die| die.linkage_name().is_some_and(|name| names::is_inside(&name, &place.function));
            let own = self.scopes().globals.iter().filter(is_own);
            variables.extend(own.filter_map(|die| Variable::read(die, true)));
        }
        variables
    }

    /// Whether `at` is the first instruction of its line in `scope`.
    fn starts_line(&self, scope: &LexicalScope, at: ImageAddr, depth: usize) -> bool {
        let at = self.before_injected(at);
        let line = |at| self.inline_frames(at).get(depth).and_then(|place| place.source.clone());
        let (start, here) = (scope.ranges[0].start, line(at));
        let row_before =
            |at: &ImageAddr| self.lines().row_at(at.previous()).map(|row| row.start).filter(|_| *at > start);
        std::iter::successors(row_before(&at), row_before).all(|earlier| line(earlier) != here)
    }
}

/// A variable's single location expression, or each entry of its location list with that entry's range.
pub(super) fn expressions(die: &Die) -> Result<Vec<(Range<ImageAddr>, Reader)>, Unavailable> {
    let attribute = die.attribute(gimli::DW_AT_location).ok_or(Unavailable::OptimisedOut)?;
    if let Some(expression) = attribute.exprloc_value() {
        return Ok(vec![(EVERYWHERE, expression.0)]);
    }
    // DWARF 2 has no form for a section offset, so the offset of a list comes as a plain number.
    let offset = attribute.offset_value().or(attribute.udata_value().map(|offset| offset as usize));
    let mut list = die.unit().raw_locations(gimli::LocationListsOffset(offset.ok_or(Unavailable::OptimisedOut)?))?;
    let mut entries = Vec::new();
    while let Some(entry) = list.next()? {
        if let gimli::RawLocListEntry::AddressOrOffsetPair { begin, end, data } = entry {
            entries.push((ImageAddr(begin)..ImageAddr(end), data.0));
        }
    }
    Ok(entries)
}

/// When a call is inlined and given the address of a caller's variable, nvcc gives the parameter that variable's
/// location. Read as a pointer, it would be the first bytes of the object.
fn aliases_target(variable: &Variable, at: ImageAddr, scopes: &[&LexicalScope]) -> bool {
    let is_pointer = matches!(variable.ty.kind, TypeKind::Pointer(_) | TypeKind::Reference(_));
    let is_candidate = |die: &&Die| is_pointer && variable.storage == Storage::Parameter && die.space().is_some();
    let Some(own) = variable.die().filter(is_candidate) else { return false };
    let place = |variable: &Variable| {
        let (_, expression) = expressions(variable.die()?).ok()?.into_iter().find(|(range, _)| range.contains(&at))?;
        Some((variable.die()?.space(), expression.bytes().to_vec()))
    };
    let others = scopes.iter().flat_map(|scope| &scope.variables).filter(|die| die.offset != own.offset);
    place(variable)
        .is_some_and(|own| others.filter_map(|die| place(&Variable::read(die, true)?)).any(|theirs| theirs == own))
}

/// A display name and an expression for each variable, given its name, its line and whether it is undeclared so far. A
/// shadowed variable has its line added to its name, and has no expression.
pub fn distinct_names<'a>(variables: impl Iterator<Item = (&'a str, u32, bool)>) -> Vec<(String, Option<String>)> {
    let variables: Vec<_> = variables.collect();
    let name = |(index, &(name, line, undeclared)): (usize, &(&str, u32, bool))| {
        let same = |others: &[(&str, u32, bool)], test: &dyn Fn(bool) -> bool| {
            others.iter().any(|other| other.0 == name && test(other.2))
        };
        let hidden = same(&variables[index + 1..], &|later| !later || undeclared)
            || undeclared && same(&variables[..index], &|earlier| !earlier);
        if hidden {
            (format!("{name} (line {line})"), None)
        } else {
            (name.into(), Some(name.replace("(anonymous namespace)::", "")))
        }
    };
    variables.iter().enumerate().map(name).collect()
}
