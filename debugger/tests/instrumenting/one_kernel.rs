//! Variants of one kernel, which share the variables of the loaded module.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudap_debugger::breakpoints::Breakpoints;
use cudap_debugger::ids::{ImageAddr, SiteId};
use cudap_debugger::image::{BindError, fatbin};
use cudap_debugger::instrument::{Ptxas, Skip, Source, Unshareable, Variant};
use cudap_debugger::symbols::{Activation, NullThread, Symbols};
use cudap_debugger::task::NoProgress;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::probes::{marked, plan, view, with_lines};
use crate::{checking, fixture, plain};

const DEBUG: &str = "sharing_75.fatbin";
const OPTIMISED: &str = "sharing_75_optimised.fatbin";
const NO_LINES: &str = "sharing_75_plain.fatbin";
/// The architectures on which a variant can use the variables of another module.
const SHARING: [u32; 2] = [75, 90];

fn source(name: &str, arch: u32) -> Arc<Source> {
    let forms = fatbin::forms(&fixture(name).into());
    Source::read(&forms, arch, &[], &Ptxas::new(None, None), &NoProgress).unwrap().into()
}

fn at_marks(marks: &[&str], condition: &str) -> Breakpoints {
    let lines: Vec<_> = marks.iter().map(|mark| (marked("sharing.cu", mark), Some(condition))).collect();
    with_lines("sharing.cu", &lines)
}

fn checked(source: &Arc<Source>, kernel: &str) -> Variant {
    Breakpoints::default().variant_of(source, Some(kernel), &checking()).unwrap().unwrap()
}

/// An address for each import. Both halves of each are like no other's.
fn addresses(variant: &Variant) -> Vec<u64> {
    (1..=variant.imports().len() as u64).map(|number| (0x7f00 + number) << 32 | number << 24).collect()
}

fn address_of(variant: &Variant, symbol: &str) -> u64 {
    addresses(variant)[variant.imports().iter().position(|import| import == symbol).expect(symbol)]
}

fn bound(variant: &Variant) -> Arc<Symbols> {
    Symbols::parse(variant.bind(&addresses(variant)).unwrap()).unwrap().into()
}

/// The section and the offset of each relocation, with the symbol that it names.
fn relocations(cubin: &[u8]) -> BTreeSet<(String, u64, String)> {
    let file = ElfFile64::<LittleEndian>::parse(cubin).unwrap();
    let mut all = BTreeSet::new();
    for section in file.sections() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let symbol = file.symbol_by_index(index).unwrap();
            all.insert((section.name().unwrap().into(), offset, symbol.name().unwrap().into()));
        }
    }
    all
}

#[test]
fn a_variant_has_one_kernel_and_only_its_probes() {
    for build in [DEBUG, OPTIMISED] {
        let (source, breakpoints) = (source(build, 90), at_marks(&["pick", "speak"], "threadIdx.x == 1"));
        let variant = breakpoints.variant_of(&source, Some("mix"), &plain()).unwrap().unwrap();
        let symbols = bound(&variant);
        let functions = symbols.cubin().functions();
        let kernels: Vec<_> = functions.iter().filter(|it| it.is_kernel).map(|it| &*it.name).collect();
        assert_eq!((variant.kernel.as_deref(), kernels), (Some("mix"), vec!["mix"]));
        assert!(functions.iter().all(|it| !it.name.contains("twice") && !it.name.contains("sinf")));
        let stop = symbols.site_stops(SiteId(0)).next().unwrap();
        assert!(symbols.cubin().function_at(stop).unwrap().name.contains("pick"));
        assert_eq!(plan(&variant).instruction_of(SiteId(1)), None);
        assert!(at_marks(&["speak"], "1").variant_of(&source, Some("mix"), &plain()).unwrap().is_none());
    }
}

#[test]
fn a_stop_shows_what_it_does_in_the_whole_module() {
    for (arch, build) in SHARING.into_iter().flat_map(|arch| [(arch, DEBUG), (arch, OPTIMISED)]) {
        let (source, condition) = (source(build, arch), if build == DEBUG { "table[1] > rate" } else { "$lane == 1" });
        let breakpoints = at_marks(&["pick", "read", "store"], condition);
        let [whole, one] = [None, Some("mix")].map(|only| {
            let symbols = bound(&breakpoints.variant_of(&source, only, &plain()).unwrap().unwrap());
            (0..3).map(|probe| view(&symbols, symbols.site_stops(SiteId(probe)).next().unwrap())).collect::<Vec<_>>()
        });
        assert_eq!(one, whole, "{build} for sm_{arch}");
    }
}

