//! The calls that free.

use crate::allocations::Block;
use crate::call::{Call, INVALID_VALUE, SUCCESS, Status};
use crate::directory::{is_enabled, report};
use crate::driver::{self, Event, Stream, with_relaxed_capture};
use crate::shared::{CHECK_MEMORY, Kind, REPORT_FREES, Report, State};
use crate::state::{agent, current_context};
use crate::{reclaim, stacks};

fn capture_free_stack() -> u32 {
    if is_enabled(CHECK_MEMORY) { stacks::capture(0).1.index } else { 0 }
}

fn invalid_free(address: u64) -> Status {
    if is_enabled(REPORT_FREES) {
        report(Report::Free, address, 0);
    }
    INVALID_VALUE
}

/// Lets the driver free what is not quarantined. If it succeeds, the block gets `state`.
fn forward(call: &Call, block: Option<Block>, state: State) -> Status {
    match (call.forward(), block) {
        (INVALID_VALUE, _) if call.arguments()[0] != 0 => invalid_free(call.arguments()[0]),
        (SUCCESS, Some(block)) => {
            let allocations = &mut agent().allocations;
            allocations.set_state(&block, state, 0);
            if state == State::FreePending {
                allocations.add_to_history(block);
            }
            SUCCESS
        }
        (status, _) => status,
    }
}

/// The live block that starts at `address`, if there is one. It is an error if the address is part of another.
fn live_block(address: u64) -> Result<Option<Block>, Status> {
    let owner = agent().allocations.owner(address).filter(|block| block.record.state != State::Released);
    match owner {
        Some(block) if (block.record.start, block.record.state) == (address, State::Live) => Ok(owner),
        Some(_) if is_enabled(CHECK_MEMORY) => Err(invalid_free(address)),
        _ => Ok(None),
    }
}

fn can_quarantine(block: &Block, on_host: bool) -> bool {
    let kinds: &[_] = if on_host { &[Kind::Pinned] } else { &[Kind::Device, Kind::Managed, Kind::Pooled] };
    is_enabled(CHECK_MEMORY) && kinds.contains(&block.record.kind)
}

/// The driver's own free waits for the GPU, and programs rely on that. A plain wait would invalidate a graph that
/// another thread is capturing, so a dummy allocation is freed.
fn synchronize_as_free() -> Status {
    match with_relaxed_capture(|| driver::allocate(1)) {
        // SAFETY: nothing else knows of this allocation.
        Ok(dummy) => unsafe { driver::free(Kind::Device, dummy) },
        Err(_) => driver::synchronize(),
    }
}

pub fn synchronous(call: &Call, on_host: bool) -> Status {
    let block = match live_block(call.arguments()[0]) {
        Ok(Some(block)) if can_quarantine(&block, on_host) => block,
        Ok(other) => return forward(call, other, State::Unused),
        Err(status) => return status,
    };
    let status = if block.record.kind == Kind::Pooled { SUCCESS } else { block.context.enter(synchronize_as_free) };
    if status != SUCCESS {
        return status;
    }
    let free_stack = capture_free_stack();
    agent().quarantine(&block, free_stack);
    reclaim::trim(block.record.kind);
    SUCCESS
}

pub fn stream_ordered(call: &Call, stream: Stream) -> Status {
    let block = match live_block(call.arguments()[0]) {
        Ok(Some(block)) if can_quarantine(&block, false) && !stream.is_capturing() => block,
        Ok(other) => {
            return forward(call, other, if is_enabled(CHECK_MEMORY) { State::Unused } else { State::FreePending });
        }
        Err(status) => return status,
    };
    let Some(event) = Event::after(stream) else { return forward(call, Some(block), State::Unused) };
    let (free_stack, context) = (capture_free_stack(), current_context().handle);
    let mut agent = agent();
    agent.allocations.set_state(&block, State::FreePending, free_stack);
    agent.quarantine.add_pending(context, stream, block, event);
    drop(agent);
    reclaim::trim(Kind::Pooled);
    SUCCESS
}

/// For registered and mapped memory, which cannot be quarantined since the program owns its addresses.
pub fn unregister(call: &Call, size: u64) -> Status {
    let blocks = agent().allocations.within(call.arguments()[0], size);
    let status = call.forward();
    if status == SUCCESS {
        let (free_stack, state) =
            (capture_free_stack(), if is_enabled(CHECK_MEMORY) { State::Released } else { State::Unused });
        blocks.iter().for_each(|block| agent().allocations.set_state(block, state, free_stack));
    }
    status
}
