//! Finding a running launch in the agent's [logs](cudap_agent::launch_log).

use std::mem::offset_of;

use cudap_agent::launch_log::{CAPACITY, Fingerprint, WORDS};
use cudap_agent::shared::Directory;

use super::Heap;
use crate::backend::{Gpu, GpuThread};
use crate::ids::{Address, Dim3, HostAddr, Space};

/// A launch is taken to have ended once so many have followed it, if one of those is like it.
const MAX_QUEUED: u64 = 1024;

/// That of the launch which `thread` belongs to.
fn fingerprint(gpu: &dyn Gpu, thread: &GpuThread) -> Option<Fingerprint> {
    let (grid, kernel) = (gpu.snapshot().grid_of(thread)?, gpu.kernel(thread.lane.warp.device, thread.grid)?);
    let [[a, b, c], [d, e, f]] = [grid.grid_dim, grid.block_dim].map(|Dim3 { x, y, z }| [x, y, z]);
    let start = Fingerprint::default().with(kernel.function()?.name.as_bytes()).with_shape([a, b, c, d, e, f]);
    kernel.symbols.cubin().parameters(kernel.at.section()).iter().try_fold(start, |launch, parameter| {
        let mut bytes = vec![0; parameter.size as usize];
        gpu.read(thread.lane, Address { space: Space::Parameter, offset: parameter.offset }, &mut bytes).ok()?;
        Some(launch.with(&bytes))
    })
}

/// One launch in a log.
#[derive(Clone, Copy)]
struct Entry {
    number: u64,
    stack: u32,
    moment: u64,
}

impl Heap {
    /// The launches in one log that have this fingerprint, newest first.
    fn matches(&self, log: usize, launch: Fingerprint) -> Vec<Entry> {
        let [address, count] = [0, 8].map(|at| self.field(offset_of!(Directory, launch_logs) + 16 * log + at));
        let mut bytes = vec![0; 8 * WORDS * count.min(CAPACITY) as usize];
        let _ = self.memory.read(HostAddr(address), &mut bytes);
        let word =
            |number: u64, index| u64::from_ne_bytes(bytes.as_chunks().0[WORDS * (number % CAPACITY) as usize + index]);
        let numbers = (count.saturating_sub(CAPACITY)..count).rev().filter(|number| word(*number, 0) == launch.0);
        numbers.map(|number| Entry { number, stack: word(number, 1) as u32, moment: word(number, 2) }).collect()
    }

    /// Those that may be the launch of `thread`, or its capture in a graph. The likeliest is first.
    fn candidates(&self, gpu: &dyn Gpu, thread: &GpuThread) -> Vec<Entry> {
        let Some(launch) = fingerprint(gpu, thread) else { return Vec::new() };
        let (mut direct, last_graph) = (self.matches(0, launch), self.field(offset_of!(Directory, last_graph)));
        let newest = direct.first().map(|entry| entry.number);
        direct.retain(|entry| Some(entry.number + MAX_QUEUED) > newest);
        // Grid ids start at 1, and count these launches and some of the driver's own.
        direct.sort_by_key(|entry| entry.number >= thread.grid.0);
        let captured = if last_graph == 0 { Vec::new() } else { self.matches(1, launch) };
        let is_after_graph = newest.is_some_and(|newest| newest + 1 >= last_graph);
        if is_after_graph { [direct, captured] } else { [captured, direct] }.concat()
    }

    /// The stacks that may have launched the kernel of `thread`, or captured it in a graph. The likeliest is first.
    pub(crate) fn launch_stacks(&self, gpu: &dyn Gpu, thread: &GpuThread) -> Vec<u32> {
        let mut stacks = Vec::new();
        for Entry { stack, .. } in self.candidates(gpu, thread) {
            stacks.extend((!stacks.contains(&stack)).then_some(stack));
        }
        stacks
    }

    /// Whether it has launched kernels in more than one stream.
    pub(crate) fn has_several_streams(&self) -> bool {
        self.field(offset_of!(Directory, has_several_streams)) != 0
    }

    /// How many launches, copies and other entries the program has queued.
    pub(crate) fn queued(&self) -> u64 {
        self.field(offset_of!(Directory, queued))
    }

    /// The moment of the likeliest of those launches.
    pub(super) fn launch_moment(&self, gpu: &dyn Gpu, thread: &GpuThread) -> Option<u64> {
        self.candidates(gpu, thread).first().map(|entry| entry.moment)
    }

    /// Whether the program has launched a graph.
    pub(crate) fn has_launched_graph(&self) -> bool {
        self.field(offset_of!(Directory, last_graph)) != 0
    }
}
