//! Where breakpoints land in host code, and whether a thread that comes there is to stop.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cuda_calls::api_function;

use super::resolve::{Binding, FunctionLines, nearest_code_line};
use super::rule::{Piece, RuleError, parse_in, pieces};
use super::status::stale_words;
use super::tester::MAX_LOGGED;
use super::{BindState, Breakpoint, Breakpoints, Group, Request, Status};
use crate::expr::filter::HitTest;
use crate::ids::{BreakpointId, FileAddr, HostAddr};
use crate::inspect::HostScope;
use crate::symbols::host::{HostFile, HostLayout, HostModule, HostSite};
use crate::symbols::names::NamePattern;
use crate::symbols::{SourceLine, SourceMap, modified_seconds};
use crate::text::file_name;
use crate::value::display;

/// Where a breakpoint lands in one file.
pub(super) struct HostResolution {
    module: HostModule,
    sites: Vec<HostSite>,
    /// A file of the same name that it has code from, in the place of the user's.
    namesake: Option<PathBuf>,
}

/// One of the user's breakpoints at an instruction of the host.
#[derive(Debug, Clone)]
pub struct HostHit {
    /// The breakpoint.
    pub id: BreakpointId,
    /// How many inlined calls deep its line is.
    pub depth: usize,
    /// That line.
    pub line: Option<SourceLine>,
    /// The function of CUDA's that it is on, if it is on one.
    pub api: Option<String>,
}

/// The lines of each function, for the files in which a breakpoint has had to move.
type Outlines = HashMap<(*const HostFile, PathBuf), FunctionLines>;

fn line_sites(
    file: &HostFile,
    (path, line): (&Path, u32),
    paths: &[PathBuf],
    may_move: bool,
    outlines: &mut Outlines,
) -> Vec<HostSite> {
    let sites = file.line_sites(paths, line);
    if !sites.is_empty() || !may_move {
        return sites;
    }
    let functions = outlines.entry((file, path.into())).or_insert_with(|| file.function_lines(paths));
    nearest_code_line(line, functions, path).map(|line| file.line_sites(paths, line)).unwrap_or_default()
}

/// The name of CUDA's function that `pattern` is, in any of its versions.
fn api_named(pattern: &NamePattern) -> Option<&str> {
    api_function(pattern.text())
}

/// Whether an instruction starts at `at`, as far as that can be told.
fn starts_instruction(file: &HostFile, at: FileAddr) -> bool {
    let start = file.symbol_at(at).map(|(_, range)| range.start);
    start
        .and_then(|start| file.instructions(start).find(|it| it.range().start >= at.0))
        .is_some_and(|it| it.range().start == at.0)
}

impl Breakpoint {
    /// Where it lands on the GPU, or is likely to.
    pub(super) fn gpu_bindings(&self) -> impl Iterator<Item = &Binding> {
        let expected =
            self.in_program.iter().flat_map(|it| &it.resolutions).filter_map(|(resolution, _)| resolution.binding());
        self.bindings().map(|(_, binding)| binding).chain(&self.last_binding).chain(expected)
    }

    fn resolve_in_file(
        &self,
        module: &HostModule,
        is_by_stub: bool,
        sources: &SourceMap,
        outlines: &mut Outlines,
    ) -> HostResolution {
        let (file, mut namesake) = (&*module.file, None);
        let bare = |at| HostSite { at, depth: 0, source: None };
        let sites = match &self.request {
            _ if self.gpu_bindings().any(Binding::is_kernel) => Vec::new(),
            Request::Line { path, line } => {
                let named = file.files_named(path);
                let paths = sources.select(path, named.iter().map(PathBuf::as_path));
                namesake = named.first().filter(|_| paths.is_empty()).cloned();
                let may_move = self.gpu_bindings().next().is_none();
                if paths.is_empty() { Vec::new() } else { line_sites(file, (path, *line), &paths, may_move, outlines) }
            }
            // The header's templates of the same name only pass the call on. A function of the user's has lines.
            Request::Function(pattern) if let Some(name) = api_named(pattern) => {
                let own = file.function_sites(pattern).into_iter().filter(|site| {
                    site.source.as_ref().is_some_and(|it| !crate::symbols::libraries::is_library_source(&it.file.path))
                });
                let entries = file.entries(|symbol| {
                    symbol == pattern.text() || name == pattern.text() && api_function(symbol) == Some(name)
                });
                entries.into_iter().filter(|at| file.line_at(*at).is_none()).map(bare).chain(own).collect()
            }
            // The loader has copies of the C library's functions, for its own use.
            Request::Function(pattern)
                if file_name(&file.path).starts_with("ld-linux") && !pattern.text().contains("dl_") =>
            {
                Vec::new()
            }
            Request::Function(_) if is_by_stub && file.is_system_library() => Vec::new(),
            Request::Function(pattern) if is_by_stub => file.stubs(pattern).into_iter().map(bare).collect(),
            Request::Function(pattern) => file.function_sites(pattern),
            Request::Instruction(pc) if module.range.contains(&HostAddr(pc.0)) => {
                let at = Some(module.in_file(HostAddr(pc.0))).filter(|at| starts_instruction(file, *at));
                Vec::from_iter(at.map(|at| HostSite {
                    at,
                    depth: file.inline_frames(at).len().saturating_sub(1),
                    source: file.line_at(at),
                }))
            }
            Request::Instruction(_) | Request::Launch | Request::Callbacks | Request::Data(_) => Vec::new(),
        };
        HostResolution { module: module.clone(), sites, namesake }
    }

