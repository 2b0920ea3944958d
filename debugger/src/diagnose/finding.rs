//! A diagnosed problem. An editor's stop, `cuda why` and `cudap triage` all show it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::kind::FindingKind;
use super::phrases::lane_runs;
use super::{CallSite, finding_rows, first_rows, site_rows};
use crate::backend::{Code, Gpu, GpuThread, PAGE, TensorElement, TensorType, ThreadView};
use crate::ids::{Address, CodeAddr, DeviceId, Dim3, HostThreadId, LaneMask, Space};
use crate::image::Direction;
use crate::inspect::is_address;
use crate::symbols::{DebugLevel, SourceFile, SourceMap, ThreadContext, distinct_names, is_resized, names, short_name};
use crate::text::{grouped, shortened};
use crate::threads::{GpuFrame, shown_pc, stack};
use crate::value::{Radix, Value, display};

/// How many frames are kept, and how many are printed.
pub(super) const FRAMES: (usize, usize) = (64, 6);
/// How many variables are kept, and how many are printed.
const LOCALS: (usize, usize) = (64, 12);
/// How many callers' variables are kept, and how many rows are printed for each caller.
const CALLERS: (usize, usize) = (2, 2);
const WIDTH: usize = 100;
/// The largest source file from which a line is quoted.
const MAX_SOURCE: u64 = 16 << 20;

/// How certain it is that the named thread is at fault.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Certainty {
    /// It is certain.
    #[default]
    Exact,
    /// It is likely, for this reason.
    Likely(String),
    /// One of the warp's lanes is at fault, and this is why it is not known which.
    Warp(String),
}

impl Certainty {
    /// Its name in reports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Likely(_) => "likely",
            Self::Warp(_) => "warp",
        }
    }

    /// Why it is not exact.
    pub fn reason(&self) -> Option<&str> {
        if let Self::Likely(why) | Self::Warp(why) = self { Some(why) } else { None }
    }
}

/// The access that faulted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadAccess {
    /// Whether it read, wrote or did both.
    pub direction: Direction,
    /// Its size in bytes.
    pub size: u32,
    /// The intended address space. It is generic only if the address is not known.
    pub space: Space,
    /// Its address, if that could be recovered.
    pub address: Option<Address>,
    /// A phrase that relates the address to a nearby object.
    pub near: Option<String>,
}

impl BadAccess {
    /// Whether it went through a null pointer, at an offset of less than a page either way.
    pub fn is_near_null(&self) -> bool {
        let is_global = |address: &Address| !matches!(address.space, Space::Shared | Space::Local);
        self.address.filter(is_global).is_some_and(|it| Self::is_null_page(it.offset))
    }

    /// The same for a global address.
    pub fn is_null_page(address: u64) -> bool {
        address.min(address.wrapping_neg()) < PAGE
    }
}

/// The earlier of two accesses that race.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OtherAccess {
    /// Whether it read, wrote or did both.
    pub direction: Direction,
    /// Its file and line.
    pub source: Option<(PathBuf, u32)>,
    /// The block of its thread.
    pub block: Dim3,
    /// Its thread.
    pub thread: Dim3,
}

/// The allocation that a finding is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allocation {
    /// Its start address.
    pub start: u64,
    /// Its size in bytes.
    pub size: u64,
    /// How it was allocated.
    pub kind: cudap_agent::shared::Kind,
    /// For a tensor: its type and its shape, if they are known.
    pub tensor: Option<TensorType>,
    /// The host's stack when it was allocated.
    pub made: Vec<CallSite>,
    /// The host's stack when it was freed.
    pub freed: Vec<CallSite>,
}

impl Allocation {
    /// The name of its kind in reports.
    pub fn kind_name(&self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }
}

impl From<&GpuFrame> for CallSite {
    fn from(frame: &GpuFrame) -> Self {
        let source = frame.source.as_ref().map(|at| (at.file.path.clone(), at.line));
        Self { function: frame.name.clone(), source, library: frame.library() }
    }
}

