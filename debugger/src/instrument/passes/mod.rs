//! The passes.
//!
//! To add one, make a folder here with a type that implements `Pass`, and list it in `all`. Its `rewrite` reads the
//! PTX with the analyses of [`cudap_ptx`], adds its edits and declares its control block. Its `sites` finds its stops
//! and traps again in the cubin, and `on_traps` judges the warps there. A check is turned on through
//! `Instrumenter::pass_mut`. The tests in `tests/` run its code in the PTX interpreter.

pub mod access_checks;
pub(super) mod checks;
pub mod conditions;
pub mod data_breakpoints;
pub mod memcheck;
#[cfg(test)]
pub(crate) mod tests;

use super::pass::Pass;

/// Every pass, in the order in which they rewrite a module. One that serves the requests of others comes after them.
pub(super) fn all() -> Vec<Box<dyn Pass>> {
    vec![
        Box::new(conditions::Conditions),
        Box::new(checks::KernelChecks::default()),
        Box::new(memcheck::Memcheck::default()),
        Box::new(data_breakpoints::DataBreakpoints::default()),
        Box::new(access_checks::AccessChecks::default()),
    ]
}
