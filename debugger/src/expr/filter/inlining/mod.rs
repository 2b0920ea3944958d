//! Turns the PTX of a device function into the steps of a filter, by executing it symbolically.
//!
//! A filter has no step that stores, and each of its loads is checked, so no function can harm the program in a probe.
//! What the function keeps in its own frames is followed here, and never reaches memory. Both ways of a branch are
//! taken, and their results are chosen between where they meet. So a loop must end after a number of turns that is known.

mod arithmetic;
mod frames;
mod terms;

use std::collections::{BTreeMap, HashMap};

use cudap_ptx::token::{self, elements};
use cudap_ptx::{Body, Signature as PtxSignature, StateSpace, Statement};

use super::objects::{Object, ObjectLocation};
use super::{BuiltinDim3, CallableCode, FilterStep, LowerError, Lowered, Lowering, NameBinding, Op, Reg, unsupported};
use crate::symbols::{Scalar, Signature, TypeKind};
use crate::value::scalar_of;
use frames::{FRAME_SIZE, Frames};
use terms::{Kind, Term, Test};

/// How long a filter may grow by calls, how many instructions they may run, and how deep they may nest.
const MAX_STEPS: usize = 900;
const MAX_INSTRUCTIONS: u32 = 10_000;
const MAX_DEPTH: u32 = 32;

/// An argument that has its parameter's type.
pub(super) enum Argument {
    Value(Object),
    /// The address of this object, or of a temporary if it has none.
    Reference(Object),
}

/// A function's result.
pub(super) enum Returned {
    Number(Reg),
    /// Encoded as it would be in memory.
    Bits(Reg),
}

/// A register, a parameter or a local array, by the braces that declare it and its name.
type Name<'a> = (usize, &'a str);

/// What is known of the threads that have come to an instruction in one way.
#[derive(Clone, Default)]
struct State<'a> {
    /// The tests that they have passed since the outermost call began.
    path: Vec<Test>,
    /// Whether a thread evaluates the call and has passed them all, once that has been needed.
    active: Option<Reg>,
    registers: HashMap<Name<'a>, Term>,
    frames: Frames,
}

/// One call of a function.
struct Call<'a> {
    body: Body<'a>,
    /// The address of each parameter and local array.
    objects: HashMap<Name<'a>, Term>,
    depth: u32,
}

struct Inliner<'l, 'a> {
    lowering: &'l mut Lowering<'a>,
    code: CallableCode<'a>,
    /// Whether a thread evaluates the outermost call.
    is_called: Reg,
    /// The address of the latest object in a frame. Those up to `arguments` belong to the outermost call's arguments.
    last_object: u64,
    arguments: u64,
    instructions: u32,
}

/// Why a function is not inlined. The text follows "which", and the outermost call adds its name.
fn refuse<T>(why: &str) -> Lowered<T> {
    Err(LowerError::NotInlined { function: String::new(), why: why.into() })
}

fn special_register(name: &str) -> Option<Option<(BuiltinDim3, u8)>> {
    use BuiltinDim3::*;
    let Some((triple, axis)) = name.split_once('.') else { return (name == "%laneid").then_some(None) };
    let all = [("%tid", ThreadIdx), ("%ctaid", BlockIdx), ("%ntid", BlockDim), ("%nctaid", GridDim)];
    let (_, triple) = all.into_iter().find(|(own, _)| *own == triple)?;
    Some(Some((triple, ["x", "y", "z"].iter().position(|own| *own == axis)? as u8)))
}

impl<'a> Call<'a> {
    fn name(&self, statement: &Statement, name: &'a str) -> Name<'a> {
        (self.body.declaration(statement.scope, name).map_or(0, |it| it.scope), name)
    }
}

impl<'a> Inliner<'_, 'a> {
    fn allocate(&mut self) -> u64 {
        self.last_object += FRAME_SIZE;
        self.last_object
    }

