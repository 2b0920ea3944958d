//! The live GPU, through NVIDIA's Debugger API. Its state is global, so a process can debug one program.

mod agent;
mod cache;
mod calls;
mod crash;
mod deferred_attach;
mod detach;
mod device_info;
mod driver;
mod events;
mod failures;
mod frameworks;
mod graphs;
mod handshake;
mod hooks;
mod kernel_query;
mod launches;
mod loads;
mod mailbox;
mod notification;
mod port;
mod readable;
mod received_files;
mod resume_watchdog;
mod ring;
mod run;
mod runtime_errors;
mod saving;
mod state;
mod windows;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use bytes::Bytes;
use cuda_debugapi_sys::{ImageKind, Status};

pub(crate) use agent::{Agent, AgentReport};
pub(crate) use calls::{CallWatch, DriverCall, WAITING_MESSAGE};
pub use crash::{CRASH_MESSAGE, listen_for_crash};
pub(crate) use deferred_attach::{DeferredAttach, architectures, with_thread_for_call};
pub(crate) use detach::clear_debugger_flags;
pub use detach::detach;
pub use events::GpuEvent;
pub use failures::Failure;
pub(crate) use graphs::GraphWatch;
pub use handshake::{ConnectError, DriverWatch, InitEvent};
pub(crate) use handshake::{find_driver, has_other_debugger};
pub use hooks::CallGroup;
pub(crate) use kernel_query::{KernelQuery, KernelStage};
pub(crate) use loads::{ImageCache, Load};
pub(crate) use ring::{LaunchKey, MAX_VALUES, Record, RecordKind, Ring};
pub use run::Breakpoints;
pub use saving::{SaveError, check_dump_path};

use super::host::{HostError, HostSymbols, Memory};
use super::{Bank, Captures, CoreAffinity, DeviceInfo, Gpu, GpuError, Heap, Mapping, Modules, PAGE, Snapshot, WINDOW};
use crate::ids::{Address, CodeAddr, DeviceId, GridId, HostAddr, LaneId, ModuleId, Register, Space, WarpId};
use crate::symbols::host::HostLayout;
use driver::Driver;

/// The size of a constant bank, such as the one that has the parameters.
const CONSTANT_BANK: u64 = 64 << 10;

/// What identifies a module to the driver, for fetching its image or its newly loaded functions.
struct ImageHandle {
    handle: u64,
    size: u64,
    context: u64,
    functions_seen: u32,
}

/// The GPUs of a running program.
pub struct LiveGpu {
    driver: Driver,
    host_memory: Memory,
    /// The files that have been read of the program's host code.
    pub(crate) host_symbols: HostSymbols,
    /// The program's allocations, if they are recorded.
    pub heap: Option<std::rc::Rc<Heap>>,
    devices: Vec<DeviceInfo>,
    /// The GPU of each context. One with no context can be neither suspended nor read.
    contexts: HashMap<u64, DeviceId>,
    modules: Modules,
    images: HashMap<ModuleId, ImageHandle>,
    snapshot: Snapshot,
    cache: cache::Cache,
    readers: BTreeMap<DeviceId, state::Reader>,
    planted: Breakpoints,
    /// The warps that stopped on a planted breakpoint. The driver takes these past it when they next run.
    trapped: BTreeSet<WarpId>,
    /// How often each warp has run by itself since the whole GPU last did.
    moves: HashMap<WarpId, u32>,
    launches: launches::Launches,
    running: bool,
    silent_since: Instant,
    /// They are released with the API.
    pub(crate) locks: super::Locks,
    unacknowledged: bool,
}

impl LiveGpu {
    fn new(driver: Driver, host_memory: Memory) -> Result<Self, GpuError> {
        let describe = |id| {
            let (name, arch, sms) = driver.describe(id)?;
            let arch = arch.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
            Ok(DeviceInfo { id, name, arch, sms })
        };
        let devices = (0..driver.device_count()?).map(DeviceId).map(describe).collect::<Result<_, GpuError>>()?;
        let (contexts, modules, images, snapshot, readers, planted, trapped) = Default::default();
        let (running, unacknowledged) = (true, false);
        let launches = launches::Launches::new(&driver)?;
        Ok(Self {
            driver,
            host_memory,
            host_symbols: HostSymbols::default(),
            heap: None,
            devices,
            contexts,
            modules,
            images,
            snapshot,
            cache: Default::default(),
            readers,
            planted,
            trapped,
            moves: HashMap::new(),
            launches,
            running,
            silent_since: Instant::now(),
            locks: super::Locks::default(),
            unacknowledged,
        })
    }

