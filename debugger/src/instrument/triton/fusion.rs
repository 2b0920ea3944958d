//! Giving a kernel that has been lowered again the rounding of the original.
//!
//! LLVM and then ptxas fuse a product with a sum by rules that any added code upsets. So the kernel is lowered with no
//! fusion and with explicit rounding, and each sum is then fused as its counterpart in the original's machine code is.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use cudap_ptx::{Module, Rewriter, Statement};

use super::NotLowered;
use super::sums::{ADDED, Format, Place, Sum, Sums};
use crate::ids::ImageAddr;
use crate::image::Operation;
use crate::instrument::output::put;
use crate::symbols::Symbols;

/// Which term of a sum is fused with it, if any.
type Choice = Option<usize>;

fn refusal((file, line, _): Place) -> NotLowered {
    let at = || format!(" at {}:{line}", crate::text::file_name(file.as_ref()));
    NotLowered::Rounding((line != 0).then(at).unwrap_or_default())
}

fn products(sum: &Sum) -> Vec<usize> {
    (0..2).filter(|side| sum.terms[*side].product.is_some()).collect()
}

/// The machine code of the original, by the lines of its PTX.
struct Built<'a> {
    symbols: &'a Symbols,
    code: HashMap<usize, Vec<ImageAddr>>,
}

impl<'a> Built<'a> {
    fn of(symbols: &'a Symbols) -> Self {
        let mut code = HashMap::<_, Vec<_>>::new();
        for row in symbols.ptx_lines().rows.iter().filter(|row| row.line != 0) {
            let own = symbols.cubin().instructions(row.start..row.end).map(|(at, _)| at);
            code.entry(row.line as usize - 1).or_default().extend(own);
        }
        code.retain(|_, own| !own.is_empty());
        Self { symbols, code }
    }

    /// The line of the PTX that has last written a register before `at`.
    fn writer(&self, at: ImageAddr, register: u32) -> Option<usize> {
        let earlier = std::iter::successors(Some(at), |at| (at.offset() > 0).then(|| at.previous())).skip(1);
        let found = earlier.into_iter().find(|at| self.symbols.cubin().may_write(*at, register))?;
        (self.symbols.ptx_lines().number_at(found)? as usize).checked_sub(1)
    }

    fn choice(&self, sums: &Sums, sum: &Sum) -> Result<Choice, NotLowered> {
        let statements = &sums.body.statements;
        let (own, source) = (&statements[sum.statement], |side: usize| Some(&statements[sum.terms[side].product?.0]));
        if own.operation() == "fma" || own.has("rn") {
            return Ok((own.operation() == "fma").then_some(0));
        }
        let free: Vec<_> = (0..2).filter(|side| source(*side).is_some_and(|product| !product.has("rn"))).collect();
        let has_code = |side: &usize| source(*side).is_some_and(|product| self.code.contains_key(&product.line));
        let gone: Vec<_> = free.iter().copied().filter(|side| !has_code(side)).collect();
        if !own.opcode.ends_with("f32") {
            return if gone.len() < 2 { Ok(gone.first().copied()) } else { Err(refusal(sum.place)) };
        }
        let addend = |at: &ImageAddr| Some((*at, self.symbols.cubin().operation(*at)?.fused_addend()?));
        let code = self.code.get(&own.line).map_or(&[][..], Vec::as_slice);
        let Some((at, addend)) = code.iter().find_map(addend) else { return Ok(None) };
        // ptxas may have fused only some of its copies of the sum.
        if code.iter().any(|at| self.symbols.cubin().operation(*at).is_some_and(Operation::is_float_sum)) {
            return Err(refusal(sum.place));
        }
        let writer = || self.writer(at, addend);
        let other = || (0..2).find(|side| source(1 - side).map(|product| product.line) == writer());
        match (&free[..], &gone[..]) {
            ([only], _) | (_, [only]) => Ok(Some(*only)),
            ([_, _], _) if let Some(side) = other() => Ok(Some(side)),
            _ => Err(refusal(sum.place)),
        }
    }
}

/// The sums of the original that are fused, and how.
struct Original<'a> {
    sums: &'a Sums<'a>,
    choices: Vec<Choice>,
    by_hash: HashMap<u64, Vec<usize>>,
    by_place: HashMap<(Place<'a>, Format<'a>), Vec<usize>>,
}

fn grouped<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> HashMap<K, Vec<usize>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    keys.enumerate().for_each(|(index, key)| groups.entry(key).or_default().push(index));
    groups
}