/// A host thread and its stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ThreadStack {
    /// The thread.
    pub thread: HostThreadId,
    /// Its name.
    pub name: String,
    /// Its frames, innermost first.
    pub stack: Vec<CallSite>,
}

impl fmt::Display for ThreadStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {} is in {}", self.thread, site_rows(&self.stack).first().unwrap_or(&self.name))
    }
}

/// The name and the formatted value of each variable.
pub type Locals = Vec<(String, String)>;

/// Where a thread has stopped, if it has run on past its faulting instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StopPosition {
    /// Its next instruction: the address, and the function with an offset.
    pub instruction: (CodeAddr, String),
    /// Its file and line.
    pub source: Option<(PathBuf, u32)>,
}

/// A finding. Fields that do not apply, or are not known, are empty.
#[derive(Debug, Clone, Default)]
pub struct Finding {
    /// What it is about.
    pub kind: FindingKind,
    /// One sentence.
    pub summary: String,
    /// The kernel.
    pub kernel: Option<String>,
    /// The GPU.
    pub device: Option<DeviceId>,
    /// The faulting thread, or the first candidate. For a hang, the thread that the others wait for.
    pub thread: Option<GpuThread>,
    /// The faulting lanes of that thread's warp, or the candidates.
    pub lanes: LaneMask,
    /// How certain `thread` and `lanes` are.
    pub certainty: Certainty,
    /// The instruction: its address, and its function with an offset.
    pub instruction: Option<(CodeAddr, String)>,
    /// Where the thread has stopped, if that is another instruction.
    pub position: Option<StopPosition>,
    /// The line that is at fault, if a check has let the thread go on from there. The stack is that of the stop.
    pub origin: Option<(PathBuf, u32)>,
    /// For a NaN: the PTX operation, the math function or PyTorch's operation that has made it, and its operands as far as they are known.
    pub operation: Option<(String, Vec<String>)>,
    /// For one of PyTorch's: the first element that has it.
    pub tensor: Option<TensorElement>,
    /// The faulting access.
    pub access: Option<BadAccess>,
    /// The access that it races with.
    pub other: Option<OtherAccess>,
    /// The allocation that the access or the free was meant for, or the first allocation of a leak.
    pub allocation: Option<Allocation>,
    /// The name and the size of the variable that the access was meant for, if that was not an allocation.
    pub variable: Option<(String, u64)>,
    /// How many allocations have leaked, and their total size in bytes.
    pub leaked: Option<(u64, u64)>,
    /// The condition of a failed assert.
    pub assertion: Option<String>,
    /// The call that failed, and the name of its error.
    pub failure: Option<(String, String)>,
    /// The stack, innermost first.
    pub stack: Vec<CallSite>,
    /// How many of the stack's innermost frames are in libraries. The source and the variables are those of the next
    /// frame.
    pub library_calls: usize,
    /// The size that the compiler recorded for the first frame's file, or 0.
    pub source_size: u64,
    /// The local path of that file, if it is known to have been edited since the build.
    pub edited: Option<PathBuf>,
    /// The variables of its first frame.
    pub locals: Locals,
    /// The variables of the nearest callers in the user's code, each with its index in `stack`.
    pub callers: Vec<(usize, Locals)>,
    /// The host's stack when it launched the kernel.
    pub launch: Vec<CallSite>,
    /// For a launch of PyTorch's backward pass: the Python stack of the forward operation.
    pub forward: Vec<CallSite>,
    /// For a kernel of `torch.compile`: the lines of the model that it runs. The likeliest cause is first.
    pub compiled_from: Vec<CallSite>,
    /// At a crash or a hang: the other host threads that run Python code.
    pub threads: Vec<ThreadStack>,
    /// Further remarks, each a sentence.
    pub notes: Vec<String>,
}

pub(super) fn instruction(gpu: &dyn Gpu, device: DeviceId, pc: CodeAddr) -> (CodeAddr, String) {
    let named = gpu.code_at(device, pc).and_then(|code| {
        let function = code.function()?;
        Some(format!("{}+{:#x}", names::qualified(&function.name), code.at.0 - function.range.start.0))
    });
    (pc, named.unwrap_or(pc.to_string()))
}

