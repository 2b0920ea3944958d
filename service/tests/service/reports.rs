//! Report format 1. The files in `stored/` are the output of cudap 0.1.0, and must stay readable.

use cudap_debugger::control::Child;
use cudap_debugger::diagnose::FindingKind;
use cudap_debugger::ids::HostThreadId;
use cudap_service::report::{LeakRecord, Report};
use serde_json::json;

const DUMPS: &str = include_str!("stored/dumps.json");
const TRIAGE_RANKS: &str = include_str!("stored/triage-ranks.json");
const CHECK_RANKS: &str = include_str!("stored/check-ranks.json");

fn read(json: &str) -> Report {
    serde_json::from_str(json).unwrap()
}

fn child(pid: i32, rank: Option<u32>) -> Child {
    Child { pid: HostThreadId(pid), program: "owners".into(), rank }
}

#[test]
fn a_stored_report_opens_whole_and_is_written_back_byte_for_byte() {
    for json in [DUMPS, TRIAGE_RANKS, CHECK_RANKS] {
        assert_eq!(serde_json::to_string_pretty(&read(json)).unwrap() + "\n", json);
    }
    let leak = &read(CHECK_RANKS).findings[1];
    let leaked = Some(LeakRecord { allocations: 3, bytes: 300 });
    assert_eq!((leak.kind, leak.rank, leak.leaked), (FindingKind::Leak, Some(0), leaked));
}

#[test]
fn fields_of_a_later_version_are_ignored() {
    let later = TRIAGE_RANKS.replace("\"rank\":", "\"rack\": \"seven\", \"rank\":");
    assert_ne!(later, TRIAGE_RANKS);
    assert_eq!(read(&later), read(TRIAGE_RANKS));
}

#[test]
fn a_merge_puts_the_childrens_findings_first_with_their_ranks() {
    let (own, stored) = (read(DUMPS), read(CHECK_RANKS));
    let coverage = stored.children[0].coverage.clone();
    let failed = Report { findings: stored.findings[..2].into(), coverage, exit_code: Some(3), ..Report::default() };
    let unranked = Report { findings: stored.findings[2..].into(), ..Report::default() };
    let (first, second) = (child(10, Some(7)), child(11, None));

    let merged = own.clone().merge([(&first, &failed), (&second, &unranked)], Some(&first));

    let (theirs, ours) = merged.findings.split_at(3);
    assert_eq!(theirs.iter().map(|it| it.rank).collect::<Vec<_>>(), [Some(7), Some(7), None]);
    assert!(theirs.iter().map(|it| &it.summary).eq(stored.findings.iter().map(|it| &it.summary)));
    assert_eq!((ours, &merged.problems), (&own.findings[..], &own.problems));
    let processes: Vec<_> =
        merged.children.iter().map(|it| (it.process, it.exit_code, it.coverage.is_some())).collect();
    assert_eq!(processes, [(10, Some(3), true), (11, None, false)]);
    let first_failure = serde_json::to_value(merged.first_failure).unwrap();
    assert_eq!(first_failure, json!({"process": 10, "program": "owners", "rank": 7}));
}

#[test]
fn a_merge_with_no_children_changes_nothing() {
    assert_eq!(read(TRIAGE_RANKS).merge([], None), read(TRIAGE_RANKS));
}

#[test]
fn a_missing_rank_is_shown_where_it_was_after_the_collective_before() {
    let seen = |rank: u32, time: u64, reached: u64, function: &str| json!({"process": rank, "rank": rank, "reached": {"gloo:0": reached}, "stack": [{"function": function}], "timeMs": time});
    let mut waiting = seen(0, 61_000, 3, "train");
    waiting["wait"] = json!({"group": "gloo:0", "members": [[0, 1]], "operation": "all_reduce", "overdue": true, "sequence": 3, "sinceMs": 31_000});
    let observations = json!([seen(1, 30_000, 0, "start_up"), waiting, seen(1, 3_600_000, 2, "load_batch")]);
    let report = Report { observations: serde_json::from_value(observations).unwrap(), ..Report::default() };
    let summary = report.merge([], None).findings.remove(0).summary;
    assert!(summary.ends_with("for rank 1, which is in load_batch"), "{summary}");
}
