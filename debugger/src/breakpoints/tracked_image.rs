//! Whether any breakpoint is for the code that the program hands to the driver. No debugger need be attached.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::resolve::{self, Resolution};
use super::variants::ProbeShapes;
use super::{Breakpoint, Breakpoints, Request};
use crate::ids::BreakpointId;
use crate::instrument::{Built, Content, ModuleImage, Wanted};

/// A module or library, with what is known of the breakpoints in it.
pub struct TrackedImage {
    pub(crate) image: ModuleImage,
    /// What came of it, if it was instrumented as a whole when it loaded.
    pub(super) whole: RefCell<Option<Built>>,
    /// For each kernel: the probes that it was last instrumented for, and what came of that.
    pub(super) kernels: RefCell<HashMap<String, (ProbeShapes, Built)>>,
    /// The kernels whose compilation has been started in the background.
    pub(super) started: RefCell<HashSet<String>>,
    /// For a Triton kernel: what it has been lowered to for some breakpoints, unless that has failed.
    pub(super) lowered: RefCell<HashMap<Vec<Wanted>, Option<Rc<Self>>>>,
    /// Where each breakpoint binds in it, before and after it was compiled. Each kernel asks again.
    resolutions: RefCell<HashMap<(BreakpointId, bool), Resolution>>,
}

impl TrackedImage {
    /// One of which nothing is known yet.
    pub fn new(image: ModuleImage) -> Rc<Self> {
        let (whole, kernels, started, lowered, resolutions) = Default::default();
        Rc::new(Self { image, whole, kernels, started, lowered, resolutions })
    }
}

impl Breakpoints {
    /// The architecture of the program's GPUs, if they all have the same.
    pub(super) fn only_gpu(&self) -> Option<u32> {
        self.gpus.first().copied().filter(|first| self.gpus.iter().all(|gpu| gpu == first))
    }

    /// Whether a breakpoint may hit in the kernel `name` of a module. Where either is not known, it may.
    pub fn may_hit_in(&self, module: Option<&TrackedImage>, name: Option<&str>) -> bool {
        !self.hitting(module, name).is_empty()
    }

    /// Whether some breakpoint is in the module, but only in other kernels than `name`.
    pub(crate) fn may_hit_beside(&self, module: Option<&TrackedImage>, name: &str) -> bool {
        self.hitting(module, None).len() > self.hitting(module, Some(name)).len()
    }

    /// The breakpoints that may hit in it.
    pub(super) fn hitting(&self, module: Option<&TrackedImage>, name: Option<&str>) -> Vec<&Breakpoint> {
        let content = || module.filter(|_| !self.all.is_empty())?.image.content(self.only_gpu()?);
        let launches_others =
            || matches!(content(), Some(Content::Cubin(symbols)) if symbols.cubin().launches_kernels());
        if name.is_some_and(|name| !self.kernels.has(name)) && !launches_others() {
            return Vec::new();
        }
        let may_hit = |breakpoint: &&Breakpoint| {
            let content = content().filter(|_| {
                matches!(breakpoint.request, Request::Line { .. } | Request::Function(_) | Request::Callbacks)
            });
            let resolve = |(module, content): (&TrackedImage, &Content)| {
                let (key, mut known) = ((breakpoint.id, module.image.is_compiled()), module.resolutions.borrow_mut());
                known
                    .entry(key)
                    .or_insert_with(|| resolve::in_content(&breakpoint.request, content, &self.sources))
                    .clone()
            };
            let binding = match module.zip(content).map(resolve) {
                Some(Resolution::Bound(binding)) => binding,
                other => return other.is_none(),
            };
            let Some(symbols) = &binding.symbols else { return true };
            let kernel = name.and_then(|name| symbols.cubin().kernel_named(name));
            let sites = binding.sites_in(&self.kernels).map(|site| site.at);
            symbols.cubin().launches_kernels() || kernel.is_none_or(|kernel| symbols.reaches(kernel.range.start, sites))
        };
        self.all.iter().filter(|breakpoint| !breakpoint.is_on_data()).filter(may_hit).collect()
    }
}