impl Original<'_> {
    /// What the original's sum `index` says about `sum`. None if it cannot be its counterpart.
    fn advice(&self, index: usize, sums: &Sums, sum: &Sum) -> Option<Choice> {
        let (theirs, own) = (&self.sums.all[index], products(sum));
        let Some(fused) = self.choices[index] else { return Some(None) };
        let only = |picks: &dyn Fn(usize) -> bool| match own.iter().filter(|side| picks(**side)).collect::<Vec<_>>()[..]
        {
            [side] => Some(Some(*side)),
            _ => None,
        };
        let addend = self.sums.place_of(theirs.terms[1 - fused]);
        only(&|side| sum.terms[side].hash == theirs.terms[fused].hash)
            .or_else(|| only(&|side| sum.terms[side].inputs == theirs.terms[fused].inputs))
            .or_else(|| only(&|side| sums.place_of(sum.terms[1 - side]) == addend))
    }

    /// The choice on which all that may be the counterpart of `sum` agree: those for the same expression if there are any,
    /// and otherwise those from the same operator of the source.
    fn choice(&self, sums: &Sums, sum: &Sum) -> Result<Choice, NotLowered> {
        let (all, none) = (&self.sums.all, Vec::new());
        let same = self.by_hash.get(&sum.hash).unwrap_or(&none).iter().filter(|it| all[**it].format == sum.format);
        let here = self.by_place.get(&(sum.place, sum.format)).unwrap_or(&none).iter();
        let alike = here.clone().filter(|it| products(&all[**it]).len() == products(sum).len());
        let candidates: [Vec<_>; 6] = [
            same.clone().filter(|it| all[**it].place == sum.place).collect(),
            same.collect(),
            alike.clone().filter(|it| all[**it].inputs == sum.inputs).collect(),
            here.clone().filter(|it| all[**it].inputs == sum.inputs).collect(),
            alike.collect(),
            here.collect(),
        ];
        let Some(nearest) = candidates.iter().find(|it| !it.is_empty()) else { return Ok(None) };
        let mut advice = nearest.iter().map(|index| self.advice(**index, sums, sum));
        advice.next().flatten().filter(|first| advice.all(|other| other == Some(*first))).ok_or(refusal(sum.place))
    }

    /// Makes sure that each fused sum of the original has a fused counterpart.
    fn check(&self, sums: &Sums, choices: &[Choice]) -> Result<(), NotLowered> {
        let fused = sums.all.iter().zip(choices).filter(|(_, choice)| choice.is_some());
        let fused: HashSet<_> = fused.map(|(sum, _)| (sum.hash, sum.format)).collect();
        let ours = grouped(sums.all.iter().map(|sum| (sum.place, sum.format)));
        let count = |group: &[usize], choices: &[Choice]| group.iter().filter(|it| choices[**it].is_some()).count();
        for (key, theirs) in &self.by_place {
            let is_found =
                |it: &usize| self.choices[*it].is_none() || fused.contains(&(self.sums.all[*it].hash, key.1));
            // Either may have a loop unrolled.
            let has_same_share =
                |own: &Vec<usize>| count(own, choices) * theirs.len() == count(theirs, &self.choices) * own.len();
            if !theirs.iter().all(is_found) && !ours.get(key).is_some_and(has_same_share) {
                return Err(refusal(key.0));
            }
        }
        Ok(())
    }
}

/// The code that puts each lane of `operand` in the register that `name` gives.
fn unpacked(operand: &str, (format, count): (Format, usize), name: impl Fn(usize) -> String) -> String {
    match count {
        1 => format!("mov.b{} {}, {operand};", format.bits(), name(0)),
        _ => format!("mov.b{} {{{}, {}}}, {operand};", if format.bits() == "16" { 32 } else { 64 }, name(0), name(1)),
    }
}

/// The registers that have the factors of one lane of the product at a statement.
fn factor(statement: usize, lane: usize, side: usize) -> String {
    format!("%cdf{statement}_{}", 2 * lane + side)
}

/// The code that keeps the factors of a product, which may have other values by the time of the sum.
fn keep_factors(sums: &Sums, index: usize) -> Option<String> {
    let own = &sums.body.statements[index];
    let (format, count) = Format::of(own)?;
    let ([a, b], operands) = ([0, 1].map(|side| factor(index, 0, side)), &own.operands[1..]);
    let keep = |side: usize| unpacked(operands[side], (format, count), |lane| factor(index, lane, side));
    let Some(divisor) = sums.divisors.get(&index) else {
        let two = match format.name {
            "f32" => "0x40000000",
            "f64" => "0x4000000000000000",
            _ => "0x4000",
        };
        let doubling = || (0..count).map(|lane| format!("mov.b{} {}, {two};", format.bits(), factor(index, lane, 1)));
        return Some(keep(0) + &if own.operation() == "add" { doubling().collect() } else { keep(1) });
    };
    // ptxas multiplies by the reciprocal. First it scales both numbers, if that or the divisor would be subnormal.
    let start = if own.operation() == "div" { keep(0) } else { format!("mov.b32 {a}, 0f3F800000;") };
    Some(match divisor.constant.map(f32::from_bits) {
        Some(number) if number.is_normal() && number.recip().is_normal() => {
            format!("{start} mov.b32 {b}, 0f{:08X};", number.recip().to_bits())
        }
        Some(_) => return None,
        None => format!(
            "{start} mov.b32 {b}, {}; {{ .reg .pred %cdfp; .reg .b32 %cdfs, %cdfm; abs.f32 %cdfm, {b}; \
             setp.geu.f32 %cdfp, %cdfm, 0f00800000; selp.b32 %cdfs, 0f3F800000, 0f4B800000, %cdfp; \
             setp.gt.f32 %cdfp, %cdfm, 0f7E800000; selp.b32 %cdfs, 0f3E800000, %cdfs, %cdfp; \
             mul.rn.f32 {a}, {a}, %cdfs; mul.rn.f32 {b}, {b}, %cdfs; rcp.approx.ftz.f32 {b}, {b}; }}",
            operands.last()?
        ),
    })
}

