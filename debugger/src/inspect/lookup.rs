//! Resolves names from the selected GPU frame.

use std::rc::Rc;

use super::parameters::{raw_parameter, raw_parameters};
use super::template_value;
use crate::backend::{Bank, Code, Gpu, GpuError, GpuThread, ThreadView};
use crate::expr::{LookupError, builtin_type};
use crate::ids::{CodeAddr, ImageAddr, LANES, Register, Space};
use crate::symbols::{
    CLOSURE, DebugLevel, Member, PYTHON_VARIABLES, Scalar, Slot, Storage, Symbols, ThreadContext, Type, Unavailable,
    Variable, names,
};
use crate::text::did_you_mean;
use crate::threads::{FaultCause, GpuFrame, shown_pc};
use crate::value::Value;

/// The names that need no debug information, apart from the numbered registers.
pub(super) const BUILT_IN: &[&str] =
    &["threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "$pc", "$errorpc", "$sm", "$warp", "$lane"];

/// Which frame of another thread corresponds to a frame of the selected thread.
#[derive(Clone)]
pub(super) enum OwningFrame {
    /// The call of this function that has this many outer calls of the same function. The flag says whether it may
    /// recurse.
    Call(String, usize, bool),
    /// The innermost call of this function.
    Innermost(String),
    /// The innermost frame that has the name.
    Any,
}

/// How to find a name's value in any thread of the launch.
#[derive(Clone)]
pub(super) enum Resolution {
    /// It has the same location in all threads.
    Fixed(Result<Value, LookupError>),
    /// It is computed from the thread's coordinates.
    Coordinate(fn(&GpuThread) -> Value),
    /// It is in one of the thread's frames.
    InFrame(OwningFrame),
}

/// The frame that the user has selected.
pub(super) struct SelectedFrame<'a> {
    pub gpu: &'a dyn Gpu,
    pub thread: GpuThread,
    pub stack: Rc<[GpuFrame]>,
    pub index: usize,
    /// Whether the other threads are at the same instruction, at any depth of recursion.
    pub is_same_pc: bool,
}

/// The value of a register in `frame`. For a caller, it is recovered from where its callees have saved it.
pub fn register_value(frame: &GpuFrame, thread: &dyn ThreadContext, register: Register) -> Option<Value> {
    let ty = if register.is_predicate() { Type::scalar("bool", 1, Scalar::Bool) } else { Value::unsigned(0).ty };
    let slot = if frame.is_top { Slot::Register(register, 0) } else { frame.call.as_ref()?.slot(register, thread) };
    Some(Value::new(ty, slot))
}

fn register(gpu: &dyn Gpu, frame: &GpuFrame, thread: &dyn ThreadContext, name: &str) -> Result<Value, LookupError> {
    let address = |pc: CodeAddr| Value::known(Type::pointer(Type::opaque("void ()"), Space::Generic), pc.0.into());
    let (warp, lane) = (gpu.snapshot().warps.get(&frame.thread.warp), frame.thread.lane);
    if name == "pc" {
        // The frame shows the faulting instruction, but the thread has run on.
        let late = warp.filter(|warp| frame.is_top && warp.error_pc.is_some());
        return Ok(address(late.map_or(frame.pc, |warp| warp.pc(lane))));
    } else if name == "errorpc" {
        let faulted = warp.and_then(|warp| Some((warp, FaultCause::of(gpu, warp, warp.leader())?)));
        let (warp, cause) = faulted.ok_or(LookupError::NoFault)?;
        let pc = if cause.is_deliberate() { Some(shown_pc(gpu, warp, warp.leader())) } else { warp.error_pc };
        return pc.map(address).ok_or(LookupError::ImpreciseFault);
    }
    let unknown = || LookupError::UnknownRegister(name.into());
    let register = Register::named(name).ok_or_else(unknown)?;
    let (bank, number) = Bank::of(register);
    let count = gpu
        .registers(frame.thread, bank)
        .map_err(|why| LookupError::UnreadableRegister(register, Unavailable::Unreadable(why.to_string())))?
        .len() as u32;
    if number >= count {
        let cause = Unavailable::Unreadable(GpuError::NoRegister(register).to_string());
        let last = bank.register(count.saturating_sub(1));
        return Err(LookupError::UnallocatedRegister { name: name.into(), cause, last });
    }
    register_value(frame, thread, register).ok_or(LookupError::Returned)
}

