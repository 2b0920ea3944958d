//! Giving the driver instrumented variants of the modules that the program loads.

use std::rc::Rc;

use cudap_agent::shared::GROW_STACK;

use super::Inferior;
use crate::backend::GpuError;
use crate::backend::live::{CallGroup, Load};
use crate::breakpoints::{Breakpoints, TrackedImage};
use crate::control::Warning;
use crate::ids::HostThreadId;
use crate::instrument::{Instrumenter, ModuleImage, Skip, Suspension, Variant};
use crate::task::Task;

/// With this set, the driver would refuse a cubin.
const FORCE_JIT: &str = "CUDA_FORCE_PTX_JIT";

impl Inferior {
    /// Prepares what the code of `variant` needs, by calls in `thread`.
    pub(crate) fn prepare_for(&mut self, thread: HostThreadId, variant: &Variant) -> Result<(), Skip> {
        let (process, image) = (&mut self.process, &mut self.image);
        if process.getenv(thread, FORCE_JIT)?.is_some() {
            return Err(Skip::ForcedJit(FORCE_JIT));
        }
        if let Some(calls) = image.calls.as_mut().filter(|_| variant.needs.frees) {
            calls.watch(process, CallGroup::Frees)?;
        }
        let agent = image.agent.as_ref().filter(|_| variant.needs.larger_stack);
        Ok(agent.map_or(Ok(()), |agent| agent.set_options(GROW_STACK, 0))?)
    }

    /// Has the call that `thread` is making load `variant` instead.
    fn substitute(&mut self, thread: HostThreadId, load: &Load, variant: &Variant) -> Result<(), Skip> {
        self.prepare_for(thread, variant)?;
        tracing::debug!("loading a module with probes");
        let arch = variant.source.symbols.cubin().arch();
        Ok(load.replace(&mut self.process, &mut self.image.registry.image_cache, &variant.cubin, arch)?)
    }

    /// Tells `instrumenter` what it has to know of this program.
    pub(crate) fn configure(&self, instrumenter: &mut Instrumenter) {
        instrumenter.set_driver_release(self.image.link.driver_release());
        instrumenter.has_agent = self.image.agent.is_some();
        instrumenter.replaces_kernels = instrumenter.has_agent && !self.image.loads_eagerly;
    }

    /// Reads the module that is being loaded.
    fn read_module(&mut self, thread: HostThreadId, load: &Load, instrumenter: &Instrumenter) -> Rc<TrackedImage> {
        let code = load.code(&self.process, &mut self.image.registry.image_cache);
        let mut image = ModuleImage::new(code.clone(), load.options(&self.process));
        code.and_then(|code| self.note_triton(thread, &code, &mut image));
        let calls = self.image.calls.as_ref().filter(|_| instrumenter.has_checks());
        image.is_vendors = calls.is_some_and(|calls| load.is_from_nvidia_library(&self.process, &calls.symbols));
        image.package = calls.and_then(|_| load.package(&self.process));
        TrackedImage::new(image)
    }

    /// Has the driver load a variant in the place of the module that `thread` is loading, and gives that variant. If
    /// none is needed or can be used, the module loads as it is.
    pub(crate) fn instrument_load(
        &mut self,
        thread: HostThreadId,
        load: &Load,
        breakpoints: &mut Breakpoints,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, Warning> {
        let module = self.read_module(thread, load, instrumenter);
        self.configure(instrumenter);
        self.image.registry.begin_load(thread, module.clone());
        let variant = breakpoints.variant_for(&module, instrumenter, task).map_err(Warning::NotInstrumented)?;
        Ok(variant.filter(|variant| {
            self.substitute(thread, load, variant)
                .map_err(|why| Breakpoints::note_not_loaded(&module, why, instrumenter))
                .is_ok()
        }))
    }

    /// Tells the passes that the GPU has been suspended. With `disarms`, their code stops and holds no warp from now on.
    pub(crate) fn report_suspension(&self, instrumenter: &mut Instrumenter, disarms: bool) -> Result<(), GpuError> {
        let Some(gpu) = self.image.link.gpu() else { return Ok(()) };
        instrumenter.on_suspend(&Suspension { gpu, frees_later: self.image.registry.frees_later, disarms })
    }
}
