//! The agent: a small library that cudap loads into the program as it starts CUDA.
//!
//! cudap redirects the driver's [`FUNCTIONS`] to it. It keeps a record of each allocation, which cudap reads from
//! outside. For the memory checker it also adds a redzone after each allocation, quarantines freed memory, checks frees
//! and copies, and updates the GPU's [`table`] before a launch. None of that stops the program or the GPU.
//! It records the stack of each launch, and launches the instrumented variant of a kernel in its place if cudap has
//! one. In a Python program its stacks have the Python frames too. cudap also redirects some functions of PyTorch, CuPy and JAX
//! to it (`frameworks`), by which it knows each tensor, and it looks for NaNs in the results of PyTorch's `operations`.
//! It keeps the shadow memory of the checks that need that (`shadow`).
//!
//! A call enters in `exports`, which passes it to one of the `handlers`.

mod allocations;
mod backlog;
mod call;
mod canaries;
pub mod captures;
mod contexts;
mod directory;
mod driver;
mod exports;
mod frameworks;
mod functions;
mod graphs;
mod handlers;
mod in_flight;
mod interner;
mod kernels;
pub mod launch_log;
pub mod mailbox;
mod operations;
mod output;
mod own_kernels;
mod prefetch;
mod python;
mod quarantine;
mod reclaim;
mod record;
pub mod ring;
mod shadow;
pub mod shadow_header;
pub mod shared;
mod stacks;
mod state;
pub mod table;
mod tag;
mod tensors;
mod unwind;
pub mod unwritten;
mod variants;

pub use functions::{FUNCTIONS, Function, Purpose};
