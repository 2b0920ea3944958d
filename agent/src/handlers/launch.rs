//! The calls that launch kernels.

use cuda_calls::Launcher;

use crate::call::{Call, OUT_OF_MEMORY, SUCCESS, Status, read};
use crate::canaries::{self, Guarded};
use crate::directory::is_enabled;
use crate::driver::module::Function;
use crate::driver::{self, Context, Stream, with_relaxed_capture};
use crate::kernels::Kernel;
use crate::shadow::{self, Workload, writes};
use crate::shared::{
    CHECK_MEMORY, FOLLOW_KERNELS, GROW_STACK, Protection, REPORT_BOUNDS, SHADOW_OPTIONS, TAG_LAUNCHES,
};
use crate::state::{agent, current_context};
use crate::tag::forward_tagged;
use crate::{backlog, graphs, launch_log, operations, python, reclaim, stacks, tensors, variants};

/// Where a `CUlaunchConfig` has its stream, where a `CUDA_LAUNCH_PARAMS` has it, and the size of that.
const CONFIG_STREAM_AT: u64 = 32;
const DEVICE_STREAM_AT: u64 = 40;
const DEVICE_LAUNCH_SIZE: usize = 56;
/// The errors of a launch that needs more memory, more registers, or more blocks at once than the GPU has.
const TOO_LARGE: [Status; 3] = [OUT_OF_MEMORY, 701, 720];

/// A stack grows by this factor, but by no more than `MAX_STACK_GROWTH` bytes.
const STACK_FACTOR: u64 = 4;
const MAX_STACK_GROWTH: u64 = 16 << 10;

/// Raises the limit on threads' stacks, unless that has been done since the program last set it.
fn grow_stack(handle: Context) {
    let requested = driver::stack_limit();
    if agent().contexts.all.iter().any(|context| context.handle == handle && context.stack_limit != requested) {
        backlog::await_idle_or_attach(handle);
        driver::set_stack_limit((STACK_FACTOR * requested).min(requested + MAX_STACK_GROWTH));
        let limit = driver::stack_limit();
        agent().contexts.all.iter_mut().filter(|it| it.handle == handle).for_each(|it| it.stack_limit = limit);
    }
}

/// Brings the GPU's table up to date.
fn prepare_checks(stream: Stream, is_captured: bool) {
    let context = current_context();
    with_relaxed_capture(|| {
        reclaim::await_pending_frees(context.handle, stream);
        if !is_captured {
            tensors::update_table();
        }
        agent().upload_tables();
    });
    if is_enabled(GROW_STACK) && !is_captured {
        grow_stack(context.owner);
    }
}

/// A launch, in a stream that the driver knows.
struct Launch<'a> {
    call: &'a Call,
    stream: Stream,
    context: Context,
    is_captured: bool,
}

