//! Lowering a Triton kernel again, so that its variables can be read.
//!
//! Triton's PTX says nothing of variables, but its cache has the kernel's IR. The Python package `cudap_triton` works out
//! which of the IR's values each name has at each statement, adds a [point](crate::symbols::Points) there, and has Triton
//! lower that to PTX. Layouts are fixed by then, so each sum keeps its order, and [`fusion`] gives it the original's
//! rounding. The result is a [`Source`] like any other. Its points are inert, until the conditions pass fills them in.

mod fusion;
mod helper;
mod hooks;
mod sums;

use std::path::PathBuf;
use std::sync::Arc;

use cudap_ptx::{Module, Target};
pub use fusion::copy_fusions;
pub(crate) use helper::Wanted;
pub(super) use hooks::{Hook, HookKind};

use super::module_image::{Content, ModuleImage};
use super::ptxas::{Copies, Ptxas};
use super::skip::Skip;
use super::source::Source;
use crate::symbols::{CachedKernel, NotCached, Symbols};
use crate::task::Task;

/// The Triton that a program has loaded.
#[derive(Debug, Clone)]
pub struct Triton {
    /// The program's interpreter.
    pub python: PathBuf,
    /// The folder of the package `triton`.
    pub package: PathBuf,
}

impl Triton {
    /// The environment variables that choose another ptxas than its own.
    pub(crate) const PTXAS_VARIABLES: [&str; 2] = ["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"];

    /// The copies of ptxas that it may have used for `symbols`. Those that the program has `chosen` come first.
    ///
    /// It has two of its own, and `torch.compile` chooses PyTorch's, perhaps only in a worker. Triton writes the newest
    /// version of PTX that its ptxas takes, so that tells which it was.
    pub(crate) fn ptxas(&self, symbols: &Symbols, chosen: impl Iterator<Item = PathBuf>) -> Copies {
        let known = ["backends/nvidia/bin/ptxas", "backends/nvidia/bin/ptxas-blackwell", "../torch/bin/ptxas"];
        let paths = chosen.chain(known.map(|path| self.package.join(path))).filter(|path| path.is_file());
        let listing = symbols.ptx_listing();
        let line = listing.split(|byte| *byte == 0).find(|line| line.starts_with(b".version"));
        let release = line.and_then(|line| Module::parse(line.to_vec()).version()).map(|version| match version {
            // CUDA 12.5 and 12.6 have one version.
            (8, minor) => (12, minor + u32::from(minor > 5)),
            (major, minor) => (major.saturating_add(4), minor),
        });
        Copies { paths: paths.collect(), release }
    }
}

/// Why a Triton kernel has only its arguments. The text is a clause, to follow "since".
#[derive(Debug, Clone, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum NotLowered {
    #[error(transparent)]
    NotCached(#[from] NotCached),
    #[error("{0}")]
    Refused(String),
    #[error("Triton has failed to compile it again ({0})")]
    Failed(String),
    #[error("cudap cannot make sure that its sums{0} would round as they do now")]
    Rounding(String),
    #[error("one of its breakpoints is for single threads")]
    SingleThreads,
    #[error("cudap has been told to stop compiling it")]
    Cancelled,
    #[error(transparent)]
    NotCompiled(#[from] Skip),
}

impl ModuleImage {
    /// The Triton kernel that this is, lowered again for some breakpoints.
    pub(super) fn lowered(
        &self,
        (triton, original): (&Triton, &Symbols),
        wanted: &[Wanted],
        ptxas: &Ptxas,
        task: &dyn Task,
    ) -> Result<Self, NotLowered> {
        let kernel = Some(CachedKernel::find(original)?).filter(|it| !it.has_twin).ok_or(NotCached::Ambiguous)?;
        let helper::Lowered { ptx, original_ptx, mut options, points } =
            helper::lower(triton, &kernel, original.cubin().bytes(), wanted, task)?;
        // The cubin's table has the lines of Triton's own text, unless `original` has been given another listing.
        let built = Symbols::parse(original.cubin().bytes().clone()).map_err(|error| Skip::Damaged(error.into()))?;
        let fused = copy_fusions(&Module::parse(original_ptx), &built, &Module::parse(ptx))?;
        let (text, hooks) = hooks::make_inert(&Module::parse(fused), &points);

        let Target { arch, suffix, .. } = Target::find(text.as_bytes()).unwrap_or_default();
        options.extend(["-lineinfo".into(), format!("-arch=sm_{arch}{suffix}")]);
        let ptx = Module::parse(text);
        let cubin = ptxas.compile(ptx.code(), &options, task).map_err(Skip::from)?;
        let mut symbols = Symbols::parse(cubin.clone()).map_err(|error| Skip::BadCubin(error.into()))?;
        symbols.set_points(&kernel, points);
        let source = Arc::new(Source { hooks, ..Source::new(symbols.into(), ptx, arch, options) });

        let mut image = Self::new(Some(cubin), Some(Vec::new()));
        image.ptxas = self.ptxas.clone();
        (image.compiled, image.source) = (Content::Cubin(source.symbols.clone()).into(), Ok(source).into());
        Ok(image)
    }
}
