//! From a line or a name to the instructions of one image.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudap_ptx::analysis::Outline;

use super::generated::Generated;
use super::{Request, sources, triton};
use crate::backend::Code;
use crate::ids::{INSTRUCTION, ImageAddr};
use crate::image::{Flow, Instruction};
use crate::instrument::Content;
use crate::symbols::names::{self, NamePattern};
use crate::symbols::{
    DebugLevel, InlineFrame, KernelFilter, LineFlow, SourceFile, SourceLine, SourceMap, Symbols, shifted,
};

/// An instruction to stop at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BoundSite {
    pub at: ImageAddr,
    /// How many inlined calls deep the user's line is. Calls that start at the same instruction are not shown.
    pub depth: usize,
}

/// Where a request lands in one image.
#[derive(Clone)]
pub(super) struct Binding {
    pub source: Option<SourceLine>,
    /// None in PTX, which has no instructions yet.
    pub sites: Vec<BoundSite>,
    pub level: DebugLevel,
    /// The image that the sites are in.
    pub symbols: Option<Arc<Symbols>>,
}

impl Binding {
    pub fn in_cubin(symbols: &Arc<Symbols>, source: Option<SourceLine>, sites: Vec<BoundSite>) -> Self {
        Self { source, sites, level: symbols.debug_level(), symbols: Some(symbols.clone()) }
    }

    /// Its sites, but for those in other kernels' own code. A device function may be called from any kernel.
    pub(crate) fn sites_in<'a>(&'a self, kernels: &'a KernelFilter) -> impl Iterator<Item = &'a BoundSite> {
        let function =
            |site: &BoundSite| self.symbols.as_ref().filter(|_| !kernels.is_all())?.cubin().function_at(site.at);
        self.sites.iter().filter(move |site| {
            function(site).is_none_or(|function| !function.is_kernel || kernels.has(&function.name))
        })
    }

    /// Whether it is in a Triton kernel that has been lowered again.
    pub fn has_points(&self) -> bool {
        self.symbols.as_ref().is_some_and(|symbols| symbols.points().is_some())
    }

    /// Whether it is in a kernel's own frame.
    pub fn is_kernel(&self) -> bool {
        let function =
            |site: &BoundSite| self.symbols.as_ref()?.cubin().function_at(site.at).filter(|_| site.depth == 0);
        self.sites.iter().any(|site| function(site).is_some_and(|function| function.is_kernel))
    }
}

/// What comes of looking a request up in one image.
#[derive(Clone)]
pub(super) enum Resolution {
    Bound(Binding),
    /// It has code from this file, but none for that line.
    NoCode(Arc<SourceFile>),
    /// It has code from another file of the same name.
    SameName(PathBuf),
    Absent,
}

impl Resolution {
    pub fn binding(&self) -> Option<&Binding> {
        if let Self::Bound(binding) = self { Some(binding) } else { None }
    }
}

impl Binding {
    pub fn line(&self) -> u32 {
        self.source.as_ref().map_or(0, |source| source.line)
    }
}

/// Each function's lines that have code, in one file.
pub(super) type FunctionLines = HashMap<Arc<str>, BTreeSet<u32>>;

/// The line that a breakpoint on `line` moves to. It stays within the function that it was put in, so that a line
/// of host code never slides into the kernel below it.
pub(super) fn nearest_code_line(line: u32, functions: &FunctionLines, local: &Path) -> Option<u32> {
    let within = |line: u32| {
        let around = functions.values().filter(|lines| lines.first().is_some_and(|first| *first <= line));
        around.filter_map(|lines| lines.range(line..).next().copied()).min()
    };
    within(line).or_else(|| within(sources::next_declaration(local, line)?))
}

fn unmatched<'a>(path: &Path, mut files: impl Iterator<Item = &'a Path>) -> Resolution {
    files
        .find(|file| file.file_name() == path.file_name())
        .map_or(Resolution::Absent, |file| Resolution::SameName(file.into()))
}

/// The resolution of a line of `path`, which may have the text of one of the `generated` files. `resolve` is given that
/// file and the line of it.
fn in_generated(
    (path, line): (&Path, u32),
    generated: Vec<Generated>,
    resolve: impl Fn(&[PathBuf], u32) -> Resolution,
) -> Option<Resolution> {
    generated.into_iter().find_map(|file| {
        let shift = file.shift_in(path)?;
        let Resolution::Bound(binding) = resolve(&[file.built], shifted(line, -shift)?) else { return None };
        let file = Arc::new(SourceFile { path: path.into(), modified: 0, size: 0 });
        let source = Some(SourceLine { file, line: shifted(binding.line(), shift)? });
        Some(Resolution::Bound(Binding { source, ..binding }))
    })
}

