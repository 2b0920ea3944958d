//! The Debugger API with safe signatures. Every call into the driver is made here.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use cuda_debugapi_sys as sys;
use sys::abi::Buffer;
use sys::{Api, Status};

use super::crash;
use super::notification::{NOTIFIED, notify};
use super::received_files::ReceivedFiles;
use crate::backend::{Bank, GpuError};
use crate::ids::{Address, CodeAddr, DeviceId, GridId, LaneId, SmId, Space, WarpId};

/// The deepest stack that is unwound. The hardware's limit on local memory allows few more.
const MAX_CALL_DEPTH: u32 = 1 << 16;

/// How long `initialize` is tried again while the program's side is not ready.
const INITIALIZE_TIMEOUT: Duration = Duration::from_secs(5);
/// The first release that is asked to say so when it suspends the GPU. Older ones only call back.
pub(super) const ANNOUNCES_STOPS: (u32, u32) = (12, 9);

/// Makes one call and turns its status into a result.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: each use in this file passes references to its own locals, and slices with their own lengths.
        crash::guarded(|| unsafe { $driver.api.$name($($argument),*) }).and_then(|status| match status {
            Status::SUCCESS => Ok(()),
            _ => Err(GpuError::Driver { call: stringify!($name), status, reason: $driver.reason(status) }),
        })
    }};
}

/// Makes one call whose last parameter is its result.
macro_rules! fetch {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        call!($driver, $name($($argument,)* &raw mut result)).map(|()| result)
    }};
}

type Result<T> = std::result::Result<T, GpuError>;

/// Turns one particular error status into `None`.
pub(super) fn unless<T>(refusal: Status, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(GpuError::Driver { status, .. }) if status == refusal => Ok(None),
        other => other.map(Some),
    }
}

fn coordinates(thread: LaneId) -> (u32, u32, u32, u32) {
    (thread.warp.device.0, thread.warp.sm.0, thread.warp.slot.0, thread.lane.0)
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).map(|text| text.to_string_lossy().into()).unwrap_or_default()
}

/// An initialised API.
pub(super) struct Driver {
    api: Api,
    received_files: Option<ReceivedFiles>,
    /// The capabilities that it has.
    supported: u32,
    /// Whether some GPU is left out, since it drives a display.
    pub has_excluded_devices: bool,
}

impl Driver {
    pub fn initialize(api: Api) -> Result<Self> {
        let mut driver =
            std::mem::ManuallyDrop::new(Self { api, received_files: None, supported: 0, has_excluded_devices: false });
        NOTIFIED.as_ref().map_err(|_| GpuError::refused("initialize", Status::OS_RESOURCES))?;
        crash::install_handlers();
        super::port::close_to_others();
        call!(driver, setNotifyNewEventCallback41(notify))?;
        driver.supported =
            unless(Status::INCOMPATIBLE_API, fetch!(driver, getSupportedDebuggerCapabilities()))?.unwrap_or(0);
        let began = Instant::now();
        driver.has_excluded_devices = loop {
            match call!(driver, initialize()) {
                Err(GpuError::Driver { status: Status::UNINITIALIZED, .. }) if began.elapsed() < INITIALIZE_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                done => break unless(Status::SOME_DEVICES_WATCHDOGGED, done)?.is_none(),
            }
        };
        Ok(std::mem::ManuallyDrop::into_inner(driver))
    }

    /// Initialises the API for a program that expects its debugger. The API must have been initialised once before.
    pub fn connect(api: Api) -> Result<Self> {
        let received_files = ReceivedFiles::track();
        let mut driver = Self::initialize(api)?;
        driver.received_files = received_files;
        Ok(driver)
    }

    /// What the driver says of the call that has just failed. It is not asked about routine errors.
    fn reason(&self, status: Status) -> Option<Box<str>> {
        use Status as S;
        let routine =
            [S::NO_EVENT_AVAILABLE, S::INCOMPATIBLE_API, S::INVALID_MEMORY_ACCESS, S::ADDRESS_NOT_IN_DEVICE_MEM];
        let (mut words, mut size) = ([0; 1024], 0);
        // SAFETY: the pointers are to locals, and the length is the buffer's.
        let ask = || unsafe { self.api.getErrorStringEx(words.as_mut_ptr().cast(), words.len() as u32, &mut size) };
        let is_reported = !routine.contains(&status) && crash::guarded(ask) == Ok(Status::SUCCESS);
        let reason: Box<str> = text(&words).trim().trim_end_matches('.').into();
        (is_reported && !reason.is_empty()).then_some(reason)
    }

    pub fn supports(&self, capability: sys::Capability) -> bool {
        self.supported & capability.0 != 0
    }

