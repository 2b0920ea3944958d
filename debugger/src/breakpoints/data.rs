//! Data breakpoints: which bytes can be watched, and their stops in the access checks of each module.

use std::fmt;

use super::data_location::{Data, DataLocation, DataOwner};
use super::evaluation_mode::SLOW;
use super::{BindState, Breakpoint, Breakpoints, Hit, Request, Status};
use crate::arch::{HardwareWatchpoint, MAX_WATCHPOINTS};
use crate::backend::{Gpu, GpuThread, HostView, ThreadView};
use crate::ids::{Address, BreakpointId, HostAddr, Space};
use crate::instrument::passes::data_breakpoints::{MAX_WATCHES, Watch, clear_watches, set_watch};
use crate::instrument::{Instrumenter, Skip};
use crate::symbols::ThreadContext as _;

/// A data breakpoint shows a thread in all the inlined calls that it is in.
const EVERY_CALL: usize = 1 << 16;

const RETURNED: &str = "The call that had this variable has returned.";

/// Why no data breakpoint can be on some bytes. A `String` is what the user calls them.
#[derive(Debug, thiserror::Error)]
pub enum DataError {
    /// No breakpoint at all can hit on the GPU, for the reason in this sentence.
    #[error("{0}")]
    Obstacle(String),
    /// The launch has no kernel that can be found.
    #[error("The thread's kernel is not known.")]
    UnknownKernel,
    /// There are no bytes.
    #[error("`{0:.80}` has no size. Pick an element, or write `*p@n`.")]
    NoSize(String),
    /// They are in this memory.
    #[error("`{:.80}` is in {} memory. Only global and shared memory can be watched.", .0, .1.name())]
    Unwatchable(String, Space),
    /// The run has no access checks.
    #[error(
        "The kernels were loaded without the probes that data breakpoints need. Restart with `\"dataBreakpoints\": true`."
    )]
    NoChecks,
    /// The kernel whose shared memory they are has none.
    #[error("This kernel cannot be watched, since {0}.")]
    KernelUnchecked(Skip),
    /// They are the host's, and more than its debug registers cover.
    #[error(
        "`{0:.80}` is too large. The processor watches {MAX_WATCHPOINTS} aligned words of up to 8 bytes: pick a member or an element."
    )]
    TooLarge(String),
    /// Their address means nothing in this process.
    #[error("Its address is from an earlier run. Stop where it can be seen, and set it again.")]
    EarlierRun,
}

impl Breakpoint {
    fn data(&self) -> Option<&Data> {
        if let Request::Data(data) = &self.request { Some(data) } else { None }
    }

    /// The symbol of the only kernel that it is for, if it is on shared memory.
    pub(super) fn own_kernel(&self) -> Option<&str> {
        if let DataOwner::Block(_, kernel) = &self.data()?.location.owner { Some(kernel) } else { None }
    }

    /// A condition on the block's index would otherwise hold always or never.
    fn is_for_every_block(&self) -> bool {
        self.rule.condition.as_ref().is_some_and(|condition| condition.contains("blockIdx"))
    }

    fn watch(&self) -> Option<Watch> {
        let Data { location: DataLocation { address, size, owner, .. }, reads, writes } = self.data()?;
        let (space, block) = match owner {
            DataOwner::Host(_) => return None,
            DataOwner::Run(_) => (Space::Global, None),
            DataOwner::Block(block, _) => (Space::Shared, Some(*block).filter(|_| !self.is_for_every_block())),
        };
        Some(Watch { address: Address { space, offset: *address }, size: *size, reads: *reads, writes: *writes, block })
    }
}

