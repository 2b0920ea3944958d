//! Recognising CUDA's own frames and libraries in a host stack.

use super::libraries::Library;
use super::stack::HostFrame;
use crate::symbols::{libraries, names};

/// The name in a frame's symbol, if that is a function of the CUDA API.
pub(in crate::backend) fn api_name(frame: &HostFrame) -> Option<String> {
    let mangled = frame.function.as_ref()?;
    let name = names::unqualified(mangled);
    // The runtime's own are plain C. Its header adds templates that return its error, and a helper for launches.
    let may_be = !mangled.starts_with("_Z") || mangled.contains("E9cudaError") || name.starts_with("__cuda");
    let in_header = frame
        .source
        .as_ref()
        .map(|(path, _)| path.parent().is_some_and(|it| it.ends_with("include") || it.ends_with("crt")));
    let name = name.trim_start_matches('_').split(['<', '_']).next()?;
    let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"))?;
    (rest.starts_with(char::is_uppercase) && in_header.unwrap_or(may_be)).then(|| name.into())
}

/// Whether a frame is that of the agent's wrapper around a function of a framework, which is no call of CUDA's.
pub(crate) fn is_hook(frame: &HostFrame) -> bool {
    frame.function.as_deref() == Some(cudap_agent::shared::HOOK)
}

/// Whether a frame is the driver's or the runtime's.
pub(crate) fn is_cuda(frame: &HostFrame) -> bool {
    let is_library = |library: &Library| {
        library.is_agent() && !is_hook(frame)
            || ["libcuda.so", "libcudart.so", "libcudadebugger.so"].iter().any(|name| library.is_named(name))
    };
    frame.library.as_ref().is_some_and(is_library) || api_name(frame).is_some()
}

/// Whether a frame is in the code that nvcc generates for `<<<>>>`.
pub(crate) fn is_stub(frame: &HostFrame) -> bool {
    frame.function.as_ref().is_some_and(|name| name.contains("__device_stub_"))
}

/// Whether `frame` is the host stub of the kernel that `stub` launches.
fn is_host_stub(stub: &HostFrame, frame: &HostFrame) -> bool {
    stub.function.as_ref().zip(frame.function.as_ref()).is_some_and(|(stub, own)| {
        stub.contains("__wrapper__device_stub_") || stub.contains(&format!("__device_stub_{own}"))
    })
}

/// The index of the program's first own frame: past CUDA's frames, and past the code that nvcc generates for `<<<>>>`.
pub(crate) fn first_own_frame(frames: &[HostFrame]) -> usize {
    frames.iter().rposition(|frame| is_cuda(frame) || is_stub(frame)).map_or(0, |last| {
        last + 1 + usize::from(frames.get(last + 1).is_some_and(|next| is_host_stub(&frames[last], next)))
    })
}

/// The function of the CUDA API that the program has called, in a stack from inside that.
pub(crate) fn called_function(frames: &[HostFrame]) -> Option<String> {
    frames.iter().rev().find_map(api_name)
}

/// Whether a library is one of those that NVIDIA builds on CUDA.
pub(crate) fn is_nvidia_library(library: &Library) -> bool {
    libraries::nvidia_library(&library.path).is_some()
}
