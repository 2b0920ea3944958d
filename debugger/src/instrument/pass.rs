//! What a pass implements.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use super::control_block::DeviceMemory;
use super::loaded::{FirstState, LoadedModule, LoadedModules, Placement};
use super::manifest::Site;
use super::output::Output;
use super::ptxas::Ptxas;
use super::skip::Skip;
use super::source::Source;
use super::type_map::TypeMap;
use super::variant::Variant;
use crate::backend::live::LiveGpu;
use crate::backend::{Code, GpuError, Warp};
use crate::diagnose::Finding;
use crate::expr::filter::Filter;
use crate::ids::ImageAddr;
use crate::symbols::Symbols;
use crate::task::Task;

/// Instructions of the original that have a breakpoint, each with how many inlined calls deep that is, and the filter
/// that it is wanted for now.
pub(crate) type ProbeRequests = BTreeMap<(ImageAddr, usize), Option<Filter>>;

/// What the user wants of one module.
pub(crate) struct PassConfig<'a> {
    /// Picks kernels by their symbols.
    pub kernels: &'a dyn Fn(&str) -> bool,
    /// Gives the module's breakpoints, once its PTX has been read.
    pub probes: &'a dyn Fn(&Source) -> ProbeRequests,
    /// The symbol of the one kernel to build for. With none, the variant is of the whole module.
    pub only: Option<&'a str>,
}

/// A module that is being rewritten.
pub(crate) struct Unit<'a> {
    pub source: &'a Source,
    pub config: &'a PassConfig<'a>,
    pub ptxas: &'a Ptxas,
    pub task: &'a dyn Task,
}

impl Unit<'_> {
    /// The kernels that checks are for, as indices of the functions that `out` edits.
    pub fn selected_kernels(&self, out: &Output) -> Vec<usize> {
        let functions = out.ptx.functions().iter().enumerate();
        functions.filter(|(_, it)| it.is_kernel && (self.config.kernels)(it.name())).map(|(index, _)| index).collect()
    }
}

/// A GPU that has just been suspended.
pub(crate) struct Suspension<'a> {
    pub gpu: &'a LiveGpu,
    /// Whether the program has memory that can go away with no call.
    pub frees_later: bool,
    /// Whether injected code is to neither stop nor hold a warp from now on.
    pub disarms: bool,
}

/// A warp that a site has stopped.
pub(crate) struct Trap<'a> {
    pub warp: &'a Warp,
    pub site: Site,
    /// The site's instruction.
    pub code: Code,
}

/// What becomes of warps that have run into trap instructions.
pub(crate) enum TrapVerdict {
    /// They can go on.
    Resume,
    /// The program is to stop, and show this.
    Found(Box<Finding>),
}

/// What becomes of a warp at a breakpoint in injected code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopVerdict {
    /// It is a hit, to which the breakpoint's rule applies.
    Hit,
    /// It will run through the site again, which may now decide otherwise.
    Retry,
}

/// Something that narrows what a check can find, or that it lets pass.
pub(crate) enum Limitation<'a> {
    /// The kernel with this symbol uses memory whose bounds cannot be known.
    UnknownMemory(&'a str),
    /// A site that has been silenced is in a function with several callers.
    SharedSite,
    /// Code that is unsafe and yet no error has run. This is the sentence about it.
    Warning(String),
}

/// Whom a pass tells of what it finds.
pub(crate) trait Reporter {
    /// Whether the user wants to hear of the kernel with this symbol.
    fn is_selected(&self, kernel: &str) -> bool;

    /// Notes a finding, and says whether none like it has been reported.
    fn is_new(&mut self, finding: &Finding) -> bool;

    fn note(&mut self, limitation: Limitation);
}

/// One kind of injected code: how it is emitted, how it is found again, and what is done when it stops a warp.
///
/// A pass lives as long as a debug run. What it knows of one variant goes in [`Output::keep_plan`], and what it knows of
/// one load of that in [`LoadedModule::state`]. Only `rewrite` is required.
#[allow(unused_variables)]
pub(crate) trait Pass: Any {
    /// Whether it is a check that the user has turned on. Then every module is rewritten, and not only those that have
    /// breakpoints. A module for which that fails is tried again without the checks.
    fn is_check(&self) -> bool {
        false
    }

    /// Adds its code, if it has any for this module.
    fn rewrite(&self, unit: &Unit, out: &mut Output);

    /// Makes sure that ptxas has kept its code in a form that it can use.
    fn verify(&self, variant: &Variant, compiled: &Symbols) -> Result<(), Skip> {
        Ok(())
    }

    /// Finds its sites in any cubin.
    fn sites(&self, symbols: &Symbols) -> Vec<Site> {
        Vec::new()
    }

    /// Adds to `state` what it keeps for one load of a variant. That outlasts a detach.
    fn on_load(&self, placement: &Placement, state: &mut TypeMap) {}

    /// Writes its control block for a load that no debugger is attached to.
    fn write_first_state(
        &self,
        first: &FirstState,
        state: &mut TypeMap,
        memory: &dyn DeviceMemory,
    ) -> Result<(), GpuError> {
        Ok(())
    }

    /// Has its code [wait](super::wait) at this mailbox before it stops a warp, or with none stop it at once.
    fn set_mailbox(&self, state: &mut TypeMap, mailbox: Option<u64>) {}

    /// For a control block that others may have written: has the next `sync` write all of it.
    fn forget_written(&self, module: &mut LoadedModule) {}

    /// For a process that has executed another program. All modules are gone.
    fn on_exec(&mut self) {}

    /// Brings its control blocks up to date if the GPU stands still. Says whether the GPU has to be suspended for that.
    fn sync(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<bool, GpuError> {
        Ok(false)
    }

    /// Reads what its code has left in the control blocks, and answers.
    fn on_suspend(&mut self, suspension: &Suspension, modules: &mut LoadedModules) -> Result<(), GpuError> {
        Ok(())
    }

    /// For a GPU that is about to be resumed, while a warp stands at a breakpoint on `site`.
    fn before_resume(&mut self, gpu: &LiveGpu, site: Site, module: &mut LoadedModule) -> Result<(), GpuError> {
        Ok(())
    }

    /// Judges the warps that have run into its trap instructions, up to the first new finding. Those that it leaves
    /// must trap again when they are resumed.
    fn on_traps(
        &mut self,
        gpu: &LiveGpu,
        traps: &[&Trap],
        modules: &mut LoadedModules,
        reporter: &mut dyn Reporter,
    ) -> Result<TrapVerdict, GpuError> {
        Ok(TrapVerdict::Resume)
    }

    /// Whether it is worth asking [`Pass::on_stop`] about each of so many warps.
    fn may_retry(&self, warps: usize, modules: &LoadedModules) -> bool {
        false
    }

    /// Judges a warp that stands at a breakpoint on one of its sites.
    fn on_stop(&self, gpu: &LiveGpu, trap: &Trap, module: &LoadedModule) -> StopVerdict {
        StopVerdict::Hit
    }

    /// Whether its code relies on memory that the program may just have freed. The GPU is then suspended for `on_free`.
    fn caches_memory(&self, modules: &LoadedModules) -> bool {
        false
    }

    /// Has its code forget that memory.
    fn on_free(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<(), GpuError> {
        Ok(())
    }
}

impl dyn Pass {
    /// What a manifest knows it by.
    pub(super) fn id(&self) -> TypeId {
        (self as &dyn Any).type_id()
    }
}
