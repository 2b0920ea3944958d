//! Probes and access checks are assembled by ptxas for each family of architectures, and the result is read back.

mod access_checks;
mod checks;
mod kept_variables;
mod one_kernel;
mod own_code;
mod probes;
mod recording;
mod recovered;
mod snapshots;
mod split_lines;
mod targets;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use cudap_debugger::breakpoints::{Breakpoints, TrackedImage};
use cudap_debugger::instrument::passes::memcheck::MemcheckConfig;
use cudap_debugger::instrument::{Instrumenter, ModuleImage, Ptxas, Variant};
use cudap_debugger::symbols::Symbols;
use cudap_debugger::task::NoProgress;

const ARCHITECTURES: [u32; 3] = [75, 90, 120];

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(root().join("target/fixtures").join(name)).unwrap()
}

/// One with no cache and no checks.
fn plain() -> Instrumenter {
    Instrumenter::new(Ptxas::new(None, None))
}

/// The same with the memory checker.
fn checking() -> Instrumenter {
    let mut instrumenter = plain();
    instrumenter.set_memory_checks(MemcheckConfig::ALL, false);
    instrumenter
}

/// What cudap would load in the place of `code`, if anything.
fn variant(
    mut instrumenter: Instrumenter,
    mut breakpoints: Breakpoints,
    code: Vec<u8>,
    arch: u32,
) -> Option<Rc<Variant>> {
    breakpoints.set_architectures(vec![arch]);
    let module = TrackedImage::new(ModuleImage::new(Some(code.into()), Some(Vec::new())));
    breakpoints.variant_for(&module, &mut instrumenter, &NoProgress).unwrap()
}

/// A fatbin as cudap would load it.
fn loaded(
    instrumenter: Instrumenter,
    breakpoints: Breakpoints,
    fatbin: &str,
    arch: u32,
) -> (Rc<Variant>, Arc<Symbols>) {
    let variant = variant(instrumenter, breakpoints, fixture(fatbin), arch).expect(fatbin);
    let symbols = Symbols::parse(variant.cubin.clone()).unwrap();
    assert_eq!(symbols.cubin().arch(), arch);
    (variant, symbols.into())
}
