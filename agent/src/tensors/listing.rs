//! Keeping the tensors in the GPU's table.
//!
//! The program frees a tensor while kernels that use it are still queued. So it leaves the table only once the kernels with
//! access checks that were launched before have ended, and the next such launch waits for that.

use std::time::Duration;

use crate::driver::{Context, Stream};
use crate::in_flight;
use crate::shared::Record;
use crate::state::{Agent, agent};

/// The longest that a launch waits. The kernel before it may be waiting for the program.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// For a launch with access checks that has just been queued.
pub fn note_table_user(context: Context, stream: Stream) {
    if !agent().tensors.records.is_empty() {
        in_flight::note(context, stream, |agent| Some(&mut agent.table_users));
    }
}

/// Gives the host's copy of the table the tensors that are usable now. It may wait for the GPU.
pub fn update_table() {
    let patience = {
        let Agent { allocations, tensors, backlog, .. } = &mut *agent();
        allocations.lost_segments.drain(..).for_each(|segment| tensors.forget(segment));
        (!tensors.to_unlist.is_empty()).then(|| backlog.patience().min(MAX_WAIT))
    };
    patience.into_iter().for_each(|patience| _ = in_flight::await_end(patience, |agent| Some(&mut agent.table_users)));
    let Agent { allocations, tensors, table_users, .. } = &mut *agent();
    if !tensors.to_unlist.is_empty() && table_users.have_ended() {
        for (index, keeps_record) in std::mem::take(&mut tensors.to_unlist) {
            allocations.table.remove(tensors.records[index as usize].record.range());
            tensors.change(index, |tensor| tensor.record.flags &= !Record::LISTED);
            tensors.discard(index, keeps_record);
        }
    }
    for index in std::mem::take(&mut tensors.to_list) {
        allocations.table.add(tensors.records[index as usize].record.range());
        tensors.change(index, |tensor| tensor.record.flags |= Record::LISTED);
    }
}
