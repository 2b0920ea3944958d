//! From the statements of a function to instructions that can be run.

mod modelled;

use super::error::ErrorKind;
use super::instruction::{
    Barrier, BarrierKind, CARRY, Collective, EventKind, Instruction, Operation, Routine, SINK, Semantics, Shared,
    Source,
};
use super::names::{Names, elements};
use super::types::{Modifiers, Type, mask};
use super::{collective, convert, float, integer};
use crate::body::{Body, Statement};
use crate::module::{Function, Module};
use crate::token::{self, StateSpace, vector_length};

/// Orderings, scopes and hints for caches. The interpreter runs one access at a time, and has no cache.
const MEMORY_HINTS: &[&str] = &[
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "gl", "sys", "nc",
    "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2",
];
const WORD: Type = Type::Bits(64);

/// Decodes `function`, of the module with this `index`. An instruction that cannot be decoded fails when it is run.
pub fn routine(module: &Module, index: usize, function: &Function) -> Result<Routine, ErrorKind> {
    let body = Body::parse(module, function);
    let mut names = Names::new(module, function, &body)?;
    let mut instructions = Vec::with_capacity(body.statements.len() + 1);
    for statement @ &Statement { line, scope, opcode, .. } in &body.statements {
        names.scope = scope;
        let predicate = statement.predicate.map(|name| names.source(name, Type::Bits(1))).transpose()?;
        let modifiers = Modifiers(statement.modifiers().filter(|word| !word.is_empty()).collect());
        let operation = Decoder { names: &mut names, statement, modifiers }.decode().unwrap_or_else(Operation::Invalid);
        let may_poll = matches!(statement.operation(), "atom" | "nanosleep" | "mbarrier")
            || matches!(operation, Operation::Load { .. })
                && ["volatile", "relaxed", "acquire"].iter().any(|it| statement.has(it));
        instructions.push(Instruction { predicate, operation, opcode: opcode.into(), may_poll, line, scope });
    }
    let (operation, line) = (Operation::Return, function.body.end);
    instructions.push(Instruction {
        predicate: None,
        operation,
        opcode: "ret".into(),
        may_poll: false,
        line,
        scope: 0,
    });
    Ok(Routine { name: function.name().into(), module: index, instructions, layout: names.layout })
}

struct Decoder<'a, 'b> {
    names: &'b mut Names<'a>,
    statement: &'b Statement<'a>,
    modifiers: Modifiers<'a>,
}

impl Decoder<'_, '_> {
    fn unsupported(&self) -> ErrorKind {
        ErrorKind::UnsupportedInstruction(self.statement.opcode.into())
    }

    fn require<T>(&self, found: Option<T>) -> Result<T, ErrorKind> {
        found.ok_or_else(|| self.unsupported())
    }

    /// Takes the first state space of the modifiers.
    fn space(&mut self) -> StateSpace {
        self.modifiers.parse(StateSpace::named).unwrap_or(StateSpace::Generic)
    }

    fn decode(mut self) -> Result<Operation, ErrorKind> {
        let operation = self.operation()?;
        self.require(self.modifiers.0.is_empty().then_some(operation))
    }

    fn operation(&mut self) -> Result<Operation, ErrorKind> {
        let (name, operands) = (self.statement.operation(), &self.statement.operands[..]);
        if matches!(name, "bra" | "brx" | "call" | "ret") {
            self.modifiers.take("uni");
        }
        Ok(match (name, operands) {
            ("bra", [label]) => Operation::Branch(Source::Constant(0), vec![self.names.target(label)?]),
            ("brx", [index, list]) if self.modifiers.take("idx") => {
                Operation::Branch(self.names.source(index, WORD)?, self.names.targets(list)?)
            }
            ("call", _) => self.call()?,
            ("ret", []) => Operation::Return,
            ("ld" | "ldu" | "st" | "atom" | "red", _) => self.access(name)?,
            ("cvta" | "isspacep", [result, source]) => {
                let (is_from, space) = (self.modifiers.take("to"), self.modifiers.parse(StateSpace::named));
                self.modifiers.take("u64");
                let operation = match name {
                    "isspacep" => Operation::IsInSpace,
                    _ if is_from => Operation::FromGeneric,
                    _ => Operation::ToGeneric,
                };
                operation(self.names.register(result)?, self.require(space)?, self.names.source(source, WORD)?)
            }
            // The last is a list of call targets, which counts as a statement.
            ("membar" | "fence" | "nanosleep" | "prefetch" | "prefetchu" | "", _) => {
                self.modifiers.0.clear();
                Operation::Nothing
            }
            ("exit" | "trap" | "brkpt" | "pmevent" | "activemask" | "bar" | "barrier", _) => {
                Operation::Shared(self.control(name)?)
            }
            (
                "mbarrier" | "cp" | "ldmatrix" | "stmatrix" | "mapa" | "getctarank" | "griddepcontrol" | "setmaxnreg",
                _,
            ) => Operation::Shared(self.modelled(name)?),
            ("vote" | "shfl" | "match" | "redux" | "elect", [results, sources @ ..]) => {
                let found = collective::semantics(name, &mut self.modifiers);
                let (_, evaluate) = self.require(found.filter(|(arity, _)| *arity == sources.len()))?;
                let (results, sources) = (self.names.registers(results)?, self.names.sources(sources, Type::Bits(32))?);
                Operation::Shared(Shared::Collective { sources, kind: Collective::Compute(results, evaluate) })
            }
            (_, [results, sources @ ..]) => self.compute(name, results, sources)?,
            _ => return Err(self.unsupported()),
        })
    }

