//! The variants that are on the GPU.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::control_block::ControlBlock;
use super::manifest::Manifest;
use super::passes::conditions::Setting;
use super::type_map::TypeMap;
use super::variant::Variant;
use crate::backend::{ContextAddresses, Module};
use crate::ids::{ModuleId, SiteId};
use crate::symbols::Symbols;

/// One load of a variant.
pub(crate) struct LoadedModule {
    pub module: Rc<Module>,
    /// Those of its image as the driver has relocated it.
    pub symbols: Arc<Symbols>,
    pub variant: Rc<Variant>,
    /// What the passes keep for it.
    pub state: TypeMap,
    pub(super) key: Option<LoadKey>,
    pub(super) manifest: OnceCell<Manifest>,
}

/// Where one load of a variant has its variables.
pub(crate) struct Placement<'a> {
    pub variant: &'a Variant,
    /// Those in global memory, its own and those that it shares.
    pub variables: Vec<(String, Range<u64>)>,
}

impl Placement<'_> {
    /// The control block that was declared under `name`.
    pub(super) fn control_block(&self, name: &str) -> Option<ControlBlock> {
        let found = self.variables.iter().find(|(own, _)| own.starts_with(name));
        found.map(|(_, range)| ControlBlock { address: range.start })
    }

    /// What tells it from every other load.
    pub(super) fn key(&self) -> Option<LoadKey> {
        Some((self.variant.hash.clone(), self.control_block(self.variant.control_blocks.first()?)?.address))
    }
}

/// The hash of a variant, and the address of its first control block.
pub(super) type LoadKey = (String, u64);

/// How a variant is to start when no debugger is attached.
pub(crate) struct FirstState {
    /// What each probe is to let through.
    pub settings: BTreeMap<SiteId, Setting>,
    pub context: ContextAddresses,
}

/// Whether a module's control blocks exist. They do once any of its code has been loaded.
pub(super) fn is_resident(module: &Module) -> bool {
    !module.section_starts().is_empty()
}

/// All of them, by the driver's handles.
#[derive(Default)]
pub(crate) struct LoadedModules(pub(super) BTreeMap<ModuleId, LoadedModule>);

impl LoadedModules {
    /// The state of type `T` in one module.
    pub(crate) fn state_mut<T: 'static>(&mut self, module: ModuleId) -> Option<&mut T> {
        self.0.get_mut(&module)?.state.get_mut()
    }

    /// That state in each module that has it.
    pub fn states<T: 'static>(&self) -> impl Iterator<Item = (&Module, &T)> {
        self.0.values().filter_map(|loaded| Some((&*loaded.module, loaded.state.get()?)))
    }

    pub fn states_mut<T: 'static>(&mut self) -> impl Iterator<Item = (&Module, &mut T)> {
        self.0.values_mut().filter_map(|loaded| Some((&*loaded.module, loaded.state.get_mut()?)))
    }

    pub fn variant(&self, module: ModuleId) -> Option<&Rc<Variant>> {
        self.0.get(&module).map(|loaded| &loaded.variant)
    }
}
