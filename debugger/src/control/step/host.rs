//! A step of a host thread.
//!
//! The thread is not run instruction by instruction: one line can be a loop of a billion turns. Its code is followed to
//! every way out of the line, each of those gets a trap, and the whole program runs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use cuda_calls::api_function;

use super::library_calls::{WayOut, first_users, launches_any_kernel, launches_stub, ways_out};
use super::plan::StepKind;
use crate::arch::{Destination, Flow};
use crate::backend::HostView;
use crate::ids::{FileAddr, HostAddr, HostThreadId};
use crate::symbols::host::{HostCall, HostCallee, HostLayout, HostModule};
use crate::symbols::libraries::library_of_module;
use crate::symbols::{InlineFrame, names};
use crate::text::file_name;
use crate::threads::{CpuFrame, HostFocus};

/// The unwinder passes an exception's landing pad to this function.
const LANDING: &str = "_Unwind_SetIP";
/// How often a step looks where one indirect call in a library goes. It may be in a long loop.
const LOOKS_IN_LIBRARY: u32 = 64;

/// What it means for the stepping thread to reach an instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
enum HostGoal {
    /// The step ends, this many inlined calls deep, unless the thread is in a deeper call than the one with this frame
    /// base.
    End(Option<usize>, u64),
    /// An indirect jump or call: only running it tells where it goes.
    Indirect,
    /// The same in library code that the step passes over, with how many more times to look.
    IndirectInLibrary(u32),
    /// This kernel is about to be launched, or one that is not known.
    Launch(Option<String>),
    /// The same for the kernel whose host stub is the first argument.
    LaunchOfArgument,
    /// Library code that the step passes over is about to launch a kernel.
    LaunchInLibrary,
    /// An exception is being unwound.
    Throw,
    /// The exception's landing pad.
    Landing,
}

/// What has become of a step.
pub enum Outcome {
    Going,
    Ended(HostFocus),
    /// It goes on in the kernel of this name, or in the next to start.
    Launches(Option<String>),
    /// It goes on, and ends sooner if a library's kernel calls the user's code.
    MayEndOnGpu,
}

pub struct HostStep {
    pub thread: HostThreadId,
    pub began: Instant,
    /// Whether the thread is to run one instruction next.
    pub is_single_step: bool,
    kind: StepKind,
    by_instruction: bool,
    /// Whether it began in one of the system's libraries, and so may go deeper there.
    is_in_system: bool,
    /// Whether it enters library code that has lines, like the user's own.
    enters_libraries: bool,
    /// Whether the instruction that the thread is running by itself is in library code that the step passes over.
    is_passing: bool,
    /// The base of the real call that is being stepped.
    base: u64,
    /// The base of the innermost call when the step began.
    first_base: Option<u64>,
    /// Whether an exception has left that call.
    has_unwound: bool,
    /// Its places, down to the inlined call that is being stepped.
    places: Vec<InlineFrame>,
    goals: HashMap<HostAddr, HostGoal>,
    seen: HashSet<HostAddr>,
    /// The functions that have been searched for calls of the user's code.
    searched: HashSet<HostAddr>,
}

