//! A stand-in for the CUDA runtime, which runs a program's kernels in the interpreter of `cudap_ptx`, with the checks of
//! `cudap_checks` added.
//!
//! The program is built with `nvcc -cudart shared --no-compress`, with PTX and without `-rdc`, and is started with this
//! library in `LD_PRELOAD`. [`settings`] lists what the environment sets, and [`log`] what is written. Each launch has ended
//! when its call returns. Threads take turns, and each access is seen by all at once.

mod error;
mod gpu;
mod grid;
mod init_shadow;
mod loading;
pub mod log;
mod machine;
mod memory;
mod runtime;
mod services;
pub mod settings;
mod shadow;