impl Breakpoints {
    /// The `size` bytes at `address` as `thread` sees it, or why no data breakpoint can be on them.
    pub fn data_location(
        &self,
        instrumenter: &Instrumenter,
        gpu: &dyn Gpu,
        thread: &GpuThread,
        address: Address,
        size: u64,
        label: String,
    ) -> Result<DataLocation, DataError> {
        if let Some(why) = &self.obstacle {
            return Err(DataError::Obstacle(why.clone()));
        }
        let Address { space, offset } = ThreadView { gpu, lane: thread.lane }.resolve(address);
        let kernel = gpu.kernel(thread.lane.warp.device, thread.grid).ok_or(DataError::UnknownKernel)?;
        let name = kernel.function().map(|function| function.name.to_string()).unwrap_or_default();
        let owner = match space {
            _ if size == 0 => return Err(DataError::NoSize(label)),
            Space::Global | Space::Managed => DataOwner::Run(self.process.unwrap_or_default()),
            Space::Shared => DataOwner::Block(thread.block, name.clone()),
            _ => return Err(DataError::Unwatchable(label, space)),
        };
        match instrumenter.why_unchecked(&kernel, &name) {
            _ if !self.can_watch => Err(DataError::NoChecks),
            Some(why) if space == Space::Shared => Err(DataError::KernelUnchecked(why)),
            _ => Ok(DataLocation { address: offset, size, owner, label }),
        }
    }

    /// The same for bytes that a host thread sees, which may be the GPU's.
    pub fn host_data_location(
        &self,
        view: &HostView,
        address: Address,
        size: u64,
        label: String,
    ) -> Result<DataLocation, DataError> {
        let (process, offset) = (self.process.unwrap_or_default(), address.offset);
        let owner = match view.resolve(address).space {
            _ if size == 0 => return Err(DataError::NoSize(label)),
            Space::Global if !self.can_watch => return Err(DataError::NoChecks),
            Space::Global => DataOwner::Run(process),
            _ if HardwareWatchpoint::covering(HostAddr(offset), size, false).len() > MAX_WATCHPOINTS => {
                return Err(DataError::TooLarge(label));
            }
            _ => DataOwner::Host(process),
        };
        Ok(DataLocation { address: offset, size, owner, label })
    }

    /// The data breakpoints on the host's memory of this run, but for those that have ended or been refused.
    pub(crate) fn host_data(&self) -> impl Iterator<Item = (BreakpointId, &Data)> {
        let all = self.all.iter().filter(|it| it.refusal.is_none() && !it.has_ended);
        all.filter_map(|it| Some((it.id, it.data()?)))
            .filter(|(_, data)| data.location.is_on_host() && self.data_obstacle(data).is_none())
    }

    /// What the processor's debug registers are to watch, each for its breakpoint.
    pub(crate) fn host_watches(&self) -> Vec<(BreakpointId, HardwareWatchpoint)> {
        let mut all = Vec::new();
        for (id, data) in self.host_data().filter(|(_, data)| !data.is_disabled()) {
            let own = HardwareWatchpoint::covering(HostAddr(data.location.address), data.location.size, data.reads);
            if all.len() + own.len() <= MAX_WATCHPOINTS {
                all.extend(own.into_iter().map(|watch| (id, watch)));
            }
        }
        all
    }

    /// Has one of those stop no more, since the call that had its variable has returned. Gives a note that says so.
    pub(crate) fn end_with_call(&mut self, id: BreakpointId) -> Option<String> {
        let breakpoint = self.all.iter_mut().find(|it| it.id == id)?;
        breakpoint.has_ended = true;
        Some(format!("The data breakpoint on {} has ended. {RETURNED}", breakpoint.request))
    }

    /// Whether a breakpoint is on a variable of a call that has returned.
    pub fn has_ended(&self, id: BreakpointId) -> bool {
        self.get(id).is_some_and(|breakpoint| breakpoint.has_ended)
    }

    /// Notes that those could not be set.
    pub(crate) fn refused_host_watches(&mut self, why: &dyn fmt::Display) {
        let watching = self.all.iter_mut().filter(|it| it.data().is_some_and(|data| data.location.is_on_host()));
        watching.for_each(|it| it.refusal = Some(format!("This machine does not lend its debug registers ({why}).")));
    }

