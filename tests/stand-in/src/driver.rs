//! The side in the debugger: the life of one module and its kernel, as events.

use std::collections::{BTreeSet, VecDeque};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, MutexGuard};

use cuda_debugapi_sys::{self as sys, Capability, EventKind, Plain};

use crate::program::{cudbgApiClientRevision, cudbgSessionId};
use crate::recording::Recording;
use crate::warps::{self, Outcome, Warp};

pub const MODULE: u64 = 0x1000;
const CONTEXT: u64 = 0x2000;

pub static RECORDING: LazyLock<Recording> = LazyLock::new(crate::load);
static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

pub fn driver() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap()
}

/// What the program does when its last event has been acknowledged.
#[derive(Default, Clone, Copy, PartialEq)]
enum Next {
    #[default]
    Nothing,
    LoadFunctions,
    Announce,
    Launch,
    LoadAgainOrEnd,
}

#[derive(Default)]
pub struct Driver {
    pub notify: Option<sys::Notify>,
    pub events: VecDeque<sys::Event>,
    pub warps: Vec<Warp>,
    pub breakpoints: BTreeSet<u64>,
    pub suspended: bool,
    /// Whether the warps last ran with the whole GPU, and not in a step.
    pub in_run: bool,
    /// Whether each launch is an event.
    pub announces: bool,
    /// The id of the newest launch.
    pub grid: u64,
    program: Option<UnixStream>,
    capabilities: u32,
    next: Next,
    rounds: u32,
    /// How often the API has been shut down.
    finalized: u32,
}

/// Calls the program twice a second. It answers only if its variables were set, and they must agree with ours.
pub fn call_program() {
    let (place, finalized) = (crate::meeting_place(crate::program::cudbgApiClientPid.load(SeqCst)), driver().finalized);
    let mut answer = UnixStream::connect_addr(&place);
    std::thread::spawn(move || {
        while answer.is_err() {
            std::thread::sleep(std::time::Duration::from_millis(500));
            if driver().finalized != finalized {
                return;
            }
            answer = UnixStream::connect_addr(&place);
        }
        let (mut program, mut words) = (answer.unwrap(), [0; 12]);
        program.read_exact(&mut words).unwrap();
        let [revision, session, capabilities] = [0, 1, 2].map(|n| u32::from_le_bytes(words.as_chunks().0[n]));
        assert_eq!((revision, session), (cudbgApiClientRevision.load(SeqCst), cudbgSessionId.load(SeqCst)));
        assert_ne!(capabilities & Capability::LAZY_FUNCTION_LOADING.0, 0);
        driver().capabilities = capabilities;
        driver().post(EventKind::CTX_CREATE, sys::ContextChanged { dev: 0, tid: 0, context: CONTEXT });
        if crate::setting("LOADED").is_some() {
            driver().post(EventKind::ATTACH_COMPLETE, sys::InternalError::default());
        }
        if program.read_exact(&mut [0]).is_ok() {
            let mut driver = driver();
            driver.program = Some(program);
            driver.rounds = crate::setting("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
            driver.load_image();
        }
    });
}

pub fn log(line: &str) {
    if let Some(path) = crate::setting("LOG") {
        writeln!(std::fs::File::options().create(true).append(true).open(path).unwrap(), "{line}").unwrap();
    }
}

impl Driver {
    /// Forgets the program, as the API is shut down.
    pub fn reset(&mut self) {
        *self = Self { finalized: self.finalized + 1, ..Self::default() };
    }

    fn post(&mut self, kind: EventKind, case: impl Plain) {
        let mut event = sys::Event { kind, ..Default::default() };
        event.cases[..case.bytes().len()].copy_from_slice(case.bytes());
        self.events.push_back(event);
        self.call_back();
    }

    fn call_back(&self) {
        let Some(notify) = self.notify else { return };
        // SAFETY: the debugger has given this callback for this use.
        unsafe { notify(std::ptr::null_mut()) };
    }

    fn load_image(&mut self) {
        let size = RECORDING.image.len() as u64;
        self.post(
            EventKind::ELF_IMAGE_LOADED,
            sys::ImageLoaded { context: CONTEXT, module: MODULE, size, ..Default::default() },
        );
        self.next = Next::LoadFunctions;
    }

    pub fn acknowledge(&mut self) {
        if self.events.is_empty() && !self.suspended {
            self.proceed();
        }
    }

    fn proceed(&mut self) {
        match std::mem::take(&mut self.next) {
            Next::Nothing => {}
            Next::LoadFunctions => {
                let count = RECORDING.sections.len() as u32;
                self.post(
                    EventKind::FUNCTIONS_LOADED,
                    sys::FunctionsLoaded { dev: 0, count, context: CONTEXT, module: MODULE },
                );
                self.next = Next::Announce;
            }
            Next::Announce => {
                (self.next, self.grid) = (Next::Launch, self.grid + 1);
                let launch =
                    sys::KernelReady { gridId: self.grid, functionEntry: RECORDING.entry, ..Default::default() };
                if self.announces { self.post(EventKind::KERNEL_READY, launch) } else { self.proceed() }
            }
            Next::Launch => {
                self.warps = RECORDING.warps.iter().map(Warp::new).collect();
                self.run();
            }
            Next::LoadAgainOrEnd if self.rounds > 0 => self.load_image(),
            Next::LoadAgainOrEnd => {
                let ending = RECORDING.ending.as_ref().expect("this recording has no end");
                serde_json::to_writer(self.program.take().unwrap(), ending).unwrap();
            }
        }
    }

    pub fn resume(&mut self) {
        self.suspended = false;
        if self.warps.is_empty() { self.acknowledge() } else { self.run() }
    }

    fn run(&mut self) {
        self.in_run = true;
        let all: Vec<_> = (0..self.warps.len()).collect();
        if warps::run(&mut self.warps, &all, &self.breakpoints, None) == Outcome::Trapped {
            self.suspended = true;
            match self.capabilities & Capability::SUSPEND_EVENTS.0 {
                0 => self.call_back(),
                _ => self.post(EventKind::ALL_DEVICES_SUSPENDED, sys::InternalError::default()),
            }
        } else if self.warps.iter().all(|warp| warp.state().valid == 0) {
            self.warps.clear();
            if crate::setting("LAUNCHES").is_some_and(|launches| self.grid < launches.parse().unwrap()) {
                self.next = Next::Announce;
                return self.proceed();
            }
            self.post(
                EventKind::ELF_IMAGE_UNLOADED,
                sys::ImageUnloaded { context: CONTEXT, module: MODULE, ..Default::default() },
            );
            (self.next, self.rounds) = (Next::LoadAgainOrEnd, self.rounds - 1);
        }
    }
}
