//! Telling library code from the user's own, and naming the library.

use std::ffi::OsStr;
use std::path::Path;

use super::names;
use crate::arch::abi;
use crate::text::{file_name, is_library_named};

/// The name for CPython's own native code and its standard library.
pub(crate) const PYTHON: &str = "Python";
/// The name for the driver, the runtime and the toolkit's headers.
pub const CUDA: &str = "CUDA";
const STANDARD: &str = "the C++ library";
/// The name for the C library and others that come with the system.
pub(crate) const SYSTEM: &str = "system libraries";
/// The name for cudap's agent.
pub(crate) const AGENT: &str = "cudap";

/// Folders of library sources, whose lines users seldom want to see. The first that matches gives the name.
const FOLDERS: [(&str, &str); 15] = [
    ("/torch/include/", "torch"),
    ("/torchinductor_", "torch"),
    ("/include/pybind11/", "pybind11"),
    ("/include/thrust/", "Thrust"),
    ("/include/cccl/thrust/", "Thrust"),
    ("/include/cub/", "CUB"),
    ("/include/cccl/cub/", "CUB"),
    ("/include/cccl/", "libcu++"),
    ("/libcudacxx/include/", "libcu++"),
    ("/include/cuda/std/", "libcu++"),
    ("/include/c++/", STANDARD),
    ("/include/crt/", CUDA),
    ("-linux/include/", CUDA),
    ("/lib/clang/", SYSTEM),
    ("/usr/include/", SYSTEM),
];

/// Libraries that projects often vendor: the name of the folder, a header that identifies it, and the library.
const VENDORED: [(&str, &str, &str); 2] = [("thrust", "device_vector.h", "Thrust"), ("cub", "cub.cuh", "CUB")];

/// Shared libraries, wherever they are installed.
const MODULES: [(&str, &str); 10] = [
    ("libcuda.so", CUDA),
    ("libcudart.so", CUDA),
    ("libcudadebugger.so", CUDA),
    ("libstdc++.so", STANDARD),
    ("libc++.so", STANDARD),
    ("libc.so", SYSTEM),
    ("libgcc_s.so", SYSTEM),
    ("libgomp.so", SYSTEM),
    ("libffi.so", SYSTEM),
    ("[vdso]", SYSTEM),
];

/// The libraries that NVIDIA builds on CUDA, by how their names start.
const NVIDIA: [&str; 13] = [
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcufile",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvinfer",
    "libnvjpeg",
    "libnvshmem",
];

/// MPI's libraries and those that they poll in, by how their names start. A cluster's own builds often have lines.
const MPI: [&str; 10] = [
    "libmpi.so",
    "libmpi_",
    "libmpich",
    "libopen-pal.",
    "libopen-rte.",
    "mca_",
    "libucp.",
    "libucs.",
    "libuct.",
    "libfabric.",
];

/// How the names of functions start, for library code that is compiled into a program that has no lines.
const PREFIXES: [(&str, &str); 7] = [
    ("thrust::", "Thrust"),
    ("cub::", "CUB"),
    ("cuda::", "libcu++"),
    ("std::", STANDARD),
    ("__gnu_cxx::", STANDARD),
    ("__cudart", CUDA),
    ("libcudart_static_", CUDA),
];

/// Whether `name` is `python` with a version or none, as in `python3.13t`.
fn is_python_name(name: &str) -> bool {
    let version = name.strip_prefix("python").map(|rest| rest.trim_end_matches(['d', 't']));
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// The installed Python package that a file is part of.
pub(crate) fn python_package(path: &Path) -> Option<String> {
    let parts: Vec<_> = path.iter().collect();
    let folder = parts.iter().rposition(|part| *part == "site-packages" || *part == "dist-packages")?;
    parts.get(folder + 1)?.to_string_lossy().split('.').next().map(String::from)
}

/// Whether a file is in Python's standard library, or is one of its headers.
fn is_in_python(path: &Path) -> bool {
    let parts: Vec<_> = path.iter().map(OsStr::to_string_lossy).collect();
    let is_own_folder = |pair: &[std::borrow::Cow<str>]| {
        ["lib", "lib64", "include"].contains(&&*pair[0]) && pair[1].starts_with("python3.") && is_python_name(&pair[1])
    };
    parts.first().is_some_and(|first| first.starts_with("<frozen ")) || parts.windows(2).any(is_own_folder)
}

/// Whether `torch.compile` has generated a file, wherever its cache is. Such a file is named by a hash, in a folder that is
/// named by two characters of that.
pub(crate) fn is_inductors(path: &Path) -> bool {
    let name = file_name(path);
    let hash = name.strip_prefix('c').and_then(|rest| rest.strip_suffix(".py"));
    let hash = hash.filter(|it| it.len() == 51 && it.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7')));
    hash.zip(path.parent()).is_some_and(|(hash, folder)| folder.ends_with(&hash[..2]))
}

/// The library that a source file belongs to: Python's, an installed package, the toolkit, or a well-known one of headers.
pub(crate) fn library_of_source(path: &Path) -> Option<String> {
    let text = path.to_string_lossy();
    let listed = FOLDERS.iter().find(|(folder, _)| text.contains(folder)).map(|(_, name)| *name);
    let listed = listed.or_else(|| is_inductors(path).then_some("torch"));
    let vendored =
        |folder: &Path| VENDORED.iter().find(|(own, header, _)| folder.ends_with(own) && folder.join(header).exists());
    let is_toolkits = || text.ends_with(".cudafe1.stub.c") || path.with_file_name("cuda_runtime.h").exists();
    let known =
        listed.or_else(|| Some(path.ancestors().find_map(vendored)?.2)).or_else(|| is_toolkits().then_some(CUDA));
    known.map(String::from).or_else(|| python_package(path)).or_else(|| is_in_python(path).then(|| PYTHON.into()))
}

/// Whether [`library_of_source`] gives one.
pub fn is_library_source(path: &Path) -> bool {
    library_of_source(path).is_some()
}

/// Whether a shared library is in one of the system's folders.
pub(crate) fn is_system_module(path: &Path) -> bool {
    let is_in = |folder: &Path| ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].map(Path::new).contains(&folder);
    let folder = path.parent().unwrap_or(path);
    is_in(folder) || folder.ends_with(abi::MULTIARCH_FOLDER) && folder.parent().is_some_and(is_in)
}

/// Which of NVIDIA's libraries a shared library is, if it is one.
pub(crate) fn nvidia_library(path: &Path) -> Option<&'static str> {
    NVIDIA.into_iter().find(|start| file_name(path).starts_with(start))
}

