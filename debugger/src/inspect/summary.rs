//! Summarises the values of many threads in one line that points out the outliers.

use std::collections::HashMap;

use super::pattern::{AffinePattern, Point, first_by};
use super::thread_set::ThreadSet;
use crate::backend::GpuThread;
use crate::text::{counted, grouped};
use crate::value::Number;

/// How many outliers, distinct values or reasons are listed.
const MAX_SHOWN: usize = 3;
/// A rule still counts if at most one thread in this many breaks it.
const OUTLIER_RATIO: usize = 4;
/// Without a rule, a value is an outlier if it lies this many interquartile ranges outside the quartiles.
const OUTLIER_FENCE: f64 = 10.0;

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

    pub fn describe(&self, thread_set: &ThreadSet) -> Vec<String> {
        let mut reasons: Vec<_> = self.0.iter().map(|(why, all)| (why.as_str(), (all[0], all.len() as u64))).collect();
        reasons.sort_by_key(|(_, (first, count))| (std::cmp::Reverse(*count), *first));
        let describe = |(why, (first, count)): &(&str, (usize, u64))| {
            let who =
                if *count == 1 { thread_set.name(&thread_set.threads[*first]) } else { counted(*count, "thread") };
            format!("<{why}> in {who}")
        };
        let rest: u64 = reasons.iter().skip(MAX_SHOWN).map(|(_, (_, count))| count).sum();
        let others = (rest > 0).then(|| format!("no value in {} more", grouped(rest)));
        reasons.iter().take(MAX_SHOWN).map(describe).chain(others).collect()
    }
}

/// The values of some of the threads in a thread set.
pub(super) struct Column<'a> {
    pub thread_set: &'a ThreadSet,
    /// Each thread's index in the thread set, and its value.
    pub values: &'a [(usize, Number)],
    pub show: &'a dyn Fn(Number) -> String,
    /// Whether the values are ordered quantities, rather than just equal or different.
    pub is_quantity: bool,
    pub in_hex: bool,
}

type Sample = (usize, Number);

fn identity(number: Number) -> i128 {
    if let Number::Float(number) = number { number.to_bits().into() } else { number.integer() }
}