pub(super) fn in_content(request: &Request, content: &Content, sources: &SourceMap) -> Resolution {
    match content {
        Content::Cubin(symbols) => in_cubin(request, symbols, sources),
        Content::Outline(outline, level) => in_ptx(request, outline, *level, sources),
    }
}

pub(super) fn in_cubin(request: &Request, symbols: &Arc<Symbols>, sources: &SourceMap) -> Resolution {
    match request {
        Request::Line { path, line } => {
            let paths = || symbols.lines().files().map(|file| &*file.path);
            match &sources.select(path, paths())[..] {
                [] => in_generated((path, *line), Generated::in_cubin(symbols), |chosen, line| {
                    line_in_cubin(&chosen[0], line, symbols, chosen)
                })
                .unwrap_or_else(|| unmatched(path, paths())),
                chosen => {
                    chosen.iter().for_each(|built| symbols.note_source(built, sources.expected(built)));
                    line_in_cubin(path, *line, symbols, chosen)
                }
            }
        }
        Request::Function(pattern) => match function_in_cubin(pattern, symbols) {
            Resolution::Bound(binding) if binding.is_kernel() => {
                triton::at_start(symbols).unwrap_or(Resolution::Bound(binding))
            }
            other => other,
        },
        Request::Instruction(_) | Request::Data(_) => Resolution::Absent,
        Request::Callbacks => callbacks(symbols),
        Request::Launch if let Some(start) = triton::at_start(symbols) => start,
        Request::Launch => {
            let kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
            let sites =
                kernels.map(|kernel| BoundSite { at: symbols.body_start(kernel.range.start), depth: 0 }).collect();
            Resolution::Bound(Binding::in_cubin(symbols, None, sites))
        }
    }
}

pub(super) fn instruction(code: Option<Code>) -> Resolution {
    let Some(Code { symbols, at, .. }) = code.filter(|code| code.at.offset().is_multiple_of(INSTRUCTION)) else {
        return Resolution::Absent;
    };
    let site = BoundSite { at, depth: symbols.inline_frames(at).len().saturating_sub(1) };
    // It stops where it was asked to in any build, so there is nothing to warn of.
    Resolution::Bound(Binding {
        source: source_of(&symbols, site),
        sites: vec![site],
        level: DebugLevel::Full,
        symbols: Some(symbols),
    })
}

fn line_in_cubin(path: &Path, line: u32, symbols: &Arc<Symbols>, chosen: &[PathBuf]) -> Resolution {
    let ours = |file: &SourceFile| chosen.contains(&file.path);
    let Some(file) = symbols.lines().files().find(|file| ours(file)) else { return Resolution::Absent };

    if let Some(at_points) = triton::at_line(symbols, chosen, line) {
        return at_points;
    }

    // An inlined call may be all the code that its line has.
    let calls =
        symbols.inlined_calls().filter_map(|(at, _, site)| Some((at, site.filter(|site| ours(&site.file))?.line)));
    let mut rows: Vec<_> = symbols.lines().rows_in(ours).chain(calls).collect();
    let is_on = |place: &InlineFrame, line| {
        place.source.as_ref().is_some_and(|source| source.line == line && ours(&source.file))
    };
    rows.retain(|(at, _)| symbols.cubin().function_at(*at).is_some());

    let sites_of = |line| {
        let starts = rows.iter().filter(|row| row.1 == line).map(|row| row.0);
        entrances(symbols, starts, &|place| is_on(place, line), symbols.debug_level() < DebugLevel::Full)
    };
    let (mut landed, mut sites) = (line, sites_of(line));
    if sites.is_empty() {
        let mut functions = FunctionLines::new();
        for (at, line) in &rows {
            for place in symbols.inline_frames(*at).into_iter().filter(|place| is_on(place, *line)) {
                functions.entry(place.function).or_default().insert(*line);
            }
        }
        // Triton may give the lines of a function that it has inlined to the kernel.
        let moved = nearest_code_line(line, &functions, path).filter(|to| !sources::leaves_definition(path, line, *to));
        let Some(moved) = moved else { return Resolution::NoCode(file.clone()) };
        (landed, sites) = (moved, sites_of(moved));
    }
    drop_captures(symbols, &mut sites, landed);
    // A function's first line is its prologue, where the parameters are not in place yet.
    let is_entry = |site: &BoundSite| {
        site.depth == 0 && symbols.cubin().function_at(site.at).is_some_and(|f| f.range.start == site.at)
    };
    let all_entries = sites.iter().all(is_entry);
    sites.iter_mut().filter(|site| is_entry(site)).for_each(|site| site.at = symbols.body_start(site.at));
    let body = sites
        .first()
        .filter(|_| all_entries)
        .and_then(|site| source_of(symbols, *site))
        .filter(|body| ours(&body.file));
    let source = Some(body.unwrap_or(SourceLine { file: file.clone(), line: landed }));
    Resolution::Bound(Binding::in_cubin(symbols, source, sites))
}

