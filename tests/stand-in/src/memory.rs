//! The driver's allocations, as addresses with no memory behind them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};

use crate::late_attach::exports;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const FIRST: u64 = 0x7000_0000_0000;

static CAPACITY: LazyLock<u64> = LazyLock::new(|| crate::setting("GIB").map_or(1, |it| it.parse().unwrap()) << 30);

/// The size of each live allocation, by its address.
static LIVE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
/// The total size, and an address below which nothing is free. They keep the time of an allocation independent of how
/// many exist.
static USED: AtomicU64 = AtomicU64::new(0);
static FULL_TO: AtomicU64 = AtomicU64::new(FIRST);

/// Like the real driver, it places each allocation at the lowest free multiple of 512.
pub fn allocate(made: &mut u64, size: u64) -> u32 {
    let mut live = LIVE.lock().unwrap();
    if USED.load(SeqCst) + size > *CAPACITY {
        return OUT_OF_MEMORY;
    }
    let first = FULL_TO.load(SeqCst);
    *made = live
        .range(first..)
        .fold(first, |at, (start, used)| if at + size <= *start { at } else { (start + used).next_multiple_of(512) });
    live.insert(*made, size);
    crate::shadows::note_allocation(*made, size);
    USED.fetch_add(size, SeqCst);
    if *made == first {
        FULL_TO.store((first + size).next_multiple_of(512), SeqCst);
    }
    0
}

fn free(address: u64) -> u32 {
    let mut live = LIVE.lock().unwrap();
    let Some(size) = live.remove(&address) else { return INVALID_VALUE };
    USED.fetch_sub(size, SeqCst);
    FULL_TO.fetch_min(address, SeqCst);
    0
}

fn owner(address: u64, size: u64) -> Option<(u64, u64)> {
    let live = LIVE.lock().unwrap();
    live.range(..=address)
        .next_back()
        .map(|(start, room)| (*start, *room))
        .filter(|(start, room)| address + size <= start + room)
}

/// The first allocation that has this size.
pub fn with_size(size: u64) -> Option<u64> {
    LIVE.lock().unwrap().iter().find(|(_, own)| **own == size).map(|(start, _)| *start)
}

pub fn touch(address: u64, size: u64) -> u32 {
    owner(address, size).map_or(INVALID_VALUE, |_| 0)
}

exports! {
    [cuMemAlloc_v2 cuMemAllocHost_v2] (made: &mut u64, size: u64) { allocate(made, size) }
    [cuMemFree_v2 cuMemFreeHost] (address: u64) { free(address) }
    [cuMemcpyHtoD_v2] (to: u64, _: u64, size: u64) { touch(to, size) }
    [cuMemcpyHtoDAsync_v2] (to: u64, from: u64, size: u64, stream: u64) {
        crate::contexts::assert_live(stream);
        crate::records::note_upload(from, size);
        crate::shadows::note_upload(to, from, size);
        touch(to, size)
    }
    [cuMemGetInfo_v2] (free: &mut u64, all: &mut u64) { (*free, *all) = (*CAPACITY - USED.load(SeqCst), *CAPACITY); 0 }
    [cuMemsetD32_v2] (to: u64, _: u32, count: u64) { touch(to, 4 * count) }
    [cuMemcpy2D_v2] (copy: &[u64; 16]) { touch(copy[11], copy[13] * (copy[15] - 1) + copy[14]) }
    [cuMemGetAddressRange_v2] (start: &mut u64, size: &mut u64, address: u64) {
        owner(address, 1).map(|found| (*start, *size) = found).map_or(INVALID_VALUE, |()| 0)
    }
    [cuArray3DGetDescriptor_v2] (of_floats: &mut [u64; 5]) { of_floats[3] = 0x20 | 1 << 32; 0 }
    // These always succeed, as they would in the real driver with a red zone after the buffer.
    [
        cuArrayCreate_v2 cuMemcpyDtoA_v2 cuMemcpyHtoA_v2 cuMemcpyHtoAAsync_v2 cuMemcpyAtoD_v2 cuMemcpyAtoH_v2
        cuMemcpyAtoHAsync_v2 cuMemcpy3DPeer cuMemcpy3DPeerAsync cuMemcpyBatchAsync cuMemcpyBatchAsync_v2
        cuMemcpyWithAttributesAsync cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_v2 cuMemcpy3DWithAttributesAsync
        cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddNode
        cuGraphAddNode_v2 cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams cuGraphNodeSetParams
        cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams cuGraphExecNodeSetParams
    ] () { 0 }
}