/// The code for the statement of these sums, lane by lane.
fn sum_code(own: &Statement, lanes: &[(&Sum, &Choice)]) -> String {
    let (format, count) = (lanes[0].0.format, lanes.len());
    let (bits, name, flush) = (format.bits(), format.name, if format.flushes { ".ftz" } else { "" });
    let term = |lane: usize, side: usize| format!("%cdft{}", 2 * lane + side);
    let mut code = format!("{{ .reg .b{bits} %cdft<4>; ");
    code.extend((0..2).map(|side| unpacked(own.operands[1 + side], (format, count), |lane| term(lane, side))));
    for (lane, (sum, choice)) in lanes.iter().enumerate() {
        let [left, right] = [0, 1].map(|side| term(lane, side));
        if own.operation() == "sub" {
            put!(code, "neg.{name} {right}, {right};");
        }
        match choice.and_then(|side| Some((side, sum.terms[side].product?))) {
            None => put!(code, "add.rn{flush}.{name} {left}, {left}, {right};"),
            Some((side, (product, at))) => {
                let (first, [a, b]) = (term(lane, side), [0, 1].map(|side| factor(product, at, side)));
                let copy = if sum.terms[side].is_negated { format!("neg.{name}") } else { format!("mov.b{bits}") };
                put!(code, "{copy} {first}, {a}; fma.rn{flush}.{name} {left}, {first}, {b}, {};", term(lane, 1 - side));
            }
        }
    }
    match count {
        1 => code + &format!("mov.b{bits} {}, %cdft0; }}", own.operands[0]),
        _ => code + &format!("mov.b{} {}, {{%cdft0, %cdft2}}; }}", if bits == "16" { 32 } else { 64 }, own.operands[0]),
    }
}

fn rewrite(sums: &Sums, choices: &[Choice], rewriter: &mut Rewriter) -> Result<(), NotLowered> {
    let (statements, all) = (&sums.body.statements, Vec::from_iter(sums.all.iter().zip(choices)));
    let mut kept = BTreeSet::new();
    for lanes in all.chunk_by(|one, next| one.0.statement == next.0.statement) {
        let own = &statements[lanes[0].0.statement];
        if own.operation() == "fma" || own.has("rn") && lanes.iter().all(|(_, choice)| choice.is_none()) {
            continue;
        }
        for (sum, choice) in lanes {
            let Some((product, _)) = choice.and_then(|side| sum.terms[side].product) else { continue };
            Format::of(&statements[product]).filter(|(format, _)| *format == sum.format).ok_or(refusal(sum.place))?;
            if kept.insert(product) {
                rewriter
                    .insert(sums.body.scopes[0].start, format!("\n.reg .b{} %cdf{product}_<4>;", sum.format.bits()));
                rewriter
                    .insert(statements[product].start, keep_factors(sums, product).ok_or(refusal(sum.place))? + "\n");
            }
        }
        rewriter.replace(own, &sum_code(own, lanes));
    }
    Ok(())
}

/// The text of `lowered` with the fusions of `original`, of which ptxas has made `built`.
pub fn copy_fusions(original: &Module, built: &Symbols, lowered: &Module) -> Result<String, NotLowered> {
    let (built, mut rewriter) = (Built::of(built), Rewriter::new(lowered));
    for function in original.functions() {
        let own = lowered.functions().iter().find(|own| own.name() == function.name());
        let own = own.ok_or_else(|| refusal(Place::default()))?;
        let (mut theirs, mut sums) = (Sums::of(original, function), Sums::of(lowered, own));
        sums.forget_places_not_in(&theirs.all.iter().map(|sum| sum.place).collect());
        theirs.forget_places_not_in(&sums.all.iter().map(|sum| sum.place).collect());
        let by_place = grouped(theirs.all.iter().map(|sum| (sum.place, sum.format)));
        let choices = theirs.all.iter().map(|sum| built.choice(&theirs, sum)).collect::<Result<_, _>>()?;
        let known =
            Original { sums: &theirs, choices, by_hash: grouped(theirs.all.iter().map(|it| it.hash)), by_place };

        let choose = |sum: &Sum| match sums.body.statements[sum.statement].operation() {
            "fma" => Ok(Some(0)),
            _ if sum.place.2 == ADDED || products(sum).is_empty() => Ok(None),
            _ => known.choice(&sums, sum),
        };
        let choices = sums.all.iter().map(choose).collect::<Result<Vec<_>, _>>()?;
        known.check(&sums, &choices)?;
        rewrite(&sums, &choices, &mut rewriter)?;
    }
    // A replaced statement stays as a comment, which a parser of PTX would take for code.
    let text = rewriter.print_compact();
    Ok(text.split(" /* ").map(|part| part.split_once(" */ ").map_or(part, |(_, after)| after)).collect())
}