    /// Finishes an access to memory that the driver may have left to the program's own process, or refused.
    fn or_on_host(
        &self,
        done: Result<(), GpuError>,
        thread: LaneId,
        address: Address,
        refusal: fn(Address) -> GpuError,
        on_host: impl FnOnce(HostAddr) -> Result<(), HostError>,
    ) -> Result<(), GpuError> {
        let Err(GpuError::Driver { status, .. }) = done else { return done };
        match status {
            Status::ADDRESS_NOT_IN_DEVICE_MEM => {
                let host = self.driver.host_address(thread.warp.device, address.offset).unwrap_or(address.offset);
                let is_there = self.host_memory.is_readable(HostAddr(host)) || self.is_managed(address.offset);
                is_there.then(|| on_host(HostAddr(host)).ok()).flatten().ok_or(refusal(address))
            }
            Status::INVALID_MEMORY_ACCESS
            | Status::INVALID_MEMORY_SEGMENT
            | Status::INVALID_ADDRESS
            | Status::MEMORY_MAPPING_FAILED => Err(refusal(address)),
            // This is the driver's answer for an address below the stack.
            Status::INTERNAL if matches!(address.space, Space::Generic | Space::Local) => Err(refusal(address)),
            _ => done,
        }
    }

    /// Whether an access runs past the end of a thread's own memory. The driver makes up bytes for what lies there.
    fn overruns(&self, thread: LaneId, address: Address, length: usize) -> bool {
        let Address { space, offset } = (self as &dyn Gpu).behind_window(thread, address).unwrap_or(address);
        let size = match space {
            Space::Shared => self.shared_size(thread.warp).unwrap_or(WINDOW),
            Space::Local => WINDOW,
            Space::Parameter => CONSTANT_BANK,
            _ => return false,
        };
        offset.saturating_add(length as u64) > size
    }

    /// Makes sure that what a probe has copied of a warp is not used again, since the warp is about to be written to.
    fn invalidate_capture(&self, warp: WarpId) -> Result<(), GpuError> {
        self.cache.captures.invalidate(self, warp).map_or(Ok(()), |stale| self.write_global(stale, &[1]))
    }

    /// Where the host's calls returned to as it made a launch, if the driver reports that.
    pub(crate) fn launch_stack(&self, device: DeviceId, grid: GridId) -> Vec<HostAddr> {
        let stack = self.driver.launch_stack(device, grid).inspect_err(|error| tracing::debug!("{error}"));
        stack.unwrap_or_default().into_iter().map(HostAddr).collect()
    }

    /// The handle of a module's context.
    pub(crate) fn context_of(&self, module: ModuleId) -> Option<u64> {
        Some(self.images.get(&module)?.context)
    }

    /// The address of the agent's table for the kernels of a module.
    pub(crate) fn table_for(&self, module: ModuleId) -> Option<u64> {
        self.heap.as_ref()?.context(self.context_of(module)?)?.table
    }

    /// The same for the shadow header.
    pub fn shadow_for(&self, module: ModuleId) -> Option<u64> {
        self.heap.as_ref()?.context(self.context_of(module)?)?.shadow
    }

    fn fetch_image(&self, module: ModuleId, kind: ImageKind) -> Result<Bytes, GpuError> {
        let gone = GpuError::refused("getElfImageByHandle", Status::INVALID_MODULE);
        let (module, image) = self.modules.get(&module).zip(self.images.get(&module)).ok_or(gone)?;
        self.driver.image(module.device, image.handle, image.size, kind).map(Bytes::from)
    }

    /// A module's cubin as the driver was given it.
    pub(crate) fn original_image(&self, module: ModuleId) -> Result<Bytes, GpuError> {
        self.fetch_image(module, ImageKind::NONRELOCATED)
    }

    /// The version of the driver's API.
    pub fn version(&self) -> cuda_debugapi_sys::Version {
        self.driver.version()
    }

    /// Whether some GPU cannot be debugged, since it drives a display.
    pub(crate) fn has_excluded_devices(&self) -> bool {
        self.driver.has_excluded_devices
    }

    /// Whether the driver reports a fault whose warp has exited.
    pub(crate) fn sees_exited_warps(&self) -> bool {
        self.driver.supports(cuda_debugapi_sys::Capability::REPORT_EXCEPTIONS_IN_EXITED_WARPS)
    }

    /// Whether the program has a context on any GPU, and so can have memory there.
    pub(crate) fn has_contexts(&self) -> bool {
        !self.contexts.is_empty()
    }

    fn devices_in_use(&self) -> BTreeSet<DeviceId> {
        self.contexts.values().copied().collect()
    }
}

