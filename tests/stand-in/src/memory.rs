//! The driver's allocations, as addresses with nothing behind them. There is room for 1 GiB.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::late::exports;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const FIRST: u64 = 0x7000_0000_0000;

/// The size of each, by its address.
static LIVE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

/// Like the driver, it puts each at the lowest free multiple of 512.
fn allocate(made: &mut u64, size: u64) -> u32 {
    let mut live = LIVE.lock().unwrap();
    if live.values().sum::<u64>() + size > 1 << 30 {
        return OUT_OF_MEMORY;
    }
    *made = live
        .iter()
        .fold(FIRST, |at, (start, used)| if at + size <= *start { at } else { (start + used).next_multiple_of(512) });
    live.insert(*made, size);
    0
}

fn owner(address: u64, size: u64) -> Option<(u64, u64)> {
    let live = LIVE.lock().unwrap();
    live.range(..=address)
        .next_back()
        .map(|(start, room)| (*start, *room))
        .filter(|(start, room)| address + size <= start + room)
}

fn touch(address: u64, size: u64) -> u32 {
    owner(address, size).map_or(INVALID_VALUE, |_| 0)
}

exports! {
    [cuMemAlloc_v2] (made: &mut u64, size: u64) { allocate(made, size) }
    [cuMemFree_v2] (address: u64) { LIVE.lock().unwrap().remove(&address).map_or(INVALID_VALUE, |_| 0) }
    [cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2] (to: u64, _: u64, size: u64) { touch(to, size) }
    [cuMemsetD32_v2] (to: u64, _: u32, count: u64) { touch(to, 4 * count) }
    [cuMemcpy2D_v2] (copy: &[u64; 16]) { touch(copy[11], copy[13] * (copy[15] - 1) + copy[14]) }
    [cuMemGetAddressRange_v2] (start: &mut u64, size: &mut u64, address: u64) {
        owner(address, 1).map(|found| (*start, *size) = found).map_or(INVALID_VALUE, |()| 0)
    }
    [cuCtxGetCurrent cuStreamCreate] (made: &mut u64) { *made = 2; 0 }
    [cuCtxGetId] (_: u64, id: &mut u64) { *id = 1; 0 }
}
