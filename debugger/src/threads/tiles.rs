//! Gathering a Triton variable from the frames of a program's threads.

use crate::backend::{Gpu, Warp};
use crate::ids::{Address, Dim3, LaneId, Space};
use crate::image::integer_at;
use crate::symbols::{Points, Slot, Stored, Type, TypeKind, Unavailable};

/// A program that stands at a point.
struct Program<'a> {
    gpu: &'a dyn Gpu,
    first: &'a Warp,
    /// The local address and the size of each thread's frame.
    frame: (u64, usize),
}

impl<'a> Program<'a> {
    /// That of `thread`, if its first warp is at the stop of the point that `thread` is in. All warps have then stored
    /// their elements, and none can go on.
    fn of(gpu: &'a dyn Gpu, thread: LaneId) -> Option<Self> {
        let (own, device) = (gpu.snapshot().warps.get(&thread.warp)?, thread.warp.device);
        let first = gpu.snapshot().block_of(own).find(|warp| warp.first_thread == Dim3::default())?;
        let code = gpu.code_at(device, first.active_pc()).filter(|code| code.symbols.is_site_stop(code.at))?;
        let (_, variable) = code.symbols.cubin().variable(Points::FRAME_ADDRESS)?;
        let (size, mut address) = (code.symbols.points()?.frame_size as usize, [0; 8]);
        gpu.read(thread, Address { space: Space::Global, offset: variable }, &mut address).ok()?;
        Some(Self { gpu, first, frame: (u64::from_le_bytes(address), size) })
    }

    /// Some bytes of a thread's frame.
    fn read(&self, thread: LaneId, offset: u32, size: usize) -> Result<Vec<u8>, Unavailable> {
        let read = || {
            let mut bytes = vec![0; self.frame.1];
            self.gpu
                .read(thread, Address { space: Space::Local, offset: self.frame.0 }, &mut bytes)
                .map(|()| bytes.into())
        };
        let frame = self.gpu.captures().map_or_else(read, |captures| captures.frame(thread, read))?;
        frame.get(offset as usize..).and_then(|rest| rest.get(..size)).map(Vec::from).ok_or(Unavailable::OptimisedOut)
    }

    fn tile(&self, stored: Stored, size: usize, length: usize) -> Result<Vec<u8>, Unavailable> {
        let (count, width) = (stored.count as usize, if length <= 1 << 16 { 2 } else { 4 });
        let (mut bytes, mut is_known, mut missing) = (vec![0; size * length], vec![false; length], length);
        let warps = self.gpu.snapshot().block_of(self.first);
        for thread in warps.flat_map(|warp| warp.valid.iter().map(|lane| LaneId { warp: warp.id, lane })) {
            let positions = self.read(thread, stored.positions, count * width)?;
            for (index, element) in self.read(thread, stored.offset, count * size)?.chunks(size).enumerate() {
                let position = integer_at(&positions, index * width, width).unwrap_or(u64::MAX) as usize;
                if !std::mem::replace(is_known.get_mut(position).ok_or(Unavailable::OptimisedOut)?, true) {
                    bytes[position * size..][..size].copy_from_slice(element);
                    missing -= 1;
                }
            }
            // Several threads may have the same elements.
            if missing == 0 {
                return Ok(bytes);
            }
        }
        Err(Unavailable::OptimisedOut)
    }
}

/// A variable of the program that `thread` is in.
pub(super) fn gather(gpu: &dyn Gpu, thread: LaneId, ty: &Type, stored: Stored) -> Slot {
    let mut element = ty;
    while let TypeKind::Array(inner, _) = &element.kind {
        element = inner;
    }
    let read = |program: Program| match ty.kind {
        TypeKind::Array(..) => program.tile(stored, element.size as usize, (ty.size / element.size) as usize),
        _ => program.read(program.first.leader_id(), stored.offset, ty.size as usize),
    };
    let bytes = Program::of(gpu, thread).ok_or(Unavailable::BetweenLines).and_then(read);
    bytes.map_or_else(Slot::Missing, |bytes| Slot::Gathered(bytes.into()))
}
