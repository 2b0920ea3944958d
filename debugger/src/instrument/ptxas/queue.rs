//! Limiting how many compilations run in the background at once.

use std::collections::VecDeque;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

/// A place in a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(u64);

#[derive(Default)]
struct State {
    waiting: VecDeque<Ticket>,
    running: usize,
    issued: u64,
}

/// Work that takes turns, in the order in which it has come.
pub(super) struct Queue {
    limit: usize,
    state: Mutex<State>,
    changed: Condvar,
}

/// Work that is running. Dropping it lets the next start.
pub(super) struct Turn<'a>(&'a Queue);

impl Queue {
    fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default(), changed: Condvar::new() }
    }

    /// The one of this process, with a turn for each processor.
    pub fn shared() -> &'static Self {
        static QUEUE: LazyLock<Queue> =
            LazyLock::new(|| Queue::new(std::thread::available_parallelism().map_or(1, usize::from)));
        &QUEUE
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_all();
        result
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the last place.
    pub fn join(&self) -> Ticket {
        let mut state = self.state();
        let ticket = Ticket(state.issued);
        state.issued += 1;
        state.waiting.push_back(ticket);
        ticket
    }

    /// Gives up a place, so that its work waits no longer.
    pub fn leave(&self, ticket: Ticket) {
        self.change(|state| state.waiting.retain(|other| *other != ticket));
    }

    /// Waits for the turn of `ticket`, or until it has left.
    pub fn wait(&self, ticket: Ticket) -> Turn<'_> {
        let must_wait = |state: &mut State| {
            let place = state.waiting.iter().position(|other| *other == ticket);
            place.is_some_and(|place| state.running + place >= self.limit)
        };
        let mut state = self.changed.wait_while(self.state(), must_wait).unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|other| *other != ticket);
        state.running += 1;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.running -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn work_waits_for_its_turn_unless_it_leaves() {
        let (queue, (report, reports)) = (&Queue::new(1), mpsc::channel());
        let [first, second, third] = [(); 3].map(|()| queue.join());
        std::thread::scope(|scope| {
            let turn = queue.wait(first);
            for (name, ticket) in [("second", second), ("third", third)] {
                let report = report.clone();
                scope.spawn(move || (queue.wait(ticket), report.send(name)).1);
            }
            assert!(reports.recv_timeout(Duration::from_millis(50)).is_err());
            queue.leave(third);
            assert_eq!(reports.recv(), Ok("third"));
            drop(turn);
            assert_eq!(reports.recv(), Ok("second"));
        });
    }
}
