//! Reading each launch key in the forms that people and editors give it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cudap_debugger::control::{Checks, OnApiError};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::{KernelFilter, SourceMap, Workspace};
use cudap_debugger::text::did_you_mean;
use cudap_service::expand_home;
use serde_json::{Map, Value, json};

use super::Console;
use super::environment::{self, Changes};
use super::error::ConfigurationError as Error;
use super::gdb::Commands;
use crate::adapter::paths::Mapping;

/// Keys that editors put in for their own use.
const EDITOR_KEYS: &[&str] = &[
    "type",
    "request",
    "name",
    "presentation",
    "preLaunchTask",
    "postDebugTask",
    "internalConsoleOptions",
    "debugServer",
    "serverReadyAction",
    "suppressMultipleSessionWarning",
    "osx",
    "windows",
];

/// The launch keys, each of which is removed as it is read.
pub(super) struct Keys {
    unread: Map<String, Value>,
    /// The names that have been asked for.
    known: Vec<&'static str>,
}

fn wrong(key: &'static str, expected: &'static str) -> Error {
    Error::WrongType { key, expected }
}

/// People leave the quotes off numbers and booleans.
fn word(value: Value) -> Option<OsString> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

impl Keys {
    /// A block for Linux outranks the rest, and one for another system is for an editor to look at.
    pub(super) fn new(mut all: Map<String, Value>) -> Self {
        if let Some(Value::Object(own)) = all.remove("linux") {
            all.extend(own);
        }
        Self { unread: all, known: EDITOR_KEYS.into() }
    }

    pub(super) fn set(&mut self, key: &str, value: Value) {
        self.unread.insert(key.into(), value);
    }

    /// Those that nothing has read.
    pub(super) fn unread(&self) -> impl Iterator<Item = &str> {
        let is_blank = |key: &str, value: &Value| {
            ["args", "env", "environment", "stopAtEntry"].contains(&key)
                && [json!([]), json!({}), json!(""), json!(false)].contains(value)
        };
        self.unread
            .iter()
            .filter(move |(key, value)| !is_blank(key, value))
            .map(|(key, _)| key.as_str())
            .filter(|key| !(key.starts_with("__") || EDITOR_KEYS.contains(key)))
    }

    /// A question about each of those that looks like a typo.
    pub(super) fn typo_hints(&self) -> String {
        let typos =
            self.unread().filter(|key| !self.known.contains(key)).map(|key| (key, did_you_mean(key, &self.known)));
        typos
            .filter(|(_, hint)| !hint.is_empty())
            .map(|(key, hint)| hint.replace('?', &format!(" for `{key}`?")))
            .collect()
    }

    /// A list, or one of its items by itself.
    fn list(&mut self, key: &'static str) -> Vec<Value> {
        match self.take(key) {
            Some(Value::Array(items)) => items,
            Some(Value::Object(entries)) if entries.is_empty() => Vec::new(),
            one => one.into_iter().collect(),
        }
    }

