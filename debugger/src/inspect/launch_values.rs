//! The values that some expressions have had at a breakpoint, in every thread of one launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::summary::{Column, MissingValues};
use crate::ids::{Address, Dim3, LANES, LaneMask};
use crate::symbols::{NullThread, Scalar, ThreadContext, Type, TypeKind};
use crate::text::{counted, grouped};
use crate::value::{Number, Radix, Value, display, scalar_of};

/// The most bytes that are kept of one launch. A hit takes 8, and 8 more for each value.
const MAX_BYTES: usize = 1 << 30;

/// One hit of some lanes of a warp.
#[derive(Clone, Copy)]
pub(crate) struct WarpHit {
    pub block: Dim3,
    /// The linear index of lane 0 in the block.
    pub first: u32,
    pub lanes: LaneMask,
}

/// The values of one expression, one for each hit.
#[derive(Default)]
pub(crate) struct Series {
    /// None if no hit has had a value.
    pub(super) ty: Option<Arc<Type>>,
    /// An integer is extended, and a floating-point value is a `double`.
    words: Vec<u64>,
    /// Why some hits have no value.
    missing: BTreeMap<usize, Arc<str>>,
}

fn is_signed(ty: &Type) -> bool {
    matches!(scalar_of(ty), Some(Scalar::Integer { signed: true, .. }))
}

fn is_float(ty: &Type) -> bool {
    matches!(scalar_of(ty), Some(Scalar::Float | Scalar::Narrow(_)))
}

impl Series {
    /// What turns a word into a number of this type.
    pub(crate) fn decoder(ty: &Type) -> impl Fn(u64) -> Number + use<> {
        let (is_float, is_signed) = (is_float(ty), is_signed(ty));
        move |word| match () {
            () if is_float => Number::Float(f64::from_bits(word)),
            () if is_signed => Number::Signed((word as i64).into()),
            () => Number::Unsigned(word.into()),
        }
    }

    /// Adds values of one type.
    pub fn extend(&mut self, ty: &Arc<Type>, words: impl Iterator<Item = u64>) {
        let own = self.ty.get_or_insert_with(|| ty.clone());
        match Arc::ptr_eq(own, ty) || (scalar_of(own), own.size) == (scalar_of(ty), ty.size) {
            true => self.words.extend(words),
            false => words.for_each(|_| self.push_missing(&format!("it is a `{}` there", ty.name))),
        }
    }

    /// Adds a value that the debugger has evaluated in a thread.
    pub fn push(&mut self, value: &Value, thread: &dyn ThreadContext) {
        let scalar = scalar_of(&value.ty).filter(|_| value.ty.size <= 8);
        let Some(scalar) = scalar else {
            return self.push_missing(&format!("a `{}` is not a number of up to 64 bits", value.ty.name));
        };
        let word = value.raw(thread).map(|raw| match (&value.ty.kind, Number::decode(scalar, raw)) {
            (TypeKind::Pointer(to), _) => {
                thread.generic_pointer(Address { space: to.space, offset: raw.0 as u64 }).unwrap_or(raw.0 as u64)
            }
            (_, Number::Float(number)) => number.to_bits(),
            (_, whole) => whole.integer() as u64,
        });
        match word {
            Ok(word) => self.extend(&value.ty, [word].into_iter()),
            Err(why) => self.push_missing(why.to_string().trim_end_matches('.')),
        }
    }

    /// Adds a hit that has no value.
    pub fn push_missing(&mut self, why: &str) {
        let last = self.missing.last_key_value().map(|(_, last)| last).filter(|last| ***last == *why);
        self.missing.insert(self.words.len(), last.map_or_else(|| why.into(), Arc::clone));
        self.words.push(0);
    }

    /// The value of one hit, or why it has none.
    pub(super) fn get(&self, row: usize) -> Result<(&Arc<Type>, Number), &str> {
        match (self.missing.get(&row), &self.ty) {
            (None, Some(ty)) => Ok((ty, Self::decoder(ty)(self.words[row]))),
            (why, _) => Err(why.map_or("", |why| why)),
        }
    }

