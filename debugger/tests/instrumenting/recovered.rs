//! PTX that is recovered from a cubin, compared with what the cubin was compiled from.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use cudap_debugger::breakpoints::Breakpoints;
use cudap_debugger::ids::{ImageAddr, SiteId};
use cudap_debugger::image::fatbin::{self, Entry, EntryKind};
use cudap_debugger::image::{HostImage, unpack};
use cudap_debugger::instrument::passes::memcheck::MemcheckConfig;
use cudap_debugger::instrument::{Instrumenter, Ptxas, RecoverError, Skip, Source, Variant};
use cudap_debugger::symbols::Symbols;
use cudap_debugger::task::NoProgress;
use object::{Object, ObjectSection};

use crate::probes::{marked, plan, view, with_lines};
use crate::{ARCHITECTURES, fixture, plain, root, variant};

fn tool(name: &str) -> std::path::PathBuf {
    root().join("target/tools/cuda/bin").join(name)
}

/// The toolkit's, which has nvlink beside it.
fn ptxas() -> Ptxas {
    Ptxas::new(Some(tool("ptxas")), None)
}

fn checking() -> Instrumenter {
    let mut instrumenter = Instrumenter::new(ptxas());
    instrumenter.set_memory_checks(MemcheckConfig::ALL, false);
    instrumenter
}

/// The entries of a fatbin, or of the largest module of a program.
fn forms(name: &str) -> Vec<Entry> {
    let Some(program) = HostImage::open(&root().join("target/fixtures").join(name)) else {
        return fatbin::forms(&fixture(name).into());
    };
    fatbin::containers(&program.section(".nv_fatbin")).into_iter().max_by_key(|forms| forms[0].size()).unwrap()
}

fn cubin(name: &str) -> Bytes {
    forms(name).iter().find(|form| form.kind == EntryKind::Cubin).unwrap().unpack().unwrap()
}

fn recover(cubin: &Bytes) -> Result<Arc<Source>, Skip> {
    let forms = fatbin::forms(cubin);
    Source::read(&forms, forms[0].arch, &[], &ptxas(), &NoProgress).map(Arc::new)
}

fn compiled(source: &Source) -> Arc<Symbols> {
    let (text, options) = source.input();
    Symbols::parse(ptxas().compile(text, options, &NoProgress).unwrap()).unwrap().into()
}

/// What a user sees at an instruction, with the type and the place in the PTX of each variable.
fn seen(symbols: &Arc<Symbols>, at: ImageAddr) -> Vec<String> {
    let frames = symbols.inline_frames(at).into_iter().enumerate().flat_map(|(depth, frame)| {
        let variables = symbols.frame_variables(at, depth).into_iter();
        let variables = variables.map(|it| format!("{} {} {:?}", it.ty.name, it.name, it.ptx_location(symbols, at)));
        variables.chain([format!("{} {:?}", frame.function, frame.source)])
    });
    frames.collect()
}

/// Asserts that each function of `old` has the same lines and variables in `new`, and with `same_code` the same bytes.
fn assert_same(old: &Arc<Symbols>, new: &Arc<Symbols>, same_code: bool, name: &str) {
    let starts_section = |it: &&cudap_debugger::image::FunctionSymbol| it.range.start.offset() == 0;
    assert!(old.cubin().functions().iter().any(|it| old.lines().line_at(it.range.start).is_some()), "{name}");
    for function in old.cubin().functions().iter().filter(starts_section) {
        let twin = new.cubin().functions().iter().find(|it| it.name == function.name).expect(&function.name);
        let (start, twin) = (function.range.start, twin.range.start);
        let (code, new_code) = (old.cubin().code(start.section()), new.cubin().code(twin.section()));
        assert!(code.len() == new_code.len() && (code == new_code || !same_code), "{name}: {}", function.name);
        for offset in (0..code.len() as u64).step_by(16 * (code.len() / 4096 + 1)) {
            let place = format!("{name}: {}+{offset:#x}", function.name);
            assert_eq!(seen(old, start.plus(offset)), seen(new, twin.plus(offset)), "{place}");
        }
    }
    let globals = |symbols: &Symbols| BTreeSet::from_iter(symbols.global_variables().iter().map(|it| it.name.clone()));
    assert_eq!(globals(old), globals(new), "{name}");
}

