//! Whether a breakpoint can hit, and if not, why and what to do.

use std::path::{Path, PathBuf};

use super::catalog::StaticResolution;
use super::evaluation_mode::EvaluationMode;
use super::resolve::{Binding, Resolution};
use super::rule::RuleError;
use super::sources::{is_closing_brace, line_count};
use super::{Breakpoint, Request};
use crate::ids::BreakpointId;
use crate::image::fatbin::{Entry, EntryKind};
use crate::symbols::{DebugLevel, KernelFilter, PYTHON_VARIABLES, SourceFile, SourceMap, modified_seconds};
use crate::text::{counted, file_name, is_python};

const AWAITS_KERNEL: &str = "Waiting for a kernel that has this line to be compiled. Numba's needs `debug=True` or `lineinfo=True`, CuPy's the option -G or -lineinfo, and JAX's XLA_FLAGS=--xla_gpu_generate_line_info=true. A line that Python itself runs cannot stop.";

/// Whether a breakpoint can hit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BindState {
    /// There is code for it.
    Bound,
    /// Not in the code seen so far; code that loads later may have it.
    Pending,
    /// It cannot hit.
    Failed,
}

/// What the user is told about a breakpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// Which one.
    pub id: BreakpointId,
    /// Whether it can hit.
    pub bind_state: BindState,
    /// The file on this machine, and the line that it stops at.
    pub position: Option<(PathBuf, u32)>,
    /// Why it moved, or why it may not or cannot hit.
    pub message: Option<String>,
    /// What is wrong with its rule, if that makes it stop at every hit. The message says both.
    pub rule_error: Option<String>,
}

impl Status {
    /// One that finds no fault with the rule.
    pub fn new(
        id: BreakpointId,
        bind_state: BindState,
        position: Option<(PathBuf, u32)>,
        message: Option<String>,
    ) -> Self {
        Self { id, bind_state, position, message, rule_error: None }
    }

    pub(super) fn for_broken_rule(id: BreakpointId, position: Option<(PathBuf, u32)>, why: &RuleError) -> Self {
        let message = format!("{why} Until that is mended, it stops at every hit.");
        Self { rule_error: Some(why.to_string()), ..Self::new(id, BindState::Failed, position, Some(message)) }
    }
}

/// What is known beyond the breakpoint itself.
pub(super) struct BindContext<'a> {
    pub sources: &'a SourceMap,
    pub kernels: &'a KernelFilter,
    pub program: Option<&'a Path>,
    /// The architectures of the program's GPUs, once it has started CUDA.
    pub gpus: &'a [u32],
    /// Why nothing can hit.
    pub obstacle: Option<&'a str>,
    /// Whether code with no line table has been loaded.
    pub loaded_without_lines: bool,
}

