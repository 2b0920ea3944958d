//! cudap as two processes.
//!
//! A debugger that is killed leaves its traps in the program, which dies of the next one. So the process that the user
//! has started, the *supervisor*, only starts an *engine*, relays signals to it and exits as it does. The engine owns
//! ptrace and the Debugger API. When the supervisor is gone, the engine detaches from the program cleanly.

mod deputy;
mod engine;
mod job;
mod relay;
mod signals;
mod supervise;

pub use deputy::{DEPUTY_COMMAND, Deputy, is_deputy, serve_as_deputy};
pub use engine::{ENGINE_NAME, Notice, Supervisor, arguments, engine_command, is_engine};
pub use job::Job;
pub use relay::Received;
pub use signals::{exit_by_signal, restore_signals, restore_signals_in};
pub use supervise::{Group, supervise};