/// `frames` without the toolkit's frames at the top, unless there are no others.
pub(super) fn from_own_code(frames: &[GpuFrame]) -> &[GpuFrame] {
    &frames[frames.iter().position(|frame| !frame.is_intrinsic()).unwrap_or(0)..]
}

fn locals(gpu: &dyn Gpu, thread: &GpuThread, frame: &GpuFrame) -> Locals {
    let view = ThreadView { gpu, lane: thread.lane };
    let values: Vec<_> = match frame.variables() {
        Ok(all) => {
            let names = distinct_names(all.iter().map(|it| (&*it.name, it.line, it.undeclared)));
            all.iter().zip(names).filter_map(|(one, (name, _))| Some((name, frame.value(gpu, &view, one)?))).collect()
        }
        Err(_) => crate::inspect::raw_parameters(gpu, thread),
    };
    shown(values, &view)
}

/// Formats variables for a finding.
pub fn shown(values: impl IntoIterator<Item = (String, Value)>, thread: &dyn ThreadContext) -> Locals {
    let radix = |value: &Value| match value.ty.size == 8 && value.raw(thread).is_ok_and(|it| is_address(it.0 as u64)) {
        true => Radix::Hexadecimal,
        false => Radix::default(),
    };
    values.into_iter().take(LOCALS.0).map(|(name, value)| (name, display(&value, thread, radix(&value)))).collect()
}

/// The variables of the nearest `callers` that have any, each with its index in the stack.
pub(crate) fn nearest_callers(callers: impl Iterator<Item = (usize, Locals)>) -> Vec<(usize, Locals)> {
    callers.filter(|(_, locals)| !locals.is_empty()).take(CALLERS.0).collect()
}

/// If the module or the kernel at `pc` has no lines: a note that says why, and how to fix that.
pub(super) fn no_lines_note(gpu: &dyn Gpu, device: DeviceId, pc: CodeAddr) -> Option<String> {
    let has_none = |code: &Code| match code.symbols.debug_level() {
        DebugLevel::None => true,
        // ptxas writes a line table on request, even for PTX that has no lines.
        _ => code.function().filter(|function| function.is_kernel).is_some_and(|kernel| {
            [kernel.range.start, code.at].iter().all(|at| code.symbols.lines().number_at(*at).is_none())
        }),
    };
    let code = gpu.code_at(device, pc).filter(has_none)?;
    (!code.module.is_driver).then(|| format!("The kernel is {}.", code.symbols.why_no_lines(code.at)))
}

/// The text of a line, if its file can be read.
fn line_text((path, line): &(PathBuf, u32), local: &dyn Fn(&Path) -> PathBuf) -> Option<String> {
    let path =
        Some(local(path)).filter(|path| path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SOURCE))?;
    let text = std::fs::read(path).ok()?;
    let line = text.split(|byte| *byte == b'\n').nth(line.checked_sub(1)? as usize)?;
    Some(shortened(String::from_utf8_lossy(line).trim(), WIDTH))
}

/// Packs a caller's variables into a few rows. Short values come first, since indices are short.
fn packed(locals: &Locals) -> Vec<String> {
    let mut all: Vec<_> = locals.iter().collect();
    all.sort_by_key(|(_, value)| value.len() > WIDTH / 5);
    let mut rows: Vec<String> = Vec::new();
    for (index, item) in all.iter().map(|(name, value)| shortened(&format!("{name} = {value}"), WIDTH / 2)).enumerate()
    {
        let is_full = rows.len() == CALLERS.1;
        match rows.last_mut() {
            Some(row) if row.len() + item.len() < WIDTH - 2 => *row += &format!(", {item}"),
            Some(row) if is_full => {
                *row += &format!(", and {} more", all.len() - index);
                break;
            }
            _ => rows.push(item),
        }
    }
    rows
}