impl Breakpoint {
    pub(super) fn status(&self, known: &BindContext, expected_mode: Option<EvaluationMode>) -> Status {
        let asked = match &self.request {
            Request::Line { path, line } => Some((path.clone(), *line)),
            Request::Function(_)
            | Request::Instruction(_)
            | Request::Launch
            | Request::Callbacks
            | Request::Data(_) => None,
        };
        let unbound = |bind_state, message| Status::new(self.id, bind_state, asked.clone(), Some(message));
        let is_on_gpu = self.gpu_bindings().next().is_some();
        if let Some(mut status) = self.host_status(known.sources).filter(|_| !is_on_gpu || known.obstacle.is_some()) {
            let only = known.obstacle.filter(|_| is_on_gpu).map(|why| format!("It stops in host code only. {why}"));
            status.message = status.message.into_iter().chain(only).reduce(|notes, more| format!("{notes} {more}"));
            return status;
        }
        if let Some(why) = known.obstacle.or(self.refusal.as_deref()) {
            return unbound(BindState::Failed, why.into());
        }
        let resolutions = self.in_program.as_ref().map_or(&[][..], |in_program| &in_program.resolutions);
        let expected = || resolutions.iter().filter_map(|(resolution, builds)| Some((resolution.binding()?, builds)));
        let runs = |builds: &[Entry]| {
            known.gpus.is_empty() || builds.iter().any(|b| known.gpus.iter().any(|gpu| b.runs_on(*gpu)))
        };
        let usable = expected()
            .filter(|(_, builds)| runs(builds))
            .map(|(binding, _)| binding)
            .min_by_key(|binding| binding.line());
        let Some(binding) =
            self.bindings().next().map(|(_, binding)| binding).or(self.last_binding.as_ref()).or(usable)
        else {
            let (bind_state, message) = match (expected().next(), self.in_program.as_ref().zip(known.program)) {
                (Some((_, builds)), _) => (BindState::Failed, wrong_architecture(builds, known.gpus[0])),
                (None, Some((in_program, program))) => self.why_unbound(in_program, program, known),
                (None, None) if let Err(why) = self.rule.review(None, false) => (BindState::Failed, why.to_string()),
                (None, None) => (BindState::Pending, "Waiting for the program's code to load.".into()),
            };
            return unbound(bind_state, message);
        };

        let is_left_out =
            |binding: &Binding| !binding.sites.is_empty() && binding.sites_in(known.kernels).next().is_none();
        let everywhere = self.bindings().map(|(_, binding)| binding).chain(expected().map(|(binding, _)| binding));
        if everywhere.chain([binding]).all(is_left_out) {
            return unbound(
                BindState::Failed,
                "It is in a kernel that the `kernels` setting leaves out. Add that kernel there.".into(),
            );
        }

        let found = binding.source.as_ref().map(|source| known.sources.place(&source.file.path, source.line));
        // A Triton kernel gets code for each of its statements when it is launched.
        let is_triton = binding.symbols.as_ref().is_some_and(|symbols| symbols.has_triton_variables());
        let may_change = is_triton && !binding.has_points() && self.kernel_modes.is_empty();
        let position =
            asked.clone().map(|(path, line)| (path, if may_change { line } else { binding.line() })).or(found);
        let mut notes = Vec::new();
        // The driver stamps code that it compiles from PTX with the source's present time, so the original counts.
        let original = usable.unwrap_or(binding).source.as_ref();
        if let (Some((local, _)), Some(source)) = (&position, original) {
            notes.extend(stale_note(local, &source.file, usable.and(known.program)));
        }
        if let Some((_, line)) = asked.filter(|(_, line)| *line != binding.line() && !may_change) {
            notes.push(format!(
                "Line {line} has no code of its own, so the breakpoint moved to line {}.",
                binding.line()
            ));
        }
        notes.extend(self.host_sites().next().map(|_| "It stops in host code too.".into()));
        notes.extend(match binding.level {
            DebugLevel::Full => None,
            DebugLevel::Lines if is_triton => None,
            DebugLevel::Lines if binding.symbols.as_ref().is_some_and(|symbols| symbols.is_python()) => {
                Some(format!("The code is optimised, so lines may run out of order. {PYTHON_VARIABLES}."))
            }
            DebugLevel::Lines => {
                Some("Built with -lineinfo: lines may run out of order, and variables need nvcc -G.".into())
            }
            DebugLevel::None => {
                let code = binding.symbols.as_ref().zip(binding.sites.first());
                let why = code.map(|(symbols, site)| format!(" It is {}.", symbols.why_no_lines(site.at)));
                let what = "Built without -G: it stops at the first instruction, with no lines or variables.";
                Some(format!("{what}{}", why.unwrap_or_default()))
            }
        });
        match self.rule.review(Some(binding), self.counts_launches()) {
            Ok(more) => {
                notes.extend(more);
                notes.extend(
                    match self.kernel_modes.values().max().cloned().or(expected_mode).max(self.mode.clone()) {
                        _ if self.rule.is_plain() => None,
                        Some(mode) => Some(mode.describe(&self.rule)),
                        None if self.rule.condition.is_none() => {
                            Some("It will be compiled into the kernel at its next launch.".into())
                        }
                        None => Some("The condition will be compiled into the kernel at its next launch.".into()),
                    },
                );
                Status::new(self.id, BindState::Bound, position, (!notes.is_empty()).then(|| notes.join(" ")))
            }
            Err(why) => Status::for_broken_rule(self.id, position, &why),
        }
    }

    /// Whether one that has no code may be meant for the GPU, as far as its file and the program tell.
    pub(super) fn may_be_for_gpu(&self, program: Option<&Path>) -> bool {
        let has_gpu_code = self.in_program.as_ref().is_none_or(|in_program| in_program.has_gpu_code);
        let may_load_code = has_gpu_code || program.is_some_and(is_interpreter);
        match &self.request {
            Request::Line { path, .. } if is_host_source(path) => false,
            Request::Line { path, .. } => may_load_code || path.extension().is_none_or(|it| it != "h" && it != "hpp"),
            Request::Function(_) => may_load_code,
            Request::Instruction(_) | Request::Launch | Request::Callbacks | Request::Data(_) => true,
        }
    }

