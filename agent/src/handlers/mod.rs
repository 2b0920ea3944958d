//! What the agent does in place of each intercepted function.
//!
//! A handler that is `unsafe` follows pointers or uses handles in the call's arguments. It is sound only for a call
//! with the [`Role`] that it names, since that role fixes what the arguments are.

mod allocate;
mod context;
mod copy;
mod free;
mod graph;
mod launch;
mod module;
mod operands;

use cuda_calls::Role;

use crate::call::{Call, OUT_OF_MEMORY, SUCCESS, Status};
use crate::driver::{Device, Stream};
use crate::shadow::{self, writes};
use crate::{backlog, canaries};

/// Passes on the status of a call that has put work in `stream`.
fn queued(status: Status, stream: Stream) -> Status {
    if status == SUCCESS {
        backlog::note_work(stream, 1);
    }
    status
}

/// No call fails for the memory that shadows have.
pub fn handle(call: &Call) -> Status {
    match dispatch(call) {
        OUT_OF_MEMORY if shadow::surrender() => dispatch(call),
        status => status,
    }
}

fn dispatch(call: &Call) -> Status {
    let (Some(role), arguments) = (call.function().role, call.arguments()) else { return call.forward() };
    if !matches!(role, Role::Launch(_) | Role::GetPointerAttribute | Role::GetPointerAttributes | Role::ConfigureKernel)
    {
        canaries::flush();
    }
    // SAFETY: each handler is given a call of its own role, and each stream is the argument that the role names.
    unsafe {
        let stream_at = |position: usize| Stream::of(call, arguments[position]);
        match role {
            Role::Allocate(kind) => allocate::linear(call, kind),
            Role::AllocatePitched => allocate::pitched(call),
            Role::AllocateAsync(stream) => allocate::stream_ordered(call, stream_at(stream)),
            Role::AllocateOpaque => allocate::opaque(call),
            Role::Register(kind) => allocate::register(call, kind),
            Role::AttachMemory => allocate::attach(call),
            Role::GetAddressRange | Role::GetPointerAttribute | Role::GetPointerAttributes => {
                allocate::hide_redzone(call)
            }
            Role::Free => free::synchronous(call, false),
            Role::FreeHost => free::synchronous(call, true),
            Role::FreeAsync => free::stream_ordered(call, stream_at(1)),
            Role::Unregister => free::unregister(call, 1),
            Role::Unmap => free::unregister(call, arguments[1]),
            Role::DestroyContext => context::destroy(call),
            Role::ReleasePrimaryContext => context::release_primary(call, Device(arguments[0])),
            Role::CreateGreenContext => context::create_green(call),
            Role::DestroyGreenContext => context::destroy_green(call),
            Role::Copy(operands, None) => copy::check(call, operands, None),
            Role::Copy(operands, Some(at)) => queued(copy::check(call, operands, Some(stream_at(at))), stream_at(at)),
            Role::Enqueue(at) => queued(call.forward(), stream_at(at)),
            Role::Launch(launcher) => launch::launch(call, launcher),
            Role::Graph(what) => graph::handle(call, what),
            Role::GetKernel => module::get_kernels(call, 1, arguments[1]),
            Role::EnumerateKernels => module::get_kernels(call, arguments[1] as u32, arguments[2]),
            Role::GetModule | Role::GetFunction => module::get_part(call),
            Role::ConfigureKernel => module::configure(call),
            Role::Unload => module::unload(call),
            Role::WriteUnseen => {
                writes::anywhere(None);
                call.forward()
            }
            Role::Export(at) => {
                writes::by_others(arguments[at]);
                call.forward()
            }
            Role::Await => {
                let status = call.forward();
                (status == SUCCESS).then(shadow::collect_shortfalls);
                status
            }
            Role::Load(_) => call.forward(),
        }
    }
}
