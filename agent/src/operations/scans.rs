//! The launches of the agent's kernel for one operation, or for one node of the backward pass.

use super::kernel::{Batch, Mode, THREADS, VIEWS};
use super::view::View;

/// How many of an operation's inputs can share a launch with its outputs.
pub const LATE_INPUTS: usize = VIEWS / 2;
/// A thread makes so many loads at least, unless the grid would then have more than `MAX_BLOCKS`.
const LOADS: u64 = 4;
const MAX_BLOCKS: u64 = 528;

/// Gives `launch` the parameter and the number of blocks of each launch for `views`. `inputs` go with each. `batch` has all
/// else that the launches need, and is left ready for the next call.
pub fn scan(batch: &mut Batch, views: &[View], inputs: &[View], mut launch: impl FnMut(&mut Batch, u64)) {
    for part in views.chunks(VIEWS - inputs.len()) {
        (batch.first, batch.count) = (part.len() as u32, (part.len() + inputs.len()) as u64);
        batch.views.iter_mut().zip(part.iter().chain(inputs)).for_each(|(own, view)| *own = *view);
        launch(batch, part.iter().map(View::loads).sum::<u64>().div_ceil(LOADS * THREADS).min(MAX_BLOCKS));
        batch.has_kept |= u32::from(batch.mode == Mode::Keep);
        batch.has_cause |= u32::from(batch.mode == Mode::Suspect);
    }
}
