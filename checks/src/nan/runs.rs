//! Cutting a function into straight runs, and giving each the steps that work out its tags.

use std::collections::{BTreeSet, HashMap, HashSet};

use cudap_ptx::Statement;
use cudap_ptx::token::integer;

use super::Format;
use super::effects::{Arithmetic, Bytes, Effect, Element, Function, Memory, Source};
use super::relevance::{Holder, Relevance};
use super::steps::{Addressing, FIRST_FIXED_KEY, Kind, Operand, RESERVED, Step};
use crate::definitions::results;
use crate::editor::{At, Editor};

/// A run ends once it holds on to so many bytes of registers, or needs so much scratch.
const MAX_HELD: u32 = 96;
const MAX_SCRATCH: u32 = 400;
/// How many keys a register has, and a parameter. A longer parameter shares some with others.
const REGISTER_KEYS: u32 = 8;
const PARAMETER_KEYS: u32 = 1024;

/// Before or after a statement.
#[derive(Clone, Copy)]
pub(super) struct Point<'a> {
    pub at: At<'a>,
    pub is_after: bool,
}

/// An operation that can make a NaN.
pub(super) struct Origin {
    pub name: String,
    pub format: Format,
    /// The formats of the operands that a user is shown, and what those have been multiplied by.
    pub shown: Vec<Format>,
    pub scale: f64,
    pub has_three_operands: bool,
}

/// What the runs of all functions share.
#[derive(Default)]
pub(super) struct Tables<'a> {
    /// Their numbers count from 1.
    pub origins: Vec<Origin>,
    keys: HashMap<Holder<'a>, u32>,
    keys_taken: u32,
    copies: usize,
}

impl<'a> Tables<'a> {
    fn key(&mut self, holder: Holder<'a>) -> u32 {
        *self.keys.entry(holder).or_insert_with(|| {
            let key = FIRST_FIXED_KEY + self.keys_taken;
            self.keys_taken += if let Holder::Parameter(_) = holder { PARAMETER_KEYS } else { REGISTER_KEYS };
            key
        })
    }
}

/// A value that is saved in the scratch when the routine is called.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Saved {
    pub offset: u32,
    /// A register that keeps it to the end of the run, a number, or a variable for its address.
    pub text: String,
    /// Its type, such as `b32` or `pred`.
    pub kind: String,
}

/// A number that a thread tests at the end of a run: an index of [`Run::saved`], the offset in that, and the format.
pub(super) type Suspect = (usize, u32, Format);

/// Statements that a thread goes through without a branch.
#[derive(Default)]
pub(super) struct Run<'a> {
    pub end: Option<Point<'a>>,
    pub saved: Vec<Saved>,
    pub steps: Vec<Step>,
    /// The stores of its last statement that may be reported. They come after all other steps.
    pub reports: Vec<Step>,
    pub suspects: BTreeSet<Suspect>,
    /// Whether its steps need all the lanes that have run it.
    pub is_collective: bool,
    /// How many bytes of scratch it takes after those that are reserved.
    pub scratch: u32,
    held: u32,
    /// Each register's present value, as an index of `saved`, and its tag.
    values: HashMap<Holder<'a>, usize>,
    tags: HashMap<Holder<'a>, u32>,
    written: Vec<Holder<'a>>,
    /// For each tag, the numbers of which one must be a NaN if it is the thread's first.
    causes: HashMap<u32, BTreeSet<Suspect>>,
}

