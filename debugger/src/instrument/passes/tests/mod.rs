//! The passes' code is run in the PTX interpreter, on fixtures/programs/instrumented.cu, with its control blocks
//! written as they are for a GPU. What ptxas makes of that code is tested in tests/instrumenting.

mod calls;
mod captures;
mod checks;
mod combined;
mod conditions;
mod data_breakpoints;
pub(crate) mod fake_gpu;
mod memcheck;
mod names;
mod one_kernel;
pub(crate) mod programs;
mod recording;
pub(crate) mod simulation;
