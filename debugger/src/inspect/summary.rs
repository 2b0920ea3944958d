//! Summarises the values of many threads in one line that points out the outliers.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use super::pattern::{AffinePattern, Point};
use crate::ids::Dim3;
use crate::symbols::{Scalar, Type, TypeKind};
use crate::text::{counted, grouped};
use crate::value::{Format, Number, Radix};

/// How many outliers, distinct values or reasons are listed.
const MAX_SHOWN: usize = 3;
/// A rule still counts if at most one thread in this many breaks it.
const OUTLIER_RATIO: usize = 4;
/// Without a rule, a value is an outlier if it lies this many interquartile ranges outside the quartiles.
const OUTLIER_FENCE: f64 = 10.0;
/// A pattern is fitted to all of up to so many values, and otherwise to some runs of `RUN`. It is then tested on all.
const MAX_FITTED: usize = 16_384;
const RUN: usize = 2048;

/// Lists the first few of `count` items, and says how many more there are.
fn some(items: impl Iterator<Item = String>, count: usize) -> String {
    let shown = items.take(MAX_SHOWN).collect::<Vec<_>>().join(", ");
    if count > MAX_SHOWN { format!("{shown} and {} more", grouped((count - MAX_SHOWN) as u64)) } else { shown }
}

/// The threads that have no value: for each reason, their indices in the thread set.
#[derive(Default)]
pub(super) struct MissingValues(HashMap<String, Vec<usize>>);

impl MissingValues {
    pub fn add(&mut self, index: usize, why: String) {
        self.0.entry(why).or_default().push(index);
    }

    /// The index of each such thread, with its reason.
    pub fn each(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().flat_map(|(why, all)| all.iter().map(|index| (*index, why.as_str())))
    }

    pub fn describe(&self, name: &dyn Fn(usize) -> String) -> Vec<String> {
        let mut reasons: Vec<_> = self.0.iter().map(|(why, all)| (why.as_str(), (all[0], all.len() as u64))).collect();
        reasons.sort_by_key(|(_, (first, count))| (std::cmp::Reverse(*count), *first));
        let describe = |(why, (first, count)): &(&str, (usize, u64))| {
            let who = if *count == 1 { name(*first) } else { counted(*count, "thread") };
            format!("<{why}> in {who}")
        };
        let rest: u64 = reasons.iter().skip(MAX_SHOWN).map(|(_, (_, count))| count).sum();
        let others = (rest > 0).then(|| format!("no value in {} more", grouped(rest)));
        reasons.iter().take(MAX_SHOWN).map(describe).chain(others).collect()
    }
}

/// The values of some threads, in the order of their coordinates. There may be millions, so each is known by its position.
pub(super) struct Column<'a, N, P> {
    pub length: usize,
    pub number: N,
    /// Gives `blockIdx` and `threadIdx`.
    pub coordinates: P,
    pub name: &'a dyn Fn(usize) -> String,
    pub show: &'a dyn Fn(Number) -> String,
    pub ty: &'a Type,
    pub radix: Radix,
}

fn identity(number: Number) -> i128 {
    if let Number::Float(number) = number { number.to_bits().into() } else { number.integer() }
}

/// How many distinct values there are, and the most frequent of them, each with its count and its first position.
struct Frequencies {
    distinct: usize,
    top: Vec<(usize, usize)>,
}

