//! The source files of stops and findings: where the text of generated ones is, and which have been edited since the build.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Inspector;
use crate::backend::host::command_line;
use crate::control::Stop;
use crate::control::state::Target;
use crate::diagnose::{self, CallSite, Finding};
use crate::text::is_python;
use crate::threads::GpuFrame;

impl Inspector<'_> {
    /// Whether the local copy of the source file `built` has been edited since the build.
    ///
    /// nvcc records each file's size and time. Host compilers record neither, and code that is compiled from PTX at run
    /// time gets the current ones, so the time of the program or library that has the file counts too.
    pub fn is_edited(&self, built: &Path) -> bool {
        // A script's kernels are compiled as it runs, and come from a cache only while their own lines are the same.
        if self.pid().is_some() && is_python(built) {
            return false;
        }
        self.breakpoints.sources().is_edited(built, |local, edited| {
            let is_older = |binary: &Path| binary.metadata().and_then(|it| it.modified()).is_ok_and(|it| it < edited);
            // After a rebuild the program's path names another file than the one that runs.
            let is_program_older = self.pid().is_some_and(|pid| is_older(format!("/proc/{pid}/exe").as_ref()));
            let layout = self.host_layout();
            let files = layout.0.iter().map(|module| &module.file).filter(|file| !file.is_system_library());
            files
                .filter(|file| if file.is_library() { is_older(&file.path) } else { is_program_older })
                .any(|file| file.files_named(built).contains(built))
                || is_program_older && self.breakpoints.has_gpu_code_from(local)
        })
    }

    /// Marks a finding whose own source file has been edited.
    pub(in crate::control) fn note_edit(&self, finding: &mut Finding) {
        let sources = self.breakpoints.sources();
        finding.note_source(sources);
        finding.edited = finding.source().filter(|(path, _)| self.is_edited(path)).map(|(path, _)| sources.local(path));
    }

    /// Notes the files that these frames are in, and looks for the text of generated ones.
    pub(in crate::control) fn find_sources(&self, frames: &[GpuFrame]) {
        frames.iter().flat_map(|frame| &frame.source).for_each(|source| self.breakpoints.sources().note(&source.file));
        // The names of a template's parameters are only in its source.
        for frame in frames.iter().filter(|frame| frame.name.contains('<')) {
            if let Some((code, line)) = frame.code.as_ref().zip(frame.source.as_ref()) {
                code.symbols.note_source(&line.file.path, self.breakpoints.sources().local(&line.file.path));
            }
        }
        let is_unread = |frame: &&GpuFrame| frame.source.as_ref().is_some_and(|source| source.file.size == 0);
        let mut images: Vec<_> = frames.iter().filter(is_unread).filter_map(|frame| frame.code.as_ref()).collect();
        images.dedup_by_key(|code| code.module.id);
        images.into_iter().for_each(|code| self.breakpoints.find_generated(&code.symbols, &|| self.scripts()));
    }

    /// The Python files on the program's command line.
    fn scripts(&self) -> Vec<PathBuf> {
        let Some(pid) = self.pid() else { return Vec::new() };
        let cwd = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        command_line(pid).into_iter().map(|word| cwd.join(word)).filter(|path| is_python(path)).collect()
    }

    /// Gives the findings in kernels of `torch.compile` the model's lines. `description` may be the summary of one.
    pub(in crate::control) fn add_model_lines(&self, findings: &mut [Finding], mut description: Option<&mut String>) {
        let Target::Inferior(inferior) = self.target else { return };
        let began = SystemTime::now() - inferior.began.elapsed();
        for finding in findings.iter_mut().filter(|finding| !finding.launch.is_empty()) {
            let own = description.take_if(|text| **text == finding.summary);
            diagnose::add_model_lines(finding, inferior.process.memory(), self.scripts(), began);
            own.into_iter().for_each(|text| text.clone_from(&finding.summary));
        }
    }

    /// Has a stop's findings name the files in which cudap keeps the text of generated sources.
    pub(in crate::control) fn resolve_generated_sources(&self, stop: &mut Stop) {
        for finding in &mut stop.findings {
            let stack =
                |(gpu, thread): (_, crate::backend::GpuThread)| crate::threads::stack(gpu, thread.lane, None).ok();
            self.find_sources(&self.target.gpu().zip(finding.thread).and_then(stack).unwrap_or_default());
            for call in &mut finding.stack {
                let home = |(path, line): &(PathBuf, u32)| self.breakpoints.sources().origin_of(path, *line);
                let Some(home) = call.source.as_ref().and_then(home) else { continue };
                let before = CallSite::place(&call.source.replace(home).unwrap_or_default());
                for text in [&mut finding.summary, &mut stop.description] {
                    *text = text.replace(&before, &call.source.as_ref().map(CallSite::place).unwrap_or_default());
                }
            }
            self.note_edit(finding);
        }
    }
}