impl Run<'_> {
    fn allocate(&mut self, size: u32) -> u32 {
        self.scratch = self.scratch.next_multiple_of(size) + size;
        RESERVED + self.scratch - size
    }

    fn causes_of(&self, operands: &[Operand]) -> BTreeSet<Suspect> {
        operands.iter().filter_map(|it| self.causes.get(&it.tag)).flatten().copied().collect()
    }

    /// Adds a step, and gives the tag of its result.
    fn push(&mut self, mut step: Step) -> u32 {
        step.result.tag = self.allocate(4);
        self.causes.insert(step.result.tag, self.causes_of(&step.operands));
        self.steps.push(step);
        step.result.tag
    }

    fn merge(&mut self, tags: impl IntoIterator<Item = u32>) -> u32 {
        let tags = BTreeSet::from_iter(tags).into_iter().filter(|tag| *tag != 0);
        tags.reduce(|one, other| self.push(Step::new(Kind::Merge, &[one, other].map(Operand::tag)))).unwrap_or(0)
    }

    /// Adds the step for a store, after which the tag is out of the run's hands.
    fn store(&mut self, step: Step, may_report: bool) {
        self.suspects.extend(self.causes_of(&step.operands));
        if may_report { &mut self.reports } else { &mut self.steps }.push(step);
    }
}

struct Builder<'b, 'a> {
    editor: &'b mut Editor<'a>,
    function: &'b Function<'a>,
    relevance: &'b Relevance<'a>,
    tables: &'b mut Tables<'a>,
    at: At<'a>,
    run: Run<'a>,
    ended: Vec<Run<'a>>,
    /// The registers whose tags one run takes from another.
    crossing: HashSet<Holder<'a>>,
    /// The products that ptxas may fuse with a sum, and for those that have been needed, the register with the same product.
    fusible: HashMap<Holder<'a>, (&'a Statement<'a>, Option<String>)>,
}

fn is_free_to_fuse(statement: &Statement) -> bool {
    statement.modifiers().all(|word| !word.starts_with('r'))
        && statement.modifiers().any(|it| Format::of_type(it).is_some())
}

