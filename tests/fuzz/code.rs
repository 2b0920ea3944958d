//! The GPU's code: fatbins, cubins with all their tables, and PTX.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use cudap_debugger::breakpoints::{Breakpoints, Group, Request, Rule, TrackedImage};
use cudap_debugger::ids::{Address, ImageAddr, Register};
use cudap_debugger::image::HostImage;
use cudap_debugger::image::fatbin::{self, EntryKind};
use cudap_debugger::instrument::passes::memcheck::MemcheckConfig;
use cudap_debugger::instrument::{Instrumenter, ModuleImage, Ptxas, PtxasError, Skip, Source};
use cudap_debugger::symbols::names::NamePattern;
use cudap_debugger::symbols::{Activation, Symbols, ThreadContext, Unavailable};
use cudap_debugger::task::NoProgress;
use cudap_debugger::value::{Parts, Radix, Value, display};
use cudap_ptx::analysis::{Access, CallGraph, ControlFlow, InlineStacks, Outline, Provenance};
use cudap_ptx::{Module, Rewriter, StateSpace};
use cudap_test_support::{Random, paths};

use crate::damage::{self, pick};
use crate::elf::{self, Layout};
use crate::rounds::rounds;

/// A thread that has this byte everywhere, so that no pointer is null and no list ends.
pub struct Filled(pub u8);

impl ThreadContext for Filled {
    fn register(&self, _: Register) -> Result<u32, Unavailable> {
        Ok(u32::from_le_bytes([self.0; 4]))
    }

    fn read(&self, _: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        buffer.fill(self.0);
        Ok(())
    }

    fn resolve(&self, address: Address) -> Address {
        address
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        Some(address.offset)
    }
}

/// Shows a value, and opens it `depth` levels down.
pub fn show(value: &Value, thread: &dyn ThreadContext, depth: u32) {
    display(value, thread, Radix::Decimal);
    let parts = match (depth > 0).then(|| value.parts(thread)) {
        Some(Parts::Named(parts)) => parts.into_iter().take(6).map(|(_, part)| part).collect(),
        Some(Parts::Indexed(array, length)) => Vec::from_iter(array.element(length.saturating_sub(1))),
        _ => Vec::new(),
    };
    parts.iter().for_each(|part| show(part, thread, depth - 1));
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(paths::program(name)).unwrap()
}

/// The cubin and the PTX of a fatbin.
pub fn unpacked(name: &str) -> [Vec<u8>; 2] {
    let forms = fatbin::forms(&fixture(name).into());
    [EntryKind::Cubin, EntryKind::Ptx]
        .map(|kind| forms.iter().find(|form| form.kind == kind).unwrap().unpack().unwrap().into())
}

/// Asks of a cubin what a stop and a step do, at some of its instructions.
fn question(random: &mut Random, symbols: &Arc<Symbols>) {
    let (cubin, thread) = (symbols.cubin(), Filled(*pick(random, &[0, 1, 0xff])));
    let all: Vec<_> = cubin.functions().iter().flat_map(|it| cubin.instructions(it.range.clone())).collect();
    for function in cubin.functions() {
        let entry = function.range.start;
        _ = (symbols.body_start(entry), symbols.loop_points(entry), symbols.may_run_deep(entry));
        _ = (cubin.register_count(entry), cubin.parameters(entry.section()));
    }
    let mut callee = None;
    for _ in 0..all.len().min(8) {
        let at = pick(random, &all).0;
        _ = (symbols.is_join(at), symbols.predecessors(at), cubin.barrier_before(at), cubin.patch(at));
        _ = (symbols.loop_at(at).map(|body| symbols.is_spin_loop(&body)), symbols.past_injected(at, true));
        let call = Rc::new(Activation::new(symbols.clone(), at, callee.take().filter(|_| random.below(2) == 0)));
        for variable in (0..symbols.inline_frames(at).len()).flat_map(|depth| symbols.frame_variables(at, depth)) {
            show(&Value::of(&variable, &call, &thread), &thread, 2);
            variable.ptx_location(symbols, at);
        }
        callee = Some(call);
    }
    let call = Activation::new(symbols.clone(), ImageAddr(0), None);
    symbols.global_variables().iter().for_each(|it| show(&Value::of(it, &call, &thread), &thread, 1));
    _ = (cubin.variables(), cubin.linked_word(8), symbols.type_named("Particle"), symbols.enumerator("Gas"));
}

