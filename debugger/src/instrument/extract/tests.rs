//! Each kernel of a program, compiled alone, is held against the same kernel compiled with its module.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudap_ptx::StateSpace;

use super::Unshareable;
use crate::ids::ImageAddr;
use crate::image::{FunctionSymbol, HostImage, fatbin};
use crate::instrument::build::Rewritten;
use crate::instrument::output::Output;
use crate::instrument::pass::{Pass, PassConfig, Unit};
use crate::instrument::{Ptxas, Source, Variant};
use crate::symbols::{Activation, DebugLevel, NullThread, Symbols, Type, TypeKind};
use crate::task::NoProgress;

/// At how many of its rows a function's variables are compared.
const MAX_ROWS: usize = 64;

/// A pass that adds no code.
struct Idle;

impl Pass for Idle {
    fn rewrite(&self, _: &Unit, out: &mut Output) {
        out.declare_control_block("__cudap_idle_", 8);
    }
}

fn compile(source: &Arc<Source>, only: Option<&str>) -> (Variant, Arc<Symbols>) {
    let config = PassConfig { kernels: &|_| true, probes: &|_| Default::default(), only };
    let unit = Unit { source, config: &config, ptxas: &Ptxas::new(None, None), task: &NoProgress };
    let variant = Rewritten::new(&unit, &[&Idle]).unwrap().unwrap().compile(source.clone());
    let variant = variant.unwrap_or_else(|why| panic!("{only:?}: {why}"));
    let addresses: Vec<_> = (1..=variant.imports().len() as u64).map(|number| number << 36).collect();
    let symbols = Symbols::parse(variant.bind(&addresses).unwrap()).unwrap();
    (variant, symbols.into())
}

/// The instructions of a function, without the operand that may be an address or the place of one in a constant bank.
fn instructions(symbols: &Symbols, function: &FunctionSymbol) -> Vec<u128> {
    let (start, end) = (function.range.start, function.range.end);
    let code = &symbols.cubin().code(start.section())[start.offset() as usize..end.offset() as usize];
    code.as_chunks().0.iter().map(|word| u128::from_le_bytes(*word) & !(0xffff_ffff << 32)).collect()
}

fn shape(ty: &Type) -> String {
    let inner = if let TypeKind::Enum(_, members) = &ty.kind { format!("{members:?}") } else { String::new() };
    format!("{} {} {:?} {:?} {inner}", ty.name, ty.size, ty.member_names(), ty.target().map(|it| it.member_names()))
}

/// Each frame at an instruction with its line, and each variable with its type and whether it has a value.
fn view(symbols: &Arc<Symbols>, at: ImageAddr) -> Vec<String> {
    let call = Activation::new(symbols.clone(), at, None);
    let frames = symbols.inline_frames(at).into_iter().enumerate().flat_map(|(depth, frame)| {
        let variables = symbols.frame_variables(at, depth).into_iter().map(|it| {
            let is_missing = it.locate(&call, &NullThread).missing().is_some();
            format!("{} {} {:?} {is_missing}", it.name, shape(&it.ty), it.ptx_location(symbols, at))
        });
        let line = frame.source.map(|source| (source.file.path.clone(), source.line));
        variables.chain([format!("{} {line:?}", frame.function)])
    });
    frames.collect()
}

/// That for the first instruction of each row of a function's lines.
fn views(symbols: &Arc<Symbols>, function: &FunctionSymbol) -> Vec<Vec<String>> {
    let all = symbols.cubin().instructions(function.range.clone()).map(|(at, _)| at);
    let starts = all.filter(|at| symbols.lines().row_at(*at).is_some_and(|row| row.start == *at));
    let starts: Vec<_> = starts.collect();
    starts.iter().step_by(starts.len() / MAX_ROWS + 1).map(|at| view(symbols, *at)).collect()
}

/// Compares one function. Only one of a kernel that `has_constants` may have other instructions, and then in optimised
/// code its lines may be in another order.
fn compare(kernel: &str, own: &FunctionSymbol, [one, whole]: [&Arc<Symbols>; 2], has_constants: bool) {
    let (cubin, name) = (whole.cubin(), &own.name);
    let beside = cubin.functions_in_section(cubin.kernel_named(kernel).unwrap().range.start);
    let other = beside.chain(cubin.functions()).find(|it| it.name == *name).unwrap_or_else(|| panic!("{name} is new"));
    let is_same = instructions(one, own) == instructions(whole, other);
    assert!(is_same || has_constants, "{name} in {kernel} has other instructions");
    if is_same || whole.debug_level() == DebugLevel::Full {
        let [new, old] = [views(one, own), views(whole, other)];
        let first = new.iter().zip(&old).find(|(new, old)| new != old);
        assert!(first.is_none() && new.len() == old.len(), "{name} in {kernel}: {first:#?}");
    }
}

fn globals(symbols: &Symbols) -> Vec<(&str, String)> {
    symbols.global_variables().iter().map(|variable| (&*variable.name, shape(&variable.ty))).collect()
}

