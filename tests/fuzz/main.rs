//! Seeded mutations of the fixtures, and input at the documented limits. Everything runs under memory and time limits.
//!
//! Each mutation test runs one round, with seed 1. `CUDAP_FUZZ_SECONDS` runs further seeds for that long, and
//! `CUDAP_FUZZ_SEED` sets the first seed.

mod code;
mod commands;
mod damage;
mod dumps;
mod elf;
mod host;
mod limits;
mod profiles;
mod pytorch;
mod reports;
mod requests;
mod rounds;
mod triton;
