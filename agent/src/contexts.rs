//! The program's contexts, and the copy of the table that each one has on its GPU.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{self, Call, SUCCESS, Status};
use crate::free;
use crate::hooks::{Agent, CUDAP_DIRECTORY, agent, is_wished, report};
use crate::shared::{CONTEXTS, DEEP, GUARD, Report};
use crate::table::{self, CHUNK, Mirror};

/// A stack becomes so many times as large, but no larger by more than the second.
const DEEPER: u64 = 4;
const MOST_ADDED: u64 = 16 << 10;
const STACK_SIZE: u64 = 0;
const NON_BLOCKING: u64 = 1;
const PAGEABLE_MEMORY_ACCESS: u64 = 88;
/// Where a `CUlaunchConfig` has its stream.
const CONFIGURED_STREAM: u64 = 32;
/// Changed chunks that are no further apart than this go in one copy.
const NEAR: usize = 16;

struct Context {
    handle: u64,
    /// A later context can have the same handle, but not this.
    id: u64,
    /// The address of its table, and the stream that fills that. None if there was no memory for one.
    table: Option<(u64, u64)>,
    stale: BTreeSet<usize>,
    /// The size of a thread's stack as the agent has last left it.
    stack: u64,
}

#[derive(Default)]
pub struct Contexts(Vec<Context>);

impl Context {
    fn upload(&mut self, mirror: &Mirror) {
        let stale: Vec<_> = std::mem::take(&mut self.stale).into_iter().collect();
        let Some((table, stream)) = self.table.filter(|_| !stale.is_empty()) else { return };
        driver::within(self.handle, || {
            for run in stale.chunk_by(|one, next| next - one <= NEAR) {
                let (first, last) = (run[0] * CHUNK, run[run.len() - 1] * CHUNK);
                let words = &mirror.words()[first..last + CHUNK];
                let source = words.as_ptr().expose_provenance() as u64;
                driver::call(
                    "cuMemcpyHtoDAsync_v2",
                    &[table + 8 * first as u64, source, size_of_val(words) as u64, stream],
                );
            }
            driver::call("cuStreamSynchronize", &[stream]);
        });
    }
}

impl Agent {
    fn upload(&mut self) {
        let changed = self.ledger.mirror.settle();
        for context in &mut self.contexts.0 {
            context.stale.extend(&changed);
            context.upload(&self.ledger.mirror);
        }
    }

    fn publish(&self) {
        let tables = self.contexts.0.iter().filter_map(|context| Some([context.handle, context.table?.0]));
        for (room, words) in CUDAP_DIRECTORY.tables.iter().zip(tables.chain([[0; 2]; CONTEXTS])) {
            room.iter().zip(words).for_each(|(room, word)| room.store(word, Relaxed));
        }
    }

    fn forget(&mut self, handle: u64) {
        self.contexts.0.retain(|context| context.handle != handle);
        self.publish();
        driver::aside(|| self.settle(Some(handle)));
        self.ledger.abandon(handle);
    }

    fn meet(&mut self, handle: u64, id: u64) {
        let device = driver::fetch("cuCtxGetDevice", 0, &[]).unwrap_or(0);
        let reaches_host = driver::fetch("cuDeviceGetAttribute", 0, &[PAGEABLE_MEMORY_ACCESS, device]).unwrap_or(1);
        CUDAP_DIRECTORY.reaches_host.fetch_or(reaches_host, Relaxed);
        let make = || {
            let stream = driver::fetch("cuStreamCreate", 0, &[NON_BLOCKING]).ok()?;
            Some((driver::fetch("cuMemAlloc_v2", 0, &[table::SIZE]).ok()?, stream))
        };
        let table = is_wished(GUARD).then(make).flatten();
        self.contexts.0.push(Context {
            handle,
            id,
            table,
            stack: 0,
            stale: self.ledger.mirror.used_chunks().collect(),
        });
        if table.is_some() {
            self.upload();
            self.publish();
        }
    }
}

/// The calling thread's context, or 0. A new one gets its table.
pub fn current() -> u64 {
    let Ok(handle @ 1..) = driver::fetch("cuCtxGetCurrent", 0, &[]) else { return 0 };
    let Ok(id) = driver::fetch("cuCtxGetId", 1, &[handle]) else { return handle };
    let mut agent = agent();
    match agent.contexts.0.iter().find(|context| context.handle == handle) {
        Some(known) if known.id == id => return handle,
        Some(_) => agent.forget(handle),
        None => {}
    }
    driver::aside(|| agent.meet(handle, id));
    drop(agent);
    if is_wished(GUARD) {
        report(Report::Table, 0, 0);
    }
    handle
}

/// Gives threads more stack, unless that has been done since the program last asked for more.
fn deepen(handle: u64) {
    let limit = || driver::fetch("cuCtxGetLimit", 0, &[STACK_SIZE]).unwrap_or(0);
    let asked = limit();
    if agent().contexts.0.iter().any(|context| context.handle == handle && context.stack != asked) {
        driver::call("cuCtxSetLimit", &[STACK_SIZE, (DEEPER * asked).min(asked + MOST_ADDED)]);
        let stack = limit();
        agent()
            .contexts
            .0
            .iter_mut()
            .filter(|context| context.handle == handle)
            .for_each(|context| context.stack = stack);
    }
}

pub fn launch(call: &Call, stream: Option<usize>) -> Status {
    let configured =
        || driver::read(call.arguments[0].checked_add(CONFIGURED_STREAM).filter(|at| *at > CONFIGURED_STREAM)?);
    let (context, stream) = (current(), stream.map(|index| call.arguments[index]).or_else(configured).unwrap_or(0));
    driver::aside(|| {
        free::await_stream(context, call.stream(stream));
        agent().upload();
    });
    if is_wished(DEEP) && !driver::is_capturing(call.stream(stream)) {
        deepen(context);
    }
    call.forward()
}

pub fn destroy(call: &Call) -> Status {
    let status = call.forward();
    if status == SUCCESS {
        agent().forget(call.arguments[0]);
    }
    status
}

pub fn end_primary(call: &Call) -> Status {
    let device = call.arguments[0];
    let is_active = || {
        let mut flags = 0u32;
        driver::fetch("cuDevicePrimaryCtxGetState", 2, &[device, (&raw mut flags).expose_provenance() as u64]) == Ok(1)
    };
    // Only a retain tells the handle. After a reset the context is inactive, whoever retains it.
    let handle = is_active().then(|| driver::fetch("cuDevicePrimaryCtxRetain", 0, &[device]).ok()).flatten();
    if handle.is_some() {
        driver::call("cuDevicePrimaryCtxRelease_v2", &[device]);
    }
    let status = call.forward();
    if let Some(handle) = handle.filter(|_| !is_active()) {
        agent().forget(handle);
    }
    status
}
