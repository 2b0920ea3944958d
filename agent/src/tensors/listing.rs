//! Keeping the tensors in the GPU's table.
//!
//! The program frees a tensor while kernels that use it are still queued. So it leaves the table only once the kernels with
//! access checks that were launched before have ended, and the next such launch waits for that.

use std::time::Duration;

use foldhash::HashMap;

use crate::backlog;
use crate::driver::{Context, Event, Stream, with_relaxed_capture};
use crate::shared::{FOLLOW_KERNELS, Record};
use crate::state::{Agent, agent};

/// The longest that a launch waits. The kernel before it may be waiting for the program.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// How often the launches are asked about between two naps.
const SPINS: usize = 100;

/// The launches that may still be reading the table.
#[derive(Default)]
pub struct TableUsers {
    /// An event after the last of each stream. Threads' own default streams share a handle, and so have one for each launch.
    events: HashMap<(Context, Stream), Vec<Event>>,
    /// Whether a wait for them has timed out. There is no other until they have ended.
    is_stuck: bool,
}

impl TableUsers {
    pub fn forget_contexts(&mut self, destroyed: &[Context]) {
        self.events.retain(|(context, _), _| !destroyed.contains(context));
    }

    fn have_ended(&mut self) -> bool {
        self.events.retain(|_, events| {
            events.extract_if(.., |event| event.is_complete()).for_each(Event::destroy);
            !events.is_empty()
        });
        self.is_stuck &= !self.events.is_empty();
        self.events.is_empty()
    }
}

/// For a launch with access checks that has just been queued.
pub fn note_table_user(context: Context, stream: Stream) {
    if agent().tensors.records.is_empty() {
        return;
    }
    with_relaxed_capture(|| {
        let (event, users) = (context.enter(|| Event::after(stream)), &mut agent().table_users);
        let events = users.events.entry((context, stream)).or_default();
        events.extract_if(.., |old| !stream.is_per_thread() || old.is_complete()).for_each(Event::destroy);
        events.extend(event);
    });
}

/// Gives the host's copy of the table the tensors that are usable now. It may wait for the GPU.
pub fn update_table() {
    let patience = {
        let Agent { allocations, tensors, table_users, backlog, .. } = &mut *agent();
        allocations.lost_segments.drain(..).for_each(|segment| tensors.forget(segment));
        (!tensors.to_unlist.is_empty() && !table_users.is_stuck).then(|| backlog.patience().min(MAX_WAIT))
    };
    // Most kernels end sooner than a nap would.
    let has_ended = || (0..SPINS).any(|_| agent().table_users.have_ended());
    if patience.is_some_and(|patience| !backlog::poll(patience, FOLLOW_KERNELS, has_ended)) {
        agent().table_users.is_stuck = true;
    }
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