/// The library that an executable or a shared library is, if it is not the user's even where it has lines.
pub(crate) fn library_of_module(path: &Path) -> Option<&'static str> {
    let name = file_name(path);
    let is_interpreter = is_python_name(&name) || name.starts_with("libpython3");
    let listed = || MODULES.iter().find(|(own, _)| is_library_named(path, own)).map(|(_, name)| *name);
    let python = (is_interpreter || is_in_python(path) && python_package(path).is_none()).then_some(PYTHON);
    // The agent is loaded from a file descriptor of cudap's.
    let agent = (path.starts_with("/proc") && path.parent().is_some_and(|it| it.ends_with("fd"))).then_some(AGENT);
    python
        .or(agent)
        // Triton builds this into its cache, where another process may replace it.
        .or(name.starts_with("__triton_launcher.").then_some("triton"))
        .or_else(listed)
        .or_else(|| nvidia_library(path))
        .or_else(|| is_system_module(path).then_some(SYSTEM))
        .or_else(|| MPI.iter().any(|start| name.starts_with(start)).then_some("MPI"))
}

/// The library that a function is in, by its mangled name alone.
pub(crate) fn library_of_function(mangled: &str) -> Option<&'static str> {
    let name = names::qualified(mangled);
    let listed = PREFIXES.iter().find(|(start, _)| name.starts_with(start)).map(|(_, name)| *name);
    listed.or_else(|| cuda_calls::api_function(mangled).map(|_| CUDA))
}

/// The library that a frame is in, from what is known of its module, its source file and its mangled function. None for
/// the user's own code.
pub(crate) fn library_of_frame(module: Option<&Path>, source: Option<&Path>, function: Option<&str>) -> Option<String> {
    // A package whose sources are here is one that the user has built.
    let package = || module.and_then(python_package).filter(|_| !source.is_some_and(Path::exists));
    let by_function = || function.filter(|_| source.is_none()).and_then(library_of_function).map(String::from);
    let by_module = module.and_then(library_of_module).map(String::from);
    by_module.or_else(|| source.and_then(library_of_source)).or_else(package).or_else(by_function)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_are_classified() {
        for (path, library) in [
            ("/opt/env/lib/python3.12/site-packages/torch/nn/functional.py", Some("torch")),
            ("/usr/lib/python3/dist-packages/six.py", Some("six")),
            ("/usr/lib64/python3.13t/threading.py", Some(PYTHON)),
            ("<frozen runpy>", Some(PYTHON)),
            ("/usr/local/cuda/targets/x86_64-linux/include/cccl/thrust/detail/vector_base.inl", Some("Thrust")),
            ("/usr/include/cub/block/block_load.cuh", Some("CUB")),
            ("/usr/include/c++/12/bits/stl_algo.h", Some(STANDARD)),
            ("/home/me/lib/python3_tools/train.py", None),
            ("/home/me/python3.12/train.py", None),
            ("<string>", None),
        ] {
            assert_eq!(library_of_source(path.as_ref()).as_deref(), library, "{path}");
        }
    }

    #[test]
    fn frames_are_classified() {
        let (installed, here) =
            ("/env/lib/python3.12/site-packages/mine/_C.so", file!().trim_start_matches("debugger/"));
        for (module, source, function, library) in [
            ("/env/bin/python3.12", Some("/build/Python/ceval.c"), "PyEval_EvalCode", Some(PYTHON)),
            ("/env/lib/python3.12/lib-dynload/_ctypes.so", None, "call", Some(PYTHON)),
            ("/home/me/python_host", None, "main", None),
            (installed, None, "run", Some("mine")),
            (installed, Some("/build/gone.cpp"), "run", Some("mine")),
            (installed, Some(here), "run", None),
            ("/home/me/app", None, "_ZN6thrust4sortEv", Some("Thrust")),
            ("/home/me/app", None, "cudaMalloc", Some(CUDA)),
            ("/opt/mpi/lib/libmpi.so.40", Some("/build/allreduce.c"), "PMPI_Allreduce", Some("MPI")),
            ("/opt/mpi/lib/openmpi/mca_pml_ob1.so", Some("/build/progress.c"), "progress", Some("MPI")),
            ("/home/me/libmpiutils.so", Some("/home/me/halo.c"), "exchange", None),
            ("/home/me/app", Some("/home/me/hash.h"), "_ZNKSt4hashI3KeyEclERKS0_", None),
        ] {
            let found = library_of_frame(Some(module.as_ref()), source.map(Path::new), Some(function));
            assert_eq!(found.as_deref(), library, "{function} in {module}");
        }
    }
}
