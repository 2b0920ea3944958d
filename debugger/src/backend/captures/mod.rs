//! Reading the registers and the stack words that probes have copied to the [capture buffer](cudap_agent::captures).
//!
//! The driver gives one thread's registers in a call, and in about the same time a column's words for dozens of warps.
//! So the buffer serves as a cache of those: variables are located as ever, and a read that it cannot answer goes to the
//! driver.
//!
//! A warp holds its slot only while it is in the probe, where no variable changes unless the debugger writes it. A slot
//! is used only for the lanes that its tag names, and only while they are in that probe.

pub(crate) mod layout;
mod places;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::{Gpu, Warp};
use crate::ids::{Address, CodeAddr, DeviceId, LANES, LaneId, LaneMask, ModuleId, Register, SiteId, Space, WarpId};
use crate::image::integer_at;
use layout::{COLUMNS, Column, ROW_SIZE, TAG_SIZE};
use places::Places;

/// For how many slots the tags, or the words of one column, are read at once.
const SLOTS_PER_READ: u64 = 64;

/// One probe of a module that has the buffer.
struct Probe {
    id: SiteId,
    buffer: u64,
    columns: Vec<Column>,
    /// What has to be added to the address in its [`Column::Frame`] to get the stack pointer, once that is known.
    to_stack_pointer: std::cell::Cell<Option<u32>>,
}

/// One instruction of a probe.
struct Position {
    probe: Rc<Probe>,
    places: Places,
}

/// The slot of some lanes of a warp, which are all at one instruction.
struct Capture {
    position: Rc<Position>,
    slot: u64,
    lanes: LaneMask,
}

#[derive(Default)]
struct Known {
    probes: HashMap<(ModuleId, SiteId), Option<Rc<Probe>>>,
    positions: HashMap<(DeviceId, CodeAddr), Option<Rc<Position>>>,
    warps: HashMap<WarpId, Option<Capture>>,
    pieces: Pieces,
    /// The frames of the threads of Triton programs.
    frames: HashMap<LaneId, Rc<[u8]>>,
}

/// The parts of buffers that have been read, by their addresses. One that cannot be read is empty.
#[derive(Default)]
struct Pieces(HashMap<u64, Vec<u8>>);

/// What has been read of the capture buffers since the GPU last ran.
///
/// Its methods read more of them only if they are given the GPU, which pays only where many threads are read.
#[derive(Default)]
pub struct Captures(RefCell<Known>);

fn read(gpu: &dyn Gpu, thread: LaneId, offset: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    gpu.read(thread, Address { space: Space::Global, offset }, &mut bytes).ok().map(|()| bytes)
}

/// The number of a warp in its launch, as a probe works it out.
fn number_of(gpu: &dyn Gpu, warp: &Warp) -> Option<u64> {
    let grid = gpu.snapshot().grid(warp)?;
    let before = warp.block.linear(grid.grid_dim).wrapping_mul(grid.block_dim.volume().div_ceil(LANES as u64));
    Some(before.wrapping_add(warp.first_thread.linear(grid.block_dim) / LANES as u64))
}

impl Pieces {
    /// The bytes of `slot` in the array at `start`, which has `size` for each.
    fn of_slot(
        &mut self,
        gpu: Option<&dyn Gpu>,
        thread: LaneId,
        (start, size): (u64, u64),
        slot: u64,
    ) -> Option<&[u8]> {
        let (first, length) =
            (start.checked_add(slot / SLOTS_PER_READ * SLOTS_PER_READ * size)?, SLOTS_PER_READ * size);
        let piece = match gpu {
            Some(gpu) => self.0.entry(first).or_insert_with(|| read(gpu, thread, first, length).unwrap_or_default()),
            None => self.0.get(&first)?,
        };
        piece.get((slot % SLOTS_PER_READ * size) as usize..)?.get(..size as usize)
    }
}

/// One thread's part of a capture.
struct Row<'a> {
    gpu: Option<&'a dyn Gpu>,
    thread: LaneId,
    slot: u64,
    position: &'a Position,
    pieces: &'a mut Pieces,
}

