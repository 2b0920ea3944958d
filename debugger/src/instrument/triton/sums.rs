//! The floating-point sums of a function, in a form in which two compilations of one kernel can be compared.
//!
//! Each value gets a hash of the expression that it stands for. That ignores signs, constants, copies, packing, and
//! whether a product is fused. Addresses and predicates are left out too, since the optimiser rewrites them freely.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use cudap_ptx::analysis::ControlFlow;
use cudap_ptx::token::words;
use cudap_ptx::{Body, Function, Module, Statement};

const CONSTANT: u64 = 1;
/// The hash of any value that is carried round a loop or out of a branch.
const CARRIED: u64 = 2;
/// The operations whose results are known by their place and their order.
const SOURCES: [&str; 6] = ["ld", "ldmatrix", "atom", "mma", "wgmma", "tcgen05"];

/// The column of the code that points add. The original has no counterpart of it.
pub(super) const ADDED: &str = "9999";

/// A source file, a line and a column.
pub(super) type Place<'a> = (&'a str, u32, &'a str);

/// The type of an arithmetic instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Format<'a> {
    /// That of one lane, such as `bf16`.
    pub name: &'a str,
    pub flushes: bool,
}

impl<'a> Format<'a> {
    /// That of a statement that rounds to the nearest, with how many lanes it has.
    pub fn of(statement: &Statement<'a>) -> Option<(Self, usize)> {
        let mut modifiers = statement.modifiers();
        let last = modifiers.next_back()?;
        let (name, lanes) = last.strip_suffix("x2").map_or((last, 1), |name| (name, 2));
        let is_plain =
            modifiers.all(|it| ["rn", "ftz", "full", "approx"].contains(&it)) && statement.predicate.is_none();
        let is_float = ["f16", "bf16", "f32", "f64"].contains(&name);
        let operands = match statement.operation() {
            "neg" | "rcp" => 2,
            "fma" => 4,
            _ => 3,
        };
        (is_plain && is_float && statement.operands.len() == operands)
            .then_some((Self { name, flushes: statement.has("ftz") }, lanes))
    }

    pub fn bits(self) -> &'a str {
        &self.name[self.name.len() - 2..]
    }
}

/// One number in a register.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Term {
    pub hash: u64,
    /// A Bloom filter of the loaded numbers that it depends on. That outlasts changes of the flow of control.
    pub inputs: u128,
    /// If it is a product, or a quotient that ptxas makes one of: the index of that statement, and the lane.
    pub product: Option<(usize, usize)>,
    pub is_negated: bool,
    is_input: bool,
    /// The bits of a `float` constant.
    pub constant: Option<u32>,
}

impl Term {
    fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self { hash: hasher.finish(), ..Self::default() }
    }

    /// A loaded number.
    fn input(what: impl Hash) -> Self {
        let own = Self::of(what);
        Self { inputs: 1 << (own.hash % 128) | 1 << (own.hash / 128 % 128), is_input: true, ..own }
    }

    /// The result of an operation. The order of its operands does not count.
    fn combined(operation: &str, operands: &[Self]) -> Self {
        let mut hashes: Vec<_> = operands.iter().map(|it| it.hash).collect();
        hashes.sort_unstable();
        Self { inputs: operands.iter().fold(0, |all, it| all | it.inputs), ..Self::of((operation, hashes)) }
    }
}

/// One lane of an `add`, a `sub` or an `fma`.
pub(super) struct Sum<'a> {
    pub statement: usize,
    pub format: Format<'a>,
    pub place: Place<'a>,
    pub hash: u64,
    pub inputs: u128,
    /// The first of an `fma` is its own product.
    pub terms: [Term; 2],
}

/// The sums of one function, with the lanes of a statement next to each other.
pub(super) struct Sums<'a> {
    pub module: &'a Module,
    pub body: Body<'a>,
    pub all: Vec<Sum<'a>>,
    /// For each quotient's statement, its divisor.
    pub divisors: HashMap<usize, Term>,
}

type Register<'a> = (usize, &'a str);

/// The values of the registers, as one pass through the statements leaves them.
struct Registers<'a, 'b> {
    body: &'b Body<'a>,
    values: HashMap<Register<'a>, Vec<Term>>,
    assignments: HashMap<Register<'a>, u32>,
    carried: HashSet<Register<'a>>,
}

