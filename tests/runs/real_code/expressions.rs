//! Expressions as people type them, live and in a dump of the same stop, against what the program then computes.

use std::path::Path;

use cudap_test_support::paths;

use super::built;
use crate::device_conditions::ON_GPU;
use crate::prompt::{answers, debug};

/// A stop in one thread.
struct Stop<'a> {
    /// The options of `cudap debug`, and the program's arguments.
    options: &'a str,
    arguments: &'a str,
    breakpoint: &'a str,
    /// What has the result after one `next`.
    result: &'a str,
    /// Each predicts that result.
    expressions: &'a [&'a str],
}

fn values(answers: &[serde_json::Value]) -> Vec<&str> {
    assert!(answers.iter().all(|answer| answer["ok"] == true), "{answers:#?}");
    answers.iter().filter_map(|answer| answer["value"]["value"].as_str()).collect()
}

fn compare(program: &Path, stop: &Stop) {
    let folder = tempfile::tempdir().unwrap();
    let (dump, ask) = (folder.path().join("stop.nvcudmp"), |commands: &[String], command| {
        answers(command, &commands.iter().map(String::as_str).collect::<Vec<_>>())
    });
    let prints: Vec<_> = stop.expressions.iter().map(|expression| format!("print {expression}")).collect();
    let run = format!("run {}", stop.arguments).trim_end().into();
    let before = [format!("break {}", stop.breakpoint), run, "info breakpoints".into()];
    let after = [format!("cuda dump {}", dump.display()), "next".into(), format!("print {}", stop.result)];
    let mut command = debug(&[&program]);
    command.args(stop.options.split_whitespace());
    let live = ask(&[&before[..], &prints, &after].concat(), command);
    let (shown, focus) = (values(&live), live[1]["output"].as_str().unwrap());
    assert_eq!(live[2]["output"].as_str().unwrap().contains(ON_GPU), stop.options.is_empty(), "{live:#?}");
    let (result, predicted) = shown.split_last().unwrap();
    assert!(result.parse::<f64>().is_ok_and(|it| it != 0.0) && predicted.iter().all(|it| it == result), "{live:#?}");

    let thread = &focus[focus.find("block (").unwrap()..];
    let thread = thread.split_inclusive(')').take(2).collect::<String>();
    let dumped = ask(&[&[format!("cuda {thread}")], &prints[..]].concat(), debug(&[&"--core", &dump]));
    assert_eq!(values(&dumped), predicted);
    println!("{} is {result}", stop.result);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn the_solver() {
        let stop = Stop {
            options: "",
            arguments: "clean 1 64",
            breakpoint: &format!(
                "kernels.cu:{} if &a(i, j) == &a(6, 9) && A.k(i, j) > 0",
                paths::line("solver/kernels.cu", "store")
            ),
            result: "out(6, 9)",
            expressions: &[
                "A.shift * a(i, j) + (A.face(i, j, -1, 0) * (c - at(i - 1, j)) + A.face(i, j, 1, 0) * (c - a(i + 1, j))) \
                 + (harmonic(A.k(i, j), A.k(i, j - 1)) * (c - a[i * 64 + j - 1]) + A.face(i, j, 0, 1) * (c - a(i, j + 1)))",
                "v * (block.thread_rank() == i * BX + j && a.size() == 4096 && sizeof(T) == 8)",
            ],
        };
        compare(&paths::program("solver"), &stop);
    }

    #[test]
    #[ignore = "needs a GPU, and scripts/real-code"]
    fn kokkos() {
        let (options, arguments) = ("", "");
        let in_functor = Stop {
            options,
            arguments,
            breakpoint: "data_layouts.cu:84 if v1(i, j) == 864 && v2(1, i) == 105 && v1.extent(1) == 96",
            result: "a(9)",
            expressions: &["v1(i, j) * v2(j, i)", "v1.data()[i + j * v1.stride(1)] * v2[j][i]", "min(v1[i]) * i"],
        };
        compare(&built("data_layouts"), &in_functor);
        let in_lambda = Stop {
            options,
            arguments,
            breakpoint: "simple_view_lambda.cu:88 if a(i, 2) == 27",
            result: "lsum",
            expressions: &["a(i, 0) * a(i, 1) / (a(i, 2) + 0.1)", "i * a[i, 1] / (max(a[i]) + 1. / a.extent(0))"],
        };
        compare(&built("simple_view_lambda"), &in_lambda);
    }

    /// Compiling its probe would take half a minute.
    #[test]
    #[ignore = "needs a GPU, and scripts/real-code"]
    fn cutlass() {
        let sum = |term: fn(u32) -> String| (0..8).fold("tCrC(1, 2)".into(), |sum: String, k| sum + " + " + &term(k));
        let stop = Stop {
            options: "--no-device-conditions",
            arguments: "128 128 16",
            breakpoint: "sgemm_1.cu:214 if threadIdx.x == 37 && k_tile == 1",
            result: "tCrC(1, 2)",
            expressions: &[
                &sum(|k| format!("tCsA(1, {k}) * tCsB(2, {k})")),
                &sum(|k| format!("sA(21, {k}) * gB(34, {k}, k_tile)")),
                &sum(|k| format!("mA(21, 8 + {k}) * B[34 + 128 * (8 + {k})]")),
            ],
        };
        compare(&built("sgemm_1"), &stop);
    }
}
