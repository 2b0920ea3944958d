//! A GPU thread's call stack: physical frames from the driver, and inlined ones from the debug information.

use std::rc::Rc;

use super::fault::FaultCause;
use crate::backend::{Code, Gpu, GpuError, Warp};
use crate::ids::{Address, CodeAddr, Lane, LaneId, Space};
use crate::image::{Callee, Flow};
use crate::symbols::libraries::library_of_source;
use crate::symbols::{
    Activation, DebugLevel, Home, InlineFrame, NoVariables, Slot, SourceLine, Storage, ThreadContext, Type, TypeKind,
    Variable, names,
};
use crate::value::Value;

/// One frame of a GPU thread.
#[derive(Clone)]
pub struct GpuFrame {
    /// The thread.
    pub thread: LaneId,
    /// The function's name, as in the source.
    pub name: String,
    /// Its current line.
    pub source: Option<SourceLine>,
    /// Its current instruction.
    pub pc: CodeAddr,
    /// That instruction in its image.
    pub code: Option<Code>,
    /// The physical frame that it is, or is inlined into. `None` if that frame's registers are gone.
    pub call: Option<Rc<Activation>>,
    /// Its inline depth: 0 for a physical frame.
    pub depth: usize,
    /// Whether it belongs to the innermost physical frame that is shown, and so has the live registers.
    pub is_top: bool,
}

impl GpuFrame {
    /// Its parameters and variables, or why it has none to show.
    pub fn variables(&self) -> Result<Vec<Variable>, NoVariables> {
        let code = self.code.as_ref().ok_or(NoVariables::UnknownModule)?;
        match code.symbols.debug_level() {
            DebugLevel::Full if self.call.is_none() => Err(NoVariables::Returned),
            DebugLevel::Full if self.source.is_none() => Err(NoVariables::UndescribedFunction),
            DebugLevel::Full => Ok(code.symbols.frame_variables(code.at, self.depth)),
            DebugLevel::Lines if code.symbols.has_triton_variables() => {
                Ok(code.symbols.frame_variables(code.at, self.depth))
            }
            DebugLevel::Lines if code.symbols.is_python() => Err(NoVariables::Python),
            DebugLevel::Lines => Err(NoVariables::LinesOnly),
            DebugLevel::None => Err(NoVariables::NoDebugInfo(code.symbols.producer(code.at))),
        }
    }

    /// For a Triton kernel whose [`GpuFrame::variables`] are just what it was launched with: why.
    pub fn why_only_arguments(&self) -> Option<NoVariables> {
        let code = self.code.as_ref()?;
        (code.symbols.has_triton_variables() && !code.symbols.is_at_point(code.at))
            .then_some(NoVariables::TritonArguments)
    }

    /// Whether it is in compiler-generated or toolkit code, rather than user code.
    pub fn is_intrinsic(&self) -> bool {
        self.code.as_ref().is_none_or(|code| {
            code.symbols.inline_frames(code.at).get(self.depth).is_none_or(InlineFrame::is_intrinsic)
        })
    }

    /// The library that its source file is in, if it is in one.
    pub fn library(&self) -> Option<String> {
        library_of_source(&self.source.as_ref()?.file.path)
    }

    /// Whether it is at a line of user code.
    pub fn is_users(&self) -> bool {
        self.source.is_some() && self.library().is_none() && !self.is_intrinsic()
    }

    /// The value of one of its variables, or of a global. Any reads that locating it needs go to `thread`.
    pub fn value(&self, gpu: &dyn Gpu, thread: &dyn ThreadContext, variable: &Variable) -> Option<Value> {
        if let Some((Home::Frame(stored), _)) = variable.in_triton() {
            return Some(Value::new(variable.ty.clone(), super::tiles::gather(gpu, self.thread, &variable.ty, stored)));
        }
        let mut value = Value::of(variable, self.call.as_deref()?, thread).settled(thread);
        if variable.storage == Storage::Parameter && value.is_cleared(thread) {
            value = self.as_launched(variable).unwrap_or(value);
        }
        // An `extern __shared__` array has the size of the launch's dynamic shared memory.
        if let (TypeKind::Array(element, None), Some(Address { space: Space::Shared, offset })) =
            (&value.ty.kind, value.location.address())
        {
            let length = gpu.dynamic_shared_size(self.thread, offset).and_then(|size| size.checked_div(element.size));
            value.ty = Type::array(element.clone(), length);
        }
        Some(value)
    }

    /// A parameter of a Numba kernel, as it was passed to the launch. Each of its words is a separate kernel parameter.
    fn as_launched(&self, parameter: &Variable) -> Option<Value> {
        let code = self.code.as_ref().filter(|_| self.depth == 0)?;
        let mut kind_and_title =
            code.symbols.cubin().parameters(code.function().filter(|it| it.is_kernel)?.range.start.section());
        for own in self.variables().ok()?.iter().filter(|it| it.storage == Storage::Parameter) {
            let offset = kind_and_title.first()?.offset;
            let count = kind_and_title.iter().position(|word| word.offset + word.size == offset + own.ty.size)? + 1;
            if own.name == parameter.name {
                return Some(Value::new(own.ty.clone(), Slot::Memory(Address { space: Space::Parameter, offset })));
            }
            kind_and_title = &kind_and_title[count..];
        }
        None
    }
}

/// Whether a lane is in the injected routine that access checks call.
pub(crate) fn is_in_injected_routine(gpu: &dyn Gpu, warp: &Warp, lane: Lane) -> bool {
    gpu.code_at(warp.id.device, warp.pc(lane)).is_some_and(|code| code.symbols.is_in_injected_routine(code.at))
}