    /// Whether an event tells when it has suspended the GPU.
    pub(crate) fn announces_stops(&self) -> bool {
        self.version().release >= ANNOUNCES_STOPS && self.supports(sys::Capability::SUSPEND_EVENTS)
    }

    /// The driver's own version, which may be newer than the one that has been agreed on.
    pub fn offered(&self) -> sys::Version {
        self.api.offered()
    }

    pub fn announce_launches(&self, announce: bool) -> Result<()> {
        let mode = if announce { sys::LaunchNotify::EVENT } else { sys::LaunchNotify::DEFER };
        call!(self, setKernelLaunchNotificationMode(mode.0))
    }

    pub fn version(&self) -> sys::Version {
        self.api.version()
    }

    /// Readable when the driver has events.
    pub fn notifier(&self) -> Option<BorrowedFd<'static>> {
        NOTIFIED.as_ref().ok().map(AsFd::as_fd)
    }

    /// Whether the driver has called since this was last asked.
    pub(crate) fn take_notification(&self) -> bool {
        NOTIFIED.as_ref().is_ok_and(|signal| signal.read().is_ok())
    }

    pub fn next_event(&self, queue: sys::Queue) -> Result<Option<sys::Event>> {
        let event: Option<sys::Event> = unless(Status::NO_EVENT_AVAILABLE, fetch!(self, getNextEvent(queue.0)))?;
        Ok(event.filter(|event| { event.kind } != sys::EventKind::INVALID))
    }

    pub fn acknowledge(&self) -> Result<()> {
        call!(self, acknowledgeSyncEvents())
    }

    pub fn clean_up(&self, must_run: u32) -> Result<()> {
        call!(self, requestCleanupOnDetach(must_run))
    }

    pub fn clear_attach_state(&self) -> Result<()> {
        call!(self, clearAttachState())
    }

    pub fn device_count(&self) -> Result<u32> {
        fetch!(self, getNumDevices())
    }

    /// A GPU's product name, its architecture as `sm_90`, and how many SMs it has.
    pub fn describe(&self, device: DeviceId) -> Result<(String, String, u32)> {
        let (mut name, mut arch) = ([0; 256], [0; 32]);
        call!(self, getDeviceName(device.0, name.as_mut_ptr().cast(), name.len() as u32))?;
        call!(self, getSmType(device.0, arch.as_mut_ptr().cast(), arch.len() as u32))?;
        Ok((text(&name), text(&arch), fetch!(self, getNumSMs(device.0))?))
    }

    pub fn image(&self, device: DeviceId, handle: u64, size: u64, kind: sys::ImageKind) -> Result<Vec<u8>> {
        let mut image = vec![0; size as usize];
        call!(self, getElfImageByHandle(device.0, handle, kind.0, Buffer::from(&mut *image), size))?;
        Ok(image)
    }

    pub fn loaded_functions(
        &self,
        device: DeviceId,
        handle: u64,
        first: u32,
        count: u32,
    ) -> Result<Vec<sys::LoadedFunction>> {
        let mut functions = vec![sys::LoadedFunction::default(); count as usize];
        call!(self, getLoadedFunctionInfo(device.0, handle, functions.as_mut_ptr(), first, count))?;
        Ok(functions)
    }

    /// Where the driver can, it stops all GPUs at once, so that none goes on while another is stopped.
    pub fn suspend(&self, devices: &BTreeSet<DeviceId>) -> Result<()> {
        let all = || unless(Status::SUSPENDED_DEVICE, call!(self, suspendAllDevices(0)));
        let one = |device: &DeviceId| unless(Status::SUSPENDED_DEVICE, call!(self, suspendDevice(device.0))).map(drop);
        match devices.len() > 1 && unless(Status::INCOMPATIBLE_API, all())?.is_some() {
            true => Ok(()),
            false => devices.iter().try_for_each(one),
        }
    }

    pub fn resume(&self, devices: &BTreeSet<DeviceId>) -> Result<()> {
        let all = || unless(Status::RUNNING_DEVICE, call!(self, resumeAllDevices()));
        let one = |device: &DeviceId| unless(Status::RUNNING_DEVICE, call!(self, resumeDevice(device.0))).map(drop);
        match devices.len() > 1 && unless(Status::INCOMPATIBLE_API, all())?.is_some() {
            true => Ok(()),
            false => devices.iter().try_for_each(one),
        }
    }

    fn adjusted(&self, device: DeviceId, at: CodeAddr) -> Result<u64> {
        let mut adjusted = at.0;
        call!(self, getAdjustedCodeAddress(device.0, at.0, &mut adjusted, sys::Adjust::CURRENT_ADDRESS.0))?;
        Ok(adjusted)
    }

    pub fn set_breakpoint(&self, device: DeviceId, at: CodeAddr) -> Result<()> {
        let at = self.adjusted(device, at)?;
        call!(self, setBreakpoint(device.0, at))
    }

    pub fn unset_breakpoint(&self, device: DeviceId, at: CodeAddr) -> Result<()> {
        let at = self.adjusted(device, at)?;
        call!(self, unsetBreakpoint(device.0, at))
    }

    pub fn resume_warps(&self, device: DeviceId, sm: SmId, warps: u64, until: CodeAddr) -> Result<()> {
        call!(self, resumeWarpsUntilPC60(device.0, sm.0, warps, until.0))
    }

    pub fn step_warp(&self, thread: LaneId) -> Result<u64> {
        let (device, sm, warp, lane) = coordinates(thread);
        fetch!(self, singleStepWarp(device, sm, warp, lane, 1, sys::StepFlag::NO_STEP_OVER_WARP_BARRIERS.0))
    }

    pub fn info_sizes(&self, device: DeviceId) -> Result<sys::DeviceInfoSizes> {
        fetch!(self, getDeviceInfoSizes(device.0))
    }

    pub fn info<'a>(&self, device: DeviceId, kind: sys::Response, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let size = buffer.len() as u32;
        let written: u32 = fetch!(self, getDeviceInfo(device.0, kind.0, Buffer::from(&mut *buffer), size))?;
        buffer.get(..written as usize).ok_or(GpuError::Malformed)
    }

    pub fn grid(&self, device: DeviceId, grid: GridId) -> Result<sys::GridInfo> {
        fetch!(self, getGridInfo120(device.0, grid.0))
    }

    pub fn sm_exception(&self, device: DeviceId, sm: SmId) -> Result<(sys::Exception, Option<CodeAddr>)> {
        let (mut code, mut pc, mut valid) = (0, 0, false);
        call!(self, readSmException(device.0, sm.0, &mut code, &mut pc, &mut valid))?;
        Ok((sys::Exception(code), valid.then_some(CodeAddr(pc))))
    }

    /// Which of a GPU's SMs have an exception, also from a warp that has exited.
    pub(crate) fn faulted_sms(&self, device: DeviceId, count: u32) -> Result<Vec<SmId>> {
        let mut mask = vec![0u64; count.div_ceil(u64::BITS) as usize];
        call!(self, readDeviceExceptionState(device.0, mask.as_mut_ptr(), mask.len() as u32))?;
        Ok((0..count).filter(|sm| mask[(sm / u64::BITS) as usize] >> (sm % u64::BITS) & 1 == 1).map(SmId).collect())
    }

    /// The host's return addresses at a launch, innermost first.
    pub fn launch_stack(&self, device: DeviceId, grid: GridId) -> Result<Vec<u64>> {
        let (mut addresses, mut count) = (vec![0; 128], 0);
        call!(self, readCPUCallStack(device.0, grid.0, addresses.as_mut_ptr(), addresses.len() as u32, &mut count))?;
        addresses.truncate(count as usize);
        Ok(addresses)
    }

    pub fn save_dump(&self, path: &CStr, flags: u32) -> Result<()> {
        call!(self, generateCoredump(path.as_ptr().cast_mut(), flags))
    }

    /// A warp's registers and shared memory, on drivers that report them.
    pub fn resources(&self, warp: WarpId) -> Result<Option<sys::WarpResources>> {
        unless(Status::INCOMPATIBLE_API, fetch!(self, readWarpResources(warp.device.0, warp.sm.0, warp.slot.0)))
    }

    pub fn register_count(&self, warp: WarpId, bank: Bank) -> Result<u32> {
        let device = warp.device.0;
        match bank {
            Bank::General => {
                self.resources(warp)?.map_or_else(|| fetch!(self, getNumRegisters(device)), |has| Ok(has.numRegisters))
            }
            Bank::Predicate => fetch!(self, getNumPredicates(device)),
            Bank::Uniform => fetch!(self, getNumUniformRegisters(device)),
            Bank::UniformPredicate => fetch!(self, getNumUniformPredicates(device)),
        }
    }

    /// Fills `values` from register `first` on. Predicates always start at 0.
    pub fn registers(&self, thread: LaneId, bank: Bank, first: u32, values: &mut [u32]) -> Result<()> {
        let (device, sm, warp, lane) = coordinates(thread);
        let (count, values) = (values.len() as u32, values.as_mut_ptr());
        match bank {
            Bank::General => call!(self, readRegisterRange60(device, sm, warp, lane, first, count, values)),
            Bank::Predicate => call!(self, readPredicates(device, sm, warp, lane, count, values)),
            Bank::Uniform => call!(self, readUniformRegisterRange(device, sm, warp, first, count, values)),
            Bank::UniformPredicate => call!(self, readUniformPredicates(device, sm, warp, count, values)),
        }
    }

    pub fn return_addresses(&self, thread: LaneId) -> Result<Vec<CodeAddr>> {
        let (device, sm, warp, lane) = coordinates(thread);
        let count = fetch!(self, readCallDepth(device, sm, warp, lane)).map(|depth: u32| depth.min(MAX_CALL_DEPTH))?;
        let (mut addresses, mut depth, mut in_driver) = (vec![0; count as usize], 0, 0);
        if count > 0 {
            let room = addresses.as_mut_ptr();
            let all = call!(
                self,
                readAllVirtualReturnAddresses(device, sm, warp, lane, room, count, &mut depth, &mut in_driver)
            );
            if unless(Status::INCOMPATIBLE_API, all)?.is_none() {
                for (level, address) in (0..).zip(&mut addresses) {
                    *address = fetch!(self, readVirtualReturnAddress(device, sm, warp, lane, level))?;
                }
            }
        }
        Ok(addresses.into_iter().map(CodeAddr).collect())
    }

    pub fn read(&self, thread: LaneId, address: Address, buffer: &mut [u8]) -> Result<()> {
        let (device, sm, warp, lane) = coordinates(thread);
        let (at, size, buffer) = (address.offset, buffer.len() as u32, Buffer::from(buffer));
        match address.space {
            Space::Generic => call!(self, readGenericMemory(device, sm, warp, lane, at, buffer, size)),
            Space::Global | Space::Managed | Space::Constant => call!(self, readGlobalMemory(at, buffer, size)),
            Space::Shared => call!(self, readSharedMemory(device, sm, warp, at, buffer, size)),
            Space::Local => call!(self, readLocalMemory(device, sm, warp, lane, at, buffer, size)),
            Space::Parameter => call!(self, readParamMemory(device, sm, warp, at, buffer, size)),
        }
    }

    pub fn write(&self, thread: LaneId, address: Address, bytes: &[u8]) -> Result<()> {
        let ((device, sm, warp, lane), mut copy) = (coordinates(thread), bytes.to_vec());
        let (at, size, buffer) = (address.offset, bytes.len() as u32, Buffer::from(&mut *copy));
        match address.space {
            Space::Generic => call!(self, writeGenericMemory(device, sm, warp, lane, at, buffer, size)),
            Space::Global | Space::Managed | Space::Constant => call!(self, writeGlobalMemory(at, buffer, size)),
            Space::Shared => call!(self, writeSharedMemory(device, sm, warp, at, buffer, size)),
            Space::Local => call!(self, writeLocalMemory(device, sm, warp, lane, at, buffer, size)),
            Space::Parameter => call!(self, writeParamMemory(device, sm, warp, at, buffer, size)),
        }
    }

    /// Sets the registers from `first` on. Only predicates come several at a time, and they always start at 0.
    pub(crate) fn set_registers(&self, thread: LaneId, bank: Bank, first: u32, values: &mut [u32]) -> Result<()> {
        let (device, sm, warp, lane) = coordinates(thread);
        let count = values.len() as u32;
        match bank {
            Bank::General => call!(self, writeRegister(device, sm, warp, lane, first, values[0])),
            Bank::Predicate => call!(self, writePredicates(device, sm, warp, lane, count, values.as_mut_ptr())),
            Bank::Uniform => call!(self, writeUniformRegister(device, sm, warp, first, values[0])),
            Bank::UniformPredicate => call!(self, writeUniformPredicates(device, sm, warp, count, values.as_mut_ptr())),
        }
    }

    /// The range of managed memory that `address` is in, or else the next one.
    pub(crate) fn managed_region(&self, address: u64) -> Result<sys::MemoryRegion> {
        let (mut region, mut count) = (sys::MemoryRegion::default(), 0);
        call!(self, getManagedMemoryRegionInfo(address, &mut region, 1, &mut count)).map(|()| region)
    }

    pub fn constant_bank(&self, device: DeviceId, grid: GridId, bank: u32) -> Result<u64> {
        let (mut address, mut size) = (0, 0);
        call!(self, getConstBankAddress(device.0, grid.0, bank, &mut address, &mut size)).map(|()| address)
    }

    /// Where the program's own process has memory that the GPU only maps.
    pub(crate) fn host_address(&self, device: DeviceId, address: u64) -> Result<u64> {
        let mut host = 0;
        call!(self, getHostAddrFromDeviceAddr(device.0, address, &mut host)).map(|()| host)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Err(error) = call!(self, finalize()) {
            tracing::debug!("{error}");
        }
    }
}
