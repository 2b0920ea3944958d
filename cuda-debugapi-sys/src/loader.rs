//! Opening the driver and agreeing on a version with it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use libloading::Library;

use crate::{Status, symbol};

/// The library that holds the driver's side of the API. The driver opens it by this name.
const BACK_END: &str = "libcudadebugger.so.1";

/// A version of the API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The CUDA release, such as `(13, 0)`.
    pub release: (u32, u32),
    /// A counter that grows across releases.
    pub revision: u32,
}

impl Version {
    /// The newest version that these bindings were checked against.
    pub const NEWEST: Self = Self { release: (13, 2), revision: 172 };
    /// The oldest release that describes a whole device in one call.
    pub const OLDEST_RELEASE: (u32, u32) = (12, 4);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.release.0, self.release.1, self.revision)
    }
}

/// Why the API could not be had.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The driver's library did not open.
    #[error("{0}")]
    NoDriver(String),
    /// The driver's debugger library did not open.
    #[error("{0}")]
    NoBackEnd(String),
    /// The library lacks a name that every real driver has.
    #[error("{} does not export {symbol}", path.display())]
    NoSymbol {
        /// The library.
        path: PathBuf,
        /// The missing name.
        symbol: &'static str,
    },
    /// The driver predates [`Version::OLDEST_RELEASE`].
    #[error("the driver's Debugger API is version {0}")]
    TooOld(Version),
    /// The driver did not hand out its call table.
    #[error("the driver answered {0}")]
    Refused(Status),
}

/// The driver's call table. Its state is global to the process.
#[derive(Debug, Clone, Copy)]
pub struct Api {
    table: NonNull<*const ()>,
    version: Version,
    offered: Version,
}

// SAFETY: the table is constant and lives as long as the process, since the driver is never unloaded.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

impl Api {
    /// Opens the driver at `path`, introduces this process as a debugger, and asks for the newest version that
    /// both sides know.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        let driver = open(path).map_err(LoadError::NoDriver)?;
        // A driver outside the search path has its back end beside it. Once open, it is found by name.
        open(&path.with_file_name(BACK_END)).or_else(|_| open(Path::new(BACK_END))).map_err(LoadError::NoBackEnd)?;
        let find = |symbol: &'static str| {
            // SAFETY: only the address is taken; each use below gives it the type that the header declares.
            let found = unsafe { driver.get::<*mut ()>(symbol) };
            found.map(|address| *address).map_err(|_| LoadError::NoSymbol { path: path.into(), symbol })
        };
        let check = |status| if status == Status::SUCCESS { Ok(()) } else { Err(LoadError::Refused(status)) };

        type GetVersion = unsafe extern "C" fn(*mut u32, *mut u32, *mut u32) -> Status;
        let (mut major, mut minor, mut revision) = (0, 0, 0);
        let get_version = find("cudbgGetAPIVersion")?;
        // SAFETY: the header's signature, with three valid pointers.
        check(unsafe {
            std::mem::transmute::<*mut (), GetVersion>(get_version)(&mut major, &mut minor, &mut revision)
        })?;
        let offered = Version { release: (major, minor), revision };
        if offered.release < Version::OLDEST_RELEASE {
            return Err(LoadError::TooOld(offered));
        }
        let version = offered.min(Version::NEWEST);

        for (name, value) in version.identity() {
            // SAFETY: these are `uint32_t` variables that the driver leaves to its debugger.
            unsafe { find(name)?.cast::<u32>().write(value) };
        }

        type GetApi = unsafe extern "C" fn(u32, u32, u32, *mut Option<NonNull<*const ()>>) -> Status;
        let (get_api, (major, minor), mut table) = (find("cudbgGetAPI")?, version.release, None);
        // SAFETY: the header's signature. The table that it stores is null or lives as long as the driver.
        check(unsafe { std::mem::transmute::<*mut (), GetApi>(get_api)(major, minor, version.revision, &mut table) })?;
        Ok(Self { table: table.ok_or(LoadError::Refused(Status::INCOMPATIBLE_API))?, version, offered })
    }

    /// The version agreed with the driver.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The driver's own version, which may be newer.
    pub fn offered(&self) -> Version {
        self.offered
    }

    pub(crate) fn entry(&self, slot: usize, since: (u32, u32)) -> Option<*const ()> {
        // SAFETY: a table of this version reaches at least to the slots that were added up to it.
        let read = || unsafe { self.table.add(slot).read() };
        (since <= self.version.release).then(read).filter(|entry| !entry.is_null())
    }
}

static SESSION: AtomicU32 = AtomicU32::new(0);

/// The number by which a program tells this process's attaches apart.
pub fn session() -> u32 {
    SESSION.load(Relaxed)
}

/// Takes the next number, for an [`Api`] that is loaded from now on. A program does not answer to one a second time.
pub fn begin_session() {
    SESSION.fetch_add(1, Relaxed);
}

impl Version {
    /// The variables by which a program and this process, its debugger, find each other. Both must hold them.
    pub fn identity(self) -> [(&'static str, u32); 3] {
        [
            (symbol::CLIENT_PID, std::process::id()),
            (symbol::CLIENT_REVISION, self.revision),
            (symbol::SESSION_ID, session()),
        ]
    }
}

/// Opens a library for good: the driver starts threads, so it can never be unloaded.
fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: opening a library runs its initialisers, and the driver's are meant to be run this way.
    let library = unsafe { Library::new(path) };
    let cause = |error: libloading::Error| std::error::Error::source(&error).unwrap_or(&error).to_string();
    library.map(|library| &*Box::leak(Box::new(library))).map_err(cause)
}