/// The instruction to show for a lane. The hardware may report a later one.
pub(crate) fn shown_pc(gpu: &dyn Gpu, warp: &Warp, lane: Lane) -> CodeAddr {
    let caller = || Some(gpu.return_addresses(LaneId { warp: warp.id, lane }).ok()?.first()?.previous());
    let is_programs = |pc| gpu.code_at(warp.id.device, pc).is_some_and(|it| !it.symbols.is_in_injected_routine(it.at));
    match FaultCause::of(gpu, warp, lane) {
        // A warp may run on into a check after its bad access.
        Some(cause) if let Some(pc) = warp.error_pc.filter(|pc| !cause.is_deliberate() && is_programs(*pc)) => pc,
        _ if is_in_injected_routine(gpu, warp, lane)
            && let Some(call) = caller() =>
        {
            call
        }
        Some(cause) if cause.is_deliberate() => warp.pc(lane).previous(),
        Some(_) => warp.error_pc.unwrap_or(warp.pc(lane)),
        None if warp.in_driver.contains(lane) => warp.pc(lane).previous(),
        None => gpu.awaited_barrier(warp, lane).unwrap_or(warp.pc(lane)),
    }
}

/// The frames of one instruction, innermost first.
pub(crate) fn frames_at(
    thread: LaneId,
    pc: CodeAddr,
    code: Option<Code>,
    call: Option<Rc<Activation>>,
) -> Vec<GpuFrame> {
    let places = code.as_ref().map(|code| code.symbols.inline_frames(code.at)).unwrap_or_default();
    let frame = |depth, name, source| GpuFrame {
        thread,
        name,
        source,
        pc,
        code: code.clone(),
        call: call.clone(),
        depth,
        is_top: false,
    };
    if places.is_empty() {
        return vec![frame(0, pc.to_string(), None)];
    }
    places
        .into_iter()
        .enumerate()
        .rev()
        .map(|(depth, place)| frame(depth, names::qualified(&place.function), place.source))
        .collect()
}

/// A thread's frames, innermost first. `depth` hides inlined calls that the thread is only about to enter.
pub fn stack(gpu: &dyn Gpu, thread: LaneId, depth: Option<usize>) -> Result<Vec<GpuFrame>, GpuError> {
    let warp = gpu
        .snapshot()
        .warps
        .get(&thread.warp)
        .filter(|warp| warp.valid.contains(thread.lane))
        .ok_or(GpuError::NoThread)?;
    Ok(stack_above(gpu, warp, thread.lane, depth, &gpu.return_addresses(thread)?))
}

/// Like [`stack`], given the thread's return addresses.
pub(crate) fn stack_above(
    gpu: &dyn Gpu,
    warp: &Warp,
    lane: Lane,
    depth: Option<usize>,
    returns: &[CodeAddr],
) -> Vec<GpuFrame> {
    let thread = LaneId { warp: warp.id, lane };
    let (shown, cause) = (shown_pc(gpu, warp, lane), FaultCause::of(gpu, warp, lane));
    let callers = returns.iter().copied().map(CodeAddr::previous);
    let calls: Vec<_> =
        [warp.pc(thread.lane)].into_iter().chain(callers).map(|pc| (pc, gpu.code_at(thread.warp.device, pc))).collect();

    // After a fault, the thread may have run on into a call or out of one.
    let shown_code = gpu.code_at(thread.warp.device, shown);
    let function =
        |code: &Option<Code>| code.as_ref().map(|code| (code.module.id, code.function().map(|f| f.range.start)));
    let top = calls.iter().position(|(_, code)| function(code) == function(&shown_code));
    let mut frames = if top.is_none() { frames_at(thread, shown, shown_code.clone(), None) } else { Vec::new() };

    let (mut callee, mut opaque) = (None, false);
    for (level, (pc, code)) in calls.into_iter().enumerate() {
        let (pc, here) = if Some(level) == top { (shown, shown_code.clone()) } else { (pc, code.clone()) };
        let call = here.as_ref().zip(code).map(|(here, reached)| {
            let mut call = Activation::new(here.symbols.clone(), here.at, callee.take());
            let in_routine = level == 0
                && pc != warp.pc(thread.lane)
                && matches!(here.instruction().map(|i| i.flow), Some(Flow::Call(Callee::Driver(_) | Callee::Unknown)));
            call.under_driver = opaque || in_routine;
            if !in_routine {
                call.reached = reached.at;
            }
            Rc::new(call)
        });
        opaque |= call.is_none();
        callee.clone_from(&call);
        if level >= top.unwrap_or(0) {
            frames.extend(frames_at(thread, pc, here, call));
        }
    }

    // Hide the frames of the routines that a probe calls.
    let in_probe =
        |frame: &GpuFrame| frame.code.as_ref().is_some_and(|code| code.symbols.injected_site_at(code.at).is_some());
    frames.drain(..frames.iter().position(in_probe).unwrap_or(0));
    let unentered = frames.iter().take_while(|frame| depth.is_some_and(|depth| frame.depth > depth)).count();
    // Attribute a fault in `__trap` or `atomicAdd` to the user's line that called it.
    let own_line = (cause.is_some() || is_in_injected_routine(gpu, warp, lane)).then(|| {
        let has_code = || frames.iter().position(|frame| frame.code.is_some());
        frames.iter().position(|frame| !frame.is_intrinsic()).or_else(has_code)
    });
    frames.drain(..unentered.max(own_line.flatten().unwrap_or(0)));
    let top = frames.iter().position(|frame| frame.depth == 0).unwrap_or(0);
    frames.iter_mut().take(top + 1).for_each(|frame| frame.is_top = true);
    frames
}
