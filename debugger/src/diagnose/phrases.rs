//! The phrases that findings are made of.

use crate::backend::{Gpu, GpuThread};
use crate::ids::{Dim3, LaneMask};
use crate::image::Direction;
use crate::text::counted;

/// `3, 4, 20` or `0-31`.
pub(super) fn lane_runs(lanes: LaneMask) -> String {
    let all: Vec<_> = lanes.iter().map(|lane| lane.0).collect();
    let run = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        few => few.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    };
    all.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
}

/// Formats a coordinate, as a single number if its launch is one-dimensional.
fn coordinate(at: Dim3, shape: Option<Dim3>) -> String {
    if shape.is_some_and(|shape| (shape.y, shape.z) == (1, 1)) { at.x.to_string() } else { at.to_string() }
}

/// `thread 9`.
pub(super) fn thread(gpu: &dyn Gpu, of: &GpuThread) -> String {
    format!("thread {}", coordinate(of.thread, gpu.snapshot().grid_of(of).map(|grid| grid.block_dim)))
}

/// `block 3`.
pub(super) fn block(gpu: &dyn Gpu, of: &GpuThread) -> String {
    format!("block {}", coordinate(of.block, gpu.snapshot().grid_of(of).map(|grid| grid.grid_dim)))
}

/// `thread 9 of block 3`, and how many others there are.
pub(super) fn thread_set(gpu: &dyn Gpu, first: &GpuThread, count: u64) -> String {
    format!("{} of {}{}", thread(gpu, first), block(gpu, first), others(count))
}

/// What follows the first of `count` threads: ` and 15 others`, or nothing.
pub(super) fn others(count: u64) -> String {
    if count > 1 { format!(" and {}", counted(count - 1, "other")) } else { String::new() }
}

/// A number of bytes: exact below 1 MiB, and rounded above.
pub(super) fn bytes(count: u64) -> String {
    let units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB")];
    match units.into_iter().find(|(power, _)| count >> power > 0) {
        Some((power, unit)) => format!("{:.1} {unit}", count as f64 / (1u64 << power) as f64).replace(".0 ", " "),
        None => counted(count, "byte"),
    }
}

/// What so many threads do to memory: `reads` or `atomically change`, for example.
pub(super) fn verb(direction: Direction, threads: u64) -> &'static str {
    let verb = match direction {
        Direction::Read => "reads",
        Direction::Write => "writes",
        Direction::Atomic => "atomically changes",
    };
    if threads > 1 { verb.trim_end_matches('s') } else { verb }
}