    /// Its sites on the host. What is meant for the GPU has those only where the host has the same line, or a function
    /// of that name with lines. A file that has no code for the line does not get to move it past one that has.
    pub(super) fn host_sites(&self) -> impl Iterator<Item = (&HostModule, &HostSite)> {
        let all = self.host.iter().flat_map(|resolution| &resolution.sites);
        let line = |site: &HostSite| site.source.as_ref().map(|source| source.line);
        let is_line = matches!(self.request, Request::Line { .. });
        let on_gpu = self.gpu_bindings().map(Binding::line).min();
        let least = all.filter_map(line).chain(on_gpu).min();
        let is_kernel = self.gpu_bindings().any(Binding::is_kernel);
        let is_nearest =
            move |resolution: &&HostResolution| !is_line || resolution.sites.iter().filter_map(line).min() == least;
        let resolutions = self.host.iter().filter(move |_| !is_kernel).filter(is_nearest);
        let sites = resolutions.flat_map(|resolution| resolution.sites.iter().map(|site| (&resolution.module, site)));
        sites.filter(move |(_, site)| is_line || on_gpu.is_none() || site.source.is_some())
    }

    /// A file of the same name as its own that host code comes from.
    pub(super) fn host_namesake(&self) -> Option<&PathBuf> {
        self.host.iter().find_map(|resolution| resolution.namesake.as_ref())
    }

    /// Its status, if it lands in host code.
    pub(super) fn host_status(&self, sources: &SourceMap) -> Option<Status> {
        let (module, site) =
            self.host_sites().min_by_key(|(_, site)| site.source.as_ref().map_or(u32::MAX, |it| it.line))?;
        let mut position = site.source.as_ref().map(|source| (sources.local(&source.file.path), source.line));
        let mut notes = Vec::new();
        if let (Request::Line { path, line }, Some((local, landed))) = (&self.request, &mut position) {
            local.clone_from(path);
            notes.extend(
                (line != landed)
                    .then(|| format!("Line {line} has no code of its own, so the breakpoint moved to line {landed}.")),
            );
        }
        let is_stale = |(local, _): &&(PathBuf, u32)| {
            site.source.as_ref().is_some_and(|it| it.file.is_stale(local, modified_seconds(&module.file.path)))
        };
        notes.extend(position.as_ref().filter(is_stale).map(|(local, _)| stale_words(local)));
        notes.extend(match &self.request {
            _ if site.source.is_some() => None,
            _ if self.is_by_stub == Some(true) => Some(
                "It stops at the calls that your own code makes. The compiler may have expanded some in place.".into(),
            ),
            Request::Function(pattern) if api_named(pattern).is_some() => {
                Some("It stops in the caller, and shows the arguments.".into())
            }
            _ => Some("Built without -g: it stops at the first instruction, with no lines or variables.".into()),
        });
        notes.extend(
            self.rule.hits.as_ref().map(|_| "The hit count counts the hits of all host threads together.".into()),
        );
        Some(match &self.host_refusal {
            Some(why) => Status::new(self.id, BindState::Failed, position, Some(why.clone())),
            None if let Err(why) = self.rule.review(None, false) => Status::for_broken_rule(self.id, position, &why),
            None => Status::new(self.id, BindState::Bound, position, (!notes.is_empty()).then(|| notes.join(" "))),
        })
    }
}

impl Breakpoints {
    /// Whether any breakpoint may land in a library that the program has yet to load.
    pub(crate) fn awaits_libraries(&self) -> bool {
        self.all.iter().any(|it| {
            matches!(it.group, Group::File(_) | Group::Functions | Group::Entry | Group::Commands | Group::Console(_))
                && !it.is_on_data()
                && !it.gpu_bindings().any(Binding::is_kernel)
        }) || self.all.iter().any(|it| it.group == Group::Instructions)
    }

