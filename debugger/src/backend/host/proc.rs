//! What `/proc` says of any process.

use crate::ids::HostThreadId;

fn strings(process: HostThreadId, file: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// Its program and its arguments.
pub fn command_line(process: HostThreadId) -> Vec<String> {
    strings(process, "cmdline")
}

/// One of the variables that it was started with.
pub fn environment(process: HostThreadId, name: &str) -> Option<String> {
    strings(process, "environ").iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}

/// One line of a thread's `status`, such as `TracerPid`.
pub fn status_field(thread: HostThreadId, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

/// Whether a signal has stopped a process that is not being traced.
pub fn is_stopped(process: HostThreadId) -> bool {
    status_field(process, "State").is_some_and(|state| state.starts_with('T'))
}

/// Whether a signal is in one of the masks of a thread's `status`, such as `SigPnd`.
pub fn has_signal(thread: HostThreadId, mask: &str, signal: i32) -> bool {
    let bits = status_field(thread, mask).and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
}

/// A field of a thread's `stat`, counted from the one after its name.
fn stat_field(thread: HostThreadId, index: usize) -> Option<String> {
    let stat = std::fs::read(format!("/proc/{thread}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(index).map(String::from)
}

/// A main thread that has exited stays a zombie, unreported, until the other threads have exited.
pub(super) fn is_zombie(thread: HostThreadId) -> bool {
    stat_field(thread, 0).is_some_and(|state| state == "Z")
}

/// Whether a thread has been killed or is exiting. It refuses requests from then on, though it may not have run since.
pub(super) fn is_exiting(thread: HostThreadId) -> bool {
    const EXITING_OR_SIGNALLED: u64 = 0x4 | 0x400;
    let flags = || stat_field(thread, 6)?.parse::<u64>().ok();
    ["ShdPnd", "SigPnd"].into_iter().any(|mask| has_signal(thread, mask, nix::libc::SIGKILL))
        || flags().is_some_and(|flags| flags & EXITING_OR_SIGNALLED != 0)
}

pub(super) fn threads(process: HostThreadId) -> Vec<HostThreadId> {
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).map(HostThreadId).collect()
}