#[test]
fn binding_applies_each_relocation_of_an_import_and_keeps_the_rest() {
    for (arch, build) in SHARING.into_iter().flat_map(|arch| [DEBUG, OPTIMISED, NO_LINES].map(|it| (arch, it))) {
        let variant = checked(&source(build, arch), "mix");
        let cubin = variant.bind(&addresses(&variant)).unwrap();
        let (applied, kept): (BTreeSet<_>, _) =
            relocations(&variant.cubin).into_iter().partition(|(.., symbol)| variant.imports().contains(symbol));
        assert_eq!((relocations(&cubin), cubin.len()), (kept, variant.cubin.len()));
        assert!(applied.len() >= 11 && cubin.len() < 1 << 20, "{build} for sm_{arch}");
        let file = ElfFile64::<LittleEndian>::parse(&*cubin).unwrap();
        assert!(file.section_by_name(".nv.constant3").is_none());
        assert!(file.section_by_name(".nv.global").unwrap().size() < 1 << 16);
        for (section, offset, symbol) in applied {
            let data = &file.section_by_name(&section).unwrap().data().unwrap()[offset as usize..];
            let (word, address) = (u64::from_le_bytes(*data.first_chunk().unwrap()), address_of(&variant, &symbol));
            let halves = [address >> 32, address & 0xffff_ffff];
            let is_bound = if section.starts_with(".text") { halves.contains(&(word >> 32)) } else { word == address };
            assert!(is_bound, "{build} for sm_{arch} has {word:#x} for {symbol} in {section}");
        }
    }
}

#[test]
fn the_compilers_data_is_copied_and_the_programs_is_imported() {
    let source = source(OPTIMISED, 90);
    assert_eq!(checked(&source, "speak").imports(), ["launches"]);
    let mix = checked(&source, "mix");
    let expected =
        ["launches", "second", "large", "hidden", "unnamed", "templated", "rate", "table", "third", "managed", "calls"];
    assert!(expected.iter().all(|name| mix.imports().iter().any(|import| import.contains(name))));
    assert_eq!(mix.imports().len(), expected.len());
}

#[test]
fn each_global_is_shown_at_the_shared_address() {
    let source = source(DEBUG, 90);
    let variant = checked(&source, "speak");
    let symbols = bound(&variant);
    let names = |symbols: &Symbols| symbols.global_variables().iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(&symbols), names(&source.symbols));
    let (call, ranges) = (Activation::new(symbols.clone(), ImageAddr(0), None), symbols.cubin().variables());
    for (name, size) in [("launches", 4), ("large", 1 << 20), ("table", 16), ("managed", 4), ("spare", 8)] {
        let variable = symbols.global_variables().iter().find(|it| it.name == name).unwrap();
        let address = address_of(&variant, name);
        assert_eq!((variable.locate(&call, &NullThread).address().unwrap().offset, variable.ty.size), (address, size));
        assert!(ranges.contains(&(name.into(), address..address + size)));
    }
    assert_eq!(bound(&checked(&source, "mix")).type_named("Unused").map(|ty| ty.size), Some(8));
    assert_eq!(bound(&checked(&source, "mix")).enumerator("Gas").map(|(_, bits)| bits), Some(2));
}

#[test]
fn only_a_variable_that_the_code_names_has_to_be_found() {
    let variant = checked(&source(DEBUG, 90), "speak");
    let without = |symbol| {
        let missing = address_of(&variant, symbol);
        variant.bind(&addresses(&variant).into_iter().map(|it| if it == missing { 0 } else { it }).collect::<Vec<_>>())
    };
    assert_eq!(Symbols::parse(without("spare").unwrap()).unwrap().cubin().address_of("spare"), None);
    assert!(matches!(without("launches"), Err(Skip::NotBound(BindError::NotFound(symbol))) if symbol == "launches"));
    assert!(matches!(variant.bind(&[]), Err(Skip::NotBound(BindError::Count { given: 0, .. }))));
}

#[test]
fn some_kernels_need_the_whole_module() {
    for build in [DEBUG, OPTIMISED] {
        let source = source(build, 90);
        for (kernel, expected) in [
            ("construct", Unshareable::VirtualTable),
            ("choose", Unshareable::FunctionAddress),
            ("dispatch", Unshareable::IndirectCall),
            ("classify", Unshareable::ConstantAddress),
            ("absent", Unshareable::NoSuchKernel),
        ] {
            let built = Breakpoints::default().variant_of(&source, Some(kernel), &checking());
            assert!(
                matches!(&built, Err(Skip::NeedsWholeModule(why)) if *why == expected),
                "{kernel}: {:?}",
                built.err()
            );
            assert!(source.needs_whole_module(Some(kernel)));
        }
        assert_eq!([None, Some("mix"), Some("speak")].map(|it| source.needs_whole_module(it)), [true, false, false]);
    }
    assert!(!source("instrumented.fatbin", 90).needs_whole_module(None));
}

#[test]
fn from_sm_100_on_a_kernel_that_names_a_variable_needs_the_whole_module() {
    for arch in [100, 120] {
        let sharing = source(DEBUG, arch);
        let built = Breakpoints::default().variant_of(&sharing, Some("speak"), &checking());
        assert!(matches!(built, Err(Skip::NeedsWholeModule(Unshareable::SecondCopy(symbol))) if symbol == "launches"));
        assert!(sharing.needs_whole_module(Some("mix")));
    }
    assert!(!source("wide_grid_120.fatbin", 120).needs_whole_module(None));
}
