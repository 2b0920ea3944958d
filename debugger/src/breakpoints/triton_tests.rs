//! The kernels of fixtures/programs/triton_kernels.py, compiled by real Triton and lowered again for breakpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use tempfile::TempDir;

use super::{Breakpoints, Group, Launch, LaunchPlan, Request, Rule, TrackedImage};
use crate::ids::{ImageAddr, ModuleId, SiteId};
use crate::instrument::passes::conditions::Setting;
use crate::instrument::passes::tests::programs::{Run, Stop, symbols_of};
use crate::instrument::{Instrumenter, ModuleImage, Ptxas, Triton, Variant};
use crate::symbols::{Home, Symbols, add_cache_folders};
use crate::task::NoProgress;

const KERNELS: [&str; 6] = ["softmax", "scopes", "rounding", "layer_norm", "matmul", "attention"];
/// The releases that scripts/install-tools installs.
const RELEASES: [&str; 3] = ["3.5", "3.6", "3.9"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn marked(mark: &str) -> u32 {
    let text = include_str!("../../../fixtures/programs/triton_kernels.py");
    text.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1
}

/// A kernel in a cache of its own.
struct Compiled {
    name: String,
    triton: Triton,
    stem: PathBuf,
    /// A copy of the fixture, so that no other test's cache has the same cubin.
    file: PathBuf,
    _folder: Option<TempDir>,
}

fn triton(release: &str) -> Triton {
    let tools = root().join("target/tools");
    Triton { python: tools.join("python-3.12/bin/python"), package: tools.join(format!("triton-{release}/triton")) }
}

impl Compiled {
    fn new(release: &str, name: &str) -> Self {
        let (triton, folder) = (triton(release), tempfile::tempdir().unwrap());
        let (file, cache) = (folder.path().join("triton_kernels.py"), folder.path().join("cache"));
        std::fs::copy(root().join("fixtures/programs/triton_kernels.py"), &file).unwrap();
        let mut python = Command::new(&triton.python);
        python.args(["-W", "ignore"]).arg(&file).args(["--compile", name]).env("TRITON_CACHE_DIR", &cache);
        assert!(python.env("PYTHONPATH", triton.package.parent().unwrap()).status().unwrap().success());
        add_cache_folders([Some(cache.clone().into()), None, None], root());
        let stem = cache.read_dir().unwrap().next().unwrap().unwrap().path().join(name);
        Self { name: name.into(), triton, stem, file, _folder: Some(folder) }
    }

    fn cubin(&self) -> Vec<u8> {
        std::fs::read(self.stem.with_extension("cubin")).unwrap()
    }

    /// How it is launched with breakpoints on these lines, each with a condition or an empty text.
    fn plan(&self, lines: &[(u32, &str)]) -> LaunchPlan {
        let mut image = ModuleImage::new(Some(self.cubin().into()), Some(Vec::new()));
        image.ptxas = self.triton.ptxas(&Symbols::parse(self.cubin().into()).unwrap(), std::iter::empty());
        image.triton = Some(self.triton.clone());
        let request = |(line, condition): &(u32, &str)| {
            (Request::Line { path: self.file.clone(), line: *line }, Rule::new(Some(condition.to_string()), None, None))
        };
        let mut breakpoints = Breakpoints::default();
        breakpoints.set_architectures(vec![90]);
        breakpoints.replace(&Group::File(self.file.clone()), lines.iter().map(request).collect(), &NoProgress);
        let (image, mut instrumenter) = (TrackedImage::new(image), Instrumenter::new(Ptxas::new(None, None)));
        let launch = Launch { image: Some(&image), module: ModuleId(0), name: &self.name };
        breakpoints.plan_launch(launch, None, &mut instrumenter, &NoProgress)
    }

    #[track_caller]
    fn lowered(&self, lines: &[(u32, &str)]) -> (Rc<Variant>, BTreeMap<SiteId, Setting>) {
        let plan = self.plan(lines);
        assert_eq!(plan.no_values.as_ref().map(ToString::to_string), None);
        assert!(plan.built.variant.as_ref().unwrap().source.symbols.points().is_some());
        (plan.built.variant.unwrap(), plan.settings)
    }
}

fn floats(numbers: impl Iterator<Item = f32>) -> Vec<u8> {
    numbers.flat_map(f32::to_le_bytes).collect()
}

#[test]
fn a_condition_over_a_tile_stops_the_program_that_has_such_an_element() {
    let kernel = Compiled::new("3.6", "softmax");
    let x = floats((0..800).map(|at| if at == 2 * 200 + 133 { 100.0 } else { 0.0 }));
    for (mark, condition) in [("softmax_divide", "isnan(y)"), ("softmax_store", "x > 50 && offs == BLOCK - 123")] {
        let run = Run::new(kernel.lowered(&[(marked(mark), condition)]), &[x.clone(), Vec::new()], &[200]);
        let check = |stop: &Stop| {
            let scope = stop.gpu.scope();
            let elements = scope.parse(condition).unwrap().matches(&scope).unwrap().describe();
            assert_eq!(elements.unwrap(), "for 1 of 256 elements, the first at [133]");
            stop.assert(&[
                ("row", "2"),
                ("n + BLOCK + tl.program_id(0)", "458"),
                ("x_ptr[row * n + 133]", "100"),
                ("offs", "{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...}"),
                ("x[200]", "-inf"),
                ("e[133]", "inf"),
                ("isnan(y)", "true for 1 of 256, the first at [133]"),
                ("sum(offs < n)", "200"),
                ("max(x - offs)", "0 at [0]"),
                ("(e + max(offs))[1]", "256"),
                ("y[256]", "<Index 256 is outside this array of 256 elements>"),
            ]);
        };
        let hits: Vec<_> = (0..4).map(|id| run.program(id, check)).collect();
        assert_eq!(hits, [vec![], vec![], vec![marked(mark)], vec![]]);
    }
}

#[test]
fn a_condition_on_the_extreme_of_a_tile_is_tested_on_the_gpu() {
    let (kernel, line) = (Compiled::new("3.6", "softmax"), marked("softmax_store"));
    let x = floats((0..800).map(|at| if at == 2 * 200 + 133 { 60.0 } else { 0.0 }));
    // The last is true in program 2, though for no single element. Only its last part is tested on the GPU.
    for condition in ["tl.max(x) > 50", "min(-x) + row == -58", "max(y) > 0.5 && max(offs) > 200 && row == 2"] {
        let run = Run::new(kernel.lowered(&[(line, condition)]), &[x.clone(), Vec::new()], &[200]);
        let hits: Vec<_> = (0..4).map(|id| run.program(id, |stop| stop.assert(&[(condition, "true")]))).collect();
        assert_eq!(hits, [vec![], vec![], vec![line], vec![]], "{condition}");
    }
}

#[test]
fn each_name_has_the_value_that_python_gives_it() {
    for release in RELEASES {
        let plan = Compiled::new(release, "scopes").lowered(&[(marked("scopes_return") - 1, "")]);
        let tensors = [floats((0..128).map(|at| at as f32)), (240..=255).collect(), Vec::new()];
        let (run, mut turns, mut lines) = (Run::new(plan, &tensors, &[3]), Vec::new(), Vec::new());
        run.program(1, |stop| {
            let (line, value) = (stop.line(), |text| Stop::value_in(&stop.gpu.scope(), text));
            lines.push(line);
            match line {
                _ if line == marked("scopes_loop") => {
                    turns.push(["turn", "total[0, 1]", "pointers[7, 15] - x_ptr"].map(value).join(" "))
                }
                _ if line == marked("scopes_then") => stop.assert(&[("x[1, 2]", "36"), ("unused[1, 2]", "17")]),
                _ if line == marked("scopes_while") => stop.assert(&[("left", "3")]),
                _ if line == marked("clipped_inside") => {
                    assert_eq!(Vec::from_iter(stop.gpu.frames().iter().map(|it| &it.name)), ["clipped", "scopes"]);
                    stop.assert(&[("value[0, 0]", "601"), ("low", "-1000"), ("limit + 0.5", "1000.5")]);
                }
                _ if line == marked("scopes_store") => stop.assert(&[
                    ("ROWS * 100 + COLUMNS", "816"),
                    ("WIDTH * STEP", "32"),
                    ("DOUBLES", "<a constexpr, of which the compiled kernel has no trace>"),
                    ("rows", "{0, 1, 2, 3, 4, 5, 6, 7}"),
                    ("sum(first == places)", "128"),
                    ("sum(total == (first * 2 + 100) * 6 + 1)", "128"),
                    ("pointers[0][0] - x_ptr", "3"),
                    ("small[15]", "255"),
                    ("left", "1"),
                    ("sum(is_cut)", "94"),
                    ("x[7, 0]", "1000"),
                    ("half[0, 1]", "613"),
                    ("brain[0, 1]", "612"),
                    ("sums[1]", "376"),
                    ("result[0, 1]", "1587"),
                    ("rows + places", "<Tiles of the shapes [8] and [8, 16] cannot be broadcast together>"),
                ]),
                _ => {}
            }
        });
        assert_eq!(turns, ["3 0 127", "2 306 128", "1 510 129"], "{release}");
        for mark in ["scopes_then", "scopes_while", "scopes_static", "clipped_inside", "scopes_store"] {
            assert!(lines.contains(&marked(mark)), "{release} {mark} {lines:?}");
        }
        run.program(0, |stop| assert!(![marked("scopes_then"), marked("scopes_return")].contains(&stop.line())));
        run.program(3, |stop| assert!(stop.line() <= marked("scopes_return")));
    }
}

#[test]
fn a_condition_is_tested_in_each_turn_and_after_an_effect() {
    let kernel = Compiled::new("3.6", "turns");
    let first_stop = |mark, condition: &str, values: &[(&str, &str)]| {
        let tensors = [floats([1.0, 2.0, 7.0].into_iter()), 5i32.to_le_bytes().into()];
        let (run, mut lines) = (Run::new(kernel.lowered(&[(marked(mark), condition)]), &tensors, &[]), Vec::new());
        run.program(0, |stop| {
            if lines.is_empty() {
                stop.assert(values);
            }
            lines.push(stop.line());
        });
        assert!(lines.first() == Some(&marked(mark)) && !lines.contains(&marked("turns_wait")), "{mark} {lines:?}");
    };
    first_stop("turns_down", "down == 1", &[("total", "5"), ("below", "-1")]);
    first_stop("turns_load", "y == 7", &[("y", "7")]);
    first_stop("turns_sum", "y == 10", &[("y", "10")]);
    first_stop("turns_atomic", "old == 5", &[("*flag_ptr", "6")]);
    first_stop("turns_store", "below < 0", &[("y", "17"), ("total", "6"), ("limit", "4")]);
}

#[test]
fn a_kernel_is_not_lowered_where_that_could_go_wrong() {
    let (kernel, store) = (Compiled::new("3.6", "turns"), marked("turns_store"));
    let assert_refused = |lines: &[(u32, &str)], why| {
        let said = kernel.plan(lines).no_values.unwrap().to_string();
        assert!(said.contains(why), "{said}");
    };
    assert_refused(&[(marked("turns_wait"), "")], "its warps may come to that line apart");
    assert_refused(&[(store, "y > 1"), (marked("turns_down"), "threadIdx.x == 3")], "is for single threads");

    // A pipe is passed over. Then it makes way for the same code with another `PAD`.
    let twin = kernel.stem.parent().unwrap().with_file_name("0").join("turns");
    std::fs::create_dir(twin.parent().unwrap()).unwrap();
    nix::unistd::mkfifo(&twin.with_extension("cubin"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    kernel.lowered(&[(store, "")]);
    std::fs::remove_file(twin.with_extension("cubin")).unwrap();
    for ending in ["cubin", "ttgir"] {
        std::fs::copy(kernel.stem.with_extension(ending), twin.with_extension(ending)).unwrap();
    }
    let source = std::fs::read_to_string(kernel.stem.with_extension("source")).unwrap();
    std::fs::write(twin.with_extension("source"), source.replace("constant 4 ", "constant 8 ")).unwrap();
    assert_refused(&[(store, "")], "the same code for several");
}

/// How many instructions of the kernel's own fuse a `float` product with a sum.
fn fused(symbols: &Symbols) -> usize {
    let code =
        symbols.cubin().functions().iter().flat_map(|function| symbols.cubin().instructions(function.range.clone()));
    code.filter(|(at, _)| symbols.cubin().operation(*at).unwrap().fused_addend().is_some()).count()
}

/// All warps would trap at a stop that is only predicated.
fn assert_stops_are_branched_to(symbols: &Symbols) {
    let is_plain = |at: ImageAddr| symbols.cubin().instruction(at).is_some_and(|it| !it.conditional);
    assert!(symbols.all_site_stops().all(|(at, _)| is_plain(at)));
}

#[test]
fn the_usual_kernels_keep_their_fusions_and_have_all_their_variables() {
    let marks = ["softmax_store", "scopes_store", "rounding_store", "norm_store", "matmul_dot", "attend_total"];
    for (release, (name, mark)) in RELEASES.iter().flat_map(|it| KERNELS.iter().zip(marks).map(move |own| (it, own))) {
        if *release != "3.6" && !["rounding", "attention"].contains(name) {
            continue;
        }
        let kernel = Compiled::new(release, name);
        let variant = kernel.lowered(&[(marked(mark), "")]).0;
        let (original, symbols) = (Symbols::parse(kernel.cubin().into()).unwrap(), symbols_of(&variant));
        // ptxas unrolls the original's loops, and not those with a point.
        if *name != "layer_norm" {
            assert_eq!(fused(&symbols), fused(&original), "{release} {name}");
        }
        assert_stops_are_branched_to(&symbols);
        let stop = symbols.site_stops(SiteId(0)).next().unwrap();
        let variables = (0..2).flat_map(|depth| symbols.frame_variables(stop, depth));
        let is_lost = |home| matches!(home, Home::OptimisedOut | Home::TooLarge);
        let lost: Vec<_> = variables.filter(|it| is_lost(it.in_triton().unwrap().0)).map(|it| it.name).collect();
        // `k` is only ever in shared memory, and that has been reused.
        assert!(lost.iter().all(|it| it == "k"), "{release} {name} {lost:?}");
    }
}

#[test]
fn a_kernel_that_cannot_be_lowered_has_its_arguments_and_says_why() {
    let kernel = Compiled::new("3.6", "softmax");
    let symbols = Symbols::parse(kernel.cubin().into()).unwrap();
    let arguments = symbols.frame_variables(symbols.cubin().kernel_named("softmax").unwrap().range.start, 0);
    let declared: Vec<_> = arguments.iter().map(|it| it.ty.declaration(&it.name)).collect();
    assert_eq!(declared, ["float32 *x_ptr", "float32 *out_ptr", "int32 n"]);

    let assert_refused = |why: &str| {
        let plan = kernel.plan(&[(marked("softmax_store"), "tl.program_id(0) == 2")]);
        assert!(plan.built.variant.unwrap().source.symbols.points().is_none());
        let said = plan.no_values.unwrap().to_string();
        assert!(said.contains(why), "{said}");
    };
    let edit = |file: &Path, old, new| std::fs::write(file, std::fs::read_to_string(file).unwrap().replace(old, new));
    edit(&kernel.file, "e = tl.exp", "f = tl.exp").unwrap();
    assert_refused("triton_kernels.py has changed since it was compiled");
    edit(&kernel.stem.with_extension("json"), "3.6.0", "3.2.0").unwrap();
    assert_refused("another version of Triton");
    std::fs::remove_file(kernel.stem.with_extension("ttgir")).unwrap();
    assert_refused("Triton's cache does not have its IR");
}
