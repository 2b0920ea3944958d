//! The signals that would end cudap at once, and leave its traps in a program that it has attached to.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::libc;
use tokio::io::AsyncReadExt;

/// All that can be caught. A batch system warns a job with some of them.
pub fn fatal() -> impl Iterator<Item = i32> {
    use libc::*;
    let named = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ, SIGABRT,
        SIGIO, SIGPWR, SIGSYS, SIGSTKFLT, SIGTRAP,
    ];
    named.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// A socket that a signal handler may write to, and the wait until one has.
pub fn bell() -> std::io::Result<(UnixStream, impl Future<Output = ()>)> {
    let (bell, ringer) = UnixStream::pair()?;
    bell.set_nonblocking(true)?;
    let mut bell = tokio::net::UnixStream::from_std(bell)?;
    Ok((ringer, async move { _ = bell.read(&mut [0]).await }))
}

/// Waits for one of them, and gives its number. They are caught from this call on.
pub fn arrival() -> std::io::Result<impl Future<Output = i32>> {
    let ((ringer, rung), last) = (bell()?, Arc::default());
    for signal in fatal() {
        signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
        signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
    }
    Ok(async move {
        rung.await;
        last.load(Ordering::SeqCst) as i32
    })
}
