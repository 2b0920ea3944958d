//! The signals that cudap takes for the program, and the state of them that it was started with.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;

/// What cudap was started with, with signal 1 as the lowest bit. `nohup`, for one, has SIGHUP ignored.
pub(crate) static IGNORED: AtomicU64 = AtomicU64::new(0);
pub(crate) static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// It runs before `main`, since Rust's runtime has SIGPIPE ignored by then.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_AT_START: extern "C" fn() = record_state;

extern "C" fn record_state() {
    let blocked = SigSet::thread_get_mask().unwrap_or(SigSet::empty());
    for number in 1..=64 {
        // SAFETY: both calls only read, into a local for which zeros are valid.
        let (is_ignored, is_blocked) = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action);
            (action.sa_sigaction == libc::SIG_IGN, libc::sigismember(blocked.as_ref(), number) == 1)
        };
        IGNORED.fetch_or(u64::from(is_ignored) << (number - 1), Relaxed);
        BLOCKED.fetch_or(u64::from(is_blocked) << (number - 1), Relaxed);
    }
}

/// The signals that end a process by default, can be caught, and are not raised by its own bad accesses and writes.
/// A scheduler warns a job with some of them.
pub(crate) fn terminating() -> impl Iterator<Item = i32> {
    use libc::*;
    let named = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ, SIGABRT,
        SIGIO, SIGPWR, SIGSYS, SIGSTKFLT, SIGTRAP,
    ];
    named.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// nix has no names for the real-time signals.
pub(crate) fn set_of(numbers: impl IntoIterator<Item = i32>) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised, and a number that is no signal's is refused.
    unsafe {
        numbers.into_iter().for_each(|number| _ = libc::sigaddset(&mut set, number));
        SigSet::from_sigset_t_unchecked(set)
    }
}

pub(crate) fn set_ignored(number: i32, is_ignored: bool) {
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(number, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Has `command` start with [`restore_signals`].
pub fn restore_signals_in(command: &mut Command) {
    let restore = || {
        restore_signals();
        Ok(())
    };
    // SAFETY: that function is safe to call between fork and exec.
    unsafe { command.pre_exec(restore) };
}

/// Ignores and blocks the signals that cudap was started with, and no others. It is for a program that is about to be
/// executed, and is safe to call between `fork` and `exec`.
pub fn restore_signals() {
    let has = |bits: &AtomicU64, number: i32| bits.load(Relaxed) >> (number - 1) & 1 == 1;
    (1..=64).for_each(|number| set_ignored(number, has(&IGNORED, number)));
    let _ = set_of((1..=64).filter(|number| has(&BLOCKED, *number))).thread_set_mask();
}

/// For a process that some other program has started: takes it to have been started with no signal ignored or blocked.
pub(crate) fn forget_inherited_signals() {
    [&IGNORED, &BLOCKED].into_iter().for_each(|bits| bits.store(0, Relaxed));
    restore_signals();
}

/// Ends this process by a signal, with no core dump that would replace the program's.
pub fn exit_by_signal(number: i32) -> ! {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = nix::sys::prctl::set_dumpable(false);
    set_ignored(number, false);
    let _ = set_of([number]).thread_unblock();
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(number) };
    // The first process of a container cannot be ended so.
    std::process::exit(128 + number)
}
