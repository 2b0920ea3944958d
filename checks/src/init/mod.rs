//! The check for reads of memory that nothing has written.
//!
//! Each byte of memory has a byte of [shadow](shadow), and each register that may hold a loaded value has a [token](tokens).
//! A load of bytes that are all unwritten gives its result a token, which follows the value through registers, calls, shuffles,
//! and shared and local memory. Nothing is reported until the value is [used](Use). So padding that is copied is no finding,
//! and nor is a value that is discarded.

mod accesses;
mod blocks;
mod calls;
mod flow;
mod frames;
mod function;
mod origins;
mod routines;
mod shadow;
mod tokens;
mod unseen;

use cudap_ptx::StateSpace;

use crate::Place;
use crate::editor::Editor;
use function::Function;

/// A use of a value that has been read from memory which nothing had written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UninitializedRead {
    /// What the value is used for.
    pub usage: Use,
    /// The read, unless the note of it has been overwritten.
    pub origin: Option<Origin>,
    /// In a library's kernel: the user's line that has last computed with such a value, as a lambda does.
    pub computed_at: Option<Place>,
}

/// A way in which a value has an effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It decides what runs next.
    Branch,
    /// An address is made of it.
    Address,
    /// Something that is computed from it is stored in global memory.
    Result,
    /// An atomic operation works on it.
    Atomic,
}

/// A read of memory that nothing had written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// Global, shared or local.
    pub space: StateSpace,
    /// The address in that space.
    pub address: u64,
    /// How many bytes the value has.
    pub size: u64,
    /// The user's line.
    pub place: Option<Place>,
    /// Whether it is known to be the reporting thread's. Otherwise it is that of some thread of its block.
    pub is_own: bool,
}

/// What all of the check's code in a module has to agree on.
#[derive(Clone, Copy)]
struct Layout {
    /// Whether every write to shared memory is seen.
    follows_shared: bool,
    /// Whether the module uses the part of shared memory that the driver keeps.
    has_reserved_shared: bool,
    /// Where a thread's state has its innermost [frame](frames), if local memory is followed.
    frames_at: Option<u32>,
    /// Where it has its own [notes](origins).
    origins_at: u32,
    /// Where it has the line for [`UninitializedRead::computed_at`], if some kernel is a library's.
    computed_at: Option<u32>,
}

/// Whether the first line that a kernel has is a library's.
fn is_librarys(editor: &mut Editor, kernel: usize) -> bool {
    let first = editor.statements_of(&[kernel].into()).into_iter().find(|at| editor.place(*at).is_some());
    first.is_some_and(|at| editor.own_place(at).is_none())
}

pub(crate) fn add(editor: &mut Editor) {
    let blind = unseen::find(editor);
    let has_frames = editor.functions.iter().any(|function| frames::of(editor, *function).is_some());
    let has_library_kernel = editor.input.kernels.iter().any(|&kernel| is_librarys(editor, kernel));
    let layout = Layout {
        follows_shared: !blind.contains(&StateSpace::Shared),
        has_reserved_shared: editor.graph.module.code().contains("%reserved_smem"),
        frames_at: (has_frames && !blind.contains(&StateSpace::Local)).then(|| editor.reserve(4)),
        origins_at: editor.reserve_uninitialised(origins::OWN_SIZE),
        computed_at: has_library_kernel.then(|| editor.reserve(4)),
    };
    unseen::spoil_in_other_kernels(editor);
    routines::add(editor, layout);
    let (slots, mut loads) = (calls::Slots::new(editor), 0);
    for index in editor.functions.clone() {
        blocks::claim(editor, layout, index);
        frames::link(editor, layout, index);
        Function::new(editor, layout, &slots, index, &mut loads).instrument();
    }
}
