//! Fits a value across threads to an affine function of their coordinates, optionally with a modulus.
//!
//! Each coefficient is the one that most neighbouring threads agree on, so that a few outliers do not distort the fit.

use std::cmp::Ordering;

use foldhash::HashMap;

const AXES: [&str; 6] = ["blockIdx.z", "blockIdx.y", "blockIdx.x", "threadIdx.z", "threadIdx.y", "threadIdx.x"];

/// One thread's coordinates, in the order of [`AXES`], and its value.
pub(super) struct Point {
    pub at: [u32; 6],
    pub value: f64,
}

#[derive(Clone, Copy)]
pub(super) struct AffinePattern {
    slopes: [f64; 6],
    constant: f64,
    /// A modulus, and a constant that is added to the remainder.
    wrap: Option<(f64, f64)>,
    /// Whether it fits only up to the rounding error of a `float`.
    is_rounded: bool,
}

/// The first `count` of `items` in this order, without sorting the rest. Of equal ones, the earlier comes first.
fn first_by<T>(items: impl Iterator<Item = T>, count: usize, order: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    let mut first = Vec::with_capacity(count + 1);
    for item in items {
        if first.len() < count || first.last().is_some_and(|last| order(&item, last).is_lt()) {
            first.insert(first.partition_point(|other| order(other, &item).is_le()), item);
            first.truncate(count);
        }
    }
    first
}

/// The `count` most frequent of the finite numbers among `values`.
fn most_frequent(values: impl Iterator<Item = f64>, count: usize) -> Vec<f64> {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_unstable_by(f64::total_cmp);
    let runs = first_by(values.chunk_by(|one, other| one == other), count, |one, other| {
        other.len().cmp(&one.len()).then(one[0].abs().total_cmp(&other[0].abs()))
    });
    runs.into_iter().map(|run| run[0]).collect()
}

/// The median of the finite `values`, rounded to `digits` significant digits.
fn median(values: &[f64], digits: usize) -> f64 {
    let mut values: Vec<_> = values.iter().copied().filter(|value| value.is_finite()).collect();
    let middle = values.len() / 2;
    let found = (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1);
    found.and_then(|found| format!("{found:.*e}", digits - 1).parse().ok()).unwrap_or(0.0)
}

/// The slope along one axis, for each pair of neighbouring threads. `points` are in the order of their coordinates.
fn slopes(points: &[Point], axis: usize) -> Vec<f64> {
    if points.iter().all(|point| point.at[axis] == points[0].at[axis]) {
        return Vec::new();
    }
    let mut last_on_line = HashMap::<_, &Point>::default();
    let slopes = points.iter().filter_map(|point| {
        let mut line = point.at;
        line[axis] = 0;
        let before = last_on_line.insert(line, point)?;
        Some((point.value - before.value) / (f64::from(point.at[axis]) - f64::from(before.at[axis])))
    });
    slopes.collect()
}

impl AffinePattern {
    /// The pattern that fits most of `points`. `None` if that is a constant, or fits too few to mean anything. `whole`
    /// is set for integers.
    pub fn fit(points: &[Point], whole: bool) -> Option<Self> {
        let slopes: [_; 6] = std::array::from_fn(|axis| slopes(points, axis));
        let exact = Self::exact(
            points,
            slopes.each_ref().map(|all| most_frequent(all.iter().copied(), 1).first().copied().unwrap_or(0.0)),
            whole,
        );
        let is_settled = whole || exact.is_some_and(|exact| exact.hits(points) == points.len());
        let rounded = (1..=6).filter(|_| !is_settled).map(|digits| {
            let line = Self {
                slopes: slopes.each_ref().map(|all| median(all, digits)),
                constant: 0.0,
                wrap: None,
                is_rounded: true,
            };
            let rests: Vec<_> = points.iter().map(|point| point.value - line.sum(point)).collect();
            let lines = [0.0, median(&rests, 3), median(&rests, 6)].map(|constant| Self { constant, ..line });
            lines.into_iter().filter(|line| line.terms() > 0)
        });
        // Among equally good fits, the first is the simplest.
        let fits = exact.into_iter().chain(rounded.flatten()).map(|pattern| (pattern.hits(points), pattern));
        let (hits, best) = fits.min_by_key(|(hits, _)| std::cmp::Reverse(*hits))?;
        (hits > best.terms() + 2).then_some(best)
    }

