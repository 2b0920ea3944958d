//! The arguments of `launch` and `attach`, which users write by hand.

use std::ffi::OsString;
use std::path::PathBuf;

use cudap_debugger::breakpoints::{Kernels, SourceMap};
use cudap_debugger::control::{Checks, MemorySettings, OnApiError, Techniques};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::target::host::{Command, Origin};
use serde_json::{Map, Value};

use super::Error;

/// Keys that editors put in for their own use.
const EDITORS_OWN: &[&str] = &[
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
    "linux",
    "osx",
    "windows",
];

/// What to debug.
pub enum Subject {
    Program(Command),
    Dump(PathBuf),
    Process(HostThreadId, Origin),
}

/// Where the program has its input and output.
#[derive(Clone, Copy)]
pub enum Console {
    Internal,
    Integrated,
    External,
}

pub struct Configuration {
    pub subject: Subject,
    pub console: Console,
    pub follows_children: bool,
    pub stop_on_entry: bool,
    pub no_debug: bool,
    pub sources: SourceMap,
    pub kernels: Kernels,
    pub break_on_launch: bool,
    pub techniques: Techniques,
    pub on_api_error: OnApiError,
    pub memory: MemorySettings,
    /// Keys that have no effect.
    pub ignored: Vec<String>,
}

/// The keys that have not been read yet.
struct Keys(Map<String, Value>);

fn wrong(key: &str, expected: &str) -> Error {
    Error::Configuration(format!("`{key}` must be {expected}."))
}

/// People leave the quotes off numbers and booleans.
fn word(value: Value) -> Option<OsString> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

pub fn expand_home(path: &str) -> PathBuf {
    let below_home = path.strip_prefix("~/").or((path == "~").then_some(""));
    below_home.and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or_else(|| path.into())
}

