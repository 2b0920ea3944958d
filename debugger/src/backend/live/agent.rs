//! Loading the [agent](cudap_agent) into a program, and giving it its settings.

use std::mem::offset_of;
use std::ops::Range;
use std::rc::Rc;

use cudap_agent::mailbox::{DAMAGE_SLOTS, NAN_SLOTS};
use cudap_agent::shared::{self, BadLaunch, BadOutput, Directory, Report};
use cudap_agent::{FUNCTIONS, Purpose};

use super::frameworks::Frameworks;
use super::mailbox::Mailbox;
use crate::backend::Heap;
use crate::backend::host::{HostError, HostSymbols, Library, Process, Python};
use crate::ids::{HostAddr, HostThreadId};

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcudap_agent.so"));

/// A report of the agent's that is about no kernel.
pub(crate) struct AgentReport {
    /// What it is about.
    pub what: Report,
    /// The addresses that the call names.
    pub bytes: Range<u64>,
    /// The driver's function that was called.
    pub function: String,
}

impl AgentReport {
    pub(super) fn read([what, address, size, function, ..]: [u64; 6]) -> Option<Self> {
        let function = FUNCTIONS.get(function as usize)?.name.into();
        Some(Self { what: *Report::ALL.get(what as usize)?, bytes: address..address.saturating_add(size), function })
    }
}

/// The agent in a program.
pub(crate) struct Agent {
    /// Its allocations, if it tracks them, and its stacks.
    pub records: Rc<Heap>,
    /// The function through which it reports.
    pub report: HostAddr,
    pub frameworks: Frameworks,
    /// None once no warp is to wait for cudap.
    mailbox: Option<Mailbox>,
}

impl Agent {
    /// Loads it by calls in `thread`, and redirects the driver's functions to it. `options` are the bits of
    /// [`Directory::options`]. None if the driver has no function that allocates.
    pub fn install(
        process: &mut Process,
        thread: HostThreadId,
        driver: &Library,
        (options, tracks_allocations): (u64, bool),
        symbols: &HostSymbols,
    ) -> Result<Option<Self>, HostError> {
        let has_shadows = options & shared::SHADOW_OPTIONS != 0;
        let functions = FUNCTIONS.iter().enumerate().filter(|(_, it)| has_shadows || it.purpose != Purpose::Shadowing);
        let functions =
            driver.exports(functions.map(|(number, it)| (it.symbol(), (number as u64, it.purpose))).collect());
        if functions.iter().all(|(_, (_, purpose))| *purpose != Purpose::Tracking) {
            return Ok(None);
        }
        let library = process.load_agent(thread, IMAGE)?;
        let [Some(directory), Some(thunks), Some(hook_thunks), Some(report)] =
            [shared::DIRECTORY, shared::THUNKS, shared::HOOK_THUNKS, shared::REPORT].map(|name| library.symbol(name))
        else {
            return Err(HostError::NotLoaded);
        };
        let memory = process.memory().clone();
        let detour = |(function, (number, purpose)): &(HostAddr, (u64, Purpose))| {
            let is_intercepted = match purpose {
                Purpose::Calling => false,
                Purpose::Tracking => tracks_allocations,
                Purpose::Checking => options & shared::CHECK_MEMORY != 0,
                Purpose::Launching | Purpose::Shadowing => true,
            };
            let thunk = is_intercepted.then(|| memory.word(HostAddr(thunks.0 + 8 * number)).map(HostAddr));
            Ok((*function, thunk.transpose()?))
        };
        let detours = functions.iter().map(detour).collect::<Result<Vec<_>, HostError>>()?;
        let trampolines = process.build_trampolines(thread, driver, &detours)?;
        let records = Rc::new(Heap::new(memory.clone(), directory, symbols.clone()));
        for (trampoline, (_, (number, _))) in trampolines.iter().zip(&functions) {
            records.set_field(offset_of!(Directory, originals) + 8 * *number as usize, &[trampoline.original.0])?;
        }
        if let Some(python) = Python::find(&symbols.layout(&memory), &memory).filter(|_| tracks_allocations) {
            records.set_field(offset_of!(Directory, python), &python.for_agent())?;
        }
        let mailbox = Mailbox::new().inspect_err(|error| tracing::debug!("no mailbox: {error}")).ok();
        if let Some(mailbox) = &mailbox {
            records
                .set_field(offset_of!(Directory, mailbox), &[std::process::id().into(), mailbox.descriptor() as u64])?;
        }
        let agent = Self { records, report, frameworks: Frameworks::new(hook_thunks), mailbox };
        agent.set_options(options | shared::FOLLOW_KERNELS, 0)?;
        process.install_detours(&trampolines).map(|()| Some(agent))
    }

    /// Sets and clears bits of [`Directory::options`].
    pub fn set_options(&self, set: u64, cleared: u64) -> Result<(), HostError> {
        let offset = offset_of!(Directory, options);
        self.records.set_field(offset, &[self.records.field(offset) & !cleared | set])
    }

    /// Has it ask about each kernel again, before that kernel's next launch.
    pub fn begin_epoch(&self) -> Result<(), HostError> {
        let offset = offset_of!(Directory, epoch);
        self.records.set_field(offset, &[self.records.field(offset).wrapping_add(1)])
    }

    /// Whether a call that fails in `thread` now is one of the agent's own.
    pub fn expects_failure(&self, thread: HostThreadId) -> bool {
        self.records.field(offset_of!(Directory, failing_thread)) == thread.0 as u64
    }

    /// Whether warps can wait for the Debugger API to attach.
    pub fn has_mailbox(&self) -> bool {
        self.mailbox.is_some()
    }

    /// Whether one has asked for that since the last call.
    pub fn take_request(&self) -> bool {
        self.mailbox.as_ref().is_some_and(Mailbox::take_request)
    }

    /// The launches that have damaged a canary since the last call.
    pub fn take_damage(&self) -> Vec<BadLaunch> {
        self.mailbox.iter().flat_map(|it| it.take(DAMAGE_SLOTS)).filter_map(|it| BadLaunch::read(&it)).collect()
    }

    /// The NaNs and infinities that operations have made since the last call, earliest first.
    pub fn take_bad_outputs(&self) -> Vec<BadOutput> {
        let mut all =
            Vec::from_iter(self.mailbox.iter().flat_map(|it| it.take(NAN_SLOTS)).filter_map(|it| BadOutput::read(&it)));
        all.sort_by_key(|bad| bad.order);
        all
    }

    /// Lets all warps that wait for cudap go on, and has no more wait.
    pub fn release_warps(&mut self) {
        self.mailbox = None;
    }

    /// Has it only pass calls on from now on, and take its variants out of the program's graphs.
    pub fn turn_off(&mut self) -> Result<(), HostError> {
        self.release_warps();
        let all = shared::FOLLOW_KERNELS | shared::TAG_LAUNCHES | shared::LIMIT_BACKLOG | shared::OFFER_DETACH;
        self.set_options(0, all).and_then(|()| self.begin_epoch())
    }
}