impl Launch<'_> {
    /// Makes `call`, with the index of the calling thread's Python stack as the tag if it has one.
    fn submit(&self, call: &Call, python: u32, kernels: u64, needs_table: bool) -> Status {
        let needs_table = needs_table && is_enabled(CHECK_MEMORY);
        if needs_table {
            prepare_checks(self.stream, self.is_captured);
        }
        let status =
            if python != 0 && is_enabled(TAG_LAUNCHES) { forward_tagged(call, python) } else { call.forward() };
        if status == SUCCESS && !self.is_captured {
            needs_table.then(|| tensors::note_table_user(self.context, self.stream));
            backlog::note_work(self.stream, kernels);
        }
        status
    }

    /// Makes a launch by `submit`. It has a `workload` if its kernels may have checks, and then needs the shadows.
    fn with_shadows(&self, workload: Option<Workload>, submit: impl FnOnce() -> Status) -> Status {
        match workload.filter(|_| !self.is_captured) {
            Some(workload) => shadow::around(self.context, self.stream, workload, submit),
            None => submit(),
        }
    }

    /// Launches a kernel of which nothing is known. Its whole module may have checks.
    fn unknown(&self) -> Status {
        (!self.is_captured).then(|| writes::anywhere(Some(self.stream)));
        self.with_shadows(Some(Workload::default()), || self.forward(1, true))
    }

    fn graph(&self, executable: u64) -> Status {
        let kernels = graphs::prepare(executable);
        launch_log::note_graph();
        let needs_table = is_enabled(CHECK_MEMORY) && graphs::check_inputs(executable);
        if !is_enabled(SHADOW_OPTIONS) {
            return self.forward(kernels, needs_table);
        }
        let (serials, writes_unseen) = graphs::checks(executable);
        if writes_unseen {
            writes::anywhere(Some(self.stream))
        } else {
            writes::by_graph(self.stream)
        }
        self.with_shadows(serials.map(|serials| Workload { serials, is_graph: true }), || {
            self.forward(kernels, needs_table)
        })
    }

    /// Makes the call as it is, with no record.
    fn forward(&self, kernels: u64, needs_table: bool) -> Status {
        canaries::flush();
        self.submit(
            self.call,
            if is_enabled(TAG_LAUNCHES) { python::capture(&mut agent()) } else { 0 },
            kernels,
            needs_table,
        )
    }

    /// Logs the launch of the kernel in the argument at `position`, and launches its variant if it has one. A graph gets
    /// its variants when it is instantiated, so the program finds its own kernels in what it has captured.
    ///
    /// # Safety
    /// The arguments must be the call's.
    unsafe fn kernel(&self, position: usize, shape: [u32; 6], parameters: u64, extra: u64) -> Status {
        // SAFETY: the caller's promise.
        let Some(mut kernel) = (unsafe { Kernel::find(self.call.arguments()[position], self.context) }) else {
            return self.unknown();
        };
        let signature = kernel.signature;
        // SAFETY: the caller's promise.
        let values = || unsafe { signature.values(parameters, extra) }.flatten();
        let launch = values().fold(signature.fingerprint.with_shape(shape), |launch, value| launch.with(value));
        let (mut agent, stack) = stacks::capture(signature.fingerprint.0);
        agent.launch_logs.add(self.is_captured, launch, stack.index);
        drop(agent);
        if !kernel.is_decided() {
            canaries::flush();
            operations::note_kernel(&kernel);
        }
        let variant = (!self.is_captured).then(|| kernel.variant()).flatten();
        operations::note_launch(&kernel);
        let submit = |call: &Call| {
            let needs_table = kernel.protection == Protection::Table;
            let is_variant = variant.is_some_and(|it| it.raw() == call.arguments()[position]);
            if !kernel.has_checks(is_variant) && !self.is_captured {
                writes::by_kernel(signature, signature.words(values()), self.stream);
            }
            let workload = needs_table.then(|| Workload { serials: shadow::serials(shape), is_graph: false });
            self.with_shadows(workload, || self.submit(call, stack.python, 1, needs_table))
        };
        // A graph's temporary tensors share their addresses, so that the table alone would miss overruns there.
        let needs_canaries =
            kernel.protection == Protection::Canaries || self.is_captured && kernel.protection == Protection::Table;
        let Self { stream, context, is_captured, .. } = *self;
        let guarded = Guarded { signature, stack: stack.index, stream, context, is_captured };
        let launch = || self.in_place_of(&kernel, variant, position, submit);
        match needs_canaries && is_enabled(REPORT_BOUNDS) {
            true => canaries::around(&guarded, signature.words(values()), launch),
            false => {
                canaries::flush();
                launch()
            }
        }
    }

    /// Submits `variant` as the argument at `position`, or else the kernel itself.
    fn in_place_of(
        &self,
        kernel: &Kernel,
        variant: Option<Function>,
        position: usize,
        submit: impl Fn(&Call) -> Status,
    ) -> Status {
        let Some(variant) = variant else { return submit(self.call) };
        // SAFETY: a variant has the parameters of its kernel.
        match submit(&unsafe { self.call.with(position, variant.raw()) }) {
            SUCCESS => SUCCESS,
            refusal if TOO_LARGE.contains(&refusal) => {
                variants::report_refusal(kernel, refusal);
                submit(self.call)
            }
            // Most likely the launch itself is wrong.
            refusal => {
                let status = submit(self.call);
                (status == SUCCESS).then(|| variants::report_refusal(kernel, refusal));
                status
            }
        }
    }
}

/// Tells cudap of a kernel that is launched in a way that has no room for a variant.
///
/// # Safety
/// The program must have given `handle` for a launch in `stream`.
unsafe fn report_irreplaceable(handle: u64, stream: Stream) {
    // SAFETY: the caller's promise.
    let kernel = stream.context().ok().and_then(|context| unsafe { Kernel::find(handle, context) });
    kernel.iter().for_each(variants::report_irreplaceable);
}

/// # Safety
/// The call's role must be `Launch(launcher)`.
pub unsafe fn launch(call: &Call, launcher: Launcher) -> Status {
    let arguments = call.arguments();
    let [first, second, third, fourth, ..] = *arguments;
    // The variants have to leave a graph also once cudap has gone.
    if !is_enabled(FOLLOW_KERNELS) {
        matches!(launcher, Launcher::Graph).then(|| graphs::prepare(first));
        return call.forward();
    }
    // SAFETY: the role says what each argument is. Only a structure that is there is read.
    unsafe {
        let stream_at = |offset| Stream::of(call, if first == 0 { 0 } else { read(first + offset).unwrap_or(0) });
        let stream = match launcher {
            Launcher::Arguments { .. } => Stream::of(call, arguments[8]),
            Launcher::Config => stream_at(CONFIG_STREAM_AT),
            Launcher::Graph => Stream::of(call, second),
            Launcher::Preset(position) => Stream::of(call, position.map_or(0, |position| arguments[position])),
            Launcher::MultiDevice => stream_at(DEVICE_STREAM_AT),
        };
        let Ok(context) = stream.context() else { return call.forward() };
        agent().backlog.note_stream(context, stream);
        let launch = Launch { call, stream, context, is_captured: stream.is_capturing() };
        match launcher {
            Launcher::Arguments { has_extra } => {
                let shape = std::array::from_fn(|index| arguments[1 + index] as u32);
                launch.kernel(0, shape, arguments[9], if has_extra { arguments[10] } else { 0 })
            }
            Launcher::Config => launch.kernel(1, read(first).unwrap_or_default(), third, fourth),
            Launcher::Graph => launch.graph(first),
            Launcher::Preset(_) => {
                report_irreplaceable(first, stream);
                launch.unknown()
            }
            Launcher::MultiDevice => {
                let each = (first..).step_by(DEVICE_LAUNCH_SIZE).take(second as u32 as usize);
                for (at, handle) in each.map_while(|at| Some((at, read(at)?))) {
                    report_irreplaceable(handle, stream_at(at - first + DEVICE_STREAM_AT));
                }
                launch.unknown()
            }
        }
    }
}
