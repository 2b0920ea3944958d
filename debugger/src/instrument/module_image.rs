//! GPU code as the program hands it to the driver.

use std::cell::OnceCell;
use std::sync::Arc;

use bytes::Bytes;
use cudap_ptx::Module;
use cudap_ptx::analysis::Outline;

use super::ptxas::Copies;
use super::{Skip, Source, Triton};
use crate::image::fatbin::{self, Entry, EntryKind};
use crate::symbols::{DebugLevel, Symbols};

/// The functions and lines of one entry of a fatbin.
pub(crate) enum Content {
    Cubin(Arc<Symbols>),
    /// For PTX, and for machine code with no lines, of which only the names are worth keeping.
    Outline(Outline, DebugLevel),
}

impl Content {
    pub fn read(entry: &Entry) -> Option<Self> {
        let bytes = entry.unpack().inspect_err(|error| tracing::warn!("{error}")).ok()?;
        if entry.kind == EntryKind::Cubin {
            let symbols = Symbols::parse(bytes).inspect_err(|error| tracing::warn!("{error}")).ok()?;
            return Some(Self::Cubin(symbols.into()));
        }
        let outline = Outline::of(&Module::parse(bytes));
        let level = if outline.files.is_empty() { DebugLevel::None } else { DebugLevel::Lines };
        Some(Self::Outline(outline, if entry.is_debug() { DebugLevel::Full } else { level }))
    }
}

/// One module or library.
pub struct ModuleImage {
    pub(crate) forms: Vec<Entry>,
    /// What the program asks of the driver's compiler, if that can be asked of ptxas too.
    pub(super) options: Option<Vec<String>>,
    /// Those that may have compiled its cubin, if that was not the toolkit's.
    pub(crate) ptxas: Copies,
    /// The Triton that has compiled it.
    pub(crate) triton: Option<Triton>,
    /// Whether it is part of one of NVIDIA's libraries.
    pub(crate) is_vendors: bool,
    /// The installed Python package that it is part of.
    pub(crate) package: Option<String>,
    /// What it can be compiled from, once that has been read.
    pub(super) source: OnceCell<Result<Arc<Source>, Skip>>,
    /// What ptxas has made of it, which tells more than PTX does.
    pub(super) compiled: OnceCell<Content>,
    content: OnceCell<Option<Content>>,
}

impl ModuleImage {
    /// Reads no more than headers. `code` is a fatbin, a cubin or PTX.
    pub fn new(code: Option<Bytes>, options: Option<Vec<String>>) -> Self {
        Self { options, ..Self::of_forms(code.as_ref().map(fatbin::forms).unwrap_or_default()) }
    }

    /// One that is loaded with no options.
    pub(crate) fn of_forms(forms: Vec<Entry>) -> Self {
        Self {
            forms,
            options: Some(Vec::new()),
            ptxas: Copies::default(),
            triton: None,
            is_vendors: false,
            package: None,
            source: OnceCell::new(),
            compiled: OnceCell::new(),
            content: OnceCell::new(),
        }
    }

    /// Whether it is compiled by the toolkit's ptxas.
    pub(crate) fn has_toolkits_ptxas(&self) -> bool {
        self.ptxas.paths.is_empty()
    }

    /// That of the form which a GPU of this architecture would run.
    pub(crate) fn content(&self, gpu: u32) -> Option<&Content> {
        let chosen = || self.content.get_or_init(|| Content::read(fatbin::chosen(&self.forms, gpu)?)).as_ref();
        self.compiled.get().or_else(chosen)
    }

    /// Whether [`ModuleImage::content`] has come to be the original's machine code.
    pub(crate) fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }
}
