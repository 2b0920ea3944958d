//! Seeded damage to the fixtures, and input at the stated limits. All of it runs under a cap on memory and time.
//!
//! Each test of damage runs one round, with seed 1. `CUDAP_FUZZ_SECONDS` has it go on to further seeds for that long,
//! and `CUDAP_FUZZ_SEED` gives the first.

mod code;
mod damage;
mod dumps;
mod elf;
mod host;
mod limits;
mod profiles;
mod requests;
mod rounds;