impl Finding {
    /// A finding about `thread`, with its kernel, stack and variables.
    pub(super) fn about(gpu: &dyn Gpu, kind: FindingKind, thread: GpuThread) -> Self {
        let device = thread.lane.warp.device;
        let frames = stack(gpu, thread.lane, None).unwrap_or_default();
        let frames = from_own_code(&frames);
        let kernel = gpu.kernel(device, thread.grid).and_then(|code| Some(names::qualified(&code.function()?.name)));
        let depth =
            (frames.len() > FRAMES.0).then(|| format!("The stack is {} calls deep.", grouped(frames.len() as u64)));
        let kept = || frames.iter().filter(|frame| frame.code.is_some()).take(FRAMES.0);
        let is_users = |frame: &GpuFrame| frame.is_users() && frame.variables().is_ok();
        let callers = kept().enumerate().skip(1).filter(|(_, frame)| is_users(frame));
        let lines = kept().last().and_then(|kernel| no_lines_note(gpu, device, kernel.pc));
        Self {
            kind,
            kernel,
            device: Some(device),
            thread: Some(thread),
            lanes: [thread.lane.lane].into_iter().collect(),
            stack: kept().map(CallSite::from).collect(),
            source_size: frames.first().and_then(|frame| frame.source.as_ref()).map_or(0, |source| source.file.size),
            locals: frames.first().map(|frame| locals(gpu, &thread, frame)).unwrap_or_default(),
            callers: nearest_callers(callers.map(|(index, frame)| (index, locals(gpu, &thread, frame)))),
            notes: depth.into_iter().chain(lines).collect(),
            ..Self::default()
        }
    }

    /// The same for `lanes` of its warp, which a check has stopped before an instruction.
    pub(super) fn stopped(gpu: &dyn Gpu, kind: FindingKind, thread: GpuThread, lanes: LaneMask) -> Self {
        let warp = &gpu.snapshot().warps[&thread.lane.warp];
        let instruction = Some(instruction(gpu, warp.id.device, shown_pc(gpu, warp, thread.lane.lane)));
        Self { lanes, instruction, ..Self::about(gpu, kind, thread) }
    }

    /// Has the frames of libraries described like the user's own.
    pub(crate) fn unfold(&mut self) {
        let allocation = self.allocation.iter_mut().flat_map(|it| [&mut it.made, &mut it.freed]);
        let stacks = [&mut self.stack, &mut self.launch, &mut self.forward].into_iter().chain(allocation);
        stacks.flatten().for_each(|call| call.library = None);
    }

    /// Its file and line.
    pub fn source(&self) -> Option<&(PathBuf, u32)> {
        self.origin.as_ref().or_else(|| self.stopped_at())
    }

    fn stopped_at(&self) -> Option<&(PathBuf, u32)> {
        self.stack.get(self.library_calls)?.source.as_ref()
    }

    /// Gives `sources` the recorded size of its file, which identifies that among files of the same name.
    pub fn note_source(&self, sources: &SourceMap) {
        if let Some((path, _)) = self.stopped_at() {
            sources.note(&SourceFile { path: path.clone(), modified: 0, size: self.source_size });
        }
    }

    /// Its function and line, or else its instruction.
    pub fn place(&self) -> Option<String> {
        let line = self
            .stack
            .get(self.library_calls)
            .filter(|call| call.source.is_some() || self.instruction.is_none())
            .map(CallSite::to_string);
        line.or_else(|| Some(short_name(&self.instruction.as_ref()?.1)))
            .or_else(|| self.kernel.as_deref().map(short_name))
    }

    /// The text of its line, if the file can be read.
    pub fn source_text(&self, local: &dyn Fn(&Path) -> PathBuf) -> Option<String> {
        line_text(self.source()?, local)
    }

    /// Whether that file has been edited since the build.
    pub fn is_source_edited(&self, local: &dyn Fn(&Path) -> PathBuf) -> bool {
        let is_same = |(path, _): &&(PathBuf, u32)| self.source().is_some_and(|(own, _)| own == path);
        self.stopped_at().filter(is_same).map(|(path, _)| local(path)).is_some_and(|path| {
            path.metadata().is_ok_and(|file| is_resized(self.source_size, file.len())) || self.edited == Some(path)
        })
    }