/// Compares each kernel of a program that can be extracted, and gives how many those are.
fn compare_program(path: &Path) -> usize {
    let (modules, mut count) = (fatbin::containers(&HostImage::open(path).unwrap().section(".nv_fatbin")), 0);
    let sources = modules.iter().filter_map(|it| Source::read(it, 90, &[], &Ptxas::new(None, None), &NoProgress).ok());
    for source in sources.map(Arc::new).filter(|source| source.kernels().next().is_some()) {
        let ((_, whole), mut compared) = (compile(&source, None), BTreeSet::new());
        for kernel in source.kernels().filter(|kernel| !source.needs_whole_module(Some(kernel))) {
            let (_, one) = compile(&source, Some(kernel));
            let extract = source.extract(kernel).unwrap();
            let mut constants = source.ptx.variables().iter().filter(|(_, space)| **space == StateSpace::Const);
            let is_named = |name: &str| extract.ptx.functions().iter().any(|it| extract.ptx.mentions(it, name));
            let has_constants = constants.any(|(name, _)| is_named(name));
            for function in one.cubin().functions().iter().filter(|it| compared.insert(it.name.clone())) {
                compare(kernel, function, [&one, &whole], has_constants);
            }
            assert_eq!(globals(&one), globals(&whole), "{kernel}");
            assert!(one.enumerators().eq(whole.enumerators()), "{kernel}");
            count += 1;
        }
    }
    count
}

#[test]
fn each_kernel_of_the_fixtures_is_the_same_alone() {
    for name in ["sharing", "sharing_lineinfo", "sound", "sound_lineinfo", "values", "search_rdc", "solver_native"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures").join(name);
        assert!(compare_program(&path) > 0, "{name}");
    }
}

#[test]
#[ignore = "takes minutes, and needs scripts/real-code"]
fn each_kernel_of_the_public_programs_is_the_same_alone() {
    let folder = PathBuf::from(std::env::var_os("CUDAP_REAL_CODE").expect("the folder of scripts/real-code"));
    for name in ["radixSortThrust", "reduction", "block_radix_sort", "basic_gemm", "matrixMul_clang", "babelstream"] {
        assert!(compare_program(&folder.join(name)) > 0, "{name}");
    }
}

#[test]
fn with_its_constants_in_place_an_extract_has_the_originals_instructions() {
    let code = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures/sharing_75_plain.fatbin"));
    let (forms, ptxas) = (fatbin::forms(&code.unwrap().into()), Ptxas::new(None, None));
    let source = Source::read(&forms, 90, &[], &ptxas, &NoProgress).unwrap();
    let extract = source.extract("mix").unwrap();
    let text = extract.with_constants(&source);
    assert_eq!(text.lines().count(), extract.ptx.line_count());
    let alone = Symbols::parse(ptxas.compile(&text, &source.options, &NoProgress).unwrap()).unwrap();
    let [new, old] = [&alone, &source.symbols].map(|it| instructions(it, it.cubin().kernel_named("mix").unwrap()));
    assert_eq!(new, old);
}

/// A module of PTX with these declarations, and a kernel `k` with this code.
fn written(declarations: &str, code: &str) -> Arc<Source> {
    let registers = ".reg .b32 %r<4>;\n.reg .b64 %rd<4>;\n.reg .f32 %f<4>;";
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declarations}\n.visible .entry k(.param .u64 out)\n{{\n{registers}\n\
         ld.param.u64 %rd0, [out];\n{code}\nst.global.u32 [%rd0], %r0;\nret;\n}}\n"
    );
    let forms = fatbin::forms(&text.into());
    Source::read(&forms, 90, &[], &Ptxas::new(None, None), &NoProgress).unwrap().into()
}

#[test]
fn what_another_module_cannot_share_is_refused() {
    let variable = |name: &str| Unshareable::Variable(name.into());
    let launch = ".extern .func (.param .b32 r) cnpGetLastError\n(\n)\n;";
    for (declarations, code, expected) in [
        (".global .texref image;", "txq.width.b32 %r0, [image];", variable("image")),
        (".global .u32 a, b;", "ld.global.u32 %r0, [b];", variable("a, b")),
        ("", ".global .u32 inner;\nld.global.u32 %r0, [inner];", variable("inner")),
        (".const .u32 c;", "mov.u32 %r1, c;\nld.const.u32 %r0, [%r1];", Unshareable::ConstantAddress),
        (
            ".const .u32 c;\n.global .u64 p = c;",
            "ld.global.u64 %rd1, [p];\nld.const.u32 %r0, [%rd1];",
            Unshareable::ConstantAddress,
        ),
        (
            launch,
            "{\n.param .b32 r;\ncall (r), cnpGetLastError, ();\n}",
            Unshareable::ExternalFunction("cnpGetLastError".into()),
        ),
    ] {
        assert_eq!(written(declarations, code).extract("k").err(), Some(expected), "{code}");
    }
}

#[test]
fn a_copy_that_starts_with_the_address_of_an_import_is_bound() {
    let declarations = ".const .u32 x[2];\n.global .u32 y;\n.global .u64 k$0[1] =\n{generic(x)+4};";
    let source = written(declarations, "ld.global.u64 %rd1, [k$0];\nld.u32 %r0, [%rd1];\nmov.u32 %r1, %tid.y;");
    let (variant, symbols) = compile(&source, Some("k"));
    assert_eq!(variant.imports(), ["x"]);
    let data = symbols.cubin().sections_named_like(".nv.global.init")[0];
    assert_eq!(data.first_chunk(), Some(&((1u64 << 36) + 4).to_le_bytes()));
    assert_eq!([3, 8].map(|offset| symbols.cubin().has_constant_at((1 << 36) + offset)), [true, false]);
}
