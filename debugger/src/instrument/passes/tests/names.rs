//! What a stop in a variant of one kernel, and its probes, can name.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::fake_gpu::FakeGpu;
use crate::backend::{Gpu, Warp};
use crate::expr::filter::{NameBinding, NameResolver};
use crate::ids::{ImageAddr, LaneMask, ModuleId, SiteId};
use crate::image::{HostImage, fatbin};
use crate::instrument::pass::PassConfig;
use crate::instrument::passes::conditions::ProbeScope;
use crate::instrument::{Instrumenter, Ptxas, Source, Variant};
use crate::task::NoProgress;
use crate::value::{Radix, display};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The toolkit's, which has nvlink beside it.
fn ptxas() -> Ptxas {
    Ptxas::new(Some(root().join("target/tools/cuda/bin/ptxas")), None)
}

/// The module of a program that has code of `file`.
fn source(program: &str, file: &str) -> Arc<Source> {
    let section = HostImage::open(&root().join("target/fixtures").join(program)).unwrap().section(".nv_fatbin");
    let read = |forms: Vec<_>| Source::read(&forms, 90, &[], &ptxas(), &NoProgress).ok();
    let mut all = fatbin::containers(&section).into_iter().filter_map(read);
    all.find(|source| source.symbols.lines().files().any(|own| own.path.ends_with(file))).unwrap().into()
}

fn marked(source: &Source, file: &str, mark: &str) -> ImageAddr {
    let text = std::fs::read_to_string(root().join("fixtures/programs").join(file)).unwrap();
    let line = text.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1;
    let rows = source.symbols.lines().rows_in(|own| own.path.ends_with(file));
    rows.filter(|(_, own)| *own == line).map(|(at, _)| at).min().unwrap()
}

/// The variant of the kernel whose symbol has `name` in it, with one probe.
fn probed(source: &Arc<Source>, name: &str, at: ImageAddr) -> Variant {
    let only = source.kernels().find(|kernel| kernel.contains(name));
    let config = PassConfig { kernels: &|_| true, probes: &|_| [((at, 0), None)].into(), only };
    Instrumenter::new(ptxas()).build_from(source, &config).unwrap().unwrap()
}

fn address_of_import(index: usize) -> u64 {
    (0x7f00 + index as u64) << 32
}

/// A GPU that stands at the probe of `variant`, and has loaded `others` too.
fn stopped(variant: &Variant, others: &[&Source]) -> FakeGpu<'static> {
    let cubin = variant.bind(&Vec::from_iter((0..variant.imports().len()).map(address_of_import))).unwrap();
    let stop = crate::symbols::Symbols::parse(cubin.clone()).unwrap().site_stops(SiteId(0)).next().unwrap();
    let others = others.iter().map(|source| Bytes::clone(source.symbols.cubin().bytes()));
    let warp = Warp { valid: LaneMask(1), active: LaneMask(1), ..Warp::default() };
    FakeGpu::new([cubin].into_iter().chain(others).collect(), stop, warp, [[1; 3].into(); 2])
}

/// Tells the loaded variant what it was made from, as the instrumenter does.
fn recognise(gpu: &FakeGpu, variant: &Variant) {
    gpu.modules()[&ModuleId(0)].symbols(gpu).unwrap().set_original(variant.original());
}

fn value(gpu: &FakeGpu, text: &str) -> Option<String> {
    let scope = gpu.scope();
    let found = scope.parse(text).and_then(|query| query.evaluate(&scope));
    found.ok().map(|found| display(&found.value, &found.scope, Radix::Decimal))
}

#[test]
fn a_name_of_several_units_means_the_variable_of_the_unit_that_asks() {
    let source = source("units", "units.cu");
    for (file, mark, unit) in [("units_other.cu", "wave", "_units_other_cu_"), ("units.cu", "first", "_units_cu_")] {
        let at = marked(&source, file, mark);
        let variant = probed(&source, "first", at);
        let gpu = stopped(&variant, &[]);
        recognise(&gpu, &variant);
        let own = variant.imports().iter().position(|symbol| symbol.contains(unit) && symbol.ends_with("own"));
        let count = variant.imports().iter().position(|symbol| symbol == "count");
        for (name, index) in [("own", own.unwrap()), ("count", count.unwrap())] {
            assert_eq!(value(&gpu, &format!("(size_t)&{name}")), Some(address_of_import(index).to_string()), "{name}");
            let binding = ProbeScope { source: &source, at, depth: 0 }.resolve(name);
            let names_it = |code: &str| code.contains(&format!(" {};", variant.imports()[index]));
            assert!(matches!(binding, Ok(NameBinding::At(_, code)) if names_it(&code)), "{name} in {file}");
        }
    }
    let from_nowhere = ["count", "own"].map(|name| source.symbols.globals_named(name, ImageAddr(0)).len());
    assert_eq!(from_nowhere, [1, 2]);
}

#[test]
fn functions_and_types_that_the_kernel_lacks_are_the_originals() {
    let (source, unrelated) = (source("solver", "kernels.cu"), source("sharing", "sharing.cu"));
    let variant = probed(&source, "pack", marked(&source, "solver/kernels.cu", "half"));
    let expressions = ["harmonic(1, 2) == 4 / 3.0", "sizeof(Poisson<double>) == 24"];
    assert_eq!(expressions.map(|text| value(&stopped(&variant, &[&unrelated]), text)), [None, None]);
    for is_dump in [true, false] {
        let gpu = stopped(&variant, &[&unrelated, &source]);
        if !is_dump {
            recognise(&gpu, &variant);
        }
        assert_eq!(expressions.map(|text| value(&gpu, text).unwrap()), ["true"; 2]);
    }
}
