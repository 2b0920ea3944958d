//! The driver's events: contexts, modules, lazily loaded functions, launches and stops.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use cuda_debugapi_sys::{self as sys, EventKind, Plain, Queue, Status};

use super::{ImageHandle, LiveGpu};
use crate::backend::{GpuError, Module};
use crate::ids::{CodeAddr, DeviceId, GridId, ModuleId};

/// A summary of the driver's events.
#[derive(Debug, Clone, Copy, Default)]
pub struct GpuEvent {
    /// Code was loaded or unloaded, so breakpoints have to be placed again.
    pub code_changed: bool,
    /// A kernel is about to be launched.
    pub launched: bool,
    /// The GPU may have stopped, on a breakpoint or an exception.
    pub stopped: bool,
    /// All that the program had loaded before the attach has been announced.
    pub attached: bool,
    /// The driver has undone what it did for the debugger.
    pub detached: bool,
}

fn case<T: Plain>(event: &sys::Event) -> T {
    T::read(&event.cases).expect("an event has room for each of its cases")
}

impl LiveGpu {
    /// Readable when [`LiveGpu::take_events`] has something.
    pub fn notifier(&self) -> Option<BorrowedFd<'static>> {
        self.driver.notifier()
    }

    /// When the driver last had events, or the GPU was last resumed.
    pub(crate) fn silent_since(&self) -> Instant {
        self.silent_since
    }

    /// Handles the driver's queued events. The program may be blocked until [`LiveGpu::acknowledge`].
    pub fn take_events(&mut self) -> Result<GpuEvent, GpuError> {
        let mut summary = GpuEvent::default();
        if !self.driver.take_notification() {
            return Ok(summary);
        }
        self.silent_since = Instant::now();
        summary.stopped = !self.driver.announces_stops();
        for queue in [Queue::ASYNC, Queue::SYNC] {
            while let Some(event) = self.driver.next_event(queue)? {
                tracing::debug!("{}", { event.kind });
                self.unacknowledged |= queue == Queue::SYNC;
                self.take_event(&event, &mut summary)?;
            }
        }
        Ok(summary)
    }

    /// Lets the program go on from the events taken so far. Breakpoints in new code must be in place first.
    pub fn acknowledge(&mut self) -> Result<(), GpuError> {
        if std::mem::take(&mut self.unacknowledged) { self.driver.acknowledge() } else { Ok(()) }
    }

    fn take_event(&mut self, event: &sys::Event, summary: &mut GpuEvent) -> Result<(), GpuError> {
        match event.kind {
            EventKind::CTX_CREATE => {
                let created: sys::ContextChanged = case(event);
                self.contexts.insert(created.context, DeviceId(created.dev));
            }
            EventKind::CTX_DESTROY => {
                let context = case::<sys::ContextChanged>(event).context;
                let modules: Vec<_> =
                    self.images.iter().filter(|(_, image)| image.context == context).map(|(id, _)| *id).collect();
                modules.into_iter().for_each(|module| self.unload(module));
                self.contexts.remove(&context);
                summary.code_changed = true;
            }
            EventKind::ELF_IMAGE_LOADED => {
                let sys::ImageLoaded { dev, context, module, size, handle, properties } = case(event);
                let (id, is_driver) = (ModuleId(module), properties & sys::ImageProperty::SYSTEM.0 != 0);
                self.modules.insert(id, Module::new(id, DeviceId(dev), is_driver));
                self.images.insert(id, ImageHandle { handle, size, context, functions_seen: 0 });
                summary.code_changed |= !is_driver;
            }
            EventKind::ELF_IMAGE_UNLOADED => {
                self.unload(ModuleId(case::<sys::ImageUnloaded>(event).module));
                summary.code_changed = true;
            }
            EventKind::FUNCTIONS_LOADED => {
                self.functions_loaded(case(event))?;
                summary.code_changed = true;
            }
            EventKind::KERNEL_READY => {
                let launch: sys::KernelReady = case(event);
                let kernel = (DeviceId(launch.dev), CodeAddr(launch.functionEntry));
                self.launches.note(&self.driver, kernel, GridId(launch.gridId))?;
                summary.launched = true;
            }
            EventKind::ALL_DEVICES_SUSPENDED => summary.stopped = true,
            EventKind::ATTACH_COMPLETE => {
                self.launches.note_attached();
                summary.attached = true;
            }
            EventKind::DETACH_COMPLETE => summary.detached = true,
            EventKind::INTERNAL_ERROR => {
                let status = Status(case::<sys::InternalError>(event).errorType);
                return Err(GpuError::refused("its own work", status));
            }
            _ => {}
        }
        Ok(())
    }

    fn functions_loaded(&mut self, event: sys::FunctionsLoaded) -> Result<(), GpuError> {
        let id = ModuleId(event.module);
        let Some((module, image)) = self.modules.get(&id).zip(self.images.get_mut(&id)) else { return Ok(()) };
        let new = event.count.saturating_sub(image.functions_seen);
        if new > 0 {
            for function in self.driver.loaded_functions(module.device, image.handle, image.functions_seen, new)? {
                module.place(function.sectionIndex as u32, CodeAddr(function.address));
            }
            image.functions_seen = event.count;
        }
        Ok(())
    }

    fn unload(&mut self, id: ModuleId) {
        // The next module may get the same addresses, so the driver must be told to drop these breakpoints.
        for ((device, at), _) in self.planted.extract_if(.., |_, module| *module == id) {
            if let Err(error) = self.driver.unset_breakpoint(device, at) {
                tracing::debug!("in an unloaded module: {error}");
            }
        }
        self.modules.remove(&id);
        self.images.remove(&id);
    }
}