impl Column<'_> {
    fn name(&self, sample: &Sample) -> String {
        self.thread_set.name(&self.thread_set.threads[sample.0])
    }

    fn list(&self, odd: &[&Sample]) -> String {
        some(odd.iter().map(|sample| format!("{} = {}", self.name(sample), (self.show)(sample.1))), odd.len())
    }

    fn point(&self, (index, number): &Sample) -> Point {
        let GpuThread { block, thread, .. } = self.thread_set.threads[*index];
        // An integer that a `double` cannot hold exactly is not fitted to a pattern.
        let is_exact = matches!(number, Number::Float(_)) || number.float().abs() < 2f64.powi(53);
        Point {
            at: [block.z, block.y, block.x, thread.z, thread.y, thread.x],
            value: if is_exact { number.float() } else { f64::NAN },
        }
    }

    /// The parts of the summary, and the indices of the outlier threads.
    pub fn describe(&self) -> (Vec<String>, Vec<usize>) {
        let finite: Vec<_> = self.values.iter().filter(|(_, number)| number.float().is_finite()).collect();
        let mut sorted: Vec<_> = finite.iter().map(|sample| (identity(sample.1), *sample)).collect();
        sorted.sort_by_key(|(identity, _)| *identity);
        let runs = sorted.chunk_by(|one, other| one.0 == other.0).map(|run| (run.len(), run[0].1));
        let order =
            |one: &(usize, &Sample), other: &(usize, &Sample)| other.0.cmp(&one.0).then(one.1.0.cmp(&other.1.0));
        let (distinct, counts) = (runs.clone().count(), first_by(runs, MAX_SHOWN + 1, order));

        let mut odd = Vec::new();
        let (rule, is_rule) = (!counts.is_empty()).then(|| self.rule(&finite, (distinct, &counts), &mut odd)).unzip();
        let mut parts = Vec::from_iter(rule);
        let tests: [fn(f64) -> bool; 3] =
            [f64::is_nan, |number| number == f64::INFINITY, |number| number == f64::NEG_INFINITY];
        for (name, test) in ["NaN", "inf", "-inf"].into_iter().zip(tests) {
            let found: Vec<_> = self.values.iter().filter(|(_, number)| test(number.float())).collect();
            let who = some(found.iter().map(|sample| self.name(sample)), found.len());
            parts.extend((!found.is_empty()).then(|| format!("{name} in {who}")));
        }
        if self.is_quantity && distinct > 1 {
            let order = |one: &&&Sample, other: &&&Sample| one.1.compare(other.1).unwrap_or(std::cmp::Ordering::Equal);
            // Without a rule, the minimum and the maximum are the likeliest outliers.
            let end = |sample: &Sample| match is_rule {
                Some(true) => (self.show)(sample.1),
                _ => format!("{} in {}", (self.show)(sample.1), self.name(sample)),
            };
            let range = finite.iter().min_by(order).zip(finite.iter().rev().max_by(order));
            parts.extend(range.map(|(least, most)| format!("min {}, max {}", end(least), end(most))));
        }
        (parts, odd)
    }

    /// The rule that most values follow, the exceptions, and whether those account for all values. `counts` has the most
    /// frequent of the `distinct` values.
    fn rule(
        &self,
        samples: &[&Sample],
        (distinct, counts): (usize, &[(usize, &Sample)]),
        marked: &mut Vec<usize>,
    ) -> (String, bool) {
        let by_frequency = counts[0].1.1;
        let mut odd: Vec<_> =
            samples.iter().copied().filter(|sample| identity(sample.1) != identity(by_frequency)).collect();
        let mut rule = (self.show)(by_frequency);
        if self.is_quantity && !odd.is_empty() {
            let points: Vec<_> = samples.iter().map(|sample| self.point(sample)).collect();
            if let Some(pattern) = AffinePattern::fit(&points, !matches!(by_frequency, Number::Float(_))) {
                let broken = samples.iter().zip(&points).filter(|(_, point)| !pattern.holds(point));
                let broken: Vec<_> = broken.map(|(sample, _)| *sample).collect();
                if broken.len() < odd.len() {
                    (rule, odd) = (pattern.to_expression(self.in_hex), broken);
                }
            }
        }
        if odd.is_empty() {
            return (rule, true);
        }
        if odd.len() * OUTLIER_RATIO <= samples.len() {
            marked.extend(odd.iter().map(|sample| sample.0));
            return (format!("{rule}, except {}", self.list(&odd)), true);
        }
        if distinct == counts.len() {
            let each = counts.iter().map(|(count, first)| match count {
                1 => format!("{} in {}", (self.show)(first.1), self.name(first)),
                _ => format!("{} ×{}", (self.show)(first.1), grouped(*count as u64)),
            });
            return (each.collect::<Vec<_>>().join(", "), true);
        }
        let far = if self.is_quantity { far_out(samples) } else { Vec::new() };
        marked.extend(far.iter().map(|sample| sample.0));
        let far = (!far.is_empty()).then(|| format!(", far out: {}", self.list(&far)));
        (format!("{} different values{}", grouped(distinct as u64), far.unwrap_or_default()), false)
    }
}

/// The outliers, farthest first.
fn far_out<'a>(samples: &[&'a Sample]) -> Vec<&'a Sample> {
    let mut values: Vec<_> = samples.iter().map(|sample| sample.1.float()).collect();
    let [low, high] =
        [1, 3].map(|quarters| *values.select_nth_unstable_by(samples.len() * quarters / 4, f64::total_cmp).1);
    let distance = |sample: &Sample| (low - sample.1.float()).max(sample.1.float() - high);
    let mut far: Vec<_> =
        samples.iter().copied().filter(|sample| distance(sample) > OUTLIER_FENCE * (high - low)).collect();
    far.sort_by(|one, other| distance(other).total_cmp(&distance(one)));
    if far.len() * 2 * OUTLIER_RATIO <= samples.len() { far } else { Vec::new() }
}
