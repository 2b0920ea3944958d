//! The debug information of an image: lines, functions, scopes, types, locations and call frames.
//!
//! Each table is parsed on first use. A damaged table yields what precedes the damage.

mod activation;
mod call_frames;
mod call_graph;
mod dummy_threads;
mod dwarf;
mod entrances;
mod functions;
mod globals;
pub mod host;
mod injected;
mod kernels;
pub mod libraries;
mod lines;
mod location;
mod location_expression;
pub mod names;
mod no_variables;
mod parameter_names;
mod passing;
mod polling;
mod producer;
mod ptx_lines;
mod ptx_location;
mod ptx_program;
mod reader;
mod register_map;
mod results;
mod revisits;
mod scopes;
mod short_names;
mod source_code;
mod sources;
mod split;
mod templates;
mod triton;
mod types;
mod variables;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use activation::Activation;
pub use call_graph::CallGraph;
pub use dummy_threads::NullThread;
pub(crate) use dummy_threads::UnknownThread;
pub use entrances::LineFlow;
pub use functions::Signature;
pub use host::Macro;
pub(crate) use injected::{INJECTED_ROUTINE, MARKER_FILE, MARKER_LINES};
pub use kernels::KernelFilter;
pub(crate) use lines::{LineProgram, LineTableRow, normalize};
pub use lines::{LineTable, SourceFile, SourceLine};
pub use location::{Buffer, Location, Piece, Slot, ThreadContext, Unavailable};
pub use no_variables::NoVariables;
pub(crate) use no_variables::PYTHON_VARIABLES;
pub(crate) use passing::Passing;
pub use producer::Producer;
pub use ptx_location::PtxLocation;
pub use results::{FunctionResult, UnknownResult};
pub use short_names::short_name;
pub use sources::{InvalidMapping, SearchError, SourceLocation, SourceMap, Workspace, modified_seconds};
pub(crate) use sources::{is_resized, shifted};
pub(crate) use triton::{CachedKernel, FOLDER_VARIABLES, Home, Point, Points, Registers, Stored};
pub use triton::{NotCached, add_cache_folders};
pub(crate) use types::DISCRIMINATOR;
pub use types::{Class, Member, Narrow, Pointee, Scalar, TemplateArgument, Type, TypeKind};
pub(crate) use variables::CLOSURE;
pub use variables::{Storage, Variable, distinct_names};

use crate::ids::ImageAddr;
use crate::image::{Cubin, ImageError};
use call_frames::CallFrames;
use register_map::RegisterMap;
use scopes::Scopes;

/// How much debug information a module was built with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DebugLevel {
    /// Function names only.
    None,
    /// `-lineinfo`: lines, but no variables.
    Lines,
    /// `-G`: everything.
    Full,
}

/// One level of an instruction's inline stack: the physical function, or a function inlined into it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InlineFrame {
    /// The function's mangled name.
    pub function: Arc<str>,
    /// Distinguishes the inlined instances of a function at the same depth.
    pub copy: u64,
    /// The current line in this function. For all but the innermost level, it is the line of the inlined call.
    pub source: Option<SourceLine>,
}

impl InlineFrame {
    /// Whether it is at a line of the user's own code, and not of a library's.
    pub(crate) fn is_users(&self) -> bool {
        self.source.as_ref().is_some_and(|source| !libraries::is_library_source(&source.file.path))
    }

    /// Whether it is compiler-generated code or a thin wrapper from the toolkit, such as `atomicAdd`, which a user
    /// would not want to step into. Libraries such as CUB are in other folders, and do not count.
    pub fn is_intrinsic(&self) -> bool {
        const FAMILIES: [&str; 10] = [
            "cuda_fp",
            "cuda_bf16",
            "cuda_runtime",
            "cuda_device",
            "sm_",
            "device_",
            "vector_",
            "math_",
            "surface_",
            "texture_",
        ];
        let Some(path) = self.source.as_ref().map(|source| &source.file.path) else { return true };
        let (name, folder) = (crate::text::file_name(path), path.parent().unwrap_or(path));
        let named_so =
            (name.ends_with(".h") || name.ends_with(".hpp")) && FAMILIES.iter().any(|start| name.starts_with(start));
        // A project may have its own include/math_utils.h, but would not define these functions in it.
        let is_builtin = || {
            let function = names::unqualified(&self.function);
            ["__", "atomic", "make_", "tex", "surf", "cuda", "operator", "dim3"]
                .iter()
                .any(|start| function.starts_with(start))
        };
        let in_toolkit = || folder.join("cuda_runtime.h").exists() || !path.exists() && is_builtin();
        folder.ends_with("include/crt") || folder.ends_with("include") && named_so && in_toolkit()
    }
}

/// The module that a variant was made from. It has the types that the variant lacks, and its units are still apart.
pub(crate) struct Original {
    /// They have no addresses.
    pub symbols: Arc<Symbols>,
    /// The symbol of the one kernel that the variant has, unless it has all.
    pub kernel: Option<Arc<str>>,
}

/// The symbols of one cubin.
pub struct Symbols {
    cubin: Cubin,
    lines: OnceLock<LineTable>,
    ptx_lines: OnceLock<LineTable>,
    /// What stands in for the cubin's own listing of its PTX.
    ptx_listing: Option<Vec<u8>>,
    /// The lines of its PTX that have a `brkpt`.
    brkpts: OnceLock<Vec<u32>>,
    /// Those that a prologue may consist of.
    copies: OnceLock<Vec<u32>>,
    ptx_program: OnceLock<cudap_ptx::interpreter::Program>,
    functions: OnceLock<functions::FunctionIndex>,
    templates: templates::Templates,
    scopes: OnceLock<Scopes>,
    registers: OnceLock<RegisterMap>,
    frames: OnceLock<CallFrames>,
    globals: OnceLock<globals::Globals>,
    recent: variables::VariableCache,
    calls: CallGraph,
    original: OnceLock<Original>,
    triton: OnceLock<Option<triton::TritonKernel>>,
}