    /// Whether every hit has a value.
    pub(super) fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }

    /// The same series with its hits in this order.
    fn reordered(self, order: &[u32]) -> Self {
        let moved = |(row, old): (usize, &u32)| Some((row, self.missing.get(&(*old as usize))?.clone()));
        let missing = if self.missing.is_empty() {
            BTreeMap::new()
        } else {
            order.iter().enumerate().filter_map(moved).collect()
        };
        Self { words: order.iter().map(|old| self.words[*old as usize]).collect(), missing, ty: self.ty }
    }
}

/// How a number of this type is shown.
pub(super) fn show(ty: &Arc<Type>, number: Number, radix: Radix) -> String {
    match ty.kind {
        TypeKind::Pointer(_) if !matches!(radix, Radix::Forced(_)) => format!("{:#x}", number.integer()),
        _ => display(&Value::number(ty.clone(), number), &NullThread, radix),
    }
}

/// Collects the hits of a launch that is running.
pub(crate) struct LaunchCollector {
    values: LaunchValues,
    /// For each hit of a warp: the linear index of lane 0 in the launch, the lanes, and the row of the first.
    warps: Vec<(u64, LaneMask, u32)>,
    rows: usize,
}

impl LaunchCollector {
    /// For a launch with these `gridDim` and `blockDim`, and so many expressions.
    pub fn new(grid_dim: Dim3, block_dim: Dim3, width: usize) -> Self {
        let series = (0..width).map(|_| Series::default()).collect();
        let values = LaunchValues { grid_dim, block_dim, threads: Vec::new(), series, dropped: 0 };
        Self { values, warps: Vec::new(), rows: 0 }
    }

    /// Adds a hit. `fill` is called for each expression, and has to add one value for each lane, unless there is no room.
    pub fn add(&mut self, hit: WarpHit, mut fill: impl FnMut(usize, &mut Series)) {
        let (values, count) = (&mut self.values, hit.lanes.count());
        if values.dropped > 0 || (self.rows + LANES) * 8 * (1 + values.series.len()) > MAX_BYTES {
            values.dropped += count;
            return;
        }
        let block = hit.block.linear(values.grid_dim).wrapping_mul(values.block_dim.volume());
        self.warps.push((block.wrapping_add(hit.first.into()), hit.lanes, self.rows as u32));
        self.rows += count as usize;
        values.series.iter_mut().enumerate().for_each(|(index, series)| fill(index, series));
    }

    /// All hits, by thread. Those of one thread stay in their order.
    pub fn finish(mut self) -> LaunchValues {
        self.warps.sort_by_key(|(first, ..)| *first);
        let (mut threads, mut order) = (Vec::with_capacity(self.rows), Vec::with_capacity(self.rows));
        for hits in self.warps.chunk_by_mut(|one, other| one.0 == other.0) {
            for lane in 0..LANES {
                for (first, _, row) in hits.iter_mut().filter(|(_, lanes, _)| lanes.0 >> lane & 1 == 1) {
                    threads.push(first.wrapping_add(lane as u64));
                    order.push(*row);
                    *row += 1;
                }
            }
        }
        let series = self.values.series.into_iter().map(|series| series.reordered(&order)).collect();
        LaunchValues { threads, series, ..self.values }
    }
}

/// The hits of a launch that is over.
pub(crate) struct LaunchValues {
    pub(super) grid_dim: Dim3,
    pub(super) block_dim: Dim3,
    /// For each hit, the linear index of its thread in the launch.
    pub(super) threads: Vec<u64>,
    pub(super) series: Vec<Series>,
    /// How many more hits there was no room for.
    pub(super) dropped: u64,
}

