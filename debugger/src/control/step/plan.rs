//! Where a step can end.
//!
//! Each resume costs the same 12 ms or more however far it goes, so a step is not taken instruction by instruction.
//! The flow of control is followed from the thread's instruction to every way out of its line, through returns if
//! need be. With a breakpoint at each of them, one resume does the whole step.

use std::collections::HashSet;

use super::library_calls::{MAX_FUNCTIONS, first_users};
use crate::backend::{Code, Gpu};
use crate::ids::{CodeAddr, DeviceId, ImageAddr, ModuleId};
use crate::image::{Callee, Flow};
use crate::symbols::{InlineFrame, Symbols};

/// How far a step goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepKind {
    /// To the next line, over calls.
    Over,
    /// To the next line, or into a call.
    Into,
    /// To the caller.
    Out,
}

/// The line that a step started on.
#[derive(Debug, Clone)]
pub(super) struct StartLine {
    pub kind: StepKind,
    /// Whether to step one instruction instead: the user asked, or there are no lines.
    pub by_instruction: bool,
    /// How many real calls lie below the frame being stepped.
    pub callers: usize,
    /// That frame's places, down to the inlined call that the user was looking at.
    pub places: Vec<InlineFrame>,
    pub pc: CodeAddr,
    /// For a Triton program that stands at a point: that point's stop. It then steps from point to point.
    pub point: Option<ImageAddr>,
    /// Whether a step into passes over library code, up to the user's code that it calls.
    pub skips_callees: bool,
    /// Whether a step goes on through library code that it returns to.
    pub skips_callers: bool,
}

impl StartLine {
    /// The depth of the inlined call among `places` that a step into would show, from `depth` on.
    pub fn callee(&self, places: &[InlineFrame], depth: usize) -> Option<usize> {
        let callee = if self.skips_callees { first_users(places, depth)? } else { depth };
        places.get(callee).filter(|place| !place.is_intrinsic()).map(|_| callee)
    }

    /// Whether `place` is a library's, and is to be stepped through.
    fn skips(&self, place: &InlineFrame, is_callee: bool) -> bool {
        (if is_callee { self.skips_callees } else { self.skips_callers }) && place.source.is_some() && !place.is_users()
    }
}

