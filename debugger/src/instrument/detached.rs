//! Variants that run while the Debugger API is not attached.
//!
//! Their control blocks cannot be written then. The agent writes the first state of a new one, and for any later change
//! cudap attaches. A warp that is to stop [waits](super::wait) for that too.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use super::control_block::DeviceMemory;
use super::instrumenter::Instrumenter;
use super::loaded::{FirstState, LoadKey, Placement};
use super::passes::conditions::ProbeBlock;
use super::type_map::TypeMap;
use super::variant::Variant;
use crate::backend::GpuError;
use crate::ids::{Address, DeviceId, GridId, ModuleId, Space};

/// What the passes keep of the loaded variants, until the driver announces those again.
#[derive(Default)]
pub(super) struct Detached {
    pub states: HashMap<LoadKey, TypeMap>,
    /// Whether the code of any relies on memory that the program may free.
    pub caches_memory: bool,
}

/// Takes down writes, for the agent to make.
#[derive(Default)]
struct Writes(RefCell<Vec<(u64, Vec<u8>)>>);

impl DeviceMemory for Writes {
    fn read(&self, offset: u64, _: &mut [u8]) -> Result<(), GpuError> {
        Err(GpuError::BadAddress(Address { space: Space::Global, offset }))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.0.borrow_mut().push((address, bytes.into()));
        Ok(())
    }

    fn readable_around(&self, _: DeviceId, _: u64) -> Option<Range<u64>> {
        None
    }
}

impl Instrumenter {
    /// For a variant that has just been loaded with these variables: the bytes to write to each address before it runs.
    /// None if it cannot run without the debugger.
    pub(crate) fn start_detached(
        &mut self,
        variant: &Variant,
        variables: Vec<(String, Range<u64>)>,
        first: &FirstState,
    ) -> Option<Vec<(u64, Vec<u8>)>> {
        let (placement, mailbox, writes) =
            (Placement { variant, variables }, first.context.mailbox?, Writes::default());
        variant.control_blocks.iter().try_for_each(|name| placement.control_block(name).map(drop))?;
        let mut state = self.new_state(&placement);
        for pass in &self.passes {
            pass.set_mailbox(&mut state, Some(mailbox));
            pass.write_first_state(first, &mut state, &writes).ok()?;
        }
        self.detached.states.insert(placement.key()?, state);
        Some(writes.0.into_inner())
    }

    /// Whether a warp may ask for the debugger.
    pub(crate) fn has_detached(&self) -> bool {
        !self.detached.states.is_empty()
    }

    /// Gives each loaded variant its mailbox, or none. Says whether all that the agent has loaded have got one.
    pub(crate) fn set_mailboxes(&mut self, mailbox_of: impl Fn(ModuleId) -> Option<u64>) -> bool {
        self.modules.0.iter_mut().fold(true, |have_all, (id, loaded)| {
            let mailbox = mailbox_of(*id);
            self.passes.iter().for_each(|pass| pass.set_mailbox(&mut loaded.state, mailbox));
            have_all && (mailbox.is_some() || loaded.variant.kernel.is_none())
        })
    }

    /// Has the probes of one module let a launch pass, and with a mailbox have all others wait there. With none, ends that.
    pub(crate) fn skip_launch(&mut self, skip: Option<(ModuleId, GridId, Option<u64>)>) {
        for (module, block) in self.modules.states_mut::<ProbeBlock>() {
            let own = skip.filter(|(id, ..)| *id == module.id);
            (block.skipped, block.mailbox) = own.map_or((None, None), |(_, grid, mailbox)| (Some(grid), mailbox));
        }
    }

    /// For a Debugger API that has been detached.
    pub(crate) fn on_detach(&mut self) {
        self.detached.caches_memory = self.caches_memory();
        let loaded = std::mem::take(&mut self.modules.0).into_values();
        self.detached.states.extend(loaded.filter_map(|loaded| Some((loaded.key?, loaded.state))));
    }

    /// Has all control blocks be written again.
    pub(crate) fn forget_written(&mut self) {
        self.modules.0.values_mut().for_each(|loaded| self.passes.iter().for_each(|pass| pass.forget_written(loaded)));
    }
}