fn assert_compiles_to_itself(cubin: &Bytes, name: &str) {
    let source = recover(cubin).expect(name);
    assert_same(&Symbols::parse(cubin.clone()).unwrap().into(), &compiled(&source), true, name);
}

#[test]
fn it_compiles_to_the_same_code_lines_and_variables() {
    let builds = |arch| [format!("values_{arch}.fatbin"), format!("wide_grid_{arch}_optimised.fatbin")];
    let others = ["captures.fatbin", "register_roles.fatbin", "strays_no_ptx", "sound_optimised.fatbin"];
    for name in ARCHITECTURES.into_iter().flat_map(builds).chain(others.map(String::from)) {
        assert_compiles_to_itself(&cubin(&name), &name);
    }
}

#[test]
fn linked_units_compile_to_the_same_as_one_module() {
    for name in ["units", "search_rdc", "control_rdc", "linked"] {
        assert_compiles_to_itself(&cubin(name), name);
    }
}

#[test]
fn variables_keep_their_initial_values() {
    let data = |cubin: &[u8], name| {
        object::File::parse(cubin).unwrap().section_by_name(name).unwrap().data().unwrap().to_vec()
    };
    let old = cubin("values_90.fatbin");
    let new = compiled(&recover(&old).unwrap());
    for section in [".nv.global.init", ".nv.constant3"] {
        assert_eq!(data(&old, section), data(new.cubin().bytes(), section), "{section}");
    }
    // Each unit has a string that is called `$str`.
    let strings = data(compiled(&recover(&cubin("units")).unwrap()).cubin().bytes(), ".nv.global.init");
    assert!(["first\n\0", "the second\n\0"].iter().all(|it| String::from_utf8_lossy(&strings).contains(it)));
}

/// What is seen at the stop of each probe.
fn stops(variant: &Variant) -> Vec<Vec<String>> {
    let new = Arc::new(Symbols::parse(variant.bind(&vec![1 << 40; variant.imports().len()]).unwrap()).unwrap());
    let probes = (0..).map(SiteId).take_while(|probe| plan(variant).instruction_of(*probe).is_some());
    probes.flat_map(|probe| new.site_stops(probe).map(|at| view(&new, at)).collect::<Vec<_>>()).collect()
}

#[test]
fn probes_go_where_they_do_with_the_embedded_ptx() {
    for (name, file) in [
        ("values_90.fatbin", "values.cu"),
        ("search_120.fatbin", "search.cuh"),
        ("wide_grid_90_optimised.fatbin", "wide_grid.cu"),
        ("rare_90_optimised.fatbin", "rare.cu"),
        ("split.fatbin", "split.cu"),
    ] {
        let lines: Vec<_> = (1..60).map(|line| (line, Some("$lane == 3"))).collect();
        let [embedded, recovered] = [fixture(name), cubin(name).into()].map(|code| {
            let variant = variant(plain(), with_lines(file, &lines), code, forms(name)[0].arch).expect(name);
            let sites: Vec<_> = (0..).map_while(|probe| plan(&variant).instruction_of(SiteId(probe))).collect();
            let is_entry = |at: &ImageAddr| variant.source.symbols.cubin().function_at(*at).unwrap().range.start == *at;
            // In optimised code, the line of a function's name may be in no table.
            let seen = sites.iter().zip(stops(&variant)).map(|(site, seen)| (!is_entry(site)).then_some(seen));
            (seen.collect::<Vec<_>>(), sites)
        });
        assert!(embedded.1.len() > 4, "{name}");
        assert_eq!(recovered, embedded, "{name}");
    }
}

#[test]
fn checks_are_those_of_the_embedded_ptx() {
    for name in ["strays.fatbin", "strays_optimised.fatbin"] {
        let [embedded, recovered] = [fixture(name), cubin(name).into()].map(|code| {
            let variant = variant(checking(), Breakpoints::default(), code, 90).unwrap();
            let new = Symbols::parse(variant.cubin.clone()).unwrap();
            let kernels = new.cubin().functions().iter().filter(|it| it.is_kernel);
            Vec::from_iter(kernels.map(|it| (it.name.clone(), new.cubin().code(it.range.start.section()).to_vec())))
        });
        assert!(embedded.len() > 10 && recovered == embedded, "{name}");
    }
}