    fn all_of(&mut self, first: Reg, tests: &[Test]) -> Reg {
        tests.iter().fold(first, |all, test| {
            let holds = self.test_result(*test);
            self.lowering.apply(Op::And, all, holds)
        })
    }

    /// Has the loads and the doubts that follow count only for the threads of `state`.
    fn enter(&mut self, state: &mut State) {
        self.lowering.active = *state.active.get_or_insert_with(|| self.all_of(self.is_called, &state.path));
    }

    /// The threads of two states, which have none in common.
    fn merge(&mut self, mut one: State<'a>, other: State<'a>) -> Lowered<State<'a>> {
        let shared = one.path.iter().zip(&other.path).take_while(|(one, other)| one == other).count();
        let (own, theirs) = (one.path.split_off(shared), &other.path[shared..]);
        let is_first = match (&own[..], theirs) {
            ([test], [opposite]) if *test == opposite.not() => *test,
            _ => {
                let [first, second] = [&own[..], theirs].map(|tests| self.all_of(self.is_called, tests));
                one.path.push(Test::of(self.lowering.apply(Op::Or, first, second)));
                Test::of(first)
            }
        };
        one.active = None;
        self.enter(&mut one);
        for (name, theirs) in BTreeMap::from_iter(other.registers) {
            let own = one.registers.get(&name).copied().unwrap_or(theirs);
            one.registers.insert(name, self.select(is_first, own, theirs)?);
        }
        one.frames = self.merge_frames(is_first, &one.frames, &other.frames)?;
        Ok(one)
    }

    fn global(&mut self, symbol: &str) -> Term {
        match self.lowering.surroundings.variable_with_symbol(symbol) {
            Some(NameBinding::At(ty, input)) => {
                Term::Inside { object: self.lowering.filter.push(FilterStep::Input(input)), size: ty.size, offset: 0 }
            }
            _ => Term::Unknown,
        }
    }

    fn operand(&mut self, call: &mut Call<'a>, state: &State, at: &Statement, text: &'a str, kind: Kind) -> Term {
        let name = call.name(at, text);
        match state.registers.get(&name).or(call.objects.get(&name)) {
            Some(term) => *term,
            None if text.starts_with(|c: char| c.is_ascii_digit() || c == '-') => Term::literal(text, kind),
            None if let Some(axis) = special_register(text) => {
                Term::Number(self.lowering.filter.push(FilterStep::Coordinate(axis)), Kind::unsigned(4))
            }
            None if self.code.ptx.variables().contains_key(text) => self.global(text),
            // Any other symbol is a function's.
            None if text.starts_with('%') || !call.body.scopes[name.0].declares(text) => Term::Unknown,
            None => *call.objects.entry(name).or_insert(Term::Frame(self.allocate())),
        }
    }

    /// Runs an `ld` or an `st`.
    fn access(&mut self, call: &mut Call<'a>, state: &mut State<'a>, at: &Statement<'a>) -> Option<Lowered<()>> {
        let (is_load, kind) = (at.operation() == "ld", Kind::named(at.modifiers().next_back()?)?);
        let [first, second] = at.operands[..] else { return None };
        let (place, values) = if is_load { (second, first) } else { (first, second) };
        let (base, offset) = token::address(place)?;
        let base = self.operand(call, state, at, base, Kind::ADDRESS);
        let is_generic = at.modifiers().filter_map(StateSpace::named).all(|space| space == StateSpace::Global);
        (is_generic || matches!(base, Term::Frame(_) | Term::Inside { .. } | Term::Indexed { .. })).then_some(())?;
        Some((0..).zip(elements(values)).try_for_each(|(index, value)| {
            let address = self.plus(base, offset.cast_unsigned().wrapping_add(index * kind.size))?;
            match address {
                _ if is_load => {
                    let loaded = self.load(state, address, kind)?;
                    state.registers.insert(call.name(at, value), loaded);
                }
                Term::Frame(address) if address >= self.arguments + FRAME_SIZE => {
                    let stored = self.operand(call, state, at, value, kind);
                    state.frames.store(address, kind.size, stored);
                }
                _ => return refuse("stores outside its own frame"),
            }
            Ok(())
        }))
    }

    /// Runs an instruction that is no jump. There is no state after one that stops the thread.
    fn execute(&mut self, call: &mut Call<'a>, mut state: State<'a>, at: &Statement<'a>) -> Lowered<Option<State<'a>>> {
        let callee = at.call();
        self.enter(&mut state);
        if at.operation() == "trap" || callee.as_ref().is_some_and(|it| it.callee == "__assertfail") {
            let active = self.lowering.active;
            self.lowering.apply(Op::Defer, active, active);
            return Ok(None);
        }
        if let Some(callee) = callee {
            let mut address = |name| self.operand(call, &state, at, name, Kind::ADDRESS);
            let addresses = callee.arguments.into_iter().chain(callee.result).map(&mut address).collect();
            return self.call(callee.callee, addresses, state, call.depth + 1);
        }
        let done = match (at.operation(), &at.operands[..]) {
            ("ld" | "st", _) => self.access(call, &mut state, at),
            (_, [result, sources @ ..]) if !result.contains(['{', '|']) => Kind::of_sources(at).and_then(|kind| {
                let sources: Vec<_> = sources.iter().map(|text| self.operand(call, &state, at, text, kind)).collect();
                let term = self.compute(at, kind, &sources)?;
                Some(term.map(|term| _ = state.registers.insert(call.name(at, result), term)))
            }),
            _ => None,
        };
        done.unwrap_or_else(|| refuse(&format!("has the instruction `{}`", at.opcode))).map(|()| Some(state))
    }

    /// The states of the threads that run an instruction, and of those that its predicate has skip it.
    fn split(&mut self, call: &Call<'a>, state: State<'a>, at: &Statement<'a>) -> Lowered<[Option<State<'a>>; 2]> {
        let Some(predicate) = at.predicate else { return Ok([Some(state), None]) };
        let term = state.registers.get(&call.name(at, predicate.trim_start_matches('!'))).copied();
        let mut both = match self.test(term.unwrap_or(Term::Unknown))? {
            Err(true) => [Some(state), None],
            Err(false) => [None, Some(state)],
            Ok(test) => [test, test.not()]
                .map(|test| Some(State { path: [&state.path[..], &[test]].concat(), active: None, ..state.clone() })),
        };
        both.rotate_left(usize::from(predicate.starts_with('!')));
        Ok(both)
    }

    /// Runs a function. `addresses` are those of its parameters, and then of its result.
    fn call(
        &mut self,
        symbol: &str,
        addresses: Vec<Term>,
        mut state: State<'a>,
        depth: u32,
    ) -> Lowered<Option<State<'a>>> {
        let ptx = self.code.ptx;
        let function = ptx.functions().iter().find(|function| function.name() == symbol && !function.is_kernel);
        let Some(function) = function else { return refuse("needs code that the module does not have") };
        let signature = PtxSignature::parse(ptx, &function.header);
        let names = signature.parameters.iter().chain(&signature.result).map(|it| (0, it.name));
        let mut call = Call { body: Body::parse(ptx, function), objects: names.zip(addresses).collect(), depth };
        let (statements, first_own) = (std::mem::take(&mut call.body.statements), self.last_object + FRAME_SIZE);
        let registers = std::mem::take(&mut state.registers);

        // The earliest instruction is run first, so that the ways of a branch meet again as soon as they can.
        let mut waiting = BTreeMap::from([(0, state)]);
        while let Some((index, state)) = waiting.pop_first() {
            let Some(at) = statements.get(index) else {
                return Ok(Some(State { registers, frames: state.frames.below(first_own), ..state }));
            };
            self.instructions += 1;
            if self.instructions > MAX_INSTRUCTIONS || self.lowering.filter.steps.len() > MAX_STEPS || depth > MAX_DEPTH
            {
                return refuse("is too long, or has a loop whose turns are not known");
            }
            let [runs, skips] = self.split(&call, state, at)?;
            let next = match (runs, call.body.jump_target(at)) {
                (None, _) => None,
                (Some(state), Some(target)) => Some((target, state)),
                (Some(state), None) if at.operation() == "ret" => Some((statements.len(), state)),
                (Some(state), None) => self.execute(&mut call, state, at)?.map(|state| (index + 1, state)),
            };
            for (index, state) in next.into_iter().chain(skips.map(|state| (index + 1, state))) {
                let state = match waiting.remove(&index) {
                    Some(earlier) => self.merge(earlier, state)?,
                    None => state,
                };
                waiting.insert(index, state);
            }
        }
        Ok(None)
    }

    /// The address of an object. One that is not in memory is given a place in a frame.
    fn address_of(&mut self, object: &Object, frames: &mut Frames) -> Lowered<Term> {
        let (size, kind) = (object.ty.size, Kind::of(&object.ty));
        let (size, value) = match (object.place, kind) {
            (ObjectLocation::Memory(object, true), _) => return Ok(Term::Inside { object, size, offset: 0 }),
            (ObjectLocation::Memory(address, false), _) => return Ok(Term::Number(address, Kind::ADDRESS)),
            // A narrow integer is extended to the 32 bits of its parameter.
            (ObjectLocation::Number(reg), Some(kind)) => (size.max(4), Term::Number(reg, kind)),
            (ObjectLocation::Bits(reg), _) if size <= 8 => (size, Term::Number(reg, Kind::ADDRESS)),
            _ => return refuse(&format!("takes a `{:.80}`", object.ty.name)),
        };
        let address = self.allocate();
        frames.store(address, size, value);
        Ok(Term::Frame(address))
    }

    fn run(&mut self, function: &Signature, arguments: Vec<Argument>) -> Lowered<Returned> {
        let (mut state, mut addresses) = (State::default(), Vec::new());
        for argument in arguments {
            addresses.push(match argument {
                // The debugger would read all of it, and might fail to.
                Argument::Value(Object { place: ObjectLocation::Memory(_, false), .. }) => {
                    return refuse("takes an object by value from behind a pointer");
                }
                Argument::Value(object) => self.address_of(&object, &mut state.frames)?,
                Argument::Reference(object) => {
                    let (target, parameter) = (self.address_of(&object, &mut state.frames)?, self.allocate());
                    state.frames.store(parameter, 8, target);
                    Term::Frame(parameter)
                }
            });
        }
        self.arguments = self.last_object;
        let (ty, result) = (&function.result, Term::Frame(self.allocate()));
        addresses.push(result);
        let Some(mut state) = self.call(&function.symbol, addresses, state, 0)? else { return refuse("never returns") };
        let number = Kind::of(ty).filter(|_| scalar_of(ty) != Some(Scalar::Bool));
        let is_whole = matches!(ty.size, 1 | 2 | 4 | 8) && !matches!(ty.kind, TypeKind::Opaque);
        let Some(kind) = number.or(is_whole.then_some(Kind::unsigned(ty.size))) else {
            return refuse(&format!("returns a `{:.80}`", ty.name));
        };
        self.enter(&mut state);
        let reg = self.load(&state, result, kind).and_then(|term| self.typed(term, kind))?.reg;
        Ok(if number.is_some() { Returned::Number(reg) } else { Returned::Bits(reg) })
    }
}

impl Lowering<'_> {
    /// Adds the steps that compute what `function` returns.
    pub(super) fn inline(&mut self, function: &Signature, arguments: Vec<Argument>) -> Lowered<Returned> {
        let Some(code) = self.surroundings.code() else { return unsupported("calls") };
        let is_called = self.active;
        let mut inliner = Inliner { lowering: self, code, is_called, last_object: 0, arguments: 0, instructions: 0 };
        let result = inliner.run(function, arguments);
        self.active = is_called;
        result.map_err(|error| match error {
            LowerError::NotInlined { why, .. } => LowerError::NotInlined { function: function.name.clone(), why },
            other => other,
        })
    }
}
