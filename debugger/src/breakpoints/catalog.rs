//! What a program's own file says about a breakpoint, before any of its code is on the GPU.
//!
//! The result is provisional: the driver may pick another architecture's code, or compile its own from PTX.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use cudap_ptx::analysis::{Outline, OutlinedFunction};

use super::Request;
use super::resolve::{self, Resolution};
use crate::image::HostImage;
use crate::image::fatbin::{self, Entry, EntryKind};
use crate::instrument::Content;
use crate::symbols::host::HostFile;
use crate::symbols::{DebugLevel, SourceMap};
use crate::task::{Cancelled, Task};

/// One translation unit, in each architecture that it was built for.
struct Unit {
    entries: Vec<Entry>,
    content: OnceCell<Option<Content>>,
}

impl Unit {
    fn content(&self) -> Option<&Content> {
        let read = || {
            let entry = self.entries.iter().max_by_key(|entry| (entry.kind == EntryKind::Cubin, entry.arch))?;
            let symbols = match Content::read(entry)? {
                Content::Cubin(symbols) if symbols.debug_level() == DebugLevel::None => symbols,
                other => return Some(other),
            };
            let functions = symbols
                .cubin()
                .functions()
                .iter()
                .map(|f| OutlinedFunction { name: f.name.to_string(), lines: Vec::new() });
            Some(Content::Outline(Outline { functions: functions.collect(), ..Default::default() }, DebugLevel::None))
        };
        self.content.get_or_init(read).as_ref()
    }

    /// Whether it has functions of its own and no lines for them.
    fn lacks_lines(&self) -> bool {
        matches!(self.content.get(), Some(Some(Content::Outline(outline, DebugLevel::None))) if !outline.functions.is_empty())
    }
}

/// What the program's file says.
#[derive(Clone, Default)]
pub(super) struct StaticResolution {
    /// Each result other than "absent", with the forms in which its unit was built.
    pub resolutions: Vec<(Resolution, Vec<Entry>)>,
    /// The build's path of the breakpoint's file, if host code has lines from it. It is looked at only when no GPU code
    /// binds.
    pub host_file: Option<PathBuf>,
    /// Whether some of the program's GPU code has no line table, and so may be from any file.
    pub some_code_lacks_lines: bool,
    pub has_gpu_code: bool,
    /// Why the program has no debug information for its host code, and the cure.
    pub undescribed: Option<String>,
}

/// The GPU code in a program's file. Each unit is unpacked when a request first needs it.
pub(super) struct Catalog {
    pub program: PathBuf,
    host: Option<HostFile>,
    /// Those built with `-G` come first.
    units: Vec<Unit>,
}

impl Catalog {
    pub fn open(program: &Path) -> Self {
        let image = HostImage::open(program);
        let containers = image.iter().flat_map(|image| fatbin::containers(&image.section(".nv_fatbin")));
        let mut units: Vec<_> = containers.map(|entries| Unit { entries, content: OnceCell::new() }).collect();
        units.sort_by_key(|unit| !unit.entries.iter().any(Entry::is_debug));
        Self { program: program.into(), host: image.map(|image| HostFile::new(program.into(), image)), units }
    }

    pub fn resolve(
        &self,
        request: &Request,
        sources: &SourceMap,
        task: &dyn Task,
    ) -> Result<StaticResolution, Cancelled> {
        let mut in_program = StaticResolution { has_gpu_code: !self.units.is_empty(), ..StaticResolution::default() };
        if let Request::Instruction(_) | Request::Launch | Request::Callbacks = request {
            return Ok(in_program);
        }
        let mut file_found = false;
        for (index, unit) in self.units.iter().enumerate() {
            // A statically linked library can bring a gigabyte of code that nobody is debugging.
            if file_found && !unit.entries.iter().any(Entry::is_debug) {
                break;
            }
            task.progress("Reading the program's GPU code", index as u64, self.units.len() as u64)?;
            let resolution =
                unit.content().map_or(Resolution::Absent, |content| resolve::in_content(request, content, sources));
            file_found |= matches!(resolution, Resolution::Bound(_) | Resolution::NoCode(_))
                && unit.entries.iter().any(Entry::is_debug);
            in_program.some_code_lacks_lines |= unit.lacks_lines();
            if !matches!(resolution, Resolution::Absent) {
                in_program.resolutions.push((resolution, unit.entries.clone()));
            }
        }
        if !in_program.resolutions.iter().any(|(resolution, _)| matches!(resolution, Resolution::Bound(_))) {
            in_program.undescribed = self.host.as_ref().and_then(HostFile::why_no_debug_info);
            in_program.host_file = match (request, &self.host) {
                (Request::Line { path, .. }, Some(file)) => {
                    sources.select(path, file.files_named(path).iter().map(PathBuf::as_path)).into_iter().next()
                }
                _ => None,
            };
        }
        Ok(in_program)
    }
}