    /// A description that fits on one screen. `local` maps a source file to its path on this machine.
    pub fn describe(&self, local: &dyn Fn(&Path) -> PathBuf) -> String {
        let mut rows: Vec<(&str, String)> = Vec::new();
        if let Some(((path, line), text)) = self.source().map(|at| (at, self.source_text(local))) {
            rows.push(("Source", format!("{}:{line}", local(path).display())));
            rows.extend(text.map(|text| ("", format!("{line} | {text}"))));
            rows.extend(self.is_source_edited(local).then(|| ("", "The file has changed since the build.".into())));
        }
        if let Some(thread) = self.thread {
            let (device, noun) = (thread.lane.warp.device, if self.lanes.count() == 1 { "lane" } else { "lanes" });
            let who = if let Certainty::Warp(_) = self.certainty {
                format!("in block {}", thread.block)
            } else {
                thread.to_string()
            };
            rows.push((
                "Thread",
                format!("{who}, {noun} {} on device {device} ({})", lane_runs(self.lanes), self.certainty.name()),
            ));
        }
        if let Some(OtherAccess { source, block, thread, .. }) = &self.other {
            rows.push(("Other", format!("block {block} thread {thread}")));
            rows.extend(source.iter().map(|(path, line)| ("", format!("{}:{line}", local(path).display()))));
            rows.extend(source.iter().filter_map(|at| Some(("", format!("{} | {}", at.1, line_text(at, local)?)))));
        }
        rows.extend(self.certainty.reason().map(|why| ("Doubt", why.into())));
        rows.extend(self.instruction.as_ref().map(|(pc, name)| ("Code", format!("{} ({pc})", short_name(name)))));
        rows.extend(self.position.as_ref().map(|StopPosition { instruction: (pc, name), source }| {
            let line = source.as_ref().map(|source| format!(" at {}", CallSite::place(source))).unwrap_or_default();
            ("Now", format!("{} ({pc}){line}", short_name(name)))
        }));
        let mut list = |name, items: Vec<String>, most: usize| {
            let rest = (items.len() > most).then(|| format!("and {} more", items.len() - most));
            let items = items.into_iter().take(most).chain(rest).enumerate();
            rows.extend(items.map(|(index, item)| (if index == 0 { name } else { "" }, item)));
        };
        let (is_on_gpu, stack) = (self.device.is_some(), &self.stack);
        list("Stack", first_rows(finding_rows(self.kind, is_on_gpu, stack), FRAMES.1, stack, is_on_gpu), usize::MAX);
        list(
            "Locals",
            self.locals.iter().map(|(name, value)| shortened(&format!("{name} = {value}"), WIDTH)).collect(),
            LOCALS.1,
        );
        for (index, locals) in &self.callers {
            list(
                "Caller",
                self.stack.get(*index).map(CallSite::to_string).into_iter().chain(packed(locals)).collect(),
                usize::MAX,
            );
        }
        list("Model", self.compiled_from.iter().map(CallSite::to_string).collect(), FRAMES.1);
        list(
            "Launch",
            site_rows(&self.launch).into_iter().take(if self.forward.is_empty() { 2 } else { 1 }).collect(),
            2,
        );
        list("Forward", site_rows(&self.forward).into_iter().take(2).collect(), 2);
        if let Some(Allocation { made, freed, .. }) = self.allocation.as_ref().filter(|_| self.leaked.is_none()) {
            list("Made", first_rows(site_rows(made), FRAMES.1, made, false), usize::MAX);
            list("Freed", first_rows(site_rows(freed), FRAMES.1, freed, false), usize::MAX);
        }
        list("Host", self.threads.iter().map(ThreadStack::to_string).collect(), FRAMES.1);
        list("Note", self.notes.clone(), usize::MAX);
        rows.into_iter().fold(self.summary.clone(), |text, (name, row)| format!("{text}\n  {name:<8}{row}"))
    }
}