impl Keys {
    fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key).filter(|value| !value.is_null())
    }

    fn path(&mut self, key: &str) -> Result<Option<PathBuf>, Error> {
        match self.take(key) {
            Some(Value::String(path)) => Ok((!path.is_empty()).then(|| expand_home(&path))),
            Some(_) => Err(wrong(key, "a path, as a string")),
            None => Ok(None),
        }
    }

    fn flag(&mut self, key: &str, default: bool) -> Result<bool, Error> {
        self.take(key)
            .map_or(Ok(default), |value| value.as_bool().ok_or_else(|| wrong(key, "true or false, without quotes")))
    }

    fn object(&mut self, key: &str, expected: &str) -> Result<Map<String, Value>, Error> {
        match self.take(key) {
            Some(Value::Object(entries)) => Ok(entries),
            // Lua cannot tell an empty table from an empty list.
            Some(Value::Array(items)) if items.is_empty() => Ok(Map::new()),
            Some(_) => Err(wrong(key, expected)),
            None => Ok(Map::new()),
        }
    }

    fn args(&mut self) -> Result<Vec<OsString>, Error> {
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
    fn names(&mut self, key: &str, expected: &str) -> Result<Vec<String>, Error> {
        let names = match self.take(key) {
            Some(Value::Array(names)) => names,
            Some(Value::Object(entries)) if entries.is_empty() => Vec::new(),
            one => one.into_iter().collect(),
        };
        names.iter().map(|name| name.as_str().map(String::from).ok_or_else(|| wrong(key, expected))).collect()
    }

    fn kernels(&mut self) -> Result<Kernels, Error> {
        let names = self.names("kernels", r#"a list of names or globs, such as ["scale", "reduce*", "!*_test"]"#)?;
        Ok(Kernels::new(names.iter().map(String::as_str)))
    }

    fn memcheck(&mut self) -> Result<Checks, Error> {
        if self.0.get("memcheck").is_some_and(|value| value.is_boolean() || value == "true" || value == "false") {
            return Ok(if self.flag("memcheck", false)? { Checks::ALL } else { Checks::default() });
        }
        let names = self.names("memcheck", r#"true, false, or a list of checks such as ["global", "free"]"#)?;
        Checks::named(names.iter().map(String::as_str))
            .map_err(|why| Error::Configuration(format!("In `memcheck`: {why}")))
    }

    fn on_api_error(&mut self) -> Result<OnApiError, Error> {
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
    fn process(&mut self) -> Result<Option<HostThreadId>, Error> {
        let Some(value) = self.take("processId").or_else(|| self.take("pid")).filter(|value| value != "") else {
            return Ok(None);
        };
        let id = word(value).and_then(|text| text.to_str()?.trim().parse().ok()).filter(|id| *id > 0);
        id.map(|id| Some(HostThreadId(id))).ok_or_else(|| wrong("processId", "the number of a process, such as 4242"))
    }

    fn console(&mut self) -> Result<Console, Error> {
        let Some(value) = self.take("console") else { return Ok(Console::Internal) };
        match value.as_str().map(|word| word.trim().to_lowercase()).as_deref() {
            Some("internalconsole" | "") => Ok(Console::Internal),
            Some("integratedterminal") => Ok(Console::Integrated),
            Some("externalterminal") => Ok(Console::External),
            // It is named among those that have no effect.
            _ => {
                self.0.insert("console".into(), value);
                Ok(Console::Internal)
            }
        }
    }

    fn sources(&mut self) -> Result<SourceMap, Error> {
        let expected = r#"an object such as {"/build/path": "/local/path"}"#;
        let entry = |(built, local): (String, Value)| {
            let local = expand_home(local.as_str().ok_or_else(|| wrong("sourceMap", expected))?);
            Ok((built.into(), std::path::absolute(&local).unwrap_or(local)))
        };
        self.object("sourceMap", expected)?.into_iter().map(entry).collect::<Result<Vec<_>, _>>().map(SourceMap::new)
    }
}

impl Configuration {
    /// `attaches` is whether they came with `attach`.
    pub fn read(arguments: Map<String, Value>, attaches: bool) -> Result<Self, Error> {
        let mut keys = Keys(arguments);
        let (core, program, cwd) = (keys.path("core")?, keys.path("program")?, keys.path("cwd")?);
        let (args, env, sources) = (keys.args()?, keys.env()?, keys.sources()?);
        let (stop_on_entry, no_debug) = (keys.flag("stopOnEntry", false)?, keys.flag("noDebug", false)?);
        let (kernels, break_on_launch) = (keys.kernels()?, keys.flag("breakOnLaunch", false)?);
        let techniques = Techniques {
            device_conditions: keys.flag("deviceConditions", true)?,
            late_attach: keys.flag("lateAttach", true)?,
        };
        let on_api_error = keys.on_api_error()?;
        let memory = MemorySettings {
            checks: keys.memcheck()?,
            data_breakpoints: keys.flag("dataBreakpoints", false)?,
            track_allocations: keys.flag("trackAllocations", true)?,
        };
        let (console, follows_children) = (keys.console()?, keys.flag("followChildren", true)?);
        let subject = match (core, program) {
            (Some(core), _) => Subject::Dump(cwd.unwrap_or_default().join(core)),
            _ if attaches => {
                let none = || {
                    Error::Configuration(
                        "Set `processId` to the process to attach to, or `core` to a GPU core dump.".into(),
                    )
                };
                Subject::Process(
                    keys.process()?.ok_or_else(none)?,
                    if keys.flag("child", false)? { Origin::Child } else { Origin::Attached },
                )
            }
            (None, Some(program)) => Subject::Program(Command { program, args, cwd, env }),
            (None, None) => {
                return Err(Error::Configuration(
                    "Set `program` to the executable to debug, or `core` to a GPU core dump.".into(),
                ));
            }
        };
        let is_ignored = |(key, _): &(String, Value)| !(key.starts_with("__") || EDITORS_OWN.contains(&&**key));
        let ignored = keys.0.into_iter().filter(is_ignored).map(|(key, _)| key).collect();
        Ok(Self {
            subject,
            console,
            follows_children,
            stop_on_entry,
            no_debug,
            sources,
            kernels,
            break_on_launch,
            techniques,
            on_api_error,
            memory,
            ignored,
        })
    }
}
