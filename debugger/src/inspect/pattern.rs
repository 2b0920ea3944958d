//! The rule that a value follows across threads: a sum of multiples of their coordinates, perhaps with a remainder.
//!
//! Each number in it is the one that most neighbours agree on, so that a few wrong threads do not bend it.

const AXES: [&str; 6] = ["blockIdx.z", "blockIdx.y", "blockIdx.x", "threadIdx.z", "threadIdx.y", "threadIdx.x"];

/// One thread's coordinates, in the order of [`AXES`], and its value.
pub(super) struct Point {
    pub at: [u32; 6],
    pub value: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Pattern {
    slopes: [f64; 6],
    constant: f64,
    /// A modulus, and what is added to the remainder.
    wrap: Option<(f64, f64)>,
}

/// The different finite numbers among `values`, commonest first.
fn commonest(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let mut runs: Vec<_> = values.chunk_by(|one, other| one == other).collect();
    runs.sort_by(|one, other| other.len().cmp(&one.len()).then(one[0].abs().total_cmp(&other[0].abs())));
    runs.into_iter().map(|run| run[0]).collect()
}

/// How much the value most often grows with each step along one axis.
fn slope(points: &[Point], axis: usize) -> f64 {
    if points.iter().all(|point| point.at[axis] == points[0].at[axis]) {
        return 0.0;
    }
    let line = |point: &Point| std::array::from_fn::<_, 6, _>(|other| if other == axis { 0 } else { point.at[other] });
    let mut sorted: Vec<_> = points.iter().collect();
    sorted.sort_by_key(|point| (line(point), point.at[axis]));
    let neighbours = sorted.windows(2).filter(|pair| line(pair[0]) == line(pair[1]));
    let slopes =
        neighbours.map(|pair| (pair[1].value - pair[0].value) / f64::from(pair[1].at[axis] - pair[0].at[axis]));
    commonest(slopes).first().copied().unwrap_or(0.0)
}

impl Pattern {
    /// The rule that fits most of `points`, unless it would be a constant or prove nothing. `whole` is for integers.
    pub fn fit(points: &[Point], whole: bool) -> Option<Self> {
        let mut line = Self { slopes: std::array::from_fn(|axis| slope(points, axis)), constant: 0.0, wrap: None };
        let terms = line.slopes.iter().filter(|slope| **slope != 0.0).count();
        if terms == 0 || whole && line.slopes.iter().any(|slope| slope.fract() != 0.0) {
            return None;
        }
        let rests: Vec<_> = points.iter().map(|point| point.value - line.sum(point)).collect();
        line.constant = *commonest(rests.iter().copied()).first()?;
        let hits = |pattern: &Self| points.iter().filter(|point| pattern.holds(point)).count();
        let mut best = (hits(&line), line);

        let jumps = commonest(rests.windows(2).map(|pair| (pair[1] - pair[0]).abs()).filter(|jump| *jump > 1.0));
        let least = points.iter().map(|point| point.value).fold(f64::INFINITY, f64::min);
        for modulus in jumps.into_iter().take(3).filter(|modulus| modulus.fract() == 0.0) {
            for base in [0.0, least] {
                let (slopes, constant) =
                    (line.slopes.map(|slope| slope.rem_euclid(modulus)), (line.constant - base).rem_euclid(modulus));
                let wrapped = Self { slopes, constant, wrap: Some((modulus, base)) };
                // A remainder can be found to excuse any one thread, so it has to explain more than that.
                best = Some((hits(&wrapped), wrapped)).filter(|(hits, _)| *hits > best.0 + 1).unwrap_or(best);
            }
        }
        (best.0 > terms + 2).then_some(best.1)
    }

    fn sum(&self, point: &Point) -> f64 {
        self.slopes.iter().zip(point.at).map(|(slope, at)| slope * f64::from(at)).sum::<f64>() + self.constant
    }

    pub fn holds(&self, point: &Point) -> bool {
        point.value == self.wrap.map_or(self.sum(point), |(modulus, base)| self.sum(point) % modulus + base)
    }

    /// The rule as C++.
    pub fn spell(&self, in_hex: bool) -> String {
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
        text
    }
}
