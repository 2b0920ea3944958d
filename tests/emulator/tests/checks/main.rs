//! Tests of the checks, which run the programs of fixtures/checks in the emulator.

mod emulation;
mod harness;
mod init;
mod nan;
mod race;
mod sync;