/// The variable of one frame that `name` refers to: the innermost one that has been declared.
pub(crate) fn pick<'v>(variables: &'v [Variable], name: &str) -> Option<&'v Variable> {
    let named = || variables.iter().rev().filter(|variable| variable.name == name);
    named().find(|variable| !variable.undeclared).or(named().next())
}

/// The closure and `this`, whose members can be named without qualification, each with its target type.
fn objects(variables: &[Variable]) -> impl Iterator<Item = (&Variable, &Type)> {
    [CLOSURE, "this"]
        .into_iter()
        .filter_map(|name| pick(variables, name))
        .filter_map(|it| Some((it, &**it.ty.target()?)))
}

/// The closure or `this` that has a member called `name`, and that member.
pub(crate) fn bare_member<'v>(variables: &'v [Variable], name: &str) -> Option<(&'v Variable, Member)> {
    objects(variables).find_map(|(object, ty)| Some((object, ty.member(name)?)))
}

fn bare_names(variables: &[Variable]) -> impl Iterator<Item = String> {
    objects(variables).flat_map(|(_, ty)| ty.member_names()).filter(|name| name != "this")
}

/// The value of a register, a variable or a member of `this` in one frame, if the frame has one of that name.
pub(super) fn in_frame(
    gpu: &dyn Gpu,
    frame: &GpuFrame,
    thread: &dyn ThreadContext,
    name: &str,
) -> Option<Result<Value, LookupError>> {
    if let Some(name) = name.strip_prefix('$') {
        return Some(register(gpu, frame, thread, name));
    }
    let variables = frame.variables().ok()?;
    if let Some(variable) = pick(&variables, name) {
        return frame.value(gpu, thread, variable).map(Ok);
    }
    let (pointer, member) = bare_member(&variables, name)?;
    let object = frame.value(gpu, thread, pointer)?.target(thread)?;
    Some(Ok(object.map_or_else(
        |why| Value::new(member.ty.clone(), Slot::Missing(why)),
        |object| object.data_member(name, thread).unwrap_or_else(|| object.member(&member)),
    )))
}

/// Why `name` will not resolve at `at` and inline depth `depth`, unless a non-inlined caller has it. `None` if it will.
pub(crate) fn why_not_at(symbols: &Symbols, at: ImageAddr, depth: usize, name: &str) -> Option<LookupError> {
    let mut known: Vec<_> = BUILT_IN.iter().map(|name| name.to_string()).collect();
    for variables in (0..=depth).map(|depth| symbols.frame_variables(at, depth)) {
        known.extend(bare_names(&variables));
        known.extend(variables.into_iter().map(|variable| variable.name));
    }
    let kernel = symbols.cubin().function_at(at).filter(|it| it.is_kernel && depth == 0);
    let optimised = kernel.filter(|_| symbols.debug_level() < DebugLevel::Full);
    let declared = optimised.and_then(|kernel| symbols.declared_parameters(kernel.range.start)).into_iter().flatten();
    known.extend(declared.filter_map(|parameter| parameter.name));
    let is_raw = name.strip_prefix("param").is_some_and(|number| number.parse::<u32>().is_ok());
    let is_global = !symbols.globals_named(name, at).is_empty() || symbols.enumerator(name).is_some();
    // A Triton kernel has its other variables only once it has been lowered again for the breakpoint.
    let may_come = symbols.has_triton_variables() && !symbols.is_at_point(at);
    if is_raw
        || may_come
        || is_global
        || name.strip_prefix('$').and_then(Register::named).is_some()
        || known.iter().any(|known| known == name)
        || template_value(symbols, at, depth, name).is_some()
    {
        return None;
    }
    let hint = if symbols.is_at_point(at) {
        did_you_mean(name, &known)
    } else if symbols.debug_level() < DebugLevel::Full && symbols.is_python() {
        format!(" {PYTHON_VARIABLES}.")
    } else if symbols.debug_level() < DebugLevel::Full {
        " Variables need nvcc -G.".into()
    } else {
        did_you_mean(name, &known)
    };
    let function =
        symbols.inline_frames(at).get(depth).map(|place| names::qualified(&place.function)).unwrap_or_default();
    Some(LookupError::UnknownNameAtSite { name: name.into(), function, hint })
}

