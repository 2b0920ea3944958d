//! Checks the table of CUDA's functions, and what is selected from it, against the toolkit's headers and libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use cuda_calls::{Function, GraphCall, Launcher, Operands, Parameter, Role, TABLE, Tag};
use cudap_agent::{FUNCTIONS, Purpose};
use cudap_debugger::backend::live::CallGroup;
use object::read::elf::{ElfFile64, Sym};
use wildmatch::WildMatch;

/// Functions that take 32-bit addresses. No program for a 64-bit host can call them.
const NARROW: &str = "cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree cuMemHostRegister cuArrayCreate \
    cuArray3DCreate cuMemcpy?to? cuMemcpy?to?Async cuMemcpy?D cuMemcpy?DAsync cuMemcpy2DUnaligned cuMemsetD*8 \
    cuMemsetD*16 cuMemsetD*32";

/// A file of one of the toolkit's packages.
fn toolkit_file(package: &str, path: &str) -> PathBuf {
    let tools = std::env::var_os("CUDAP_TOOLS").map(PathBuf::from);
    let tools = tools.unwrap_or_else(|| PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../target/tools"));
    tools.join(package).join("targets/x86_64-linux").join(path)
}

fn exports_of(package: &str, library: &str) -> Vec<String> {
    let bytes = std::fs::read(toolkit_file(package, library)).expect("scripts/install-tools installs it");
    let file = ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let table = file.elf_dynamic_symbol_table();
    let names = table.iter().map(|symbol| symbol.name(file.endian(), table.strings()).unwrap());
    names.map(|name| String::from_utf8_lossy(name).into()).collect()
}

/// The driver's exports in CUDA 13.0 and 13.2, which include those of all earlier releases.
fn exports() -> BTreeSet<String> {
    ["cuda", "cuda-driver-13.2"].into_iter().flat_map(|package| exports_of(package, "lib/stubs/libcuda.so")).collect()
}

/// The parameter types of each symbol that CUDA 13.0's headers declare, without `const` and spaces.
fn prototypes() -> BTreeMap<String, Vec<String>> {
    let mut all = BTreeMap::new();
    // The macro makes `cuda.h` declare every version and variant of each function.
    for (header, flags) in [("cuda.h", &["-D__CUDA_API_VERSION_INTERNAL"][..]), ("cuda_runtime_api.h", &[])] {
        let mut preprocessor = Command::new("cc");
        preprocessor.args(["-E", "-P"]).args(flags).arg(toolkit_file("cuda", "include").join(header));
        let output = preprocessor.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let type_of = |parameter: &str| {
            let ty = parameter.trim().trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
            Some(ty.split_whitespace().filter(|word| *word != "const").collect::<String>()).filter(|ty| !ty.is_empty())
        };
        let prototype = |declaration: &str| {
            let (start, parameters) = declaration.trim().strip_suffix(')')?.rsplit_once('(')?;
            Some((start.split_whitespace().last()?.to_string(), parameters.split(',').filter_map(type_of).collect()))
        };
        all.extend(String::from_utf8_lossy(&output.stdout).split(';').filter_map(prototype));
    }
    all
}

const STREAM: &str = "CUstream";
const KERNEL: &str = "CUfunction";
const EXECUTABLE: &str = "CUgraphExec";
const NODE: &str = "CUgraphNode";
const SIZE: &str = "size_t";
const ADDRESS: &str = "CUdeviceptr void*";
const ADDRESS_RESULT: &str = "CUdeviceptr* void**";

/// The arguments that cudap reads for a role, each with the types that it may have.
fn arguments_read(role: Role) -> Vec<(usize, &'static str)> {
    let leading = |types: &[&'static str]| types.iter().copied().enumerate().collect::<Vec<_>>();
    let optional = |index: Option<usize>, ty| Vec::from_iter(index.map(|index| (index, ty)));
    match role {
        Role::Allocate(_) => leading(&[ADDRESS_RESULT, SIZE]),
        Role::AllocatePitched => leading(&[ADDRESS_RESULT, "size_t*", SIZE, SIZE]),
        Role::AllocateAsync(stream) => vec![(0, ADDRESS_RESULT), (1, SIZE), (stream, STREAM)],
        Role::AllocateOpaque | Role::ConfigureKernel | Role::Await | Role::WriteUnseen => vec![],
        Role::Export(address) => vec![(address, ADDRESS)],
        Role::Register(_) | Role::Unmap => leading(&[ADDRESS, SIZE]),
        Role::Free | Role::FreeHost | Role::Unregister => leading(&[ADDRESS]),
        Role::FreeAsync => leading(&[ADDRESS, STREAM]),
        Role::Enqueue(stream) => vec![(stream, STREAM)],
        Role::DestroyContext => leading(&["CUcontext"]),
        Role::ReleasePrimaryContext => leading(&["CUdevice"]),
        Role::CreateGreenContext => vec![(0, "CUgreenCtx*"), (2, "CUdevice")],
        Role::DestroyGreenContext => leading(&["CUgreenCtx"]),
        Role::AttachMemory => leading(&[STREAM, ADDRESS, SIZE]),
        Role::GetAddressRange => leading(&[ADDRESS_RESULT, "size_t*", ADDRESS]),
        Role::GetPointerAttribute => leading(&["void*", "CUpointer_attribute", ADDRESS]),
        Role::GetPointerAttributes => leading(&["unsignedint", "CUpointer_attribute*", "void**", ADDRESS]),
        Role::Launch(Launcher::Arguments { has_extra }) => {
            [vec![(0, KERNEL), (8, STREAM), (9, "void**")], optional(has_extra.then_some(10), "void**")].concat()
        }
        Role::Launch(Launcher::Config) => leading(&["CUlaunchConfig*", KERNEL, "void**", "void**"]),
        Role::Launch(Launcher::Graph) => leading(&[EXECUTABLE, STREAM]),
        Role::Launch(Launcher::Preset(stream)) => [leading(&[KERNEL]), optional(stream, STREAM)].concat(),
        Role::Launch(Launcher::MultiDevice) => leading(&["CUDA_LAUNCH_PARAMS*", "unsignedint"]),
        Role::Graph(call) => match call {
            GraphCall::AddNode(at) => vec![(0, "CUgraphNode*"), (at, "CUgraphNodeParams*")],
            GraphCall::DestroyNode => leading(&[NODE]),
            GraphCall::Destroy => leading(&["CUgraph"]),
            GraphCall::Instantiate => leading(&["CUgraphExec*", "CUgraph"]),
            GraphCall::Update => leading(&[EXECUTABLE, "CUgraph"]),
            GraphCall::SetKernelNode { has_kernel: true } => leading(&[EXECUTABLE, NODE, "CUDA_KERNEL_NODE_PARAMS*"]),
            GraphCall::SetKernelNode { has_kernel: false } => {
                leading(&[EXECUTABLE, NODE, "CUDA_KERNEL_NODE_PARAMS_v1*"])
            }
            GraphCall::SetChildNode => leading(&[EXECUTABLE, NODE, "CUgraph"]),
            GraphCall::SetNode => leading(&[EXECUTABLE, NODE, "CUgraphNodeParams*"]),
            GraphCall::DestroyExecutable => leading(&[EXECUTABLE]),
            GraphCall::BeginCapture | GraphCall::EndCapture => leading(&[STREAM]),
        },
        Role::Load(loader) => {
            let options = loader.options.into_iter().flatten().zip(["unsignedint", "CUjit_option*", "void**"]);
            leading(&["CUmodule* CUlibrary*", "void* char*"]).into_iter().chain(options).collect()
        }
        Role::GetModule => leading(&["CUmodule*", "CUlibrary"]),
        Role::Unload => leading(&["CUmodule CUlibrary"]),
        Role::GetKernel => leading(&["CUkernel*", "CUlibrary"]),
        Role::EnumerateKernels => leading(&["CUkernel*", "unsignedint", "CUlibrary"]),
        Role::GetFunction => leading(&["CUfunction*", "CUkernel"]),
        Role::Copy(operands, stream) => {
            let operands = match operands {
                Operands::Linear { source, target, size } => {
                    [optional(source, ADDRESS), optional(target, ADDRESS), vec![(size, SIZE)]].concat()
                }
                Operands::LinearBatch { failed } => {
                    [leading(&[ADDRESS_RESULT, ADDRESS_RESULT, "size_t*", SIZE]), optional(failed, "size_t*")].concat()
                }
                Operands::Memcpy2D => leading(&["CUDA_MEMCPY2D*"]),
                Operands::Memcpy3D(at) => vec![(at, "CUDA_MEMCPY3D* CUDA_MEMCPY3D_PEER*")],
                Operands::BatchOp => leading(&["CUDA_MEMCPY3D_BATCH_OP*"]),
                Operands::BatchOps { failed } => {
                    [leading(&[SIZE, "CUDA_MEMCPY3D_BATCH_OP*"]), optional(failed, "size_t*")].concat()
                }
                Operands::Memset(_) => vec![(0, ADDRESS), (2, SIZE)],
                Operands::Memset2D(_) => vec![(0, ADDRESS), (1, SIZE), (3, SIZE), (4, SIZE)],
                Operands::MemsetNode(at) => vec![(at, "CUDA_MEMSET_NODE_PARAMS*")],
                Operands::GraphNode(at) => vec![(at, "CUgraphNodeParams*")],
            };
            [operands, optional(stream, STREAM)].concat()
        }
    }
}

#[test]
fn each_row_names_exported_symbols_and_no_symbol_has_two_rows() {
    let exported: BTreeSet<_> = exports().into_iter().chain(exports_of("cuda", "lib/libcudart.so")).collect();
    let mut seen = BTreeSet::new();
    for symbol in TABLE.iter().flat_map(Function::symbols) {
        assert!(exported.contains(&symbol), "{symbol} is not exported");
        assert!(seen.insert(symbol.clone()), "{symbol} has two rows");
    }
    for row in TABLE {
        assert!(exported.iter().any(|symbol| row.matches(symbol)), "nothing matches {}", row.name);
        let variants = row.symbols().flat_map(|symbol| ["_ptsz", "_ptds"].map(|suffix| format!("{symbol}{suffix}")));
        let missed: Vec<_> = variants.filter(|symbol| exported.contains(symbol) && !seen.contains(symbol)).collect();
        assert!(missed.is_empty(), "{missed:?} are missing from the table");
    }
    // These are selected by their symbols, which a family does not have.
    for tag in [Tag::CalledByAgent, Tag::RevokesMemory, Tag::DefersFree, Tag::RuntimeFree, Tag::LaunchesGraph] {
        assert!(cuda_calls::tagged(tag).all(|row| !row.is_family), "a family has {tag:?}");
    }
}

#[test]
fn each_role_reads_arguments_of_the_types_in_cuda_h() {
    let (prototypes, mut undeclared) = (prototypes(), BTreeSet::new());
    for (row, role) in TABLE.iter().filter_map(|row| Some((row, row.role?))) {
        for symbol in row.symbols() {
            let Some(types) = prototypes.get(&symbol) else {
                undeclared.insert(row.name);
                continue;
            };
            assert!(types.len() <= 11, "{symbol} has more arguments than the agent passes on");
            for (index, allowed) in arguments_read(role) {
                let fits = types.get(index).is_some_and(|ty| allowed.split(' ').any(|allowed| allowed == ty));
                assert!(fits, "argument {index} of {symbol}({types:?}) is not {allowed}");
            }
            let ignores_stream = matches!(role, Role::Copy(_, None) | Role::Launch(Launcher::Preset(None)));
            assert!(!ignores_stream || !types.iter().any(|ty| ty == STREAM), "{symbol} takes a stream");
        }
    }
    let since_13_2 = [
        "cuMemcpy3DWithAttributesAsync",
        "cuMemcpyWithAttributesAsync",
        "cuStreamBeginCaptureToCig",
        "cuStreamEndCaptureToCig",
    ];
    assert_eq!(undeclared, since_13_2.into());
}

#[test]
fn the_parameters_that_are_shown_have_the_types_in_the_headers() {
    let prototypes = prototypes();
    let listed: Vec<_> =
        TABLE.iter().filter_map(|row| Some((row.symbols().next()?, cuda_calls::parameters(row.name)?))).collect();
    assert!(listed.iter().any(|(symbol, _)| symbol == "cudaMemcpyAsync"));
    for (symbol, parameters) in listed {
        let types = &prototypes[&symbol];
        let fits = |(parameter, ty): (&Parameter, &String)| match parameter {
            Parameter::Pointer(_) => ty.ends_with('*') || ty.starts_with("CU") || ty.starts_with("cuda"),
            Parameter::Text(_) => ty == "char*",
            Parameter::Size(_) => ty == SIZE,
            Parameter::Int(_) => ty == "int",
            Parameter::Unsigned(_) => ty == "unsignedint",
            Parameter::Dim3(_) => ty == "dim3",
            Parameter::CopyKind(_) => ty == "enumcudaMemcpyKind",
        };
        let is_right = parameters.len() == types.len() && parameters.iter().zip(types).all(fits);
        assert!(is_right, "{symbol} takes {types:?}, not {parameters:?}");
    }
}

/// Each export that fits one of the patterns in `wanted` must be followed, or fit one of the `exceptions`.
#[track_caller]
fn assert_followed(followed: &[String], wanted: &str, exceptions: &[&str]) {
    let fits = |patterns: &str, name: &str| patterns.split(' ').any(|pattern| WildMatch::new(pattern).matches(name));
    let exports = exports();
    let unknown: Vec<_> = followed.iter().filter(|name| !exports.contains(*name)).collect();
    assert!(unknown.is_empty(), "the driver has no {unknown:?}");
    let left: Vec<_> = exports.iter().filter(|name| fits(wanted, name) && !followed.contains(name)).collect();
    let is_excepted = |name: &str| fits(NARROW, name) || exceptions.iter().any(|patterns| fits(patterns, name));
    let missed: Vec<_> = left.iter().filter(|name| !is_excepted(name)).collect();
    assert!(missed.is_empty(), "{missed:?} are not followed");
    for pattern in exceptions.iter().flat_map(|patterns| patterns.split(' ')) {
        assert!(left.iter().any(|name| fits(pattern, name)), "{pattern} needs no exception");
    }
}

#[test]
fn the_agent_intercepts_each_allocation_copy_launch_and_context_destruction() {
    let functions = FUNCTIONS.iter().filter(|function| function.purpose != Purpose::Calling);
    assert_followed(
        &functions.map(|function| function.symbol()).collect::<Vec<_>>(),
        "cuMem*Alloc* cuMemFree* cuMemHostRegister* cuArray*Create* *Memcpy* *Memset* *Launch* cuGraphAddNode* \
         cuGraphNodeSetParams* cuGraphExec*Set*Params* cuGraphInstantiate* cuGraphExecUpdate* *BeginCapture* *EndCapture* *CtxDestroy* *CtxRelease* *CtxReset* cuCtxDetach",
        &[
            // These only tell something, or touch no buffer.
            "*GetAllocation* cuMemRetainAllocationHandle *GetParams cuLaunchHostFunc* cuCtxResetPersistingL2Cache",
            // These nodes are no kernels, and touch no buffer.
            "cuGraphExecBatchMemOp* cuGraphExecExternal* cuGraphExecHost*",
            // An array has no redzone, so the driver's own check holds.
            "cuMemcpyAtoA*",
            // It does not tell whether it has ended the context. It has been deprecated since CUDA 4.
            "cuCtxDetach",
        ],
    );
}

#[test]
fn each_function_that_unmaps_memory_or_loads_code_is_trapped() {
    assert_followed(
        &[CallGroup::Frees, CallGroup::Loads].map(CallGroup::functions).concat(),
        "*Free* *Destroy* *Release* *Reset* *Unmap* *Unload* *Close* *Unregister* *Unbind* cuCtxDetach *Trim* \
         cuGraphAddNode* cuGraphAddMemAllocNode cuModuleLoad* cuLibraryLoad*",
        &[
            // What these end is not memory that a kernel's pointer can reach.
            "cuEventDestroy* cuStreamDestroy* cuLinkDestroy cu*ObjectDestroy cuTexRefDestroy cuDestroyExternalSemaphore",
            "cu*UserObject* cuGraphDestroyNode cuCtxResetPersistingL2Cache cuDeviceUnregister* cuLogsUnregister*",
            // The memory has been unmapped before, or stays mapped.
            "cuMemRelease cuMemAddressFree",
            // A stream or a graph has been told to free it, and from then on probes are told of no ranges that last.
            "cuMemPoolDestroy cuMemPoolTrimTo cuDeviceGraphMemTrim cuGraph*MemFreeNode* cuGraphDestroy cuGraphExecDestroy",
            // OpenGL's own functions have been deprecated since CUDA 3.
            "cuGL*",
        ],
    );
}
