//! A merged report as text for people. Any of its strings may come from a damaged file.

use cudap_debugger::backend::host::own_line;
use cudap_debugger::diagnose::{CallSite, ThreadStack, finding_rows, first_rows, site_rows};
use cudap_debugger::launcher::run_name;
use cudap_debugger::symbols::short_name;
use cudap_debugger::text::{abridged, counted, file_name, utc};

use crate::report::{
    FindingRecord, FrameRecord, JobRecord, MergedRecord, ProcessRecord, Report, SnapshotGroup, calls, position,
};

/// How many causes are described in full.
const MAX_DESCRIBED: usize = 2;
/// How many causes, places or remarks are listed.
const MAX_LISTED: usize = 20;
/// How many frames, variables or notes are listed.
const MAX_ROWS: usize = 8;
/// How many files or kernels are named in a sentence.
const MAX_NAMED: usize = 4;
/// How many characters of a line are kept.
const MAX_LINE: usize = 600;

/// `text` as one line of bounded length.
pub(super) fn one_line(text: &str) -> String {
    let more = if text.chars().nth(MAX_LINE).is_some() { "…" } else { "" };
    format!("{text:.MAX_LINE$}{more}").replace('\n', "\\n")
}

/// Lines under a label, as a finding's description has them.
fn rows(label: &str, items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut kept: Vec<_> = items.by_ref().take(MAX_ROWS).collect();
    kept.extend(Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")));
    labelled(label, &kept)
}

/// The same for the rows that `describe` makes of a stack.
fn stack_rows(
    label: &str,
    stack: &[FrameRecord],
    is_on_gpu: bool,
    describe: impl Fn(&[CallSite]) -> Vec<String>,
) -> Vec<String> {
    let stack = calls(stack);
    labelled(label, &first_rows(describe(&stack), MAX_ROWS, &stack, is_on_gpu))
}

fn labelled(label: &str, rows: &[String]) -> Vec<String> {
    rows.iter().enumerate().map(|(index, item)| format!("  {:<8}{item}", if index == 0 { label } else { "" })).collect()
}

fn details(finding: &FindingRecord) -> Vec<String> {
    let place = finding.file.as_ref().zip(finding.line).map(|(file, line)| format!("{file}:{line}"));
    let text = finding.source.as_ref().zip(finding.line).map(|(text, line)| format!("{line} | {text}"));
    let edited = finding.source_changed.then(|| "The file has changed since the build.".into());
    let (allocation, is_on_gpu) =
        (finding.allocation.as_ref().filter(|_| finding.leaked.is_none()), finding.device.is_some());
    let is_in_launch = finding.collective.is_some()
        && !finding.launch.is_empty()
        && own_line(&calls(&finding.stack)) == own_line(&calls(&finding.launch));
    [
        rows("Source", place.into_iter().chain(text).chain(edited)),
        rows("Kernel", finding.kernel.clone().filter(|_| finding.collective.is_some())),
        rows("Doubt", finding.reason.clone()),
        stack_rows("Stack", if is_in_launch { &[] } else { &finding.stack }, is_on_gpu, |stack| {
            finding_rows(finding.kind, is_on_gpu, stack)
        }),
        rows("Locals", finding.locals.iter().map(|(name, value)| format!("{name} = {value}"))),
        rows("Model", calls(&finding.compiled_from).iter().map(CallSite::to_string)),
        rows("Launch", site_rows(&calls(&finding.launch)).into_iter().take(2)),
        rows("Forward", site_rows(&calls(&finding.forward)).into_iter().take(2)),
        stack_rows("Made", allocation.map_or(&[], |it| &it.stack), false, site_rows),
        stack_rows("Freed", allocation.map_or(&[], |it| &it.freed), false, site_rows),
        rows("Host", finding.host_threads.iter().map(|it| ThreadStack::from(it).to_string())),
        rows("Note", finding.notes.clone()),
    ]
    .concat()
}

/// The whole text of a finding that exists only as a record.
pub(super) fn describe(finding: &FindingRecord) -> String {
    let lines = [vec![finding.summary.clone()], details(finding)].concat();
    lines.iter().map(|line| one_line(line)).collect::<Vec<_>>().join("\n")
}

/// ` on node17`, or nothing.
fn on_host(host: &Option<String>) -> String {
    host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default()
}

fn capitalised(mut text: String) -> String {
    text.get_mut(..1).map(str::make_ascii_uppercase);
    text
}

fn first_failure(ProcessRecord { rank, host, program, process, exit_code, saved_dump, .. }: &ProcessRecord) -> String {
    let who = rank.map_or(format!("{program} (process {process})"), |rank| format!("rank {rank}"));
    let status = exit_code.filter(|code| *code != 0).map(|code| format!(", which ended with status {code}"));
    let dump = saved_dump.as_ref().map(|name| format!(" Its dump is {name}."));
    format!("The first to fail was {who}{}{}.{}", on_host(host), status.unwrap_or_default(), dump.unwrap_or_default())
}

/// One of several runs, and how it went.
fn run(JobRecord { run, finished, first_failure: first }: &JobRecord) -> String {
    let (name, start) = (capitalised(run_name(run.run.unwrap_or(1), run.job.as_deref())), utc(run.started_at_ms));
    let size = run.size.map(|size| format!(" of {size}")).unwrap_or_default();
    let noun = if run.size.map_or(*finished, u64::from) == 1 { "rank" } else { "ranks" };
    let first = first.as_ref().map(|first| format!(" {}", first_failure(first))).unwrap_or_default();
    format!("  {name}, from {start}: {finished}{size} {noun} succeeded.{first}")
}

/// Up to [`MAX_LISTED`] of `items`, from both ends.
fn ends<T>(items: &[T]) -> impl Iterator<Item = &T> {
    let (start, rest) = items.split_at(items.len().min(MAX_LISTED / 2));
    start.iter().chain(&rest[rest.len().saturating_sub(MAX_LISTED / 2)..])
}

struct JobText<'a> {
    report: &'a Report,
    merged: &'a MergedRecord,
}