/// nvcc gives the capture of `this` the line of its first use, in the lambda's body. That is no pass through the line.
fn drop_captures(symbols: &Symbols, sites: &mut Vec<BoundSite>, line: u32) {
    let function = |site: &BoundSite| Some(symbols.inline_frames(site.at).into_iter().nth(site.depth)?.function);
    let has_captured = |site: &&BoundSite| {
        let first = symbols.cubin().function_at(site.at).filter(|own| site.depth == 0 && own.name.starts_with("_ZZ"));
        first.and_then(|own| symbols.lines().number_at(own.range.start)).is_some_and(|first| first < line)
            && symbols.frame_variables(site.at, 0).iter().any(|variable| variable.capture.is_some())
    };
    let lambdas: Vec<_> = sites.iter().filter(has_captured).filter_map(function).collect();
    let is_around = |site: &BoundSite, lambda: &str| function(site).is_some_and(|own| names::is_inside(lambda, &own));
    sites.retain(|site| !lambdas.iter().any(|lambda| is_around(site, lambda)));
}

fn source_of(symbols: &Symbols, site: BoundSite) -> Option<SourceLine> {
    symbols.inline_frames(site.at).into_iter().nth(site.depth)?.source
}

fn function_in_cubin(pattern: &NamePattern, symbols: &Arc<Symbols>) -> Resolution {
    let real = symbols.cubin().functions().iter().filter(|function| pattern.matches(&function.name));
    let mut sites: Vec<_> =
        real.map(|function| BoundSite { at: symbols.body_start(function.range.start), depth: 0 }).collect();
    let mut verdicts = HashMap::new();
    let inlined =
        symbols.inlined_calls().filter(|(_, name, _)| *verdicts.entry(*name).or_insert_with(|| pattern.matches(name)));
    let starts: Vec<_> = inlined.map(|(at, ..)| at).collect();
    let copies = entrances(symbols, starts.into_iter(), &|place| verdicts.get(&*place.function) == Some(&true), false);
    sites.extend(copies.into_iter().filter(|site| site.depth > 0));
    match sites.first() {
        Some(first) => Resolution::Bound(Binding::in_cubin(symbols, source_of(symbols, *first), sites)),
        None => Resolution::Absent,
    }
}

fn callbacks(symbols: &Arc<Symbols>) -> Resolution {
    let is_users = |at| symbols.inline_frames(at).first().is_some_and(InlineFrame::is_users);
    let described = symbols.cubin().functions().iter().filter(|_| symbols.debug_level() == DebugLevel::Full);
    let kernels = described.filter(|function| function.is_kernel && !is_users(function.range.start));
    let (own, libraries): (BTreeSet<_>, _) =
        symbols.functions_below(kernels.map(|it| it.range.start)).into_iter().partition(|entry| is_users(*entry));
    let is_in_library = |at: &_| symbols.cubin().function_at(*at).is_some_and(|it| libraries.contains(&it.range.start));
    let inlined = symbols.inlined_calls().map(|(at, ..)| at).take_while(|_| !libraries.is_empty());
    let mut sites = entrances(symbols, inlined.filter(is_in_library), &InlineFrame::is_users, false);
    sites.extend(own.into_iter().map(|entry| BoundSite { at: symbols.body_start(entry), depth: 0 }));
    if sites.is_empty() { Resolution::Absent } else { Resolution::Bound(Binding::in_cubin(symbols, None, sites)) }
}

/// One function's or one inlined copy's part of the places that a breakpoint is for.
struct InlinedCopy<'a> {
    symbols: &'a Symbols,
    has: &'a dyn Fn(ImageAddr) -> bool,
}

impl LineFlow for InlinedCopy<'_> {
    type At = ImageAddr;

    fn successors(&self, at: ImageAddr) -> Vec<ImageAddr> {
        self.symbols.cubin().instruction(at).map(|instruction| instruction.successors(at)).unwrap_or_default()
    }

    fn is_fork(&self, at: ImageAddr) -> bool {
        self.symbols.cubin().instruction(at).is_some_and(|instruction| instruction.is_fork())
    }

    fn is_on_line(&self, at: ImageAddr) -> bool {
        self.symbols.cubin().instruction(at).is_some() && (self.has)(at)
    }

    fn is_movable(&self, at: ImageAddr) -> bool {
        let cubin = self.symbols.cubin();
        let only_goes_on = |next: Instruction| match next.flow {
            Flow::Branch(_) => !next.conditional,
            flow => flow == Flow::Next || flow == Flow::Yield,
        };
        cubin.instruction(at).is_some_and(only_goes_on) && cubin.operation(at).and_then(|own| own.access()).is_none()
    }

    fn loop_depth(&self, at: ImageAddr) -> usize {
        self.symbols.loops(at).iter().filter(|body| body.contains(&at)).count()
    }
}