/// The statements of a function in reverse postorder, in which a value is computed before it is used.
fn in_order(module: &Module, function: &Function, body: &Body) -> Vec<usize> {
    let flow = ControlFlow::of(module, function);
    let (mut done, mut seen) = (HashMap::new(), HashSet::new());
    let mut work = Vec::from_iter(flow.nodes.first().map(|first| (*first, 0)));
    while let Some((line, taken)) = work.pop() {
        match flow.successors(line).get(taken) {
            Some(next) => work.extend([(line, taken + 1)].into_iter().chain(seen.insert(*next).then_some((*next, 0)))),
            None => _ = done.insert(line, done.len()),
        }
    }
    let mut order = Vec::from_iter(0..body.statements.len());
    order.sort_by_key(|index| std::cmp::Reverse(done.get(&body.statements[*index].line)));
    order
}

/// A value as `count` lanes.
fn lanes(value: &[Term], count: usize) -> Vec<Term> {
    let part = |whole: &Term, index| match whole.hash {
        hash @ (CONSTANT | CARRIED) => Term { hash, inputs: whole.inputs, ..Term::default() },
        hash if whole.is_input => Term::input((hash, index)),
        hash => Term { inputs: whole.inputs, ..Term::of((hash, index)) },
    };
    match value.len() {
        length if length == count => value.into(),
        length if length > count => value
            .chunks(length.div_ceil(count))
            .map(|parts| Term::combined("pack", parts))
            .cycle()
            .take(count)
            .collect(),
        length => {
            (0..count).map(|index| part(&value[index * length / count], index % count.div_ceil(length))).collect()
        }
    }
}

impl<'a, 'b> Registers<'a, 'b> {
    fn new(body: &'b Body<'a>) -> Self {
        let (values, assignments, carried) = Default::default();
        let (mut own, mut loaded) = (Self { body, values, assignments, carried }, HashSet::new());
        for statement in &body.statements {
            for register in own.results(statement).into_iter().flatten() {
                *own.assignments.entry(register).or_default() += 1;
                loaded.extend(SOURCES.contains(&statement.operation()).then_some(register));
            }
        }
        let joined = own.assignments.iter().filter(|(register, count)| **count > 1 && !loaded.contains(*register));
        let joined: HashSet<_> = joined.map(|(register, _)| *register).collect();
        // Whether a value is copied to such a register or computed in it is chance.
        let is_joined = |it: &&Statement<'a>| matches!(own.results(it)[..], [Some(to)] if joined.contains(&to));
        let copies = body.statements.iter().filter(|it| it.operation() == "mov").filter(is_joined);
        let copied: Vec<_> = copies.filter_map(|it| own.named(it, it.operands.get(1)?)).collect();
        own.carried = joined.into_iter().chain(copied).collect();
        own
    }

    fn named(&self, statement: &Statement, name: &'a str) -> Option<Register<'a>> {
        self.body.declaration(statement.scope, name).map(|declaration| (declaration.scope, name))
    }

    fn read(&self, statement: &Statement, operand: &'a str) -> Vec<Term> {
        if operand.starts_with('{') && words(operand).next().is_some() {
            let parts: Vec<_> = words(operand).map(|name| self.read(statement, name)).collect();
            let most = parts.iter().map(Vec::len).max().unwrap_or(1);
            return parts.iter().flat_map(|part| lanes(part, most)).collect();
        }
        let constant = match operand.strip_prefix("0f") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            None => operand.parse::<i64>().ok().map(|number| number as u32),
        };
        let known = self.named(statement, operand).and_then(|register| self.values.get(&register));
        known.cloned().unwrap_or_else(|| vec![Term { hash: CONSTANT, constant, ..Term::default() }])
    }