impl<'a> Builder<'_, 'a> {
    fn holder(&self, operand: &'a str) -> Option<Holder<'a>> {
        Holder::register(self.function, self.at.statement, operand)
    }

    fn tracked(&self, operand: &'a str) -> Option<Holder<'a>> {
        self.holder(operand).filter(|holder| self.relevance.includes(holder))
    }

    fn is_fusible(&self, operand: &'a str) -> bool {
        self.holder(operand).is_some_and(|holder| self.fusible.contains_key(&holder))
    }

    fn tag(&mut self, operand: &'a str) -> u32 {
        let Some(holder) = self.tracked(operand) else { return 0 };
        if !self.run.tags.contains_key(&holder) {
            self.crossing.insert(holder);
            let tag = self.run.push(Step::new(Kind::Load, &[]).at(Addressing::Fixed, self.tables.key(holder), 1));
            self.run.tags.insert(holder, tag);
        }
        self.run.tags[&holder]
    }

    /// A new register, which `instruction` sets from `operands` at `point`.
    fn copy(&mut self, point: Point, kind: &str, instruction: &str, operands: &str) -> String {
        self.tables.copies += 1;
        let name = format!("%cdnv{}", self.tables.copies);
        self.editor.declare(self.function.index, &format!(".reg .{kind} {name};"));
        let code = format!("{instruction} {name}, {operands};");
        if point.is_after {
            self.editor.always_after(point.at, &code)
        } else {
            self.editor.always_before(point.at, &code)
        }
        name
    }

    fn save(&mut self, text: String, kind: String, size: u32) -> usize {
        // With a gap, ptxas does not join stores, for which it would need the values in adjacent registers.
        let offset = self.run.allocate(size.max(8));
        self.run.saved.push(Saved { offset, text, kind });
        self.run.saved.len() - 1
    }

    /// Saves the value that an operand has before the statement, or after it. `size` is for one that is no register.
    fn value(&mut self, operand: &'a str, kind: &str, size: u32, is_after: bool) -> usize {
        let (statement, definitions) = (self.at.statement, &self.function.definitions);
        let Some(holder @ Holder::Register(_, (scope, _))) = self.holder(operand) else {
            return self.save(operand.into(), kind.into(), size);
        };
        if let Some(index) = self.run.values.get(&holder) {
            return *index;
        }
        let size = self.function.size(statement, operand);
        let kind = format!("b{}", 8 * size);
        let text = match self.fusible.get(&holder).cloned() {
            Some((_, Some(copy))) => copy,
            // Another use of the product itself would change how the sum is rounded.
            Some((product, None)) => {
                let point = Point { at: At { statement: product, ..self.at }, is_after: false };
                let instruction = product.opcode.replacen("mul", "mul.rn", 1);
                let copy = self.copy(point, &kind, &instruction, &product.operands[1..].join(", "));
                self.fusible.insert(holder, (product, Some(copy.clone())));
                copy
            }
            None if scope == 0 && definitions.all(statement, operand).len() < 2 => operand.into(),
            None => self.copy(Point { at: self.at, is_after }, &kind, &format!("mov.{kind}"), operand),
        };
        self.run.held += if definitions.constant(statement, operand).is_some() { 0 } else { size.max(4) };
        let index = self.save(text, kind, size);
        self.run.values.insert(holder, index);
        index
    }

    fn word(&mut self, operand: &'a str) -> Operand {
        let index = self.value(operand, "b32", 4, false);
        Operand::word(self.run.saved[index].offset)
    }

    /// Saves a predicate, which may come after a `!`.
    fn predicate(&mut self, text: &str) -> Operand {
        let instruction = if text.starts_with('!') { "not.pred" } else { "mov.pred" };
        let copy = self.copy(Point { at: self.at, is_after: false }, "pred", instruction, text.trim_start_matches('!'));
        let index = self.save(copy, "pred".into(), 4);
        Operand::word(self.run.saved[index].offset)
    }

    fn select(&mut self, one: u32, other: u32, predicate: &str) -> u32 {
        if one == other {
            return one;
        }
        let predicate = self.predicate(predicate);
        self.run.push(Step::new(Kind::Select, &[Operand::tag(one), Operand::tag(other), predicate]))
    }

    fn suspect(&mut self, Element { operand, offset, format }: Element<'a>, is_after: bool) -> Suspect {
        let is_bits = integer(operand).is_some();
        let (kind, size) = match format {
            Format::F64 if is_bits => ("b64", 8),
            Format::F64 => ("f64", 8),
            Format::F32 if !is_bits => ("f32", 4),
            _ => ("b32", 4),
        };
        (self.value(operand, kind, size, is_after), offset, format)
    }

    fn number(&self, (index, offset, format): Suspect, tag: u32) -> Operand {
        Operand { value: self.run.saved[index].offset + offset, tag, format }
    }

    fn operand(&mut self, element: Element<'a>) -> Operand {
        let (suspect, tag) = (self.suspect(element, false), self.tag(element.operand));
        self.number(suspect, tag)
    }

    /// A load or a store of `bytes`, with `value` as its first operand.
    fn access(
        &mut self,
        kind: Kind,
        value: Operand,
        guard: Operand,
        Bytes { memory, offset, size }: Bytes<'a>,
    ) -> Step {
        let (addressing, base, key) = match memory {
            Memory::Parameter(it) => (Addressing::Fixed, None, self.tables.key(Holder::Parameter(it))),
            Memory::Local(base) => (Addressing::Local, Some((base, Format::F32)), 0),
            Memory::Generic(base) => (Addressing::Generic, Some((base, Format::F64)), 0),
            Memory::Outside => (Addressing::Outside, None, 0),
        };
        let address = base.map_or(Operand::NONE, |(base, format)| {
            let index = self.value(base, "u64", 8, false);
            self.number((index, 0, format), 0)
        });
        Step::new(kind, &[value, address, guard]).at(addressing, key.wrapping_add(offset as u32), size)
    }

    fn store(&mut self, value: &'a str, bytes: Bytes<'a>) {
        let is_kept = Holder::memory(bytes.memory).is_some_and(|holder| self.relevance.includes(&holder));
        // One byte cannot be told to be part of a NaN.
        let may_leave = matches!(bytes.memory, Memory::Generic(_) | Memory::Outside) && bytes.size > 1;
        let tag = if is_kept || may_leave { self.tag(value) } else { 0 };
        let may_report = may_leave && tag != 0;
        if is_kept || may_report {
            // The tag says which format the value has.
            let whole = Element::nth(value, Format::F16, 0);
            let value = if may_report { self.operand(whole) } else { Operand::tag(tag) };
            let guard = self.at.statement.predicate.map_or(Operand::NONE, |predicate| self.predicate(predicate));
            let step = self.access(Kind::Store, value, guard, bytes);
            self.run.store(step, may_report);
        }
    }

    /// The worst of the factors of a matrix product in the whole warp.
    fn worst(&mut self, factors: &[Element<'a>]) -> Operand {
        let (value, mut worst) = (self.run.allocate(4), Operand::NONE);
        for (kind, factors) in factors.chunks(2).map(|pair| (Kind::Worst, pair)).chain([(Kind::Spread, &[][..])]) {
            let operands = Vec::from_iter([worst].into_iter().chain(factors.iter().map(|it| self.operand(*it))));
            let tag = self.run.push(Step { result: Operand::word(value), ..Step::new(kind, &operands) });
            worst = Operand { tag, ..Operand::word(value) };
        }
        self.run.is_collective = true;
        worst
    }

    /// Adds the steps for arithmetic whose operands have been saved, and gives the tag of its result.
    fn compute(&mut self, arithmetic: &Arithmetic<'a>, operands: Vec<Vec<Operand>>) -> u32 {
        let is_kernel = self.editor.graph.module.functions()[self.at.function].is_kernel;
        let place = if is_kernel { self.editor.place(self.at) } else { self.editor.own_place(self.at) };
        let place = place.map_or(0, |place| self.editor.number(place));
        let (first, sources) = &arithmetic.parts[0];
        self.tables.origins.push(Origin {
            name: arithmetic.name.into(),
            format: first.format,
            shown: sources.iter().take(arithmetic.shown).map(|it| it.format).collect(),
            scale: arithmetic.scale,
            has_three_operands: operands[0].len() == 3,
        });
        let key = self.tables.origins.len() as u32;
        let mut tags = Vec::new();
        for ((result, _), operands) in arithmetic.parts.iter().zip(operands) {
            let suspect = self.suspect(*result, true);
            let tag = self.run.push(Step {
                result: self.number(suspect, 0),
                key,
                place,
                ..Step::new(Kind::Compute, &operands)
            });
            if arithmetic.can_make || !self.run.causes[&tag].is_empty() {
                self.run.causes.insert(tag, BTreeSet::from([suspect]));
            }
            tags.push(tag);
        }
        self.run.merge(tags)
    }

    /// The tag of a value that is only moved.
    fn moved(&mut self, source: &Source<'a>) -> u32 {
        match *source {
            Source::Copy(ref operands) => {
                let tags = Vec::from_iter(operands.iter().map(|operand| self.tag(operand)));
                self.run.merge(tags)
            }
            Source::Select { one, other, predicate } => {
                let (one, other) = (self.tag(one), self.tag(other));
                self.select(one, other, predicate)
            }
            Source::Shuffle { mode, value, lane, clamp } => {
                let operands = [Operand::tag(self.tag(value)), self.word(lane), self.word(clamp)];
                self.run.is_collective = true;
                self.run.push(Step { detail: mode, ..Step::new(Kind::Shuffle, &operands) })
            }
            Source::Load(bytes) if Holder::memory(bytes.memory).is_some_and(|it| self.relevance.includes(&it)) => {
                let step = self.access(Kind::Load, Operand::NONE, Operand::NONE, bytes);
                self.run.push(step)
            }
            Source::Load(_) | Source::Compute(_) => 0,
        }
    }

    /// All operands are read before any result is written.
    fn assign(&mut self, effect: &Effect<'a>) {
        let assignments =
            effect.assignments.iter().filter_map(|(name, source)| Some((*name, self.tracked(name)?, source)));
        let assignments = Vec::from_iter(assignments);
        let factors = (!assignments.is_empty() && !effect.factors.is_empty()).then(|| self.worst(&effect.factors));
        let predicate = self.at.statement.predicate;
        let read = assignments.iter().map(|(name, _, source)| {
            let parts = if let Source::Compute(arithmetic) = source { &arithmetic.parts[..] } else { &[] };
            let operands =
                parts.iter().map(|(_, operands)| operands.iter().map(|it| self.operand(*it)).chain(factors).collect());
            (Vec::from_iter(operands), self.moved(source), predicate.map(|it| (it, self.tag(name))))
        });
        let read = Vec::from_iter(read);
        for (name, _) in &effect.assignments {
            self.holder(name).and_then(|holder| self.run.values.remove(&holder));
        }
        for ((_, holder, source), (operands, moved, guard)) in assignments.into_iter().zip(read) {
            let new = if let Source::Compute(arithmetic) = source { self.compute(arithmetic, operands) } else { moved };
            let tag = guard.map_or(new, |(predicate, old)| self.select(new, old, predicate));
            self.run.tags.insert(holder, tag);
            self.run.written.push(holder);
        }
    }

    fn end(&mut self, is_after: bool) {
        let run = Run { end: Some(Point { at: self.at, is_after }), ..std::mem::take(&mut self.run) };
        self.ended.push(run);
    }

    /// Has each run keep the tags that others take from it, and leaves out the runs that keep and report nothing.
    fn finish(mut self) -> Vec<Run<'a>> {
        for run in &mut self.ended {
            let mut seen = HashSet::new();
            for holder in
                std::mem::take(&mut run.written).into_iter().filter(|it| self.crossing.contains(it) && seen.insert(*it))
            {
                let step = Step::new(Kind::Store, &[Operand::tag(run.tags[&holder])]);
                run.store(step.at(Addressing::Fixed, self.tables.key(holder), 1), false);
            }
        }
        self.ended.retain(|run| run.steps.iter().chain(&run.reports).any(|step| step.kind == Kind::Store));
        self.ended
    }
}

/// The products of `function` that a sum may be fused with.
fn fusible<'a>(function: &Function<'a>) -> HashMap<Holder<'a>, (&'a Statement<'a>, Option<String>)> {
    let sums = function.statements().iter().filter(|it| matches!(it.operation(), "add" | "sub") && is_free_to_fuse(it));
    let terms = sums.flat_map(|sum| sum.operands.iter().skip(1).map(move |term| (sum, *term)));
    let products = terms.filter_map(|(sum, term)| {
        let product =
            function.definitions.only(sum, term).filter(|it| it.operation() == "mul" && is_free_to_fuse(it))?;
        Some((Holder::register(function, sum, term)?, (product, None)))
    });
    products.collect()
}

