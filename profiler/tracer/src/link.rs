//! The connection to the collector, and the thread that feeds it.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, Once};
use std::time::Duration;

use cudap_records::{Batch, Failure, Message, Note, Orders, SOCKET_VARIABLE, Stage, Topic, framed, receive};

use crate::cupti::Fault;
use crate::{activity, ending, nvtx};

/// How often records are sent, and so how much a `kill -9` loses.
const PERIOD: Duration = Duration::from_millis(100);

static CURRENT: AtomicPtr<Link> = AtomicPtr::new(std::ptr::null_mut());
static IS_TRIED: AtomicBool = AtomicBool::new(false);
static IS_CONNECTING: AtomicBool = AtomicBool::new(false);

pub struct Link {
    pub orders: Orders,
    pub marks: Mutex<nvtx::Marks>,
    pub process: u32,
    socket: Mutex<UnixStream>,
    descriptor: i32,
    /// Messages that wait for the feeding thread, so that a slow disk does not hold the program up.
    backlog: Mutex<Vec<u8>>,
    dropped: AtomicU64,
    is_broken: AtomicBool,
}

/// A panic aborts, so no lock is ever poisoned.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn write_all(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of a slice. The flag keeps SIGPIPE from the program.
        let sent = unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn note(topic: Topic) -> Vec<u8> {
    framed(&Note { topic: Some(topic) })
}

/// A child of `fork` makes a link of its own when it needs one. Other threads may have held the locks of this one.
extern "C" fn forget() {
    if let Some(link) = Link::existing() {
        // SAFETY: the child's copy of the socket, which nothing will use again.
        unsafe { libc::close(link.descriptor) };
    }
    CURRENT.store(std::ptr::null_mut(), SeqCst);
    IS_TRIED.store(false, SeqCst);
    IS_CONNECTING.store(false, SeqCst);
}

impl Link {
    /// This is safe in a signal handler.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: it is null or was leaked.
        unsafe { CURRENT.load(SeqCst).as_ref() }
    }

    /// Connects at the first call. There is none if the collector has gone.
    pub fn get() -> Option<&'static Self> {
        while !IS_TRIED.load(SeqCst) {
            if IS_CONNECTING.swap(true, SeqCst) {
                std::thread::yield_now();
            } else {
                _ = Self::connect();
                IS_TRIED.store(true, SeqCst);
            }
        }
        Self::existing()
    }

    pub fn is_current(&self) -> bool {
        std::ptr::eq(self, CURRENT.load(SeqCst))
    }

    fn connect() -> io::Result<()> {
        static ONCE: Once = Once::new();
        // SAFETY: the handler only stores atomics and closes a file.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
        let name = std::env::var(SOCKET_VARIABLE).map_err(io::Error::other)?;
        let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        write_all(&socket, &note(Topic::Hello(())))?;
        let link: &'static Self = Box::leak(Box::new(Self {
            orders: receive(&mut socket)?,
            marks: Mutex::default(),
            process: std::process::id(),
            descriptor: socket.as_raw_fd(),
            socket: Mutex::new(socket),
            backlog: Mutex::default(),
            dropped: AtomicU64::new(0),
            is_broken: AtomicBool::new(false),
        }));
        CURRENT.store(std::ptr::from_ref(link).cast_mut(), SeqCst);
        ending::prepare();
        without_signals(|| std::thread::Builder::new().name("cudap".into()).spawn(|| link.feed())).map(drop)
    }

    fn feed(&self) {
        loop {
            let is_asked = ending::wait(PERIOD);
            activity::flush(is_asked);
            self.flush();
            if is_asked {
                ending::answer();
            }
        }
    }

    fn write(&self, socket: &UnixStream, bytes: &[u8]) -> Option<()> {
        // After a failure the descriptor may be one that the program has closed and opened again as its own.
        let is_sent = !self.is_broken.load(SeqCst) && write_all(socket, bytes).is_ok();
        self.is_broken.store(!is_sent, SeqCst);
        is_sent.then_some(())
    }

    /// Sends all that waits.
    pub fn flush(&self) {
        let marks = locked(&self.marks).take();
        self.queue(marks);
        let socket = locked(&self.socket);
        let mut bytes = std::mem::take(&mut *locked(&self.backlog));
        if let dropped @ 1.. = self.dropped.swap(0, SeqCst) {
            bytes.extend(note(Topic::Batch(Box::new(Batch { dropped, ..Batch::default() }))));
        }
        self.write(&socket, &bytes);
    }

    /// Sends records soon, or counts them as dropped if too many wait.
    pub fn queue(&self, batch: Batch) {
        let records = batch.records() + batch.dropped + batch.unfinished;
        if records == 0 {
            return;
        }
        let bytes = note(Topic::Batch(Box::new(batch)));
        let mut backlog = locked(&self.backlog);
        if backlog.len() as u64 >= self.orders.backlog {
            self.dropped.fetch_add(records, SeqCst);
        } else {
            backlog.extend(bytes);
        }
    }

    /// Sends at once what must not be dropped.
    pub fn tell(&self, topic: Topic) {
        self.write(&locked(&self.socket), &note(topic));
    }

    pub fn ask<M: Message + Default>(&self, topic: Topic) -> Option<M> {
        let mut socket = locked(&self.socket);
        self.write(&socket, &note(topic))?;
        receive(&mut *socket).ok()
    }

    pub fn report(&self, stage: Stage, fault: Fault) {
        self.tell(Topic::Failure(Failure { stage: stage.into(), code: fault.code, detail: fault.detail }));
    }

    /// Reports the outcome if it is a fault.
    pub fn check<T>(&self, stage: Stage, outcome: Result<T, Fault>) -> Option<T> {
        outcome.map_err(|fault| self.report(stage, fault)).ok()
    }
}

/// A thread that `start` makes takes none of the program's signals.
fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: these read and write only the two sets, for which zeroes are valid.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}