    pub(super) fn commands(&mut self) -> Result<Commands, Error> {
        let mut commands = Commands::default();
        for key in ["setupCommands", "initCommands"] {
            for item in self.list(key) {
                let text = item.as_str().or(item["text"].as_str());
                commands.take(text.ok_or_else(|| {
                    wrong(key, r#"a list of commands, such as ["break main"] or [{"text": "break main"}]"#)
                })?);
            }
        }
        Ok(commands)
    }

    /// `envFile`, `environment` and `env`, each outranking the one before.
    pub(super) fn environment(&mut self, cwd: Option<&Path>, remarks: &mut Vec<String>) -> Result<Changes, Error> {
        let (mut unset_in_file, mut unset) = Default::default();
        let file =
            self.path("envFile")?.map(|path| cwd.map(|cwd| cwd.join(&path)).filter(|it| it.exists()).unwrap_or(path));
        let read =
            |path: PathBuf| environment::read_file(&path, &mut unset_in_file).map_err(|why| Error::EnvFile(path, why));
        let mut changes = file.map(read).transpose()?.unwrap_or_default();
        let is_list = self.unread.get("environment").is_some_and(Value::is_array);
        let pair = |mut item: Value| match item {
            Value::String(line) => line.split_once('=').map(|(name, value)| vec![(name.into(), value.into())]),
            Value::Object(_) if item["name"].is_string() => {
                Some(vec![(item["name"].as_str()?.to_string(), item.get_mut("value")?.take())])
            }
            Value::Object(entries) if !is_list || entries.len() == 1 => Some(entries.into_iter().collect()),
            _ => None,
        };
        let malformed = || wrong("environment", r#"a list such as [{"name": "NAME", "value": "value"}]"#);
        for (name, value) in
            self.list("environment").into_iter().map(pair).collect::<Option<Vec<_>>>().ok_or_else(malformed)?.concat()
        {
            let value = (!value.is_null()).then(|| word(value).ok_or_else(malformed)).transpose()?;
            let value =
                value.map(|text| environment::expand(&text.to_string_lossy(), &changes, &mut unset)).transpose();
            changes.push((name.into(), value?));
        }
        changes.extend(self.env()?);
        remarks.extend(environment::remark("envFile", &unset_in_file));
        remarks.extend(environment::remark("environment", &unset));
        Ok(changes)
    }

    pub(super) fn mappings(&mut self) -> Result<Vec<Mapping>, Error> {
        let one = |item: Value| {
            let (client, own) =
                item["localRoot"].as_str().zip(item["remoteRoot"].as_str()).filter(|(client, _)| !client.is_empty())?;
            Some(Mapping { client: client.into(), local: std::path::absolute(expand_home(own)).ok()? })
        };
        let all: Option<_> = self.list("pathMappings").into_iter().map(one).collect();
        all.ok_or_else(|| wrong("pathMappings", r#"a list such as [{"localRoot": "/here", "remoteRoot": "/there"}]"#))
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.unread.remove(key).filter(|value| !value.is_null())
    }

    pub(super) fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, Error> {
        match self.take(key) {
            Some(Value::String(path)) => Ok((!path.is_empty()).then(|| expand_home(&path))),
            Some(_) => Err(wrong(key, "a path, as a string")),
            None => Ok(None),
        }
    }

    pub(super) fn flag(&mut self, key: &'static str, default: bool) -> Result<bool, Error> {
        self.take(key)
            .map_or(Ok(default), |value| value.as_bool().ok_or_else(|| wrong(key, "true or false, without quotes")))
    }

    pub(super) fn object(&mut self, key: &'static str, expected: &'static str) -> Result<Map<String, Value>, Error> {
        match self.take(key) {
            Some(Value::Object(entries)) => Ok(entries),
            // Lua cannot tell an empty table from an empty list.
            Some(Value::Array(items)) if items.is_empty() => Ok(Map::new()),
            Some(_) => Err(wrong(key, expected)),
            None => Ok(Map::new()),
        }
    }

    pub(super) fn args(&mut self) -> Result<Vec<OsString>, Error> {
        let words = match self.take("args") {
            Some(Value::Array(items)) => items.into_iter().map(word).collect(),
            Some(Value::String(line)) => {
                shlex::split(&line).map(|words| words.into_iter().map(OsString::from).collect())
            }
            Some(Value::Object(entries)) if entries.is_empty() => Some(Vec::new()),
            Some(_) => None,
            None => Some(Vec::new()),
        };
        words.ok_or_else(|| wrong("args", "a list of strings, or one string in which every quote is closed"))
    }

    fn env(&mut self) -> Result<Vec<(OsString, Option<OsString>)>, Error> {
        let expected = r#"an object such as {"NAME": "value"}"#;
        let entry = |(name, value): (String, Value)| match value {
            Value::Null => Ok((name.into(), None)),
            value => Ok((name.into(), Some(word(value).ok_or_else(|| wrong("env", expected))?))),
        };
        self.object("env", expected)?.into_iter().map(entry).collect()
    }

    /// A list of strings, or one by itself.
    pub(super) fn names(&mut self, key: &'static str, expected: &'static str) -> Result<Vec<String>, Error> {
        let names = self.list(key);
        names.iter().map(|name| name.as_str().map(String::from).ok_or_else(|| wrong(key, expected))).collect()
    }

    pub(super) fn kernels(&mut self) -> Result<KernelFilter, Error> {
        let names = self.names("kernels", r#"a list of names or globs, such as ["scale", "reduce*", "!*_test"]"#)?;
        Ok(KernelFilter::new(names.iter().map(String::as_str)))
    }

    pub(super) fn memcheck(&mut self) -> Result<Checks, Error> {
        if self.unread.get("memcheck").is_some_and(|value| value.is_boolean() || value == "true" || value == "false") {
            return Ok(if self.flag("memcheck", false)? { Checks::DEFAULT } else { Checks::default() });
        }
        let names = self.names("memcheck", r#"true, false, or a list of checks such as ["global", "free"]"#)?;
        Checks::named(names.iter().map(String::as_str)).map_err(Error::Memcheck)
    }

    pub(super) fn on_api_error(&mut self) -> Result<OnApiError, Error> {
        let Some(value) = self.take("onAPIError") else { return Ok(OnApiError::default()) };
        match value.as_str().map(|word| word.trim().to_lowercase()).as_deref() {
            Some("stop") => Ok(OnApiError::Stop),
            // The second is Nsight's word.
            Some("report" | "ignore") => Ok(OnApiError::Report),
            Some("hide") => Ok(OnApiError::Hide),
            _ => Err(wrong("onAPIError", r#""stop", "report" or "hide""#)),
        }
    }

    /// An editor's process picker gives a string.
    pub(super) fn process(&mut self) -> Result<Option<HostThreadId>, Error> {
        let Some(value) = self.take("processId").or(self.take("pid")).filter(|value| value != "") else {
            return Ok(None);
        };
        let id = word(value).and_then(|text| text.to_str()?.trim().parse().ok()).filter(|id| *id > 0);
        id.map(|id| Some(HostThreadId(id))).ok_or_else(|| wrong("processId", "the number of a process, such as 4242"))
    }

    pub(super) fn console(&mut self) -> Result<Console, Error> {
        let usual = if self.flag("externalConsole", false)? { Console::External } else { Console::Internal };
        let Some(value) = self.take("console") else { return Ok(usual) };
        match value.as_str().map(|word| word.trim().to_lowercase()).as_deref() {
            Some("internalconsole" | "") => Ok(Console::Internal),
            Some("integratedterminal") => Ok(Console::Integrated),
            Some("externalterminal") => Ok(Console::External),
            // It is named among those that have no effect.
            _ => {
                self.unread.insert("console".into(), value);
                Ok(Console::Internal)
            }
        }
    }

    /// Where to search for sources that are missing.
    pub(super) fn workspace(&mut self, cwd: Option<&Path>, mappings: &[Mapping]) -> Result<Workspace, Error> {
        let is_given = self.unread.get("sourceFolders").is_some_and(|value| !value.is_null());
        let folders = self.names("sourceFolders", r#"a list of folders, such as ["/home/me/app"]"#)?;
        Ok(match is_given {
            true => Workspace::new(folders.iter().map(|it| cwd.unwrap_or(Path::new("")).join(expand_home(it)))),
            false => Workspace::here(mappings.iter().map(|it| it.local.clone()).chain(cwd.map(PathBuf::from))),
        })
    }

    pub(super) fn sources(&mut self, commands: &Commands, cwd: Option<&Path>) -> Result<SourceMap, Error> {
        let in_cwd = |path: &PathBuf| cwd.map_or(path.clone(), |cwd| cwd.join(path));
        let (expected, mut pairs) = (
            r#"an object such as {"/build/path": "/local/path"}"#,
            Vec::from_iter(commands.substitutions.iter().map(|(built, local)| (built.clone(), in_cwd(local)))),
        );
        for key in ["sourceMap", "sourceFileMap"] {
            for (built, local) in self.object(key, expected)? {
                let local = local.as_str().or(local["editorPath"].as_str()).ok_or_else(|| wrong(key, expected))?;
                pairs.push((built.into(), expand_home(local)));
            }
        }
        let whole = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        let map = SourceMap::new(pairs.into_iter().map(|(built, local)| (built, whole(local))));
        Ok(map.with_folders(commands.folders.iter().flat_map(|it| [in_cwd(it), it.clone()]).map(whole).collect()))
    }
}
