//! Real MPI ranks that share a real GPU. They need Open MPI's `mpicxx` and `mpirun`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cudap_test_support::paths;
use serde_json::{Value, json};

use super::{assert_says, cudap, files, merged};
use crate::findings::assert_has;
use crate::harness::{Platform, lines_in_time, scenarios};
use crate::triage;

scenarios! {
    both: ;
    gpu: ;
    long: a_fault_is_put_before_the_ranks_that_wait, a_late_rank_is_found_and_visited;
}

fn line(mark: &str) -> u64 {
    paths::line("../host/collective.cpp", mark)
}

fn build(folder: &Path) -> PathBuf {
    let (source, program) = (paths::source("../host/collective.cpp"), folder.join("collective"));
    let built =
        Command::new("mpicxx").args(["-g", "-DOMPI_SKIP_MPICXX", "-o"]).args([&program, &source]).arg("-ldl").status();
    assert!(built.expect("Open MPI is not on PATH").success());
    program
}

/// Three ranks, each under `cudap triage`. Each runs a kernel, and then rank 1 goes wrong in this way.
fn mpirun(folder: &Path, mode: &str) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]).arg(paths::built("cudap"));
    command.args(["triage", "--report"]).arg(folder.join("reports/")).arg("--").arg(build(folder));
    command.args([mode, "1", "gpu"]).stdout(Stdio::piped());
    command
}

fn a_fault_is_put_before_the_ranks_that_wait(_: Platform) {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(mpirun(folder.path(), "fault").output().unwrap().status.code(), Some(1));
    let (status, report, text) = merged(&folder.path().join("reports"), &[]);
    assert_eq!(status, 1, "{text}");
    assert_has(&report["findings"][0], &json!({"kind": "illegal-address", "rank": 1}));
    let waiting = format!("called by reduce at collective.cpp:{}", line("reduce"));
    assert_says(&text, &["1 cause in 3 reports", "first to fail was rank 1 ", "Ranks 0, 2 were in", &waiting]);
}

fn a_late_rank_is_found_and_visited(_: Platform) {
    let folder = tempfile::tempdir().unwrap();
    let (mut job, reports) = (mpirun(folder.path(), "late").spawn().unwrap(), folder.path().join("reports"));
    let mut output = lines_in_time(job.stdout.take().unwrap());
    assert_eq!(output.by_ref().filter(|line| line == "waiting").take(3).count(), 3);
    let (status, text, _) = triage::run(&["--stall", "1", "--pid", &job.id().to_string()]);
    assert_eq!(status, 1, "{text}");
    assert_says(&text, &["Hang in MPI_Allreduce", "for rank 1, which is in", "load_batch"]);

    let report: Value = serde_json::from_slice(&std::fs::read(&files(&reports)[1]).unwrap()).unwrap();
    let pid = report["process"]["process"].to_string();
    let visit =
        cudap().args(["debug", "--batch", "--pid", &pid, "-ex", "bt", "-ex", "info cuda devices"]).output().unwrap();
    assert!(visit.status.success(), "{visit:?}");
    let place = format!("load_batch () at collective.cpp:{}", line("load"));
    assert_says(&String::from_utf8_lossy(&visit.stdout), &[&place]);

    crate::attaching::signal("-TERM", job.id().into());
    job.wait().unwrap();
    assert_says(&merged(&reports, &[]).2, &["Ranks 0, 2 were in", "Rank 1 was in", "load_batch"]);
}