impl HostStep {
    /// Plans a step from the first of `frames`. `Err` is where it ends if no code has to run.
    pub fn begin(
        view: &HostView,
        layout: &HostLayout,
        frames: &[CpuFrame],
        kind: StepKind,
        by_instruction: bool,
        enters_libraries: bool,
    ) -> Result<Self, HostFocus> {
        let (goals, seen, thread) = (HashMap::new(), HashSet::new(), view.thread);
        let mut step = Self {
            thread,
            began: Instant::now(),
            is_single_step: false,
            kind,
            by_instruction,
            is_in_system: false,
            enters_libraries,
            is_passing: false,
            base: 0,
            first_base: frames.first().and_then(|frame| frame.call.base),
            has_unwound: false,
            places: Vec::new(),
            goals,
            seen,
            searched: HashSet::new(),
        };
        let is_unwinder = |file: &crate::symbols::host::HostFile| {
            ["libgcc_s", "libunwind"].iter().any(|name| file_name(&file.path).starts_with(name))
                || file.has_debug_info()
        };
        step.goals.extend(layout.functions_called(LANDING, is_unwinder).into_iter().map(|at| (at, HostGoal::Throw)));
        // Running one instruction is waited for, so a system call, which may never return, gets a trap behind it.
        let (top, waits) = (HostCall::all(layout, view).next(), view.process.is_in_system_call(thread));
        if let Some(top) = top.as_ref().filter(|_| by_instruction && kind != StepKind::Out) {
            step.base = top.base.unwrap_or(0);
            match view.process.instruction(top.pc).map(|it| (it.flow(), HostAddr(it.range().end))) {
                _ if waits => _ = step.goals.insert(top.pc, HostGoal::End(None, 0)),
                Some((Flow::Call(_), next)) if kind == StepKind::Over => {
                    _ = step.goals.insert(next, HostGoal::End(None, step.base))
                }
                Some((Flow::System, next)) => _ = step.goals.insert(next, HostGoal::End(None, 0)),
                _ => step.is_single_step = true,
            }
            return Ok(step);
        }
        // A thread that is inside a library steps in the first of its frames that the user can see.
        let is_readable = |frame: &CpuFrame| frame.source.as_ref().is_some_and(|source| source.file.path.is_file());
        let is_in_library = frames.first().is_some_and(|frame| is_readable(frame) && !frame.is_users());
        step.is_in_system =
            is_in_library && frames[0].call.module.as_ref().is_some_and(|it| it.file.is_system_library());
        let is_visible = |frame: &CpuFrame| frame.is_users() || is_in_library && frame.source.is_some();
        let Some(index) = frames.iter().position(is_visible).or(frames.first().map(|_| 0)) else { return Ok(step) };
        let frame = &frames[index];
        let is_top = top.is_some_and(|top| top.pc == frame.call.pc && top.base == frame.call.base);
        if kind == StepKind::Out && index > 0 && !is_top {
            step.goals.insert(frame.call.pc, HostGoal::End(Some(frame.depth), frame.call.base.unwrap_or(0)));
            return Ok(step);
        }
        let mut callers = frames[index..].iter().filter(|caller| caller.call.base != frame.call.base);
        let caller = callers.clone().find(|caller| is_visible(caller) && frame.source.is_some()).or(callers.next());
        step.goals.extend(
            caller.map(|caller| (caller.call.pc, HostGoal::End(Some(caller.depth), caller.call.base.unwrap_or(0)))),
        );
        step.base = frame.call.base.unwrap_or(0);
        let Some((module, at)) =
            frame.call.at().filter(|_| frame.source.is_some() && (kind != StepKind::Out || frame.depth > 0))
        else {
            return Ok(step);
        };
        step.places = module.file.inline_frames(at);
        if let Some(depth) = step.entered(&step.places, frame.depth + 1).filter(|_| kind == StepKind::Into && is_top) {
            return Err(HostFocus { depth: Some(depth), ..thread.into() });
        }
        step.places.truncate(frame.depth + 1);
        step.places.last_mut().into_iter().for_each(|place| place.source.clone_from(&frame.source));
        step.follow(layout, module, frame.call.pc, is_top);
        step.is_single_step = is_top && !waits && step.goals.get(&frame.call.pc) == Some(&HostGoal::Indirect);
        Ok(step)
    }

    /// The instructions that need traps.
    pub fn stops(&self) -> BTreeSet<HostAddr> {
        self.goals.keys().copied().collect()
    }

    /// The first of `places` from `depth` on that a step into ends in.
    fn entered(&self, places: &[InlineFrame], depth: usize) -> Option<usize> {
        match self.enters_libraries {
            true => places.get(depth)?.source.as_ref().map(|_| depth),
            false => first_users(places, depth),
        }
    }

    /// How many of the calls that are being stepped, from the real one inwards, are those of `places`.
    fn shared_with(&self, places: &[InlineFrame]) -> usize {
        places.iter().zip(&self.places).take_while(|(there, own)| there.copy == own.copy).count()
    }

    /// If the step ends at `at`: how many inlined calls deep that is shown.
    fn end_at(&self, module: &HostModule, at: FileAddr) -> Option<usize> {
        let places = module.file.starts_statement(at).then(|| module.file.inline_frames(at))?;
        let shared = self.shared_with(&places);
        match (self.kind, self.places.last()) {
            _ if shared < self.places.len() => Some(shared.saturating_sub(1)),
            (StepKind::Out, _) | (_, None) => None,
            (_, Some(own))
                if places[shared - 1].source.as_ref().is_some_and(|line| Some(line) != own.source.as_ref()) =>
            {
                Some(shared - 1)
            }
            (StepKind::Into, _) => self.entered(&places, shared),
            _ => None,
        }
    }

    /// Whether `call` is in each of the inlined calls that are being stepped.
    fn is_within(&self, call: &HostCall) -> bool {
        let places = call.at().map(|(module, at)| module.file.inline_frames(at)).unwrap_or_default();
        self.shared_with(&places) == self.places.len()
    }

