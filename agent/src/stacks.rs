//! The stacks of launches, allocations and frees. Each distinct one is stored once, and is known by its index.
//!
//! The unwinder needs 200 ns for a frame. But where a return address lies follows from those below it. So the places are
//! remembered, and a stack that has been seen before is recognised by a hash of what they hold. In a Python program little of
//! the agent's data stays in the processor's caches, so that touches as little memory as it can.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::MutexGuard;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::directory::CUDAP_DIRECTORY;
use crate::interner::Interner;
use crate::shared::{FRAMES, Stack};
use crate::state::{Agent, agent};
use crate::unwind::{Frame, unwind};
use crate::{frameworks, python};

/// What is remembered is dropped above so many hashes.
const MAX_KNOWN: usize = 1 << 18;
/// How many layouts are kept for one stack pointer and hint.
const MAX_LAYOUTS: usize = 32;

/// How far above the stack pointer each return address lies, padded with zeros.
type Layout = [u32; FRAMES];

pub struct Stacks {
    all: Interner<Stack>,
    /// By a hash of the thread, its stack pointer, its Python stacks and the caller's hint. The newest is last.
    layouts: HashMap<u64, Vec<Layout>>,
    /// By a hash of that hash and the return addresses.
    indices: HashMap<u64, u32>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { all: Interner::new(&CUDAP_DIRECTORY.stacks), layouts: HashMap::default(), indices: HashMap::default() }
    }
}

/// A stack that has been captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Captured {
    /// Its index, which is 0 if there was no room for it.
    pub index: u32,
    /// The index of its Python stack.
    pub python: u32,
}

/// A hash with enough bits to stand for `value`.
pub fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// The same for a value that comes in parts.
pub fn hasher() -> impl Hasher {
    static STATE: FixedState = FixedState::with_seed(0);
    STATE.build_hasher()
}

/// # Safety
/// Each place must be in the calling thread's stack, above its stack pointer.
unsafe fn read(floor: usize, layout: &Layout) -> [u64; FRAMES] {
    // SAFETY: the caller's promise.
    let word = |offset| unsafe { std::ptr::with_exposed_provenance::<u64>(floor + offset as usize).read_volatile() };
    layout.map(|offset| if offset == 0 { 0 } else { word(offset) })
}

impl Stacks {
    fn remember(&mut self, key: u64, stack: &Stack) -> u32 {
        if self.indices.len() > MAX_KNOWN {
            (self.layouts, self.indices) = Default::default();
        }
        *self.indices.entry(key).or_insert_with(|| self.all.intern(stack))
    }
}

/// The agent's lock, which is let go of while the unwinder runs.
type Lock = MutexGuard<'static, Agent>;

#[inline(never)]
fn with_native_frames(lock: Lock, hint: u64, python: u32, forward: u32) -> (Lock, u32) {
    unsafe extern "C" {
        safe fn pthread_self() -> usize;
    }
    let local = 0u8;
    // The thread's handle lies at the top of its stack.
    let floor = std::ptr::from_ref(std::hint::black_box(&local)).addr();
    let root = hash((pthread_self(), floor, hint, python, forward));
    {
        let Stacks { layouts, indices, .. } = &lock.stacks;
        // SAFETY: those have been places in this stack, above this same stack pointer.
        let find = |layout| indices.get(&hash((root, unsafe { read(floor, layout) })));
        if let Some(&index) = layouts.get(&root).into_iter().flatten().rev().find_map(find) {
            return (lock, index);
        }
    }
    drop(lock);
    let (frames, mut layout, mut stack) =
        (unwind(floor), [0; FRAMES], Stack { python: python.into(), forward: forward.into(), ..Stack::default() });
    for (index, Frame(slot, address)) in frames.into_iter().enumerate() {
        (layout[index], stack.returns[index]) = ((slot - floor).try_into().unwrap_or(0), address);
    }
    let mut lock = agent();
    let stacks = &mut lock.stacks;
    let index = stacks.remember(hash((root, stack.returns)), &stack);
    let layouts = stacks.layouts.entry(root).or_default();
    // SAFETY: the unwinder has just read there. In a signal's frame the address lies elsewhere.
    if unsafe { read(floor, &layout) } == stack.returns && !layouts.contains(&layout) {
        layouts.drain(..(layouts.len() + 1).saturating_sub(MAX_LAYOUTS));
        layouts.push(layout);
    }
    (lock, index)
}

/// That of the calling thread, with the lock that this has taken. Calls with the same `hint` should have few stacks.
pub fn capture(hint: u64) -> (Lock, Captured) {
    let mut lock = agent();
    let python = python::capture(&mut lock);
    let (lock, index) = with_native_frames(lock, hint, python, frameworks::forward_stack());
    (lock, Captured { index, python })
}

/// The same with no native frames, if there are Python frames. Those of a tensor's allocation are the framework's own.
pub fn capture_for_tensor() -> (Lock, u32) {
    let mut lock = agent();
    match (python::capture(&mut lock), frameworks::forward_stack()) {
        (0, 0) => with_native_frames(lock, 0, 0, 0),
        (python, forward) => {
            let key = hash((python, forward));
            let stack = || Stack { python: python.into(), forward: forward.into(), ..Stack::default() };
            let index = lock.stacks.indices.get(&key).copied().unwrap_or_else(|| lock.stacks.remember(key, &stack()));
            (lock, index)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each bit of `path` picks one of two call sites.
    #[inline(never)]
    fn descend(path: u32) -> Captured {
        match path {
            1 => capture(0).1,
            _ if path.is_multiple_of(2) => std::hint::black_box(descend(path / 2)),
            _ => std::hint::black_box((descend(path / 2), 0)).0,
        }
    }

    #[test]
    fn stacks_of_one_depth_are_told_apart_and_are_recognised_again() {
        let (mut rounds, mut sizes) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            rounds.push((8..16).map(|path| descend(path).index).collect::<Vec<_>>());
            sizes.push(agent().stacks.indices.len());
        }
        assert_eq!((&rounds[0], &sizes[..]), (&rounds[1], &[8, 8][..]));
        assert_eq!(rounds[0], Vec::from_iter(1..=8));
    }
}