    fn control(&mut self, name: &str) -> Result<Shared, ErrorKind> {
        self.modifiers.ignore(&["cta", "aligned"]);
        Ok(match (name, &self.statement.operands[..]) {
            ("exit", []) => Shared::Exit,
            ("trap", []) => Shared::Event(EventKind::Trap),
            ("brkpt", []) => Shared::Event(EventKind::Breakpoint),
            ("pmevent", [number]) => Shared::Event(EventKind::Monitor(self.require(token::integer(number))? as u32)),
            ("activemask", [result]) if self.modifiers.take("b32") => Shared::ActiveMask(self.names.register(result)?),
            ("bar", [mask]) if self.modifiers.take("warp") && self.modifiers.take("sync") => Shared::Collective {
                sources: vec![self.names.source(mask, WORD)?],
                kind: Collective::Compute(Vec::new(), Box::new(|_, _| Some([0; 4]))),
            },
            ("barrier", []) if self.statement.has("cluster") => {
                self.modifiers.ignore(MEMORY_HINTS);
                let half = self.modifiers.one_of(&["arrive", "wait"]);
                if self.require(half)? == "arrive" { Shared::ClusterArrive } else { Shared::ClusterWait }
            }
            ("bar" | "barrier", operands) => Shared::Barrier(self.barrier(operands)?),
            _ => return Err(self.unsupported()),
        })
    }

    fn barrier(&mut self, operands: &[&str]) -> Result<Barrier, ErrorKind> {
        self.modifiers.ignore(&["red", "pred", "u32"]);
        let (kind, result, operands, test) =
            match (self.modifiers.one_of(&["sync", "arrive", "popc", "and", "or"]), operands) {
                (Some("sync"), _) => (BarrierKind::Count, "_", operands, "0"),
                (Some("arrive"), _) => (BarrierKind::Arrive, "_", operands, "0"),
                (Some("popc"), [result, operands @ .., test]) => (BarrierKind::Count, *result, operands, *test),
                (Some("and"), [result, operands @ .., test]) => (BarrierKind::All, *result, operands, *test),
                (Some("or"), [result, operands @ .., test]) => (BarrierKind::Any, *result, operands, *test),
                _ => return Err(self.unsupported()),
            };
        let (number, count) = match *operands {
            [number] => (number, "0"),
            [number, count] => (number, count),
            _ => return Err(self.unsupported()),
        };
        let [number, count, test] = [number, count, test].map(|operand| self.names.source(operand, WORD));
        Ok(Barrier { kind, result: self.names.register(result)?, sources: [number?, count?, test?] })
    }

    fn call(&mut self) -> Result<Operation, ErrorKind> {
        let call = self.require(self.statement.call())?;
        let list = self.statement.operands.iter().skip_while(|operand| **operand != call.callee).nth(1);
        let arguments = list.filter(|list| list.starts_with('(')).map(|list| elements(list)).unwrap_or_default();
        Ok(Operation::Call {
            callee: self.names.source(call.callee, WORD)?,
            arguments: arguments.into_iter().map(|name| self.names.argument(name)).collect::<Result<_, _>>()?,
            result: call.result.map(|name| self.names.argument(name)).transpose()?,
        })
    }