#[test]
fn linked_modules_take_probes_and_checks() {
    for (name, file, mark, condition) in [
        ("units", "units.cuh", "tripled", "value == 9"),
        ("units", "units_other.cu", "wave", "height > count + own"),
        ("units_lineinfo", "units_other.cu", "product", "threadIdx.x == 3"),
        ("linked", "linked.cu", "pick", "index == 1"),
        ("linked_lineinfo", "linked.cu", "pick", "threadIdx.x == 1"),
        ("solver_rdc", "solver/coeff.cu", "harmonic", "mean != mean"),
    ] {
        let breakpoints = with_lines(file, &[(marked(file, mark), Some(condition))]);
        let variant = variant(checking(), breakpoints, cubin(name).into(), 90).expect(name);
        let site = plan(&variant).instruction_of(SiteId(0)).expect(name);
        assert_eq!(stops(&variant), [view(&variant.source.symbols, site)], "{name}");
        assert!(!variant.may_round_differently, "{name}");
        let (old, new) = (variant.source.symbols.cubin(), Symbols::parse(variant.cubin.clone()).unwrap());
        assert!(new.injected_routine_code().any(|at| new.is_injected_trap(at)), "{name}");
        let mut kernels = old.functions().iter().filter(|it| it.is_kernel);
        assert!(kernels.all(|kernel| new.cubin().kernel_named(&kernel.name).is_some()), "{name}");
    }
}

#[test]
fn one_kernel_is_taken_out_of_a_recovered_module() {
    for (name, kernel, file, mark) in [
        ("units", "_Z5firstPdf", "units_other.cu", "wave"),
        ("units_lineinfo", "_Z5firstPdf", "units_other.cu", "product"),
        ("linked", "child", "linked.cu", "pick"),
        ("linked_lineinfo", "child", "linked.cu", "pick"),
        ("solver_rdc", "stencil", "solver/kernels.cu", "store"),
    ] {
        let source = recover(&cubin(name)).unwrap();
        let kernel = source.kernels().find(|own| own.contains(kernel));
        let breakpoints = with_lines(file, &[(marked(file, mark), Some("threadIdx.x == 3"))]);
        let variant = breakpoints.variant_of(&source, Some(kernel.unwrap()), &plain()).expect(name).expect(name);
        let site = plan(&variant).instruction_of(SiteId(0)).expect(name);
        assert_eq!(stops(&variant), [view(&source.symbols, site)], "{name}");
        let new = Symbols::parse(variant.cubin.clone()).unwrap();
        assert_eq!(new.cubin().functions().iter().filter(|it| it.is_kernel).count(), 1, "{name}");
    }
}

#[test]
fn the_drivers_relocated_copy_serves_too() {
    for name in ["values", "load_lineinfo", "numba", "stencil_sanitizer"] {
        let dump = unpack(&root().join(format!("fixtures/cores/{name}.nvcudmp.xz")), b"\x7fELF", &NoProgress).unwrap();
        let dump = object::File::parse(&*dump).unwrap();
        let images = dump.sections().filter(|section| section.name().unwrap().starts_with(".cudbg.relfimg"));
        let images = images.map(|section| Bytes::copy_from_slice(section.data().unwrap()));
        let image = images.filter(|image| fatbin::forms(image)[0].has_lines()).max_by_key(Bytes::len).unwrap();
        assert_same(&Symbols::parse(image.clone()).unwrap().into(), &compiled(&recover(&image).unwrap()), false, name);
    }
}

/// PTX for sm_90 with one source file, and a `.loc` in the place of each `@`.
fn ptx(code: &str) -> String {
    let file = if code.contains('@') { ".file 1 \"a.cu\"" } else { "" };
    format!(".version 8.0\n.target sm_90\n.address_size 64\n{}\n{file}\n", code.replace('@', "\n.loc 1 1 1\n"))
}

/// Compiles each unit with its options. Several are linked.
fn build(units: &[(&str, &str)]) -> Bytes {
    let folder = tempfile::tempdir().unwrap();
    let run = |name, arguments: String| {
        let mut command = Command::new(tool(name));
        assert!(
            command
                .current_dir(&folder)
                .arg("-arch=sm_90")
                .args(arguments.split_whitespace())
                .status()
                .unwrap()
                .success()
        );
    };
    let objects = units.iter().enumerate().map(|(index, (code, options))| {
        std::fs::write(folder.path().join("unit.ptx"), ptx(code)).unwrap();
        run("ptxas", format!("{options} unit.ptx -o {index}.cubin"));
        format!("{index}.cubin ")
    });
    let objects: String = objects.collect();
    if units.len() > 1 {
        run("nvlink", format!("{objects} -o linked.cubin"));
    }
    std::fs::read(folder.path().join(if units.len() > 1 { "linked.cubin" } else { "0.cubin" })).unwrap().into()
}

