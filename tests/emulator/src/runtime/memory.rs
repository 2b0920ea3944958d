//! Allocations, copies and fills.

use super::{Out, functions, put};
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::memory::{CAPACITY, Kind};

fn allocate(gpu: &mut Gpu, pointer: Out<u64>, size: u64, kind: Kind) -> Result {
    put(pointer, if size == 0 { 0 } else { gpu.allocate(size, kind)? })
}

fn copy(gpu: &mut Gpu, to: u64, from: u64, size: u64) -> Result {
    // SAFETY: The program vouches for its own memory.
    unsafe { gpu.copy(to, from, size) }
}

/// A `cudaPointerAttributes`, without its reserved words.
#[repr(C)]
struct PointerAttributes {
    kind: i32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

fn attributes(gpu: &Gpu, pointer: u64) -> PointerAttributes {
    let (kind, on_device, on_host) = match gpu.memory.find(pointer).map(|found| found.kind) {
        None => (0, 0, pointer),
        Some(Kind::Pinned | Kind::Registered) => (1, pointer, pointer),
        Some(Kind::Managed) => (3, pointer, pointer),
        Some(_) => (2, pointer, 0),
    };
    PointerAttributes { kind, device: 0, on_device, on_host }
}

functions!(cudaMalloc | cudaMallocAsync, (pointer: Out<u64>, size: u64), |gpu| allocate(gpu, pointer, size, Kind::Device));
functions!(cudaMallocManaged, (pointer: Out<u64>, size: u64), |gpu| allocate(gpu, pointer, size, Kind::Managed));
functions!(cudaMallocHost | cudaHostAlloc, (pointer: Out<u64>, size: u64), |gpu| allocate(gpu, pointer, size, Kind::Pinned));
functions!(cudaMallocPitch, (pointer: Out<u64>, pitch: Out<u64>, width: u64, height: u64), |gpu| {
    put(pitch, width.next_multiple_of(512))?;
    allocate(gpu, pointer, width.next_multiple_of(512) * height, Kind::Device)
});
functions!(cudaFree | cudaFreeAsync | cudaFreeHost | cudaHostUnregister, (pointer: u64), |gpu| {
    if pointer == 0 { Ok(()) } else { gpu.free(pointer) }
});
functions!(cudaHostRegister, (pointer: u64, size: u64), |gpu| {
    gpu.memory.register(pointer, size);
    Ok(())
});
functions!(cudaHostGetDevicePointer, (out: Out<u64>, pointer: u64), |gpu| {
    put(out, gpu.memory.find(pointer).map(|_| pointer).ok_or(Error::InvalidValue)?)
});
functions!(cudaPointerGetAttributes, (out: Out<PointerAttributes>, pointer: u64), |gpu| put(out, attributes(gpu, pointer)));
functions!(cudaMemGetInfo, (free: Out<u64>, total: Out<u64>), |_| put(free, CAPACITY / 2).and(put(total, CAPACITY)));
functions!(cudaMemPrefetchAsync | cudaMemAdvise | cudaStreamAttachMemAsync, (), |_| Ok(()));

functions!(cudaMemcpy | cudaMemcpyAsync, (to: u64, from: u64, size: u64), |gpu| copy(gpu, to, from, size));
functions!(cudaMemcpy2D | cudaMemcpy2DAsync, (to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64), |gpu| {
    (0..height).try_for_each(|row| copy(gpu, to + row * to_pitch, from + row * from_pitch, width))
});
functions!(cudaMemset | cudaMemsetAsync, (pointer: u64, value: i32, size: u64), |gpu| gpu.fill(pointer, value as u8, size));
functions!(cudaMemset2D | cudaMemset2DAsync, (pointer: u64, pitch: u64, value: i32, width: u64, height: u64), |gpu| {
    (0..height).try_for_each(|row| gpu.fill(pointer + row * pitch, value as u8, width))
});

functions!(cudaGetSymbolAddress, (out: Out<u64>, symbol: u64), |gpu| put(out, gpu.variable(symbol)?));
functions!(cudaMemcpyToSymbol | cudaMemcpyToSymbolAsync, (symbol: u64, from: u64, size: u64, offset: u64), |gpu| {
    gpu.variable(symbol).and_then(|start| copy(gpu, start + offset, from, size))
});
functions!(cudaMemcpyFromSymbol | cudaMemcpyFromSymbolAsync, (to: u64, symbol: u64, size: u64, offset: u64), |gpu| {
    gpu.variable(symbol).and_then(|start| copy(gpu, to, start + offset, size))
});