impl Row<'_> {
    fn word(&mut self, column: u64) -> Option<u32> {
        let start = self.position.probe.buffer.checked_add(layout::column_at(column))?;
        let words = self.pieces.of_slot(self.gpu, self.thread, (start, ROW_SIZE), self.slot)?;
        Some(u32::from_le_bytes(*words.get(4 * self.thread.lane.0 as usize..)?.first_chunk()?))
    }

    fn frame(&mut self) -> Option<u32> {
        self.word(self.position.places.frame?)
    }

    fn stack_pointer(&mut self) -> Option<u32> {
        let (frame, distance) = (self.frame()?, &self.position.probe.to_stack_pointer);
        if distance.get().is_none() {
            distance.set(Some(self.gpu?.register(self.thread, Register::STACK_POINTER).ok()?.wrapping_sub(frame)));
        }
        Some(frame.wrapping_add(distance.get()?))
    }

    /// The word that has the byte at a local address, and the addresses of the bytes that the word has.
    fn on_stack(&mut self, address: u64) -> Option<(u32, Range<u64>)> {
        let Places { stack, spills, .. } = &self.position.places;
        let find = |copies: &[(Range<u64>, u64)], base: u32| {
            let offset = address.checked_sub(base.into())?;
            let (bytes, column) = copies.iter().find(|(bytes, _)| bytes.contains(&offset))?;
            Some((*column, bytes.start + u64::from(base)..bytes.end + u64::from(base)))
        };
        let found = (!stack.is_empty()).then(|| find(stack, self.frame()?)).flatten();
        let (column, bytes) = found.or_else(|| (!spills.is_empty()).then(|| find(spills, self.stack_pointer()?))?)?;
        Some((self.word(column)?, bytes))
    }
}

impl Known {
    /// The instruction at `pc`, if it is in a probe that captures.
    fn position(&mut self, gpu: &dyn Gpu, thread: LaneId, pc: CodeAddr) -> Option<Rc<Position>> {
        let find = || {
            let code = gpu.code_at(thread.warp.device, pc)?;
            let id = code.symbols.injected_site_at(code.at)?;
            let describe = || {
                let (_, variable) = code.symbols.cubin().variable(layout::VARIABLE)?;
                let buffer = integer_at(&read(gpu, thread, variable, 8)?, 0, 8).filter(|address| *address != 0)?;
                let words = read(gpu, thread, variable.checked_add(layout::columns_at(id))?, 8 * COLUMNS)?;
                let columns = words.chunks(8).map_while(|word| Column::decode(integer_at(word, 0, 8)?)).collect();
                Some(Rc::new(Probe { id, buffer, columns, to_stack_pointer: None.into() }))
            };
            let probe = self.probes.entry((code.module.id, id)).or_insert_with(describe).clone()?;
            Some(Rc::new(Position { places: Places::new(&code, &probe.columns), probe }))
        };
        self.positions.entry((thread.warp.device, pc)).or_insert_with(find).clone()
    }

    fn capture(&mut self, gpu: &dyn Gpu, warp: WarpId) -> Option<Capture> {
        let warp = gpu.snapshot().warps.get(&warp).filter(|warp| warp.exception.is_none() && warp.in_driver.0 == 0)?;
        let number = number_of(gpu, warp)?;
        let slot = layout::slot_of(warp.grid.0, number);
        warp.parts().find_map(|(lane, part)| {
            let thread = LaneId { warp: warp.id, lane };
            let position = self.position(gpu, thread, warp.pc(lane))?;
            let tag = self.pieces.of_slot(Some(gpu), thread, (position.probe.buffer, TAG_SIZE), slot)?;
            let field = |at: u64, size| integer_at(tag, at as usize, size);
            let expected = [
                (layout::STALE_AT, 4, 0),
                (layout::PROBE_AT, 4, position.probe.id.0.into()),
                (layout::GRID_AT, 8, warp.grid.0),
                (layout::WARP_AT, 8, number),
            ];
            let lanes = LaneMask(field(layout::LANES_AT, 4)? as u32 & part.0);
            let is_own = expected.into_iter().all(|(at, size, value)| field(at, size) == Some(value));
            (is_own && lanes.0 != 0).then_some(Capture { position, slot, lanes })
        })
    }
}

