//! What a training step costs in the steady state, under each way to find the line of an error.

use std::process::{Command, Stdio};

use cudap_test_support::paths;

use crate::measure::median;

/// How long each loop is timed, in seconds.
const DURATION: &str = "1.5";

/// The figures that `script` prints: the milliseconds of a step, and for PyTorch the megabytes in use on the GPU and in tensors.
fn figures(tool: &[&str], script: &str, mode: &[&str]) -> Vec<f64> {
    let mut command = Command::new(tool[0]);
    let output = command
        .args(&tool[1..])
        .arg("python3")
        .arg(paths::source(script))
        .arg(DURATION)
        .args(mode)
        .stderr(Stdio::null())
        .output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    text.lines().find_map(|line| line.split(' ').map(str::parse).collect::<Result<_, _>>().ok()).expect(&text)
}

pub fn cost(_: &str, rounds: usize) {
    let cudap = paths::built("cudap");
    let cudap = cudap.to_str().unwrap();
    let tools: [(&str, &[&str]); 5] = [
        ("Alone", &["env"]),
        ("`cudap triage`", &[cudap, "triage", "--"]),
        ("`cudap check`", &[cudap, "check", "--"]),
        ("`CUDA_LAUNCH_BLOCKING=1`", &["env", "CUDA_LAUNCH_BLOCKING=1"]),
        ("compute-sanitizer", &["compute-sanitizer"]),
    ];
    for script in ["training_loop.py", "jax_loop.py"] {
        println!("\n| A step of {script} | Time | Ratio | GPU memory, and tensors |\n|---|---|---|---|");
        // compute-sanitizer takes long to start, and is far from the others.
        let round =
            |round| tools.map(|(name, tool)| (round == 0 || name != tools[4].0).then(|| figures(tool, script, &[])));
        let runs: Vec<_> = (0..rounds).map(round).collect();
        let of = |tool: usize, figure: usize| {
            let all: Vec<_> = runs.iter().filter_map(|run| run[tool].as_ref()?.get(figure).copied()).collect();
            (!all.is_empty()).then(|| median(all))
        };
        for (index, (name, _)) in tools.iter().enumerate() {
            let memory = of(index, 1).zip(of(index, 2)).map(|(all, tensors)| format!("{all:.0} MB, {tensors:.0} MB"));
            let (time, alone) = (of(index, 0).unwrap(), of(0, 0).unwrap());
            println!("| {name} | {time:.2} ms | {:.2}x | {} |", time / alone, memory.unwrap_or_default());
        }
    }
}

/// The same under each way to find the first NaN.
pub fn nan_cost(_: &str, rounds: usize) {
    let cudap = paths::built("cudap");
    let ways: [(&str, &[&str], &[&str]); 3] = [
        ("Alone", &["env"], &[]),
        ("`cudap check --checks nan`", &[cudap.to_str().unwrap(), "check", "--checks", "nan", "--"], &[]),
        ("PyTorch's anomaly mode", &["env"], &["anomaly"]),
    ];
    let runs =
        Vec::from_iter((0..rounds).map(|_| ways.map(|(_, tool, mode)| figures(tool, "training_loop.py", mode)[0])));
    let time = |way: usize| median(Vec::from_iter(runs.iter().map(|run| run[way])));
    println!("\n| A step of training_loop.py | Time | Ratio |\n|---|---|---|");
    for (index, (name, ..)) in ways.iter().enumerate() {
        println!("| {name} | {:.2} ms | {:.2}x |", time(index), time(index) / time(0));
    }
}