    fn access(&mut self, name: &str) -> Result<Operation, ErrorKind> {
        self.modifiers.ignore(MEMORY_HINTS);
        let (ty, space) = (self.modifiers.ty(), self.space());
        let (ty, length) = (self.require(ty)?, self.modifiers.parse(vector_length).unwrap_or(1) as usize);
        let fits = |list: &str| elements(list).len() == length && matches!(length, 1 | 2 | 4 | 8);
        let (result, address, sources) = match (name, &self.statement.operands[..]) {
            ("ld" | "ldu", [results, address]) if fits(results) => {
                let place = self.names.place(address, space)?;
                return Ok(Operation::Load { results: self.names.registers(results)?, ty, place });
            }
            ("st", [address, sources]) if fits(sources) => {
                let place = self.names.place(address, space)?;
                return Ok(Operation::Store { sources: self.names.sources(&elements(sources), ty)?, ty, place });
            }
            ("atom", [result, address, sources @ ..]) if length == 1 => {
                (self.names.register(result)?, address, sources)
            }
            ("red", [address, sources @ ..]) if length == 1 => (SINK, address, sources),
            _ => return Err(self.unsupported()),
        };
        self.modifiers.take("noftz");
        let semantics =
            match self.modifiers.one_of(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"]) {
                Some("add") if ty.format().is_some() => float::atomic_sum(ty),
                operation => operation.filter(|_| ty.format().is_none()).and_then(|it| integer::atomic(it, ty)),
            };
        let Semantics { evaluate, .. } = self.require(semantics.filter(|it| it.arity == 1 + sources.len()))?;
        let (place, sources) = (self.names.place(address, space)?, self.names.sources(sources, ty)?);
        let evaluate = Box::new(move |operands| Some([evaluate(operands)?[0], operands[0], 0, 0]));
        Ok(Operation::Atomic { result, sources, ty, place, evaluate })
    }

    /// What an instruction on registers does, if it has so many results and operands.
    fn semantics(&mut self, name: &str, results: u32, sources: u32) -> Option<Semantics> {
        match name {
            "cvt" => return convert::conversion(&mut self.modifiers),
            "set" | "setp" => return convert::comparison(name == "setp", &mut self.modifiers),
            _ => {}
        }
        let ty = self.modifiers.ty()?;
        let part = |count: u32| matches!(count, 1 | 2 | 4).then(|| ty.bits() / count);
        match name {
            "mov" if results > 1 => {
                let bits = part(results)?;
                Some(Semantics::general(1, ty, move |[a, ..]| Some([0, 1, 2, 3].map(|at| a.unbounded_shr(at * bits)))))
            }
            "mov" if sources > 1 => {
                let bits = part(sources)?;
                Some(Semantics::new(sources as usize, ty, move |parts| {
                    (0..sources).map(|at| (parts[at as usize] & mask(bits)) << (at * bits)).sum()
                }))
            }
            "mov" => Some(Semantics::new(1, ty, |[a, ..]| a)),
            "selp" => Some(Semantics::new(3, ty, |[a, b, c, _]| if c & 1 == 1 { a } else { b })),
            _ if ty.format().is_some() => float::semantics(name, ty, &mut self.modifiers),
            _ => integer::semantics(name, ty, &mut self.modifiers),
        }
    }

    fn compute(&mut self, name: &str, results: &str, sources: &[&str]) -> Result<Operation, ErrorKind> {
        let sources: Vec<_> = sources.iter().flat_map(|operand| elements(operand)).collect();
        let (count, most) = (elements(results).len(), if matches!(name, "mov" | "setp") { 4 } else { 1 });
        let semantics = self.semantics(name, count as u32, sources.len() as u32);
        let Semantics { ty, evaluate, .. } =
            self.require(semantics.filter(|it| it.arity == sources.len() && count <= most))?;
        let (mut results, mut sources) = (self.names.registers(results)?, self.names.sources(&sources, ty)?);
        let reads_carry = matches!(name, "addc" | "subc" | "madc");
        sources.extend(reads_carry.then_some(Source::Register(CARRY)));
        results.extend(
            ((reads_carry || matches!(name, "add" | "sub" | "mad")) && self.modifiers.take("cc")).then_some(CARRY),
        );
        Ok(Operation::Compute { results, sources, evaluate })
    }
}
