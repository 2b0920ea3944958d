//! Reading many threads with few calls. Each call into the driver costs the same, whether it fetches 4 bytes or 500.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::ids::{Address, Dim3, Space};
use crate::target::{Gpu, GpuThread};

/// How much memory is fetched at a time.
const LINE: u64 = 512;
/// How many such pieces are kept. Threads are read in order, so old ones are seldom wanted again.
const KEPT: usize = 4096;

/// A piece of memory: where, how long, and for shared memory, whose.
type Piece = (Address, u64, Option<Dim3>);

/// What the threads of one launch have in common, while nothing is written.
#[derive(Default)]
pub(super) struct Bulk {
    /// The lowest and the highest general register that any thread has needed.
    span: Cell<Option<(u32, u32)>>,
    pieces: RefCell<HashMap<Piece, Option<Vec<u8>>>>,
}

/// The general registers that have been fetched for one thread.
#[derive(Default)]
pub(super) struct Window {
    first: u32,
    values: Vec<u32>,
}

impl Bulk {
    /// A general register, fetched along with all that earlier threads have needed. None leaves it to a plain read.
    pub fn register(&self, gpu: &dyn Gpu, thread: &GpuThread, window: &mut Window, number: u32) -> Option<u32> {
        let held = |window: &Window| window.values.get(number.checked_sub(window.first)? as usize).copied();
        held(window).or_else(|| {
            let (first, last) =
                self.span.get().map_or((number, number), |(first, last)| (first.min(number), last.max(number)));
            let mut values = vec![0; (last - first).min(255) as usize + 1];
            gpu.register_range(thread.lane, first, &mut values).ok()?;
            self.span.set(Some((first, last)));
            *window = Window { first, values };
            held(window)
        })
    }

    /// Fills `buffer` from memory that threads share. None leaves it to a plain read.
    pub fn read(&self, gpu: &dyn Gpu, thread: &GpuThread, address: Address, buffer: &mut [u8]) -> Option<()> {
        let (start, length) = match address.space {
            Space::Local => return None,
            Space::Parameter => (address, buffer.len() as u64),
            Space::Shared => (Address { offset: address.offset / LINE * LINE, ..address }, LINE),
            // A generic address of a thread's own stack is no global one, so this fails for it, as it should.
            _ => (Address { space: Space::Global, offset: address.offset / LINE * LINE }, LINE),
        };
        let mut pieces = self.pieces.borrow_mut();
        if pieces.len() > KEPT {
            pieces.clear();
        }
        let bytes = pieces
            .entry((start, length, (start.space == Space::Shared).then_some(thread.block)))
            .or_insert_with(|| {
                let mut bytes = vec![0; length as usize];
                gpu.read(thread.lane, start, &mut bytes).ok().map(|()| bytes)
            });
        buffer.copy_from_slice(bytes.as_ref()?[(address.offset - start.offset) as usize..].get(..buffer.len())?);
        Some(())
    }
}