    /// Marks every exit from the line that `start` can reach. With `stands_there`, `start` itself is not one.
    fn follow(&mut self, layout: &HostLayout, module: &HostModule, start: HostAddr, stands_there: bool) {
        let own = |at: FileAddr| {
            module.file.inline_frames(at).first().map(|place| place.copy) == self.places.first().map(|place| place.copy)
        };
        let (mut work, mut calls, mut goals) = (vec![start], Vec::new(), Vec::new());
        while let Some(pc) = work.pop() {
            let at = module.in_file(pc);
            let Some(instruction) = module.file.instructions(at).next().filter(|_| self.seen.insert(pc)) else {
                continue;
            };
            if let Some(depth) = self.end_at(module, at).filter(|_| pc != start || !stands_there) {
                goals.push((pc, HostGoal::End(Some(depth), self.base)));
                continue;
            }
            let (next, flow) = (FileAddr(instruction.range().end), instruction.flow());
            // What follows a call that never returns may be another function.
            let goes_on = match flow {
                Flow::Call(_) => own(next),
                _ => matches!(flow, Flow::Next | Flow::System | Flow::Branch(_)),
            };
            work.extend(goes_on.then(|| module.address(next)));
            match flow {
                Flow::Branch(to) | Flow::Jump(Destination::Fixed(to)) if own(FileAddr(to)) => {
                    work.push(module.address(FileAddr(to)))
                }
                Flow::Jump(Destination::Computed) => goals.push((pc, HostGoal::Indirect)),
                Flow::Branch(to) => calls.push((pc, Destination::Fixed(to))),
                Flow::Call(to) | Flow::Jump(to) => calls.push((pc, to)),
                _ => {}
            }
        }
        self.goals.extend(goals);
        for (pc, to) in calls.into_iter().filter(|_| self.kind == StepKind::Into).collect::<Vec<_>>() {
            match module.file.callee(to) {
                HostCallee::Own(at) => self.enter(layout, module.address(at)),
                HostCallee::Imported(name) => {
                    let found =
                        layout.functions_called(name, |file| file.has_debug_info() || api_function(name).is_some());
                    found.into_iter().for_each(|at| self.enter(layout, at))
                }
                HostCallee::Unknown => _ = self.goals.insert(pc, HostGoal::Indirect),
            }
        }
    }

    /// Marks the function at `entry`, if it is one to step into.
    fn enter(&mut self, layout: &HostLayout, entry: HostAddr) {
        let Some((module, at)) = layout.find(entry) else { return };
        let at = module.file.behind_thunk(at).unwrap_or(at);
        let symbol = module.file.symbol_at(at).map_or("", |(name, _)| name);
        let body = module.file.body_start(at);
        let goal = match api_function(symbol) {
            None if module.file.is_system_library() && !self.is_in_system => None,
            _ if module.file.is_stub(at) => Some((entry, HostGoal::Launch(kernel_of(symbol)))),
            _ if launches_stub(symbol) => Some((entry, HostGoal::LaunchOfArgument)),
            _ if launches_any_kernel(symbol) => Some((entry, HostGoal::Launch(None))),
            _ if self.entered(&module.file.inline_frames(body), 0) == Some(0) => {
                Some((module.address(body), HostGoal::End(Some(0), 0)))
            }
            _ => return self.pass_over(layout, entry),
        };
        self.goals.extend(goal);
    }

    /// Marks the user's code that the function at `entry` is, or may call.
    fn pass_over(&mut self, layout: &HostLayout, entry: HostAddr) {
        let Some((module, at)) =
            layout.find(entry).filter(|(module, _)| library_of_module(&module.file.path).is_none())
        else {
            return;
        };
        for (at, way) in ways_out(&module.file, at, &mut |function| self.searched.insert(module.address(function))) {
            self.goals.entry(module.address(at)).or_insert(match way {
                WayOut::Statement(depth) => HostGoal::End(Some(depth), 0),
                WayOut::Indirect => HostGoal::IndirectInLibrary(LOOKS_IN_LIBRARY),
                WayOut::Launch => HostGoal::LaunchInLibrary,
            });
        }
    }

