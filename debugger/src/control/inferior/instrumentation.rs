//! Giving the driver instrumented variants of the modules that the program loads.

use std::rc::Rc;

use cudap_agent::shared::GROW_STACK;

use super::Inferior;
use crate::backend::GpuError;
use crate::backend::host::HostError;
use crate::backend::live::{CallGroup, Load};
use crate::breakpoints::{Breakpoints, TrackedImage};
use crate::control::Warning;
use crate::ids::HostThreadId;
use crate::instrument::{Instrumenter, ModuleImage, Skip, Suspension, Variant};
use crate::task::Task;

/// With this set, the driver would refuse a cubin.
const FORCE_JIT: &str = "CUDA_FORCE_PTX_JIT";

impl Inferior {
    /// Has the call that `thread` is making load `variant` instead, and prepares what its code needs.
    fn substitute(&mut self, thread: HostThreadId, load: &Load, variant: &Variant) -> Result<(), Skip> {
        let (process, image) = (&mut self.process, &mut self.image);
        let failed = |error: HostError| Skip::NotReplaced(error.into());
        if process.getenv(thread, FORCE_JIT).map_err(failed)?.is_some() {
            return Err(Skip::ForcedJit(FORCE_JIT));
        }
        if let Some(calls) = image.calls.as_mut().filter(|_| variant.needs.frees) {
            calls.watch(process, CallGroup::Frees).map_err(failed)?;
        }
        if let Some(heap) = image.heap.as_ref().filter(|_| variant.needs.larger_stack) {
            heap.enable(GROW_STACK).map_err(failed)?;
        }
        tracing::debug!("loading a module with probes");
        let arch = variant.source.symbols.cubin().arch();
        load.replace(process, &mut image.registry.image_cache, &variant.cubin, arch).map_err(failed)
    }

    /// Reads the module that is being loaded.
    fn read_module(
        &mut self,
        load: &Load,
        breakpoints: &mut Breakpoints,
        instrumenter: &Instrumenter,
    ) -> Rc<TrackedImage> {
        let code = load.code(&self.process, &mut self.image.registry.image_cache);
        let wanted = code.as_ref().filter(|_| breakpoints.may_want_ptx(instrumenter));
        let ptxas = wanted.and_then(|code| self.tritons_ptxas(code));
        let mut image = ModuleImage::new(code, load.options(&self.process));
        image.use_ptxas(ptxas);
        let calls = self.image.calls.as_ref().filter(|_| instrumenter.has_checks());
        image.is_vendors = calls.is_some_and(|calls| load.is_from_nvidia_library(&self.process, &calls.symbols));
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
        let module = self.read_module(load, breakpoints, instrumenter);
        instrumenter.set_driver_release(self.image.link.driver_release());
        if self.image.link.is_deferred() {
            self.image.registry.begin_load(thread, module.clone());
        }
        let variant = breakpoints.variant_for(&module, instrumenter, task).map_err(Warning::NotInstrumented)?;
        Ok(variant.filter(|variant| {
            self.substitute(thread, load, variant)
                .map_err(|why| instrumenter.note_not_loaded(&module.image, why))
                .is_ok()
        }))
    }

    /// Tells the passes that the GPU has been suspended. With `disarms`, their code stops and holds no warp from now on.
    pub(crate) fn report_suspension(&self, instrumenter: &mut Instrumenter, disarms: bool) -> Result<(), GpuError> {
        let Some(gpu) = self.image.link.gpu() else { return Ok(()) };
        instrumenter.on_suspend(&Suspension { gpu, frees_later: self.image.registry.frees_later, disarms })
    }
}