    fn results(&self, statement: &Statement<'a>) -> Vec<Option<Register<'a>>> {
        let first = statement.operands.first().filter(|operand| !operand.starts_with('['));
        first.into_iter().flat_map(|operand| words(operand)).map(|name| self.named(statement, name)).collect()
    }

    fn write(&mut self, statement: &Statement<'a>, value: &[Term]) {
        let results = self.results(statement);
        let each = value.len().div_ceil(results.len().max(1));
        for (register, part) in results.iter().zip(lanes(value, each * results.len().max(1)).chunks(each)) {
            let Some(register) = *register else { continue };
            // A register with several assignments may have had another on the way to its use.
            let plain = |term: &Term| Term { product: None, constant: None, ..*term };
            let before = self.values.get(&register).filter(|_| self.carried.contains(&register));
            let before = before.map_or(0, |before| Term::combined("", before).inputs);
            let is_single = self.assignments.get(&register) == Some(&1);
            let own = part.iter().map(|it| if is_single { *it } else { plain(it) });
            let is_carried = |term: &Term| self.carried.contains(&register) && !(is_single && term.hash == CONSTANT);
            let own = own
                .map(|term| {
                    if is_carried(&term) { Term { hash: CARRIED, inputs: term.inputs | before, ..term } } else { term }
                })
                .collect();
            self.values.insert(register, own);
        }
    }
}

impl<'a> Sums<'a> {
    pub fn of(module: &'a Module, function: &Function) -> Self {
        let body = Body::parse(module, function);
        let (mut all, mut divisors, mut counts) = (Vec::new(), HashMap::new(), HashMap::<_, u32>::new());
        let mut registers = Registers::new(&body);
        for index in in_order(module, function, &body) {
            let statement = &body.statements[index];
            let (operation, place) = (statement.operation(), place_of(module, statement));
            let sources = statement.operands.get(1..).unwrap_or_default();
            let read = |at: usize| registers.read(statement, sources.get(at).copied().unwrap_or_default());
            let product = |term: Term, lane| Term { product: Some((index, lane)), ..term };
            let value = match (operation, Format::of(statement)) {
                ("add" | "sub" | "fma" | "mul" | "neg" | "div" | "rcp", Some((format, count))) => {
                    let [a, b, c] = [0, 1, 2].map(|at| lanes(&read(at), count));
                    let lane = |lane: usize| {
                        let (a, b, c) = (a[lane], b[lane], c[lane]);
                        let times = |a, b| product(Term::combined("mul", &[a, b]), lane);
                        let two = Term { hash: CONSTANT, ..Term::default() };
                        let terms = match operation {
                            "neg" => return Term { is_negated: !a.is_negated, constant: None, ..a },
                            "mul" => return times(a, b),
                            "div" | "rcp" => {
                                divisors.insert(index, if operation == "div" { b } else { a });
                                let quotient = Term::combined(operation, &[a, b]);
                                let is_product = ["div.full.f32", "rcp.approx.f32"].contains(&statement.opcode);
                                return if is_product { product(quotient, lane) } else { quotient };
                            }
                            // These two are how LLVM doubles a number, which is exact.
                            "add" if sources.first() == sources.get(1) => return times(a, two),
                            "fma"
                                if c.product
                                    .is_some_and(|(own, _)| body.statements[own].operands[1..] == sources[..2]) =>
                            {
                                return Term::combined("mul", &[c, two]);
                            }
                            "fma" => [times(a, b), c],
                            _ => [a, Term { is_negated: b.is_negated != (operation == "sub"), ..b }],
                        };
                        let sum = Term::combined("add", &terms);
                        all.push(Sum { statement: index, format, place, hash: sum.hash, inputs: sum.inputs, terms });
                        sum
                    };
                    (0..count).map(lane).collect()
                }
                ("mov", _) if statement.predicate.is_none() => read(0),
                ("shfl", _) => vec![Term::of((operation, lanes(&read(0), 1)[0].hash))],
                ("ld", _) if statement.has("param") => vec![Term::of(sources.first())],
                _ if SOURCES.contains(&operation) => {
                    let count = counts.entry((operation, place)).or_default();
                    *count += 1;
                    vec![Term::input((operation, place, *count))]
                }
                ("cvt", _) if !statement.modifiers().next_back().is_some_and(|from| from.contains(['f', 'e'])) => {
                    if statement.opcode.contains(".f") {
                        vec![Term::of("integer")]
                    } else {
                        lanes(&read(0), 2)[..1].into()
                    }
                }
                ("cvt", _) => {
                    let parts = (0..sources.len()).rev().map(|at| lanes(&read(at), 1)[0]);
                    parts.map(|it| Term::combined("cvt", &[it])).collect()
                }
                _ => {
                    let count = if operation == "selp" { 2 } else { sources.len() };
                    vec![Term::combined(operation, &Vec::from_iter((0..count).map(|at| lanes(&read(at), 1)[0])))]
                }
            };
            if !value.is_empty() {
                registers.write(statement, &value);
            }
        }
        Self { module, body, all, divisors }
    }

    /// Gives the sums that are at no place which `other` has too one place together. The optimiser drops the line of an
    /// instruction that it moves.
    pub fn forget_places_not_in(&mut self, other: &HashSet<Place>) {
        let lost =
            self.all.iter_mut().filter(|sum| sum.place.2 != ADDED && (sum.place.1 == 0 || !other.contains(&sum.place)));
        lost.for_each(|sum| sum.place = Place::default());
    }

    /// The place of the statement that has computed a product.
    pub fn place_of(&self, term: Term) -> Option<Place<'a>> {
        term.product.map(|(statement, _)| place_of(self.module, &self.body.statements[statement]))
    }
}

fn place_of<'a>(module: &'a Module, statement: &Statement<'a>) -> Place<'a> {
    let column = |rest: &'a str| rest.split(',').next().unwrap_or_default().trim();
    statement.loc.map_or(("", 0, ""), |loc| (module.file_path(loc.file).unwrap_or(""), loc.line, column(loc.rest)))
}
