//! The Python stacks of the program's calls. Each distinct one is stored once and never moves, since cudap reads it.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use cudap_cpython::{Code, Frame, Interpreter, Layout, Memory};
use foldhash::HashMap;

use crate::directory::CUDAP_DIRECTORY;
use crate::shared::{PYTHON_FRAMES, PYTHON_STACKS, PythonRecord};
use crate::stacks;
use crate::state::agent;

/// How many bits of a code object's address choose its slot among the recent ones.
const SLOT_BITS: u32 = 14;
/// Among a stack's items: a call of the evaluator. Any other item is the index of a code object and an offset in it.
const EVALUATOR: u64 = u64::MAX;

/// The program's memory, as far as it belongs to CPython's runtime or to the calling thread's frames.
struct OwnMemory;

impl Memory for OwnMemory {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        // SAFETY: the reader follows only what the thread's own frames keep alive, and reads only fields that no other
        // thread writes, so it needs no lock. cudap has checked that the layout is that of this CPython.
        Some(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), length) }.into())
    }
}

/// The program's CPython.
struct Runtime {
    layout: Layout,
    this_thread: extern "C" fn() -> u64,
    is_finalizing: extern "C" fn() -> c_int,
}

static RUNTIME: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let python = &CUDAP_DIRECTORY.python;
    let word = |offset| OwnMemory.bytes(python.runtime.load(Relaxed) + offset, 8)?.first_chunk().copied();
    let layout = Layout::of(python.version.load(Relaxed) as u32, |offset| word(offset).map(u64::from_ne_bytes))?;
    // SAFETY: with a version, cudap has stored the addresses of these functions. Neither needs CPython's lock.
    unsafe {
        let this_thread: Option<extern "C" fn() -> u64> = std::mem::transmute(python.this_thread.load(Relaxed));
        let is_finalizing: Option<extern "C" fn() -> c_int> = std::mem::transmute(python.is_finalizing.load(Relaxed));
        Some(Runtime { layout, this_thread: this_thread?, is_finalizing: is_finalizing? })
    }
});

/// The index of the calling thread's Python stack. It is 0 if the thread has none, or if there is no room for it.
pub fn capture() -> u32 {
    let Some(runtime) = &*RUNTIME else { return 0 };
    let mut agent = agent();
    // CPython frees the frames of daemon threads as it shuts down, though they may still run native code. So nothing may
    // wait between this test and the reads.
    let thread = if (runtime.is_finalizing)() == 0 { (runtime.this_thread)() } else { 0 };
    if thread == 0 {
        return 0;
    }
    let interpreter = Interpreter { memory: &OwnMemory, layout: &runtime.layout };
    agent.python.get_or_insert_with(PythonStacks::new).intern(&interpreter, thread).unwrap_or(0)
}

/// A copy of a code object, with its names in the form that cudap reads.
struct KnownCode {
    code: &'static Code<'static>,
    function: String,
    file: String,
}

/// The code object that was last seen at one of a slot's addresses.
#[derive(Clone, Copy, Default)]
struct Recent {
    /// Its address and its version, if it has one.
    identity: Option<(u64, i32)>,
    index: u32,
}

pub struct PythonStacks {
    codes: Vec<KnownCode>,
    code_indices: HashMap<&'static Code<'static>, u32>,
    recent: Vec<Recent>,
    stacks: Vec<[u64; 2]>,
    /// By a hash of their items.
    stack_indices: HashMap<u64, u32>,
    /// The items of the stack that is being captured. It is kept for its capacity.
    key: Vec<u64>,
}

fn address_and_length<T>(items: &[T]) -> [u64; 2] {
    [items.as_ptr().expose_provenance() as u64, items.len() as u64]
}

impl PythonStacks {
    fn new() -> Self {
        let mut stacks = Vec::with_capacity(PYTHON_STACKS);
        stacks.push([0; 2]);
        CUDAP_DIRECTORY.python_stacks.store(address_and_length(&stacks)[0], Relaxed);
        let (codes, code_indices, stack_indices, key) = Default::default();
        Self { codes, code_indices, recent: vec![Recent::default(); 1 << SLOT_BITS], stacks, stack_indices, key }
    }

    fn is_full(&self) -> bool {
        self.stacks.len() == PYTHON_STACKS
    }

    /// The index of the code at `address`, unless that is the interpreter's own. It fails if there is no room for it.
    fn code_index(&mut self, interpreter: &Interpreter<OwnMemory>, address: u64) -> Option<Option<u32>> {
        let slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize;
        let (recent, identity) = (self.recent[slot], interpreter.code_version(address).map(|it| (address, it)));
        if identity.is_some() && identity == recent.identity {
            return Some(Some(recent.index));
        }
        // Other code may have taken its address, so it is known by its contents.
        let Some(code) = interpreter.code(address) else { return Some(None) };
        let is_recent = self.codes.get(recent.index as usize).is_some_and(|known| *known.code == code);
        let index = match is_recent.then_some(&recent.index).or_else(|| self.code_indices.get(&code)) {
            Some(index) => *index,
            None if self.is_full() => return None,
            None => self.add_code(code.into_owned()),
        };
        self.recent[slot] = Recent { identity, index };
        Some(Some(index))
    }

    fn add_code(&mut self, code: Code<'static>) -> u32 {
        let (code, index) = (&*Box::leak(code.into()), self.codes.len() as u32);
        self.codes.push(KnownCode { code, function: code.function(), file: code.file() });
        self.code_indices.insert(code, index);
        index
    }

    fn record(&self, item: u64) -> PythonRecord {
        let record = |known: &KnownCode| PythonRecord {
            function: address_and_length(known.function.as_bytes()),
            file: address_and_length(known.file.as_bytes()),
            line: known.code.line(item as u32).map_or(0, u64::from),
        };
        self.codes.get((item >> 32) as usize).map(record).unwrap_or_default()
    }

    fn intern(&mut self, interpreter: &Interpreter<OwnMemory>, thread: u64) -> Option<u32> {
        self.key.clear();
        for frame in interpreter.frames(thread).take(PYTHON_FRAMES) {
            let item = match frame {
                Frame::Evaluator(_) => EVALUATOR,
                Frame::Omitted => break,
                Frame::Python(call) => {
                    let Some(index) = self.code_index(interpreter, call.code)? else { continue };
                    u64::from(index) << 32 | u64::from(call.offset)
                }
            };
            self.key.push(item);
        }
        let hash = stacks::hash(&self.key);
        let known = self.stack_indices.get(&hash).copied();
        if known.is_some() || self.is_full() {
            return known;
        }
        let (records, index) =
            (Vec::from_iter(self.key.iter().map(|item| self.record(*item))), self.stacks.len() as u32);
        self.stacks.push(address_and_length(records.leak()));
        self.stack_indices.insert(hash, index);
        Some(index)
    }
}
