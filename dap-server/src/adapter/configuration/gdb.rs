//! The commands for gdb that launch files have in `initCommands` and `setupCommands`.

use std::path::PathBuf;

use cudap_debugger::breakpoints::{Request, Rule};
use cudap_debugger::symbols::names::Pattern;
use serde_json::{Value, json};

use super::environment::Changes;
use super::expand_home;

/// What a list of commands comes to.
#[derive(Default)]
pub struct Commands {
    /// Launch keys that say the same.
    pub keys: Vec<(&'static str, Value)>,
    pub substitutions: Vec<(PathBuf, PathBuf)>,
    pub folders: Vec<PathBuf>,
    pub environment: Changes,
    pub breakpoints: Vec<(Request, Rule)>,
    pub ignored: Vec<String>,
}

/// Whether `word` is `whole`, or at least its first `least` letters, as gdb allows.
fn is_short_for(word: &str, whole: &str, least: usize) -> bool {
    word.len() >= least && whole.starts_with(word)
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// `ops.cu:40 if i == 3`, or a function in the place of the line.
fn breakpoint(text: &str) -> Option<(Request, Rule)> {
    let (place, condition) = text.split_once(" if ").map_or((text, None), |(place, rest)| (place, Some(rest.into())));
    let place = place.trim().replace(['"', '\''], "");
    let in_file = place.rsplit_once(':').filter(|(file, _)| !file.ends_with(':'));
    let request = match in_file.map(|(file, rest)| (file, rest, rest.trim().parse())) {
        Some((file, _, Ok(line))) => Request::Line { path: expand_home(file.trim()), line },
        Some((_, function, _)) => Request::Function(Pattern::new(function.trim())),
        // A bare line or an address means something only in gdb's own state.
        None if place.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == ':') => {
            Request::Function(Pattern::new(&place))
        }
        None => return None,
    };
    Some((request, Rule::new(condition, None, None)))
}

impl Commands {
    pub fn take(&mut self, command: &str) {
        for line in command.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if self.honour(line).is_none() {
                self.ignored.push(format!("`{line:.80}`"));
            }
        }
    }

    fn honour(&mut self, line: &str) -> Option<()> {
        match first_word(line) {
            ("-enable-pretty-printing", _) => {}
            ("-interpreter-exec", rest) => match &shlex::split(rest)?[..] {
                [_, inner] if !inner.starts_with('-') => self.honour(inner.trim())?,
                _ => return None,
            },
            ("set" | "-gdb-set", rest) => self.set(rest)?,
            ("unset", rest) => match first_word(rest) {
                (what, name) if is_short_for(what, "environment", 3) && !name.is_empty() => {
                    self.environment.push((name.into(), None))
                }
                _ => return None,
            },
            ("cd" | "-environment-cd", folder) => self.keys.push(("cwd", json!(folder.trim_matches('"')))),
            ("-break-insert", rest) => self.breakpoints.push(breakpoint(rest.trim_start_matches("-f "))?),
            (word, rest) if is_short_for(word, "break", 1) => self.breakpoints.push(breakpoint(rest)?),
            (word, rest) if is_short_for(word, "directory", 3) || word == "-environment-directory" => {
                let words = shlex::split(rest)?;
                self.folders
                    .extend(words.iter().flat_map(|word| word.split(':')).filter(|it| !it.is_empty()).map(expand_home));
            }
            _ => return None,
        }
        Some(())
    }

    fn set(&mut self, text: &str) -> Option<()> {
        let (what, rest) = first_word(text);
        let key = match (what, &rest.split_whitespace().collect::<Vec<_>>()[..]) {
            ("cuda", ["api_failures", how @ ("stop" | "ignore" | "hide")]) => ("onAPIError", json!(how)),
            ("cuda", ["api_failures", "stop_all"]) => ("onAPIError", json!("stop")),
            ("cuda", ["api_failures", "ignore_all"]) => ("onAPIError", json!("report")),
            ("cuda", ["break_on_launch", which @ ("application" | "all" | "none")]) => {
                ("breakOnLaunch", json!(*which != "none"))
            }
            ("cuda", ["memcheck", state @ ("on" | "off")]) => ("memcheck", json!(*state == "on")),
            ("args", _) => ("args", json!(rest)),
            ("cwd", _) => ("cwd", json!(rest)),
            ("substitute-path", _) => {
                let [built, local] = &shlex::split(rest)?[..] else { return None };
                self.substitutions.push((built.into(), expand_home(local)));
                return Some(());
            }
            _ if is_short_for(what, "environment", 3) && !rest.is_empty() => {
                let (name, value) = rest.split_at(rest.find(['=', ' ', '\t']).unwrap_or(rest.len()));
                let value = value.trim_start();
                self.environment
                    .push((name.into(), Some(value.strip_prefix('=').unwrap_or(value).trim_start().into())));
                return Some(());
            }
            // cudap is like this anyway.
            ("breakpoint", ["pending", "on"])
            | ("pagination" | "confirm", ["off"])
            | ("disassembly-flavor", ["intel"]) => return Some(()),
            _ => return None,
        };
        self.keys.push(key);
        Some(())
    }
}