impl JobText<'_> {
    fn headline(&self, dumps: usize) -> Vec<String> {
        let dumps = (dumps > 0).then(|| format!(" and {}", counted(dumps as u64, "dump")));
        let read = counted(self.merged.reports, "report") + &dumps.unwrap_or_default();
        let headline = match (self.report.findings.len(), self.report.problems.len()) {
            (0, 0) => format!("No finding in {read}."),
            (0, problems) => format!("{read} with no finding, but {}.", counted(problems as u64, "problem")),
            (causes, _) => format!("{} in {read}, earliest first.", counted(causes as u64, "cause")),
        };
        let rest: Vec<_> = match &self.merged.jobs[..] {
            [] | [_] => self.report.first_failure.iter().map(first_failure).collect(),
            jobs => {
                let heading = format!("They are from {} runs. `--run N` reads only one.", jobs.len());
                [heading].into_iter().chain(ends(jobs).map(run)).collect()
            }
        };
        [vec![headline], rest].concat()
    }

    fn cause(&self, index: usize, finding: &FindingRecord) -> Vec<String> {
        let ranks = finding.found_in.as_ref().map(|all| match finding.rank {
            Some(rank) if all.count() > 1 && all.ranks.len() == 1 => {
                format!("{}, first in rank {rank}{}", all.describe(), on_host(&finding.host))
            }
            _ if all.count() > 1 => all.describe(),
            _ => all.describe() + &on_host(&finding.host),
        });
        let files = finding.dumps.iter().map(|it| file_name(it.dump.as_deref().unwrap_or_default().as_ref()).into());
        let dumps = (files.len() > 0)
            .then(|| format!("{}: {}", counted(files.len() as u64, "dump"), abridged(files, MAX_NAMED)));
        let is_later = |(own, first): &(u64, u64)| own > first && *own < u64::MAX && self.merged.jobs.len() <= 1;
        let times = finding.time_ms.zip(self.report.findings[0].time_ms).filter(is_later);
        let later = times.map(|(own, first)| format!("{:.2} s after the first", (own - first) as f64 / 1000.0));
        let details = if index < MAX_DESCRIBED { details(finding) } else { Vec::new() };
        [vec![finding.summary.clone()], details, rows("In", ranks.into_iter().chain(dumps)), rows("When", later)]
            .concat()
    }

    fn place(&self, SnapshotGroup { processes, snapshot }: &SnapshotGroup) -> Vec<String> {
        let (stack, verb) = (&snapshot.stack, if processes.count() == 1 { "was" } else { "were" });
        let place = position(stack).map_or("at a place that is not known".into(), |place| format!("in {place}"));
        let headline = format!("{} {verb} {place}.", capitalised(processes.describe()));
        let frames = |calls: &[CallSite]| calls.iter().filter(|_| calls.len() > 2).map(CallSite::to_string).collect();
        [
            vec![headline],
            rows("Kernel", snapshot.kernel.as_deref().map(short_name)),
            stack_rows("Stack", stack, false, frames),
        ]
        .concat()
    }

    fn closing(&self) -> Vec<String> {
        let (report, finished) = (self.report, &self.merged.finished);
        let finished = (finished.count() > 0)
            .then(|| format!("{} exited with status 0 and no finding.", capitalised(finished.describe())));
        let unchecked = report.coverage.iter().filter(|it| !it.unchecked.is_empty()).map(|it| {
            let names = abridged(it.unchecked.iter().map(|it| short_name(&it.kernel)), MAX_NAMED);
            format!("{} could not be checked: {names}", counted(it.unchecked.len() as u64, "kernel"))
        });
        let lengths =
            [report.findings.len(), self.merged.jobs.len(), self.merged.snapshots.len(), report.remarks.len()];
        let more =
            lengths.iter().any(|length| *length > MAX_LISTED).then(|| "There is more, which `--json` lists.".into());
        finished
            .into_iter()
            .chain(unchecked)
            .chain(report.remarks.iter().take(MAX_LISTED).cloned())
            .chain(more)
            .collect()
    }
}

/// The text of `report` if it is a merged one. `dumps` were read besides the reports.
pub(super) fn job_text(report: &Report, dumps: usize) -> Option<String> {
    let text = JobText { report, merged: report.merged.as_ref()? };
    let causes = report.findings.iter().take(MAX_LISTED).enumerate().map(|(index, it)| text.cause(index, it));
    // The largest groups show what the job waits for, and the smallest why.
    let places = ends(&text.merged.snapshots).map(|group| text.place(group));
    let paragraphs = [text.headline(dumps)].into_iter().chain(causes).chain(places).chain([text.closing()]);
    let render = |lines: Vec<String>| lines.iter().map(|line| one_line(line) + "\n").collect::<String>();
    Some(paragraphs.filter(|lines| !lines.is_empty()).map(render).collect::<Vec<_>>().join("\n"))
}
