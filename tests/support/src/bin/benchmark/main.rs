//! Times cudap and cuda-gdb on the same work, in one run, and prints the ratios. docs/performance.md has the method.
//!
//! Usage: benchmark CUDA_GDB [ROUNDS [PART...]]
//!
//! The part `scale` needs neither cuda-gdb nor a GPU, and runs alone: benchmark - ROUNDS scale [WORD]
//! So does `prompt`, which takes gdb and cuda-gdb from the installed tools.

mod checks;
mod dumps;
mod launches;
mod log_points;
mod measure;
mod mid_run;
mod profiler;
mod prompt;
mod scale;
mod steps;
mod stops;
mod tools;
mod torch;
mod triton;
mod waves;

use std::process::{Command, Stdio};

use cudap_test_support::paths;

/// It is given the path of cuda-gdb, and the number of rounds.
type Part = fn(&str, usize);

const PARTS: [(&str, Part); 17] = [
    ("stops", stops::plain),
    ("slow_way", stops::host_side_evaluation),
    ("launches", launches::many),
    ("launch_cost", launches::cost),
    ("mid_run", mid_run::conditions),
    ("log_points", log_points::cost),
    ("dumps", dumps::opening),
    ("waves", waves::full_gpu),
    ("checks", checks::cost),
    ("other_checks", checks::other_costs),
    ("planted", checks::planted),
    ("torch", torch::watched),
    ("triton_stop", triton::first_nan),
    ("triton_launch", triton::launch_cost),
    ("steps", steps::cost),
    ("nan_steps", steps::nan_cost),
    ("profiler", profiler::cost),
];

fn main() {
    let gdb = std::env::args().nth(1).expect("usage: benchmark CUDA_GDB [ROUNDS [PART...]]");
    let rounds: usize = std::env::args().nth(2).map_or(3, |rounds| rounds.parse().unwrap());
    let wanted: Vec<_> = std::env::args().skip(3).collect();
    if wanted.first().is_some_and(|part| part == "scale") {
        return scale::growth(rounds, wanted.get(1).map_or("", String::as_str));
    }
    if wanted == ["prompt"] {
        return prompt::cost(rounds);
    }
    println!("| Work | cudap | cuda-gdb | Ratio |\n|---|---|---|---|");
    // The first start of CUDA on a machine is slow, and would count against whichever tool came first.
    Command::new(paths::program("wide_grid")).stdout(Stdio::null()).status().unwrap();
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&gdb, rounds);
        }
    }
}
