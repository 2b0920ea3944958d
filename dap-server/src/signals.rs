//! The signals that would end cudap at once, and leave its traps in a program that it has attached to.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::libc;

/// All that can be caught. A batch system warns a job with some of them.
pub fn fatal() -> impl Iterator<Item = i32> {
    use libc::*;
    let named = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ, SIGABRT,
        SIGIO, SIGPWR, SIGSYS, SIGSTKFLT, SIGTRAP,
    ];
    named.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// Waits for one of them, and gives its number. They are caught from this call on.
pub fn arrival() -> std::io::Result<impl Future<Output = i32>> {
    let ((bell, ringer), last) = (std::os::unix::net::UnixStream::pair()?, Arc::default());
    for signal in fatal() {
        signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
        signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
    }
    bell.set_nonblocking(true)?;
    let mut bell = tokio::net::UnixStream::from_std(bell)?;
    Ok(async move {
        _ = tokio::io::AsyncReadExt::read(&mut bell, &mut [0]).await;
        last.load(Ordering::SeqCst) as i32
    })
}
