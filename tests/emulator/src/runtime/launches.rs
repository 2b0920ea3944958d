//! Launches, and what is asked of kernels. A kernel's handle is the address of its function on the host.

use std::cell::RefCell;

use cudap_ptx::Target;

use super::{Out, functions, put};
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::loading::SHARED_START;
use crate::machine::{BLOCKS_PER_MULTIPROCESSOR, Dimensions, MAX_THREADS, Shape};

/// The address of each argument of a kernel.
type Arguments = *const *const u8;

thread_local! {
    static CONFIGURATIONS: RefCell<Vec<(Dimensions, Dimensions, u64, u64)>> = const { RefCell::new(Vec::new()) };
}

/// A `cudaLaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// A `cudaLaunchConfig_t`.
#[repr(C)]
struct Configuration {
    grid: Dimensions,
    block: Dimensions,
    dynamic_shared_size: u64,
    stream: u64,
    attributes: *const Attribute,
    count: u32,
}

impl Configuration {
    fn shape(&self) -> Shape {
        const COOPERATIVE: u32 = 2;
        const CLUSTER: u32 = 4;
        // SAFETY: It has so many attributes.
        let attributes = (0..self.count as usize).map(|index| unsafe { &*self.attributes.add(index) });
        let value = |id| attributes.clone().find(|it| it.id == id).map(|it| it.value);
        Shape {
            is_cooperative: value(COOPERATIVE).is_some_and(|[flag, ..]| flag != 0),
            cluster: value(CLUSTER).map(|[x, y, z, ..]| Dimensions([x, y, z])),
            ..Shape::plain(self.grid, self.block, self.dynamic_shared_size)
        }
    }
}

fn launch(gpu: &mut Gpu, kernel: u64, shape: Shape, arguments: Arguments) -> Result {
    // SAFETY: The program passes an argument for each parameter.
    gpu.launch(kernel, shape, |index, room| unsafe { room.as_mut_ptr().copy_from(*arguments.add(index), room.len()) })
}

/// The words of a `cudaFuncAttributes`.
fn attributes(gpu: &mut Gpu, kernel: u64) -> Result<[u32; 36]> {
    let (module, name) = gpu.symbols.get(&kernel).cloned().ok_or(Error::InvalidDeviceFunction)?;
    let (module, mut words) = (gpu.module(module)?, [0; 36]);
    let arch = Target::find(module.program.modules()[0].code().as_bytes()).unwrap_or_default().arch;
    words[0] = (module.shared.get(&name).ok_or(Error::InvalidDeviceFunction)?.end - SHARED_START) as u32;
    // The most threads, the registers, the versions of PTX and of machine code, a flag, and the most dynamic shared memory.
    words[6..12].copy_from_slice(&[MAX_THREADS as u32, 32, arch, arch, 0, 48 << 10]);
    Ok(words)
}

functions!(__cudaPushCallConfiguration, (grid: Dimensions, block: Dimensions, shared: u64, stream: u64), |_| {
    CONFIGURATIONS.with_borrow_mut(|all| all.push((grid, block, shared, stream)));
    Ok(())
});
functions!(__cudaPopCallConfiguration, (grid: Out<Dimensions>, block: Out<Dimensions>, shared: Out<u64>, stream: Out<u64>), |_| {
    let own = CONFIGURATIONS.with_borrow_mut(Vec::pop).ok_or(Error::InvalidConfiguration)?;
    put(grid, own.0).and(put(block, own.1)).and(put(shared, own.2)).and(put(stream, own.3))
});
functions!(__cudaGetKernel | cudaGetKernel, (handle: Out<u64>, function: u64), |_| put(handle, function));
functions!(
    __cudaLaunchKernel | cudaLaunchKernel,
    (kernel: u64, grid: Dimensions, block: Dimensions, arguments: Arguments, dynamic_shared_size: u64),
    |gpu| launch(gpu, kernel, Shape::plain(grid, block, dynamic_shared_size), arguments)
);
functions!(
    cudaLaunchCooperativeKernel,
    (kernel: u64, grid: Dimensions, block: Dimensions, arguments: Arguments, dynamic_shared_size: u64),
    |gpu| launch(gpu, kernel, Shape { is_cooperative: true, ..Shape::plain(grid, block, dynamic_shared_size) }, arguments)
);
functions!(cudaLaunchKernelExC, (configuration: &Configuration, kernel: u64, arguments: Arguments), |gpu| {
    launch(gpu, kernel, configuration.shape(), arguments)
});

functions!(cudaFuncGetAttributes, (out: Out<[u32; 36]>, kernel: u64), |gpu| put(out, attributes(gpu, kernel)?));
functions!(cudaFuncSetAttribute | cudaFuncSetCacheConfig, (), |_| Ok(()));
functions!(
    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
    (blocks: Out<i32>),
    |_| put(blocks, BLOCKS_PER_MULTIPROCESSOR as i32)
);