/// A fatbin for sm_90 with a cubin and its PTX.
fn fatbin_of(cubin: &[u8], ptx: &[u8]) -> Vec<u8> {
    const HEADER: usize = 16;
    let (mut bytes, mut entry) = (fatbin::wrap(cubin, 90).to_vec(), fatbin::wrap(ptx, 90)[HEADER..].to_vec());
    // Its first field is its kind.
    entry[0] = 1;
    bytes.extend(entry);
    let size = (bytes.len() - HEADER) as u64;
    bytes[8..HEADER].copy_from_slice(&size.to_le_bytes());
    bytes
}

/// Loads code as a program does, with breakpoints in `file` and perhaps the memory checker. All that would go to ptxas
/// is written, and nothing is compiled.
fn load(random: &mut Random, code: Vec<u8>, ptx: Option<Vec<u8>>, file: PathBuf) -> bool {
    let mut breakpoints = Breakpoints::default();
    let mut instrumenter = Instrumenter::new(Ptxas::new(Some("true".into()), None));
    if random.below(2) == 0 {
        instrumenter.set_memory_checks(MemcheckConfig::ALL, true);
    }
    breakpoints.set_architectures(vec![90]);
    let rule = || Rule::new(Some("threadIdx.x == 3".into()), None, None);
    let lines = (0..4).map(|_| (Request::Line { path: file.clone(), line: 5 + random.below(45) as u32 }, rule()));
    breakpoints.replace(&Group::File(file.clone()), lines.collect(), &NoProgress);
    let functions = ["scale", "pick"].map(|name| (Request::Function(NamePattern::new(name)), rule()));
    breakpoints.replace(&Group::Functions, functions.into(), &NoProgress);
    let code = ptx.map_or_else(|| code.clone(), |ptx| fatbin_of(&code, &ptx)).into();
    let read = Source::read(&fatbin::forms(&code), 90, &[], &Ptxas::new(Some("true".into()), None), &NoProgress);
    if let Ok(source) = read.map(Arc::new) {
        let kernels: Vec<_> = source.kernels().chain(["absent"]).collect();
        let kernel = *pick(random, &kernels);
        let built = breakpoints.variant_of(&source, Some(kernel), &instrumenter);
        assert!(!source.needs_whole_module(Some(kernel)) || matches!(built, Err(Skip::NeedsWholeModule(_))));
    }
    let module = TrackedImage::new(ModuleImage::new(Some(code), Some(Vec::new())));
    breakpoints.may_hit_in(Some(&module), Some("_Z5scalePKfPfi"));
    let variant = breakpoints.variant_for(&module, &mut instrumenter, &NoProgress);
    variant.is_err_and(|error| matches!(error.why, Skip::Ptxas(PtxasError::TemporaryFolder(_))))
}

/// The source that a cubin was built from.
fn source_of(cubin: &[u8]) -> PathBuf {
    let symbols = Symbols::parse(cubin.to_vec().into()).unwrap();
    let mut paths = symbols.lines().files().map(|file| file.path.clone());
    paths.find(|path| path.extension().is_some_and(|it| it == "cu")).unwrap()
}

#[test]
fn fatbins() {
    rounds(200, |_| {
        let section = |name| HostImage::open(&paths::program(name)).unwrap().section(".nv_fatbin").to_vec();
        let all = [section("wide_grid_lz4"), section("wide_grid"), fixture("wide_grid_90_optimised.fatbin")];
        move |random| {
            let mut bytes = pick(random, &all).clone();
            // The headers of a container and of its entries, which say where the next one is.
            let (mut headers, mut at) = (Vec::new(), 0);
            while at + 64 < bytes.len() {
                let field = |offset, size| damage::read(&bytes, at + offset, size) as usize;
                let (size, payload) = if field(0, 4) == 0xba55_ed50 { (16, 0) } else { (field(4, 4), field(8, 8)) };
                headers.extend([at..at + size, at..at + size, at + size..at + size + payload]);
                at += (size + payload).max(8);
            }
            let part = pick(random, &headers).clone();
            damage::fields(random, &mut bytes[part]);
            bytes.truncate(if random.below(8) == 0 { random.below(bytes.len()) } else { usize::MAX });
            let (code, mut is_read) = (bytes.into(), false);
            for entry in fatbin::containers(&code).into_iter().flatten().chain(fatbin::forms(&code)) {
                _ = (entry.has_lines(), entry.options(), entry.runs_on(90), fatbin::container_size(&code));
                let Ok(content) = entry.unpack() else { continue };
                assert!(content.len() as u64 <= entry.size());
                is_read |= !Module::parse(content.clone()).functions().is_empty() || Symbols::parse(content).is_ok();
            }
            is_read
        }
    });
}

