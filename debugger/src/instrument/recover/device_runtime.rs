//! Linking with the device runtime, which kernels need to launch others. It has no PTX, so nvlink has to add it.

use std::collections::HashSet;
use std::path::PathBuf;

use super::link::Plan;
use super::{RecoverError, options};
use crate::image::Cubin;
use crate::instrument::build::ANY_BLOCK_FITS;
use crate::instrument::ptxas::{Ptxas, PtxasError, link_option};
use crate::instrument::skip::Skip;
use crate::task::Task;

const LIBRARY: &str = "libcudadevrt.a";
/// The name of each of its kernels has this, and then a number that differs between releases.
const OWN_KERNEL: &str = "cuda_device_runtime_cu";
/// Code that keeps the linker from discarding the variable `used`.
const USE: &str = ".reg .b64 %at;\nmov.u64 %at, used;\nst.global.u64 [%at], %at;\nret;";
/// Where a toolkit has the library.
const FOLDERS: [&str; 4] = ["lib64", "lib", "targets/x86_64-linux/lib", "lib/x86_64-linux-gnu"];

/// Each copy of the library: where the program's build looked for it, and in the toolkit of `nvlink`.
fn libraries(cubin: &Cubin, nvlink: PathBuf) -> impl Iterator<Item = PathBuf> {
    let recorded = cubin.arguments_of("nvlink").into_iter().flat_map(options::parse).filter(|(name, _)| *name == "-L");
    let recorded = recorded.flat_map(|(_, folders)| folders.split(',')).map(PathBuf::from);
    let toolkit = nvlink.canonicalize().ok().and_then(|it| Some(it.parent()?.parent()?.to_owned()));
    let own = toolkit.into_iter().flat_map(|toolkit| FOLDERS.map(|folder| toolkit.join(folder)));
    recorded.chain(own).map(|folder| folder.join(LIBRARY)).filter(|library| library.is_file())
}

/// Each function of a relocatable module gets its registers by itself, and must not have more than a kernel that calls
/// it. Injected code could take it past what any kernel is allowed.
fn register_limit(cubin: &Cubin) -> String {
    let functions = cubin.functions().iter().filter(|function| !function.is_kernel);
    let most = functions.filter_map(|function| cubin.register_count(function.range.start)).max();
    format!("-func-maxrregcount={}", most.unwrap_or(0).clamp(ANY_BLOCK_FITS, 255))
}

/// The options that add what `plan` is missing, if the device runtime has all of that.
pub(super) fn options(cubin: &Cubin, plan: &Plan, ptxas: &Ptxas, task: &dyn Task) -> Result<Vec<String>, Skip> {
    let without_lines = |name: &String| Err(RecoverError::PartWithoutLines(name.clone()).into());
    if let Some(name) = plan.missing.first().filter(|_| !plan.missing.iter().any(|name| name.contains(OWN_KERNEL))) {
        return without_lines(name);
    }
    // A module that has only the addresses of the missing functions is linked, to see what comes with them.
    let (declarations, functions): (String, Vec<_>) =
        plan.imports.iter().map(|(name, text)| (&**text, &**name)).unzip();
    let addresses = format!(".visible .global .u64 used[] = {{{}}};", [&functions[..], &["0"]].concat().join(", "));
    let stub = format!(
        "{}{declarations}{addresses}\n.visible .entry user() {{\n{USE}\n}}\n",
        plan.preamble.replace(", debug", "")
    );
    for library in libraries(cubin, ptxas.nvlink()?) {
        let options = [link_option(&library), format!("-arch=sm_{}{}", cubin.arch(), plan.target.suffix)];
        let linked = match ptxas.compile(&stub, &options, task) {
            Ok(linked) => Cubin::parse(linked).map_err(|error| Skip::BadCubin(error.into()))?,
            Err(PtxasError::NotLinked(_)) => continue,
            Err(error) => return Err(error.into()),
        };
        let functions = linked.functions().iter().map(|function| &*function.name);
        let defined: HashSet<_> = functions.chain(linked.program_variables().into_iter().map(|it| it.name)).collect();
        let lacking: Vec<_> = plan.missing.iter().filter(|name| !defined.contains(name.as_str())).collect();
        match lacking.first() {
            None => return Ok(vec![register_limit(cubin), link_option(&library)]),
            Some(_) if lacking.iter().any(|name| name.contains(OWN_KERNEL)) => {}
            Some(name) => return without_lines(name),
        }
    }
    let foreign = functions.iter().find(|name| !name.trim_start_matches('_').starts_with("cuda"));
    Err(foreign.map_or(RecoverError::NoDeviceRuntime, |name| RecoverError::PartWithoutLines((*name).into())).into())
}