impl LaunchValues {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + 8 * self.threads.len() * (1 + self.series.len())
    }

    /// `blockIdx` and `threadIdx` of a hit.
    pub(super) fn coordinates(&self, row: usize) -> [Dim3; 2] {
        let (thread, size) = (self.threads[row], self.block_dim.volume().max(1));
        [Dim3::from_linear(thread / size, self.grid_dim), Dim3::from_linear(thread % size, self.block_dim)]
    }

    fn name(&self, row: usize) -> String {
        let [block, thread] = self.coordinates(row);
        format!("block {block} thread {thread}")
    }

    /// How many threads have hit, and how often.
    pub(super) fn coverage(&self) -> String {
        let (hits, threads) = (self.threads.len(), self.threads.chunk_by(|one, other| one == other).count());
        let total = counted(self.grid_dim.volume().saturating_mul(self.block_dim.volume()), "thread");
        let repeats = if hits > threads { format!("{} in ", counted(hits as u64, "hit")) } else { String::new() };
        let dropped = (self.dropped > 0).then(|| {
            format!(", without {} past the limit of {} GiB", counted(self.dropped, "later hit"), MAX_BYTES >> 30)
        });
        format!("{repeats}{} of {total}{}", grouped(threads as u64), dropped.unwrap_or_default())
    }

    /// What `@grid` would say of one expression, if all the threads stood at the breakpoint at once.
    pub fn summary(&self, index: usize, radix: Radix) -> String {
        let (series, mut parts) = (&self.series[index], Vec::new());
        if let Some(ty) = &series.ty {
            let has_value = |row: &usize| !series.missing.contains_key(row);
            let rows = (!series.missing.is_empty()).then(|| Vec::from_iter((0..self.threads.len()).filter(has_value)));
            let (row, decode) = (|at: usize| rows.as_ref().map_or(at, |rows| rows[at]), Series::decoder(ty));
            let column = Column {
                length: self.threads.len() - series.missing.len(),
                number: |at| decode(series.words[row(at)]),
                coordinates: |at| self.coordinates(row(at)),
                name: &|at| self.name(row(at)),
                show: &|number| show(ty, number, radix),
                ty,
                radix,
            };
            parts = column.describe().0;
        }
        let mut missing = MissingValues::default();
        series.missing.iter().for_each(|(row, why)| missing.add(*row, why.to_string()));
        parts.extend(missing.describe(&|row| self.name(row)));
        parts.push(self.coverage());
        parts.join("; ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::builtin_type;

    /// The summary of `value`, which is given `blockIdx` and the thread's index in its block. Blocks come last to first.
    fn summary(grid: [u32; 3], block: [u32; 3], value: impl Fn(Dim3, u32) -> u64) -> String {
        let (grid, block, ty) = (Dim3::from(grid), Dim3::from(block), builtin_type("int").unwrap());
        let mut collector = LaunchCollector::new(grid, block, 1);
        for at in (0..grid.volume()).rev().map(|index| Dim3::from_linear(index, grid)) {
            for first in (0..block.volume() as u32).step_by(LANES) {
                let values = || (first..).take(LANES).map(|thread| value(at, thread));
                collector
                    .add(WarpHit { block: at, first, lanes: LaneMask(u32::MAX) }, |_, it| it.extend(&ty, values()));
            }
        }
        collector.finish().summary(0, Radix::Decimal)
    }

    #[test]
    fn a_pattern_that_is_fitted_to_a_part_is_tested_on_every_thread() {
        assert_eq!(
            summary([200, 1, 1], [256, 1, 1], |at, thread| u64::from(256 * at.x + thread) % 1000),
            "(256*blockIdx.x + threadIdx.x) % 1000; min 0, max 999; 51,200 of 51,200 threads"
        );
        let value = |at: Dim3, thread| match (<[u32; 3]>::from(at), thread) {
            ([11, 3, 3], 33) => -7i64 as u64,
            _ => u64::from(5000 * at.z + 300 * at.y + 32 * at.x + thread),
        };
        assert_eq!(
            summary([12, 6, 4], [32, 8, 1], value),
            "5000*blockIdx.z + 300*blockIdx.y + 32*blockIdx.x + 32*threadIdx.y + threadIdx.x, \
             except block (11,3,3) thread (1,1,0) = -7; min -7, max 17107; 73,728 of 73,728 threads"
        );
    }
}