#[test]
fn cubins() {
    rounds(24, |_| {
        let names = ["values_90", "wide_grid_90", "wide_grid_90_optimised", "search_90", "values_120", "wide_grid_75"];
        let all = names.map(|name| unpacked(&format!("{name}.fatbin")));
        let all = all.map(|[cubin, ptx]| (Layout::of(&cubin, |_| true), source_of(&cubin), cubin, ptx));
        move |random| {
            let (layout, source, cubin, ptx) = pick(random, &all);
            let mut cubin = cubin.clone();
            layout.damage(random, &mut cubin);
            let Ok(symbols) = Symbols::parse(cubin.clone().into()) else { return false };
            question(random, &symbols.into());
            let ptx = (random.below(4) == 0).then(|| ptx.clone());
            load(random, cubin, ptx, source.clone());
            true
        }
    });
}

#[test]
fn recovering_ptx() {
    rounds(150, |_| {
        let linked = |name| {
            let forms = fatbin::containers(&HostImage::open(&paths::program(name)).unwrap().section(".nv_fatbin"));
            forms[0][0].unpack().unwrap().to_vec()
        };
        let whole = |name| unpacked(name)[0].clone();
        let all = [linked("units"), linked("units_lineinfo"), whole("values_120.fatbin"), whole("split.fatbin")];
        let is_read = |it: &elf::Section| ["debug", "note", "symtab"].iter().any(|word| it.name.contains(word));
        let all = all.map(|cubin| {
            let listings = elf::sections(&cubin).into_iter().filter(|it| it.name.starts_with(".nv_debug_ptx_txt"));
            (Layout::of(&cubin, is_read), listings.map(|it| it.data).collect::<Vec<_>>(), cubin)
        });
        move |random| {
            let (layout, listings, cubin) = pick(random, &all);
            let (mut cubin, listing) = (cubin.clone(), pick(random, listings).clone());
            if random.below(2) == 0 {
                layout.damage(random, &mut cubin);
            } else {
                let text = String::from_utf8(cubin[listing.clone()].into()).unwrap();
                let original: Vec<_> = text.split('\0').map(String::from).collect();
                let written: Vec<_> = (0..original.len()).filter(|line| !original[*line].is_empty()).collect();
                let mut lines = original.clone();
                for _ in 0..1 << random.below(6) {
                    let (at, other) = (*pick(random, &written), *pick(random, &written));
                    lines[at] = damage::text(random, &lines[at], &original[other]);
                }
                let mut text = lines.join("\0").into_bytes();
                text.resize(listing.len(), 0);
                cubin[listing].copy_from_slice(&text);
            }
            let forms = fatbin::forms(&cubin.into());
            let arch = forms.first().map_or(90, |form| form.arch);
            Source::read(&forms, arch, &[], &Ptxas::new(Some("true".into()), None), &NoProgress).is_ok()
        }
    });
}

/// A cubin that takes any PTX for its own, and the lines of the PTX that it has.
fn without_listing(name: &str) -> (Vec<u8>, Vec<String>) {
    let [mut cubin, ptx] = unpacked(name);
    // PTX is used only if it is like the copy that its cubin has, and an empty line there is like any.
    let copy = elf::sections(&cubin).into_iter().find(|section| section.name == ".nv_debug_ptx_txt");
    cubin[copy.unwrap().data].fill(0);
    // Most of the text is the bytes of its debug information, which are passed over.
    let text = String::from_utf8(ptx).unwrap();
    let (code, rest) = text.split_at(text.find("\t.section").unwrap_or(text.len()));
    let files = rest.lines().filter(|line| line.trim_start().starts_with(".file"));
    (cubin, code.lines().chain(files).map(String::from).collect())
}

#[test]
fn ptx_debug_sections() {
    rounds(8, |random| {
        let name = format!("{}.fatbin", pick(random, &["values_90", "search_90", "wide_grid_90_optimised"]));
        let [cubin, ptx] = unpacked(&name);
        let (text, source) = (String::from_utf8(ptx).unwrap(), source_of(&cubin));
        let original: Vec<_> = text.lines().map(String::from).collect();
        let first = original.iter().position(|line| line.contains(".section")).unwrap_or(original.len() - 1);
        move |random| {
            let mut lines = original.clone();
            for _ in 0..1 << random.below(4) {
                let [at, other] = [(); 2].map(|()| first + random.below(original.len() - first));
                lines[at] = match (random.below(4), lines[at].split_once(' ')) {
                    (0, _) => damage::text(random, &lines[at], &original[other]),
                    (1, _) | (_, None) => original[other].clone(),
                    (_, Some((directive, value))) => {
                        format!("{directive} {}", damage::number(random, value.parse().unwrap_or(0)))
                    }
                };
            }
            load(random, cubin.clone(), Some(lines.join("\n").into_bytes()), source.clone())
        }
    });
}