const PRODUCT: &str = ".visible .entry k(.param .u64 p)\n{\n.reg .f32 %f<5>;\n.reg .b64 %a;@ld.param.u64 %a, [p];\n\
    ld.global.v2.f32 {%f0, %f1}, [%a];\nmul.f32 %f2, %f0, %f1;\nadd.f32 %f3, %f2, %f0;\nst.global.f32 [%a], %f3;\nret;\n}";

#[test]
fn fusion_is_as_it_was_even_where_the_cubin_records_no_options() {
    for options in ["-lineinfo", "-lineinfo -fmad=false"] {
        let mut cubin = build(&[(PRODUCT, options)]).to_vec();
        assert_compiles_to_itself(&cubin.clone().into(), options);
        // CUDA 12 writes no such note.
        let note = cubin.windows(6).position(|name| name == b"tkinfo").unwrap();
        cubin[note] = b'_';
        assert_compiles_to_itself(&cubin.into(), options);
    }
}

const LINKABLE: &str = "-c -lineinfo";

fn caller(name: &str) -> String {
    format!(".visible .entry {name}()\n{{@call f;\nret;\n}}")
}

/// A function `f` that stores `value`.
fn callee(linkage: &str, value: u32) -> String {
    format!("{linkage} .func f()\n{{\n.reg .b64 %a;@mov.u64 %a, 8;\nst.global.u32 [%a], {value};\nret;\n}}\n")
}

#[test]
fn functions_of_the_same_name_are_those_that_the_linker_has_kept() {
    for (linkages, kept) in [([".weak", ".weak"], &[1][..]), ([".weak", ".visible"], &[2]), (["", ""], &[1, 2])] {
        let (one, other) = (callee(linkages[0], 1) + &caller("k"), callee(linkages[1], 2) + &caller("other"));
        let source = recover(&build(&[(&one, LINKABLE), (&other, LINKABLE)])).unwrap();
        let stored = [1, 2].into_iter().filter(|value| source.input().0.contains(&format!("[%a], {value};")));
        assert_eq!(Vec::from_iter(stored), kept, "{linkages:?}");
        assert_eq!(source.input().0.contains("call f$u1;"), kept.len() == 2);
        assert!(compiled(&source).cubin().kernel_named("other").is_some());
    }
}

#[test]
fn what_might_run_differently_is_refused() {
    let refusal = |units: &[(&str, &str)]| match recover(&build(units)) {
        Err(Skip::NotRecovered(error)) => error,
        other => panic!("{units:?} gave {:?}", other.err()),
    };
    let (user, defined) = (format!(".extern .func f();\n{}", caller("k")), callee(".visible", 1));
    assert!(recover(&build(&[(&user, LINKABLE), (&defined, LINKABLE)])).is_ok());
    let error = refusal(&[(&user, LINKABLE), (&defined.replace('@', "\n"), "-c")]);
    assert!(matches!(&error, RecoverError::PartWithoutLines(name) if name == "f"), "{error}");
    for options in ["-c -lineinfo -fmad=false", "-c -O1"] {
        let error = refusal(&[(&user, LINKABLE), (&defined, options)]);
        assert!(matches!(error, RecoverError::MixedOptions), "{error}");
    }

    let counter = |name: &str| {
        format!(".global .u32 counter;\n.visible .entry {name}()\n{{@st.global.u32 [counter], 1;\nret;\n}}")
    };
    let error = refusal(&[(&counter("k"), LINKABLE), (&counter("other"), LINKABLE)]);
    assert!(matches!(&error, RecoverError::Ambiguous(name) if name == "counter"), "{error}");

    let hidden = PRODUCT.replace("st.global.f32", ".loc 1 2 1 st.global.f32");
    assert!(matches!(refusal(&[(&hidden, "-lineinfo")]), RecoverError::Mismatch(_)));
    assert!(matches!(recover(&build(&[(&PRODUCT.replace('@', "\n"), "")])), Err(Skip::NoPtxWithLines)));
}
