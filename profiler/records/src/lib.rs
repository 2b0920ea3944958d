//! What the tracer in a profiled program and the collector in cudap say to each other, and what a profile stores.
//!
//! All are Protocol Buffers. Times are nanoseconds of `CLOCK_BOOTTIME`, which is Perfetto's own clock.

mod stored;
mod talk;

pub use prost::Message;
pub use stored::*;
pub use talk::*;
