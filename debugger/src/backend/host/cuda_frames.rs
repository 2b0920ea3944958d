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

/// The function of the CUDA API that the program has called, in a stack from inside that.
pub(crate) fn called_function(frames: &[HostFrame]) -> Option<String> {
    frames.iter().rev().find_map(api_name)
}

/// Whether a library is one of those that NVIDIA builds on CUDA.
pub(crate) fn is_nvidia_library(library: &Library) -> bool {
    libraries::nvidia_library(&library.path).is_some()
}