impl<N: Fn(usize) -> Number, P: Fn(usize) -> [Dim3; 2]> Column<'_, N, P> {
    /// Whether the values are ordered quantities, rather than just equal or different.
    fn is_quantity(&self) -> bool {
        match self.ty.kind {
            TypeKind::Pointer(_) => true,
            TypeKind::Scalar(scalar) => scalar != Scalar::Bool,
            _ => false,
        }
    }

    fn in_hex(&self) -> bool {
        matches!(self.ty.kind, TypeKind::Pointer(_))
            || matches!(self.radix, Radix::Hexadecimal | Radix::Forced(Format::Hexadecimal))
    }

    fn text(&self, at: usize) -> String {
        (self.show)((self.number)(at))
    }

    fn list(&self, odd: &[usize]) -> String {
        some(odd.iter().map(|at| format!("{} = {}", (self.name)(*at), self.text(*at))), odd.len())
    }

    fn point(&self, at: usize) -> Point {
        let ([block, thread], number) = ((self.coordinates)(at), (self.number)(at));
        // An integer that a `double` cannot hold exactly is not fitted to a pattern.
        let is_exact = matches!(number, Number::Float(_)) || number.float().abs() < 2f64.powi(53);
        Point {
            at: [block.z, block.y, block.x, thread.z, thread.y, thread.x],
            value: if is_exact { number.float() } else { f64::NAN },
        }
    }

    /// It has all values if they are few enough to be listed, and otherwise one.
    fn frequencies<K: Ord + Copy>(&self, samples: &[usize], narrow: impl Fn(i128) -> K) -> Frequencies {
        let key = |at: &usize| narrow(identity((self.number)(*at)));
        let mut keys: Vec<_> = samples.iter().map(key).collect();
        keys.sort_unstable();
        let runs = || keys.chunk_by(|one, other| one == other);
        let (distinct, most) = runs().fold((0, 0), |(distinct, most), run| (distinct + 1, run.len().max(most)));
        let first = |runs: &[&[K]]| {
            samples.iter().find(|at| runs.binary_search_by_key(&key(at), |run| run[0]).is_ok()).copied()
        };
        let mut top: Vec<_> = match most {
            _ if distinct <= MAX_SHOWN + 1 => runs().filter_map(|run| Some((run.len(), first(&[run])?))).collect(),
            1 => vec![(1, samples[0])],
            _ => Vec::from_iter(first(&Vec::from_iter(runs().filter(|run| run.len() == most))).map(|at| (most, at))),
        };
        top.sort_by_key(|(count, first)| (std::cmp::Reverse(*count), *first));
        Frequencies { distinct, top }
    }

    /// The parts of the summary, and the positions of the outliers.
    pub fn describe(&self) -> (Vec<String>, Vec<usize>) {
        let (finite, others): (Vec<_>, Vec<_>) =
            (0..self.length).partition(|at| (self.number)(*at).float().is_finite());
        // Keys of 64 bits sort twice as fast.
        let is_narrow = finite.iter().all(|at| matches!(identity((self.number)(*at)) >> 63, -1 | 0))
            || finite.iter().all(|at| identity((self.number)(*at)) >> 64 == 0);
        let frequencies =
            if is_narrow { self.frequencies(&finite, |key| key as u64) } else { self.frequencies(&finite, |key| key) };
        let mut odd = Vec::new();
        let (rule, is_rule) = (!finite.is_empty()).then(|| self.rule(&finite, &frequencies, &mut odd)).unzip();
        let mut parts = Vec::from_iter(rule);
        let tests: [fn(f64) -> bool; 3] =
            [f64::is_nan, |number| number == f64::INFINITY, |number| number == f64::NEG_INFINITY];
        for (name, test) in ["NaN", "inf", "-inf"].into_iter().zip(tests) {
            let found: Vec<_> = others.iter().filter(|at| test((self.number)(**at).float())).collect();
            let who = some(found.iter().map(|at| (self.name)(**at)), found.len());
            parts.extend((!found.is_empty()).then(|| format!("{name} in {who}")));
        }
        if self.is_quantity() && frequencies.distinct > 1 {
            let numbers = || finite.iter().map(|at| (*at, (self.number)(*at)));
            let [least, most] = [Ordering::Less, Ordering::Greater].map(|wanted| {
                numbers().reduce(|best, next| if next.1.compare(best.1) == Some(wanted) { next } else { best })
            });
            // Without a rule, the minimum and the maximum are the likeliest outliers.
            let end = |(at, _)| match is_rule {
                Some(true) => self.text(at),
                _ => format!("{} in {}", self.text(at), (self.name)(at)),
            };
            parts.extend(least.zip(most).map(|(least, most)| format!("min {}, max {}", end(least), end(most))));
        }
        (parts, odd)
    }

    /// The samples that a pattern is fitted to. Of many, these are runs from the start, from the middle, and from the
    /// blocks that follow the middle along y and z, so that there are neighbours along each axis.
    fn fitted(&self, samples: &[usize]) -> Vec<Point> {
        let runs = match samples.len() {
            length @ ..=MAX_FITTED => Vec::from_iter(0..length),
            length => {
                let [middle, _] = (self.coordinates)(samples[length / 2]);
                let starts = [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)].map(|(y, z)| {
                    let block = Dim3 { y: middle.y.saturating_add(y), z: middle.z.saturating_add(z), ..middle };
                    samples.partition_point(|at| (self.coordinates)(*at)[0] < block)
                });
                let all = starts.into_iter().chain([0]).flat_map(|start| (start..length).take(RUN));
                Vec::from_iter(BTreeSet::from_iter(all))
            }
        };
        runs.into_iter().map(|index| self.point(samples[index])).collect()
    }

    /// The rule that most values follow, the exceptions, and whether those account for all values.
    fn rule(&self, samples: &[usize], frequencies: &Frequencies, marked: &mut Vec<usize>) -> (String, bool) {
        let (count, usual) = (frequencies.top[0].0, (self.number)(frequencies.top[0].1));
        // The exceptions to a rule, unless they are too many.
        let exceptions = |holds: &dyn Fn(usize) -> bool, most: usize| {
            let odd: Vec<_> = samples.iter().copied().filter(|at| !holds(*at)).take(most + 1).collect();
            (odd.len() <= most).then_some(odd)
        };
        let (most, unusual) = (samples.len() / OUTLIER_RATIO, samples.len() - count);
        let by_pattern = (self.is_quantity() && unusual > 0).then(|| {
            let pattern = AffinePattern::fit(&self.fitted(samples), !matches!(usual, Number::Float(_)))?;
            let odd = exceptions(&|at| pattern.holds(&self.point(at)), most.min(unusual - 1))?;
            Some((pattern.to_expression(self.in_hex()), odd))
        });
        let by_frequency =
            || Some(((self.show)(usual), exceptions(&|at| identity((self.number)(at)) == identity(usual), most)?));
        match by_pattern.flatten().or_else(by_frequency) {
            Some((rule, odd)) if odd.is_empty() => return (rule, true),
            Some((rule, odd)) => {
                marked.extend(&odd);
                return (format!("{rule}, except {}", self.list(&odd)), true);
            }
            None => {}
        }
        if frequencies.distinct <= MAX_SHOWN + 1 {
            let each = frequencies.top.iter().map(|(count, first)| match count {
                1 => format!("{} in {}", self.text(*first), (self.name)(*first)),
                _ => format!("{} ×{}", self.text(*first), grouped(*count as u64)),
            });
            return (each.collect::<Vec<_>>().join(", "), true);
        }
        let far = if self.is_quantity() { self.far_out(samples) } else { Vec::new() };
        marked.extend(&far);
        let far = (!far.is_empty()).then(|| format!(", far out: {}", self.list(&far)));
        (format!("{} different values{}", grouped(frequencies.distinct as u64), far.unwrap_or_default()), false)
    }

    /// The outliers, farthest first.
    fn far_out(&self, samples: &[usize]) -> Vec<usize> {
        let value = |at: usize| (self.number)(at).float();
        let mut all: Vec<_> = samples.iter().map(|at| value(*at)).collect();
        let [low, high] =
            [1, 3].map(|quarters| *all.select_nth_unstable_by(samples.len() * quarters / 4, f64::total_cmp).1);
        let distance = |at: usize| (low - value(at)).max(value(at) - high);
        let mut far: Vec<_> =
            samples.iter().copied().filter(|at| distance(*at) > OUTLIER_FENCE * (high - low)).collect();
        if far.len() * 2 * OUTLIER_RATIO > samples.len() {
            return Vec::new();
        }
        far.sort_by(|one, other| distance(*other).total_cmp(&distance(*one)));
        far
    }
}