impl Gpu for LiveGpu {
    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn modules(&self) -> &Modules {
        &self.modules
    }

    fn image(&self, module: ModuleId) -> Result<Bytes, GpuError> {
        self.fetch_image(module, ImageKind::RELOCATED)
    }

    fn registers(&self, thread: LaneId, bank: Bank) -> Result<Vec<u32>, GpuError> {
        let mut values = vec![0; self.driver.register_count(thread.warp, bank)?.min(255) as usize];
        self.driver.registers(thread, bank, 0, &mut values).map(|()| values)
    }

    fn register(&self, thread: LaneId, register: Register) -> Result<u32, GpuError> {
        let mut value = [0];
        match Bank::of(register) {
            (Bank::General, number) if let Some(value) = self.cache.register(&self.driver, thread, number) => Ok(value),
            (bank @ (Bank::General | Bank::Uniform), number) => {
                self.driver.registers(thread, bank, number, &mut value).map(|()| value[0])
            }
            (bank, number) => {
                self.registers(thread, bank)?.get(number as usize).copied().ok_or(GpuError::NoRegister(register))
            }
        }
    }

    fn heap(&self) -> Option<&Heap> {
        self.heap.as_deref()
    }

    fn host_layout(&self) -> Option<HostLayout> {
        Some(self.host_symbols.layout(&self.host_memory))
    }

    fn captures(&self) -> Option<&Captures> {
        Some(&self.cache.captures)
    }

    fn expect_many_reads(&self) -> Option<CoreAffinity> {
        CoreAffinity::gather()
    }

    fn shared_size(&self, warp: WarpId) -> Option<u64> {
        Some(self.cache.resources(&self.driver, warp)?.sharedMemSize.into())
    }

    fn return_addresses(&self, thread: LaneId) -> Result<Vec<CodeAddr>, GpuError> {
        self.driver.return_addresses(thread)
    }

    fn read(&self, thread: LaneId, address: Address, buffer: &mut [u8]) -> Result<(), GpuError> {
        // Most plain pointers are global ones, and those need no check.
        if address.space == Space::Generic
            && self.driver.read(thread, Address { space: Space::Global, ..address }, buffer).is_ok()
        {
            return Ok(());
        }
        if self.overruns(thread, address, buffer.len()) {
            return Err(GpuError::BadAddress(address));
        }
        let done = self.driver.read(thread, address, buffer);
        self.or_on_host(done, thread, address, GpuError::BadAddress, |host| self.host_memory.read(host, buffer))
    }

    fn write(&self, thread: LaneId, address: Address, bytes: &[u8]) -> Result<(), GpuError> {
        if self.overruns(thread, address, bytes.len()) {
            return Err(GpuError::Unwritable(address));
        }
        self.invalidate_capture(thread.warp)?;
        let done = self.driver.write(thread, address, bytes);
        self.or_on_host(done, thread, address, GpuError::Unwritable, |host| self.host_memory.write(host, bytes))
    }

    fn set_register(&self, thread: LaneId, register: Register, value: u32) -> Result<(), GpuError> {
        self.invalidate_capture(thread.warp)?;
        self.cache.forget(thread.warp);
        let (bank, number) = Bank::of(register);
        let mut all = self.registers(thread, bank)?;
        *all.get_mut(number as usize).ok_or(GpuError::NoRegister(register))? = (value != 0).into();
        match register.is_predicate() {
            true => self.driver.set_registers(thread, bank, 0, &mut all),
            false => self.driver.set_registers(thread, bank, number, &mut [value]),
        }
    }

    fn through_window(&self, thread: LaneId, generic: u64) -> Option<Address> {
        self.probe_window(thread, generic)
    }

    fn window(&self, thread: LaneId, space: Space) -> Option<u64> {
        self.window_start(thread, space)
    }

    fn is_managed(&self, address: u64) -> bool {
        self.driver.managed_region(address).is_ok_and(|region| address.wrapping_sub(region.startAddress) < region.size)
    }

    fn constant_bank(&self, device: DeviceId, grid: GridId, bank: u32) -> Option<u64> {
        self.driver.constant_bank(device, grid, bank).ok()
    }

    fn mapping(&self, device: DeviceId, address: u64) -> Mapping {
        match () {
            () if self.is_own_memory(device, address).is_some() || self.is_managed(address) => Mapping::Mapped,
            // The hardware knows of pages, and not of where an allocation ends.
            () if self.is_own_memory(device, address - address % PAGE) == Some(true) => Mapping::Mapped,
            () if self.host_memory.is_readable(HostAddr(address)) => Mapping::Host,
            () => Mapping::Unmapped,
        }
    }
}