/// The runs of `function` that do anything with tags. The copies of values that they need are added to `editor`.
pub(super) fn of<'a>(
    editor: &mut Editor<'a>,
    function: &Function<'a>,
    relevance: &Relevance<'a>,
    tables: &mut Tables<'a>,
) -> Vec<Run<'a>> {
    let statements = function.statements();
    if statements.is_empty() {
        return Vec::new();
    }
    let fusible = if editor.target.is_debug { HashMap::new() } else { fusible(function) };
    let (at, (run, ended, crossing)) = (function.at(0), Default::default());
    let mut builder = Builder { editor, function, relevance, tables, at, run, ended, crossing, fusible };
    let targets = function.definitions.body.jump_targets();
    let calls: HashSet<_> =
        statements.iter().filter(|it| it.call().is_some() && it.scope != 0).map(|it| it.scope).collect();
    for (position, (statement, effect)) in statements.iter().zip(&function.effects).enumerate() {
        builder.at = function.at(position);
        effect.stores.iter().for_each(|(value, bytes)| builder.store(value, *bytes));
        if matches!(statement.operation(), "ret" | "exit") && statement.predicate.is_none() {
            builder.run.written.clear();
        }
        if effect.ends_run || !builder.run.reports.is_empty() {
            builder.end(false);
        }
        builder.assign(effect);
        let is_full = builder.run.held >= MAX_HELD || builder.run.scratch >= MAX_SCRATCH;
        let may_end = !calls.contains(&statement.scope) && !results(statement).any(|it| builder.is_fusible(it));
        if is_full && may_end || targets.contains(&(position + 1)) || position + 1 == statements.len() {
            builder.end(true);
        }
    }
    builder.finish()
}
