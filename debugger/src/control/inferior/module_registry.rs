//! The modules that the program has loaded, and the kernels that it has launched.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use crate::backend::live::{ImageCache, KernelQuery, LiveGpu};
use crate::breakpoints::{Breakpoints, TrackedImage};
use crate::ids::{HostThreadId, LibraryHandle, SiteId};
use crate::instrument::passes::conditions::Setting;
use crate::instrument::{ModuleImage, Variant};

/// A variant that a thread has been told to launch, and may go on to load.
pub struct PendingVariant {
    pub variant: Rc<Variant>,
    pub settings: BTreeMap<SiteId, Setting>,
    /// Where the variables are that it shares, once the agent has said so.
    pub imports: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct ModuleRegistry {
    pub image_cache: ImageCache,
    /// Whether memory can be freed with no driver call, so that probes must ask about it in each launch.
    pub frees_later: bool,
    pub pending: HashMap<HostThreadId, PendingVariant>,
    loading: HashMap<HostThreadId, Rc<TrackedImage>>,
    loaded: HashMap<LibraryHandle, Rc<TrackedImage>>,
    /// The symbols of the kernels that have been launched, by the handle of their code.
    kernels: HashMap<LibraryHandle, HashSet<String>>,
}

impl ModuleRegistry {
    /// Whether the program has come to launch a kernel. Before that it may be creating its context, and a debugger that
    /// attaches meanwhile gets no event for that context.
    pub fn has_kernels(&self) -> bool {
        !self.kernels.is_empty()
    }

    pub fn begin_load(&mut self, thread: HostThreadId, image: Rc<TrackedImage>) {
        self.loading.insert(thread, image);
    }

    /// `handle` is None if the load has failed.
    pub(crate) fn end_load(&mut self, thread: HostThreadId, handle: Option<LibraryHandle>) {
        if let Some((image, handle)) = self.loading.remove(&thread).zip(handle) {
            self.loaded.insert(handle, image);
            self.kernels.entry(handle).and_modify(HashSet::clear);
        }
    }

    pub(crate) fn has_code(&self, handle: LibraryHandle) -> bool {
        self.loaded.contains_key(&handle)
    }

    /// Notes a kernel, and gives its code. What was loaded before cudap came is fetched from `gpu`.
    pub(crate) fn add_kernel(&mut self, query: &KernelQuery, gpu: Option<&LiveGpu>) -> Option<Rc<TrackedImage>> {
        self.kernels.entry(query.owner).or_default().insert(query.name.clone());
        if let Entry::Vacant(entry) = self.loaded.entry(query.owner) {
            let cubin = gpu?.original_image(query.module).inspect_err(|error| tracing::debug!("{error}")).ok()?;
            entry.insert(TrackedImage::new(ModuleImage::new(Some(cubin), Some(Vec::new()))));
        }
        self.loaded.get(&query.owner).cloned()
    }

    /// Whether a breakpoint may hit in a kernel that the program has launched.
    pub(crate) fn may_hit(&self, breakpoints: &Breakpoints) -> bool {
        let image = |handle| self.loaded.get(handle).map(|image| &**image);
        self.kernels
            .iter()
            .any(|(handle, names)| names.iter().any(|it| breakpoints.may_hit_in(image(handle), Some(it))))
    }
}
