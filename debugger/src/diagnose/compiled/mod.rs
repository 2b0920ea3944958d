//! The lines of a model that `torch.compile` has made a kernel of.
//!
//! The launch's stack has the line of the generated [`wrapper`], whose comments name the kernel's nodes. The [`graph`]
//! has each node's line. PyTorch writes both in any case, so nothing in the program has to change.

mod graph;
mod search;
mod wrapper;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{CallSite, Finding};
use crate::backend::host::Memory;
use crate::symbols::libraries::{is_inductors, library_of_source};
use crate::symbols::short_name;
use graph::{Graph, Origin};

/// The largest file that is read as text.
const MAX_FILE: u64 = 256 << 20;
/// How many lines a finding has.
const MAX_LINES: usize = 64;
const STALE: &str = "The graph is from Inductor's cache, and a line of it is no longer in the model's file.";

fn read(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
}

/// The line of `file` that has the code of `origin`, and is nearest to where that was.
fn line_in(file: &Path, origin: &Origin) -> Option<u32> {
    let text = read(file).filter(|text| origin.function.contains('<') || text.contains(origin.function))?;
    let same = (1..).zip(text.lines()).filter(|(_, line)| !origin.code.is_empty() && line.trim() == origin.code);
    same.map(|(number, _)| number).min_by_key(|number: &u32| number.abs_diff(origin.line))
}

/// Where `origin` is now. The cache ignores lines, so its graph may be from before an edit, or from a copy of the program.
/// `running` are files of this one.
fn locate(origin: &Origin, running: &[PathBuf]) -> Option<(PathBuf, u32)> {
    let cached = PathBuf::from(origin.file);
    let is_this = running.contains(&cached) || library_of_source(&cached).is_some();
    let beside = running.iter().filter_map(|file| Some(file.with_file_name(cached.file_name()?)));
    let others = beside.chain(running.iter().cloned()).filter(|_| !is_this);
    others.chain([cached.clone()]).find_map(|file| line_in(&file, origin).map(|line| (file, line)))
}

/// The lines of the model behind a line of a wrapper, given the text of its graph. The likeliest cause of a bad access is
/// first. `assertion` is the condition that has failed.
pub fn model_lines(wrapper: &str, line: u32, graph: &str, assertion: Option<&str>) -> Vec<(String, u32)> {
    let origins = origins(wrapper, line, &Graph::parse(graph), assertion);
    origins.iter().map(|origin| (origin.file.into(), origin.line)).collect()
}

fn origins<'a>(wrapper: &str, line: u32, graph: &Graph<'a>, assertion: Option<&str>) -> Vec<Origin<'a>> {
    wrapper::call_at(wrapper, line).map(|call| graph.origins(&call, assertion)).unwrap_or_default()
}

/// Gives a finding the lines that its kernel was compiled from, if Inductor has launched that. The program has this
/// memory and these scripts on its command line, and began at this time.
pub(crate) fn add_model_lines(
    finding: &mut Finding,
    memory: &Memory,
    scripts: Vec<PathBuf>,
    began: SystemTime,
) -> Option<()> {
    let (path, line) = finding.launch.iter().filter_map(|call| call.source.clone()).find(|it| is_inductors(&it.0))?;
    let wrapper = read(&path)?;
    let nodes = wrapper::all_nodes(&wrapper);
    let in_memory = || Some((search::in_memory(memory, &nodes)?, SystemTime::UNIX_EPOCH));
    let (text, written) = search::in_cache(&path, &nodes).or_else(in_memory)?;
    let stacks = finding.threads.iter().flat_map(|thread| &thread.stack).chain(&finding.launch);
    let mut running: Vec<_> =
        stacks.filter(|call| call.is_users()).filter_map(|it| Some(it.source.clone()?.0)).collect();
    running.extend(scripts);
    running.dedup();
    let mut is_stale = false;
    for origin in origins(&wrapper, line, &Graph::parse(&text), finding.assertion.as_deref()).iter().take(MAX_LINES) {
        let moved = (written < began).then(|| locate(origin, &running));
        is_stale |= moved == Some(None) && !origin.code.is_empty();
        let (file, line) = moved.flatten().unwrap_or((origin.file.into(), origin.line));
        let library = library_of_source(&file);
        finding.compiled_from.push(CallSite { function: origin.function.into(), source: Some((file, line)), library });
    }
    finding.notes.extend(is_stale.then(|| STALE.into()));
    lead_with_model(finding)
}

/// Puts the first of those lines in the place of one in a generated file, as the caller of the kernel's frames.
fn lead_with_model(finding: &mut Finding) -> Option<()> {
    let (model, generated) = (finding.compiled_from.first()?.clone(), finding.place()?);
    finding.stack.last()?.source.as_ref().filter(|(path, _)| is_inductors(path))?;
    let place = format!("{model}, compiled to {}", short_name(finding.kernel.as_deref()?));
    finding.summary = finding.summary.replacen(&generated, &place, 1);
    (finding.library_calls, finding.source_size, finding.edited) = (finding.stack.len(), 0, None);
    finding.stack.push(model);
    Some(())
}
