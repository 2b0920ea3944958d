//! Breakpoints in Triton's kernels, which are lowered again so that a breakpoint stops a whole program.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::resolve::{self, Binding, BoundSite, Resolution};
use super::{Breakpoint, Breakpoints, Request, TrackedImage};
use crate::inspect::GpuScope;
use crate::instrument::{Built, Content, Instrumenter, NotLowered, Wanted};
use crate::symbols::{Point, Points, Symbols, normalize};
use crate::task::Task;

/// A Triton kernel that has a breakpoint could not be lowered again.
#[derive(Debug, thiserror::Error)]
#[error("The Triton kernel {kernel} shows no variables but its arguments, and stops warp by warp, since {why}.")]
pub struct NoTritonValues {
    kernel: String,
    why: NotLowered,
}

/// The stops of the points that `picks` accepts, with the line of the first.
fn bound(symbols: &Arc<Symbols>, points: &Points, picks: impl Fn(usize, &Point) -> bool) -> Option<Resolution> {
    let picked = points.all.iter().enumerate().filter(|(index, point)| picks(*index, point));
    let sites = picked.flat_map(|(index, point)| {
        symbols.site_stops(points.site(index)).map(|at| BoundSite { at, depth: point.frames.len().saturating_sub(1) })
    });
    let sites: Vec<_> = sites.collect();
    let source = symbols.inline_frames(sites.first()?.at).pop()?.source;
    Some(Resolution::Bound(Binding::in_cubin(symbols, source, sites)))
}

/// The points of the statement at a line of one of `files`, or else of the next in its function that has any.
pub(super) fn at_line(symbols: &Arc<Symbols>, files: &[PathBuf], line: u32) -> Option<Resolution> {
    let points = symbols.points()?;
    let line_of = |point: &Point| {
        let frame = point.frames.last().filter(|frame| files.contains(&normalize(&frame.file)))?;
        (frame.first_line..=frame.last_line).contains(&line).then_some(frame.last_line)
    };
    let nearest = points.all.iter().filter_map(line_of).min()?;
    bound(symbols, points, |_, point| line_of(point) == Some(nearest))
}

/// The first point of the kernel.
pub(super) fn at_start(symbols: &Arc<Symbols>) -> Option<Resolution> {
    bound(symbols, symbols.points()?, |index, _| index == 0)
}

impl Breakpoints {
    /// What the kernel of `symbols` has to be lowered for. None if the breakpoint is about single threads.
    fn wanted(&self, breakpoint: &Breakpoint, symbols: &Arc<Symbols>) -> Option<Wanted> {
        let mut names = breakpoint.rule.names();
        if names.iter().any(|name| name == "threadIdx" || name.starts_with('$')) {
            return None;
        }
        names.retain(|name| !GpuScope::is_coordinate(name));
        let resolution = resolve::in_cubin(&breakpoint.request, symbols, &self.sources);
        let binding = resolution.binding()?;
        let (file, line): (&Path, _) = match &breakpoint.request {
            // The original has no code for some statements that get a point.
            Request::Line { line, .. } => (&binding.source.as_ref()?.file.path, *line),
            _ => binding.is_kernel().then_some((Path::new(""), 0))?,
        };
        Some(Wanted { file: file.into(), line, names })
    }

    /// If the kernel `name` is Triton's and has breakpoints: its variant that stops whole programs and whether that has only
    /// just been tried, or why it has none if that is news.
    pub(super) fn build_lowered(
        &self,
        module: &TrackedImage,
        name: &str,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> Result<(Built, bool), Option<NoTritonValues>> {
        module.image.triton.as_ref().filter(|_| module.whole.borrow().is_none()).ok_or(None)?;
        let Some(Content::Cubin(symbols)) = self.only_gpu().and_then(|gpu| module.image.content(gpu)) else {
            return Err(None);
        };
        let probed = self.probed(module, Some(name), instrumenter);
        let wanted: Vec<_> = probed.iter().filter_map(|breakpoint| self.wanted(breakpoint, symbols)).collect();
        let news = |why| Some(NoTritonValues { kernel: name.into(), why });
        if wanted.is_empty() || wanted.len() < probed.len() {
            // An entry for no breakpoints notes that this has been said.
            let is_new = !wanted.is_empty() && module.lowered.borrow_mut().insert(Vec::new(), None).is_none();
            return Err(news(NotLowered::SingleThreads).filter(|_| is_new));
        }

        let known = module.lowered.borrow().get(&wanted).cloned();
        let lowered = match known {
            Some(known) => known.ok_or(None)?,
            None => {
                let lowered = instrumenter.lower(&module.image, symbols, &wanted, task).map(TrackedImage::new);
                module.lowered.borrow_mut().insert(wanted, lowered.as_ref().ok().map(Rc::clone));
                lowered.map_err(news)?
            }
        };
        match self.build_kernel(&lowered, name, instrumenter, task) {
            (Built { unprobed: Some(why), .. }, is_new) => Err(news(why.into()).filter(|_| is_new)),
            (Built { variant: None, .. }, _) => Err(None),
            built => Ok(built),
        }
    }
}