    fn terms(&self) -> usize {
        self.slopes.iter().filter(|slope| **slope != 0.0).count()
    }

    fn hits(&self, points: &[Point]) -> usize {
        points.iter().filter(|point| self.holds(point)).count()
    }

    fn exact(points: &[Point], slopes: [f64; 6], whole: bool) -> Option<Self> {
        let mut line = Self { slopes, constant: 0.0, wrap: None, is_rounded: false };
        if line.terms() == 0 || whole && line.slopes.iter().any(|slope| slope.fract() != 0.0) {
            return None;
        }
        let rests: Vec<_> = points.iter().map(|point| point.value - line.sum(point)).collect();
        line.constant = *most_frequent(rests.iter().copied(), 1).first()?;
        let mut best = (line.hits(points), line);

        let jumps = rests.windows(2).map(|pair| (pair[1] - pair[0]).abs()).filter(|jump| *jump > 1.0);
        let least = points.iter().map(|point| point.value).fold(f64::INFINITY, f64::min);
        for modulus in most_frequent(jumps, 3).into_iter().filter(|modulus| modulus.fract() == 0.0) {
            for base in [0.0, least] {
                let (slopes, constant) =
                    (line.slopes.map(|slope| slope.rem_euclid(modulus)), (line.constant - base).rem_euclid(modulus));
                let wrapped = Self { slopes, constant, wrap: Some((modulus, base)), ..line };
                // Some modulus explains any single outlier, so it must explain more than one.
                best = Some((wrapped.hits(points), wrapped)).filter(|(hits, _)| *hits > best.0 + 1).unwrap_or(best);
            }
        }
        Some(best.1)
    }

    fn sum(&self, point: &Point) -> f64 {
        self.slopes.iter().zip(point.at).map(|(slope, at)| slope * f64::from(at)).sum::<f64>() + self.constant
    }

    pub fn holds(&self, point: &Point) -> bool {
        if self.is_rounded {
            let size = self.sum(point).abs().max(self.constant.abs());
            return (point.value - self.sum(point)).abs() <= 4.0 * f64::from(f32::EPSILON) * size;
        }
        point.value == self.wrap.map_or(self.sum(point), |(modulus, base)| self.sum(point) % modulus + base)
    }

    /// The pattern as a C++ expression.
    pub(crate) fn to_expression(self, in_hex: bool) -> String {
        let number = |size: f64| {
            if in_hex && size.fract() == 0.0 && size > 9.0 { format!("{:#x}", size as u64) } else { size.to_string() }
        };
        let add = |text: &mut String, amount: f64, axis: Option<&str>| {
            let term = match axis {
                _ if amount == 0.0 => return,
                Some(axis) if amount.abs() == 1.0 => axis.into(),
                Some(axis) => format!("{}*{axis}", number(amount.abs())),
                None => number(amount.abs()),
            };
            *text += [["", "-"], [" + ", " - "]][usize::from(!text.is_empty())][usize::from(amount < 0.0)];
            *text += &term;
        };
        let mut text = String::new();
        self.slopes.iter().zip(AXES).for_each(|(slope, axis)| add(&mut text, *slope, Some(axis)));
        add(&mut text, self.constant, None);
        if let Some((modulus, base)) = self.wrap {
            text = format!("{} % {}", if text.contains(' ') { format!("({text})") } else { text }, number(modulus));
            add(&mut text, base, None);
        }
        if self.is_rounded { format!("about {text}") } else { text }
    }
}
