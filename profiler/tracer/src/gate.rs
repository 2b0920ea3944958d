//! Keeps other threads from changing the GPU's memory while a launch is measured. Restoring it would undo their work.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::link::locked;

/// How long calls that are under way are waited for. One may itself wait for a call that the gate holds back.
const PATIENCE: Duration = Duration::from_secs(10);

struct Gate {
    inside: u32,
    is_closed: bool,
}

static GATE: Mutex<Gate> = Mutex::new(Gate { inside: 0, is_closed: false });
static CHANGE: Condvar = Condvar::new();

fn when_open() -> MutexGuard<'static, Gate> {
    CHANGE.wait_while(locked(&GATE), |gate| gate.is_closed).unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// A call begins. Any number may be under way together.
pub fn enter() {
    when_open().inside += 1;
}

pub fn leave() {
    let mut gate = locked(&GATE);
    gate.inside = gate.inside.saturating_sub(1);
    if gate.is_closed {
        CHANGE.notify_all();
    }
}

/// Runs `work` while no call is under way, unless one does not end.
pub fn alone<T>(work: impl FnOnce() -> T) -> Option<T> {
    let mut gate = when_open();
    gate.is_closed = true;
    let is_empty =
        CHANGE.wait_timeout_while(gate, PATIENCE, |gate| gate.inside > 0).is_ok_and(|(gate, _)| gate.inside == 0);
    let outcome = is_empty.then(work);
    locked(&GATE).is_closed = false;
    CHANGE.notify_all();
    outcome
}