    /// Why a data breakpoint cannot hit, whatever code loads.
    fn data_obstacle(&self, data: &Data) -> Option<DataError> {
        match data.location.owner {
            DataOwner::Run(process) | DataOwner::Host(process) if Some(process) != self.process => {
                Some(DataError::EarlierRun)
            }
            DataOwner::Host(_) => None,
            _ if let Some(why) = &self.obstacle => Some(DataError::Obstacle(why.clone())),
            _ => (self.process.is_some() && !self.can_watch).then_some(DataError::NoChecks),
        }
    }

    /// Gives each data breakpoint a number, and its stops in each module.
    pub(super) fn place_data(&mut self, instrumenter: &mut Instrumenter) {
        clear_watches(&mut instrumenter.modules);
        for index in 0..self.all.len() {
            if self.all[index]
                .data()
                .is_none_or(|data| data.location.is_on_host() || self.data_obstacle(data).is_some())
            {
                continue;
            }
            // A warp may still be on its way to the stop of a number that has just been given up.
            let mut free = (1..=MAX_WATCHES).map(|step| (self.last_watch + step) % MAX_WATCHES);
            let number =
                self.all[index].watch.or_else(|| free.find(|it| self.all.iter().all(|other| other.watch != Some(*it))));
            let breakpoint = &mut self.all[index];
            let Some((number, watch)) = number.zip(breakpoint.watch()) else { continue };
            if breakpoint.watch.replace(number).is_none() {
                self.last_watch = number;
            }
            for (module, device, at) in set_watch(&mut instrumenter.modules, number, watch, breakpoint.own_kernel()) {
                self.placed.insert((device, at), Hit { module, ids: vec![breakpoint.id], depths: vec![EVERY_CALL] });
                breakpoint.was_placed = true;
            }
        }
    }

    /// The status of a breakpoint, if it is on data.
    pub(super) fn data_status(&self, breakpoint: &Breakpoint, instrumenter: &Instrumenter) -> Option<Status> {
        let (data, rule) = (breakpoint.data()?, &breakpoint.rule);
        let status = |bind_state, message| Some(Status::new(breakpoint.id, bind_state, None, Some(message)));
        let failure = self.data_obstacle(data).map(|why| why.to_string()).or_else(|| breakpoint.refusal.clone());
        let notes = match (failure, rule.review(None, false)) {
            _ if breakpoint.has_ended => return status(BindState::Failed, RETURNED.into()),
            (Some(why), _) => return status(BindState::Failed, why),
            (_, Err(why)) => return Some(Status::for_broken_rule(breakpoint.id, None, &why)),
            (None, Ok(_)) if data.location.is_on_host() => {
                return match self.host_watches().iter().any(|(id, _)| *id == breakpoint.id) {
                    true => status(
                        BindState::Bound,
                        "It stops just after a host thread's access. The GPU and system calls are not watched.".into(),
                    ),
                    false => status(
                        BindState::Failed,
                        format!("The processor watches {MAX_WATCHPOINTS} words at once. Remove a data breakpoint."),
                    ),
                };
            }
            _ if self.modules.is_empty() => {
                return status(BindState::Pending, "Waiting for the program's code to load.".into());
            }
            _ if breakpoint.watch.is_none() => {
                return status(
                    BindState::Failed,
                    format!("There can be {MAX_WATCHES} data breakpoints at once. Remove one."),
                );
            }
            _ if let Some(why) = instrumenter.why_none_is_checked() => {
                return status(BindState::Pending, format!("No kernel that has loaded can be watched, since {why}."));
            }
            (None, Ok(notes)) => notes,
        };
        let whose = match &data.location.owner {
            DataOwner::Run(_) | DataOwner::Host(_) => {
                "It stops before a kernel's access. Copies are not watched.".into()
            }
            DataOwner::Block(..) if breakpoint.is_for_every_block() => {
                format!("It is for every block, since its condition names `blockIdx`. {SLOW}.")
            }
            DataOwner::Block(block, _) => format!("It is for block {block}, unless a condition names `blockIdx`."),
        };
        status(BindState::Bound, [whose].into_iter().chain(notes).collect::<Vec<_>>().join(" "))
    }
}