#[test]
fn ptx_text() {
    let names =
        ["values_90", "wide_grid_90", "wide_grid_90_optimised", "search_90", "strays_optimised", "sound_optimised"];
    rounds(8, |random| {
        let (cubin, original) = without_listing(&format!("{}.fatbin", pick(random, &names)));
        // Each directive and each opcode is as likely as any other.
        let mut families = BTreeMap::<_, Vec<_>>::new();
        (0..original.len()).for_each(|at| families.entry(original[at].split_whitespace().next()).or_default().push(at));
        let families = families.into_iter().filter(|(first, _)| first.is_some_and(|it| !it.contains(['$', '%'])));
        let (families, source): (Vec<_>, _) = (families.map(|(_, lines)| lines).collect(), source_of(&cubin));
        move |random| {
            let mut lines = original.clone();
            for _ in 0..2 << random.below(8) {
                let family = pick(random, &families);
                let (at, other) = (*pick(random, family), pick(random, &original));
                let line = damage::text(random, &lines[at], other);
                // One brace too many hides all that follows, so few cases have one.
                if line.matches('{').count() == line.matches('}').count() || random.below(16) == 0 {
                    lines[at] = line;
                }
            }
            if random.below(3) == 0 {
                damage::order(random, &mut lines, &original);
            }
            let text = lines.join("\n").into_bytes();
            load(random, cubin.clone(), Some(text), source.clone())
        }
    });
}

/// Runs every analysis on `text`, and marks the start of each statement. Taking the marks out must give `text` again.
/// Gives how many statements it has.
fn analyse_and_print(text: &[u8]) -> usize {
    const MARK: &str = "\u{1}";
    let module = Module::parse(text.to_vec());
    let mut rewriter = Rewriter::new(&module);
    assert!(rewriter.print() == text);
    let graph = CallGraph::of(&module);
    _ = (Outline::of(&module), Provenance::of(&graph, &[StateSpace::Shared, StateSpace::Local], &|_| Vec::new()));
    for (function, body) in module.functions().iter().zip(&graph.bodies) {
        _ = (ControlFlow::of(&module, function), InlineStacks::of(&module, function));
        for statement in &body.statements {
            _ = Access::of(statement, body);
            rewriter.insert(statement.start, MARK);
        }
    }
    let unmarked = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(MARK, "");
    assert!(unmarked(&rewriter.print()) == unmarked(text));
    graph.bodies.iter().map(|body| body.statements.len()).sum()
}

#[test]
fn ptx_of_the_fixtures_is_printed_back() {
    let mut texts = std::collections::BTreeSet::new();
    for path in std::fs::read_dir(paths::root().join("target/fixtures")).unwrap().map(|file| file.unwrap().path()) {
        let entries = match HostImage::open(&path) {
            Some(image) => fatbin::containers(&image.section(".nv_fatbin")).concat(),
            None => fatbin::forms(&std::fs::read(path).unwrap_or_default().into()),
        };
        texts.extend(entries.iter().filter(|entry| entry.kind == EntryKind::Ptx).map(|entry| entry.unpack().unwrap()));
    }
    let statements: usize = texts.iter().map(|text| analyse_and_print(text)).sum();
    assert!(texts.len() > 50 && statements > 50_000, "{} modules, {statements} statements", texts.len());
}

#[test]
fn damaged_ptx_is_printed_back() {
    rounds(60, |_| {
        let all = ["operands.ptx", "wide_grid_optimised.ptx"].map(|name| String::from_utf8(fixture(name)).unwrap());
        move |random| {
            let original: Vec<_> = pick(random, &all).lines().map(String::from).collect();
            let mut lines = original.clone();
            for _ in 0..2 << random.below(6) {
                let (at, other) = (random.below(lines.len()), pick(random, &original));
                lines[at] = damage::text(random, &lines[at], other);
            }
            damage::order(random, &mut lines, &original);
            let mut text = lines.join(["\n", "\r\n"][random.below(2)]).into_bytes();
            if !text.is_empty() {
                damage::fields(random, &mut text);
            }
            analyse_and_print(&text) > 0
        }
    });
}