impl Captures {
    fn with_row<T>(&self, gpu: Option<&dyn Gpu>, thread: LaneId, look: impl FnOnce(Row) -> Option<T>) -> Option<T> {
        let known = &mut *self.0.borrow_mut();
        if !known.warps.contains_key(&thread.warp) {
            let capture = known.capture(gpu?, thread.warp);
            if capture.is_none() {
                tracing::trace!("no capture for {:x?}", gpu?.snapshot().warps.get(&thread.warp));
            }
            known.warps.insert(thread.warp, capture);
        }
        let Capture { position, slot, lanes } = known.warps.get(&thread.warp)?.as_ref()?;
        lanes
            .contains(thread.lane)
            .then(|| look(Row { gpu, thread, slot: *slot, position, pieces: &mut known.pieces }))?
    }

    /// The frame in which a thread of a Triton program has stored its variables. `read` is asked once.
    pub(crate) fn frame<E>(&self, thread: LaneId, read: impl FnOnce() -> Result<Rc<[u8]>, E>) -> Result<Rc<[u8]>, E> {
        let known = self.0.borrow().frames.get(&thread).cloned();
        known.map_or_else(|| read().inspect(|frame| _ = self.0.borrow_mut().frames.insert(thread, frame.clone())), Ok)
    }

    /// A register in which at least these bytes are right.
    pub(crate) fn register(
        &self,
        gpu: Option<&dyn Gpu>,
        thread: LaneId,
        register: Register,
        bytes: Range<u64>,
    ) -> Option<u32> {
        self.with_row(gpu, thread, |mut row| {
            if register == Register::STACK_POINTER {
                return row.stack_pointer();
            }
            let mut copies = row.position.places.registers.iter().filter(|(own, ..)| *own == register);
            let (_, has, column) = copies.find(|(_, has, _)| has.start <= bytes.start && bytes.end <= has.end)?;
            Some(row.word(*column)? << (8 * has.start))
        })
    }

    /// Fills `buffer` from a thread's stack, if all of those bytes have been captured.
    pub(crate) fn read(&self, gpu: Option<&dyn Gpu>, thread: LaneId, start: Address, buffer: &mut [u8]) -> Option<()> {
        (start.space == Space::Local).then_some(())?;
        self.with_row(gpu, thread, |mut row| {
            let mut done = 0;
            while done < buffer.len() {
                let address = start.offset.checked_add(done as u64)?;
                let (word, has) = row.on_stack(address)?;
                let (bytes, count) = (word.to_le_bytes(), (buffer.len() - done).min((has.end - address) as usize));
                buffer[done..][..count].copy_from_slice(&bytes[(address - has.start) as usize..][..count]);
                done += count;
            }
            Some(())
        })
    }

    /// For a warp that the debugger is about to write to: forgets its capture, and gives the address of a byte that
    /// has to be set to 1. That also holds for a capture which the warp has yet to finish.
    pub(crate) fn invalidate(&self, gpu: &dyn Gpu, warp: WarpId) -> Option<u64> {
        let known = &mut *self.0.borrow_mut();
        known.warps.insert(warp, None);
        let warp = gpu.snapshot().warps.get(&warp)?;
        let mut lanes = warp.parts().map(|(lane, _)| LaneId { warp: warp.id, lane });
        let position = lanes.find_map(|thread| known.position(gpu, thread, warp.pc(thread.lane)))?;
        let tag = position.probe.buffer.checked_add(layout::slot_of(warp.grid.0, number_of(gpu, warp)?) * TAG_SIZE)?;
        let count = integer_at(&read(gpu, warp.leader_id(), tag, TAG_SIZE)?, layout::COUNT_AT as usize, 4)?;
        tag.checked_add(layout::STALE_AT).filter(|_| count != 0)
    }
}
