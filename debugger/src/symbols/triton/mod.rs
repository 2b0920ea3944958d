//! The variables of Triton's kernels, which have no DWARF for them.
//!
//! Any kernel that is in Triton's cache has its arguments. One that cudap has lowered again also has [`Points`], at
//! which all its variables can be read.

mod cache;
mod points;
mod signature;

use std::sync::Arc;

pub(crate) use cache::{CachedKernel, FOLDER_VARIABLES};
pub use cache::{NotCached, add_cache_folders};
pub(crate) use points::{Home, Point, Points, Registers, Stored};

use super::{DebugLevel, InlineFrame, Producer, SourceFile, SourceLine, Symbols, Variable, normalize};
use crate::ids::ImageAddr;

/// What is known of the one kernel of a cubin.
pub(crate) struct TritonKernel {
    arguments: Vec<Variable>,
    points: Option<Points>,
}

impl Symbols {
    /// Whether Triton seems to have compiled it, with lines.
    pub(crate) fn is_tritons(&self) -> bool {
        let kernel = self.cubin.functions().iter().find(|function| function.is_kernel);
        self.debug_level() == DebugLevel::Lines
            && self.is_python()
            && kernel.is_some_and(|kernel| self.producer(kernel.range.start) != Producer::Numba)
    }

    pub(super) fn triton(&self) -> Option<&TritonKernel> {
        if let Some(original) = self.original() {
            return original.symbols.triton();
        }
        let read = || {
            let arguments = CachedKernel::find(self).ok()?.arguments(self);
            Some(TritonKernel { arguments, points: None })
        };
        self.triton.get_or_init(|| self.is_tritons().then(read).flatten()).as_ref()
    }

    /// Whether it is a Triton kernel whose arguments are known.
    pub fn has_triton_variables(&self) -> bool {
        self.triton().is_some()
    }

    /// Notes that it is `kernel`, lowered again with these points.
    pub(crate) fn set_points(&mut self, kernel: &CachedKernel, points: Points) {
        self.triton = Some(TritonKernel { arguments: kernel.arguments(self), points: Some(points) }).into();
    }

    /// Its points, if it is a Triton kernel that has been lowered again, or a variant of one.
    pub(crate) fn points(&self) -> Option<&Points> {
        self.original().map_or(self, |original| &original.symbols).triton.get()?.as_ref()?.points.as_ref()
    }

    /// The point that the instruction at `at` belongs to.
    pub(crate) fn point_at(&self, at: ImageAddr) -> Option<&Point> {
        self.points()?.of_site(self.injected_site_at(at)?)
    }

    /// Whether `at` belongs to a point, and so has all of a Triton kernel's variables.
    pub fn is_at_point(&self, at: ImageAddr) -> bool {
        self.point_at(at).is_some()
    }

    /// The inline stack of a point. Triton's own line table has none before its release 3.7.
    pub(super) fn frames_of(&self, point: &Point, kernel: &InlineFrame) -> Vec<InlineFrame> {
        let mut copy = kernel.copy;
        let frames = point.frames.iter().enumerate().map(|(depth, frame)| {
            let path = normalize(&frame.file);
            let file = self.lines().files().find(|file| file.path == path).cloned();
            let file = file.unwrap_or_else(|| Arc::new(SourceFile { path, modified: 0, size: 0 }));
            let function = if depth == 0 { kernel.function.clone() } else { frame.function.as_str().into() };
            let own = InlineFrame { function, copy, source: Some(SourceLine { file, line: frame.line }) };
            copy = copy.wrapping_mul(31).wrapping_add(frame.line.into());
            own
        });
        frames.collect()
    }

    /// The variables of one frame, if it is a Triton kernel. Away from a point, those are the kernel's arguments.
    pub(super) fn triton_variables(&self, at: ImageAddr, depth: usize) -> Option<Vec<Variable>> {
        let kernel = self.triton()?;
        let is_kernel = depth == 0 && self.cubin.function_at(at).is_some_and(|function| function.is_kernel);
        Some(match self.point_at(at) {
            Some(point) => point.frames.get(depth).map(|frame| frame.variables()).unwrap_or_default(),
            None if is_kernel => kernel.arguments.clone(),
            None => Vec::new(),
        })
    }
}