/// The instructions at which a thread first comes to the places that `wanted` picks, in each function and each
/// inlined copy that one of `starts` is in.
///
/// Following the flow of control finds every way in, such as a jump into the middle of a row, and leaves out
/// a line's later parts, such as a loop's increment. So no thread runs the line unseen.
fn entrances(
    symbols: &Symbols,
    starts: impl Iterator<Item = ImageAddr>,
    wanted: &dyn Fn(&InlineFrame) -> bool,
    may_be_moved: bool,
) -> Vec<BoundSite> {
    let cubin = symbols.cubin();
    let copies_at = |at| {
        // In optimised code, the instruction at which a warp's branches meet again falls to the last line before it.
        let only_gathers =
            || cubin.only_branches(at, false) && cubin.instruction(at).is_some_and(|it| it.flow == Flow::Next);
        let places =
            if symbols.is_join(at) || may_be_moved && only_gathers() { Vec::new() } else { symbols.inline_frames(at) };
        let depths = places.iter().enumerate().filter(|(_, place)| wanted(place)).map(|(depth, _)| depth);
        depths.map(|depth| places[..=depth].iter().map(|place| place.copy).collect::<Vec<_>>()).collect::<Vec<_>>()
    };
    let mut copies = BTreeMap::new();
    for at in starts {
        copies_at(at).into_iter().for_each(|copy| _ = copies.entry(copy).or_insert(at));
    }
    let (known, mut sites) = (RefCell::new(HashMap::new()), Vec::new());
    for (copy, first_row) in copies {
        let has = |at| known.borrow_mut().entry(at).or_insert_with(|| copies_at(at)).contains(&copy);
        let code = InlinedCopy { symbols, has: &has };
        // A line that is a loop is entered once, before it.
        let is_loop = || symbols.loops(first_row).iter().any(|body| has(*body.end()));
        let mut found = code.entrances(ImageAddr(copy[0]), may_be_moved && !is_loop());
        if found.is_empty() {
            found.insert(first_row);
        }
        // A bare jump to another entrance does nothing that the user could miss.
        let leads_on = |at: &ImageAddr| {
            cubin.instruction(*at).is_some_and(|jump| {
                !jump.conditional && matches!(jump.flow, Flow::Branch(to) if to > *at && found.contains(&to))
            })
        };
        sites.extend(found.iter().filter(|at| !leads_on(at)).map(|at| BoundSite { at: *at, depth: copy.len() - 1 }));
    }
    sites
}

fn in_ptx(request: &Request, ptx: &Outline, level: DebugLevel, sources: &SourceMap) -> Resolution {
    let source = |path: &PathBuf, line| SourceLine {
        file: Arc::new(SourceFile { path: path.clone(), modified: 0, size: 0 }),
        line,
    };
    let bound = |source| Resolution::Bound(Binding { source, sites: Vec::new(), level, symbols: None });
    match request {
        Request::Data(_) | Request::Instruction(_) | Request::Launch | Request::Callbacks => Resolution::Absent,
        Request::Function(pattern) => ptx
            .functions
            .iter()
            .find(|function| pattern.matches(&function.name))
            .map_or(Resolution::Absent, |_| bound(None)),
        Request::Line { path, line } => {
            let paths = || ptx.files.values().map(PathBuf::as_path);
            let resolve = |local: &Path, chosen: &[PathBuf], line| {
                let ours = |(file, _): &&(u32, u32)| ptx.files.get(file).is_some_and(|path| chosen.contains(path));
                let lines = ptx
                    .functions
                    .iter()
                    .map(|f| (Arc::from(&*f.name), f.lines.iter().filter(ours).map(|at| at.1).collect()));
                match nearest_code_line(line, &lines.collect(), local) {
                    Some(line) => bound(Some(source(&chosen[0], line))),
                    None => Resolution::NoCode(source(&chosen[0], 0).file),
                }
            };
            match &sources.select(path, paths())[..] {
                [] => in_generated((path, *line), Generated::in_ptx(ptx), |chosen, line| {
                    resolve(&chosen[0], chosen, line)
                })
                .unwrap_or_else(|| unmatched(path, paths())),
                chosen => resolve(path, chosen, *line),
            }
        }
    }
}