impl OwningFrame {
    /// The value of `name` in the frame of `stack` that this selects.
    pub fn find(
        &self,
        gpu: &dyn Gpu,
        stack: &[GpuFrame],
        thread: &dyn ThreadContext,
        name: &str,
    ) -> Option<Result<Value, LookupError>> {
        match self {
            Self::Any => stack.iter().find_map(|frame| in_frame(gpu, frame, thread, name)),
            Self::Innermost(function) => {
                in_frame(gpu, stack.iter().find(|frame| frame.name == *function)?, thread, name)
            }
            Self::Call(function, outer, _) => {
                let frame = stack.iter().rev().filter(|frame| frame.name == *function).nth(*outer)?;
                Some(in_frame(gpu, frame, thread, name).unwrap_or_else(|| Err(LookupError::OutOfScope(name.into()))))
            }
        }
    }
}

impl SelectedFrame<'_> {
    pub fn frame(&self) -> &GpuFrame {
        &self.stack[self.index]
    }

    pub fn view(&self) -> ThreadView<'_> {
        ThreadView { gpu: self.gpu, lane: self.thread.lane }
    }

    fn owner(&self, index: usize) -> OwningFrame {
        let GpuFrame { name, code, .. } = &self.stack[index];
        if self.is_same_pc && index == self.index {
            return OwningFrame::Innermost(name.clone());
        }
        let outer = self.stack[index + 1..].iter().filter(|frame| frame.name == *name).count();
        OwningFrame::Call(
            name.clone(),
            outer,
            outer > 0 || code.as_ref().is_some_and(|code| code.symbols.may_recurse(code.at)),
        )
    }

    /// Resolves `name` in the frame at `index`.
    fn of_frame(&self, index: usize, name: &str) -> Option<Resolution> {
        let (frame, variables) = (&self.stack[index], self.stack[index].variables().ok()?);
        match pick(&variables, name) {
            Some(variable) if matches!(variable.storage, Storage::Shared | Storage::Static) => {
                frame.value(self.gpu, &self.view(), variable).map(|value| Resolution::Fixed(Ok(value)))
            }
            Some(_) => Some(Resolution::InFrame(self.owner(index))),
            None if bare_member(&variables, name).is_some() => Some(Resolution::InFrame(self.owner(index))),
            None if BUILT_IN.contains(&name) => None,
            None => {
                let code = frame.code.as_ref().filter(|_| index == self.index)?;
                template_value(&code.symbols, code.at, frame.depth, name).map(|value| Resolution::Fixed(Ok(value)))
            }
        }
    }

    fn built_in(&self, name: &str) -> Option<Resolution> {
        let grid = || self.gpu.snapshot().grid_of(&self.thread);
        let fixed = |value| Resolution::Fixed(Ok(value));
        Some(match name {
            "threadIdx" => Resolution::Coordinate(|thread| Value::dim3(thread.thread)),
            "blockIdx" => Resolution::Coordinate(|thread| Value::dim3(thread.block)),
            "$sm" => Resolution::Coordinate(|thread| Value::unsigned(thread.lane.warp.sm.0)),
            "$warp" => Resolution::Coordinate(|thread| Value::unsigned(thread.lane.warp.slot.0)),
            "$lane" => Resolution::Coordinate(|thread| Value::unsigned(thread.lane.lane.0)),
            "blockDim" => fixed(Value::dim3(grid()?.block_dim)),
            "gridDim" => fixed(Value::dim3(grid()?.grid_dim)),
            "warpSize" => fixed(Value::known(builtin_type("int")?, LANES as u128)),
            _ if !name.starts_with('$') => return None,
            _ if self.frame().is_top => Resolution::InFrame(OwningFrame::Any),
            _ => Resolution::InFrame(self.owner(self.index)),
        })
    }

    fn global(&self, name: &str) -> Option<Result<Value, LookupError>> {
        // Driver frames cannot see the user's globals, so use the first frame that has a line.
        let frame = self.stack[self.index..].iter().find(|frame| frame.source.is_some() && frame.call.is_some())?;
        let Code { symbols, at, .. } = frame.code.as_ref()?;
        match symbols.globals_named(name, *at)[..] {
            [] => symbols.enumerator(name).map(|(ty, bits)| Ok(Value::known(ty, bits.into()))),
            [only] => frame.value(self.gpu, &self.view(), only).map(Ok),
            [one, other, ..] if one.name == other.name => Some(Err(LookupError::StaticInSeveralFiles(name.into()))),
            [one, other, ..] => Some(Err(names::AmbiguousName::new(name, &one.name, &other.name).into())),
        }
    }

    /// The indices of this frame's callers. In a deep recursion, each call site is listed once.
    fn callers(&self) -> impl Iterator<Item = usize> {
        let mut seen = std::collections::HashSet::new();
        (self.index + 1..self.stack.len())
            .filter(move |index| seen.insert((self.stack[*index].pc, self.stack[*index].depth)))
    }

    /// Resolves `name` by C++'s rules. Failing that, it falls back on the variables of callers and of other threads.
    pub(crate) fn resolution(&self, name: &str) -> Resolution {
        let is_in_kernel =
            self.own_frames().len() == self.stack.len() - self.index && self.frame().variables().is_err();
        let raw = || raw_parameter(self.gpu, &self.thread, name, is_in_kernel).map(Ok);
        (self.of_frame(self.index, name).or_else(|| self.built_in(name)))
            .or_else(|| self.global(name).or_else(raw).map(Resolution::Fixed))
            .or_else(|| self.callers().find_map(|index| self.of_frame(index, name)))
            .unwrap_or(Resolution::InFrame(OwningFrame::Any))
    }

    /// The frame itself and, if it is in an intrinsic such as `atomicAdd`, its callers up to the user's code.
    pub(crate) fn own_frames(&self) -> &[GpuFrame] {
        let frames = &self.stack[self.index..];
        &frames[..=frames.iter().position(|frame| !frame.is_intrinsic()).unwrap_or(0)]
    }

    /// Whether `name` is a variable here, and so not a type.
    pub(crate) fn has_variable(&self, name: &str) -> bool {
        !matches!(self.resolution(name), Resolution::InFrame(OwningFrame::Any))
    }

    /// Every name that can be used here.
    pub fn names(&self) -> Vec<String> {
        let own = self.frame().variables();
        let mut names: Vec<_> = own.iter().flatten().rev().map(|variable| variable.name.clone()).collect();
        match &own {
            Ok(variables) => names.extend(bare_names(variables)),
            Err(_) => names.extend(raw_parameters(self.gpu, &self.thread).into_iter().map(|(name, _)| name)),
        }
        let outer = self.callers().flat_map(|index| self.stack[index].variables().unwrap_or_default());
        names.extend(outer.filter(|variable| variable.storage == Storage::Shared).map(|variable| variable.name));
        names.extend(BUILT_IN.iter().map(|name| name.to_string()));
        if let Some(code) = &self.frame().code {
            names.extend(code.symbols.global_variables().iter().map(|variable| variable.name.clone()));
            let parameters = code.symbols.template_parameters(code.at, self.frame().depth);
            names.extend(parameters.iter().flat_map(|all| all.iter()).map(|it| it.name.clone()));
            names.extend(code.symbols.enumerators().map(String::from));
        }
        names
    }

    /// Why there is no `name` here.
    pub(crate) fn why_unknown(&self, name: &str, owner: &OwningFrame) -> LookupError {
        let hint = match (owner, self.frame().variables()) {
            (OwningFrame::Call(function, ..), _) => format!(" Its caller `{function}` has one: pick that frame."),
            (_, Err(why)) => format!(" It has no variables: {why}."),
            _ if let Some(why) = self.frame().why_only_arguments() => format!(" It has only its arguments: {why}."),
            _ => did_you_mean(name, &self.names()),
        };
        LookupError::UnknownName { name: name.into(), function: self.frame().name.clone(), hint }
    }
}
