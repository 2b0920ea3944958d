//! The files in Triton's cache that cudap itself reads.

use std::path::{Path, PathBuf};
use std::process::Command;

use cudap_debugger::instrument::copy_fusions;
use cudap_debugger::symbols::{Symbols, add_cache_folders};
use cudap_ptx::Module;
use cudap_test_support::{Random, paths};

use crate::damage::{self, pick};
use crate::rounds::rounds;

/// Compiles the kernel `rounding` into `cache`, and gives the path of its files without their ending.
fn compile(cache: &Path, fuses: bool) -> PathBuf {
    let mut python = Command::new(paths::tools().join("python-3.12/bin/python"));
    python.args(["-W", "ignore"]).arg(paths::source("triton_kernels.py")).args(["--compile", "rounding"]);
    python.env("PYTHONPATH", paths::tools().join("triton-3.6")).env("TRITON_CACHE_DIR", cache);
    assert!(python.env("TRITON_DEFAULT_FP_FUSION", u8::from(fuses).to_string()).status().unwrap().success());
    cache.read_dir().unwrap().next().unwrap().unwrap().path().join("rounding")
}

fn text(stem: &Path, ending: &str) -> String {
    std::fs::read_to_string(stem.with_extension(ending)).unwrap()
}

fn symbols(stem: &Path) -> Symbols {
    Symbols::parse(std::fs::read(stem.with_extension("cubin")).unwrap().into()).unwrap()
}

/// `text` with some of the lines damaged that have `word`.
fn damaged(random: &mut Random, text: &str, word: &str) -> String {
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    let chosen: Vec<_> = (0..lines.len()).filter(|at| lines[*at].contains(word)).collect();
    for _ in 0..1 << random.below(4) {
        let (at, other) = (*pick(random, &chosen), *pick(random, &chosen));
        lines[at] = damage::text(random, &lines[at], &lines[other]);
    }
    lines.join("\n")
}

#[test]
fn signatures() {
    rounds(200, |_| {
        let cache = tempfile::tempdir().unwrap();
        let stem = compile(cache.path(), true);
        let original = text(&stem, "ttgir");
        move |random| {
            add_cache_folders([Some(cache.path().into()), None, None], cache.path());
            std::fs::write(stem.with_extension("ttgir"), damaged(random, &original, "tt.func")).unwrap();
            let symbols = symbols(&stem);
            let arguments = symbols.frame_variables(symbols.cubin().kernel_named("rounding").unwrap().range.start, 0);
            assert!(arguments.iter().all(|it| !it.ty.declaration(&it.name).contains(char::is_control)));
            !arguments.is_empty()
        }
    });
}

#[test]
fn sums() {
    rounds(200, |_| {
        let cache = tempfile::tempdir().unwrap();
        let stems = [true, false].map(|fuses| compile(&cache.path().join(fuses.to_string()), fuses));
        let (built, texts) = (symbols(&stems[0]), stems.map(|stem| text(&stem, "ptx")));
        move |random| {
            let (mut texts, side) = (texts.clone(), random.below(2));
            let word = *pick(random, &["add", "mul", "div", "cvt", "mov", "f16", ".loc", ";"]);
            texts[side] = damaged(random, &texts[side], word);
            let [original, lowered] = texts.map(Module::parse);
            copy_fusions(&original, &built, &lowered).is_ok()
        }
    });
}