/// What it means when the thread reaches a goal of the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StopRole {
    /// The step is done. Show this many inlined calls.
    Done(Option<usize>),
    /// A jump through a register: run it, and plan again.
    Indirect,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Goal {
    pub pc: CodeAddr,
    pub module: ModuleId,
    /// It counts only with this many calls below it. A recursive call passes the same instruction with more. There is no
    /// such number for code that a library calls.
    pub callers: Option<usize>,
    pub role: StopRole,
    /// Lower for a goal that is more likely to be the one reached.
    rank: (u8, u64),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Plan {
    /// Likeliest first.
    pub goals: Vec<Goal>,
    /// The block barriers on the way.
    pub barriers: Vec<(CodeAddr, ModuleId)>,
    /// Those of the cluster.
    pub cluster_barriers: Vec<(CodeAddr, ModuleId)>,
    /// Whether there is a call on the way.
    pub calls: bool,
    /// Whether it is a step of a Triton program.
    pub is_between_points: bool,
    /// The library functions that have been searched for calls of the user's code.
    searched: HashSet<(ModuleId, ImageAddr)>,
}

/// One frame of the thread's stack: where it resumes, and the instruction that gives its current line.
struct StackFrame {
    resume: Code,
    current: ImageAddr,
    callers: usize,
}

impl Plan {
    /// `stack` is the thread's instruction and then its return addresses.
    pub fn new(gpu: &dyn Gpu, device: DeviceId, start_line: &StartLine, stack: &[CodeAddr]) -> Self {
        let mut plan = Self { is_between_points: start_line.point.is_some(), ..Self::default() };
        for (index, pc) in stack.iter().enumerate() {
            // Code that cudap cannot see is taken to return.
            let Some(resume) = gpu.code_at(device, *pc) else { continue };
            let current = if index == 0 { resume.at } else { resume.at.previous() };
            if !plan.follow(start_line, &StackFrame { resume, current, callers: stack.len() - 1 - index }, index == 0) {
                break;
            }
        }
        plan.goals.sort_by_key(|goal| goal.rank);
        plan
    }

    pub fn has_goal(&self, pc: CodeAddr) -> bool {
        self.goals.iter().any(|goal| goal.pc == pc)
    }

    fn add(&mut self, code: &Code, at: ImageAddr, callers: usize, role: StopRole, rank: (u8, u64)) {
        let ends = code.symbols.past_injected(at, true).into_iter().filter_map(|at| code.module.address(at));
        self.goals.extend(ends.map(|pc| Goal { pc, module: code.module.id, callers: Some(callers), role, rank }));
    }

    /// Adds the goals for stepping into the function at `entry`. Says whether the step is sure to end in it.
    fn enter(&mut self, start_line: &StartLine, code: &Code, entry: ImageAddr, callers: usize) -> bool {
        let body = if start_line.by_instruction { entry } else { code.symbols.body_start(entry) };
        let place = code.symbols.inline_frames(body).into_iter().next().filter(|place| !place.is_intrinsic());
        match place {
            None if !start_line.by_instruction => false,
            Some(place) if start_line.skips(&place, true) => {
                self.search_library(start_line, Code { at: entry, ..code.clone() });
                false
            }
            _ => {
                let role = StopRole::Done((!start_line.by_instruction).then_some(0));
                self.add(code, body, callers, role, (0, self.goals.len() as u64));
                true
            }
        }
    }

    /// Adds a goal wherever the library function that starts at `entry` comes to the user's code, at any depth.
    fn search_library(&mut self, start_line: &StartLine, entry: Code) {
        if self.searched.len() < MAX_FUNCTIONS && self.searched.insert((entry.module.id, entry.at)) {
            let (first, current) = (self.goals.len(), entry.at);
            self.follow(start_line, &StackFrame { resume: entry, current, callers: start_line.callers + 1 }, false);
            self.goals[first..].iter_mut().for_each(|goal| goal.callers = None);
        }
    }

    /// Follows one frame's code from where it resumes. Says whether it can return before the step ends.
    fn follow(&mut self, start_line: &StartLine, level: &StackFrame, innermost: bool) -> bool {
        let (code, callers) = (&level.resume, level.callers);
        let (symbols, cubin) = (&code.symbols, code.symbols.cubin());
        let just_entered = innermost
            && callers > start_line.callers
            && cubin.function_at(code.at).is_some_and(|f| f.range.start == code.at);
        if start_line.kind == StepKind::Into && just_entered && self.enter(start_line, code, code.at, callers) {
            return false;
        }
        let caller_places = symbols.inline_frames(level.current);
        let has_line = caller_places.last().is_some_and(|place| place.source.is_some());
        let is_library = |place: &InlineFrame| !place.is_intrinsic() && start_line.skips(place, true);
        let region = match callers.cmp(&start_line.callers) {
            std::cmp::Ordering::Greater
                if start_line.kind == StepKind::Into && caller_places.first().is_some_and(is_library) =>
            {
                Region::Library
            }
            std::cmp::Ordering::Greater => Region::Everything,
            _ if let Some(start) = start_line.point => Region::Points(start),
            std::cmp::Ordering::Equal if start_line.by_instruction && start_line.kind != StepKind::Out => {
                Region::Instruction
            }
            std::cmp::Ordering::Equal if start_line.kind == StepKind::Out => Region::Function(&start_line.places),
            std::cmp::Ordering::Equal => Region::Line(&start_line.places),
            std::cmp::Ordering::Less if !has_line && !start_line.by_instruction => Region::Everything,
            std::cmp::Ordering::Less if start_line.by_instruction || start_line.kind == StepKind::Out => {
                let shown = (!start_line.by_instruction)
                    .then(|| shared(&caller_places, &symbols.inline_frames(code.at)).max(1) - 1);
                if !shown.and_then(|depth| caller_places.get(depth)).is_some_and(|it| start_line.skips(it, false)) {
                    self.add(code, code.at, callers, StopRole::Done(shown), (3, 0));
                    return false;
                }
                Region::Function(&caller_places)
            }
            // Back in a caller, the rest of the calling line is still to run.
            std::cmp::Ordering::Less => Region::Line(&caller_places),
        };
        let steps_in = start_line.kind == StepKind::Into && !matches!(region, Region::Everything | Region::Points(_));
        let likely_loop = symbols.loop_at(code.at);

        let (mut seen, mut work, mut returns) = (HashSet::new(), vec![code.at], false);
        while let Some(at) = work.pop() {
            let Some(instruction) = cubin.instruction(at).filter(|_| seen.insert(at)) else { continue };
            // A loop is likelier to go round than to end, and code runs forward more often than back.
            let leaves_loop = likely_loop.as_ref().is_some_and(|body| !body.contains(&at));
            let rank = (if innermost { 1 + u8::from(leaves_loop) } else { 3 }, at.0.wrapping_sub(code.at.0));
            let in_probe = symbols.injected_site_at(at).is_some();
            let steps_in = steps_in && !in_probe;
            let exit = match region {
                Region::Everything => None,
                Region::Points(start) => ends_at_point(start_line, symbols, start, at).then_some(None),
                // A line starts at its probe's stop, where a breakpoint would be. The rest of a probe is never seen.
                _ if in_probe && (start_line.by_instruction || !symbols.is_site_stop(at)) => None,
                Region::Instruction => (code.module.address(at) != Some(start_line.pc)).then_some(None),
                Region::Function(places) => leaves_function(start_line, places, &symbols.inline_frames(at)).map(Some),
                Region::Line(_) | Region::Library if symbols.is_join(at) => None,
                Region::Line(places) => leaves_line(start_line, places, &symbols.inline_frames(at), steps_in).map(Some),
                Region::Library => start_line.callee(&symbols.inline_frames(at), 0).map(Some),
            };
            if let Some(shown) = exit {
                self.add(code, at, callers, StopRole::Done(shown), rank);
                continue;
            }
            let blind = match &instruction.flow {
                Flow::IndirectBranch(targets) => targets.is_empty(),
                Flow::Call(callee) => steps_in && *callee == Callee::Unknown,
                _ => false,
            };
            if blind && matches!(region, Region::Everything) {
                returns = true;
            } else if blind {
                self.add(code, at, callers, StopRole::Indirect, rank);
                continue;
            }
            let barriers = match &instruction.flow {
                Flow::Call(Callee::Code(entry)) if steps_in && self.enter(start_line, code, *entry, callers + 1) => {
                    work.extend(instruction.conditional.then(|| at.next()));
                    continue;
                }
                Flow::Call(callee) => symbols.barriers_below(callee),
                Flow::Barrier | Flow::ClusterBarrier => vec![at],
                _ => Vec::new(),
            };
            for at in barriers {
                let is_clusters = cubin.instruction(at).is_some_and(|it| it.flow == Flow::ClusterBarrier);
                let list = if is_clusters { &mut self.cluster_barriers } else { &mut self.barriers };
                list.extend(code.module.address(at).map(|pc| (pc, code.module.id)));
            }
            self.calls |= matches!(instruction.flow, Flow::Call(_));
            returns |= instruction.flow == Flow::Return;
            work.extend(instruction.successors(at));
        }
        returns
    }
}

/// The instructions of one call that a step runs through.
#[derive(Clone, Copy)]
enum Region<'a> {
    Everything,
    Instruction,
    /// Those of the innermost of these functions, real or inlined.
    Function(&'a [InlineFrame]),
    /// Those of the innermost function's line.
    Line(&'a [InlineFrame]),
    /// Those of a library function that are not the user's code, inlined into it.
    Library,
    /// Those from this point of a Triton kernel to another.
    Points(ImageAddr),
}

/// Whether the instruction at `at` is the stop of a point that ends a step from the point at `start`.
fn ends_at_point(start_line: &StartLine, symbols: &Symbols, start: ImageAddr, at: ImageAddr) -> bool {
    let both = symbols.point_at(at).filter(|_| symbols.is_site_stop(at)).zip(symbols.point_at(start));
    both.is_some_and(|(here, start)| match start_line.kind {
        _ if std::ptr::eq(here, start) => false,
        StepKind::Into => true,
        StepKind::Over => here.frames.len() <= start.frames.len(),
        StepKind::Out => here.frames.len() < start.frames.len(),
    })
}

/// How many calls, real and then inlined, two instructions have in common.
fn shared(ours: &[InlineFrame], theirs: &[InlineFrame]) -> usize {
    ours.iter()
        .zip(theirs)
        .take_while(|(ours, theirs)| (ours.copy, &ours.function) == (theirs.copy, &theirs.function))
        .count()
}

/// If an instruction with the places `here` ends a step out of the innermost of `places`: how many inlined calls to show.
fn leaves_function(start_line: &StartLine, places: &[InlineFrame], here: &[InlineFrame]) -> Option<usize> {
    let depth = Some(shared(places, here)).filter(|count| *count < places.len())?.max(1) - 1;
    here.get(depth).is_none_or(|place| !start_line.skips(place, false)).then_some(depth)
}

/// The same for a step from the line of `places`.
fn leaves_line(start_line: &StartLine, places: &[InlineFrame], here: &[InlineFrame], steps_in: bool) -> Option<usize> {
    let Some(depth) = shared(places, here).checked_sub(1) else { return Some(0) };
    let is_new_line = here[depth].source.is_some() && here[depth].source != places[depth].source;
    if is_new_line && !start_line.skips(&here[depth], false) {
        return Some(depth);
    }
    start_line.callee(here, depth + 1).filter(|_| steps_in)
}