impl Symbols {
    /// Reads a cubin, relocated or not.
    pub fn parse(image: Bytes) -> Result<Self, ImageError> {
        let cubin = Cubin::parse(image)?;
        let calls = CallGraph::new(&cubin);
        let (lines, scopes, registers, frames, globals, recent) = Default::default();
        let (ptx_lines, brkpts, copies, ptx_program, functions, templates) = Default::default();
        Ok(Self {
            cubin,
            lines,
            ptx_lines,
            ptx_listing: None,
            brkpts,
            copies,
            ptx_program,
            functions,
            templates,
            scopes,
            registers,
            frames,
            globals,
            recent,
            calls,
            original: OnceLock::new(),
            triton: OnceLock::new(),
        })
    }

    /// The image.
    pub fn cubin(&self) -> &Cubin {
        &self.cubin
    }

    /// What it was made from, if it is a variant.
    pub(crate) fn original(&self) -> Option<&Original> {
        self.original.get()
    }

    /// Notes that it is a variant.
    pub(crate) fn set_original(&self, original: Original) {
        self.original.get_or_init(|| original);
    }

    /// How much debug information there is.
    pub(crate) fn debug_level(&self) -> DebugLevel {
        match (self.cubin.has_section(".debug_line"), self.cubin.has_section(".debug_info")) {
            (true, true) => DebugLevel::Full,
            (true, false) => DebugLevel::Lines,
            (false, _) => DebugLevel::None,
        }
    }

    /// Whether it was compiled from Python.
    pub fn is_python(&self) -> bool {
        self.lines().files().any(|file| crate::text::is_python(&file.path))
    }

    /// The line table.
    pub fn lines(&self) -> &LineTable {
        self.lines.get_or_init(|| LineTable::parse(&|section| self.cubin.debug_section(section)))
    }

    fn scopes(&self) -> &Scopes {
        self.scopes.get_or_init(|| Scopes::parse(&self.cubin, self.lines()))
    }

    fn register_map(&self) -> &RegisterMap {
        self.registers.get_or_init(|| RegisterMap::parse(&self.cubin.debug_section(".nv_debug_info_reg_sass")))
    }

    fn call_frames(&self) -> &CallFrames {
        self.frames.get_or_init(|| CallFrames::parse(self.cubin.debug_section(".debug_frame")))
    }

    /// The inline stack at `at`: the physical function, then each function inlined into it.
    pub fn inline_frames(&self, at: ImageAddr) -> Vec<InlineFrame> {
        let Some(function) = self.cubin.function_at(at) else { return Vec::new() };
        // In optimised code, ptxas gives the `YIELD` of a loop the line of anything that it has moved out of that.
        let is_yield = self.cubin.yields(at..at.next()).next().is_some();
        let at = if is_yield && self.debug_level() == DebugLevel::Lines { at.next() } else { at };
        let mut places =
            vec![InlineFrame { function: function.name.clone(), copy: function.range.start.0, source: None }];
        if let Some(point) = self.point_at(at) {
            return self.frames_of(point, &places[0]);
        }
        let mut enter = |call: Option<SourceLine>, function: Arc<str>, copy: u64| {
            places.last_mut().expect("it starts with one").source = call;
            places.push(InlineFrame { function, copy, source: None });
        };
        let scopes = self.scopes().around(at, self.lines());
        for (index, call) in scopes.iter().filter_map(|(index, scope)| Some((index, scope.inlined.as_ref()?))) {
            enter(call.site.clone(), call.function.clone(), *index as u64);
        }
        if scopes.is_empty() {
            // The line table gives inlined calls no id, so the call's line identifies the instance.
            for (site, function) in self.lines().inlined_calls_at(at) {
                let mut hasher = std::hash::DefaultHasher::new();
                (site.as_ref().map(|site| site.line), &function).hash(&mut hasher);
                enter(site, function, hasher.finish());
            }
        }
        places.last_mut().expect("it starts with one").source = self.lines().line_at(at);
        places
    }

    /// Some instructions of each inlined call, each with the callee and the line of the call.
    pub(crate) fn inlined_calls(&self) -> impl Iterator<Item = (ImageAddr, &str, Option<SourceLine>)> {
        let debug_image = self.scopes().inlined_calls().map(|(at, call)| (at, &*call.function, call.site.clone()));
        debug_image.chain(self.lines().inlined_calls())
    }

    /// Where the body of the function at `entry` starts: past the prologue, so that its parameters can be read.
    pub fn body_start(&self, entry: ImageAddr) -> ImageAddr {
        if !self.scopes().describes(entry) {
            return entry;
        }
        // The first row covers the prologue. A one-line function has only that row, and a block only if it has locals.
        let second_row = self.lines().row_at(entry).map(|row| row.end).filter(|at| self.lines().row_at(*at).is_some());
        let same_function = |at: &ImageAddr| self.cubin.function_at(*at).is_some_and(|f| f.range.start == entry);
        let described = second_row.filter(same_function).or_else(|| self.scopes().first_block(entry));
        described.or_else(|| self.past_copies(entry)).unwrap_or(entry)
    }
}