    fn why_unbound(&self, in_program: &StaticResolution, program: &Path, known: &BindContext) -> (BindState, String) {
        let name = file_name(program);
        let later = "It will bind if a library or code compiled at run time has it.";
        let is_interpreter = is_interpreter(program);
        let lacks_lines = in_program.some_code_lacks_lines || known.loaded_without_lines && !in_program.has_gpu_code;
        let (path, line) = match &self.request {
            _ if self.was_unloaded => {
                return (BindState::Pending, "Its library has been unloaded. It will bind if that loads again.".into());
            }
            Request::Line { path, .. } if is_python(path) || super::is_kept(path) => {
                return (BindState::Pending, AWAITS_KERNEL.into());
            }
            Request::Line { path, line } => (path, line),
            Request::Launch | Request::Callbacks | Request::Data(_) => {
                return (BindState::Pending, "No kernel has been loaded.".into());
            }
            Request::Instruction(pc) => {
                let cure = "Addresses change from run to run: take one from the disassembly.";
                return (BindState::Pending, format!("No instruction that is loaded starts at {pc}. {cure}"));
            }
            Request::Function(pattern) => {
                let wanted = pattern.text();
                return match () {
                    () if is_interpreter => (
                        BindState::Pending,
                        format!("Waiting for a kernel, or a function of a library, named `{wanted}`."),
                    ),
                    () if lacks_lines => (
                        BindState::Pending,
                        format!(
                            "{name} has no function named `{wanted}`. It was built without -G, so the function may have been inlined: rebuild with nvcc -g -G."
                        ),
                    ),
                    () if let Some(why) = in_program.undescribed.as_ref().filter(|_| !in_program.has_gpu_code) => (
                        BindState::Pending,
                        format!("{name} has no symbol for `{wanted}`, which may be inlined or misspelt. {why} {later}"),
                    ),
                    () => (
                        BindState::Pending,
                        format!(
                            "{name} has no function named `{wanted}`. Check the spelling, and that something calls it. {later}"
                        ),
                    ),
                };
            }
        };
        let resolutions =
            || self.resolutions.values().chain(in_program.resolutions.iter().map(|(resolution, _)| resolution));
        let file = resolutions()
            .find_map(|resolution| if let Resolution::NoCode(file) = resolution { Some(file) } else { None });
        let namesake = resolutions()
            .find_map(|resolution| if let Resolution::SameName(path) = resolution { Some(path) } else { None })
            .or(self.host_namesake());
        let (short, is_cuda) = (file_name(path), path.extension().is_some_and(|ending| ending == "cu"));
        let uncompiled = || {
            format!(
                "Line {line} is in no function that was compiled. One that nothing calls, or a template that nothing instantiates, has no code."
            )
        };
        // The user may have given only the end of the path.
        let built = file.map(|file| &file.path).or(in_program.host_file.as_ref());
        let count = built.and_then(|built| line_count(&known.sources.local(built)));
        let message = match (file, namesake, in_program.host_file.is_some()) {
            (Some(file), ..) if let Some(note) = stale_note(path, file, Some(program)) => {
                format!("Line {line} has no GPU code. {note}")
            }
            _ if let Some(count) = count.filter(|count| count < line) => {
                format!("{short} has only {}.", counted(count.into(), "line"))
            }
            (Some(_), ..) if is_closing_brace(path, *line) => format!(
                "Line {line} is a closing brace, which has no GPU code. In a device function, put the breakpoint on the line before it."
            ),
            (Some(_), _, false) => format!(
                "Line {line} is in no kernel or device function that was compiled. If it is host code, rebuild with nvcc -g -G."
            ),
            (Some(_), ..) => uncompiled(),
            (None, Some(other), _) => format!(
                "{name} was built from {}, not from this file. Rebuild it, or map that folder to this one with `sourceMap`.",
                other.display()
            ),
            (None, None, _) if is_interpreter => {
                let cure = "An extension needs -g -G, as in `extra_cuda_cflags=[\"-g\", \"-G\"]`.";
                return (BindState::Pending, format!("Waiting for code from {short} to load. {cure}"));
            }
            (None, None, true) if lacks_lines && is_cuda => format!(
                "{short} was built without -G, so its GPU code has no line information. Rebuild with nvcc -g -G."
            ),
            (None, None, _)
                if let Some(why) = in_program.undescribed.as_ref().filter(|_| !lacks_lines || is_host_source(path)) =>
            {
                let rest = format!("If {short} is no part of it, check `program`. {later}");
                return (BindState::Pending, format!("{why} {rest}"));
            }
            (None, None, _) if lacks_lines => {
                return (
                    BindState::Pending,
                    format!(
                        "{name} has GPU code that was built without -G, and so does not say which files it is from. If {short} is one, rebuild with nvcc -g -G."
                    ),
                );
            }
            (None, None, true) => uncompiled(),
            (None, None, false) => {
                return (
                    BindState::Pending,
                    format!(
                        "{short} is not in the program {name}. Check `program`, and that the file is part of its build, with -g. {later}"
                    ),
                );
            }
        };
        (BindState::Failed, message)
    }
}

fn is_interpreter(program: &Path) -> bool {
    file_name(program).starts_with("python")
}

/// Whether a file is one for the host's compiler, by its name.
fn is_host_source(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ["c", "cc", "cpp", "cxx", "C"].iter().any(|own| ending == *own))
}

pub(super) fn stale_words(local: &Path) -> String {
    let name = file_name(local);
    format!(
        "{name} is newer than the binary, or differs from what was built, so lines may be off. Rebuild the program."
    )
}

fn stale_note(local: &Path, built: &SourceFile, program: Option<&Path>) -> Option<String> {
    built.is_stale(local, program.and_then(modified_seconds)).then(|| stale_words(local))
}

fn wrong_architecture(builds: &[Entry], gpu: u32) -> String {
    let names = builds
        .iter()
        .map(|build| format!("{}_{}", if build.kind == EntryKind::Ptx { "compute" } else { "sm" }, build.arch));
    let names = names.collect::<Vec<_>>().join(", ");
    format!(
        "The program has no code for this GPU: it was built for {names}, and the GPU is sm_{gpu}. Rebuild with -arch=sm_{gpu}."
    )
}
