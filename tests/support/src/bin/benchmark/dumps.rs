//! Opening core dumps.

use std::path::Path;
use std::process::{Command, Stdio};

use cudap_test_support::paths;
use serde_json::json;

use crate::measure::{milliseconds, peak_memory, row};
use crate::tools::{Gdb, cudap};

/// The time and the peak memory of `cudap triage` on the dump of `wrecks full`.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and tells its memory")]
fn triage(dump: &Path) -> (f64, f64) {
    let run = || {
        let mut child =
            Command::new(paths::built("cudap")).arg("triage").arg(dump).stdout(Stdio::piped()).spawn().unwrap();
        assert!(std::io::read_to_string(child.stdout.take().unwrap()).unwrap().contains("by thread 777 of block 100:"));
        // SAFETY: all zeros is a valid `rusage`, and the call writes only to that.
        unsafe {
            let mut usage = std::mem::zeroed();
            nix::libc::wait4(child.id() as i32, std::ptr::null_mut(), 0, &mut usage);
            usage.ru_maxrss as f64 * 1024.0 / 1e6
        }
    };
    let (memory, time) = milliseconds(run);
    (time, memory)
}

/// The time to the first stack, which has `file` in it, and the peak memory.
fn gdb_dump(gdb: &str, dump: &Path, file: &str) -> (f64, f64) {
    let open = || {
        let mut gdb = Gdb::start(gdb, &[]);
        gdb.ask(&format!("-target-select cudacore {}", dump.display()), "^connected");
        assert!(gdb.ask("-stack-list-frames", "^done").contains(file));
        gdb
    };
    let (gdb, time) = milliseconds(open);
    (time, peak_memory(&gdb.0))
}

fn cudap_dump(dump: &Path) -> f64 {
    let open = || {
        let mut client = cudap();
        client.request("launch", json!({"core": dump}));
        client.configured();
        client.stopped("exception");
        assert_eq!(client.stack()[0].1, paths::line("values.cu", "trap"));
        client
    };
    milliseconds(open).1
}

pub fn opening(gdb: &str, rounds: usize) {
    // cuda-gdb cannot open xz, so both get the plain file.
    let dump = paths::unpacked_dump("values");
    row(
        "Core dump to its first stack",
        "ms",
        (0..rounds).map(|_| (cudap_dump(dump.path()), gdb_dump(gdb, dump.path(), "values.cu").0)),
    );

    let folder = tempfile::tempdir().unwrap();
    let full = folder.path().join("full.nvcudmp");
    let mut wreck = Command::new(paths::program("wrecks"));
    wreck.arg("full").env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1").env("CUDA_COREDUMP_FILE", &full).output().unwrap();
    let runs: Vec<_> = (0..rounds).map(|_| (triage(&full), gdb_dump(gdb, &full, "wrecks.cu"))).collect();
    let size = full.metadata().unwrap().len() as f64 / 1e6;
    row(
        &format!("Triage of a full GPU's dump, {size:.0} MB"),
        "ms",
        runs.iter().map(|(ours, theirs)| (ours.0, theirs.0)),
    );
    row("Peak memory for that", "MB", runs.iter().map(|(ours, theirs)| (ours.1, theirs.1)));
}
