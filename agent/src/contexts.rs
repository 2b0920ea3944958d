//! The program's contexts, and what the agent has in each: a copy of the table, the mailbox, the ring, the capture buffer
//! and the shadows.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::{OUT_OF_MEMORY, Status};
use crate::directory::{CUDAP_DIRECTORY, is_enabled};
use crate::driver::module::Function;
use crate::driver::{self, Context, Device, Stream};
use crate::in_flight::InFlight;
use crate::shadow::Shadow;
use crate::shared::{CHECK_MEMORY, CONTEXTS};
use crate::state::agent;
use crate::table::{self, CHUNK, HostTable};
use crate::{mailbox, ring};

/// Changed chunks that are no further apart than this go in one copy.
const MERGE_DISTANCE: usize = 16;

pub struct ContextState {
    pub handle: Context,
    /// A later context can have the same handle, but not this.
    pub id: u64,
    /// See [`Device::id`].
    gpu: u64,
    /// The address of its table. None if there was no memory for one.
    table: Option<u64>,
    /// The address at which its kernels have the mailbox.
    pub mailbox: Option<u64>,
    /// What [`ring::map`] has given, once a variant has needed that.
    ring: Option<[u64; 3]>,
    /// The address of its capture buffer.
    captures: Option<u64>,
    /// Its shadow memory, if a check needs that, and the launches that use it.
    pub shadow: Option<Arc<Shadow>>,
    pub shadow_users: InFlight,
    /// Each of the agent's own kernels whose load has been tried, by its name.
    pub own_kernels: Vec<(&'static CStr, Option<Function>)>,
    /// For the agent's own copies, once there has been one.
    stream: Option<Stream>,
    /// The chunks of the table that have yet to be uploaded.
    stale: BTreeSet<usize>,
    /// The size of a thread's stack as the agent has last set it.
    pub stack_limit: u64,
}

/// A part of a device's primary context. It has streams of its own, and shares the memory and so the table.
#[derive(Clone, Copy)]
pub struct GreenContext {
    /// Its `CUgreenCtx`.
    pub green: u64,
    pub handle: Context,
    pub device: Device,
    pub primary: Context,
}

#[derive(Default)]
pub struct Contexts {
    pub all: Vec<ContextState>,
    pub greens: Vec<GreenContext>,
}

impl ContextState {
    fn upload(&mut self, host: &HostTable) {
        let stale: Vec<_> = std::mem::take(&mut self.stale).into_iter().collect();
        let Some((table, stream)) = self.table.zip(self.stream).filter(|_| !stale.is_empty()) else { return };
        self.handle.enter(|| {
            for run in stale.chunk_by(|one, next| next - one <= MERGE_DISTANCE) {
                let (first, last) = (run[0] * CHUNK, run[run.len() - 1] * CHUNK);
                // SAFETY: both tables have the same size, and the host's stays borrowed until the wait below.
                unsafe { stream.upload(table + 8 * first as u64, &host.words()[first..last + CHUNK]) };
            }
            stream.synchronize();
        });
    }
}

impl Contexts {
    /// Brings every context's table up to date.
    pub fn upload(&mut self, host: &mut HostTable) {
        let changed = host.flush();
        for context in &mut self.all {
            context.stale.extend(&changed);
            context.upload(host);
        }
    }

    /// Writes the addresses of each context where cudap reads them.
    pub fn publish(&self) {
        let Self { all, greens } = self;
        let owners = all.iter().map(|it| (it.handle, it.handle)).chain(greens.iter().map(|it| (it.handle, it.primary)));
        let entries = owners.filter_map(|(handle, owner)| {
            let owner = all.iter().find(|context| context.handle == owner)?;
            let addresses = [owner.table, owner.mailbox, owner.captures, owner.shadow.as_ref().map(|it| it.header())];
            let [table, mailbox, captures, shadow] = addresses.map(|it| it.unwrap_or(0));
            Some([handle.raw(), owner.gpu, table, mailbox, captures, shadow])
        });
        for (entry, words) in CUDAP_DIRECTORY.contexts.iter().zip(entries.chain([[0; 6]; CONTEXTS])) {
            entry.iter().zip(words).for_each(|(field, word)| field.store(word, Relaxed));
        }
    }

    /// Adds the calling thread's context, and gives it a table if memory is checked.
    pub fn add(&mut self, handle: Context, id: u64, host: &mut HostTable) {
        let device = Device::current().unwrap_or_default();
        CUDAP_DIRECTORY.reaches_host.fetch_or(device.pageable_memory_access().unwrap_or(1), Relaxed);
        let stream = is_enabled(CHECK_MEMORY).then(Stream::create).and_then(Result::ok);
        let (table, stale) = (stream.and_then(|_| driver::allocate(table::SIZE).ok()), host.used_chunks().collect());
        self.all.push(ContextState {
            handle,
            id,
            gpu: device.id().unwrap_or(0),
            table,
            mailbox: None,
            ring: None,
            captures: None,
            shadow: stream.and_then(|stream| Shadow::create(handle, stream)),
            shadow_users: InFlight::default(),
            own_kernels: Vec::new(),
            stream,
            stack_limit: 0,
            stale,
        });
        if table.is_some() {
            self.upload(host);
        }
        self.publish();
    }

    pub fn get_mut(&mut self, handle: Context) -> Option<&mut ContextState> {
        self.all.iter_mut().find(|context| context.handle == handle)
    }

    /// The agent's stream in the calling thread's context.
    pub fn stream(&mut self, handle: Context) -> Option<Stream> {
        let context = self.get_mut(handle)?;
        context.stream = context.stream.or_else(|| Stream::create().ok());
        context.stream
    }

    /// Removes a context and the green contexts that are parts of it, and returns all of their handles.
    pub fn remove(&mut self, handle: Context) -> Vec<Context> {
        self.all.retain(|context| context.handle != handle);
        let greens = self.greens.extract_if(.., |green| green.primary == handle);
        let removed = greens.map(|green| green.handle).chain([handle]).collect();
        self.publish();
        removed
    }
}

/// Gives the calling thread's context the mailbox, unless it has it.
pub fn map_mailbox(handle: Context) {
    if agent().contexts.get_mut(handle).is_some_and(|context| context.mailbox.is_none()) {
        let (mailbox, contexts) = (mailbox::map(), &mut agent().contexts);
        contexts.get_mut(handle).into_iter().for_each(|context| context.mailbox = context.mailbox.or(mailbox));
        contexts.publish();
    }
}

/// The ring of the calling thread's context, which gets cudap's `spare` if it has none. A ring needs the mailbox.
pub fn map_ring(handle: Context, spare: u64) -> Result<[u64; 3], Status> {
    let known = agent().contexts.get_mut(handle).and_then(|context| context.mailbox.map(|_| context.ring));
    if let Some(ring) = known.ok_or(OUT_OF_MEMORY)? {
        return Ok(ring);
    }
    let stream = agent().contexts.stream(handle).ok_or(OUT_OF_MEMORY)?;
    let ring = ring::map(spare, stream)?;
    Ok(agent().contexts.get_mut(handle).map_or(ring, |context| *context.ring.get_or_insert(ring)))
}

/// The capture buffer of a context. If it has none yet, `allocate` is called with no lock held.
pub fn capture_buffer(handle: Context, allocate: impl FnOnce() -> Option<u64>) -> Option<u64> {
    let known = agent().contexts.get_mut(handle)?.captures;
    let (buffer, contexts) = (known.or_else(allocate)?, &mut agent().contexts);
    let buffer = *contexts.get_mut(handle)?.captures.get_or_insert(buffer);
    contexts.publish();
    Some(buffer)
}
