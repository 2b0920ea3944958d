//! The connection to the collector, and the thread that feeds it.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, Once};

use cudap_records::{
    Batch, Edge, Failure, Message, Note, Orders, PERIOD, SOCKET_VARIABLE, Stage, Topic, framed, receive,
};

use crate::cupti::Fault;
use crate::{activity, ending, nvtx};

static CURRENT: AtomicPtr<Link> = AtomicPtr::new(std::ptr::null_mut());
static IS_TRIED: AtomicBool = AtomicBool::new(false);
static IS_CONNECTING: AtomicBool = AtomicBool::new(false);

pub struct Link {
    pub orders: Orders,
    pub marks: Mutex<nvtx::Marks>,
    pub process: u32,
    socket: Mutex<UnixStream>,
    descriptor: i32,
    inode: Option<(u64, u64)>,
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

fn inode(descriptor: i32) -> Option<(u64, u64)> {
    // SAFETY: it writes only to `status`, for which zeroes are valid.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

fn note(topic: Topic) -> Vec<u8> {
    framed(&Note { topic: Some(topic) })
}

/// A child of `fork` makes a link of its own when it needs one. Other threads may have held the locks of this one.
extern "C" fn forget() {
    if let Some(link) = Link::existing().filter(|link| link.has_socket()) {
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

    /// The program may have closed the descriptor, and opened a file of its own under that number.
    fn has_socket(&self) -> bool {
        inode(self.descriptor) == self.inode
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
            inode: inode(socket.as_raw_fd()),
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
                self.tell(Topic::Farewell(()));
                ending::answer();
            }
        }
    }

    fn write(&self, socket: &UnixStream, bytes: &[u8]) -> Option<()> {
        let is_sent =
            !self.is_broken.load(SeqCst) && (bytes.is_empty() || self.has_socket()) && write_all(socket, bytes).is_ok();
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
    pub fn queue(&self, mut batch: Batch) {
        let count = |batch: &Batch| batch.records() + batch.dropped + batch.unfinished;
        if locked(&self.backlog).len() as u64 >= self.orders.backlog {
            // A range that lost only its end would seem to last for ever.
            let begun: HashSet<_> = batch.marks.iter().filter(|it| it.edge() != Edge::End).map(|it| it.range).collect();
            let marks = batch.marks.iter().filter(|mark| !begun.contains(&mark.range)).copied().collect();
            let whole = std::mem::replace(&mut batch, Batch { marks, ..Batch::default() });
            self.dropped.fetch_add(count(&whole) - count(&batch), SeqCst);
        }
        if count(&batch) > 0 {
            let bytes = note(Topic::Batch(Box::new(batch)));
            locked(&self.backlog).extend(bytes);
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
