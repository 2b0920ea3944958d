//! Triage of dumps, and of folders that have the dumps and reports of many ranks.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use cudap_debugger::control::{self, Inspector};
use cudap_debugger::diagnose::{Finding, FindingKind};
use cudap_debugger::launcher::is_rank_file;
use cudap_debugger::symbols::SourceMap;
use cudap_debugger::task::NoProgress;
use cudap_debugger::text::{counted, file_name};
use cudap_debugger::threads::groups;

use super::Outcome;
use super::reports::{files_of_run, has_json_name, may_be_report, merge_reports, read_merged};
use super::results::{Occurrence, Results};
use crate::{Config, Debuggee, Error, Session};

/// How many folders deep dumps are looked for.
const MAX_DEPTH: u32 = 4;
/// How many groups of threads are named.
const MAX_GROUPS: usize = 3;
/// The type of ELF file that a dump is.
const CORE_FILE: u8 = 4;

/// Whether a file starts as an ELF file or a compressed one does.
pub fn is_binary(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = cudap_debugger::image::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read
        && matches!(
            &start,
            b"\x7fELF" | [0x1f, 0x8b, ..] | b"\xfd7zX" | [0x28, 0xb5, 0x2f, 0xfd] | [_, 0x2a, 0x4d, 0x18]
        )
}

/// A job's folder also has its logs and scripts, which are not worth a complaint each.
fn may_be_dump(path: &Path) -> bool {
    let (name, mut start) = (file_name(path).to_lowercase(), Vec::new());
    let is_read = cudap_debugger::image::open(path).and_then(|file| file.take(18).read_to_end(&mut start)).is_ok();
    let is_named = ["core", "dump"].iter().any(|word| name.contains(word));
    match start[..] {
        _ if name.contains("cudmp") => true,
        [] => is_named && (is_read || path.is_file()),
        [0x7f, b'E', b'L', b'F', ..] => start.get(16).is_none_or(|kind| *kind == CORE_FILE),
        _ => is_binary(path) && ![".log", ".txt", ".tar", ".json", ".csv"].iter().any(|kind| name.contains(kind)),
    }
}

fn collect(folder: &Path, depth: u32, files: &mut Vec<PathBuf>, results: &mut Results) {
    let mut entries: Vec<_> = match std::fs::read_dir(folder) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) => return results.add_dump_problem(folder, format!("Cannot read {}: {error}.", folder.display())),
    };
    entries.sort();
    for path in entries {
        match path.is_dir() {
            true if depth < MAX_DEPTH && !path.is_symlink() => collect(&path, depth + 1, files, results),
            true => {}
            false => files.extend((has_json_name(&path) || may_be_dump(&path)).then_some(path)),
        }
    }
}

/// Where the threads of a stopped GPU are.
pub(super) fn thread_positions(inspector: Inspector) -> String {
    let groups = inspector.gpu().map(groups).unwrap_or_default();
    let each =
        groups.iter().take(MAX_GROUPS).map(|group| format!("{} in {}", counted(group.count, "thread"), group.position));
    each.reduce(|all, next| format!("{all}, {next}")).unwrap_or("no kernel running".into())
}

fn read(path: &Path, results: &mut Results) -> Result<(Occurrence, Vec<Finding>), Error> {
    let mut session = Session::default();
    session.load(Config::new(Debuggee::Dump(path.into())), &NoProgress)?;
    session.start()?;
    let inspector = session.inspect();
    let (dump, mut findings) =
        (inspector.dump().ok_or(control::Error::NotStarted)?, inspector.stop()?.findings.clone());
    match dump.damage() {
        Some(damage) => results.add_dump_problem(path, format!("{}: {damage}", path.display())),
        None if findings.is_empty() => results.remarks.push(format!(
            "No fault and no hang in {}: {}.",
            path.display(),
            thread_positions(inspector)
        )),
        None => {}
    }
    if !dump.has_memory() {
        findings.iter_mut().for_each(|finding| finding.notes.push("The dump was made without global memory.".into()));
    }
    let changed = || Some(path.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs());
    let time = dump.time().or_else(changed);
    Ok((Occurrence { dump: Some(path.into()), process: dump.process(), time, found_at: None }, findings))
}

/// The dumps and reports that `paths` name or contain, each once, without `report_file`.
fn find(paths: &[PathBuf], report_file: Option<&Path>, results: &mut Results) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        let before = (files.len(), results.problems.len());
        if path.is_dir() {
            collect(path, 0, &mut files, results)
        } else {
            files.push(path.clone())
        }
        if (files.len(), results.problems.len()) == before {
            add_empty_folder(path, results);
        }
    }
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let mut seen: HashSet<_> = report_file.and_then(identity).into_iter().collect();
    files.retain(|path| identity(path).is_none_or(|file| seen.insert(file)));
    files
}

fn add_empty_folder(path: &Path, results: &mut Results) {
    let message = format!(
        "There is no dump in {}, and no report. Run the program with CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 to get a dump.",
        path.display()
    );
    results.add_dump_problem(path, message);
}

/// Reads dumps, reports and folders of them, and groups their findings by cause. `report_file` is not read. With
/// `run`, only the reports of that run are.
pub fn triage_dumps(paths: &[PathBuf], run: Option<u32>, report_file: Option<&Path>, sources: &SourceMap) -> Outcome {
    if let ([path], None) = (paths, run)
        && let Some(merged) = read_merged(path)
    {
        return Outcome::stored(merged, Results::default());
    }
    let mut results = Results::default();
    let (mut reports, mut dumps): (Vec<_>, Vec<_>) =
        find(paths, report_file, &mut results).into_iter().partition(|path| may_be_report(path));
    if let Some(number) = run {
        dumps.clear();
        reports = files_of_run(reports, number).map_err(|why| results.add_problem(why)).unwrap_or_default();
    }
    let merge = merge_reports(&reports, paths, &mut results);
    dumps.retain(|path| !is_rank_file(path) || !merge.saved_dumps().contains(&*file_name(path)));
    if merge.is_empty() && dumps.is_empty() && results.problems.is_empty() {
        paths.iter().for_each(|path| add_empty_folder(path, &mut results));
    }
    read_all(dumps, &mut results);
    if merge.is_empty() {
        return Outcome { exit: results.status(), results, session: None };
    }
    results.findings().for_each(|finding| finding.note_source(sources));
    Outcome::stored(merge.finish(results.report(&|path| sources.local(path))), results)
}

fn read_all(dumps: Vec<PathBuf>, results: &mut Results) {
    let mut found = Vec::new();
    for path in dumps {
        match catch_unwind(AssertUnwindSafe(|| read(&path, results))) {
            Ok(Ok(dump)) => found.push(dump),
            Ok(Err(error)) => results.add_dump_problem(&path, error.to_string()),
            Err(_) => {
                results.add_dump_problem(&path, format!("{} has met a bug in cudap. Please report it.", path.display()))
            }
        }
    }
    // The time is in whole seconds. Within one, a rank that hangs is more likely to wait for one that has faulted.
    found.sort_by_key(|(dump, findings)| (dump.time, findings.iter().all(|it| it.kind == FindingKind::Hang)));
    results.dumps = found.len();
    for (dump, findings) in found {
        findings.into_iter().for_each(|finding| results.add(finding, dump.clone()));
    }
}
