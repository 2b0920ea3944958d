//! The one device: a small GPU of compute capability 9.0.

use super::{Out, functions, put};
use crate::error::{Error, Result};
use crate::machine::{BLOCKS_PER_MULTIPROCESSOR, MAX_SHARED_SIZE, MAX_THREADS, MULTIPROCESSORS};
use crate::memory::CAPACITY;

/// The words of CUDA 13's `cudaDeviceProp`.
type Properties = [[u8; 4]; 252];
const TOTAL_MEMORY_AT: usize = 288;

/// Each `cudaDeviceAttr` that is not 0, with its offset in [`Properties`] and its value.
const ATTRIBUTES: [(i32, Option<usize>, u64); 28] = [
    (1, Some(320), MAX_THREADS),
    // The largest block and the largest grid.
    (2, Some(324), MAX_THREADS),
    (3, Some(328), MAX_THREADS),
    (4, Some(332), 64),
    (5, Some(336), i32::MAX as u64),
    (6, Some(340), 65535),
    (7, Some(344), 65535),
    (8, Some(296), 48 << 10), // The shared memory of a block
    (9, Some(352), 64 << 10), // Constant memory
    (10, Some(308), 32),      // The size of a warp
    (12, Some(304), 1 << 16), // The registers of a block
    (13, None, 1_000_000),    // The clock in kHz
    (16, Some(384), MULTIPROCESSORS),
    (19, Some(392), 1),    // It can map host memory.
    (31, Some(560), 1),    // It has concurrent kernels.
    (36, None, 1_000_000), // The memory's clock in kHz
    (37, Some(592), 64),   // The width of its bus
    (39, Some(604), MAX_THREADS * BLOCKS_PER_MULTIPROCESSOR),
    (41, Some(588), 1), // It has unified addressing.
    (75, Some(360), 9), // The major compute capability
    (81, Some(624), MAX_SHARED_SIZE + 1024),
    (82, Some(632), 1 << 16), // The registers of a multiprocessor
    (83, Some(636), 1),       // It has managed memory,
    (89, Some(656), 1),       // which the host may access during a launch.
    (95, Some(668), 1),       // It has cooperative launches.
    (97, Some(672), MAX_SHARED_SIZE),
    (106, Some(688), BLOCKS_PER_MULTIPROCESSOR),
    (115, Some(720), 1), // It has memory pools.
];

fn check(device: i32) -> Result {
    if device == 0 { Ok(()) } else { Err(Error::InvalidDevice) }
}

fn properties() -> Properties {
    let mut words = [[0; 4]; 252];
    let mut write = |at: usize, bytes: &[u8]| words.as_flattened_mut()[at..][..bytes.len()].copy_from_slice(bytes);
    write(0, b"PTX interpreter");
    write(TOTAL_MEMORY_AT, &CAPACITY.to_le_bytes());
    for (_, offset, value) in ATTRIBUTES {
        offset.into_iter().for_each(|at| write(at, &(value as u32).to_le_bytes()));
    }
    words
}

functions!(cudaGetDeviceCount, (count: Out<i32>), |_| put(count, 1));
functions!(cudaGetDevice, (device: Out<i32>), |_| put(device, 0));
functions!(cudaSetDevice, (device: i32), |_| check(device));
functions!(cudaGetDeviceProperties, (out: Out<Properties>, device: i32), |_| check(device).and(put(out, properties())));
functions!(cudaDeviceGetAttribute, (out: Out<i32>, attribute: i32, device: i32), |_| {
    check(device)?;
    put(out, ATTRIBUTES.iter().find(|(own, ..)| *own == attribute).map_or(0, |(.., value)| *value as i32))
});
functions!(cudaDriverGetVersion | cudaRuntimeGetVersion, (version: Out<i32>), |_| put(version, 13000));
functions!(
    cudaSetDeviceFlags | cudaDeviceSetLimit | cudaDeviceSetCacheConfig | cudaProfilerStart | cudaProfilerStop,
    (),
    |_| Ok(())
);
