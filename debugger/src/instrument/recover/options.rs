//! The options with which ptxas made a cubin.

use std::collections::BTreeSet;

use cudap_ptx::Target;

use super::RecoverError;
use super::unit::Unit;
use crate::symbols::{DebugLevel, Symbols};

/// Options that name files, choose messages, or say what is given anew, as ptxas records them.
const LEFT_OUT: [&str; 11] = ["-o", "-optf", "-ias", "-arch", "-m", "-c", "-e", "-v", "-w", "-Werror", "-lineinfo"];
const MESSAGES: [&str; 2] = ["-warn-", "-suppress-"];
/// A limit that units need not agree on. Each kernel of a linked module is limited to the registers that it had.
const REGISTER_LIMIT: &str = "-maxrregcount";
/// What nvcc passes for `-G`.
const DEBUG: [&str; 3] = ["-g", "-no-bb-merge", "-ret-end"];

pub(super) struct Options {
    pub words: Vec<String>,
    /// Whether they are from the cubin's notes, and not assumed.
    pub are_known: bool,
}

/// Each option of a recorded command line, with its value.
pub(super) fn parse(arguments: &str) -> impl Iterator<Item = (&str, &str)> {
    let starts =
        arguments.match_indices('-').map(|(at, _)| at).filter(|at| *at == 0 || arguments[..*at].ends_with(' '));
    starts.map(|at| {
        let option = arguments[at..].split(" -").next().unwrap_or_default();
        option.split_once(' ').map_or((option, ""), |(name, value)| (name, value.trim()))
    })
}

/// Those of them that decide the code.
fn deciding(arguments: &str, is_linked: bool) -> BTreeSet<(&str, &str)> {
    let decides = |name: &str| {
        !(LEFT_OUT.contains(&name)
            || MESSAGES.iter().any(|it| name.starts_with(it))
            || is_linked && name == REGISTER_LIMIT)
    };
    parse(arguments).filter(|(name, _)| decides(name)).collect()
}

impl Options {
    pub fn of(symbols: &Symbols, units: &[Unit], target: &Target) -> Result<Self, RecoverError> {
        let (mut runs, is_linked) = (symbols.cubin().arguments_of("ptxas"), units.iter().any(|it| it.is_relocatable));
        // PTX that has lines gets a listing without being asked. If all have asked, the other runs were for other code,
        // such as the device runtime's.
        let keeps_lines = |run: &&str| parse(run).any(|(name, _)| name == "-g" || name == "-lineinfo");
        if runs.iter().copied().filter(keeps_lines).count() >= units.len() {
            runs.retain(keeps_lines);
        }
        let mut distinct: BTreeSet<_> = runs.iter().map(|run| deciding(run, is_linked)).collect();
        let with_code = units.iter().filter(|unit| !unit.code.is_empty());
        if distinct.len() > 1 || with_code.into_iter().any(|unit| unit.target.is_debug != target.is_debug) {
            return Err(RecoverError::MixedOptions);
        }
        let is_debug = symbols.debug_level() == DebugLevel::Full;
        let assumed = || DEBUG.into_iter().filter(|_| is_debug).map(|name| (name, "")).collect();
        let (are_known, options) = (!distinct.is_empty(), distinct.pop_first().unwrap_or_else(assumed));
        let join = |(name, value): (&str, &str)| if value.is_empty() { name.into() } else { format!("{name}={value}") };
        let mut words: Vec<String> = options.into_iter().map(join).collect();
        words.extend((!is_debug).then(|| "-lineinfo".into()));
        words.push(format!("-arch=sm_{}{}", symbols.cubin().arch(), suffix(&runs, target)));
        Ok(Self { words, are_known })
    }
}

/// The letter after the architecture's number. PTX for `sm_90` may have been compiled for `sm_90a`.
fn suffix<'a>(runs: &[&'a str], target: &'a Target) -> &'a str {
    let recorded = runs.iter().flat_map(|run| parse(run)).filter(|(name, _)| *name == "-arch");
    let letters = recorded.filter_map(|(_, arch)| arch.rsplit(|c: char| c.is_ascii_digit()).next());
    letters.chain([&*target.suffix]).find(|letter| ["a", "f"].contains(letter)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_decides_the_code_is_kept() {
        let recorded =
            "my file-2.ptx -suppress-stack-size-warning  -maxrregcount 40 -g  -o my file.cubin -fmad false -c  ";
        assert_eq!(
            Vec::from_iter(deciding(recorded, false)),
            [("-fmad", "false"), ("-g", ""), ("-maxrregcount", "40")]
        );
        assert_eq!(Vec::from_iter(deciding(recorded, true)), [("-fmad", "false"), ("-g", "")]);
    }
}