    /// Has the step end at the next statement of `call`, if that is of a function of the user's. Says whether it is.
    fn continue_from(&mut self, view: &HostView, layout: &HostLayout, call: &HostCall) -> bool {
        let Some((module, own)) = call.at() else { return false };
        let entry = module.file.symbol_at(own).map_or(own, |(_, range)| range.start);
        let is_own =
            [own, entry].iter().any(|at| module.file.inline_frames(*at).first().is_some_and(InlineFrame::is_users));
        let place =
            module.file.inline_frames(own).into_iter().next().filter(|_| is_own && !module.file.is_system_library());
        let Some(place) = place else { return false };
        (self.base, self.kind) = (call.base.unwrap_or(0), StepKind::Over);
        self.places = vec![InlineFrame { source: None, ..place }];
        self.seen.remove(&call.pc);
        self.follow(layout, module, call.pc, true);
        let caller = HostCall::all(layout, view)
            .nth(1)
            .filter(|it| it.module.as_ref().is_some_and(|it| !it.file.is_system_library()));
        self.goals.extend(caller.map(|caller| (caller.pc, HostGoal::End(None, caller.base.unwrap_or(0)))));
        true
    }

    /// Updates the step now that its thread has reached `at`.
    pub fn arrive(&mut self, view: &HostView, layout: &HostLayout, at: HostAddr) -> Outcome {
        let (was_single, focus) = (std::mem::take(&mut self.is_single_step), HostFocus::from(self.thread));
        let Some(top) = HostCall::all(layout, view).next() else { return Outcome::Going };
        let base = top.base.unwrap_or(u64::MAX);
        let was_passing = std::mem::take(&mut self.is_passing);
        match top.at().filter(|_| was_single) {
            _ if was_single && self.by_instruction => return Outcome::Ended(focus),
            Some(_) if was_passing => self.pass_over(layout, at),
            Some((module, own))
                if base == self.base
                    && module.file.inline_frames(own).first().map(|it| it.copy)
                        == self.places.first().map(|it| it.copy) =>
            {
                self.follow(layout, module, at, false)
            }
            Some(_) if self.kind == StepKind::Into => self.enter(layout, at),
            _ => {}
        }
        let argument = |index: usize| view.process.arguments(self.thread).ok().map(|all| HostAddr(all[index]));
        let goal = self.goals.get(&at).cloned();
        self.has_unwound |= goal == Some(HostGoal::Landing) && self.first_base.is_some_and(|first| base > first);
        match goal {
            Some(HostGoal::End(depth, least)) if base >= least => {
                let lacks_line = top.at().is_some_and(|(module, own)| module.file.line_at(own).is_none());
                if self.by_instruction || !lacks_line || !self.continue_from(view, layout, &top) {
                    return Outcome::Ended(HostFocus { depth, has_unwound: self.has_unwound, ..focus });
                }
            }
            Some(HostGoal::Indirect) => self.is_single_step = base >= self.base,
            Some(HostGoal::IndirectInLibrary(0)) => _ = self.goals.remove(&at),
            Some(HostGoal::IndirectInLibrary(left)) => {
                self.goals.insert(at, HostGoal::IndirectInLibrary(left - 1));
                (self.is_single_step, self.is_passing) = (true, true);
            }
            Some(HostGoal::Launch(kernel)) => return Outcome::Launches(kernel),
            Some(HostGoal::LaunchOfArgument) => {
                let stub =
                    argument(0).and_then(|stub| layout.find(stub)).and_then(|(module, at)| module.file.symbol_at(at));
                return Outcome::Launches(stub.and_then(|(symbol, _)| kernel_of(symbol)));
            }
            Some(HostGoal::LaunchInLibrary) => {
                self.goals.retain(|_, goal| *goal != HostGoal::LaunchInLibrary);
                return Outcome::MayEndOnGpu;
            }
            Some(HostGoal::Throw) => self.goals.extend(argument(1).map(|landing| (landing, HostGoal::Landing))),
            // An exception that the call catches itself is no way out of it.
            Some(HostGoal::Landing) if base == self.base && self.kind == StepKind::Out && self.is_within(&top) => {
                let module = top.module.as_ref().filter(|_| !self.places.is_empty());
                module.into_iter().for_each(|module| self.follow(layout, module, at, true))
            }
            // The code that finds the handler has the line of the `catch`, of a closing brace, or none.
            Some(HostGoal::Landing) if base >= self.base => _ = self.continue_from(view, layout, &top),
            _ => {}
        }
        Outcome::Going
    }
}

/// The name of the kernel whose host stub has this symbol, without its template arguments.
fn kernel_of(stub: &str) -> Option<String> {
    let name = names::qualified(stub.split('.').next()?)
        .replace("(anonymous namespace)::", "")
        .replace("__wrapper__device_stub_", "")
        .replace("__device_stub__", "");
    let inner =
        name.starts_with('Z').then(|| names::qualified(&format!("_{name}"))).filter(|inner| !inner.starts_with("_Z"));
    inner.unwrap_or(name).split('<').next().map(String::from)
}
