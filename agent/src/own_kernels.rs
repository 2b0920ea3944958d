//! The agent's own kernels, which it launches in the program's streams.

use std::ffi::CStr;

use crate::directory::expecting_failure;
use crate::driver::module::{Function, Module};
use crate::driver::{Context, with_relaxed_capture};
use crate::state::agent;
use crate::{backlog, contexts};

/// The name of one, and what gives its PTX.
pub struct Source(pub &'static CStr, pub fn() -> String);

/// One in one context.
#[derive(Clone, Copy)]
pub struct OwnKernel {
    pub function: Function,
    /// Where it has the mailbox.
    pub mailbox: u64,
    /// Whether the program has no other context.
    pub is_alone: bool,
}

/// Whether `function` is one, in any context.
pub fn is_own_kernel(function: u64) -> bool {
    let agent = agent();
    agent.contexts.all.iter().flat_map(|it| &it.own_kernels).any(|(_, own)| own.is_some_and(|it| it.raw() == function))
}

impl Source {
    /// Loads the kernel, unless other kernels keep it from that for now.
    fn load(&self, context: Context) {
        if backlog::await_idle(context) {
            contexts::map_mailbox(context);
            let text = (self.1() + "\0").leak();
            // SAFETY: the text ends in a zero, and stays.
            let module = expecting_failure(|| unsafe { Module::load(text.as_ptr().expose_provenance() as u64) });
            let kernel = module.and_then(|module| module.function(self.0)).ok();
            agent().contexts.get_mut(context).into_iter().for_each(|state| state.own_kernels.push((self.0, kernel)));
        }
    }

    /// The kernel in `context`. It is loaded first if need be, which a capture rules out.
    pub fn kernel(&self, context: Context, is_captured: bool) -> Option<OwnKernel> {
        let known = || {
            let contexts = &mut agent().contexts;
            let is_alone = contexts.all.len() == 1;
            let state = contexts.get_mut(context)?;
            Some((state.own_kernels.iter().find(|(name, _)| *name == self.0).map(|it| it.1), state.mailbox, is_alone))
        };
        let (mut function, mut mailbox, is_alone) = known()?;
        if function.is_none() && !is_captured {
            context.enter(|| with_relaxed_capture(|| self.load(context)));
            (function, mailbox, _) = known()?;
        }
        Some(OwnKernel { function: function.flatten()?, mailbox: mailbox?, is_alone })
    }

    /// Checks that ptxas accepts it for old and new GPUs.
    #[cfg(test)]
    pub fn assert_valid(&self) {
        for arch in ["-arch=sm_75", "-arch=sm_120"] {
            let arguments = [arch, "-o", "/dev/null", "--input-as-string", &self.1()];
            assert!(std::process::Command::new("ptxas").args(arguments).status().unwrap().success());
        }
    }
}
