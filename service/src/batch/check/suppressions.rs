//! A file of findings that are known, and are not to fail a run.

use std::io::{self, Read};
use std::path::PathBuf;

use cudap_debugger::diagnose::{CallSite, Finding, FindingKind};
use cudap_debugger::text::{did_you_mean, file_name};
use wildmatch::WildMatch;

const MAX_SIZE: u64 = 1 << 20;

/// Why a file of suppressions cannot be used. `place` is a file and a line.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum SuppressionError {
    #[error("Cannot read {}: {}. Correct `--suppressions`.", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} is over the limit of 1 MiB for suppressions. Use `*` to say it shorter.", .0.display())]
    TooLarge(PathBuf),
    #[error("{place}: `{line:.80}` is not a suppression. Write KIND:PATTERN, such as `leak:make_cache`.")]
    Malformed { place: String, line: String },
    #[error("{place}: no finding has the kind `{kind:.40}`. Write one such as `leak`, or `*` for any.{hint}")]
    UnknownKind { place: String, kind: String, hint: String },
}

/// One line: `KIND:PATTERN`.
struct Rule {
    /// Its text, file and line.
    label: String,
    /// None for any kind.
    kind: Option<FindingKind>,
    pattern: WildMatch,
    is_used: bool,
}

/// The findings that are known, and are not to fail a run.
pub struct Suppressions(Vec<Rule>);

fn suppressible_kinds() -> impl Iterator<Item = FindingKind> {
    FindingKind::all().filter(|kind| !matches!(kind, FindingKind::HostException | FindingKind::Sanitizer))
}

impl Rule {
    /// None for a line that is blank or a comment.
    fn parse(line: &str, place: String) -> Result<Option<Self>, SuppressionError> {
        // A lambda's name has a `#` in it, but no space before that.
        let starts_comment = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
        let line = line[..line.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(line.len())].trim();
        if line.is_empty() {
            return Ok(None);
        }
        let (name, pattern) = line.split_once(':').unwrap_or((line, ""));
        let (name, pattern) = (name.trim().to_lowercase(), pattern.trim().trim_matches(['"', '\'', '“', '”']));
        if pattern.is_empty() {
            return Err(SuppressionError::Malformed { place, line: line.into() });
        }
        let kind = suppressible_kinds().find(|kind| kind.name() == name);
        if kind.is_none() && name != "*" {
            let known: Vec<_> = ["*"].into_iter().chain(suppressible_kinds().map(FindingKind::name)).collect();
            return Err(SuppressionError::UnknownKind { place, hint: did_you_mean(&name, &known), kind: name });
        }
        let label = format!("`{line:.80}` at {place}");
        Ok(Some(Self { label, kind, pattern: WildMatch::new(pattern), is_used: false }))
    }
}

/// Text as editors save it, which may be UTF-16.
fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into(),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// The ways to name a frame: its function with or without template arguments, and its file with or without the line.
fn spellings(CallSite { function, source, .. }: &CallSite) -> Vec<String> {
    let mut all = vec![function.clone(), function.split('<').next().unwrap_or_default().into()];
    all.extend(function.split_once(" in ").map(|(_, library)| library.into()));
    if let Some((path, line)) = source {
        let tails = path
            .to_string_lossy()
            .match_indices('/')
            .map(|(at, _)| path.to_string_lossy()[at + 1..].to_string())
            .collect::<Vec<_>>();
        let files = tails.into_iter().chain([path.to_string_lossy().into(), file_name(path).into()]);
        all.extend(files.flat_map(|file| [format!("{file}:{line}"), file]));
    }
    all
}

impl Suppressions {
    /// Reads the rules of each file.
    pub fn read(paths: &[PathBuf]) -> Result<Self, SuppressionError> {
        let mut rules = Vec::new();
        for path in paths {
            let mut bytes = Vec::new();
            let read =
                cudap_debugger::image::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes));
            if read.map_err(|error| SuppressionError::Unreadable(path.clone(), error))? as u64 > MAX_SIZE {
                return Err(SuppressionError::TooLarge(path.clone()));
            }
            for (number, line) in (1..).zip(decode(&bytes).split(['\n', '\r'])) {
                rules.extend(Rule::parse(line, format!("{}:{number}", path.display()))?);
            }
        }
        Ok(Self(rules))
    }

    /// Whether a rule names the finding's kernel, or a frame of its stack or of its allocation's. For one of PyTorch's
    /// operations it may name that, or a frame that has called it.
    pub(super) fn matches(&mut self, finding: &Finding) -> bool {
        let operation = finding.operation.iter().filter(|_| finding.kernel.is_none()).map(|(name, _)| name);
        let callers = operation.clone().flat_map(|_| finding.launch.iter().chain(&finding.forward));
        let kernel = finding.kernel.iter().chain(operation).cloned().map(CallSite::named).collect::<Vec<_>>();
        let calls =
            finding.stack.iter().chain(&kernel).chain(callers).chain(finding.allocation.iter().flat_map(|it| &it.made));
        let names: Vec<_> = calls.flat_map(spellings).chain([String::new()]).collect();
        let fits = |rule: &&mut Rule| {
            rule.kind.is_none_or(|kind| kind == finding.kind) && names.iter().any(|name| rule.pattern.matches(name))
        };
        self.0.iter_mut().filter(fits).map(|rule| rule.is_used = true).count() > 0
    }

    /// A sentence for each rule that has matched nothing.
    pub(super) fn unused(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter(|rule| !rule.is_used)
            .map(|rule| format!("The suppression {} has matched nothing.", rule.label))
    }
}