    /// Resolves each breakpoint in each file that is new to it, and gives the instructions to stop at.
    pub(crate) fn place_on_host(&mut self, layout: &HostLayout) -> BTreeSet<HostAddr> {
        let has = |layout: &HostLayout, module: &HostModule| {
            layout.starting_at(module.range.start).is_some_and(|it| Rc::ptr_eq(&it.file, &module.file))
        };
        let before = std::mem::replace(&mut self.host_layout, layout.clone());
        let (all, mut outlines): (Vec<_>, _) = (layout.0.iter().collect(), Outlines::new());
        let new: Vec<_> = layout.0.iter().filter(|module| !has(&before, module)).collect();
        let c_library: Vec<_> = all
            .iter()
            .filter(|it| ["libc.so", "libm.so"].iter().any(|name| crate::text::is_library_named(&it.file.path, name)))
            .collect();
        self.on_host.clear();
        for breakpoint in
            self.all.iter_mut().filter(|it| !it.is_on_data() && !matches!(it.group, Group::Step | Group::Launches))
        {
            let gone = breakpoint.host.extract_if(.., |resolution| !has(layout, &resolution.module));
            breakpoint.was_unloaded |= gone.filter(|resolution| !resolution.sites.is_empty()).count() > 0;
            let is_by_stub = matches!(&breakpoint.request, Request::Function(pattern)
                if c_library.iter().any(|it| it.file.is_indirect(pattern.text())));
            let is_fresh = breakpoint.is_by_stub.replace(is_by_stub) != Some(is_by_stub);
            breakpoint.host.retain(|_| !is_fresh);
            for module in if is_fresh { &all } else { &new } {
                let resolution = breakpoint.resolve_in_file(module, is_by_stub, &self.sources, &mut outlines);
                breakpoint.host.extend(Some(resolution).filter(|it| !it.sites.is_empty() || it.namesake.is_some()));
            }
            let api = if let Request::Function(pattern) = &breakpoint.request { api_named(pattern) } else { None };
            for (module, HostSite { at, depth, source }) in breakpoint.host_sites() {
                let hits = self.on_host.entry(module.address(*at)).or_default();
                if hits.iter().all(|hit| hit.id != breakpoint.id) {
                    let api = api.filter(|_| source.is_none()).map(String::from);
                    hits.push(HostHit { id: breakpoint.id, depth: *depth, line: source.clone(), api });
                }
            }
            let is_placed = breakpoint.host_sites().next().is_some();
            (breakpoint.was_placed, breakpoint.host_refusal) = (breakpoint.was_placed || is_placed, None);
        }
        self.on_host.keys().copied().collect()
    }

    /// The breakpoints at one instruction of the host.
    pub(crate) fn at_host(&self, at: HostAddr) -> &[HostHit] {
        self.on_host.get(&at).map_or(&[], |hits| hits)
    }

    /// Notes that no trap could be put at an instruction.
    pub(crate) fn refused_on_host(&mut self, at: HostAddr, why: &dyn std::fmt::Display) {
        let hits = self.on_host.get(&at).map_or(&[][..], |hits| hits);
        for breakpoint in self.all.iter_mut().filter(|it| hits.iter().any(|hit| hit.id == it.id)) {
            breakpoint.host_refusal = Some(format!("It could not be set: {why}."));
        }
    }

    /// Whether a host thread that has come to a breakpoint is to stop, or why that cannot be told. It counts the hit
    /// and logs. `scope` is asked for only if an expression needs it.
    pub(crate) fn test_on_host<'a>(
        &self,
        id: BreakpointId,
        scope: &dyn Fn() -> Option<HostScope<'a>>,
    ) -> Result<bool, RuleError> {
        let Some(Breakpoint { rule, counts, .. }) = self.get(id) else { return Ok(false) };
        counts.borrow_mut().seen.0 += 1;
        let scope = std::cell::LazyCell::new(scope);
        let query = |text: &str| {
            let scope = scope.as_ref().ok_or(RuleError::HostStack)?;
            parse_in(text, scope).map(|query| (query, scope))
        };
        if let Some((condition, scope)) = rule.condition.as_deref().map(query).transpose()?
            && !condition.holds(scope)?
        {
            return Ok(false);
        }
        let mut counts = counts.borrow_mut();
        counts.on_host += 1;
        let is_due =
            rule.hits.as_deref().map(HitTest::parse).transpose()?.is_none_or(|test| test.passes(counts.on_host));
        counts.seen.1 += u64::from(is_due);
        let Some(log) = rule.log.as_deref().filter(|_| is_due) else { return Ok(is_due) };
        counts.logged += 1;
        let text = |piece| match piece {
            Piece::Text(text) => Ok(text.to_string()),
            Piece::Summary(_) => Err(RuleError::NoLaunch),
            Piece::Expression(text) => query(text).map(|(query, scope)| match query.evaluate(scope) {
                Ok(found) => display(&found.value, &found.scope, query.radix.unwrap_or_default()),
                Err(error) => error.as_value(),
            }),
        };
        if counts.logged <= MAX_LOGGED {
            let line = pieces(log)?.into_iter().map(text).collect::<Result<_, RuleError>>()?;
            self.log.borrow_mut().push(line);
        }
        Ok(false)
    }
}
