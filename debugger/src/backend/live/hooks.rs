//! Which of the driver's functions are watched, and for what.

use cuda_calls::{Function, Loader, Matcher, Role, TABLE, Tag, tagged};
use cuda_debugapi_sys::symbol;

use super::failures::LOG_CALLBACK;
use crate::ids::HostThreadId;

/// Calls that are watched together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallGroup {
    /// Those that load GPU code, and the first that defers a free to a stream.
    Loads,
    /// The driver's messages about waiting for a debugger after a fault.
    WaitMessages,
    /// Those that unmap memory from the GPU.
    Frees,
    /// Those that wait for kernels.
    Waits,
    /// The program's end.
    Exit,
    /// The driver's and the runtime's reports of calls that fail.
    Failures,
    /// Those that would return this error after a fault. They are skipped, and return it.
    ForcedErrors(u32),
    /// The agent's reports, and the moment after the program's last destructor.
    Agent,
}

#[derive(Clone, Copy)]
pub(super) enum Hook {
    Load(Loader),
    Free,
    FreeLater,
    /// The driver fetches the host name for its message, and then prints that.
    HostName,
    Print(HostThreadId),
    Wait,
    Exit,
    Log,
    Report,
    /// `cuInit`, which each copy of the runtime calls.
    Init,
    /// The function in which one of those records an error.
    RuntimeError,
    /// The return of a call in which something has failed.
    Outcome,
    ForceResult(u32),
    Agent,
    ExitFree,
    Ending,
}

/// The hook for any export of the driver while a faulted GPU stays suspended. None for those that go on working.
pub(super) fn while_suspended(symbol: &str, code: u32) -> Option<Hook> {
    static WORKS: Matcher = Matcher::new(Tag::WorksWhileSuspended);
    static TEARS_DOWN: Matcher = Matcher::new(Tag::TearsDown);
    let is_api = symbol.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    (is_api && !WORKS.matches(symbol)).then(|| Hook::ForceResult(if TEARS_DOWN.matches(symbol) { 0 } else { code }))
}

/// The symbols of each function to which `hook` gives a hook, by its role.
fn by_role(hook: impl Fn(Role) -> Option<Hook>) -> Vec<(String, Hook)> {
    let hooked = TABLE.iter().filter_map(|function| Some((function, hook(function.role?)?)));
    hooked.flat_map(|(function, hook)| function.symbols().map(move |symbol| (symbol, hook))).collect()
}

fn by_tag(tag: Tag, hook: Hook) -> Vec<(String, Hook)> {
    tagged(tag).flat_map(Function::symbols).map(|symbol| (symbol, hook)).collect()
}

/// For hooks that read no arguments, and so fit every version of a function.
fn all_versions(tags: &[Tag], hook: Hook) -> Vec<(String, Hook)> {
    tags.iter().flat_map(|tag| tagged(*tag)).flat_map(Function::possible_symbols).map(|symbol| (symbol, hook)).collect()
}

impl CallGroup {
    /// The symbols of the driver that it traps.
    pub fn functions(self) -> Vec<String> {
        self.hooks().into_iter().map(|(symbol, _)| symbol).collect()
    }

    pub(super) fn hooks(self) -> Vec<(String, Hook)> {
        match self {
            Self::Loads => {
                let loads = by_role(|role| match role {
                    Role::Load(loader) => Some(Hook::Load(loader)),
                    _ => None,
                });
                [loads, by_tag(Tag::DefersFree, Hook::FreeLater)].concat()
            }
            Self::Frees => by_tag(Tag::RevokesMemory, Hook::Free),
            Self::Waits => all_versions(&[Tag::Synchronizes], Hook::Wait),
            Self::ForcedErrors(code) => {
                all_versions(&[Tag::Synchronizes, Tag::FailsAfterFault], Hook::ForceResult(code))
            }
            Self::Failures => [(symbol::API_ERROR, Hook::Report), (LOG_CALLBACK, Hook::Log), ("cuInit", Hook::Init)]
                .map(|(name, hook)| (name.into(), hook))
                .into(),
            Self::Exit | Self::Agent | Self::WaitMessages => Vec::new(),
        }
    }
}
