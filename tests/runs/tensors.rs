//! The tensors of caching allocators: their exact bounds, their frees, and the canaries behind them.

use std::process::Command;

use cudap_test_support::paths;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::Platform;
use crate::memcheck_host::cudap;

/// One run under a batch command.
pub struct Run {
    pub status: i32,
    output: String,
    pub text: String,
    pub findings: Vec<Value>,
    pub coverage: Value,
}

impl Run {
    fn new(mut cudap: Command, verb: &str, program: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let file = NamedTempFile::new().unwrap();
        let ended = program(cudap.args(verb.split(' ')).arg("--report").arg(file.path()).arg("--")).output().unwrap();
        let [output, text] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        println!("{output}{text}");
        let mut report: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        let findings = report["findings"].as_array().unwrap().clone();
        Self { status: ended.status.code().unwrap(), output, text, findings, coverage: report["coverage"].take() }
    }

    /// Checks that there is one finding for each of `summaries`, in which `*` is any text and `@mark` that line of `file`.
    #[track_caller]
    pub fn assert_found(&self, file: &str, summaries: &[&str]) {
        let place = |mark| format!("{}:{}", file.rsplit('/').next().unwrap(), paths::line(file, mark));
        for summary in summaries {
            let mut parts = summary.split('@');
            let first = parts.next().unwrap().to_string();
            let pattern = parts.fold(first, |pattern, part| {
                let (mark, rest) = part.split_at(part.find([':', ' ', ',']).unwrap_or(part.len()));
                pattern + &place(mark) + rest
            });
            let matcher = wildmatch::WildMatch::new(&pattern);
            assert!(
                self.findings.iter().any(|it| matcher.matches(it["summary"].as_str().unwrap())),
                "none is {pattern}"
            );
        }
        assert_eq!((self.findings.len(), self.status), (summaries.len(), i32::from(!summaries.is_empty())));
    }
}

const POOLED: &str = "../python/pooled.py";

fn pooled(release: &str, allocator: &str, cases: &str) -> Run {
    pooled_under("check", release, allocator, cases)
}

pub fn pooled_under(verb: &str, release: &str, allocator: &str, cases: &str) -> Run {
    let libraries = [allocator, "libtorch_cpu.so"].map(|name| paths::program(&format!("torch/{name}")));
    let program = [paths::python(release), "-B".into(), paths::source(POOLED)];
    Run::new(cudap(Platform::Replay), verb, |it| it.args(program).args(libraries).args(cases.split(' ')))
}

#[test]
fn a_sound_program_has_no_finding_and_gets_its_blocks_and_its_exceptions() {
    let run = pooled("3.12", "libc10_cuda.so", "early sound private");
    run.assert_found(POOLED, &[]);
    assert_eq!((&*run.output, &run.coverage["caveats"]), ("blocks 0 too large None\n", &json!([])));
}

#[test]
fn a_copy_past_a_tensor_names_its_type_and_its_line_and_still_runs() {
    for (release, order) in [("3.10", "early"), ("3.14", "late")] {
        let run = pooled(release, "libc10_cuda.so", &format!("{order} overrun"));
        let summary = "Out of bounds in fill at @fill: * 16 bytes, the last 4 of them past the end of the 512 bytes of a tensor \
            float32[4, 32] allocated at pooled.py:*";
        run.assert_found(POOLED, &[summary]);
        let tensor = &run.findings[0]["allocation"];
        let fields = ["kind", "size", "dtype", "shape"].map(|name| &tensor[name]);
        assert_eq!((json!(fields), &*run.output), (json!(["tensor", 512, "float32", [4, 32]]), "status 0\n"));
        let is_made = |it: &Value| it["function"] == "overrun" && it["line"] == paths::line(POOLED, "overrun");
        assert!(tensor["stack"].as_array().unwrap().iter().any(is_made));
    }
    let run = pooled("3.11", "libc10_cuda.so", "early strided_overrun");
    run.assert_found(POOLED, &["* the last 1 of them past the end of the 120 bytes of a tensor int64[3, 5] *"]);
}

#[test]
fn a_new_tensor_does_not_hide_a_use_after_free() {
    let run = pooled("3.13", "libc10_cuda.so", "early use_after_free");
    run.assert_found(POOLED, &["Use after free * 8 bytes into the 400 bytes of a tensor * and freed at @release"]);
}

#[test]
fn a_tensor_of_the_backward_pass_names_its_forward_line() {
    let run = pooled("3.12", "libc10_cuda.so", "early backward");
    run.assert_found(POOLED, &["* the 16 bytes of a tensor allocated in the backward pass of @forward"]);
}

#[test]
fn an_unknown_allocator_is_left_alone_and_that_is_said() {
    let run = pooled("3.12", "changed/libc10_cuda.so", "early sound overrun");
    assert_eq!((run.status, run.findings.len()), (2, 0));
    assert!(run.text.contains("PyTorch's caching allocator, in a version that cudap does not know, hides"));
}

