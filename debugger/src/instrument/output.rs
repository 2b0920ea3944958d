//! What the passes make of one module, until it is compiled.

use std::sync::Arc;

use cudap_ptx::{Loc, Module, Rewriter};

use super::extract::Extract;
use super::type_map::TypeMap;
use super::variant::Needs;
use crate::ids::{ImageAddr, SiteId};
use crate::symbols::{MARKER_FILE, MARKER_LINES};

/// Adds a line to a `String`.
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{
        use std::fmt::Write as _;
        writeln!($text, $($format)*).expect("a string takes all")
    }};
}
pub(super) use put;

/// The edits of all passes, and what they say about them.
pub(crate) struct Output<'a> {
    /// The module that is edited: the source's own, or that of the extract.
    pub ptx: &'a Module,
    /// The part of the source that a variant of one kernel is made of.
    pub extract: Option<&'a Extract>,
    pub rewriter: Rewriter<'a>,
    pub needs: Needs,
    /// What a pass asks of one that runs after it.
    pub requests: TypeMap,
    /// Instructions of the original before which code was put. The kernels that reach one get a cap on their registers.
    pub changed: Vec<ImageAddr>,
    /// Whether every kernel is to get that cap.
    pub changes_all_kernels: bool,
    /// How many more registers that cap allows, as long as any block still fits.
    pub spare_registers: u32,
    /// Whether a pass has added code whose [`YIELD`s](super::yields) are to be taken out.
    pub has_needless_yields: bool,
    /// Whether the variant is to be used even if it may round differently.
    pub accepts_rounding: bool,
    pub(super) control_blocks: Vec<&'static str>,
    pub(super) plans: TypeMap,
    /// The number of the made-up file of the routines. Those of the sites follow.
    first_marker: u64,
    /// The line after the last `.file` directive.
    after_files: Option<usize>,
}

impl<'a> Output<'a> {
    pub(super) fn new(whole: &'a Module, extract: Option<&'a Extract>) -> Self {
        let ptx = extract.map_or(whole, |extract| &extract.ptx);
        let mut out = Self {
            rewriter: Rewriter::new(ptx),
            needs: Needs::default(),
            requests: TypeMap::default(),
            changed: Vec::new(),
            changes_all_kernels: false,
            spare_registers: 0,
            has_needless_yields: false,
            accepts_rounding: false,
            control_blocks: Vec::new(),
            plans: TypeMap::default(),
            ptx,
            extract,
            first_marker: ptx.files().map(|(_, file)| u64::from(file.number)).max().unwrap_or(0) + 1,
            after_files: ptx.files().next_back().map(|(line, _)| line + 1),
        };
        out.add_file(out.first_marker, &format!("/{MARKER_FILE}"));
        out
    }

    /// The line of [`Output::ptx`] that a line of the source's PTX has become. None if it has been left out.
    pub(crate) fn line(&self, original: usize) -> Option<usize> {
        self.extract.map_or(Some(original), |extract| extract.line(original))
    }

    fn add_file(&mut self, number: u64, path: &str) {
        if let Some(line) = self.after_files {
            self.rewriter.insert_lines(line, format!(".file {number} \"{path}\"\n"));
        }
    }

    /// The `.loc` that marks a function as injected. It is empty in a module with no source lines.
    pub(crate) fn routine_loc(&self) -> String {
        self.after_files.map(|_| format!(".loc {} {MARKER_LINES} 0", self.first_marker)).unwrap_or_default()
    }

    /// The line that marks the code after it as that of `site`, which stands at the source line of `loc`. The code has
    /// to end with the `.loc` that held before it.
    pub(crate) fn mark_site(&mut self, site: SiteId, loc: Loc) -> String {
        let (number, path) = (self.first_marker + 1 + u64::from(site.0), self.ptx.file_path(loc.file).unwrap_or(""));
        self.add_file(number, &format!("{path}/{MARKER_FILE}{site}"));
        format!(".loc {number} {} {}\n", loc.line % MARKER_LINES + MARKER_LINES, loc.rest)
    }

    /// Declares a control block. Wherever injected code has `name`, that gets an ending which no other variant has.
    pub(crate) fn declare_control_block(&mut self, name: &'static str, size: u64) {
        self.control_blocks.push(name);
        self.rewriter.declare(format!(".global .align 32 .b8 {name}[{size}];\n"));
    }

    /// Keeps what a pass has to know of its edits later, for [`Variant::plan`](super::Variant::plan).
    pub(crate) fn keep_plan<T: 'static>(&mut self, plan: T) {
        self.plans.insert(Arc::new(plan));
    }
}
