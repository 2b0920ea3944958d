//! Getting a kernel's variant from cudap, and loading it.

use std::ffi::CStr;

use crate::call::{NOT_READY, OUT_OF_MEMORY, Status};
use crate::directory::{ask, expecting_failure};
use crate::driver::module::{Function, Module};
use crate::driver::{self, Context};
use crate::kernels::Kernel;
use crate::shared::{KernelRequest, Protection, Report};
use crate::state::{agent, current_context};
use crate::{backlog, captures, contexts};

/// A variant that is loaded. It stays so for as long as the module whose variables it uses.
#[derive(Clone, Copy)]
pub struct Variant {
    pub module: Module,
    function: Function,
    /// The handle that the original was loaded under.
    pub owner: u64,
    /// The context that owns both.
    pub context: Context,
}

/// Other kernels have kept a variant from loading, for now.
pub struct Postponed;

fn request(kernel: &Kernel, is_replaceable: bool) -> KernelRequest {
    let is_concurrent = agent().backlog.is_concurrent().into();
    let is_in_operation = agent().operations.kernels.contains(kernel.signature).into();
    KernelRequest {
        is_concurrent,
        is_in_operation,
        name: kernel.signature.symbol(),
        module: kernel.module.raw(),
        owner: kernel.owner,
        context: current_context().owner.raw(),
        is_replaceable: is_replaceable.into(),
        ..KernelRequest::default()
    }
}

/// # Safety
/// cudap must have stored so many items at that address, or have left zeros.
unsafe fn given<T>([address, length]: [u64; 2]) -> &'static [T] {
    // SAFETY: the caller's promise. cudap never frees what it has stored.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as *const T, length as usize) } }
}

/// Looks up in `module` the variables that cudap has named, and reports `what` with them.
fn report_variables(what: Report, module: Module, request: &mut KernelRequest) {
    // SAFETY: that is what the field is for.
    let names = unsafe { given::<u8>(std::mem::take(&mut request.symbols)) }.split_inclusive(|byte| *byte == 0);
    let range = |name| module.variable(CStr::from_bytes_with_nul(name).ok()?).ok();
    let ranges: Vec<_> = expecting_failure(|| names.map(|name| range(name).unwrap_or_default()).collect());
    request.ranges = [ranges.as_ptr().expose_provenance() as u64, ranges.len() as u64];
    ask(what, request, 0);
}

/// Writes the first state of a variant's control blocks.
fn write_control_blocks(context: Context, request: &mut KernelRequest) -> Result<(), Status> {
    // SAFETY: that is what the field is for.
    let mut words = unsafe { given::<u64>(request.writes) };
    if words.is_empty() {
        return Ok(());
    }
    let stream = agent().contexts.stream(context).ok_or(OUT_OF_MEMORY)?;
    while let [target, size, rest @ ..] = words
        && let Some((own, later)) = rest.split_at_checked(size.div_ceil(8) as usize)
    {
        // SAFETY: those words hold so many bytes, and the target is in a variant that has not run yet.
        unsafe { stream.upload(*target, given::<u8>([own.as_ptr().expose_provenance() as u64, *size])) };
        words = later;
    }
    stream.synchronize();
    ask(Report::Written, request, 0);
    Ok(())
}

fn load(kernel: &Kernel, request: &mut KernelRequest) -> Result<Option<Function>, Status> {
    let (key, context) = ((kernel.module, request.variant), current_context().owner);
    if let Some(variant) = agent().kernels.variants.get(&key) {
        return Ok(Some(variant.function));
    }
    if !backlog::await_idle(context) {
        return Err(NOT_READY);
    }
    report_variables(Report::Bind, kernel.module, request);
    if request.cubin == 0 {
        return Ok(None);
    }
    contexts::map_mailbox(context);
    if request.spare_ring != 0 {
        request.ring = contexts::map_ring(context, request.spare_ring)?;
    }
    // SAFETY: cudap has stored it, and never frees it.
    let module = unsafe { Module::load(request.cubin) }?;
    let function = module.function(&kernel.signature.name)?;
    request.loaded = module.raw();
    captures::provide(module, context);
    report_variables(Report::Loaded, module, request);
    write_control_blocks(context, request)?;
    agent().kernels.variants.insert(key, Variant { module, function, owner: kernel.owner, context });
    Ok(Some(function))
}

/// Asks cudap what is to run in the place of `kernel`, and loads that. The kernel's context must be the current one.
pub fn choose(kernel: &Kernel) -> Result<(Option<Function>, Protection), Postponed> {
    let mut request = request(kernel, true);
    ask(Report::Kernel, &mut request, 0);
    let loaded = if request.variant == 0 { Ok(None) } else { load(kernel, &mut request) };
    // To make the stack larger, a launch waits for all kernels while it holds a lock that an attach needs.
    if loaded == Ok(None) && kernel.function.stack_size() > driver::stack_limit() {
        backlog::await_idle_or_attach(current_context().owner);
    }
    let variant = loaded.or_else(|status| {
        ask(Report::Refused, &mut request, status.into());
        if status == NOT_READY { Err(Postponed) } else { Ok(None) }
    })?;
    Ok((variant, Protection::ALL.get(request.protection as usize).copied().unwrap_or(Protection::Table)))
}

/// Tells cudap that `kernel` is about to run where no variant can be put.
pub fn report_irreplaceable(kernel: &Kernel) {
    ask(Report::Kernel, &mut request(kernel, false), 0);
}

/// Tells cudap that `kernel` runs itself, since the driver has refused its variant.
pub fn report_refusal(kernel: &Kernel, status: Status) {
    ask(Report::Refused, &mut request(kernel, true), status.into());
}