pub fn on_gpu(verb: &str, file: &str, cases: &str) -> Run {
    Run::new(cudap(Platform::Gpu), verb, |it| it.arg("python3").arg(paths::source(file)).args(cases.split(' ')))
}

fn assert_sound(file: &str, cases: &str) -> Run {
    assert_sound_under("check", file, cases)
}

/// Checks that the cases have no finding, and print what they do alone.
pub fn assert_sound_under(verb: &str, file: &str, cases: &str) -> Run {
    let alone = || Command::new("python3").arg(paths::source(file)).args(cases.split(' ')).output().unwrap().stdout;
    let (alone, run) = std::thread::scope(|scope| {
        let alone = scope.spawn(alone);
        let run = on_gpu(verb, file, cases);
        (alone.join().unwrap(), run)
    });
    run.assert_found(file, &[]);
    assert!(!alone.is_empty() && alone == run.output.as_bytes());
    run
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn pytorchs_cache_hides_no_bad_access() {
        let cases =
            "stock_overrun pool_overrun library_overrun overrun use_after_free graph_use_after_free graph_overrun";
        let summaries = [
            "Out of bounds in *FillFunctor*, launched at @fill: it writes 0 bytes past the end of the 4,096 bytes of a tensor \
                float32[1024] allocated at @small",
            "Out of bounds in *, launched at @neg: * float32[512] allocated at @pooled",
            "Out of bounds in *, launched at @mm: it writes 0 bytes past the end of * float32[63, 64] allocated at @product",
            "Out of bounds in double_unmasked at @store: * the 4,400 bytes of a tensor float32[11, 100] allocated at @target",
            "Use after free in count_up at @add: * allocated at @ones and freed at @del",
            "Use after free in graph_use_after_free at @replay: a graph gives * and freed at @rebind",
            "Out of bounds in double at @double: * past the end of the 8,000 bytes of a tensor float32[2000] allocated at @graph_target",
        ];
        on_gpu("check", "tensors.py", cases).assert_found("tensors.py", &summaries);
    }
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn sound_tensors_have_no_finding_in_streams_graphs_and_compiled_models() {
        let run = assert_sound("tensors.py", "sound threads out_of_memory compiled");
        assert_eq!(
            run.coverage["canaries"].as_array().unwrap().len(),
            run.coverage["unchecked"].as_array().unwrap().len()
        );
        assert_eq!(run.text.lines().filter(|line| line.contains("kernel")).count(), 1);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn pytorchs_other_allocators_hide_no_overrun() {
        for setting in [
            "PYTORCH_ALLOC_CONF=expandable_segments:True",
            "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
            "PYTORCH_NO_CUDA_MEMORY_CACHING=1",
        ] {
            let (mut cudap, (name, value)) = (cudap(Platform::Gpu), setting.split_once('=').unwrap());
            cudap.env(name, value);
            let cases = ["threads", "stock_overrun", "overrun"];
            let run = Run::new(cudap, "check", |it| it.arg("python3").arg(paths::source("tensors.py")).args(cases));
            run.assert_found(
                "tensors.py",
                &["* launched at @fill: * 4,096 bytes * at @small", "* at @store: * 4,400 bytes * at @target"],
            );
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_backward_kernel_names_its_forward_line() {
        let run = on_gpu("triage", "tensors.py", "backward_assert");
        assert!(
            run.text
                .contains(&format!("Forward backward_assert at tensors.py:{}", paths::line("tensors.py", "forward")))
        );
        assert_eq!(run.findings[0]["forward"][0]["line"], paths::line("tensors.py", "forward"));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn public_models_have_their_planted_bugs_and_no_other_finding() {
        let summaries = [
            "Out of bounds in normalise at @store: * 0 bytes past the end of * float32[2, 7, 192] allocated at @target",
            "Use after free in resnet at @replay: * float32[2, 3, 64, 64] allocated at @image and freed at @rebind",
            "Assertion failed in *scatter*",
        ];
        let run = on_gpu("check", "public_models.py", "planted llama resnet gpt2");
        run.assert_found("public_models.py", &summaries);
        assert_eq!(run.findings[2]["forward"][0]["line"], paths::line("public_models.py", "gather"));
        assert_sound("public_models.py", "sound llama resnet gpt2");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn jaxs_allocator_hides_no_overrun() {
        let summary = "Out of bounds in * the end of the 512 bytes of a tensor allocated at @scatter";
        on_gpu("check", "jax_loop.py", "overrun").assert_found("jax_loop.py", &[summary]);
        assert_sound("jax_loop.py", "sound");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn cupys_pool_hides_no_bad_access() {
        let summaries = [
            "Out of bounds in fill, launched at @launch: * the 400 bytes of a tensor allocated at @stock_overrun",
            "Out of bounds in fill at * 0 bytes past the end of the 512 bytes of a tensor allocated at @overrun",
            "Use after free in fill at * allocated at @gone and freed at @gone",
        ];
        on_gpu("check", "arrays.py", "stock_overrun overrun use_after_free").assert_found("arrays.py", &summaries);
        assert_sound("arrays.py", "sound");
    }
}
