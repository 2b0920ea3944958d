//! The calling thread's return addresses, fast enough to be taken at each launch.
//!
//! The unwinder needs 200 ns for a frame. But where a return address lies follows from those below it. So the places
//! are remembered in a trie, and a stack that has been seen before costs one load for each frame.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use crate::shared::FRAMES;

/// The trie is emptied above this size.
const MAX_NODES: usize = 1 << 18;

/// A frame, given those that it has called.
#[derive(Default)]
struct Node {
    /// Where its return address lies. It is 0 after the last frame.
    slot: usize,
    /// The next node for each return address that has been seen there.
    callers: Vec<(u64, usize)>,
}

struct Trie {
    /// By the thread's handle, which lies at the top of its stack, and by the stack pointer.
    roots: BTreeMap<(usize, usize), usize>,
    nodes: Vec<Node>,
}

static TRIE: Mutex<Trie> = Mutex::new(Trie { roots: BTreeMap::new(), nodes: Vec::new() });

unsafe extern "C" {
    safe fn pthread_self() -> usize;
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> u64;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// Where a return address lies, and what it is.
struct Frame(usize, u64);

/// # Safety
/// `slot` must be in the calling thread's stack, above its stack pointer.
unsafe fn read(slot: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<u64>(slot).read_volatile() }
}

impl Trie {
    fn find(&self, root: (usize, usize)) -> Option<[u64; FRAMES]> {
        let (mut node, mut returns) = (&self.nodes[*self.roots.get(&root)?], [0; FRAMES]);
        for own in &mut returns {
            if node.slot == 0 {
                break;
            }
            // SAFETY: it has been a slot of this stack, and is above this same stack pointer.
            *own = unsafe { read(node.slot) };
            node = &self.nodes[node.callers.iter().find(|(known, _)| known == own)?.1];
        }
        Some(returns)
    }

    fn add_node(&mut self) -> usize {
        self.nodes.push(Node::default());
        self.nodes.len() - 1
    }

    fn insert(&mut self, root: (usize, usize), frames: &[Frame]) {
        if self.nodes.len() > MAX_NODES {
            (self.roots, self.nodes) = Default::default();
        }
        let mut node = self.roots.get(&root).copied().unwrap_or_else(|| self.add_node());
        self.roots.insert(root, node);
        for &Frame(slot, address) in frames {
            // The frame below has no fixed size.
            if self.nodes[node].slot != slot {
                self.nodes[node] = Node { slot, callers: Vec::new() };
            }
            let known = self.nodes[node].callers.iter().find(|(known, _)| *known == address).map(|(_, next)| *next);
            node = known.unwrap_or_else(|| {
                let next = self.add_node();
                self.nodes[node].callers.push((address, next));
                next
            });
        }
    }
}

/// The frames whose return addresses lie above `floor`.
fn unwind(floor: usize) -> Vec<Frame> {
    const GO_ON: c_int = 0;
    const END: c_int = 5;
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: it is the vector below, which nothing else uses meanwhile.
        let frames = unsafe { &mut *frames.cast::<Vec<Frame>>() };
        // SAFETY: the unwinder has passed the context. A call pushes its return address just below the frame's address.
        frames.push(unsafe { Frame(_Unwind_GetCFA(context).wrapping_sub(8), _Unwind_GetIP(context)) });
        if frames.len() < 2 * FRAMES { GO_ON } else { END }
    }
    let mut frames = Vec::<Frame>::new();
    // SAFETY: the callback has the signature that the unwinder expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames.into_iter().skip_while(|frame| frame.0 < floor).take_while(|frame| frame.1 != 0).take(FRAMES).collect()
}

/// The return addresses, innermost first, padded with zeros. The caller must hold no lock: unwinding takes the loader's.
#[inline(never)]
pub fn returns() -> [u64; FRAMES] {
    let trie = || TRIE.lock().unwrap_or_else(PoisonError::into_inner);
    let local = 0u8;
    let root = (pthread_self(), std::ptr::from_ref(std::hint::black_box(&local)).addr());
    if let Some(known) = trie().find(root) {
        return known;
    }
    let frames = unwind(root.1);
    // SAFETY: the unwinder has just read there. In a signal's frame the address lies elsewhere.
    if frames.iter().all(|frame| unsafe { read(frame.0) } == frame.1) {
        trie().insert(root, &frames);
    }
    std::array::from_fn(|index| frames.get(index).map_or(0, |frame| frame.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each bit of `path` picks one of two call sites.
    #[inline(never)]
    fn descend(path: u32) -> [u64; FRAMES] {
        match path {
            1 => returns(),
            _ if path.is_multiple_of(2) => std::hint::black_box(descend(path / 2)),
            _ => std::hint::black_box((descend(path / 2), 0)).0,
        }
    }

    #[test]
    fn stacks_of_one_depth_are_told_apart_and_come_again_from_the_trie() {
        let (mut rounds, mut sizes) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            rounds.push((8..16).map(descend).collect::<Vec<_>>());
            sizes.push(TRIE.lock().unwrap().nodes.len());
        }
        assert_eq!((&rounds[0], sizes[0]), (&rounds[1], sizes[1]));
        assert_eq!(std::collections::HashSet::<_>::from_iter(&rounds[0]).len(), 8);
        assert!(sizes[0] > 8);
    }
}
